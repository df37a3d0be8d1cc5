"""edgesched's EdgeScoring: score by the load and forecast that each node reports itself."""

import math
from collections.abc import Iterable
from ipaddress import IPv6Address
from typing import Final, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from loadaware.base.arrays import BoolArray, FloatArray, share
from loadaware.base.findings import Finding, listing
from loadaware.base.settings import Duration
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Host, Plugin
from loadaware.plugins.arguments import UpstreamArgs
from loadaware.plugins.name_join import ABSENT, NameJoin
from loadaware.plugins.reported.edge_targets import EdgeTargets
from watcher.snapshot import CPU, MEMORY

_DEMAND_LABELS: Final = {CPU: "cpu-request", MEMORY: "mem-request"}
_BUSY_FORECAST: Final = 0.4


class Target(UpstreamArgs):
    node_name: str
    ip: str = Field(pattern=r"^[A-Za-z0-9._-]+$|^\[?[0-9A-Fa-f:.]+\]?$", max_length=253)
    port: int = Field(default=80, ge=1, le=65535)

    @field_validator("ip")
    @classmethod
    def _as_in_a_url(cls, host: str) -> str:
        return f"[{IPv6Address(host.strip('[]'))}]" if set(host) & set(":[]") else host


class Args(UpstreamArgs):
    targets: tuple[Target, ...] = ()
    poll_interval: Duration = 5
    timeout: Duration = 2
    stale_after: Duration = 30

    @model_validator(mode="after")
    def _can_be_fresh(self) -> Self:
        if self.stale_after <= self.poll_interval:
            raise ValueError("staleAfter must be longer than pollInterval, or every target goes stale between polls")
        return self


class EdgeScoring(Plugin[Args]):
    arguments = Args
    needs_metrics = False

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        urls = {target.node_name: f"http://{target.ip}:{target.port}/metrics" for target in args.targets}
        self.targets = EdgeTargets(urls, context.cluster.clock)
        self._join = NameJoin(context.cluster, list(urls))

    async def run(self, host: Host) -> None:
        await self.targets.run(self.args.poll_interval, self.args.timeout)

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        current, future = self._load(nodes)
        # The weights already sum to 1, so the division halves the load. Upstream's scores depend on it.
        cpu, memory = (0.7 * current + 0.3 * future) / 2
        room = 1 - 0.5 * (cpu + _demand(pod, nodes, CPU)) - 0.5 * (memory + _demand(pod, nodes, MEMORY))
        scores = np.where(future.mean(axis=0) >= _BUSY_FORECAST, 0.0, np.trunc(np.maximum(room, 0) * 100))
        # A target that fails may be a node that is down. Such nodes keep their order, below one point.
        failing = ~self._fresh(nodes) & (self._join.positions(nodes) != ABSENT)
        return np.where(failing, scores / 101, scores)

    def at_risk(self, pod: Pod, nodes: Nodes) -> BoolArray:
        at_risk: BoolArray = self.score(pod, nodes) < 1
        for resource, current in zip(RESOURCES, self._load(nodes)[0], strict=True):
            use = share(current * nodes.capacity(resource), nodes.allocatable(resource))
            at_risk |= above(use, nodes.threshold(resource))
        return at_risk

    def input_findings(self) -> Iterable[Finding]:
        silent = self.targets.silent(self.args.stale_after)
        for node, problem in list(silent.items())[:1]:
            message = f"{self.name} has no report from {listing(list(silent))}, so they rank last; {node}: {problem}"
            yield Finding(
                "plugin", False, message, "Check these targets' ip and port, and what they serve at /metrics."
            )

    async def probe_inputs(self) -> None:
        await self.targets.poll_once(self.args.timeout)

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        current, future = (load.mean(axis=0).tolist() for load in self._load(nodes))
        positions, fresh = self._join.positions(nodes).tolist(), self._fresh(nodes).tolist()
        for now, forecast, position, reported in zip(current, future, positions, fresh, strict=True):
            figures = f"load {now:.0%}, forecast {forecast:.0%}" + (" (too busy)" if forecast >= _BUSY_FORECAST else "")
            yield figures if reported else f"{self.targets.problems[position] or 'stale'}; assuming {figures}"

    def _fresh(self, nodes: Nodes) -> BoolArray:
        age: FloatArray = np.abs(nodes.now - self.targets.read_at[self._join.positions(nodes)])
        return age <= self.args.stale_after

    def _load(self, nodes: Nodes) -> tuple[FloatArray, FloatArray]:
        """Current and future shares, by resource and then by node. Without a report, both are what the daemon knows."""
        size = np.array([nodes.capacity(resource) for resource in RESOURCES])
        held = share(np.array([nodes.held(resource) for resource in RESOURCES]), size)
        assumed = share(np.array([nodes.used(resource) for resource in RESOURCES]), size, otherwise=1.0)
        reported = self.targets.load[self._join.positions(nodes)].T
        current, future = np.where(self._fresh(nodes), np.maximum(reported + held, 0), assumed)
        return current, future


def _demand(pod: Pod, nodes: Nodes, resource: str) -> FloatArray | float:
    """As a share of each node: what the pod's label says, or else its request."""
    try:
        labelled = float(pod.labels[_DEMAND_LABELS[resource]])
    except (KeyError, ValueError):
        labelled = math.nan
    if 0 <= labelled < math.inf:
        return labelled
    return share(pod.demand.requests.get(resource, 0.0), nodes.capacity(resource))
