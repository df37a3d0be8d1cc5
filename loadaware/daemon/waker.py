"""Brings back pods that our filters refused.

The scheduler parks such a pod for up to five minutes, and falling load is no event to it. An edit to the pod is.
Which pods wait is known only in memory, so after a restart or a reload all that we may have refused are tried again.
"""

import asyncio
from collections.abc import Iterable
from typing import Final

from prometheus_client import CollectorRegistry, Counter

from loadaware.base.changes import Changes, until
from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.pacing import paced
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.profile import Verdict
from loadaware.core.scoring.registry import plugin_names
from loadaware.core.scoring.yielding import BURST_GAP, yielded
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.plugins.policies.waking import WAKE_ANNOTATION as WAKE_ANNOTATION
from loadaware.plugins.policies.waking import preemption_was_vetoed, retry_preemption, wake

_MOST_PARKED: Final = 5000
# A parked pod that our watch has not shown after this many seconds has been deleted.
_WATCH_LAG: Final = 5
# The next pod to wake, which would show that a fault is mended, may be days away.
_REPORT_SECONDS: Final = 3600
_FIX: Final = "Grant patch on pods/status to the daemon's service account, and check that the API server can be reached"


class Waker(Job):
    def __init__(
        self, live: LiveConfig, placer: Placer, sync: ClusterSync, kube: KubeApi, registry: CollectorRegistry
    ) -> None:
        self._live, self._placer, self._sync = live, placer, sync
        self._kube, self._cluster = kube, placer.cluster
        self._parked: dict[str, tuple[Pod, Nodes]] = {}
        # The UIDs of those that wait for the default scheduler. That is soon over, so they do not wait for a poll.
        self._yielding: set[str] = set()
        self._woken = Counter("loadaware_pods_woken", "Parked pods sent back to the scheduler", registry=registry)
        self._failed = Counter("loadaware_wake_failures", "Pods that could not be woken", registry=registry)
        # When and why the last attempt failed, if it did.
        self._failure: tuple[float, str] | None = None
        self._due: dict[str, Pod] = {}
        self._requests = Changes()

    def findings(self) -> Iterable[Finding]:
        if self._failure and self._cluster.clock() - self._failure[0] < _REPORT_SECONDS:
            yield Finding("scheduler", False, self._failure[1], _FIX, "wake")

    def wake(self, pod: Pod) -> None:
        self._due[pod.uid] = pod
        self._requests.announce()

    async def run(self) -> None:
        await self._sync.until_ready()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._check_yielding())
            tasks.create_task(self._check_after_changes())
            while await until(lambda: self._due, self._requests):
                await self._annotate(self._due.pop(next(iter(self._due))))

    async def _check_yielding(self) -> None:
        while await until(lambda: self._yielding, self._requests):
            await asyncio.sleep(BURST_GAP / 2)
            await self._check(list(self._yielding))

    async def _check_after_changes(self) -> None:
        placer, load = self._placer, self._cluster.load
        profiles, version = None, load.version

        def changed() -> bool:
            return profiles is not placer.profiles or version != load.version

        while await until(changed, self._sync.polls, self._live.changes):
            if profiles is not placer.profiles:
                profiles = placer.profiles
                await self.recall()
            version = load.version
            await self._check(list(self._parked))

    async def recall(self) -> None:
        """Wake the pods whose condition shows that they wait on an answer of ours."""
        cluster = self._cluster
        if self._live.settings.extender.shadow:
            return
        prefixes = [f"{name}: " for name in (*plugin_names(), *(plugin.name for plugin in self._placer.extra_filters))]
        async for pod in paced([pod for pod in cluster.pods.values() if pod.refusal]):
            profile = self._placer.profile_for(pod)
            if profile is None or pod.uid in cluster.row_of or not cluster.nodes:
                continue
            if any(prefix in pod.refusal for prefix in prefixes):
                self.wake(pod)
            if preemption_was_vetoed(pod) and profile.implementing("preempt"):
                await retry_preemption(self._kube.request, pod, next(iter(cluster.nodes)))

    def park(self, pod: Pod, nodes: Nodes, verdict: Verdict) -> None:
        if not self._live.settings.extender.shadow and (len(self._parked) < _MOST_PARKED or pod.uid in self._parked):
            self._parked[pod.uid] = (pod, nodes)
            if yielded(verdict):
                self._yielding.add(pod.uid)
                self._requests.announce()

    async def _check(self, uids: list[str]) -> None:
        """Wake those that would now pass on a node that the scheduler offered."""
        cluster, placer = self._cluster, self._placer
        async for uid in paced(uids):
            if uid not in self._parked:
                continue
            pod, offered = self._parked[uid]
            profile = placer.profile_for(pod)
            gone = uid not in cluster.pods and cluster.clock() - offered.now > _WATCH_LAG
            if profile and not gone and uid not in cluster.row_of:
                nodes = Nodes(cluster, offered.rows, cluster.clock(), profile.estimate(pod))
                verdict = placer.verdict(pod, profile, nodes)
                if not yielded(verdict):
                    self._yielding.discard(uid)
                # A node that we had not heard of may be known by now, under a row that we do not have.
                if BLANK_ROW not in offered.rows and not verdict.passed.any():
                    continue
                self.wake(pod)
            del self._parked[uid]
            self._yielding.discard(uid)

    async def _annotate(self, pod: Pod) -> None:
        try:
            await wake(self._kube.request, pod)
        except KubeError as error:
            self._failed.inc()
            message = f"cannot wake the pod {pod.key}, so it may wait up to 5 minutes: {error}"
            self._failure = (self._cluster.clock(), message)
        else:
            self._failure = None
            self._woken.inc()
