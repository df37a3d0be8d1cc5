"""How the kubelet treats each kind of resource."""

from collections.abc import Container

from loadaware.core.cluster.records import Pod
from watcher.snapshot import CPU, MEMORY


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def may_belong_to_no_zone(resource: str) -> bool:
    return resource in ("ephemeral-storage", "storage") or is_extended(resource)


def is_pinned_only_if_guaranteed(resource: str) -> bool:
    return resource in (CPU, MEMORY) or resource.startswith("hugepages-")


def has_exclusive_resources(pod: Pod, zone_resources: Container[str]) -> bool:
    """Whether the pod takes something from a zone for as long as it runs."""

    def is_exclusive(resource: str, amount: float) -> bool:
        if is_extended(resource):
            return resource in zone_resources
        whole = resource != CPU or amount % 1000 == 0
        return pod.demand.qos == "Guaranteed" and is_pinned_only_if_guaranteed(resource) and whole

    lasting = (container for container in pod.demand.containers if container.kind != "init")
    return any(
        amount and is_exclusive(resource, amount)
        for container in lasting
        for resource, amount in container.requests.items()
    )
