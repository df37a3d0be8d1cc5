"""Finds a victim the node that the extender would give its replacement, after the moves before it. Changes nothing."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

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
    destination: str
    # The shares of allocatable CPU and memory that the destination stays under.
    ceilings: tuple[float, float]
    # Why the source needs relief.
    cause: str
    # In seconds of heat, for a move that relieves CPU: what it has to save, and what history expects of it.
    cost: float = 0.0
    expected: float | None = None

    @property
    def source(self) -> str:
        return self.pod.node_name


class Destinations:
    """Lives for one plan."""

    def __init__(self, placer: Placer, heat: Heat, headroom: float, evictions: Sequence[Eviction]) -> None:
        self._placer = placer
        self._cluster = placer.cluster
        self._heat = heat
        self._headroom = headroom
        self._unplaced = [
            Arrival(each.destination, use=Estimate(each.cpu, each.memory, "eviction"))
            for each in evictions
            if each.awaited and not each.replacement
        ]

    def after(self, moves: Sequence[Move]) -> AbstractContextManager[None]:
        """The cluster once these moves, and the evictions that were sent earlier, are complete."""
        arrivals = list(self._unplaced)
        for move in moves:
            pod = _successor(move.pod)
            more = surplus(move.usage, self._cluster.estimator(pod))
            arrivals += [Arrival(move.destination, pod), Arrival(move.destination, use=more)]
        departures = [Departure(move.pod.uid, Estimate(*move.usage, "eviction")) for move in moves]
        return what_if(self._cluster, arrivals, departures)

    def find(self, pod: Pod, usage: Usage, cause: str) -> Move | Blocker:
        placer, source = self._placer, self._cluster.rows.find([pod.node_name])
        profile = placer.profile_for(pod) or placer.profile_named(None)
        if profile is None:
            return Blocker("no destination", "there is no profile to score nodes with")
        nodes = placer.view(pod, profile)
        nodes = nodes.subset(nodes.rows != source[0])
        left = np.ones(len(nodes), bool)
        turned_down = {}
        flagged = np.isin(nodes.rows, self._cluster.rows.find(list(self._heat.hot)))
        rejections = unsuitable_nodes(nodes, usage, self._ceilings(profile, nodes))
        for reason, mask in (*((each.reason, each.mask) for each in rejections), ("it needs relief itself", flagged)):
            turned_down[reason] = int(np.count_nonzero(left & mask))
            left &= ~mask

        with what_if(self._cluster, departures=[Departure(pod.uid)]):
            pick = placer.pick(_successor(pod), profile, nodes.subset(left))
        if pick.fit.unjudged:
            # A node that we find might be one that the scheduler refuses.
            return Blocker("constraint not evaluated", ", ".join(pick.fit.unjudged))
        if pick.node is None or pick.verdict.last_resort:
            turned_down |= {reason: int(np.count_nonzero(mask)) for reason, mask in pick.fit.rejected.items()}
            turned_down[f"the filters of profile {profile.name} refuse it"] = int(np.count_nonzero(pick.fit.feasible))
            return _nowhere(turned_down)
        cpu, memory = self._ceilings(profile, placer.view(pod, profile, [pick.node]))
        return Move(pod, usage, pick.node, (float(cpu[0]), float(memory[0])), cause)

    def _ceilings(self, profile: Profile, nodes: Nodes) -> list[FloatArray]:
        ceilings = []
        for resource in RESOURCES:
            # The profile's filters go by an estimate, but the node will feel the measured use.
            admitted = min((plugin.usage_threshold(resource) for plugin in profile.at["filter"]), default=100) / 100
            ceilings.append(np.minimum(nodes.threshold(resource) - self._headroom, admitted))
        return ceilings


def _successor(pod: Pod) -> Pod:
    return msgspec.structs.replace(pod, uid=f"after-{pod.uid}", node_name="", phase="Pending", started_at=0.0)


def _nowhere(turned_down: Mapping[str, int]) -> Blocker:
    counts = "; ".join(f"{reason} ({count})" for reason, count in turned_down.items() if count)
    return Blocker("no destination", f"other nodes: {counts or 'none'}")
