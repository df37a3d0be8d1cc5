"""Tells a pod's owner why it went where it did, in an Event."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Final

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.events import create_event
from loadaware.core.cluster.records import Pod
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.web.decision_log import DecisionLog
from loadaware.daemon.web.decision_records import DecisionRecord

_MINUTE: Final = 60.0
_MOST_WAITING: Final = 600


class DecisionEvents(Job):
    def __init__(self, live: LiveConfig, log: DecisionLog, kube: KubeApi) -> None:
        self._live, self._log, self._kube = live, log, kube
        self._waiting: asyncio.Queue[tuple[Pod, DecisionRecord]] = asyncio.Queue(_MOST_WAITING)
        # The time and namespace of each Event of the last minute.
        self._recent: deque[tuple[float, str]] = deque()
        self._problem = ""

    def findings(self) -> Iterable[Finding]:
        if self._problem and self._live.settings.telemetry.decision_events_per_minute:
            yield Finding("rbac", False, f"cannot create Events: {self._problem}", "Grant create on events", "events")

    def note_outcome(self, pod: Pod, _picked: str) -> None:
        settings = self._live.settings
        cap = settings.telemetry.decision_events_per_minute
        entry = self._log.entries.get(pod.key) if cap and pod.node_name and not settings.extender.shadow else None
        if entry is None or entry.uid != pod.uid:
            return
        now = asyncio.get_running_loop().time()
        while self._recent and now - self._recent[0][0] > _MINUTE:
            self._recent.popleft()
        # One namespace's rollout leaves half of the allowance to the others.
        has_room = (
            len(self._recent) < cap and sum(namespace == pod.namespace for _, namespace in self._recent) < cap / 2
        )
        if has_room and not self._waiting.full():
            self._recent.append((now, pod.namespace))
            self._waiting.put_nowait((pod, self._log.record(entry)))

    async def run(self) -> None:
        while True:
            pod, decision = await self._waiting.get()
            about = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
            try:
                await create_event(self._kube, about, "PlacedByLoad", decision.reason, decision.time)
            except KubeError as error:
                # A namespace that is being deleted refuses Events too.
                self._problem = "" if error.status == 404 or "NamespaceTerminating" in error.causes else str(error)
            else:
                self._problem = ""
