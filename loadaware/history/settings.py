"""The `history` section of the configuration."""

from watcher.settings import Settings


class HistorySettings(Settings):
    enabled: bool = True
