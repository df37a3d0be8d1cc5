"""What a replay compares: the user's configuration, and other schedulers' formulas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from loadaware.config.loader import Config, config_from
from loadaware.sim.replay.relief import Threshold

YOURS: Final = "loadaware"
WITH_EVICTION: Final = "loadaware+eviction"
WITH_DESCHEDULER: Final = "best-peer+descheduler"
STOCK: Final = "stock"

# Each one's title, description, and score plugins with their arguments.
_BASELINES: Final[dict[str, tuple[str, str, dict[str, Any]]]] = {
    STOCK: (
        "Stock scheduler",
        "kube-scheduler's defaults, which see only requests: LeastAllocated and BalancedAllocation",
        {"NodeResourcesFit": {}, "NodeResourcesBalancedAllocation": {}},
    ),
    "target-load-packing-70": (
        "TargetLoadPacking 70",
        "Trimaran, of kubernetes-sigs/scheduler-plugins: fills nodes up to 70% of CPU",
        {"TargetLoadPacking": {"targetUtilization": 70}},
    ),
    "target-load-packing": (
        "TargetLoadPacking 40",
        "Trimaran: fills nodes up to 40% of CPU, its default",
        {"TargetLoadPacking": {"targetUtilization": 40}},
    ),
    "load-variation-risk-balancing": (
        "LoadVariationRiskBalancing",
        "Trimaran: evens out the mean and deviation of load. Unlike Trimaran's own, it counts pods just placed",
        {"LoadVariationRiskBalancing": {}},
    ),
    # Without its filter: a pod that it refused would add no load, and flatter every other figure.
    "load-aware-scheduling": (
        "LoadAwareScheduling",
        "Koordinator: prefers the least loaded node. Its score only, without its filter",
        {"LoadAwareScheduling": {}},
    ),
}
BASELINES: Final = tuple(_BASELINES)


@dataclass(frozen=True)
class Policy:
    name: str
    title: str
    config: Config
    # None for the configuration's first.
    profile: str | None = None
    # Whether the plugins stand for kube-scheduler's own, so that it picks the node and not our extender.
    in_scheduler: bool = False
    # The share of a node above which it needs relief; None to evict nothing.
    evict_threshold: Threshold | None = None
    # Whose it is and what it does, for the report.
    description: str = ""
    # With these, a threshold descheduler evicts in loadaware's place, and earns one eviction at each of these steps.
    evictions_allowed: tuple[int, ...] | None = None
    # Whether it keeps the autoscaler at the nodes that each pool needs.
    holds_floor: bool = False


def baseline(name: str) -> Policy:
    title, description, scorers = _BASELINES[name]
    profile = {
        "plugins": {"multiPoint": {"disabled": [{"name": "*"}]}, "score": {"enabled": [{"name": n} for n in scorers]}},
        "pluginConfig": [{"name": plugin, "args": args} for plugin, args in scorers.items()],
    }
    return Policy(name, title, config_from({"profiles": [profile]}), in_scheduler=True, description=description)


def with_eviction(policy: Policy, threshold: Mapping[str, float]) -> Policy:
    description = "The same, and loadaware evicts from nodes that stay hot"
    policy = replace(policy, name=WITH_EVICTION, title=f"{policy.title} + eviction", description=description)
    return replace(policy, evict_threshold=threshold)


def with_floor(policy: Policy) -> Policy:
    description = "The same, and loadaware keeps the autoscaler at the nodes that each pool's load needs"
    policy = replace(policy, name=f"{policy.name}+floor", title=f"{policy.title} + floor", description=description)
    return replace(policy, holds_floor=True)


def with_descheduler(peer: Policy, threshold: Threshold, allowed: tuple[int, ...]) -> Policy:
    """`allowed` are the steps of loadaware's own evictions."""
    description = (
        f"{peer.title}, the best peer here, and a descheduler with the rules of Koordinator's LowNodeLoad. "
        "It may evict as many pods as loadaware has so far"
    )
    peer = replace(peer, name=WITH_DESCHEDULER, title=f"{peer.title} + descheduler", description=description)
    return replace(peer, evict_threshold=threshold, evictions_allowed=allowed)
