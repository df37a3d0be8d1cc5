"""The `capacity` section of the configuration."""

from typing import Literal

from pydantic import Field, field_validator

from loadaware.base.settings import Duration, Settings
from loadaware.capacity.need import PATIENCE

Mode = Literal["off", "dry-run", "enforce"]


class CapacitySettings(Settings):
    mode: Mode = "dry-run"
    fall_after: Duration = Field(default=PATIENCE, le=86400, description="How long a peak keeps its nodes")
    image: str = Field(default="registry.k8s.io/pause:3.10", pattern=r"^\S+$", description="Of the placeholders")

    @field_validator("mode", mode="before")
    @classmethod
    def _bare_off(cls, mode: object) -> object:
        """YAML reads an unquoted `off` as false."""
        return "off" if mode is False else mode
