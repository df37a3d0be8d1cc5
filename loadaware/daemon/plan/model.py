"""The request and reply of `POST /api/v1/plan`."""

from typing import Annotated, Final

import msgspec

from loadaware.config.workloads import PodObject, StatefulSet
from loadaware.core.scoring.explain import PodEstimate

MOST_REPLICAS: Final = 1_000_000
MOST_WEIGHT: Final = 1_000_000


class PlanRequest(msgspec.Struct, forbid_unknown_fields=True):
    pod: PodObject
    # None for one on each node that the pod selects and tolerates, as a DaemonSet has.
    replicas: Annotated[int, msgspec.Meta(ge=0, le=MOST_REPLICAS)] | None = 1
    # The node label whose values are the groups. Without one, each node is a group.
    by: str | None = None
    # By group. With these the division is static.
    weights: dict[str, Annotated[int, msgspec.Meta(ge=0, le=MOST_WEIGHT)]] | None = None
    profile: str | None = None
    stateful_set: StatefulSet | None = msgspec.field(default=None, name="statefulSet")


class GroupPlan(msgspec.Struct, rename="camel", gc=False):
    name: str
    nodes: int
    # Nodes that passed the filters, and those of them whose room could not be predicted.
    feasible: int
    unpredicted: int
    score: int
    # Replicas: placed now, possible on top of those, given to the group, and given beyond its room.
    current: int
    room: int
    assigned: int
    excess: int
    # Why the group was left out, if it was.
    rejected: str | None


class Plan(msgspec.Struct, rename="camel"):
    profile: str
    assigner: str
    estimate: PodEstimate
    replicas: int
    fit: int
    do_not_fit: int
    # Best first.
    groups: list[GroupPlan]
    notes: list[str]
    # Where the extender would send the next replica.
    pick: str | None = None


class PlanError(ValueError):
    """No plan can be made; the message says why."""
