"""The status page."""

from loadaware.runtime import Service


class StatusPage(Service):
    pass
