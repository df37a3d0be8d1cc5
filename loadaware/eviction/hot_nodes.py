"""Which nodes need relief once all NodeScores are weighed against each other, and where eviction must not act."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pool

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


def nodes_named(cluster: Cluster, *names: str) -> Nodes:
    return Nodes(cluster, cluster.rows.find(names), cluster.clock())


class Heat:
    def __init__(self, cluster: Cluster, pools: Iterable[Pool], max_hot_share: float) -> None:
        pools = [pool for pool in pools if pool.thresholds]
        self.hot: dict[str, HotNode] = {}
        self.stops = [] if pools else [Stop("no-pool", "no NodeScore has an evictThreshold")]
        flags = _flags_in_force(cluster, pools)
        for pool, nodes in _members(cluster, pools):
            if stop := _pool_stop(pool.name, nodes, max_hot_share):
                self.stops.append(stop)
            for name in nodes.subset(np.isin(nodes.rows, cluster.rows.find(list(flags))) & nodes.fresh()).names():
                # Pools can overlap, and a stop in any of them holds.
                known = self.hot.get(name, HotNode(name, pool.name, flags[name], None))
                self.hot[name] = HotNode(name, known.pool, known.thresholds, known.stop or stop)


def _flags_in_force(cluster: Cluster, pools: Iterable[Pool]) -> dict[str, dict[str, float]]:
    """By node and resource, the threshold that was passed. Only the object whose threshold the node has can flag it."""
    flags: dict[str, dict[str, float]] = {}
    for pool in pools:
        for resource, threshold in pool.thresholds.items():
            nodes = nodes_named(cluster, *pool.flagged[resource])
            for name in nodes.subset(nodes.threshold(resource) == threshold).names():
                flags.setdefault(name, {})[resource] = threshold
    return flags


def _members(cluster: Cluster, pools: Sequence[Pool]) -> Iterator[tuple[Pool, Nodes]]:
    """An object with no selector has the nodes that are in no pool."""
    selected = [(pool, nodes_named(cluster, *pool.names)) for pool in pools]
    pooled = cluster.rows.column(dtype=bool).values
    for pool, nodes in selected:
        pooled[nodes.rows] |= pool.has_selector
    for pool, nodes in selected:
        yield pool, nodes if pool.has_selector else nodes.subset(~pooled[nodes.rows])


def _pool_stop(pool: str, nodes: Nodes, max_hot_share: float) -> Stop | None:
    fresh = int(nodes.fresh().sum())
    if 2 * fresh < len(nodes):
        return Stop("stale-metrics", f"only {fresh} of {len(nodes)} nodes in pool {pool} have fresh metrics")
    # In a surge the nodes cross the threshold one by one, so those that are not flagged yet count too.
    hot = int((nodes.hot() & nodes.fresh()).sum())
    if hot > max_hot_share * fresh:
        return Stop("pool-hot", f"{hot} of {fresh} nodes in pool {pool} are hot, so it needs more capacity")
    return None
