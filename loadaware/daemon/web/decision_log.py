"""A bounded log of why each pod got its node."""

import math
from collections import OrderedDict
from typing import Final

import numpy as np
from msgspec.structs import replace

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.load import LATEST
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.choice import Stage
from loadaware.core.scoring.explain import PodEstimate
from loadaware.core.scoring.placer import Decision, Placer
from loadaware.core.scoring.preferences import POINTS_PER_SCORE
from loadaware.core.scoring.profile import Verdict
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.web.decision_records import Because, Candidate, DecisionRecord, PassedOver, reason_for
from watcher.snapshot import CPU, MEMORY

_BECAUSE: Final[dict[Stage, Because]] = {Stage.KNOWN: "unknown", Stage.SAFE: "risk", Stage.STAYING: "leaving"}


class DecisionLog:
    """One entry for each pod name, that of the last attempt, so that a pod that is retried crowds out no other."""

    def __init__(self, live: LiveConfig, placer: Placer, replica: str) -> None:
        # By "namespace/name", oldest first. `record` adds the outcome and the reason.
        self.entries: OrderedDict[str, DecisionRecord] = OrderedDict()
        self.size, self.replica = live.settings.telemetry.decision_log_size, replica
        self._live, self._placer, self._cluster = live, placer, placer.cluster

    def _note_attempt(self, pod: Pod, profile: str, nodes: Nodes, verdict: Verdict) -> DecisionRecord:
        earlier = self.entries.pop(pod.key, None)
        entry = self.entries[pod.key] = DecisionRecord(
            pod=pod.key,
            uid=pod.uid,
            time=round(nodes.now, 3),
            replica=self.replica,
            profile=profile,
            shadow=self._live.settings.extender.shadow,
            attempts=earlier.attempts + 1 if earlier and earlier.uid == pod.uid else 1,
            estimate=PodEstimate.of(nodes.incoming),
            rejected={f"{plugin}: {reason}": int(np.count_nonzero(mask)) for plugin, reason, mask in verdict.rejected},
            last_resort=verdict.last_resort,
        )
        if len(self.entries) > self.size:
            self.entries.popitem(last=False)
        return entry

    def note_refusal(self, pod: Pod, nodes: Nodes, verdict: Verdict) -> None:
        if self.size and (profile := self._placer.profile_for(pod)):
            self._note_attempt(pod, profile.name, nodes, verdict)

    def note_decision(self, decision: Decision) -> None:
        if not self.size:
            return
        entry = self._note_attempt(decision.pod, decision.profile.name, decision.nodes, decision.verdict)
        entry.history_seconds = round(self._placer.context.history.seconds_known(decision.pod))
        choice, total, best = decision.choice, decision.scores.total, decision.choice.best
        entry.scored, entry.handed_over = len(total), decision.handed_over or None
        position = decision.scored.nonzero()[0]
        entry.pick, entry.overruled_by_load = self._candidate(decision, position.item(best), best), decision.overruled
        if entry.scored > 1:
            others = total.copy()
            others[best] = -math.inf
            second = int(others.argmax())
            entry.runner_up = self._candidate(decision, position.item(second), second)
            if total.item(second) > total.item(best):
                because = _BECAUSE.get(choice.lost_at(second), "preferences")
                entry.passed_over = PassedOver(because, tuple(choice.preferences.favouring(best, second)))
        if decision.overruled and not (entry.runner_up and entry.runner_up.name == decision.overruled.node):
            at = int((decision.offered.rows == self._cluster.rows.index[decision.overruled.node]).argmax())
            entry.favoured = self._candidate(
                decision, at, int(position.searchsorted(at)) if decision.scored[at] else None
            )

    def note_outcome(self, pod: Pod, _picked: str) -> None:
        entry = self.entries.get(pod.key)
        if entry is not None and entry.uid == pod.uid:
            entry.landed_on = pod.node_name or None

    def record(self, entry: DecisionRecord) -> DecisionRecord:
        # A pod can be bound after we refused it or gave up on it, and no outcome tells of that.
        current = self._cluster.pods.get(entry.uid)
        record = replace(entry, landed_on=entry.landed_on or (current and current.node_name) or None)
        if record.landed_on:
            record.outcome = "followed" if entry.pick and entry.pick.name == record.landed_on else "overruled"
        elif entry.pick:
            record.outcome = "pending" if entry.uid in self._cluster.decided_at else "withdrawn"
        record.reason = reason_for(record)
        return record

    def _candidate(self, decision: Decision, offered_at: int, scored_at: int | None) -> Candidate:
        """Reads single cells: this runs for every pod, and each method of `Nodes` would cost more than all of it."""
        cluster, scores, row = self._cluster, decision.scores, decision.offered.rows.item(offered_at)
        signals = cluster.load.signals
        age = decision.nodes.now - min(
            signals[CPU].sampled_at.values.item(row), signals[MEMORY].sampled_at.values.item(row)
        )
        return Candidate(
            name=cluster.rows.names[row],
            score=_score(scores.total, scored_at),
            # Adding 0 turns -0.0 into 0.0.
            preference=round(decision.preferences.points.item(offered_at) / POINTS_PER_SCORE, 2) + 0.0,
            plugins={name: _score(values, scored_at) for name, values in scores.by_plugin.items()},
            state="fresh" if abs(age) <= cluster.load.stale_after else "unknown" if math.isinf(age) else "stale",
            sample_age=_finite(age, 1),
            cpu=self._utilization(CPU, row),
            mem=self._utilization(MEMORY, row),
            held_cpu_cores=round(cluster.holds.total.values.item(row, 0, 0) / 1000, 4) + 0.0,
            held_memory_bytes=round(cluster.holds.total.values.item(row, 1, 0)),
            replicas=cluster.siblings_on(decision.pod, row),
        )

    def _utilization(self, resource: str, row: int) -> float | None:
        cluster = self._cluster
        of_capacity = cluster.load.signals[resource].mean[LATEST].values.item(row)
        in_use = of_capacity * cluster.capacity[resource].values.item(row)
        return _finite(in_use / (cluster.allocatable[resource].values.item(row) or math.nan), 4)


def _score(scores: FloatArray, index: int | None) -> float:
    return 0.0 if index is None else round(scores.item(index), 2)


def _finite(value: float, digits: int) -> float | None:
    return round(value, digits) if math.isfinite(value) else None
