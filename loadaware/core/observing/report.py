"""The reply of `GET /api/v1/observed`."""

from typing import Final, Literal

import msgspec

Judgement = Literal["wasHot", "becameHot", "noSafeNode", "stayedCool", "noMetrics", "unjudged", "skipped"]
NOT_JUDGED: Final[tuple[Judgement, ...]] = ("noMetrics", "unjudged", "skipped")


class NodeLoad(msgspec.Struct, gc=False):
    """Shares of allocatable."""

    name: str
    cpu: float
    mem: float


class Misplacement(msgspec.Struct, rename="camel"):
    pod: str
    workload: str
    scheduler: str
    outcome: Judgement
    bound_at: float
    hot_at: float
    # Both at `hot_at`: the pod's node as measured, and a feasible one as it would have been with the pod.
    node: NodeLoad
    safe_node: NodeLoad
    # Our own choice at the binding. None if our filters left no node.
    pick: str | None


class WorkloadCount(msgspec.Struct):
    workload: str
    misplaced: int


class Observations(msgspec.Struct, rename="camel"):
    enabled: bool
    since: float
    # The thresholds that most nodes have.
    hot_cpu: float
    hot_mem: float
    follow_seconds: float
    # Every pod that was bound has one outcome, or is still being followed.
    bound: int
    following: int
    outcomes: dict[Judgement, int]
    # bound = judged + not_judged. The pods that are still being followed are among the judged.
    judged: int
    not_judged: int
    # Of the judged: those on a hot node while a safe one was free.
    misplaced: int
    # Of the misplaced: those for which our own pick was safe.
    avoidable: int
    # Most misplaced first, and newest first.
    workloads: list[WorkloadCount]
    examples: list[Misplacement]
