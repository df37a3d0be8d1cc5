"""Where a watch puts the objects that it reads."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from loadaware.base.changes import Changes
from loadaware.base.kube.decoding import decode
from loadaware.core.cluster import wire
from loadaware.core.cluster.limits import MOST_SPEC_BYTES, at_most
from loadaware.core.cluster.records import Pod, node_record, pod_record
from loadaware.core.cluster.state import Cluster

T = TypeVar("T", bound=wire.Object)


class Store(Generic[T]):
    def __init__(self, kind: type[T]) -> None:
        self.kind = kind
        # Whether a whole list has been read, and what is wrong with the watch now, if anything.
        self.synced = False
        self.problem = ""
        # The watch announces each change to the objects, and to the two above.
        self.changes = Changes()
        # By key: the name of each object that could be read in part or not at all, and why.
        self.set_aside: dict[str, str] = {}

    def key(self, metadata: wire.Metadata) -> str:
        return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name

    def known(self) -> Iterable[str]:
        raise NotImplementedError

    def set(self, item: T) -> None:
        """Raises ValueError for an object that cannot be used."""
        raise NotImplementedError

    def set_unreadable(self, metadata: wire.Metadata, raw: msgspec.Raw) -> None:
        """Assume what is safe of an object that cannot be used. `metadata` has its names alone."""
        self.delete(self.key(metadata))

    def delete(self, key: str) -> None:
        raise NotImplementedError


class Mirror(Store[T]):
    """Objects of one kind by "namespace/name", or by name if the kind has no namespace."""

    def __init__(
        self, kind: type[T], on_change: Callable[[str], None] = lambda key: None, *, slim: bool = False
    ) -> None:
        """`slim` is for kinds that tenants write: annotations and owners are dropped, and the rest is limited."""
        super().__init__(kind)
        self._slim = slim
        self.items: dict[str, T] = {}
        self._on_change = on_change

    def known(self) -> Iterable[str]:
        return self.items

    def set(self, item: T) -> None:
        if self._slim:
            item.metadata.owner_references = item.metadata.annotations = None
            at_most(MOST_SPEC_BYTES, len(msgspec.json.encode(item)), "bytes in the fields that we read")
        key = self.key(item.metadata)
        self.items[key] = item
        self._on_change(key)

    def delete(self, key: str) -> None:
        if self.items.pop(key, None) is not None:
            self._on_change(key)


class NodeStore(Store[wire.NodeObject]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(wire.NodeObject)
        self._cluster = cluster

    def known(self) -> Iterable[str]:
        return self._cluster.nodes

    def set(self, item: wire.NodeObject) -> None:
        self._cluster.set_node(node_record(item))

    def delete(self, key: str) -> None:
        self._cluster.delete_node(key)


class _Placement(wire.Wire):
    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""


class _WithPlacement(wire.Wire):
    spec: _Placement = msgspec.field(default_factory=_Placement)


class _WithSpec(wire.Wire):
    spec: wire.PodSpec


class PodStore(Store[wire.PodObject]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(wire.PodObject)
        self._cluster = cluster
        # By UID: the resourceVersion of each pod that waits for a node.
        self._waiting: dict[str, str] = {}

    def record_of(self, item: wire.PodObject) -> Pod:
        """For a pod that the scheduler asks about. The watch has usually shown that very version already."""
        uid = item.metadata.uid
        return self._cluster.pods[uid] if self._waiting.get(uid) == item.metadata.resource_version else pod_record(item)

    def key(self, metadata: wire.Metadata) -> str:
        return metadata.uid

    def known(self) -> Iterable[str]:
        return self._cluster.pods

    def set(self, item: wire.PodObject) -> None:
        if known := self._cluster.pods.get(item.metadata.uid):
            # Indexes keep the first string as their key, so a new one would be a second copy.
            item.metadata.uid = known.uid
            self._waiting.pop(known.uid, None)
        self._cluster.set_pod(pod := pod_record(item))
        if not (pod.node_name or pod.finished) and item.metadata.resource_version:
            self._waiting[pod.uid] = item.metadata.resource_version
        if pod.incomplete:
            self.set_aside[pod.uid] = f"{pod.key}: {pod.incomplete}"

    def set_unreadable(self, metadata: wire.Metadata, raw: msgspec.Raw) -> None:
        """A pod that we do not know could be neither preempted nor bound."""
        self._waiting.pop(metadata.uid, None)
        try:
            pod = pod_record(wire.PodObject(metadata, decode(raw, _WithSpec).spec))
        except ValueError:
            spec = wire.PodSpec(**msgspec.structs.asdict(decode(raw, _WithPlacement).spec))
            pod = pod_record(wire.PodObject(metadata, spec))
        # Without a time, its PriorityClass would protect it as a pod that has only just been placed, for ever.
        scheduled_at = self._cluster.pods.get(pod.uid, pod).scheduled_at or self._cluster.clock()
        self._cluster.set_pod(msgspec.structs.replace(pod, scheduled_at=scheduled_at, incomplete="it cannot be read"))

    def delete(self, key: str) -> None:
        self._waiting.pop(key, None)
        self._cluster.delete_pod(key)
