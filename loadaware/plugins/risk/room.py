"""Keeps some room for large pods. Spreading shares free requests out evenly, until no node has enough for one."""

from collections import Counter
from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes

# Room is scarce when fewer than this share of the nodes have it.
_SCARCE_BELOW: Final = 0.2
# To keep more of a node than this would be to shun new nodes.
_MOST_KEPT: Final = 0.25
# The nodes are counted again when this share of them has changed.
_RECOUNT_AFTER: Final = 0.01


class Room:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # By resource: how many placed pods request each amount, and the largest of those.
        self._sizes = {resource: Counter[float]() for resource in RESOURCES}
        self._largest = dict.fromkeys(RESOURCES, 0.0)
        self._scarce: list[str] = []
        self._counted_at = (-1, -1)

    def count(self, pod: Pod, sign: int) -> None:
        """The pod has come (1) or gone (-1)."""
        for resource, sizes in self._sizes.items():
            size, largest = pod.demand.requests.get(resource, 0.0), self._largest[resource]
            sizes[size] += sign
            if not sizes[size]:
                del sizes[size]
            if size > largest or largest not in sizes:
                self._largest[resource], self._counted_at = max(sizes, default=0.0), (-1, -1)

    def used_up_by(self, pod: Pod, nodes: Nodes) -> BoolArray | None:
        """Where the pod would use up room for one more of the largest pod. None unless such room is scarce."""
        used_up = None
        for resource in self._scarce_resources():
            spare = self._spare(nodes, resource)
            here = (spare >= 0) & (spare < pod.demand.requests.get(resource, 0.0))
            used_up = here if used_up is None else used_up | here
        return used_up

    def _scarce_resources(self) -> list[str]:
        cluster, (version, changes) = self._cluster, self._counted_at
        if version != cluster.node_version or cluster.rows.changes - changes > _RECOUNT_AFTER * len(cluster.nodes):
            self._counted_at = (cluster.node_version, cluster.rows.changes)
            everything = Nodes.all(cluster)
            roomy = {resource: np.count_nonzero(self._spare(everything, resource) >= 0) for resource in RESOURCES}
            self._scarce = [resource for resource, count in roomy.items() if count < _SCARCE_BELOW * len(everything)]
        return self._scarce

    def _spare(self, nodes: Nodes, resource: str) -> FloatArray:
        size = nodes.allocatable(resource)
        return size - nodes.requested(resource) - np.minimum(size * _MOST_KEPT, self._largest[resource])
