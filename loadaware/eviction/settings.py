"""The `eviction` section of the configuration."""

from typing import Literal

from watcher.settings import Settings


class EvictionSettings(Settings):
    mode: Literal["off", "dry-run", "enforce"] = "dry-run"
