"""Chooses the least disruptive evictions that bring each hot node under its thresholds. No I/O, and no side effects."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Final

from loadaware.core.cluster.hot import HYSTERESIS, SATURATED
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.placeholder import is_placeholder
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.usage import Usage, UsageOf
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History
from loadaware.eviction.caps import Allowance
from loadaware.eviction.destinations import Destinations, Move
from loadaware.eviction.gain import Appraisal, mostly_known, restart_cost
from loadaware.eviction.hot_nodes import HotNode, Stop
from loadaware.eviction.leaks import Growth, MemoryWatch
from loadaware.eviction.protection import Blocker, Protection
from loadaware.eviction.report import NodePlan
from loadaware.eviction.settings import HOUR, EvictionSettings
from loadaware.eviction.source import Candidate, Departing, Source
from watcher.snapshot import CPU, MEMORY

# Gains that differ by fewer seconds than this count as equal.
_SAME_GAIN: Final = 300
_NAMES: Final = {CPU: "CPU", MEMORY: "memory"}


@dataclass
class EvictionPlan:
    stops: list[Stop] = field(default_factory=list)
    nodes: list[NodePlan] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    leaks: list[tuple[Pod, Growth]] = field(default_factory=list)


@dataclass
class VictimSelector:
    """Lives for one plan. Its generators yield wherever the caller may give other work a turn."""

    cluster: Cluster
    history: History
    settings: EvictionSettings
    protection: Protection
    allowance: Allowance
    destinations: Destinations
    memory_watch: MemoryWatch
    usage_of: UsageOf
    # For a node and a resource.
    departing: Callable[[str, str], Departing]
    # By node, in seconds.
    flagged_for: Mapping[str, float]
    # Why nothing may be evicted for CPU, if so.
    pause: Stop | None
    now: float
    plan: EvictionPlan

    def steps(self, hot_nodes: Iterable[HotNode], stop: Stop | None) -> Iterator[None]:
        """Fill in the plan, hottest node first."""
        sources = []
        for hot in hot_nodes:
            if source := self._source(hot):
                yield from self._survey(source, stop or hot.stop)
                sources.append(source)
        sources.sort(key=lambda source: (-max(map(source.excess, source.hot.thresholds)), source.hot.name))
        for source in sources:
            halt, thresholds = stop or source.hot.stop, source.hot.thresholds
            # Memory first, since a node that runs out of it kills pods.
            if MEMORY in thresholds:
                yield from self._restart_leaks(source)
                if not halt:
                    yield from self._relieve(source, MEMORY)
            if CPU in thresholds and not halt:
                urgent = source.hot.overflows and source.starved and source.left(CPU) >= SATURATED
                yield from self._shed_one(source) if urgent else self._relieve(source, CPU)
            self.plan.moves += source.going
            self.plan.leaks += [(leak.pod, leak.growth) for leak in source.leaks]
            self.plan.nodes.append(source.row(halt))
            yield

    def _source(self, hot: HotNode) -> Source | None:
        node = Nodes.named(self.cluster, [hot.name])
        use = {resource: node.utilization(resource).item() for resource in RESOURCES}
        if any(map(math.isnan, use.values())):
            return None
        allocatable = {resource: node.allocatable(resource).item() for resource in RESOURCES}
        return Source(hot, allocatable, use, {resource: self.departing(hot.name, resource) for resource in RESOURCES})

    def _survey(self, source: Source, halt: Stop | None) -> Iterator[None]:
        bound = (pod for pod in self.cluster.pods_on_node(source.hot.name) if pod.node_name and not is_placeholder(pod))
        for pod in sorted(bound, key=lambda pod: pod.key):
            usage = self.usage_of(pod) or Usage(math.nan, math.nan)
            measured = (resource for resource in RESOURCES if usage.of(resource) >= 0)
            shares = {resource: usage.of(resource) / source.allocatable[resource] for resource in measured}
            growth = self.memory_watch.growth(pod, usage.memory) if MEMORY in source.hot.thresholds else Growth()
            blocker = self.protection.reason(pod) or self.allowance.why_pod_must_stay(pod)
            # A restart needs no spare capacity, and a workload that leaks does so on all its nodes.
            if halt and not (growth.is_leak and halt.reason == "pool-hot"):
                blocker = blocker or Blocker("stopped", halt.reason)
            if not shares.keys() & source.hot.thresholds:
                blocker = blocker or Blocker("no usage data", "no fresh sample of what it uses")
            source.candidates.append(Candidate(pod, usage, shares, growth, blocker))
            yield
        source.add_hidden_demand(self.history)
        yield

    def _restart_leaks(self, source: Source) -> Iterator[None]:
        for leak in sorted(source.leaks, key=lambda leak: (leak.importance(MEMORY), -leak.memory_above_request)):
            if source.excess(MEMORY) > 0 and not leak.blocker:
                leak.blocker = self.allowance.why_pod_must_wait(leak.pod, self._planned(source))
                if not leak.blocker:
                    self._choose(source, leak, MEMORY)
                yield

    def _shed_one(self, source: Source) -> Iterator[None]:
        """The pool has grown, and this node is saturated. Any move helps, whether or not the node can be cooled.

        With one pod in a pass, all saturated nodes get some of the new room before any gets more.
        """
        able = [pod for pod in self._able(source, CPU) if self._cost(pod.pod, None) <= HOUR]
        while able and not source.chosen:
            excess = source.excess(CPU)
            candidate = _by_size(_least_important(able, CPU, excess, self.settings.caps.per_node_per_hour), excess)
            able.remove(candidate)
            candidate.blocker = self.allowance.why_pod_must_wait(candidate.pod, self._planned(source))
            if not candidate.blocker:
                self._choose(source, candidate, CPU)
                yield

    def _relieve(self, source: Source, resource: str) -> Iterator[None]:
        """Choose victims until the excess is covered, or none if it cannot be: part of a cure is only disruption."""
        kept, able, later = len(source.chosen), self._able(source, resource), list[Candidate]()
        if source.excess(resource) > 0 and (blocker := self._why_not(source, resource)):
            source.give_up(kept, able, blocker)
            return
        appraisal = self._appraisal(source) if resource == CPU and able and source.excess(CPU) > 0 else None
        while (excess := source.excess(resource)) > 0:
            # Hidden demand is a reason to move more, but never one to move nothing.
            shown = excess - (source.hidden if resource == CPU else 0)
            if shown <= 0 and not (able or later):
                break
            if sum(candidate.shares[resource] for candidate in (*able, *later)) < shown:
                detail = f"all that can go would leave {_NAMES[resource]} above the threshold"
                source.give_up(kept, (*able, *later), Blocker("not enough", detail))
                return
            slots = max(self.settings.caps.per_node - len(source.chosen), 1)
            candidate = self._best(
                _least_important(able or later, resource, excess, slots), resource, excess, appraisal
            )
            if resource == MEMORY and (suspect := _possible_leak(source, candidate)):
                source.give_up(kept, (*able, *later), Blocker("possible leak", f"watching {suspect.pod.key} first"))
                return
            (able or later).remove(candidate)
            deferral = self.allowance.why_pod_must_wait(candidate.pod, self._planned(source))
            if deferral and not candidate.blocker:
                candidate.blocker = deferral
                later.append(candidate)
                continue
            self._choose(source, candidate, resource, appraisal)
            yield
        if appraisal and source.chosen[kept:] and self._weigh(source, kept, [*able, *later], appraisal):
            yield from self._relieve(source, resource)

    def _able(self, source: Source, resource: str) -> list[Candidate]:
        """The pods that may go for this resource. Those that would not do for the other one get a new chance."""
        able = []
        for candidate in source.candidates:
            free = not candidate.move and (not candidate.blocker or candidate in source.given_up)
            if not free or candidate.shares.get(resource, 0) <= 0:
                continue
            if resource == MEMORY and candidate.memory_above_request <= 0:
                candidate.blocker = Blocker("within its request", "only pods above their request go for memory")
                source.given_up.add(candidate)
            else:
                candidate.blocker = None
                source.given_up.discard(candidate)
                able.append(candidate)
        return able

    def _why_not(self, source: Source, resource: str) -> Blocker | None:
        if resource == MEMORY and (leak := next((leak for leak in source.leaks if leak.stays), None)):
            return Blocker("neighbour leaks", f"{leak.pod.key} would fill the room")
        if resource == CPU and self.pause and not source.hot.overflows:
            return Blocker("stopped", self.pause.reason)
        return self.allowance.why_node_is_left_alone(source.hot.name, resource)

    def _best(self, able: list[Candidate], resource: str, excess: float, appraisal: Appraisal | None) -> Candidate:
        if resource == MEMORY:
            return max(able, key=lambda candidate: candidate.memory_above_request)
        enough = [candidate for candidate in able if candidate.shares[CPU] >= excess]
        if not (appraisal and enough):
            return _by_size(able, excess)
        # Of the least important that are worth their restart, take those whose gain is as good as any.
        gains = {pod: appraisal.saved_by(pod.pod) - self._cost(pod.pod, appraisal) for pod in enough}
        least = min(enough, key=lambda pod: (gains[pod] < 0, pod.importance(CPU))).importance(CPU)
        gains = {pod: gain for pod, gain in gains.items() if pod.importance(CPU) == least}
        return _by_size([pod for pod, gain in gains.items() if gain > max(gains.values()) - _SAME_GAIN], excess)

    def _weigh(self, source: Source, kept: int, others: list[Candidate], appraisal: Appraisal) -> bool:
        """Give up the victims if they are not worth it. True to try again, without one whose restart is costly."""
        moves = {victim: victim.move for victim in source.chosen[kept:] if victim.move}
        for victim, move in moves.items():
            victim.move = replace(move, expected=appraisal.saved / len(moves))
        if (blocker := appraisal.why_not(sum(move.cost for move in moves.values()))) is None:
            return False
        source.give_up(kept, others, blocker)
        source.given_up.remove(max(moves, key=lambda victim: moves[victim].cost))
        return any(self._cost(other.pod, appraisal) * len(moves) <= appraisal.saved for other in others)

    def _appraisal(self, source: Source) -> Appraisal | None:
        """None without history, once the pool has grown for this very heat, and while a saturated node is relieved."""
        name, staying = source.hot.name, (pod for pod in source.candidates if pod.stays)
        pods = [(candidate.pod, candidate.usage.cpu) for candidate in staying if CPU in candidate.shares]
        shown = source.excess(CPU) - source.hidden
        if source.hot.overflows or shown <= 0 or name not in self.cluster.nodes or not mostly_known(self.history, pods):
            return None
        node = Nodes.named(self.cluster, [name])
        appraisal = Appraisal(self.history, node, source.left(CPU), pods, self.flagged_for.get(name, 0.0))
        # Hidden demand takes more moves, and is that much worse than the heat that shows.
        appraisal.weight *= source.excess(CPU) / shown
        return appraisal

    def _cost(self, pod: Pod, appraisal: Appraisal | None) -> float:
        return restart_cost(pod, self.history, self.settings.restart_cost) / (appraisal.weight if appraisal else 1)

    def _planned(self, source: Source) -> list[Pod]:
        return [move.pod for move in (*self.plan.moves, *source.going)]

    def _choose(self, source: Source, candidate: Candidate, resource: str, appraisal: Appraisal | None = None) -> None:
        """Make the candidate a victim if it has somewhere to go. It may still have to wait for a cap."""
        pod, estimate = candidate.pod, self.cluster.estimator(candidate.pod)
        usage = Usage(
            candidate.usage.cpu if CPU in candidate.shares else estimate.cpu,
            candidate.usage.memory if MEMORY in candidate.shares else estimate.memory,
        )
        cause = f"{_NAMES[resource]} is at {source.use[resource]:.0%}, above {source.hot.thresholds[resource]:.0%}"
        move = Move(pod, usage, resource, cause, starved_at=source.left(CPU) if source.starved else None)
        if resource == MEMORY and candidate.growth.is_leak:
            fresh = candidate.growth.fresh_start(pod, usage.memory, self.now)
            move = replace(move, fresh_memory=fresh, cause=f"{cause}, and {candidate.growth.describe()}")
        elif resource == CPU and not source.hot.overflows:
            move = replace(move, cost=self._cost(pod, appraisal))
        with self.destinations.after([*self.plan.moves, *(victim.move for victim in source.chosen if victim.move)]):
            found = self.destinations.find(move)
            if isinstance(found, Blocker):
                candidate.blocker = found
                return
            if appraisal:
                appraisal.count_move(pod, found.destination)
        candidate.move = found
        candidate.blocker = (
            self.allowance.why_node_must_wait(source.hot.name, self._planned(source)) or candidate.blocker
        )
        source.chosen.append(candidate)


def _possible_leak(source: Source, victim: Candidate) -> Candidate | None:
    """A pod that stays, is further above its request than the victim, and has not been seen to be steady."""
    unclear = (pod for pod in source.candidates if pod.growth.kind == "unclear" and pod.stays)
    return next((pod for pod in unclear if pod.memory_above_request > victim.memory_above_request), None)


def _least_important(candidates: Sequence[Candidate], resource: str, excess: float, slots: int) -> list[Candidate]:
    """The lowest ranks that can cover the excess in `slots` evictions."""

    def rank(candidate: Candidate) -> tuple[int, ...]:
        return candidate.importance(resource)

    eligible: list[Candidate] = []
    for _, equals in groupby(sorted(candidates, key=rank), key=rank):
        eligible += equals
        if sum(sorted(candidate.shares[resource] for candidate in eligible)[-slots:]) >= excess:
            break
    return eligible


def _by_size(eligible: Sequence[Candidate], excess: float) -> Candidate:
    """The smallest in CPU that is enough, or the largest."""
    # A node left just under its threshold stays flagged, and would soon cost another eviction.
    for wanted in (excess + HYSTERESIS, excess):
        if enough := [candidate for candidate in eligible if candidate.shares[CPU] >= wanted]:
            return min(enough, key=lambda candidate: (candidate.importance(CPU), candidate.shares[CPU]))
    return max(eligible, key=lambda candidate: candidate.shares[CPU])
