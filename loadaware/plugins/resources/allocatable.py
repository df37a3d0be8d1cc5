"""scheduler-plugins' NodeResourcesAllocatable: prefer the smallest nodes, or the largest."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from pydantic import Field

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Plugin
from loadaware.plugins.arguments import UpstreamArgs
from watcher.snapshot import CPU, MEMORY


class Resource(UpstreamArgs):
    name: str
    weight: int = Field(ge=1)


class Args(UpstreamArgs):
    mode: Literal["Least", "Most"] = "Least"
    # A millicore weighs as much as a mebibyte.
    resources: tuple[Resource, ...] = (Resource(name=CPU, weight=2**20), Resource(name=MEMORY, weight=1))


class NodeResourcesAllocatable(Plugin[Args]):
    arguments = Args
    needs_metrics = False

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        # A node that we have not heard of has no size, and must not pass for the smallest.
        known = nodes.rows != BLANK_ROW
        merit = self._sizes(nodes)[known] * (-1 if self.args.mode == "Least" else 1)
        scores = np.zeros(len(nodes))
        if known.any() and (spread := np.ptp(merit)):
            scores[known] = np.minimum((merit - merit.min()) * 100 // spread, 100)
        return scores

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        best = "smallest" if self.args.mode == "Least" else "largest"
        return (f"weighted size {size:.0f}; the {best} wins" for size in self._sizes(nodes).tolist())

    def _sizes(self, nodes: Nodes) -> FloatArray:
        return nodes.derive(("weighted size", self.args.resources), self._size)

    def _size(self, node: Node) -> float:
        # Weights have no upper limit, so this is done in Python's integers.
        weights = {resource.name: resource.weight for resource in self.args.resources}
        total = sum(int(node.allocatable.get(name, 0)) * weight for name, weight in weights.items())
        return total // sum(weights.values())
