"""Keeps pods off nodes that they would overload. It reads the newest sample, so it sees a spike at once."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from loadaware.base.arrays import BoolArray, FloatArray, lowest, share
from loadaware.base.settings import Settings
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.memo import Memo
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Plugin, Rejection

Percent = Annotated[float, Field(gt=1, le=100, description="Percent of allocatable")]


class Thresholds(Settings):
    """A resource that the configuration leaves out follows each node's own threshold."""

    cpu: Percent | None = None
    memory: Percent | None = None

    def of(self, nodes: Nodes, resource: str) -> FloatArray:
        """As shares of allocatable."""
        percent = getattr(self, resource)
        return nodes.threshold(resource) if percent is None else np.full(len(nodes), percent / 100)


class Args(Settings):
    usage_thresholds: Thresholds = Thresholds()
    # Off by default, because the autoscaler cannot see an extender's refusal and would add no node for the pod.
    strict: bool = False


class Overload(Plugin[Args]):
    arguments = Args

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._memo = Memo()
        self._signals = context.signal_thresholds

    @property
    def strict(self) -> bool:
        return self.args.strict

    def usage_threshold(self, resource: str) -> float | None:
        return self.args.usage_thresholds.model_dump().get(resource)

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if pod.of_daemon_set:
            return ()
        kept = self._memo.get(None, nodes, self._without_pod)
        severities, added = kept[0], kept[1]
        # A strict filter would keep a pod waiting for ever if its start-up alone is too much.
        cpu = nodes.incoming.cpu if self.strict else nodes.incoming.cpu_at_start
        added[0] *= cpu
        added[1] *= nodes.incoming.memory
        severities += added
        too_high = above(severities, 1)
        return [
            Rejection(mask, self._reason(index, nodes, mask), None if self.strict else severities[index])
            for index, mask in enumerate(too_high)
            if np.count_nonzero(mask)
        ]

    def _reason(self, index: int, nodes: Nodes, rejected: BoolArray) -> str:
        if index >= len(RESOURCES):
            return "{} is above {:g}".format(*list(self._signals.items())[index - len(RESOURCES)])
        threshold = lowest(self.args.usage_thresholds.of(nodes, RESOURCES[index])[rejected])
        return f"{('CPU', 'memory')[index]} would be above {100 * threshold:g}%"

    def _without_pod(self, nodes: Nodes) -> FloatArray:
        """By signal and node: the load as a multiple of its threshold, and what one unit of a resource adds to that."""
        severities, per_unit = result = np.zeros((2, len(RESOURCES) + len(self._signals), len(nodes)))
        for index, resource in enumerate(RESOURCES):
            per_unit[index] = share(1 / self.args.usage_thresholds.of(nodes, resource), nodes.allocatable(resource))
            severities[index] = nodes.used(resource) * per_unit[index]
        for index, (signal, limit) in enumerate(self._signals.items(), len(RESOURCES)):
            severities[index] = 1 + np.nan_to_num(nodes.measured(signal) - limit) / (abs(limit) or 1)
        return result
