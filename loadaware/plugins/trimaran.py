"""What Trimaran's plugins have in common."""

from typing import Final

from pydantic import AliasChoices, Field

from watcher.settings import ProviderSettings, Settings

# load-watcher serves Trimaran its 15-minute window.
WINDOW: Final = 900


class TrimaranArgs(Settings):
    """Trimaran names the metrics source in each plugin. The loader makes it the daemon's one source."""

    watcher_address: str = Field(default="", validation_alias=AliasChoices("watcherAddress", "WatcherAddress"))
    metric_provider: ProviderSettings | None = None
