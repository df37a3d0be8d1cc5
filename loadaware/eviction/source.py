"""A hot node while a plan is made: how much it has to lose, its pods, and what has been decided about each."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from loadaware.core.cluster.hot import SATURATED
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import Usage
from loadaware.core.history.model import History
from loadaware.eviction.destinations import Move
from loadaware.eviction.gain import NOT_WORTH_IT
from loadaware.eviction.hot_nodes import HotNode, Stop
from loadaware.eviction.leaks import Growth
from loadaware.eviction.protection import Blocker
from loadaware.eviction.report import NodePlan, PodRow, as_in_node_score
from watcher.snapshot import CPU, MEMORY

_ROUNDING: Final = 1e-6
# Without other evidence, a full node's pods are taken to want this many times what they get. A guess that is too
# low overfills their destinations; at 1.25, three pods that really fit on a new node no longer seem to.
_HIDDEN_DEMAND: Final = 1.15
# No pod is taken to want more than this many times what it shows: history has only the mean of all replicas.
_MOST_HIDDEN: Final = 2.0
_QOS: Final = ("BestEffort", "Burstable", "Guaranteed")
_DELETION_COST: Final = "controller.kubernetes.io/pod-deletion-cost"


class Departing(NamedTuple):
    """Use that has left a node, or is leaving, and that its newest sample may still hold. In shares of allocatable."""

    share: float
    # The node's level before it left; 0 if that is unknown.
    before: float
    # Whether any of it was evicted while the node's pods were starved of CPU.
    starved: bool


@dataclass(eq=False)
class Candidate:
    pod: Pod
    usage: Usage
    # Of the node's allocatable, for the resources that were measured.
    shares: dict[str, float]
    growth: Growth
    blocker: Blocker | None = None
    move: Move | None = None

    @property
    def stays(self) -> bool:
        return not (self.move or self.pod.terminating)

    @property
    def memory_above_request(self) -> float:
        return self.usage.memory - self.pod.demand.requests.get(MEMORY, 0.0)

    def importance(self, resource: str) -> tuple[int, ...]:
        """The lowest goes first. Under memory pressure the kubelet looks at no QoS class, so neither do we."""
        if resource == MEMORY:
            return (self.pod.priority,)
        try:
            deletion_cost = int(self.pod.annotations.get(_DELETION_COST, "0"))
        except ValueError:
            deletion_cost = 0
        return self.pod.priority, _QOS.index(self.pod.demand.qos), deletion_cost

    def row(self) -> PodRow:
        pod, move, shares = self.pod, self.move, as_in_node_score(self.shares)
        about = pod.key, pod.workload, shares.get("cpu"), shares.get("mem")
        if move is None or self.blocker:
            return PodRow(*about, "stay", *(self.blocker or Blocker("not needed")), None)
        gain = "" if move.expected is None else f"; should save {move.expected / 60:.0f} hot minutes in the next hour"
        return PodRow(
            *about,
            "evict",
            "hot node" if move.fresh_memory is None else "memory leak",
            move.cause + gain,
            move.destination,
        )


@dataclass
class Source:
    """Dicts are by resource, and levels are shares of allocatable."""

    hot: HotNode
    allocatable: dict[str, float]
    use: dict[str, float]
    departing: dict[str, Departing]
    candidates: list[Candidate] = field(default_factory=list)
    # In order. Those that also have a `blocker` must wait for a later pass.
    chosen: list[Candidate] = field(default_factory=list)
    # Those that an attempt did not use. Another attempt may.
    given_up: set[Candidate] = field(default_factory=set)
    # Whether its pods want more CPU than they show.
    starved: bool = False
    # The part of its CPU level that no sample shows.
    hidden: float = 0.0

    def __post_init__(self) -> None:
        # Departed pods are taken off in full even as the metrics come to show it, which errs towards evicting less.
        self.level = {resource: use - self.departing[resource].share for resource, use in self.use.items()}

    @property
    def going(self) -> list[Move]:
        return [victim.move for victim in self.chosen if victim.move and not victim.blocker]

    @property
    def leaks(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.growth.is_leak]

    def left(self, resource: str) -> float:
        """The level once all that are chosen have gone."""
        return self.level[resource] - sum(victim.shares.get(resource, 0.0) for victim in self.chosen)

    def excess(self, resource: str) -> float:
        return self.left(resource) - self.hot.thresholds[resource] - _ROUNDING

    def give_up(self, kept: int, others: Iterable[Candidate], blocker: Blocker) -> None:
        """Keep only so many of the chosen."""
        for candidate in (*self.chosen[kept:], *others):
            self.given_up.add(candidate)
            candidate.move, candidate.blocker = None, blocker
        del self.chosen[kept:]

    def add_hidden_demand(self, history: History) -> None:
        """A saturated node shows what its pods get, and not what they want. Raise its level and their use to that.

        A pod wants what history has seen it use. The node wants up to `_HIDDEN_DEMAND` times what it shows, the more
        the nearer that is to 100%, or else what its pods want together.
        """
        use, size = self.use[CPU], self.allocatable[CPU]
        running = [pod for pod in self.candidates if CPU in pod.shares and not pod.pod.terminating]
        # One pod that has most of the node may take whatever the others leave, so only the metrics can tell what helps.
        saturated = use >= SATURATED and all(pod.shares[CPU] <= use / 2 for pod in running)
        self.starved = CPU in self.hot.thresholds and (saturated or self.departing[CPU].starved)
        if not self.starved:
            return
        wanted = {pod: pod.shares[CPU] for pod in running}
        for candidate in running if saturated else ():
            if history.knows(candidate.pod):
                usual = history.estimate(candidate.pod).cpu / size
                wanted[candidate] = min(max(usual, wanted[candidate]), _MOST_HIDDEN * wanted[candidate])
        total = sum(wanted.values())
        fullness = min((use - SATURATED) / (1 - SATURATED), 1) if saturated else 0
        level = max(self._settled(CPU, use * (1 + fullness * (_HIDDEN_DEMAND - 1))), total if saturated else 0)
        self.level[CPU], self.hidden = level, max(level - self.level[CPU], 0)
        # In a surge the pods' means lag behind their node's newest sample, so they are raised further to explain it.
        factor = min(max(level / total, 1), _MOST_HIDDEN if self.hot.overflows else _HIDDEN_DEMAND) if total else 1
        for candidate, share in wanted.items():
            limit = candidate.pod.demand.ceilings.get(CPU) or math.inf
            millicores = max(min(share * factor * size, limit), candidate.usage.cpu)
            candidate.usage, candidate.shares[CPU] = candidate.usage._replace(cpu=millicores), millicores / size

    def row(self, halt: Stop | None) -> NodePlan:
        hot, victims = self.hot, [victim for victim in self.chosen if not victim.blocker]
        self.candidates.sort(key=lambda pod: (pod not in victims, -max(pod.shares.get(r, 0) for r in hot.thresholds)))
        pods = [candidate.row() for candidate in self.candidates]
        covered = all(self.excess(resource) <= 0 for resource in hot.thresholds)
        after = {resource: self._settled(resource, use) for resource, use in self.use.items()}
        if self.starved:
            after[CPU] = self.level[CPU]
        for resource, level in after.items():
            after[resource] = max(level - sum(victim.shares.get(resource, 0) for victim in victims), 0.0)
        return NodePlan(
            hot.name,
            hot.pool,
            use=as_in_node_score(self.use),
            thresholds=as_in_node_score(hot.thresholds),
            after=as_in_node_score(after),
            relieved=bool(victims) and (covered or self.starved) if self.chosen else covered,
            summary=f"eviction is stopped: {halt.message}" if halt and not victims else self._summary(pods, covered),
            pods=pods,
            spared=not (covered or self.chosen) and any(pod.reason in NOT_WORTH_IT for pod in pods),
            leaks={leak.pod.key: leak.growth.describe() for leak in self.leaks},
        )

    def _settled(self, resource: str, now: float) -> float:
        """Where the node should come to rest, however much of the departures the metrics show already."""
        departing = self.departing[resource]
        return min(now, max(now, departing.before) - departing.share)

    def _summary(self, pods: list[PodRow], covered: bool) -> str:
        if self.chosen:
            waiting = [victim.blocker.reason for victim in self.chosen if victim.blocker]
            return f"{len(self.going)} to evict" + (f", and {len(waiting)} later ({waiting[0]})" if waiting else "")
        if covered and any(self.use[resource] > limit + _ROUNDING for resource, limit in self.hot.thresholds.items()):
            return "waiting for the metrics to show the pods that have left"
        if covered:
            return "under its threshold again"
        if verdict := next((pod for pod in pods if pod.reason in NOT_WORTH_IT), None):
            return f"{verdict.reason}: {verdict.detail}"
        reasons = Counter(pod.reason for pod in pods).most_common(3)
        return "cannot be relieved: " + (", ".join(f"{reason} ({count})" for reason, count in reasons) or "no pods")
