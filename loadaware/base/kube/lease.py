"""Decides, by a Lease, which replica writes and evicts.

The lease moves to the replica that the scheduler calls, because only that one knows the placements that are not bound
yet, and the reasons for the past ones. Replicas never compare clocks: each times the lease from what it saw itself.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Callable, Set
from contextlib import suppress
from datetime import UTC, datetime
from typing import Final

import msgspec
from prometheus_client import CollectorRegistry, Gauge
from pydantic import Field

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode_reply
from loadaware.base.kube.errors import KubeError
from loadaware.base.settings import Duration, Settings

log = logging.getLogger(__name__)

WANTED_BY: Final = "loadaware.io/wanted-by"
ADDRESS: Final = "loadaware.io/address"
RECENT_ADDRESSES: Final = "loadaware.io/recent-addresses"
_MOST_RECENT: Final = 3
_LONGEST_DURATION: Final = 3600

# Shares of the lease's duration. The gap between the last two lets a silent leader's requests land,
# and the rest of the duration lets its successor notice and write.
_TRY_EVERY: Final = 1 / 10
_ACT_FOR: Final = 1 / 2
_TAKE_AFTER: Final = 2 / 3


class LeadershipSettings(Settings):
    enabled: bool = Field(default=False, description="Needed with more than one replica")
    lease_name: str = Field("loadaware", pattern=r"^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$", description="Our Lease")
    lease_duration: Duration = Field(
        default=15, ge=1, le=_LONGEST_DURATION, description="A dead leader is replaced within this time"
    )
    advertise_address: str | None = Field(
        default=None, pattern=r"^\S+:[0-9]{1,5}$", description="HOST:PORT at which other replicas reach this one's API"
    )


class Term(msgspec.Struct, rename="camel", frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = {}


class _Lease(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    spec: Term = Term()


class Leadership:
    def __init__(
        self,
        settings: LeadershipSettings,
        kube: KubeApi,
        namespace: str,
        clock: Callable[[], float],
        registry: CollectorRegistry,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        # A restarted container keeps its host name, but must not inherit the term.
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._settings = settings
        self._kube = kube
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._leases}/{settings.lease_name}"
        self._clock = clock
        self._monotonic = monotonic
        self._timeout = settings.lease_duration * _ACT_FOR
        self._lease = _Lease()
        self._term_seen_at = -math.inf
        self._called_at = -math.inf
        self._problem = ""
        self._departed: set[str] = set()
        self._renewed_at = -math.inf
        # Called after each read, with the hosts whose replicas have just renewed the lease, or ask for it.
        self.on_round: list[Callable[[Set[str]], None]] = []
        leader = Gauge("loadaware_leader", "1 on the replica that writes and evicts", registry=registry)
        leader.set_function(lambda: self.holds_lease)

    @property
    def holds_lease(self) -> bool:
        """Ask right before each write. It goes by the time, so a process that was paused gets False at once."""
        return not self._settings.enabled or self._monotonic() - self._renewed_at < self._timeout

    @property
    def lease_uid(self) -> str:
        """Random, and known only to those who may read the Lease. Empty until it has been read."""
        return self._lease.metadata.uid

    @property
    def leader_address(self) -> str | None:
        """HOST:PORT of the leader, if that is another replica, and a live one."""
        return self._lease.metadata.annotations.get(ADDRESS) if self._held_by_another() else None

    @property
    def peer_addresses(self) -> list[str]:
        """HOST:PORT of the other replicas that led last and are still there, newest first."""
        recent = self._lease.metadata.annotations.get(RECENT_ADDRESSES, "").split()[:_MOST_RECENT]
        return [address for address in recent if address not in (*self._departed, self._settings.advertise_address)]

    def forget_peer(self, address: str) -> None:
        """For one that accepts no connection. A replica that is killed cannot take its own address out of the Lease."""
        self._departed.add(address)

    def note_scheduler_call(self) -> None:
        self._called_at = self._monotonic()

    def findings(self) -> list[Finding]:
        if not self._settings.enabled:
            return []
        name = self._settings.lease_name
        if self._problem:
            fix = "Check that the API server can be reached, and grant get, create and patch on leases to the daemon"
            return [Finding("lease", False, f"cannot use the Lease {name}: {self._problem}", fix)]
        holder = "this replica" if self.holds_lease else self._lease.spec.holder_identity or "nobody"
        return [Finding("lease", True, f"{holder} holds the Lease {name}")]

    async def run(self) -> None:
        if not self._settings.enabled:
            await asyncio.Future()
        leading = False
        try:
            while True:
                await self.contend()
                if leading != self.holds_lease:
                    leading = not leading
                    log.info("%s the Lease %s", "won" if leading else "lost", self._settings.lease_name)
                await asyncio.sleep(self._settings.lease_duration * _TRY_EVERY)
        finally:
            await self._release()

    async def contend(self) -> None:
        """Read the lease once, and renew it, take it, ask for it or pass it on."""
        try:
            before = self._lease.spec
            await self._read()
            term, wanted_by = self._lease.spec, self._lease.metadata.annotations.get(WANTED_BY, "")
            renewed = term != before or term.holder_identity == self.identity
            for listener in self.on_round:
                listener({host_of(wanted_by), host_of(term.holder_identity if renewed else "")} - {""})
            await self._act()
        except KubeError as error:
            # Another replica wrote first, and the next read shows what.
            if error.status == 409:
                return
            self._problem = str(error)
        else:
            self._problem = ""

    async def _act(self) -> None:
        duration, since_call = self._settings.lease_duration, self._monotonic() - self._called_at
        wanted_by = self._lease.metadata.annotations.get(WANTED_BY)
        if self._held_by_another():
            self._stop_acting()
            # Asking outlasts the leader's claim below, or one last call to each would leave the lease where it is.
            if since_call < 2 * duration and not wanted_by:
                await self._write(self._lease.spec, {WANTED_BY: self.identity})
        elif wanted_by and since_call > duration and self._lease.spec.holder_identity == self.identity:
            if self.holds_lease:
                # The lease goes one round later, so that requests under way can land.
                self._stop_acting()
            else:
                self._called_at = -math.inf
                await self._give_to(wanted_by)
        else:
            # The term counts from before the request, however late its reply is read.
            sent_at = self._monotonic()
            await self._give_to(self.identity)
            self._renewed_at = sent_at

    def _stop_acting(self) -> None:
        self._renewed_at = -math.inf

    def _held_by_another(self) -> bool:
        term = self._lease.spec
        duration = min(term.lease_duration_seconds, _LONGEST_DURATION)
        expired = self._monotonic() - self._term_seen_at >= duration * _TAKE_AFTER
        return term.holder_identity not in ("", self.identity) and not expired

    async def _release(self) -> None:
        if self.holds_lease:
            self._stop_acting()
            with suppress(KubeError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._read()
                    if self._lease.spec.holder_identity == self.identity:
                        await self._give_to("")

    async def _give_to(self, holder: str) -> None:
        old, now = self._lease.spec, datetime.fromtimestamp(self._clock(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        kept = holder == old.holder_identity
        term = Term(
            holder_identity=holder,
            lease_duration_seconds=math.ceil(self._settings.lease_duration),
            acquire_time=old.acquire_time if kept else now,
            renew_time=now,
            lease_transitions=old.lease_transitions + (not kept and bool(old.holder_identity)),
        )
        address = self._settings.advertise_address if holder == self.identity else None
        # Giving the lease to nobody is the last thing that a replica does.
        staying = self._settings.advertise_address if holder else None
        recent = " ".join([*filter(None, [staying]), *self.peer_addresses][:_MOST_RECENT])
        await self._write(term, {WANTED_BY: None, ADDRESS: address, RECENT_ADDRESSES: recent or None})

    async def _read(self) -> None:
        try:
            self._observe(await self._kube.request("GET", self._path, timeout=self._timeout))
        except KubeError as error:
            if error.status != 404:
                raise
            # Deleting the Lease does not stop its holder, so the last term that we saw still has to run out.
            self._lease = _Lease(spec=self._lease.spec)

    async def _write(self, term: Term, annotations: dict[str, str | None]) -> None:
        """Fails with 409 unless the Lease is still as it was last read."""
        if version := self._lease.metadata.resource_version:
            method, path, content_type = "PATCH", self._path, "application/merge-patch+json"
            metadata = {"resourceVersion": version, "annotations": annotations}
        else:
            method, path, content_type = "POST", self._leases, "application/json"
            present = {key: value for key, value in annotations.items() if value}
            metadata = {"name": self._settings.lease_name, "annotations": dict(present)}
        body = {"metadata": metadata, "spec": term}
        self._observe(
            await self._kube.request(method, path, body=body, content_type=content_type, timeout=self._timeout)
        )

    def _observe(self, reply: bytes) -> None:
        lease = decode_reply(reply, _Lease, "a Lease")
        if lease.spec != self._lease.spec:
            self._term_seen_at = self._monotonic()
            self._departed.discard(lease.metadata.annotations.get(ADDRESS, ""))
        self._lease = lease


def host_of(identity: str) -> str:
    """Our identities and kube-scheduler's are HOST_RANDOM. In a pod, the host is the pod's name."""
    return identity.rpartition("_")[0]
