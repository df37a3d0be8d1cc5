"""A bounded log of why each pod got its node. It is written in the extender's path, so it keeps only a few scalars."""

import math
from collections import OrderedDict
from typing import Final

import msgspec
import numpy as np

from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.load import LATEST
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.choice import Overruling, Stage
from loadaware.core.scoring.explain import PodEstimate
from loadaware.core.scoring.placer import Decision
from loadaware.core.scoring.preferences import POINTS_PER_SCORE
from loadaware.core.scoring.profile import Verdict
from loadaware.daemon.web.decision_records import Because, Candidate, DecisionRecord, Outcome, PassedOver, reason_for
from watcher.snapshot import CPU, MEMORY

_BECAUSE: Final[dict[Stage, Because]] = {Stage.KNOWN: "unknown", Stage.SAFE: "risk", Stage.STAYING: "leaving"}


class _Seen(msgspec.Struct, gc=False):
    name: str
    sampled_at: float
    cpu: float
    mem: float
    held_cpu: float
    held_memory: float
    replicas: int
    score: float = 0.0
    preference: float = 0.0
    plugins: dict[str, float] = {}


class Entry(msgspec.Struct, gc=False):
    key: str
    uid: str
    time: float
    profile: str
    shadow: bool
    attempts: int
    estimate: Estimate
    rejected: list[tuple[str, str, int]]
    last_resort: bool
    scored: int = 0
    pick: _Seen | None = None
    runner_up: _Seen | None = None
    landed_on: str = ""
    overruled_by_load: Overruling | None = None
    passed_over: PassedOver | None = None
    favoured: _Seen | None = None
    handed_over: str = ""

    def mentions(self, text: str) -> bool:
        return text in self.key or text in self.landed_on or (self.pick is not None and text in self.pick.name)


class DecisionLog:
    """One entry for each pod name, that of the last attempt, so that a pod that is retried crowds out no other."""

    def __init__(self, cluster: Cluster, size: int, replica: str) -> None:
        # By "namespace/name", oldest first.
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self._cluster = cluster
        self._size = size
        self._replica = replica

    def note_decision(self, decision: Decision, shadow: bool) -> None:
        entry = self._add(decision.pod, decision.profile.name, shadow, decision.nodes, decision.verdict)
        choice, total, best = decision.choice, decision.scores.total, decision.choice.best
        entry.scored, entry.pick, entry.handed_over = len(total), self._scored(decision, best), decision.handed_over
        if entry.scored > 1:
            others = total.copy()
            others[best] = -math.inf
            second = int(others.argmax())
            entry.runner_up = rival = self._scored(decision, second)
            if rival.score > entry.pick.score:
                because = _BECAUSE.get(choice.lost_at(second), "preferences")
                preferences = tuple(choice.preferences.favouring(best, second))
                entry.passed_over = PassedOver(rival.name, round(rival.score, 2), because, preferences)
        if overruled := decision.overruled:
            entry.overruled_by_load = overruled
            if not entry.runner_up or entry.runner_up.name != overruled.node:
                entry.favoured = self._favoured(decision, self._cluster.rows.index[overruled.node])

    def note_refusal(self, pod: Pod, profile: str, shadow: bool, nodes: Nodes, verdict: Verdict) -> None:
        self._add(pod, profile, shadow, nodes, verdict)

    def note_outcome(self, pod: Pod, _picked: str) -> None:
        entry = self.entries.get(pod.key)
        if entry is not None and entry.uid == pod.uid:
            entry.landed_on = pod.node_name

    def record(self, entry: Entry) -> DecisionRecord:
        # A pod can be bound after we refused it or gave up on it, and no outcome tells of that.
        current = self._cluster.pods.get(entry.uid)
        landed_on = entry.landed_on or (current.node_name if current else "")
        outcome: Outcome
        if landed_on:
            outcome = "followed" if entry.pick and entry.pick.name == landed_on else "overruled"
        elif entry.pick is None:
            outcome = "refused"
        else:
            outcome = "pending" if entry.uid in self._cluster.decided_at else "withdrawn"
        record = DecisionRecord(
            pod=entry.key,
            uid=entry.uid,
            time=round(entry.time, 3),
            replica=self._replica,
            profile=entry.profile,
            shadow=entry.shadow,
            attempts=entry.attempts,
            estimate=PodEstimate.of(entry.estimate),
            scored=entry.scored,
            rejected={f"{plugin}: {reason}": count for plugin, reason, count in entry.rejected},
            last_resort=entry.last_resort,
            pick=self._candidate(entry.pick, entry.time),
            runner_up=self._candidate(entry.runner_up, entry.time),
            outcome=outcome,
            landed_on=landed_on or None,
            overruled_by_load=entry.overruled_by_load,
            passed_over=entry.passed_over,
            favoured=self._candidate(entry.favoured, entry.time),
            handed_over=entry.handed_over or None,
        )
        record.reason = reason_for(record)
        return record

    def _add(self, pod: Pod, profile: str, shadow: bool, nodes: Nodes, verdict: Verdict) -> Entry:
        key, entries = pod.key, self.entries
        earlier = entries.pop(key, None)
        attempts = earlier.attempts + 1 if earlier is not None and earlier.uid == pod.uid else 1
        rejected = [(plugin, reason, int(np.count_nonzero(mask))) for plugin, reason, mask in verdict.rejected]
        entry = entries[key] = Entry(
            key, pod.uid, nodes.now, profile, shadow, attempts, nodes.incoming, rejected, verdict.last_resort
        )
        if len(entries) > self._size:
            entries.popitem(last=False)
        return entry

    def _favoured(self, decision: Decision, row: int) -> _Seen:
        if len(scored := np.flatnonzero(decision.nodes.rows == row)):
            return self._scored(decision, scored.item(0))
        seen = self._seen(decision.pod, row)
        seen.preference = decision.preferences.points[decision.offered.rows == row].item(0) / POINTS_PER_SCORE
        seen.plugins = dict.fromkeys(decision.scores.by_plugin, 0.0)
        return seen

    def _scored(self, decision: Decision, index: int) -> _Seen:
        seen = self._seen(decision.pod, decision.nodes.rows.item(index))
        seen.score = decision.scores.total.item(index)
        seen.preference = decision.choice.preferences.points.item(index) / POINTS_PER_SCORE
        seen.plugins = {name: scores.item(index) for name, scores in decision.scores.by_plugin.items()}
        return seen

    def _seen(self, pod: Pod, row: int) -> _Seen:
        """Reads single cells, since each method of `Nodes` would cost more than this whole function."""
        cluster = self._cluster
        cpu, memory, held = cluster.load.signals[CPU], cluster.load.signals[MEMORY], cluster.holds.total.values
        return _Seen(
            cluster.rows.names[row],
            min(cpu.sampled_at.values.item(row), memory.sampled_at.values.item(row)),
            self._utilization(CPU, row),
            self._utilization(MEMORY, row),
            held.item(row, 0, 0),
            held.item(row, 1, 0),
            cluster.siblings_on(pod, row),
        )

    def _utilization(self, resource: str, row: int) -> float:
        cluster = self._cluster
        in_use = cluster.load.signals[resource].mean[LATEST].values.item(row) * cluster.capacity[resource].values.item(
            row
        )
        return float(in_use / (cluster.allocatable[resource].values.item(row) or math.nan))

    def _candidate(self, seen: _Seen | None, time: float) -> Candidate | None:
        if seen is None:
            return None
        age = time - seen.sampled_at
        state = "fresh" if abs(age) <= self._cluster.load.stale_after else "unknown" if math.isinf(age) else "stale"
        return Candidate(
            seen.name,
            round(seen.score, 2),
            round(seen.preference, 2) + 0.0,
            {name: round(score, 2) for name, score in seen.plugins.items()},
            state,
            _finite(age, 1),
            _finite(seen.cpu, 4),
            _finite(seen.mem, 4),
            round(seen.held_cpu / 1000, 4) + 0.0,
            round(seen.held_memory),
            seen.replicas,
        )


def _finite(value: float, digits: int) -> float | None:
    return round(value, digits) if math.isfinite(value) else None
