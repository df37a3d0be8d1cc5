"""An API server in memory, in the place of `KubeApi`. It stores objects of any kind and validates none."""

import asyncio
import re
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec

from loadaware.base.changes import Changes
from loadaware.base.kube.client import KubeApi, Params
from loadaware.base.kube.errors import KubeError
from loadaware.sim.objects import Manifest

_PATH: Final = re.compile(
    r"(?P<group>/api/v1|/apis/[^/]+/[^/]+)(?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<part>[^/]+))?)?"
)
# For a watch that starts a moment after its list.
_REMEMBERED_EVENTS: Final = 5000
# The version, the kind of change, the key and the object.
_Event = tuple[int, bytes, tuple[str, str], bytes]


class Target(NamedTuple):
    # Such as "/api/v1/pods". An empty namespace or name selects all.
    kind: str
    namespace: str = ""
    name: str = ""

    def covers(self, namespace: str, name: str) -> bool:
        return self.namespace in ("", namespace) and self.name in ("", name)


@dataclass
class _Collection:
    # By namespace and name, encoded to save memory.
    items: dict[tuple[str, str], bytes] = field(default_factory=dict)
    events: deque[_Event] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_EVENTS))
    changes: Changes = field(default_factory=Changes)

    def events_after(self, version: int) -> list[_Event]:
        return list(takewhile(lambda event: event[0] > version, reversed(self.events)))[::-1]


class SimulatedApi(KubeApi):
    def __init__(self) -> None:
        self.namespace = "loadaware"
        self.server = "simulated"
        # Calls that do more than store, by method and kind, with any subresource after a slash.
        self.handlers: dict[tuple[str, str], Callable[[Target], object]] = {}
        self._collections: dict[str, _Collection] = defaultdict(_Collection)
        self._version = 1

    def put(self, kind: str, manifest: Manifest) -> bytes:
        self._version += 1
        metadata, collection = manifest["metadata"], self._collections[kind]
        metadata["resourceVersion"] = str(self._version)
        metadata.setdefault("uid", f"uid-{self._version}")
        key, encoded = (metadata.get("namespace", ""), metadata["name"]), msgspec.json.encode(manifest)
        collection.events.append((self._version, b"MODIFIED" if key in collection.items else b"ADDED", key, encoded))
        collection.items[key] = encoded
        collection.changes.announce()
        return encoded

    def delete(self, target: Target) -> bytes:
        self._version += 1
        manifest, collection, key = self._get(target), self._collections[target.kind], (target.namespace, target.name)
        encoded = msgspec.json.encode({"metadata": manifest["metadata"] | {"resourceVersion": str(self._version)}})
        del collection.items[key]
        collection.events.append((self._version, b"DELETED", key, encoded))
        collection.changes.announce()
        return encoded

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: float = 30,
    ) -> bytes:
        await asyncio.sleep(0)
        if path == "/version":
            return b"{}"
        target, part, selected = _parse(path, params)
        if handler := self.handlers.get((method, f"{target.kind}/{part}" if part else target.kind)):
            return msgspec.json.encode(handler(target))
        if method == "GET":
            return msgspec.json.encode(self._get(target)) if target.name else self._list(selected)
        if method == "DELETE":
            return self.delete(target)
        manifest = msgspec.json.decode(body if isinstance(body, bytes) else msgspec.json.encode(body))
        return self._create(target, manifest) if method == "POST" else self._update(method, target, part, manifest)

    async def get_dated(self, path: str, *, timeout: float, max_bytes: int) -> tuple[bytes, float | None]:
        return await self.request("GET", path), time.time()

    async def stream(
        self, path: str, params: Params | None, *, silence: float, on_open: Callable[[], None] | None = None
    ) -> AsyncGenerator[bytes]:
        selected, since = _parse(path, params)[2], int((params or {}).get("resourceVersion") or 0)
        collection = self._collections[selected.kind]
        if on_open:
            on_open()
        while True:
            if not (missed := collection.events_after(since)):
                await collection.changes.next()
            for version, change, key, encoded in missed:
                since = version
                if selected.covers(*key):
                    yield b'{"type":"%b","object":%b}\n' % (change, encoded)

    async def close(self) -> None:
        return

    def _get(self, target: Target) -> Manifest:
        if stored := self._collections[target.kind].items.get((target.namespace, target.name)):
            return msgspec.json.decode(stored, type=Manifest)
        raise KubeError(f"{target.name} not found", status=404, reason="NotFound")

    def _list(self, selected: Target) -> bytes:
        """In one page, which the API allows whatever `limit` says."""
        stored = self._collections[selected.kind].items
        items = b",".join(encoded for key, encoded in stored.items() if selected.covers(*key))
        return b'{"metadata":{"resourceVersion":"%d"},"items":[%b]}' % (self._version, items)

    def _create(self, target: Target, manifest: Manifest) -> bytes:
        metadata = manifest["metadata"]
        metadata["namespace"] = target.namespace
        if (target.namespace, metadata["name"]) in self._collections[target.kind].items:
            raise KubeError(f"{metadata['name']} already exists", status=409, reason="AlreadyExists")
        return self.put(target.kind, manifest)

    def _update(self, method: str, target: Target, part: str, manifest: Manifest) -> bytes:
        stored = self._get(target)
        version = manifest.get("metadata", {}).get("resourceVersion")
        if version and version != stored["metadata"]["resourceVersion"]:
            raise KubeError(f"{target.name} has been modified", status=409, reason="Conflict")
        if method == "PATCH":
            return self.put(target.kind, _merged(stored, manifest))
        if part:
            return self.put(target.kind, stored | {part: manifest[part]})
        return self.put(target.kind, manifest | {"metadata": stored["metadata"] | manifest["metadata"]})


def _parse(path: str, params: Params | None) -> tuple[Target, str, Target]:
    """What the path names, its subresource, and what a list or watch of it selects."""
    url = urlsplit(path)
    found = _PATH.fullmatch(url.path)
    if found is None:
        raise KubeError(f"{url.path} not found", status=404, reason="NotFound")
    target = Target(f"{found['group']}/{found['resource']}", found["namespace"] or "", found["name"] or "")
    selector = str({**dict(parse_qsl(url.query)), **(params or {})}.get("fieldSelector", ""))
    return target, found["part"] or "", target._replace(name=selector.partition("metadata.name=")[2])


def _merged(stored: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    base = stored if isinstance(stored, dict) else {}
    merged = base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}
