"""Whether the second scheduler is alive and leading, judged by the renewals of its Lease."""

import asyncio
import math
import time
from collections.abc import Iterable
from typing import Final

import msgspec
from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.findings import Finding
from loadaware.base.kube.lease import Term
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Mirror
from loadaware.daemon.job import Job
from loadaware.daemon.watching.watches import Watches

# Holds the Lease while it is being taken from a scheduler whose daemon is down.
STAND_IN: Final = "loadaware-takeover"
# Long enough for a standby scheduler to take over, or for ours to start.
_PATIENCE: Final = 30.0
_FIX: Final = (
    "Read the log of the kube-scheduler container. If it cannot be mended soon, "
    "`loadaware back-out` returns the waiting pods to the default scheduler."
)


class Lease(wire.Object):
    spec: Term = msgspec.field(default_factory=Term)


class SecondScheduler(Job):
    """Goes by when we saw each renewal, since the times in the Lease are by another machine's clock."""

    def __init__(self, lease_name: str | None, watches: Watches, namespace: str, registry: CollectorRegistry) -> None:
        """With no `lease_name` there is none."""
        self._lease_name, self._watches, self.namespace = lease_name, watches, namespace
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self.lease_path = f"{self._leases}/{lease_name}"
        self.mirror = Mirror(Lease, self._note_change)
        self._term = Term()
        # When we saw the last two renewals.
        self._previous, self._latest = -math.inf, -math.inf
        self._started_at = time.monotonic()
        meaning = "1 while a second scheduler holds and renews its Lease"
        up = Gauge("loadaware_scheduler_up", meaning, ["lease"], registry=registry)
        if lease_name:
            up.labels(lease_name).set_function(lambda: self.leading)

    def _note_change(self, key: str) -> None:
        term = self.mirror.items.get(key, Lease()).spec
        if term.renew_time and term.renew_time != self._term.renew_time:
            self._previous, self._latest = self._latest, time.monotonic()
        self._term = term

    @property
    def holder(self) -> str:
        return "" if self._term.holder_identity == STAND_IN else self._term.holder_identity

    @property
    def leading(self) -> bool:
        """It takes two renewals, because what a list or a resumed watch shows first may be long past."""
        duration, now = self._term.lease_duration_seconds, time.monotonic()
        return bool(self.holder) and now - self._latest < duration / 2 and now - self._previous < duration

    def findings(self) -> Iterable[Finding]:
        if self.leading:
            yield Finding("scheduler", True, f"the second scheduler renews its Lease {self._lease_name}")
        elif self._lease_name:
            message = f"no scheduler renews the Lease {self._lease_name}, so new pods are not steered"
            silence = time.monotonic() - max(self._latest, self._started_at)
            yield Finding("scheduler", silence < _PATIENCE, message, _FIX, "second scheduler")

    async def run(self) -> None:
        if not self._lease_name:
            await asyncio.Future()
        await self._watches.watch(self._leases, self.mirror, {"fieldSelector": f"metadata.name={self._lease_name}"})
