"""Brings back pods that our filters refused.

The scheduler parks such a pod for up to five minutes, and falling load is no event to it. An edit to the pod is.
Which pods wait is known only in memory, so after a restart or a reload all that we may have refused are tried again.
"""

from collections.abc import Iterable
from functools import partial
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
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.plugins.policies.preemption_retry import preemption_was_vetoed, retry_preemption

WAKE_ANNOTATION: Final = "loadaware.io/woken-at"
_MOST_PARKED: Final = 5000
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
        placer, load = self._placer, self._cluster.load
        recalled, checked = None, load.version

        def has_work() -> bool:
            return bool(self._due) or recalled is not placer.profiles or checked != load.version

        await self._sync.until_ready()
        while await until(has_work, self._requests, self._sync.polls, self._live.changes):
            if recalled is not placer.profiles:
                recalled = placer.profiles
                await self.recall()
            if checked != load.version:
                checked = load.version
                await self._check_parked()
            while self._due:
                await self._annotate(self._due.pop(next(iter(self._due))))

    async def recall(self) -> None:
        """Wake the pods whose condition shows that they wait on an answer of ours."""
        cluster = self._cluster
        if self._live.settings.extender.shadow:
            return
        prefixes = [f"{name}: " for name in (*plugin_names(), *(each.name for each in self._placer.extra_filters))]
        async for pod in paced([pod for pod in cluster.pods.values() if pod.refusal]):
            profile = self._placer.profile_for(pod)
            if profile is None or pod.uid in cluster.row_of or not cluster.nodes:
                continue
            if any(prefix in pod.refusal for prefix in prefixes):
                self.wake(pod)
            if preemption_was_vetoed(pod) and profile.implementing("preempt"):
                await retry_preemption(self._kube.request, pod, next(iter(cluster.nodes)))

    def park(self, pod: Pod, nodes: Nodes, _: Verdict) -> None:
        if self._live.settings.extender.shadow:
            return
        if len(self._parked) < _MOST_PARKED or pod.uid in self._parked:
            self._parked[pod.uid] = (pod, nodes)

    async def _check_parked(self) -> None:
        cluster, placer = self._cluster, self._placer
        async for uid, (pod, offered) in paced(list(self._parked.items())):
            profile = placer.profile_for(pod)
            gone = uid not in cluster.pods and cluster.clock() - offered.now > 5
            if profile and not gone and uid not in cluster.row_of:
                nodes = Nodes(cluster, offered.rows, cluster.clock(), profile.estimate(pod))
                # A node that we had not heard of may be known by now, under a row that we do not have.
                if BLANK_ROW not in offered.rows and not placer.verdict(pod, profile, nodes).passed.any():
                    continue
                self.wake(pod)
            del self._parked[uid]

    async def _annotate(self, pod: Pod) -> None:
        try:
            await self._patch(pod)
        except KubeError as error:
            # The pod is gone, or another has taken its name.
            if error.status not in (404, 409, 422):
                self._failed.inc()
                message = f"cannot wake the pod {pod.key}, so it may wait up to 5 minutes: {error}"
                self._failure = (self._cluster.clock(), message)
        else:
            self._failure = None
            self._woken.inc()

    async def _patch(self, pod: Pod) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {WAKE_ANNOTATION: f"{self._cluster.clock():.3f}"}}}
        send = partial(self._kube.request, "PATCH", body=patch, content_type="application/merge-patch+json")
        try:
            await send(pod.path)
        except KubeError as error:
            if error.status != 403:
                raise
            # A scheduler's role allows this, so pods that yield are woken without a right to change any pod's image.
            await send(f"{pod.path}/status")
