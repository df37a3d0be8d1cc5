"""Coscheduling: the members of a PodGroup are bound together or not at all.

The scheduler keeps a pod's room reserved while its bind call is open, so we hold those calls until enough are open.
"""

import asyncio
import logging
import random
import resource
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Final

from pydantic import Field

from loadaware.base.pacing import paced
from loadaware.base.settings import Settings
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.core.scoring.plugin import Context, Host, Plugin, Refuse
from loadaware.plugins.policies.coscheduling_groups import Groups, GroupSpec, group_key
from loadaware.plugins.policies.coscheduling_preemption import PreemptionRounds
from loadaware.plugins.policies.extender_binder import LONGEST_PERMIT
from loadaware.plugins.policies.waking import retry_preemption

log = logging.getLogger(__name__)

MOST_MEMBERS: Final = 5000
_TICK: Final = 0.25
_DEFAULT_WAIT: Final = 60
# The scheduler's longest back-off is 10 s. A woken member that has no node after this long fits nowhere.
_RETRY_PATIENCE: Final = 12.0
# Added to every back-off, so that groups which blocked each other do not come back in step.
_JITTER: Final = (1.0, 4.0)


class Args(Settings):
    permit_waiting_time_seconds: int = Field(default=_DEFAULT_WAIT, ge=0, le=LONGEST_PERMIT)
    pod_group_backoff_seconds: int = Field(default=0, ge=0, le=2**31)
    pod_group_reject_percentage: int = Field(default=10, ge=0, le=100)
    # What older releases called the back-off.
    denied_pg_expiration_time_seconds: int = Field(default=0, ge=0, le=2**31, alias="deniedPGExpirationTimeSeconds")


@dataclass
class _Round:
    """One attempt of a group to gather its members."""

    started_at: float
    priority: int
    # By UID: the node of each member whose bind call we hold.
    held: dict[str, str] = field(default_factory=dict)
    woken_at: dict[str, float] = field(default_factory=dict)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    failure: str = ""


class Coscheduling(Plugin[Args]):
    arguments = Args
    also_at = ("reserve", "postBind")
    needs_metrics = False

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._cluster = context.cluster
        self.groups = Groups(context.cluster, self._group_changed)
        self._preemption = PreemptionRounds(context.cluster)
        # These four are by group. A parked group had a member refused, and is woken when its obstacle goes.
        self._rounds: dict[str, _Round] = {}
        self._backoff_until: dict[str, float] = {}
        self._parked: set[str] = set()
        # A node on which we vetoed preemption for a parked group.
        self._vetoed_on: dict[str, str] = {}
        # UIDs of members that wait for their victims to leave.
        self._preempting: set[str] = set()
        self._warned = False

    async def run(self, host: Host) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.groups.watch(host))
                while True:
                    # Any pod or node that changes may free a waiting group, so changes are taken in batches.
                    await asyncio.sleep(_TICK)
                    await self.review(host)
        finally:
            for key in list(self._rounds):
                self._end(key, "loadaware is stopping or reloading")

    def pre_filter(self, pod: Pod, nodes: Nodes) -> None:
        if (key := group_key(pod)) and (obstacle := self._obstacle(key, pod)):
            raise Refuse(obstacle)
        if key and _bound_by_scheduler(pod) and pod.uid in self._cluster.pods and not self._warned:
            self._warned = True
            log.warning("the group %s may start in part: %s lacks the resource %s", key, pod.key, BIND_MARKER)

    def post_filter(self, pod: Pod, nodes: Nodes) -> None:
        self._park(pod)

    def preempt(self, pod: Pod, victims: Mapping[str, list[Pod | None]], now: float) -> Iterable[str]:
        """Nothing is evicted for a group that could not start anyway."""
        if victims and self._park(pod):
            self._vetoed_on[group_key(pod)] = next(iter(victims))
            return list(victims)
        if victims and (spec := self.groups.spec(key := group_key(pod))):
            members = (self.groups.members(key) | {pod.uid: pod}).values()
            started = sum(bool(member.node_name) for member in members) >= spec.min_member
            if not (started or self._preemption.allows(key, spec, members, self._wait(spec))):
                self._preempting.discard(pod.uid)
                return list(victims)
            self._preempting.add(pod.uid)
        return ()

    async def permit(self, pod: Pod, node: str) -> None:
        if not (key := group_key(pod)):
            return
        # The filter verb is skipped when we do not answer, so this may be the first that we hear of the pod.
        if key not in self._rounds and (obstacle := self._obstacle(key, pod)):
            raise Refuse(obstacle)
        attempt = self._rounds.setdefault(key, _Round(self._cluster.clock(), pod.priority))
        attempt.held[pod.uid] = node
        self._settle(key, attempt)
        if sum(len(other.held) for other in self._rounds.values()) > _most_held():
            largest = max(self._rounds, key=lambda group: len(self._rounds[group].held))
            self._give_way(
                largest, f"more than {_most_held()} members of all groups are held, most of them of {largest}"
            )
        try:
            await attempt.ended.wait()
        finally:
            if not attempt.ended.is_set():
                self._end(key, f"the scheduler gave up on a member of the group {key}")
        if attempt.failure:
            raise Refuse(attempt.failure)

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str] | None:
        if (spec := self.groups.spec(key := group_key(pod))) is None:
            return None
        members = self.groups.members(key).values()
        held = len(self._rounds[key].held) if key in self._rounds else 0
        bound = sum(bool(member.node_name) for member in members)
        reason = f"{key} needs {spec.min_member} members: {len(members)} exist, {held} held, {bound} bound"
        if refused := self._preemption.reason(key):
            reason += f"; it may not preempt: {refused}"
        if _bound_by_scheduler(pod):
            reason += f"; without the resource {BIND_MARKER} this pod does not wait for the others"
        return [reason] * len(nodes)

    async def review(self, host: Host) -> None:
        """Act on what no call tells us: time passing, and pods that come, go, are bound or find no node."""
        cluster, now = self._cluster, self._cluster.clock()
        self._backoff_until = {key: until for key, until in self._backoff_until.items() if until > now}
        self._preempting = {uid for uid in self._preempting if uid in cluster.pods and uid not in cluster.row_of}
        # The group with the weakest claim is the first to give way.
        by_claim = sorted(self._rounds.items(), key=lambda entry: (entry[1].priority, -entry[1].started_at))
        async for key, attempt in paced(by_claim):
            if not attempt.ended.is_set() and (spec := self._settle(key, attempt)):
                self._chase(key, attempt, spec, host)
        async for key in paced(list(self._parked)):
            waiting = [pod for uid, pod in self.groups.members(key).items() if uid not in cluster.row_of]
            if not waiting or not self._obstacle(key, waiting[0]):
                self._parked.discard(key)
                for pod in waiting:
                    host.wake(pod)
                if (node := self._vetoed_on.pop(key, None)) and waiting:
                    await retry_preemption(host.request, waiting[0], node)

    def _obstacle(self, key: str, pod: Pod) -> str:
        """Why no member may be given a node now."""
        if (spec := self.groups.spec(key)) is None:
            listed = self.groups.objects.synced
            return f"the PodGroup {key} is missing or invalid" if listed else "PodGroups are not listed yet"
        if spec.min_member > (most := _most_held()):
            cause = "" if most == MOST_MEMBERS else ", half of the daemon's limit on open files"
            return f"the group {key} needs {spec.min_member} members, and at most {most} can be held{cause}"
        if self._cluster.clock() < self._backoff_until.get(key, 0.0):
            return f"the group {key} is backing off after a failed attempt"
        # The scheduler may have seen the pod before we have.
        members = self.groups.members(key) | {pod.uid: pod}
        if len(members) < spec.min_member:
            return f"the group {key} has fewer than {spec.min_member} pods"
        started = key in self._rounds or len(members.keys() & self._cluster.row_of.keys()) >= spec.min_member
        if not started and (lacking := self.groups.lacking_resource(spec, members.values())):
            return f"the cluster has too little free {lacking} for the minResources of the group {key}"
        return ""

    def _park(self, pod: Pod) -> bool:
        blocked = bool((key := group_key(pod)) and self._obstacle(key, pod))
        if blocked:
            self._parked.add(key)
        return blocked

    def _settle(self, key: str, attempt: _Round) -> GroupSpec | None:
        """End the round if it is complete or broken. If it goes on, the group's spec."""
        spec, members = self.groups.spec(key), self.groups.members(key)
        present = attempt.held.keys() | {uid for uid, pod in members.items() if pod.node_name}
        if spec is None:
            self._end(key, f"the PodGroup {key} is gone")
        elif len(present) < spec.min_member:
            return spec
        else:
            self._end(key, self._loss(key, attempt))
        return None

    def _loss(self, key: str, attempt: _Round) -> str:
        cluster, members = self._cluster, self.groups.members(key)
        intact = all(
            uid in members and node in cluster.nodes and cluster.row_of.get(uid) == cluster.rows.index[node]
            for uid, node in attempt.held.items()
        )
        return "" if intact else f"a held member of the group {key}, or its node, is gone"

    def _chase(self, key: str, attempt: _Round, spec: GroupSpec, host: Host) -> None:
        """Call in the members that the scheduler has parked, and give up when waiting is of no more use."""
        now, members = self._cluster.clock(), self.groups.members(key)
        missing = [pod for uid, pod in members.items() if uid not in self._cluster.row_of]
        for pod in missing:
            if pod.refusal and pod.uid not in attempt.woken_at:
                attempt.woken_at[pod.uid] = now
                host.wake(pod)
        short = spec.min_member - (len(members) - len(missing))
        far_short = short * 100 > spec.min_member * self.args.pod_group_reject_percentage
        wait = self._wait(spec)
        if loss := self._loss(key, attempt):
            self._end(key, loss)
        elif now >= attempt.started_at + wait:
            self._give_way(key, f"the group {key} did not gather {spec.min_member} members in {wait}s")
        elif far_short and any(self._fits_nowhere(pod, attempt, now) for pod in missing):
            self._give_way(key, f"a member of the group {key} fits on no node")

    def _fits_nowhere(self, pod: Pod, attempt: _Round, now: float) -> bool:
        """The scheduler does not call us for such a pod, and its condition may date from an earlier attempt."""
        return (
            pod.refusal.startswith("Unschedulable")
            and f"{self.name}: " not in pod.refusal
            and pod.uid not in self._preempting
            and now > attempt.woken_at[pod.uid] + _RETRY_PATIENCE
        )

    def _wait(self, spec: GroupSpec) -> int:
        seconds = spec.schedule_timeout_seconds or self.args.permit_waiting_time_seconds or _DEFAULT_WAIT
        return min(seconds, LONGEST_PERMIT)

    def _give_way(self, key: str, reason: str) -> None:
        now = self._cluster.clock()
        backoff = self.args.pod_group_backoff_seconds or self.args.denied_pg_expiration_time_seconds
        self._backoff_until[key] = now + backoff + random.uniform(*_JITTER)
        self._parked.add(key)
        self._preemption.end_round(key)
        self._end(key, reason)
        # The room that this frees may be all that the other groups lacked.
        for other in self._rounds.values():
            other.woken_at = dict.fromkeys(other.woken_at, now)

    def _end(self, key: str, failure: str) -> None:
        attempt = self._rounds.pop(key)
        attempt.failure = failure
        attempt.ended.set()
        if failure:
            log.info("sending back the held members (%d): %s", len(attempt.held), failure)
        else:
            self._preemption.forget(key)

    def _group_changed(self, key: str) -> None:
        if key not in self.groups.objects.items:
            self._preemption.forget(key)


def _most_held() -> int:
    """Each held member keeps a connection open."""
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, MOST_MEMBERS)


def _bound_by_scheduler(pod: Pod) -> bool:
    """The default scheduler sends us the binds of marked pods only."""
    return pod.scheduler_name == DEFAULT_SCHEDULER and BIND_MARKER not in pod.demand.requests
