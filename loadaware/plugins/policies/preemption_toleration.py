"""PreemptionToleration: vetoes the preemption of pods that their PriorityClass protects."""

import asyncio
import math
import re
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple, Self

from pydantic import Field, model_validator

from loadaware.base.settings import Settings
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Host, Plugin
from loadaware.plugins.policies.waking import retry_preemption

_PREFIXES: Final = ("preemption-toleration.scheduling.x-k8s.io/", "preemption-toleration.scheduling.sigs.k8s.io/")
_DECIMAL: Final = re.compile(r"[-+]?[0-9]{1,19}")
# How long a victim is protected for being unknown to us, which a watch that has caught up will mend.
_UNKNOWN_SECONDS: Final = 5.0
# The scheduler retries a parked pod after five minutes, and if we veto again we remember it again.
_REMEMBER_SECONDS: Final = 360.0


class PriorityClassObject(wire.Object):
    value: int = 0


class Args(Settings):
    """Checked as upstream does. The scheduler is set to offer every candidate, since we can only take some away."""

    min_candidate_nodes_percentage: int = Field(default=10, ge=0, le=100)
    min_candidate_nodes_absolute: int = Field(default=100, ge=0)

    @model_validator(mode="after")
    def _seeks_a_candidate(self) -> Self:
        if not (self.min_candidate_nodes_percentage or self.min_candidate_nodes_absolute):
            raise ValueError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")
        return self


class _Policy(NamedTuple):
    minimum_preemptable_priority: int
    toleration_seconds: int


class _Vetoed(NamedTuple):
    pod: Pod
    at: float
    # When the first node comes free, and which.
    until: float
    node: str


class PreemptionToleration(Plugin[Args]):
    arguments = Args
    also_at = ("postFilter",)
    needs_metrics = False

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self.classes = Mirror(PriorityClassObject, self._class_changed)
        # By class name. None for a class whose annotations are garbled.
        self._policies: dict[str, _Policy | None] = {}
        self._vetoed: dict[str, _Vetoed] = {}

    async def run(self, host: Host) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(host.watch("/apis/scheduling.k8s.io/v1/priorityclasses", self.classes))
            while True:
                await asyncio.sleep(1)
                await self.wake_preemptors(host)

    async def wake_preemptors(self, host: Host) -> None:
        """No event tells the scheduler that a toleration has ended."""
        cluster = self.context.cluster
        now = cluster.clock()
        for uid in list(self._vetoed):
            if (vetoed := self._vetoed.get(uid)) is None:
                continue
            if uid in cluster.row_of or now >= vetoed.at + _REMEMBER_SECONDS:
                del self._vetoed[uid]
            elif now >= vetoed.until:
                del self._vetoed[uid]
                await retry_preemption(host.request, vetoed.pod, vetoed.node)

    def preempt(self, pod: Pod, victims: Mapping[str, list[Pod | None]], now: float) -> Iterable[str]:
        ends = {
            node: max((self._protected_until(victim, pod.priority, pod.preempts, now) for victim in pods), default=0.0)
            for node, pods in victims.items()
        }
        vetoed = [node for node, end in ends.items() if now < end]
        if vetoed and len(vetoed) == len(victims):
            first = min(ends, key=ends.__getitem__)
            self._vetoed[pod.uid] = _Vetoed(pod, now, ends[first], first)
        else:
            self._vetoed.pop(pod.uid, None)
        return vetoed

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        cluster, classes = self.context.cluster, self.classes.items
        # A pod from a file has not been through admission, which fills in its priority.
        priority = classes[pod.priority_class].value if pod.priority_class in classes else pod.priority
        for row in nodes.rows.tolist():
            victims = [victim for victim in cluster.pods_on.get(row, {}).values() if victim.priority < priority]
            protected = sum(nodes.now < self._protected_until(victim, priority, True, nodes.now) for victim in victims)
            yield f"pods that tolerate preemption by this one: {protected}"

    def _protected_until(self, victim: Pod | None, priority: int, preempts: bool, now: float) -> float:
        """0 for a victim that is not protected from a preemptor of that priority."""
        if victim is not None and not victim.priority_class:
            return 0.0
        if victim is None or not self.classes.synced:
            return now + _UNKNOWN_SECONDS
        if victim.priority_class not in self._policies or not preempts:
            return math.inf
        policy = self._policies[victim.priority_class]
        if policy is None or priority >= policy.minimum_preemptable_priority:
            return 0.0
        if policy.toleration_seconds < 0:
            return math.inf
        return victim.scheduled_at + policy.toleration_seconds if victim.scheduled_at else now + _UNKNOWN_SECONDS

    def _class_changed(self, _key: str) -> None:
        self._policies = {name: _policy(priority_class) for name, priority_class in self.classes.items.items()}
        self._vetoed = {uid: veto._replace(until=0.0) for uid, veto in self._vetoed.items()}


def _policy(priority_class: PriorityClassObject) -> _Policy | None:
    annotations = priority_class.metadata.annotations or {}

    def number(name: str, default: int, bits: int) -> int | None:
        text = next((annotations[prefix + name] for prefix in _PREFIXES if prefix + name in annotations), str(default))
        return int(text) if _DECIMAL.fullmatch(text) and -(2 ** (bits - 1)) <= int(text) < 2 ** (bits - 1) else None

    minimum = number("minimum-preemptable-priority", priority_class.value + 1, 32)
    seconds = number("toleration-seconds", 0, 64)
    return None if minimum is None or seconds is None else _Policy(minimum, seconds)
