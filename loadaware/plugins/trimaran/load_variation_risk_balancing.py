"""Trimaran's LoadVariationRiskBalancing: spread by mean load plus its variation."""

from collections.abc import Iterable

import numpy as np
from pydantic import Field

from loadaware.base.arrays import FloatArray, round_half_up
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Plugin
from loadaware.plugins.trimaran.common import TrimaranArgs, mean_and_deviation
from watcher.snapshot import CPU, MEMORY


class Args(TrimaranArgs):
    safe_variance_margin: float = Field(default=1.0, ge=0)
    safe_variance_sensitivity: float = Field(default=1.0, ge=0)


class LoadVariationRiskBalancing(Plugin[Args]):
    arguments = Args
    scores_only_load = True

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        return round_half_up(np.minimum(*(self._resource_score(pod, nodes, resource) for resource in RESOURCES)))

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        cpu, memory = (self._resource_score(pod, nodes, resource).tolist() for resource in (CPU, MEMORY))
        return (
            f"the lower of CPU {by_cpu:.0f} and memory {by_memory:.0f}"
            for by_cpu, by_memory in zip(cpu, memory, strict=True)
        )

    def _resource_score(self, pod: Pod, nodes: Nodes, resource: str) -> FloatArray:
        """score = 100 * (1 - (mean + margin * deviation ^ (1 / sensitivity)) / 2)"""
        mean, deviation = mean_and_deviation(nodes, resource, pod.demand.requests.get(resource, 0.0))
        sensitivity = self.args.safe_variance_sensitivity
        deviation = deviation ** (1 / sensitivity if sensitivity else np.inf)
        risk = (mean + np.minimum(deviation * self.args.safe_variance_margin, 1.0)) / 2
        return np.where(nodes.allocatable(resource) > 0, (1 - risk) * 100, 0.0)
