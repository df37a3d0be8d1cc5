"""The `observe` section of the configuration."""

from pydantic import Field

from loadaware.base.settings import Duration, Section


class ObserveSettings(Section):
    enabled: bool = False
    # Percent of allocatable above which a node is hot. By default, each node's own threshold.
    hot_cpu: float | None = Field(default=None, gt=1, le=100)
    hot_memory: float | None = Field(default=None, gt=1, le=100)
    # How long after a binding a node that turns hot still counts against it.
    follow_for: Duration = Field(default=900, le=6 * 3600)
