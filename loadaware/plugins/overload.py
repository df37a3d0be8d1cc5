"""Keeps pods off nodes that they would overload. It reads the newest sample, so it sees a spike at once."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from loadaware.cluster.records import Pod
from loadaware.cluster.view import Nodes
from loadaware.scoring.plugin import Plugin, Rejection
from watcher.settings import Settings
from watcher.snapshot import CPU, MEMORY

Percent = Annotated[float, Field(gt=1, le=100, description="Percent of allocatable")]


class Thresholds(Settings):
    cpu: Percent = 80
    memory: Percent = 85


class Args(Settings):
    usage_thresholds: Thresholds = Thresholds()
    # Off by default, because the autoscaler cannot see an extender's refusal and would add no node for the pod.
    strict: bool = False


class Overload(Plugin[Args]):
    arguments = Args

    @property
    def strict(self) -> bool:
        return self.args.strict

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if pod.of_daemon_set:
            return
        limits = self.args.usage_thresholds
        checks = [
            (nodes.projected(CPU) * (100 / limits.cpu), f"CPU would be above {limits.cpu:g}%"),
            (nodes.projected(MEMORY) * (100 / limits.memory), f"memory would be above {limits.memory:g}%"),
            *(
                (1 + np.nan_to_num(nodes.measured(signal) - limit) / (abs(limit) or 1), f"{signal} is above {limit:g}")
                for signal, limit in self.context.signal_thresholds.items()
            ),
        ]
        for severity, reason in checks:
            # A node exactly at the threshold passes, whatever rounding did to it.
            yield Rejection(severity > 1 + 1e-6, reason, None if self.strict else severity)
