"""Whether the second scheduler is alive and leading, judged by the renewals of its Lease."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from typing import Final

import msgspec
from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.findings import Finding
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


class _Term(wire.Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class Lease(wire.Object):
    spec: _Term = msgspec.field(default_factory=_Term)


class Renewals(Mirror[Lease]):
    """Goes by when we saw each renewal, since the times in the Lease are by another machine's clock."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        super().__init__(Lease)
        self._monotonic = monotonic
        self._term = _Term()
        self._previous = self._latest = -math.inf

    def set(self, item: Lease) -> None:
        super().set(item)
        if item.spec.renew_time != self._term.renew_time:
            self._previous, self._latest = self._latest, self._monotonic()
        self._term = item.spec

    @property
    def since_latest(self) -> float:
        return self._monotonic() - self._latest

    @property
    def holder(self) -> str:
        return self._term.holder_identity if self.items and self._term.holder_identity != STAND_IN else ""

    @property
    def ongoing(self) -> bool:
        """It takes two, because what a list or a resumed watch shows first may be long past."""
        duration = self._term.lease_duration_seconds
        recent = self.since_latest < duration / 2 and self._monotonic() - self._previous < duration
        return bool(recent and self.holder)


class SecondScheduler(Job):
    def __init__(self, lease_name: str | None, watches: Watches, namespace: str, registry: CollectorRegistry) -> None:
        """With no `lease_name` there is none."""
        self._lease_name, self._watches, self.namespace = lease_name, watches, namespace
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self.lease_path = f"{self._leases}/{lease_name}"
        self._renewals = Renewals()
        self._started_at = time.monotonic()
        meaning = "1 while a second scheduler holds and renews its Lease"
        up = Gauge("loadaware_scheduler_up", meaning, ["lease"], registry=registry)
        if lease_name:
            up.labels(lease_name).set_function(lambda: self.leading)

    @property
    def leading(self) -> bool:
        return self._renewals.ongoing

    @property
    def holder(self) -> str:
        return self._renewals.holder

    def findings(self) -> Iterable[Finding]:
        if self.leading:
            yield Finding("scheduler", True, f"the second scheduler renews its Lease {self._lease_name}")
        elif self._lease_name:
            message = f"no scheduler renews the Lease {self._lease_name}, so new pods are not steered"
            silence = min(self._renewals.since_latest, time.monotonic() - self._started_at)
            yield Finding("scheduler", silence < _PATIENCE, message, _FIX, "second scheduler")

    async def run(self) -> None:
        if not self._lease_name:
            await asyncio.Future()
        await self._watches.watch(self._leases, self._renewals, {"fieldSelector": f"metadata.name={self._lease_name}"})
