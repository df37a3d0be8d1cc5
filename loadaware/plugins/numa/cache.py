"""Keeps the zone table in step with the topology objects, and deducts the pods that they do not include yet."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from loadaware.core.cluster.mirror import Store
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.plugins.arguments import UpstreamArgs
from loadaware.plugins.numa.fingerprint import FinishedPods, fingerprint
from loadaware.plugins.numa.resources import has_exclusive_resources
from loadaware.plugins.numa.topology import NumaLayout, TopologyObject, topology_of
from loadaware.plugins.numa.zones import ZoneTable


class CacheArgs(UpstreamArgs):
    foreign_pods_detect: Literal["All", "None", "OnlyExclusiveResources"] = "All"
    resync_method: Literal["Autodetect", "All", "OnlyExclusiveResources"] = "Autodetect"
    informer_mode: Literal["Dedicated", "Shared"] = "Dedicated"
    resync_scope: Literal["All", "OnlyResources"] = "All"


@dataclass(slots=True)
class _Entry:
    # The object that decisions rest on, and the newest one. They differ only while there are unreported pods.
    adopted: NumaLayout
    latest: NumaLayout
    # In whole seconds, like the times in a pod.
    adopted_at: int = 0
    # By UID: the pods that `adopted` may not include, and those of them that another scheduler placed.
    unreported: dict[str, Pod] = field(default_factory=dict)
    foreign: set[str] = field(default_factory=set)


class TopologyCache(Store[TopologyObject]):
    """Without `args` it deducts nothing, and the table shows each newest object."""

    def __init__(self, cluster: Cluster, args: CacheArgs | None, is_foreign: Callable[[Pod], bool]) -> None:
        super().__init__(TopologyObject)
        self.table = ZoneTable(cluster)
        self.finished = FinishedPods()
        self._cluster = cluster
        self._args = args
        self._is_foreign = is_foreign
        self._entries: dict[str, _Entry] = {}

    def known(self) -> Iterable[str]:
        return self._entries

    def set(self, item: TopologyObject) -> None:
        name, topology = item.metadata.name, topology_of(item)
        entry = self._entries.setdefault(name, _Entry(topology, topology))
        entry.latest = topology
        if not entry.unreported:
            self._adopt(name, entry)
        elif self._args and self._args.resync_scope == "All" and topology.manager != entry.adopted.manager:
            # Nothing shows that this object includes the unreported pods, so they stay deducted.
            entry.adopted = topology
            self._publish(name, entry)

    def delete(self, key: str) -> None:
        if self._entries.pop(key, None):
            self.table.erase(key)

    def placed(self, pod: Pod, name: str) -> None:
        entry = self._entries.get(name)
        if entry is None or not self._counts(pod, entry):
            return
        # Pods that are long in place come this way too: when they are first listed, and when they are edited.
        is_new = not pod.node_name or (pod.scheduled_at or pod.created_at) >= entry.adopted_at
        if is_new and self._is_foreign(pod):
            entry.foreign.add(pod.uid)
        if is_new or pod.phase == "Pending" or pod.uid in entry.unreported:
            entry.unreported[pod.uid] = pod
            self._publish(name, entry)

    def removed(self, pod: Pod, name: str) -> None:
        entry = self._entries.get(name)
        only_edited = pod.node_name and pod.uid in self._cluster.pods
        if entry and not only_edited and entry.unreported.pop(pod.uid, None):
            entry.foreign.discard(pod.uid)
            if entry.unreported:
                self._publish(name, entry)
            else:
                self._adopt(name, entry)

    def waiting(self) -> list[str]:
        """The nodes that `resync` could help."""
        return [name for name, entry in self._entries.items() if entry.unreported and entry.latest.fingerprint]

    def resync(self, name: str) -> None:
        """Adopt the newest object if its fingerprint shows that it includes exactly the pods that have started."""
        entry = self._entries.get(name)
        if entry is None or self._args is None:
            return
        latest, method = entry.latest, self._args.resync_method
        started = [pod for pod in self._cluster.pods_on_node(name) if pod.phase != "Pending"]
        finished = self.finished.on(name)
        if method == "OnlyExclusiveResources" or (method == "Autodetect" and latest.fingerprint_is_of_exclusive_pods):
            started = [pod for pod in started if has_exclusive_resources(pod, latest.available)]
            finished = [pod for pod in finished if has_exclusive_resources(pod, latest.available)]
        # Whether an exporter counts finished pods depends on the kubelet. Either way, it has seen all that run.
        if latest.fingerprint == fingerprint(started) or (
            finished and latest.fingerprint == fingerprint(started + finished)
        ):
            self._adopt(name, entry)

    def _adopt(self, name: str, entry: _Entry) -> None:
        entry.adopted, entry.adopted_at = entry.latest, int(self._cluster.clock())
        # No fingerprint covers a pod that has not started, so it must stay deducted.
        pending = (pod for pod in self._cluster.pods_on_node(name) if pod.phase == "Pending")
        entry.unreported = {pod.uid: pod for pod in pending if self._counts(pod, entry)}
        entry.foreign.clear()
        self._publish(name, entry)

    def _publish(self, name: str, entry: _Entry) -> None:
        deductions = [pod.demand.requests for pod in entry.unreported.values()]
        self.table.write(name, entry.adopted, deductions, stale=bool(entry.foreign))

    def _counts(self, pod: Pod, entry: _Entry) -> bool:
        if self._args is None:
            return False
        if not self._is_foreign(pod):
            return bool(pod.demand.requests)
        if self._args.foreign_pods_detect == "OnlyExclusiveResources":
            return has_exclusive_resources(pod, entry.adopted.available)
        return self._args.foreign_pods_detect == "All"
