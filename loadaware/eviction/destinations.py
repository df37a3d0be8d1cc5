"""Finds a victim the node that the extender would give its replacement, after the moves before it. Changes nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import Usage
from loadaware.core.cluster.view import Nodes
from loadaware.core.cluster.what_if import Arrival, Departure, what_if
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.profile import Profile
from loadaware.eviction.hot_nodes import Heat
from loadaware.eviction.ledger import Eviction
from loadaware.eviction.protection import Blocker
from loadaware.eviction.replacements import surplus, unsuitable_nodes


@dataclass(frozen=True)
class Move:
    pod: Pod
    usage: Usage
    # What the source needs relief for, and that in words.
    resource: str
    cause: str
    destination: str = ""
    # The shares of allocatable CPU and memory that the destination stays under.
    ceilings: tuple[float, float] = (1.0, 1.0)
    # In seconds of heat, for a move that is weighed: what it has to save, and what history expects of it.
    cost: float = 0.0
    expected: float | None = None
    # If the source's pods are starved of CPU: the share of it that they want.
    starved_at: float | None = None
    # If the pod leaks: the bytes that it needs after its restart.
    fresh_memory: float | None = None

    @property
    def source(self) -> str:
        return self.pod.node_name

    @property
    def arriving(self) -> Usage:
        """What the replacement will use."""
        return Usage(self.usage.cpu, self.fresh_memory or self.usage.memory)


class Destinations:
    """Lives for one plan."""

    def __init__(
        self,
        placer: Placer,
        heat: Heat,
        headroom: float,
        evictions: Sequence[Eviction],
        scheduler_of: Callable[[Pod], str],
    ) -> None:
        self._placer, self._cluster = placer, placer.cluster
        self._heat, self._headroom, self._scheduler_of = heat, headroom, scheduler_of
        self._unplaced = [
            Arrival(eviction.destination, use=Estimate(*eviction.arriving, "eviction"))
            for eviction in evictions
            if eviction.awaited and not eviction.replacement
        ]

    def after(self, moves: Sequence[Move]) -> AbstractContextManager[None]:
        """The cluster once these moves, and the evictions that were sent earlier, are complete."""
        arrivals = list(self._unplaced)
        for move in moves:
            pod = self._successor(move.pod)
            more = surplus(move.arriving, self._cluster.estimator(pod))
            arrivals += [Arrival(move.destination, pod), Arrival(move.destination, use=more)]
        departures = [Departure(move.pod.uid, Estimate(*move.usage, "eviction")) for move in moves]
        return what_if(self._cluster, arrivals, departures)

    def find(self, move: Move) -> Move | Blocker:
        """The move with its destination. A leak's restart frees memory wherever it lands, on its own node too."""
        placer, successor, restart = self._placer, self._successor(move.pod), move.fresh_memory is not None
        profile = placer.profile_for(successor) or placer.profile_named(None)
        if profile is None:
            return Blocker("no destination", "there is no profile to score nodes with")
        nodes, turned_down = placer.view(successor, profile), dict[str, int]()
        if not restart:
            nodes, turned_down = self._with_room(move, profile, nodes)
        with what_if(self._cluster, departures=[Departure(move.pod.uid, Estimate(*move.usage, "eviction"))]):
            pick = placer.pick(successor, profile, nodes)
        if pick.fit.unchecked:
            # A node that we find might be one that the scheduler refuses.
            return Blocker("constraint not evaluated", ", ".join(pick.fit.unchecked))
        if pick.node is None or (pick.verdict.last_resort and not restart):
            turned_down |= {reason: int(np.count_nonzero(mask)) for reason, mask in pick.fit.rejected.items()}
            turned_down[f"the filters of profile {profile.name} refuse it"] = int(np.count_nonzero(pick.fit.feasible))
            return _nowhere(turned_down)
        cpu, memory = self._ceilings(profile, placer.view(successor, profile, [pick.node]))
        return replace(move, destination=pick.node, ceilings=(cpu.item(), memory.item()))

    def _with_room(self, move: Move, profile: Profile, nodes: Nodes) -> tuple[Nodes, dict[str, int]]:
        """The other nodes that can take the load, and by reason how many cannot."""
        rows = self._cluster.rows
        nodes = nodes.subset(nodes.rows != rows.find([move.source])[0])
        rejections = unsuitable_nodes(nodes, move.usage, self._ceilings(profile, nodes))
        masks = {rejection.reason: rejection.mask for rejection in rejections}
        masks["it needs relief itself"] = np.isin(nodes.rows, rows.find(list(self._heat.hot)))
        left, turned_down = np.ones(len(nodes), bool), {}
        for reason, mask in masks.items():
            turned_down[reason] = int(np.count_nonzero(left & mask))
            left &= ~mask
        return nodes.subset(left), turned_down

    def _ceilings(self, profile: Profile, nodes: Nodes) -> list[FloatArray]:
        # The profile's filters go by an estimate, but the node will feel the measured use.
        return [
            np.minimum(nodes.threshold(resource) - self._headroom, profile.admits_up_to(resource, 1.0))
            for resource in RESOURCES
        ]

    def _successor(self, pod: Pod) -> Pod:
        pending = {"node_name": "", "phase": "Pending", "started_at": 0.0, "scheduler_name": self._scheduler_of(pod)}
        return msgspec.structs.replace(pod, uid=f"after-{pod.uid}", **pending)


def _nowhere(turned_down: Mapping[str, int]) -> Blocker:
    counts = "; ".join(f"{reason} ({count})" for reason, count in turned_down.items() if count)
    return Blocker("no destination", f"other nodes: {counts or 'none'}")
