"""The `capacity` section of the configuration."""

from pydantic import Field

from loadaware.base.settings import Duration, ModeSetting, Settings
from loadaware.capacity.need import PATIENCE


class CapacitySettings(Settings):
    mode: ModeSetting = "dry-run"
    fall_after: Duration = Field(default=PATIENCE, le=86400, description="How long a peak keeps its nodes")
    image: str = Field(default="registry.k8s.io/pause:3.10", pattern=r"^\S+$", description="Of the placeholders")
