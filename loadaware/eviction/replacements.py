"""Makes placement follow the ledger: replacements avoid their source, and the load that moves is counted at once."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import FloatArray, share
from loadaware.base.settings import Settings
from loadaware.core.cluster.holds import Estimate, HoldKey, Relief, Surplus
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.leaving import leaving
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.usage import Usage
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Plugin, Rejection
from loadaware.eviction.ledger import Eviction

# Worse than any overload, so that a replacement's own source is its very last resort.
_SOURCE_SEVERITY: Final = 1000.0
_LEAVING_SEVERITY: Final = 100.0
# A node that has just dipped is no cooler than its mean over this window.
_WINDOW: Final = 300
# No NodeScore can have a lower threshold.
_WARM: Final = 0.5
_MOST_DEPARTURES: Final = 10_000


class Departed(NamedTuple):
    pod: Pod
    at: float
    # Its node's shares of CPU and memory then.
    use: tuple[float, float]


def use_of(cluster: Cluster, row: int) -> tuple[float, float]:
    """The newest shares of allocatable CPU and memory; 0 for one that is unknown."""
    node = Nodes(cluster, np.array([row]), cluster.clock())
    cpu, memory = (node.utilization(resource).item() for resource in RESOURCES)
    return cpu if cpu > 0 else 0.0, memory if memory > 0 else 0.0


def surplus(usage: Usage, expected: Estimate) -> Estimate:
    """What a replacement's estimate lacks of its victim's use. It is held beside the replacement's own hold."""
    return Estimate(max(usage.cpu - expected.cpu, 0), max(usage.memory - expected.memory, 0), "eviction")


def unsuitable_nodes(nodes: Nodes, usage: Usage, ceilings: Sequence[float | FloatArray]) -> list[Rejection]:
    """Where a victim's replacement should not go. The plan and the extender both ask, so that they agree."""
    fullness = np.zeros(len(nodes))
    for resource, ceiling in zip(RESOURCES, ceilings, strict=True):
        # The profile's estimate may be far below what the victim was measured to use.
        used = np.maximum(nodes.used(resource), nodes.used(resource, _WINDOW)) + usage.of(resource)
        level = share(used, nodes.allocatable(resource), otherwise=_LEAVING_SEVERITY)
        fullness = np.maximum(fullness, level / ceiling)
    return [
        Rejection(leaving(nodes), "an autoscaler means to remove it", fullness + _LEAVING_SEVERITY),
        Rejection(~nodes.fresh(), "it has no fresh metrics", fullness),
        Rejection(above(fullness, 1), "the evicted pod's load would make it hot", fullness),
    ]


class Replacements(Plugin[Settings]):
    def __init__(self, context: Context) -> None:
        super().__init__(Settings(), context)
        self.name = "Eviction"
        # Pods that left a warm node, oldest first. Its metrics go on showing them for a while.
        self.departures: deque[Departed] = deque(maxlen=_MOST_DEPARTURES)
        self._cluster = context.cluster
        self._by_workload: dict[str, list[Eviction]] = {}
        # By hold key: the row and start that we gave it. A hold that has faded away must not be added again.
        self._held: dict[HoldKey, tuple[int, float]] = {}

    @property
    def strict(self) -> bool:
        return False

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        evictions = self._by_workload.get(pod.workload)
        if not evictions:
            return
        replaced = self._replaced_by(pod)
        severity = self._fullness_of_sources([eviction for eviction in evictions if eviction.avoided])
        if replaced and replaced.avoided:
            severity[self._cluster.rows.find([replaced.node])] = _SOURCE_SEVERITY
        # Sources that were deleted, and nodes that we have not seen yet.
        severity[BLANK_ROW] = 0
        severity = severity.take(nodes.rows)
        yield Rejection(above(severity, 1), "a pod of this workload was just evicted from it", severity)
        if replaced:
            yield from unsuitable_nodes(nodes, replaced.arriving, replaced.ceilings)

    def _fullness_of_sources(self, evictions: Sequence[Eviction]) -> FloatArray:
        """By row: a source's load if it got a pod like its victim again, as a multiple of the ceiling.

        A source with room must stay open, or a rollout or a drain would crowd the workload onto the other nodes.
        """
        sources = Nodes.named(self._cluster, [eviction.node for eviction in evictions])
        by_row = np.zeros(len(self._cluster.rows.names))
        for index, resource in enumerate(RESOURCES):
            # The relief has to show in the metrics: on a saturated node, other pods take up the room.
            used = np.fmax(sources.used(resource), sources.utilization(resource) * sources.allocatable(resource))
            used += [eviction.usage.of(resource) for eviction in evictions]
            level = share(used, sources.allocatable(resource), otherwise=_SOURCE_SEVERITY)
            # Unknown is never idle.
            level[~sources.fresh(resource)] += 1
            np.maximum.at(by_row, sources.rows, level / [eviction.ceilings[index] for eviction in evictions])
        return by_row

    def placed(self, pod: Pod, row: int) -> None:
        if pod.workload in self._by_workload and (eviction := self._replaced_by(pod)):
            eviction.replacement = pod.uid
            self._hold_surplus(eviction, pod, row)

    def removed(self, pod: Pod, row: int) -> None:
        cluster = self._cluster
        if pod.started_at and pod.uid not in cluster.pods and max(use := use_of(cluster, row)) > _WARM:
            self.departures.append(Departed(pod, cluster.clock(), use))
        self._release(Surplus(pod.uid))

    def follow(self, evictions: Iterable[Eviction], offset: float) -> None:
        """Take in the ledger as it is now. `offset` is its clock less ours."""
        cluster, evictions = self._cluster, list(evictions)
        self._by_workload = {}
        for eviction in evictions:
            if eviction.avoided or eviction.awaited:
                self._by_workload.setdefault(eviction.workload, []).append(eviction)
        before, wanted = dict(self._held), set()
        for eviction in evictions:
            if eviction.awaited and eviction.replacement not in cluster.row_of:
                self._find_replacement(eviction)
            if (row := cluster.row_of.get(eviction.replacement)) and not eviction.overdue:
                wanted.add(self._hold_surplus(eviction, cluster.pods_on[row][eviction.replacement], row, offset))
            if eviction.state != "requested" and (row := cluster.rows.index.get(eviction.node)):
                relief = Estimate(-eviction.cpu, -eviction.memory, "eviction")
                since = eviction.gone_at - offset if eviction.gone_at else math.inf
                wanted.add(self._hold(Relief(eviction.uid), row, relief, since))
        for key in self._held.keys() - wanted:
            self._release(key)
        # A new hold counts in full, which is too much for one that is rebuilt after a restart.
        if self._held.items() - before.items():
            cluster.holds.fade(cluster.clock())

    def _replaced_by(self, pod: Pod) -> Eviction | None:
        evictions = self._by_workload.get(pod.workload, ())
        if claimed := next((eviction for eviction in evictions if eviction.replacement == pod.uid), None):
            return claimed if claimed.awaited else None
        vacant = (eviction for eviction in evictions if eviction.awaited and not eviction.replacement)
        return next(
            (eviction for eviction in vacant if pod.created_at > eviction.newest_sibling and not pod.terminating), None
        )

    def _find_replacement(self, eviction: Eviction) -> None:
        """For one that was placed before this replica knew of the eviction."""
        taken = {other.replacement for other in self._by_workload[eviction.workload]}
        siblings = self._cluster.siblings.get(eviction.owner, {}).values()
        newer = (pod for pod in siblings if pod.created_at > eviction.newest_sibling and not pod.terminating)
        eviction.replacement = next((pod.uid for pod in newer if pod.uid not in taken), "")

    def _hold_surplus(self, eviction: Eviction, pod: Pod, row: int, offset: float = 0.0) -> HoldKey:
        since = eviction.replaced_at - offset if eviction.replaced_at else math.inf
        return self._hold(Surplus(pod.uid), row, surplus(eviction.arriving, self._cluster.estimator(pod)), since)

    def _hold(self, key: HoldKey, row: int, estimate: Estimate, since: float) -> HoldKey:
        if self._held.get(key) != (row, since):
            self._held[key] = (row, since)
            self._cluster.holds.add(key, row, estimate, requests=(0.0, 0.0), since=since)
        return key

    def _release(self, key: HoldKey) -> None:
        if self._held.pop(key, None):
            self._cluster.holds.release(key)
