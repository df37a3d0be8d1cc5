"""Chooses the least disruptive evictions that bring each hot node under its thresholds. No I/O, and no side effects."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Final, NamedTuple

from loadaware.core.cluster.hot import HYSTERESIS
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.usage import Usage, UsageOf
from loadaware.core.history.model import History
from loadaware.eviction.caps import Allowance
from loadaware.eviction.destinations import Destinations, Move
from loadaware.eviction.gain import NOT_WORTH_IT, Appraisal, mostly_known, restart_cost
from loadaware.eviction.hot_nodes import HotNode, Stop, nodes_named
from loadaware.eviction.protection import Blocker, Protection
from loadaware.eviction.report import NodePlan, PodRow, as_in_node_score
from loadaware.eviction.settings import EvictionSettings
from watcher.snapshot import CPU, MEMORY

_ROUNDING: Final = 1e-6
# Gains that differ by fewer seconds than this count as equal.
_SAME_GAIN: Final = 300
_QOS: Final = ("BestEffort", "Burstable", "Guaranteed")
_DELETION_COST: Final = "controller.kubernetes.io/pod-deletion-cost"
_NAMES: Final = {CPU: "CPU", MEMORY: "memory"}


@dataclass
class EvictionPlan:
    stops: list[Stop] = field(default_factory=list)
    nodes: list[NodePlan] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)


class Departing(NamedTuple):
    """Use that has left a node, or is leaving, and that its newest sample may still hold."""

    amount: float
    # The node's share before it left; 0 if that is unknown.
    use_before: float


@dataclass(eq=False)
class _Candidate:
    """A pod on a hot node, and what has been decided about it so far."""

    pod: Pod
    usage: Usage
    shares: dict[str, float]
    # Lower goes first.
    tier: tuple[int, int, int]
    blocker: Blocker | None = None
    move: Move | None = None


@dataclass
class _Source:
    hot: HotNode
    use: dict[str, float]
    # Without the pods that are leaving or have just left.
    level: dict[str, float]
    # Where it should settle. `level` takes those pods off in full even as the metrics come to show that they have gone.
    promised: dict[str, float]
    candidates: list[_Candidate] = field(default_factory=list)
    # In order. Those that also have a `blocker` must wait for a later pass.
    chosen: list[_Candidate] = field(default_factory=list)
    # Those that the last attempt did not use. Another attempt may.
    given_up: set[_Candidate] = field(default_factory=set)

    def give_up(self, kept: int, others: Iterable[_Candidate], blocker: Blocker) -> None:
        """Keep only so many of the chosen."""
        self.given_up = {*self.chosen[kept:], *others}
        for candidate in self.given_up:
            candidate.move, candidate.blocker = None, blocker
        del self.chosen[kept:]

    def excess(self, resource: str) -> float:
        relief = sum(each.shares.get(resource, 0.0) for each in self.chosen)
        return self.level[resource] - relief - self.hot.thresholds[resource] - _ROUNDING

    @property
    def going(self) -> list[Move]:
        return [each.move for each in self.chosen if each.move and not each.blocker]


@dataclass
class VictimSelector:
    """Lives for one plan."""

    cluster: Cluster
    history: History
    settings: EvictionSettings
    protection: Protection
    allowance: Allowance
    destinations: Destinations
    usage_of: UsageOf
    # For a node and a resource.
    departing: Callable[[str, str], Departing]
    # By node, in seconds.
    flagged_for: Mapping[str, float]
    # Why nothing may be evicted for CPU, if so.
    pause: Stop | None

    def steps(self, hot_nodes: Iterable[HotNode], plan: EvictionPlan, stop: Stop | None) -> Iterator[None]:
        """Fill in `plan`, hottest node first. It yields wherever the caller may give other work a turn."""
        sources = []
        for hot in hot_nodes:
            if source := self._source(hot):
                sources.append(source)
            yield
        for source in sorted(sources, key=lambda each: (-max(map(each.excess, each.hot.thresholds)), each.hot.name)):
            halt = stop or source.hot.stop
            yield from self._survey(source, Blocker("stopped", halt.reason) if halt else None)
            if not halt:
                # Memory first, since a node that runs out of it kills pods.
                for resource in (MEMORY, CPU):
                    if resource in source.hot.thresholds:
                        yield from self._relieve(source, resource, plan.moves)
            plan.moves += source.going
            plan.nodes.append(_node_row(source, halt))
            yield

    def _source(self, hot: HotNode) -> _Source | None:
        node = nodes_named(self.cluster, hot.name)
        allocatable = {resource: float(node.allocatable(resource)[0]) for resource in RESOURCES}
        if not node.fresh()[0] or not all(allocatable.values()):
            return None
        use = {resource: float(node.utilization(resource)[0]) for resource in RESOURCES}
        level, promised = {}, {}
        for resource, now in use.items():
            amount, before = self.departing(hot.name, resource)
            level[resource] = now - amount / allocatable[resource]
            promised[resource] = min(now, max(now, before) - amount / allocatable[resource])
        return _Source(hot, use, level, promised)

    def _survey(self, source: _Source, halted: Blocker | None) -> Iterator[None]:
        cluster, node = self.cluster, self.cluster.nodes.get(source.hot.name)
        if node is None:
            return
        pods = [pod for pod in cluster.pods_on.get(cluster.rows.index[node.name], {}).values() if pod.node_name]
        for pod in sorted(pods, key=lambda pod: pod.key):
            usage = self.usage_of(pod) or Usage(math.nan, math.nan)
            shares = {each: usage.of(each) / node.allocatable[each] for each in RESOURCES if usage.of(each) >= 0}
            candidate = _Candidate(pod, usage, shares, (pod.priority, _QOS.index(pod.demand.qos), _deletion_cost(pod)))
            candidate.blocker = self.protection.reason(pod) or self.allowance.why_pod_must_stay(pod) or halted
            if not candidate.blocker and not shares.keys() & source.hot.thresholds:
                candidate.blocker = Blocker("no usage data", "no fresh sample of what it uses")
            source.candidates.append(candidate)
            yield

    def _relieve(self, source: _Source, resource: str, earlier: Sequence[Move]) -> Iterator[None]:
        """Choose victims until the excess is covered, or none if it cannot be: part of a cure is only disruption."""
        name, kept = source.hot.name, len(source.chosen)
        # Pods that are not enough for one resource may well be for the other.
        free = [each for each in source.candidates if not each.move and (not each.blocker or each in source.given_up)]
        able = [each for each in free if each.shares.get(resource, 0) > 0]
        for each in able:
            each.blocker = None
        if resource == CPU and self.pause:
            source.give_up(kept, able, Blocker("stopped", self.pause.reason))
            return
        later: list[_Candidate] = []
        appraisal = self._appraisal(source) if resource == CPU and able and source.excess(CPU) > 0 else None
        while (excess := source.excess(resource)) > 0:
            if sum(each.shares[resource] for each in (*able, *later)) < excess:
                detail = f"all that can go would leave {_NAMES[resource]} above the threshold"
                source.give_up(kept, (*able, *later), Blocker("not enough", detail))
                return
            slots = max(self.settings.caps.per_node - len(source.chosen), 1)
            eligible = _least_important(able or later, resource, excess, slots)
            enough = [each for each in eligible if each.shares[resource] >= excess]
            best = self._most_gain(enough, appraisal) if appraisal and enough else eligible
            candidate = _by_size(best, resource, excess)
            planned = [move.pod for move in (*earlier, *source.going)]
            (able or later).remove(candidate)
            if not candidate.blocker and (deferral := self.allowance.why_pod_must_wait(candidate.pod, planned)):
                candidate.blocker = deferral
                later.append(candidate)
                continue
            found = self._move(source, candidate, resource, earlier, appraisal)
            if isinstance(found, Blocker):
                candidate.blocker = found
            else:
                candidate.move = found
                candidate.blocker = self.allowance.why_node_must_wait(name, planned) or candidate.blocker
                source.chosen.append(candidate)
            yield
        if appraisal and self._weigh(source, kept, [*able, *later], appraisal):
            yield from self._relieve(source, resource, earlier)

    def _weigh(self, source: _Source, kept: int, others: list[_Candidate], appraisal: Appraisal) -> bool:
        """Give up the victims if they are not worth it. True to try again, without one whose restart is costly."""
        moves = {each: each.move for each in source.chosen[kept:] if each.move}
        for candidate, move in moves.items():
            candidate.move = replace(move, expected=appraisal.saved / len(moves))
        if (blocker := appraisal.why_not(sum(move.cost for move in moves.values()))) is None:
            return False
        source.give_up(kept, others, blocker)
        source.given_up.remove(max(moves, key=lambda each: moves[each].cost))
        return any(self._cost(each.pod, appraisal) * len(moves) <= appraisal.saved for each in others)

    def _appraisal(self, source: _Source) -> Appraisal | None:
        """None without history."""
        name, staying = source.hot.name, [each for each in source.candidates if not (each.move or each.pod.terminating)]
        pods = [(each.pod, each.usage.cpu) for each in staying if CPU in each.shares]
        if name not in self.cluster.nodes or not mostly_known(self.history, pods):
            return None
        use = source.hot.thresholds[CPU] + source.excess(CPU)
        return Appraisal(self.history, nodes_named(self.cluster, name), use, pods, self.flagged_for.get(name, 0.0))

    def _cost(self, pod: Pod, appraisal: Appraisal | None) -> float:
        return restart_cost(pod, self.history, self.settings.restart_cost) / (appraisal.weight if appraisal else 1)

    def _most_gain(self, candidates: list[_Candidate], appraisal: Appraisal) -> list[_Candidate]:
        """Of the least important that are worth their restart, those whose gain is as good as any."""
        gains = {each: appraisal.saved_by(each.pod) - self._cost(each.pod, appraisal) for each in candidates}
        tier = min(candidates, key=lambda each: (gains[each] < 0, each.tier)).tier
        best = max(gain for each, gain in gains.items() if each.tier == tier)
        return [each for each, gain in gains.items() if each.tier == tier and gain > best - _SAME_GAIN]

    def _move(
        self,
        source: _Source,
        candidate: _Candidate,
        resource: str,
        earlier: Sequence[Move],
        appraisal: Appraisal | None,
    ) -> Move | Blocker:
        pod, usage = candidate.pod, candidate.usage
        if len(candidate.shares) < len(RESOURCES):
            estimate = self.cluster.estimator(pod)
            usage = Usage(
                usage.cpu if CPU in candidate.shares else estimate.cpu,
                usage.memory if MEMORY in candidate.shares else estimate.memory,
            )
        cause = f"{_NAMES[resource]} is at {source.use[resource]:.0%}, above {source.hot.thresholds[resource]:.0%}"
        with self.destinations.after([*earlier, *(each.move for each in source.chosen if each.move)]):
            found = self.destinations.find(pod, usage, cause)
            if isinstance(found, Blocker) or resource != CPU:
                return found
            if appraisal:
                appraisal.count_move(pod, found.destination)
        return replace(found, cost=self._cost(pod, appraisal))


def _least_important(candidates: list[_Candidate], resource: str, excess: float, slots: int) -> list[_Candidate]:
    """The lowest tiers that can cover the excess in `slots` evictions."""
    eligible: list[_Candidate] = []
    for _, tier in groupby(sorted(candidates, key=lambda each: each.tier), key=lambda each: each.tier):
        eligible += tier
        if sum(sorted(each.shares[resource] for each in eligible)[-slots:]) >= excess:
            break
    return eligible


def _by_size(eligible: list[_Candidate], resource: str, excess: float) -> _Candidate:
    """The smallest that is enough, or the largest."""
    # A node left just under its threshold stays flagged, and would soon cost another eviction.
    for wanted in (excess + HYSTERESIS, excess):
        if enough := [each for each in eligible if each.shares[resource] >= wanted]:
            return min(enough, key=lambda each: (each.tier, each.shares[resource]))
    return max(eligible, key=lambda each: each.shares[resource])


def _deletion_cost(pod: Pod) -> int:
    try:
        return int(pod.annotations.get(_DELETION_COST, "0"))
    except ValueError:
        return 0


def _pod_row(candidate: _Candidate) -> PodRow:
    pod, move, shares = candidate.pod, candidate.move, as_in_node_score(candidate.shares)
    about = pod.key, pod.workload, shares.get("cpu"), shares.get("mem")
    if move and not candidate.blocker:
        gain = "" if move.expected is None else f"; should save {move.expected / 60:.0f} hot minutes in the next hour"
        return PodRow(*about, "evict", "hot node", move.cause + gain, move.destination)
    return PodRow(*about, "stay", *(candidate.blocker or Blocker("not needed")), None)


def _node_row(source: _Source, halt: Stop | None) -> NodePlan:
    hot, victims = source.hot, [each for each in source.chosen if not each.blocker]
    source.candidates.sort(key=lambda each: (each not in victims, -max(each.shares.get(r, 0) for r in hot.thresholds)))
    pods = list(map(_pod_row, source.candidates))
    covered = all(source.excess(resource) <= 0 for resource in hot.thresholds)
    going, waiting = len(source.going), [each.blocker.reason for each in source.chosen if each.blocker]
    if halt:
        summary = f"eviction is stopped: {halt.message}"
    elif source.chosen:
        summary = f"{going} to evict" + (f", and {len(waiting)} later ({waiting[0]})" if waiting else "")
    elif not covered and (verdict := next((each for each in pods if each.reason in NOT_WORTH_IT), None)):
        summary = f"{verdict.reason}: {verdict.detail}"
    elif not covered:
        reasons = Counter(each.reason for each in pods).most_common(3)
        summary = "cannot be relieved: " + (", ".join(f"{reason} ({count})" for reason, count in reasons) or "no pods")
    elif any(source.use[resource] > threshold + _ROUNDING for resource, threshold in hot.thresholds.items()):
        summary = "waiting for the metrics to show the pods that have left"
    else:
        summary = "under its threshold again"
    after = {
        r: max(level - sum(each.shares.get(r, 0) for each in victims), 0.0) for r, level in source.promised.items()
    }
    use, thresholds, after = map(as_in_node_score, (source.use, hot.thresholds, after))
    return NodePlan(hot.name, hot.pool, use, thresholds, after, covered and (going > 0 or not waiting), summary, pods)
