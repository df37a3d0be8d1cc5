"""kube-scheduler's NodeResourcesBalancedAllocation: keep a node's resources equally requested."""

from collections.abc import Iterable
from typing import Final

import numpy as np
from pydantic import field_validator

from loadaware.base.arrays import FloatArray, share
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Plugin
from loadaware.plugins.arguments import CPU_AND_MEMORY, UpstreamArgs, WeightedResource
from loadaware.plugins.resources.requested import requested_with

# From this release on, a node scores by how the pod changes its balance.
_BY_CHANGE_SINCE: Final = (1, 36)


class Args(UpstreamArgs):
    resources: tuple[WeightedResource, ...] = CPU_AND_MEMORY

    @field_validator("resources")
    @classmethod
    def _count_equally(cls, resources: tuple[WeightedResource, ...]) -> tuple[WeightedResource, ...]:
        if any(resource.weight != 1 for resource in resources):
            raise ValueError("every weight must be 1")
        if len({resource.name for resource in resources}) < len(resources):
            raise ValueError("a resource is listed twice")
        return resources


class NodeResourcesBalancedAllocation(Plugin[Args]):
    arguments = Args
    also_at = ("preScore",)
    needs_metrics = False

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if not self._applies_to(pod):
            return None
        names, requested, size, _ = requested_with(pod, nodes, self.args.resources, stand_ins=False)
        with_pod, version = _balance(requested, size), self.context.scheduler_version
        if version is None or version < _BY_CHANGE_SINCE:
            return with_pod
        without_pod = _balance(np.minimum([nodes.requested(name) for name in names], size), size)
        return 50 + np.trunc((50 + with_pod - without_pod) / 2)

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        if not self._applies_to(pod):
            return ["the pod requests none of the listed resources"] * len(nodes)
        return requested_with(pod, nodes, self.args.resources, stand_ins=False).describe()

    def _applies_to(self, pod: Pod) -> bool:
        return any(pod.demand.requests.get(resource.name) for resource in self.args.resources)


def _balance(requested: FloatArray, size: FloatArray) -> FloatArray:
    """100 * (1 - the standard deviation of the requested shares). Both are by resource and node."""
    fractions, present = share(requested, size), size > 0
    count = present.sum(axis=0, dtype=np.float64)
    offsets = (fractions - share(fractions.sum(axis=0), count)) * present
    deviation = np.sqrt(share((offsets * offsets).sum(axis=0), count))
    # The same figure in theory, but upstream's rounding follows this form when there are two resources.
    half_gap = (fractions.max(axis=0) - np.where(present, fractions, 1.0).min(axis=0)) / 2
    scores: FloatArray = np.trunc((1 - np.where(count == 2, half_gap, deviation)) * 100)
    return scores
