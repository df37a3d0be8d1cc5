"""PodGroups, their members, and the checks that a group must pass before any member gets a node."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Annotated, Final

import msgspec

from loadaware.base.kube.errors import KubeError
from loadaware.core.cluster import wire
from loadaware.core.cluster.demand import parse_amounts
from loadaware.core.cluster.limits import MOST_RESOURCES, at_most
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.core.scoring.plugin import Host

# Today's spellings, then those of 2022.
LABELS: Final = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
_API_GROUPS: Final = ("scheduling.x-k8s.io", "scheduling.sigs.k8s.io")


class GroupSpec(wire.Wire):
    min_member: wire.Int32 = 1
    min_resources: wire.Quantities | None = None
    schedule_timeout_seconds: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        at_most(MOST_RESOURCES, len(self.min_resources or ()), "resource names")
        parse_amounts(self.min_resources)


class GroupObject(wire.Object):
    spec: GroupSpec = msgspec.field(default_factory=GroupSpec)


class _ApiGroup(wire.Wire):
    name: str


class _ApiGroups(wire.Wire):
    groups: list[_ApiGroup]


def group_key(pod: Pod) -> str:
    """Empty for a pod that is in no group."""
    name = pod.labels.get(LABELS[0]) or pod.labels.get(LABELS[1])
    return f"{pod.namespace}/{name}" if name else ""


class Groups:
    def __init__(self, cluster: Cluster, on_change: Callable[[str], None]) -> None:
        self.objects = Mirror(GroupObject, on_change, slim=True)
        self._cluster = cluster
        self._indexes = [cluster.by_label(label) for label in LABELS]

    async def watch(self, host: Host) -> None:
        """Only the API group that is installed: a watch of the other would be reported as broken for ever."""
        served = None
        while served is None:
            try:
                served = msgspec.json.decode(await host.request("GET", "/apis"), type=_ApiGroups).groups
            except KubeError:
                await asyncio.sleep(1)
        api_group = next((name for name in _API_GROUPS if _ApiGroup(name) in served), _API_GROUPS[0])
        await host.watch(f"/apis/{api_group}/v1alpha1/podgroups", self.objects)

    def spec(self, key: str) -> GroupSpec | None:
        found = self.objects.items.get(key)
        return found.spec if found else None

    def members(self, key: str) -> dict[str, Pod]:
        """By UID: the pods that can count towards `minMember`."""
        return {
            uid: pod
            for index in self._indexes
            for uid, pod in index.get(key, {}).items()
            if not (pod.gated or pod.terminating)
        }

    def lacking_resource(self, spec: GroupSpec, members: Iterable[Pod]) -> str:
        """The first entry of `minResources` that all nodes together cannot cover, the group's own pods aside."""
        if not spec.min_resources:
            return ""
        nodes = Nodes.all(self._cluster)
        own = [pod.demand.requests for pod in members if pod.uid in self._cluster.row_of]
        for resource, needed in (parse_amounts(spec.min_resources) | {"pods": spec.min_member}).items():
            if resource == "pods":
                taken = nodes.pod_count().sum() - len(own)
            else:
                taken = nodes.requested(resource).sum() - sum(requests.get(resource, 0.0) for requests in own)
            if nodes.allocatable(resource).sum() - taken < needed and resource != BIND_MARKER:
                return resource
        return ""
