"""Which nodes need relief once all NodeScores are weighed against each other, and where eviction must not act."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final, Literal

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray
from loadaware.core.cluster.leaving import leaving
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Node
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pool
from watcher.snapshot import CPU, MEMORY

# A node counts as new for this many seconds, which leaves time for slow starts and tight budgets.
_NEW_FOR: Final = 1800.0
# Creation times are whole seconds, and nodes that are made together differ by one or two.
_SAME_BATCH: Final = 2.0
# A node under this share of its thresholds would have room even if the heat of its pool doubled its load.
_IDLE: Final = 0.5

StopReason = Literal[
    "stale-metrics", "pool-hot", "no-pool", "api", "ledger", "pod-usage", "clock", "fault", "not-paying"
]


class Stop(msgspec.Struct, frozen=True):
    reason: StopReason
    message: str


@dataclass(frozen=True)
class HotNode:
    name: str
    pool: str
    # Of the resources that are flagged.
    thresholds: dict[str, float]
    # Why nothing may be evicted in its pool, if so.
    stop: Stop | None
    # Whether it has been saturated, and its pool has new nodes to take the load.
    overflows: bool = False


class Heat:
    def __init__(self, cluster: Cluster, pools: Iterable[Pool], max_hot_share: float) -> None:
        pools = [pool for pool in pools if pool.thresholds]
        self.hot: dict[str, HotNode] = {}
        self.stops = [] if pools else [Stop("no-pool", "no NodeScore has an evictThreshold")]
        flagged = {
            resource: _in_force(cluster, resource, [(pool, pool.flagged.get(resource, ())) for pool in pools])
            for resource in RESOURCES
        }
        saturated = _in_force(cluster, CPU, [(pool, pool.saturated) for pool in pools])
        for pool, members in _members(cluster, pools):
            nodes = members.subset(members.fresh())
            new, idle = _spare(nodes)
            if stop := _pool_stop(pool.name, nodes, len(members), 1 if (new | idle).any() else max_hot_share):
                self.stops.append(stop)
            # Nodes that were added for this heat are paid for already, so it need not last until the node is flagged.
            overflows = saturated[nodes.rows] & new.any()
            needs = {CPU: flagged[CPU][nodes.rows] | overflows, MEMORY: flagged[MEMORY][nodes.rows]}
            for at in np.flatnonzero(needs[CPU] | needs[MEMORY]).tolist():
                node = nodes.subset(np.array([at]))
                thresholds = {resource: node.threshold(resource).item() for resource in needs if needs[resource][at]}
                self._add(HotNode(node.names()[0], pool.name, thresholds, stop, bool(overflows[at])))

    def _add(self, node: HotNode) -> None:
        """Pools can overlap, and a stop in any of them holds."""
        if node.name not in self.hot or node.stop:
            self.hot[node.name] = node


def _in_force(cluster: Cluster, resource: str, lists: Iterable[tuple[Pool, Iterable[str]]]) -> BoolArray:
    """By row, whether the node is listed by an object whose threshold is the one that holds for it."""
    listed = cluster.rows.column(dtype=bool).values
    for pool, names in lists:
        nodes = Nodes.named(cluster, list(names))
        listed[nodes.rows] |= nodes.threshold(resource) == pool.thresholds.get(resource, np.nan)
    return listed


def _members(cluster: Cluster, pools: Sequence[Pool]) -> Iterator[tuple[Pool, Nodes]]:
    """An object with no selector has the nodes that are in no pool."""
    selected = [(pool, Nodes.named(cluster, pool.names)) for pool in pools]
    pooled = cluster.rows.column(dtype=bool).values
    for pool, nodes in selected:
        pooled[nodes.rows] |= pool.has_selector
    for pool, nodes in selected:
        yield pool, nodes if pool.has_selector else nodes.subset(~pooled[nodes.rows])


def _spare(nodes: Nodes) -> tuple[BoolArray, BoolArray]:
    """Of the cool nodes that take pods as the hot ones do: those that have joined lately, and those that are idle."""
    hot, closed = nodes.hot(), nodes.derive(_is_closed, _is_closed) > 0
    cool = ~hot & ~leaving(nodes) & (~closed | closed[hot].any())
    created_at = nodes.derive("created at", lambda node: node.created_at)
    new = created_at > max(nodes.now - _NEW_FOR, created_at[hot].min(initial=np.inf) + _SAME_BATCH)
    idle = np.logical_and(*(nodes.utilization(resource) < _IDLE * nodes.threshold(resource) for resource in RESOURCES))
    return cool & new, cool & idle


def _is_closed(node: Node) -> bool:
    return node.unschedulable or any(taint.effect != "PreferNoSchedule" for taint in node.taints)


def _pool_stop(pool: str, fresh: Nodes, size: int, max_hot_share: float) -> Stop | None:
    if 2 * len(fresh) < size:
        return Stop("stale-metrics", f"only {len(fresh)} of {size} nodes in pool {pool} have fresh metrics")
    # In a surge the nodes cross the threshold one by one, so those that are not flagged yet count too.
    hot = int(fresh.hot().sum())
    if hot > max_hot_share * len(fresh):
        return Stop("pool-hot", f"{hot} of {len(fresh)} nodes in pool {pool} are hot, so it needs more capacity")
    return None
