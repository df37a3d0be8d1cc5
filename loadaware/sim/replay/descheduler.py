"""The peer that evicts: a threshold descheduler with the rules of Koordinator's LowNodeLoad."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import UsageOf
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.placer import Placer
from loadaware.sim.replay.relief import Threshold, by_resource

_PER_NODE: Final = 2


class Descheduler:
    """It earns one eviction at each of `allowed`, the times at which loadaware evicted, and may save them up.

    They go to the nodes that have been hot for longest, once that is `patience` seconds.
    """

    def __init__(self, placer: Placer, threshold: Threshold, patience: float, allowed: Sequence[float]) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._thresholds = np.array([by_resource(threshold)[resource] for resource in RESOURCES])
        self._patience = patience
        self._allowed = deque(allowed)
        self._hot_since: dict[str, float] = {}

    def run_pass(self, usage_of: UsageOf, replace: Callable[[Pod], None]) -> None:
        nodes, evicted = Nodes.all(self._cluster), Counter[str]()
        use = np.array([nodes.utilization(resource) for resource in RESOURCES]).T
        hot = {name: use[at] for at, name in enumerate(nodes.names()) if above(use[at], self._thresholds).any()}
        self._hot_since = {name: self._hot_since.get(name, nodes.now) for name in hot}
        for name in sorted(hot, key=lambda name: (self._hot_since[name], -hot[name].max())):
            excess = hot[name] - self._thresholds
            for _ in range(_PER_NODE):
                earned = self._allowed and self._allowed[0] <= nodes.now
                if not earned or nodes.now - self._hot_since[name] < self._patience or excess.max() <= 0:
                    break
                if (victim := self._victim(name, excess, usage_of, evicted)) is None:
                    break
                pod, shares = victim
                self._allowed.popleft()
                evicted[pod.workload] += 1
                excess = excess - shares
                replace(pod)

    def _victim(
        self, name: str, excess: FloatArray, usage_of: UsageOf, evicted: Counter[str]
    ) -> tuple[Pod, FloatArray] | None:
        """The smallest pod that covers the excess, else the largest, of those that a cool node has room for."""
        cluster, worst = self._cluster, int(excess.argmax())
        size = np.array([cluster.nodes[name].allocatable[resource] for resource in RESOURCES])
        sized = [
            (pod, np.array(usage) / size)
            for pod in cluster.pods_on_node(name)
            if self._may_go(pod, evicted) and (usage := usage_of(pod)) and usage[worst] > 0
        ]
        sized.sort(key=lambda pair: share if (share := pair[1][worst]) >= excess[worst] else 2 - share)
        return next(((pod, shares) for pod, shares in sized if self._has_room(pod, shares * size)), None)

    def _may_go(self, pod: Pod, evicted: Counter[str]) -> bool:
        replicas = len(self._cluster.siblings[pod.sibling_key])
        at_once = max(2, replicas // 10) if replicas >= 4 else 1
        return pod.owner is not None and not pod.of_daemon_set and replicas > 1 and evicted[pod.workload] < at_once

    def _has_room(self, pod: Pod, amounts: FloatArray) -> bool:
        nodes = Nodes.all(self._cluster)
        cool = self._placer.feasibility.check(pod, nodes).feasible
        for resource, amount, threshold in zip(RESOURCES, amounts, self._thresholds, strict=True):
            cool &= nodes.used(resource) + amount <= threshold * nodes.allocatable(resource)
        return bool(cool.any())
