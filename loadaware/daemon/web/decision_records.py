"""A decision as the API gives it, and its reason in words."""

from typing import Final, Literal

import msgspec

from loadaware.core.scoring.choice import Overruling
from loadaware.core.scoring.explain import PodEstimate
from loadaware.core.scoring.stock import SPREAD

Outcome = Literal["pending", "followed", "overruled", "withdrawn", "refused"]
Because = Literal["preferences", "leaving", "risk", "unknown"]

_SET_ASIDE: Final = {
    "leaving": "an autoscaler means to remove it",
    "risk": "it is at risk of overload",
    "unknown": "our watch had not shown it yet",
}
_PREFERENCES: Final = {
    "TaintToleration": "it has a PreferNoSchedule taint that the pod does not tolerate",
    "NodeAffinity": "the pod's node affinity prefers {pick}",
    SPREAD: "{pick} spreads the replicas better",
    "InterPodAffinity": "pod affinity or anti-affinity prefers {pick}",
}


class Candidate(msgspec.Struct, rename="camel", gc=False):
    """A node as the plugins saw it, before the pod was counted there."""

    name: str
    score: float
    # What the scheduler's own preferences, such as spread, were expected to add, on our scale.
    preference: float
    plugins: dict[str, float]
    state: str
    sample_age: float | None
    cpu: float | None
    mem: float | None
    held_cpu_cores: float
    held_memory_bytes: float
    # Pods of the same controller that were there already.
    replicas: int = 0


class PassedOver(msgspec.Struct, frozen=True, gc=False):
    """Why the runner-up was not picked, although it has the highest score."""

    because: Because
    # The scheduler's plugins that favour our pick over it.
    preferences: tuple[str, ...] = ()


class DecisionRecord(msgspec.Struct, rename="camel", gc=False):
    pod: str
    uid: str
    time: float
    replica: str
    profile: str
    shadow: bool
    attempts: int
    estimate: PodEstimate
    # Counts of nodes by "Plugin: reason".
    rejected: dict[str, int]
    last_resort: bool
    # How much history the estimate rests on.
    history_seconds: int = 0
    scored: int = 0
    pick: Candidate | None = None
    # Of the other nodes, the one with the highest score.
    runner_up: Candidate | None = None
    outcome: Outcome = "refused"
    landed_on: str | None = None
    # Set if load kept the pod off the node that its preferences favoured.
    overruled_by_load: Overruling | None = None
    passed_over: PassedOver | None = None
    # The node that `overruled_by_load` names, unless that is the runner-up. If a filter rejected it, its scores are 0.
    favoured: Candidate | None = None
    # Why the scheduler was given several nodes to choose from, if it was.
    handed_over: str | None = None
    reason: str = ""

    def mentions(self, text: str) -> bool:
        return any(text in name for name in (self.pod, self.landed_on or "", self.pick.name if self.pick else ""))


def reason_for(decision: DecisionRecord) -> str:
    if decision.pick is None:
        causes = "; ".join(f"{count} by {reason}" for reason, count in decision.rejected.items())
        return f"Every node was rejected: {causes}."
    sentences = [_why_picked(decision, decision.pick)]
    if decision.overruled_by_load:
        sentences.append(f"Here {decision.overruled_by_load}.")
    if decision.handed_over:
        sentences.append(f"We let the scheduler choose, because {decision.handed_over}.")
    if decision.outcome == "overruled":
        sentences.append(f"The scheduler bound the pod to {decision.landed_on} instead.")
    return " ".join(sentences)


def _why_picked(decision: DecisionRecord, pick: Candidate) -> str:
    picked, rival = _with_load(pick), decision.runner_up
    if decision.last_resort:
        overloaded = any(reason.startswith("Overload:") for reason in decision.rejected) or not decision.rejected
        return f"Every node was {'overloaded' if overloaded else 'unsuitable'}, and {picked} least so."
    if rival is None:
        return f"{picked} was the only node left."
    crowded = _replicas(rival) if rival.replicas > pick.replicas else ""
    if (passed_over := decision.passed_over) is None:
        return (
            f"{picked} had the highest score of {decision.scored} nodes, {pick.score:.1f}, "
            f"before {_with_load(rival)} with {rival.score:.1f}{crowded and f', which {crowded}'}."
        )
    if passed_over.because != "preferences":
        causes = [_SET_ASIDE[passed_over.because]]
    else:
        causes = [f"it {crowded}"] if crowded else []
        causes += [_PREFERENCES[name] for name in passed_over.preferences if not (crowded and name == SPREAD)]
    cause = " and ".join(causes) or "the pod's preferences favour {pick}"
    return (
        f"We picked {picked}. {_with_load(rival)} scored higher, {rival.score:.1f} against {pick.score:.1f}, "
        f"but {cause.format(pick=pick.name)}."
    )


def _replicas(node: Candidate) -> str:
    return f"already runs {'a replica' if node.replicas == 1 else f'{node.replicas} replicas'} of this workload"


def _with_load(node: Candidate) -> str:
    known = node.state == "fresh" and node.cpu is not None and node.mem is not None
    load = f"CPU {node.cpu:.0%}, memory {node.mem:.0%}" if known else "no fresh metrics, so judged by requests"
    return f"{node.name or 'A node that we did not know yet'} ({load})"
