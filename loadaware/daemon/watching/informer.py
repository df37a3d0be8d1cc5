"""Lists a collection and then follows its watch, through every fault, for ever."""

import asyncio
import logging
import random
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Final, Generic

import msgspec

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError, Status
from loadaware.base.kube.paging import PAGE_SIZE, pages
from loadaware.base.pacing import let_work_gather, paced
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Store, T

log = logging.getLogger(__name__)

# A page is split in one step, and during a relist the scheduler may be waiting for that.
_RELIST_PAGE_SIZE: Final = 100
# The server ends each watch after this long, so a connection that stays silent for longer is dead.
WATCH_SECONDS: Final = 45
_GRACE_SECONDS: Final = 15
# A chunk this large means that events are queueing up.
_BACKLOG_BYTES: Final = 2**17
_LONGEST_CAUSE: Final = 200
_FIRST_PAUSE: Final = 0.2
_LONGEST_PAUSE: Final = 5.0


class _Event(wire.Wire):
    type: str
    object: msgspec.Raw


class _Names(wire.Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Named(wire.Wire):
    metadata: _Names


class Informer(Generic[T]):
    def __init__(self, kube: KubeApi, path: str, store: Store[T], params: Mapping[str, str] | None = None) -> None:
        self.path = path
        self.resource = path.rpartition("/")[2]
        self.store = store
        self.failures = 0
        self.lists = 0
        self._kube = kube
        self._params = params or {}
        self._version = ""
        self._pause = _FIRST_PAUSE
        # Of the last failure; 0 if the server did not reply.
        self._status = 0

    def finding(self) -> Finding:
        message = f"cannot watch {self.resource}: {self.store.problem}"
        return Finding("watch", False, message, _fix(self.resource, self._status), self.path)

    async def run(self) -> None:
        while True:
            wait = 0.0
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except KubeError as error:
                wait = min(error.retry_after or 0, 60)
                # An expired version is routine. One from the future means that etcd was restored.
                if error.status == 410 or "ResourceVersionTooLarge" in error.causes:
                    log.info("the watch of %s expired; listing again", self.path)
                    self._version = ""
                else:
                    self._fail(str(error), error.status)
                    # A kind that is gone has taken its objects with it.
                    if error.status == 404:
                        self._version = ""
                        self._forget({*self.store.known(), *self.store.set_aside})
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self._version = ""
                self._fail(f"unreadable reply: {error}")
            await asyncio.sleep(max(wait, self._pause * random.uniform(0.5, 1)))
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    async def _list(self) -> None:
        self.lists += 1
        missing = {*self.store.known(), *self.store.set_aside}
        size = _RELIST_PAGE_SIZE if self.store.synced else PAGE_SIZE
        async for page in pages(self._kube, self.path, self._params, size):
            async for raw in paced(page.items or ()):
                missing.discard(self.store.key(self._set(raw)))
        self._forget(missing)
        self._version = page.metadata.resource_version
        self.store.synced = True
        self.store.changes.announce()

    async def _watch(self) -> None:
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        unfinished = b""
        stream = self._kube.stream(self.path, params, silence=WATCH_SECONDS + _GRACE_SECONDS, on_open=self._recover)
        async with aclosing(stream) as chunks:
            async for chunk in chunks:
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                async for line in paced(filter(None, lines)):
                    self._apply(decode(line, _Event))
                self.store.changes.announce()
                if len(chunk) < _BACKLOG_BYTES:
                    await let_work_gather()
        self._pause = _FIRST_PAUSE

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise decode(event.object, Status).as_error()
        if event.type in ("ADDED", "MODIFIED"):
            self._version = self._set(event.object).resource_version
        elif event.type == "DELETED":
            metadata = _identify(event.object)
            self._delete(self.store.key(metadata))
            self._version = metadata.resource_version
        elif event.type == "BOOKMARK":
            self._version = _identify(event.object).resource_version
        self._pause = _FIRST_PAUSE

    def _set(self, raw: msgspec.Raw) -> wire.Metadata:
        """One object that we cannot read must not cost us all the others."""
        store = self.store
        try:
            item = decode(raw, store.kind)
            metadata = item.metadata
            if store.set_aside:
                store.set_aside.pop(store.key(metadata), None)
            store.set(item)
        except ValueError as error:
            metadata = _identify(raw)
            name = "/".join(filter(None, [metadata.namespace, metadata.name]))
            store.set_aside[store.key(metadata)] = f"{name}: {str(error)[:_LONGEST_CAUSE]}"
            with suppress(ValueError):
                store.set_unreadable(metadata, raw)
        return metadata

    def _forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._delete(key)
        self.store.changes.announce()

    def _delete(self, key: str) -> None:
        self.store.set_aside.pop(key, None)
        self.store.delete(key)

    def _fail(self, problem: str, status: int = 0) -> None:
        self.failures += 1
        self.store.problem, self._status = problem, status
        self.store.changes.announce()

    def _recover(self) -> None:
        self.store.problem = ""
        self.store.changes.announce()


def _identify(raw: msgspec.Raw) -> wire.Metadata:
    """The fields that any stored object has in a form that we can read."""
    return wire.Metadata(**msgspec.structs.asdict(decode(raw, _Named).metadata))


def _fix(resource: str, status: int) -> str:
    if status == 404:
        if resource == "nodescores":
            return "Install the CRD: kubectl apply -f deploy/crd.yaml"
        return f"Install the CRD for {resource}, or disable the plugin that reads them"
    if status == 403:
        return f"Grant list and watch on {resource} to the daemon's service account"
    return "Check that the API server can be reached and that the credentials are valid"
