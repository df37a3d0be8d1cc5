"""Feeds the history from the metrics source."""

from loadaware.runtime import Service


class HistoryService(Service):
    pass
