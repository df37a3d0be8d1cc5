"""A profile with its defaults merged in and its arguments validated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

from loadaware.base.settings import Settings

# kube-scheduler's own scorers whose points we work out, with their default weights.
STOCK_WEIGHTS: Final = {"TaintToleration": 3, "NodeAffinity": 2, "PodTopologySpread": 2, "InterPodAffinity": 2}


@dataclass(frozen=True)
class ProfileSpec:
    # None serves the pods of every scheduler name that has no profile of its own.
    scheduler_name: str | None
    # Plugin names by extension point, in order.
    points: Mapping[str, tuple[str, ...]]
    weights: Mapping[str, int]
    args: Mapping[str, Settings]
    percentage_to_score: int = 100
    stock_weights: Mapping[str, int] = field(default_factory=STOCK_WEIGHTS.copy)
    # Whether a large enough difference in score beats the pod's preferences on safe nodes too.
    load_first: bool = False
    # Set if the scheduler prefers nodes in some way that we cannot work out, and says which.
    unknown_preference: str = ""

    @property
    def name(self) -> str:
        return self.scheduler_name or "default"
