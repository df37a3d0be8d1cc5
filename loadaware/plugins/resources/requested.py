"""What kube-scheduler's two request scorers have in common."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import FloatArray, share
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.plugins.arguments import WeightedResource
from watcher.snapshot import CPU, MEMORY

# Any other resource counts only for a pod that requests it.
_ALWAYS_COUNTED: Final = (CPU, MEMORY, "ephemeral-storage")


class Requested(NamedTuple):
    """Arrays by resource, then by node. Where a node lacks a resource, its size and weight are 0."""

    resources: list[str]
    # With the pod added, and at most the size.
    requested: FloatArray
    size: FloatArray
    weight: FloatArray

    def describe(self) -> Iterable[str]:
        for percents in share(100 * self.requested, self.size, otherwise=np.nan).T.tolist():
            parts = [
                f"{name} {percent:.0f}%" for name, percent in zip(self.resources, percents, strict=True) if percent >= 0
            ]
            yield f"requests would be {', '.join(parts)}" if parts else "none of the listed resources applies"


def requested_with(pod: Pod, nodes: Nodes, resources: Sequence[WeightedResource], *, stand_ins: bool) -> Requested:
    incoming = {**pod.demand.requests, **pod.demand.nonzero_incoming} if stand_ins else pod.demand.requests
    counted = [resource for resource in resources if resource.name in _ALWAYS_COUNTED or incoming.get(resource.name)]
    requested, size, weight = np.zeros((3, len(counted), len(nodes)))
    for index, resource in enumerate(counted):
        size[index] = nodes.allocatable(resource.name)
        requested[index] = nodes.requested(resource.name, stand_ins=stand_ins) + incoming.get(resource.name, 0.0)
        weight[index] = resource.weight * (size[index] > 0)
    return Requested([resource.name for resource in counted], np.minimum(requested, size), size, weight)
