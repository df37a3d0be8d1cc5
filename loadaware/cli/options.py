"""Flags that several commands share. Flags beat environment variables, which beat the file."""

import os
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError

from loadaware.base.errors import ConfigError
from loadaware.cli.flags import duration_option, option
from loadaware.config.loader import Config, load_config, overridden
from watcher.settings import resolve_provider


class ModeChoice(StrEnum):
    off = "off"
    dry_run = "dry-run"
    enforce = "enforce"


ConfigFile = Annotated[
    Path | None, option("--config", "Our own configuration, kube-scheduler's or clusternet's.", metavar="FILE")
]
PrometheusOption = Annotated[str | None, option("--prometheus", "Read from this Prometheus.", metavar="URL")]
EvictAfter = Annotated[
    float | None, duration_option("--evict-after", "How long a node must be hot to be flagged. Default: 5m.")
]
Shadow = Annotated[bool | None, option("--shadow/--no-shadow", "Score and record, but do not steer.")]


def effective_config(path: Path | None, prometheus: str | None, flags: Mapping[str, Any]) -> Config:
    """`flags` has the settings' dotted Python names, and None for what was not given."""
    config = load_config(path)
    try:
        provider = resolve_provider(config.settings.metric_provider, prometheus, os.environ)
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise ConfigError(f"metrics source (--prometheus, METRICS_PROVIDER_*): {cause}") from None
    return overridden(config, {**flags, "metric_provider": provider})
