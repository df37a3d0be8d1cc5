"""The kinds, besides nodes and pods, that some constraints refer to."""

import asyncio
from collections.abc import Collection
from typing import Any

import msgspec

from loadaware.base.changes import until
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Mirror, T


class ClaimSpec(wire.Wire):
    volume_name: str = ""
    access_modes: list[str] | None = None


class Claim(wire.Object):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)


class CsiSource(wire.Wire):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(wire.Wire):
    required: wire.NodeSelector | None = None


class VolumeSpec(wire.InTreeDisk):
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity | None = None


class Volume(wire.Object):
    spec: VolumeSpec = msgspec.field(default_factory=VolumeSpec)


class AttachLimit(wire.Wire):
    count: wire.Int32 | None = None


class Driver(wire.Wire):
    name: str = ""
    allocatable: AttachLimit | None = None


class CsiNodeSpec(wire.Wire):
    drivers: list[Driver] | None = None


class CsiNode(wire.Object):
    spec: CsiNodeSpec = msgspec.field(default_factory=CsiNodeSpec)


class ServiceSpec(wire.Wire):
    selector: dict[str, str] | None = None


class Service(wire.Object):
    spec: ServiceSpec = msgspec.field(default_factory=ServiceSpec)


class OnDemand(Mirror[T]):
    """A mirror whose watch begins when somebody first asks whether it is `usable`."""

    def __init__(self, path: str, kind: type[T]) -> None:
        super().__init__(kind, self._note_change, slim=True)
        self.path = path
        self.wanted = asyncio.Event()
        # Counts changes.
        self.version = 0

    def usable(self) -> bool:
        self.wanted.set()
        return self.synced and not self.problem

    def _note_change(self, key: str) -> None:
        self.version += 1


class Services(OnDemand[Service]):
    def __init__(self) -> None:
        super().__init__("/api/v1/services", Service)
        self._by_namespace: dict[str, dict[str, dict[str, str]]] = {}

    def selectors(self, namespace: str) -> Collection[dict[str, str]]:
        return self._by_namespace.get(namespace, {}).values()

    def _note_change(self, key: str) -> None:
        super()._note_change(key)
        namespace = key.partition("/")[0]
        selectors = self._by_namespace.setdefault(namespace, {})
        if key in self.items:
            selectors[key] = self.items[key].spec.selector or {}
        else:
            del selectors[key]
            if not selectors:
                del self._by_namespace[namespace]


class Related:
    def __init__(self) -> None:
        self.namespaces = OnDemand("/api/v1/namespaces", wire.Object)
        self.claims = OnDemand("/api/v1/persistentvolumeclaims", Claim)
        self.volumes = OnDemand("/api/v1/persistentvolumes", Volume)
        self.csi_nodes = OnDemand("/apis/storage.k8s.io/v1/csinodes", CsiNode)
        self.services = Services()
        self.all: tuple[OnDemand[Any], ...] = (
            self.namespaces,
            self.claims,
            self.volumes,
            self.csi_nodes,
            self.services,
        )

    async def until_listed(self, timeout: float) -> None:
        """Wait until each kind that has been asked about is listed, or its watch has failed."""
        wanted = [mirror for mirror in self.all if mirror.wanted.is_set()]
        changes = (mirror.changes for mirror in wanted)
        await until(lambda: all(mirror.synced or mirror.problem for mirror in wanted), *changes, timeout=timeout)

    def namespace_labels(self, name: str) -> dict[str, str] | None:
        """None while namespaces cannot be read."""
        if not self.namespaces.usable():
            return None
        namespace = self.namespaces.items.get(name)
        return (namespace.metadata.labels if namespace else None) or {}
