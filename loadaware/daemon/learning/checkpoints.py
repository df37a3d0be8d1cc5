"""Keeps the history's checkpoint in Secrets, and passes a fresh one from the leader to the other replicas.

They are Secrets because they name every tenant's workloads, and the `view` role may read ConfigMaps. The chart makes
them without data, so GitOps sees no drift, and the daemon needs no right to create any.
"""

import asyncio
import math
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Final

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode_reply
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.lease import Leadership
from loadaware.core.cluster import wire
from loadaware.core.history import checkpoint
from loadaware.core.history.checkpoint import PARTS, Progress
from loadaware.core.history.model import History
from loadaware.daemon.web.forward import NO_REPLY, ask_replica

KEY: Final = "checkpoint"
ROUTE: Final = "/api/v1/history/checkpoint"
# etcd keeps each revision until it compacts, and every client that watches Secrets is sent each write.
SAVE_EVERY: Final = 1800.0
# After a failure, and for a follower that cannot ask the leader, the Secrets are read this often.
_RETRY_SECONDS: Final = 120.0
_TIMEOUT: Final = 5.0
# The leader encodes in slices between the scheduler's calls, which takes seconds in a large and busy cluster.
_LEADER_TIMEOUT: Final = 30.0


class _Secret(wire.Object):
    data: dict[str, bytes] | None = None


class _Stored(msgspec.Struct):
    """One Secret, as it was last read or written."""

    name: str
    # None if it does not exist.
    resource_version: str | None = None
    crc32: int = 0
    saved_at: float = 0.0
    progress: Progress = Progress()


def secret_names(lease_name: str) -> list[str]:
    """Replicas that share a Lease share a history."""
    return [f"{lease_name}-history-{number}" for number in range(PARTS)]


class Checkpoints:
    def __init__(
        self,
        history: History,
        leadership: Leadership,
        kube: KubeApi,
        namespace: str,
        lease_name: str,
        registry: CollectorRegistry,
    ) -> None:
        self._history, self._leadership, self._kube = history, leadership, kube
        self._collection = f"/api/v1/namespaces/{namespace}/secrets"
        self._stored = [_Stored(name) for name in secret_names(lease_name)]
        self._read_at = -math.inf
        # Names the state of the history in memory; empty until this replica has learned something itself.
        self._tag, self._progress = "", Progress()
        self._saved_tag = self._leaders_tag = self._encoded_tag = ""
        self._encoded: list[bytes] = []
        self._encoding = asyncio.Lock()
        self._read_failure = self._write_failure = self._leader_failure = self._set_aside = ""
        self._set_aside_at = -math.inf
        Gauge(
            "loadaware_history_checkpoint_timestamp_seconds",
            "When the oldest part of the stored checkpoint was written; 0 if one is missing",
            registry=registry,
        ).set_function(lambda: min(stored.saved_at for stored in self._stored))

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get(ROUTE, self._reply)]

    def findings(self) -> Iterator[Finding]:
        if failure := self._read_failure or self._write_failure:
            names = f"{self._stored[0].name} to -{PARTS - 1}"
            fix = f"Until this works, a restart loses history. Make the Secrets {names}, with get and patch for us"
            yield Finding("history", False, f"cannot use history's checkpoint: {failure}", fix, "checkpoint")
        if time.monotonic() - self._set_aside_at < SAVE_EVERY:
            fix = "Its workloads are learned again, and the leader replaces it"
            yield Finding("history", True, self._set_aside, fix, "set aside")
        if self._leader_failure and not self._leadership.holds_lease:
            message = f"history comes from the checkpoint, up to half an hour late: {self._leader_failure}"
            fix = "Give every replica an --advertise-address that the others can reach"
            yield Finding("history", True, message, fix, "leader")

    def note_change(self, progress: Progress) -> None:
        """Call when the history has learned from the source."""
        self._tag, self._progress = f'"{secrets.token_hex(8)}"', progress

    async def load(self) -> Progress | None:
        """Add the stored checkpoint to the history. None if it had nothing new, or could not be read."""
        self._read_at = time.monotonic()
        try:
            is_new = await self._read()
        except KubeError as error:
            self._read_failure = str(error)
            return None
        self._read_failure = ""
        return _least(stored.progress for stored in self._stored) if is_new else None

    async def follow(self) -> Progress | None:
        """Add what the leader knows to the history, or failing that what it has stored. None if nothing is new."""
        address, self._write_failure = self._leadership.leader_address, ""
        try:
            if address:
                self._read_failure = ""
                progress, self._leader_failure = await self._ask_leader(address), ""
                return progress
            self._leader_failure = ""
        except NO_REPLY as error:
            self._leader_failure = f"the leader at {address} does not give it ({str(error) or 'too slow'})"
        return await self.load() if self._has_rested() else None

    async def save(self, *, stopping: bool = False) -> Progress | None:
        """Write the parts that are due. What is stored is loaded first, so no write loses an earlier leader's work."""
        is_wanted = self._read_failure or (self._tag != self._saved_tag and (stopping or self._due()))
        must_wait = (self._read_failure or self._write_failure) and not (stopping or self._has_rested())
        if must_wait or not is_wanted:
            return None
        progress, due = await self.load(), self._stored if stopping else self._due()
        if due and self._tag != self._saved_tag and not self._read_failure:
            tag, parts = await self._encode()
            try:
                for stored, data in zip(self._stored, parts, strict=True):
                    if stored in due:
                        if not self._leadership.holds_lease:
                            return progress
                        await self._write(stored, data)
            except KubeError as error:
                self._write_failure = str(error)
            else:
                self._saved_tag, self._write_failure = tag if len(due) == PARTS else "", ""
        return progress

    def _has_rested(self) -> bool:
        return time.monotonic() - self._read_at > _RETRY_SECONDS

    def _due(self) -> list[_Stored]:
        now = self._history.cluster.clock()
        return [stored for stored in self._stored if abs(now - stored.saved_at) >= SAVE_EVERY]

    async def _read(self) -> bool:
        is_new = False
        for stored in self._stored:
            try:
                reply = await self._kube.request("GET", self._path(stored), timeout=_TIMEOUT)
                secret = decode_reply(reply, _Secret, "a Secret")
                stored.resource_version, data = secret.metadata.resource_version, (secret.data or {}).get(KEY, b"")
            except KubeError as error:
                if error.status != 404:
                    raise
                stored.resource_version, data = None, b""
            if (crc32 := zlib.crc32(data)) == stored.crc32:
                continue
            saved_at, progress = 0.0, Progress()
            try:
                if data:
                    part = await checkpoint.restore(self._history, data)
                    saved_at, progress, is_new = part.saved_at, part.progress, True
            except ValueError as error:
                self._set_aside = f"the checkpoint in the Secret {stored.name} is set aside: {error}"
                self._set_aside_at = time.monotonic()
            # Only now does it count as read: a stop may cut the restore short.
            stored.crc32, stored.saved_at, stored.progress = crc32, saved_at, progress
        if is_new:
            self._encoded_tag = ""
        return is_new

    async def _write(self, stored: _Stored, data: bytes) -> None:
        """Fails with 409 if someone else has written since the last read."""
        if stored.resource_version is None:
            method, path, content_type = "POST", self._collection, "application/json"
            metadata = {"name": stored.name, "labels": {"app.kubernetes.io/managed-by": "loadaware"}}
        else:
            method, path, content_type = "PATCH", self._path(stored), "application/merge-patch+json"
            metadata = {"resourceVersion": stored.resource_version}
        body = {"metadata": metadata, "data": {KEY: data}}
        await self._kube.request(method, path, body=body, content_type=content_type, timeout=_TIMEOUT)
        stored.crc32, stored.saved_at, stored.progress = zlib.crc32(data), self._history.cluster.clock(), self._progress

    def _path(self, stored: _Stored) -> str:
        return f"{self._collection}/{stored.name}"

    async def _encode(self) -> tuple[str, list[bytes]]:
        """Once for each state of the history, however many ask."""
        async with self._encoding:
            if (tag := self._tag) != self._encoded_tag:
                self._encoded, self._encoded_tag = await checkpoint.encode(self._history, self._progress), tag
            return self._encoded_tag, self._encoded

    async def _reply(self, request: web.Request) -> web.Response:
        if not self._tag or request.headers.get("If-None-Match") == self._tag:
            return web.Response(status=304)
        tag, parts = await self._encode()
        return web.Response(body=msgspec.msgpack.encode(parts), headers={"ETag": tag})

    async def _ask_leader(self, address: str) -> Progress | None:
        headers = {"If-None-Match": self._leaders_tag}
        reply, body = await ask_replica(self._leadership, address, ROUTE, timeout=_LEADER_TIMEOUT, headers=headers)
        if reply.status == 304:
            return None
        if reply.status != 200:
            raise ValueError(f"HTTP {reply.status}")
        parts = msgspec.msgpack.decode(body, type=list[bytes])
        progress = _least([(await checkpoint.restore(self._history, data)).progress for data in parts])
        self._leaders_tag = reply.headers.get("ETag", "")
        return progress


def _least(of_parts: Iterable[Progress]) -> Progress:
    """The source is read again from the oldest part on. A newer part's samples count twice, which moves no peak."""
    return min(of_parts, key=lambda progress: progress.read_until)
