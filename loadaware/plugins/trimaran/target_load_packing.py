"""Trimaran's TargetLoadPacking: fill nodes up to a CPU target, then spread."""

from collections.abc import Iterable
from typing import Final

import numpy as np
from pydantic import Field, field_validator

from loadaware.base.arrays import BoolArray, FloatArray, round_half_up, share
from loadaware.core.cluster.demand import Container, parse_amounts
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.cluster.wire import Quantities
from loadaware.core.scoring.plugin import Context, Plugin
from loadaware.plugins.trimaran.common import WINDOW, TrimaranArgs
from watcher.snapshot import CPU, MEMORY

# Up to this many replicas, each is a large part of its workload, and the default spread over hosts beats the target.
_FULLY_SPREAD: Final = 30


class Args(TrimaranArgs):
    target_utilization: int = Field(default=40, ge=1, le=100)
    default_requests: Quantities = Field(default={CPU: "1000m"})
    default_requests_multiplier: float = Field(default=1.5, gt=0)

    @field_validator("default_requests")
    @classmethod
    def _are_quantities(cls, quantities: Quantities) -> Quantities:
        parse_amounts(quantities)
        return quantities


class TargetLoadPacking(Plugin[Args]):
    arguments = Args
    scores_only_load = True

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._default_cpu = parse_amounts(args.default_requests).get(CPU, 0.0)

    def estimate(self, pod: Pod) -> Estimate:
        demand = pod.demand
        containers = [demand.pod_level] if demand.pod_level else demand.containers
        parts = [self._predicted(container) for container in containers if container.kind != "init"]
        cpu = sum(amount for amount, _ in parts) + demand.overhead.get(CPU, 0.0)
        source = " and ".join(dict.fromkeys(source for _, source in parts)) or "requests"
        return Estimate(cpu, demand.nonzero[MEMORY], source)

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        """With u the CPU percentage after the pod and t the target:

        score = t + (100 - t) * u / t      up to the target
                t * (100 - u) / (100 - t)  from there to 100%
        """
        target, percent = self.args.target_utilization, self._percent(pod, nodes)
        rising = (100 - target) * np.minimum(percent, target) / target + target
        falling = target * (100 - percent) / max(100 - target, 1)
        return round_half_up(np.where(percent <= target, rising, np.where(percent <= 100, falling, 0.0)))

    def packs(self, pod: Pod, nodes: Nodes) -> BoolArray | None:
        if len(nodes.cluster.siblings.get(pod.sibling_key, ())) < _FULLY_SPREAD:
            return None
        return self._percent(pod, nodes) <= self.args.target_utilization

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        target = self.args.target_utilization
        return (f"CPU would be {percent:.1f}%, target {target}%" for percent in self._percent(pod, nodes).tolist())

    def _percent(self, pod: Pod, nodes: Nodes) -> FloatArray:
        used = nodes.used(CPU, WINDOW) + self.estimate(pod).cpu
        return share(100 * used, nodes.capacity(CPU), otherwise=np.inf)

    def _predicted(self, container: Container) -> tuple[float, str]:
        if CPU in container.limits:
            return container.limits[CPU], "limits"
        if CPU in container.requests:
            return float(round_half_up(container.requests[CPU] * self.args.default_requests_multiplier)), "requests"
        return self._default_cpu, "defaultRequests"
