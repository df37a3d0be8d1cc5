"""Reads a clusternet SchedulerConfiguration."""

from typing import Any

from loadaware.config.errors import ConfigError
from loadaware.config.model import Configuration
from loadaware.scoring.spec import ProfileSpec


def read_clusternet(document: dict[str, Any]) -> tuple[Configuration, list[ProfileSpec], list[str]]:
    """The settings, the profiles, and notes for the user."""
    raise ConfigError("a clusternet SchedulerConfiguration cannot be read yet")
