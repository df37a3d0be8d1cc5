"""The log of recent decisions."""

from loadaware.runtime import Service


class Decisions(Service):
    pass
