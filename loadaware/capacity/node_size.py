"""Karpenter buys the cheapest node that fits, so a floor of ten would be ten tiny nodes unless it demands a size."""

from typing import Final

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray
from loadaware.capacity.pools import KARPENTER_POOL
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import selects
from loadaware.core.cluster.records import Node
from loadaware.core.cluster.view import Nodes
from watcher.snapshot import CPU, MEMORY

# The labels with a node's cores and MiB: on AWS, in EKS Auto Mode, and on Azure.
_SIZE_LABELS: Final = (
    ("karpenter.k8s.aws/instance-cpu", "karpenter.k8s.aws/instance-memory"),
    ("eks.amazonaws.com/instance-cpu", "eks.amazonaws.com/instance-memory"),
    ("karpenter.azure.com/sku-cpu", "karpenter.azure.com/sku-memory"),
)
_INSTANCE_TYPE: Final = "node.kubernetes.io/instance-type"


class NodeSize(msgspec.Struct, frozen=True):
    # Allocatable, in millicores and bytes.
    cpu: float
    memory: float
    # What the labels of a node at least this large say.
    requirements: list[wire.Requirement]

    def met_by(self, nodes: Nodes) -> BoolArray:
        selector = wire.LabelSelector(match_expressions=self.requirements)
        return nodes.derive(("size", repr(selector)), lambda node: selects(selector, node.labels)) > 0


def size_to_demand(nodes: Nodes, before: NodeSize | None) -> NodeSize | None:
    """That of the middle one of Karpenter's nodes. None if it has none here.

    A size is kept while the pool has such a node. Otherwise each larger one that Karpenter buys would raise it.
    """
    nodes = nodes.subset(nodes.derive(_is_karpenters, _is_karpenters) > 0)
    cpu, memory = nodes.allocatable(CPU), nodes.allocatable(MEMORY)
    if before and (before.met_by(nodes) & (cpu <= before.cpu)).any():
        return before
    if not len(nodes):
        return None
    middle = np.lexsort((memory, cpu))[len(nodes) // 2]
    labels = nodes.cluster.nodes[nodes.cluster.rows.names[nodes.rows[middle]]].labels
    requirements = [wire.Requirement(_INSTANCE_TYPE, "In", [labels[_INSTANCE_TYPE]])]
    for keys in _SIZE_LABELS:
        if all(labels.get(key, "").isdecimal() for key in keys):
            requirements = [wire.Requirement(key, "Gt", [str(int(labels[key]) - 1)]) for key in keys]
    return NodeSize(float(cpu[middle]), float(memory[middle]), requirements)


def _is_karpenters(node: Node) -> bool:
    return KARPENTER_POOL in node.labels and _INSTANCE_TYPE in node.labels
