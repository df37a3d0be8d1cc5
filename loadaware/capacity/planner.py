"""One pass over a pool: from its nodes and its last floor to its next floor. The daemon and replay both call this."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from loadaware.capacity.floor import Floor, Limit, next_floor
from loadaware.capacity.need import PATIENCE, Need, Sizing
from loadaware.capacity.node_size import size_to_demand
from loadaware.capacity.pools import NodePool, takes_pods
from loadaware.capacity.survey import Survey
from loadaware.core.cluster.placeholder import placeholder_count
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History
from watcher.snapshot import CPU


@dataclass(frozen=True)
class Plan:
    pool: NodePool
    # The nodes that can take pods and count towards the floor.
    present: int
    # None while the metrics are stale, and for a pool with no nodes.
    need: Need | None
    # For a pool without a maximum, the floor that it had.
    floor: Floor
    limit: Limit | None
    # Of the present nodes, those with no pod slot left for a placeholder.
    full: int = 0


class Planner:
    """It remembers each pool's load. Its caller keeps the floors, since those must outlive it."""

    def __init__(self, history: History, patience: float = PATIENCE) -> None:
        """`patience` is how long a peak keeps its nodes, in seconds."""
        self.survey, self._patience = Survey(history), patience
        # By pool, with the time from which each has followed it.
        self._sizings: dict[str, tuple[Sizing, float]] = {}

    def keep_only(self, pools: Iterable[NodePool]) -> None:
        self._sizings = {pool.name: self._sizings[pool.name] for pool in pools if pool.name in self._sizings}

    def plan(self, pool: NodePool, floor: Floor) -> Plan:
        # Nodes may have been deleted since the pool was found.
        nodes = Nodes(pool.nodes.cluster, pool.nodes.rows, pool.nodes.cluster.clock())
        nodes = nodes.subset(nodes.allocatable(CPU) > 0)
        if pool.name not in self._sizings:
            self._sizings[pool.name] = (Sizing(self.survey, self._patience), nodes.now)
        sizing, followed_since = self._sizings[pool.name]

        size = None
        if pool.maximum is not None:
            size = size_to_demand(nodes, floor.node_size) if len(nodes) else floor.node_size
        usable = nodes.derive(takes_pods, takes_pods) > 0
        counted = nodes.subset(usable & size.met_by(nodes) if size else usable)
        present = len(counted)
        need = sizing.need(nodes, (size.cpu, size.memory) if size else None)
        if pool.problem or pool.maximum is None:
            return Plan(pool, present, need, floor, "invalid" if pool.problem else None)

        needed = need.nodes if need else None if len(nodes) else 0
        if needed is not None and needed < floor.nodes:
            knows_peaks = need is not None and nodes.now - followed_since >= self._patience
            if _has_gone_stale(nodes):
                needed = None
            elif not knows_peaks and abs(nodes.now - floor.needed_at) < self._patience:
                # The peak that set this floor came before a restart, or on nodes that have all gone.
                needed = floor.nodes
        elif needed and abs(nodes.now - floor.needed_at) > self._patience / 6:
            # Only now and then, since each change is a write to the API server.
            floor = replace(floor, needed_at=nodes.now)
        floor, limit = next_floor(replace(floor, node_size=size), needed, present, pool.maximum, nodes.now)
        full = counted.subset(counted.pod_count() >= counted.allocatable("pods"))
        return Plan(pool, present, need, floor, limit, int(np.sum(placeholder_count(full) == 0)) if len(full) else 0)


def _has_gone_stale(nodes: Nodes) -> bool:
    """Whether over a tenth of the nodes have. They are counted by their requests, which may hide most of their load."""
    stale = ~nodes.fresh() & np.isfinite(nodes.sample_age()) & (nodes.derive(takes_pods, takes_pods) > 0)
    return 10 * int(np.count_nonzero(stale)) > len(nodes)
