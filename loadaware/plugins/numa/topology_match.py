"""scheduler-plugins' NodeResourceTopologyMatch: place pods where the kubelet can align them with a NUMA zone."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.base.pacing import paced
from loadaware.core.cluster.demand import Amounts, Container
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.core.scoring.plugin import Context, Host, Plugin, Rejection
from loadaware.plugins.arguments import LARGEST_INT64, UpstreamArgs
from loadaware.plugins.numa.allocation import Allocation, allocation_scores
from loadaware.plugins.numa.cache import CacheArgs, TopologyCache
from loadaware.plugins.numa.fingerprint import FINISHED
from loadaware.plugins.numa.fit import fits
from loadaware.plugins.numa.least_zones import least_zones_scores, span
from loadaware.plugins.numa.resources import has_exclusive_resources, is_extended
from loadaware.plugins.numa.topology import COLLECTION_PATH
from loadaware.plugins.numa.zones import Zones


class Resource(UpstreamArgs):
    name: str
    weight: int = Field(default=1, le=LARGEST_INT64)


class Strategy(UpstreamArgs):
    type: Literal[Allocation, "LeastNUMANodes"]
    resources: tuple[Resource, ...] = ()


class Args(UpstreamArgs):
    scoring_strategy: Strategy = Strategy(type="LeastAllocated")
    # 0 or less turns the reserve cache off.
    cache_resync_period_seconds: int = Field(default=0, le=LARGEST_INT64)
    discard_reserved_nodes: bool = False
    cache: CacheArgs = CacheArgs()
    # Accepted so that files load. The scheduler never asks an extender's filter about a node without its victims.
    preemption_mode: Literal["Disabled", "Enabled"] = "Disabled"


class NodeResourceTopologyMatch(Plugin[Args]):
    arguments = Args
    also_at = ("preFilter", "reserve", "postBind")
    needs_metrics = False

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._reserving = args.cache_resync_period_seconds > 0 and not args.discard_reserved_nodes
        self.cache = TopologyCache(context.cluster, args.cache if self._reserving else None, self._is_foreign)
        self._weights = {resource.name: max(resource.weight, 1) for resource in args.scoring_strategy.resources}
        self._watching = False

    async def run(self, host: Host) -> None:
        self._watching = True
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(host.watch(COLLECTION_PATH, self.cache))
            if self._reserving and self.args.cache.informer_mode == "Dedicated":
                tasks.create_task(host.watch("/api/v1/pods", self.cache.finished, FINISHED))
            while self._reserving:
                await asyncio.sleep(self.args.cache_resync_period_seconds)
                async for name in paced(self.cache.waiting()):
                    self.cache.resync(name)

    def placed(self, pod: Pod, row: int) -> None:
        self.cache.placed(pod, self.context.cluster.rows.names[row])

    def removed(self, pod: Pod, row: int) -> None:
        self.cache.removed(pod, self.context.cluster.rows.names[row])

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if pod.demand.qos == "BestEffort" and not any(map(is_extended, pod.demand.requests)):
            return
        zones = self.cache.table.of(nodes)
        if self._watching and not (self.cache.synced or self.cache.problem):
            # A short wait is better than a pod that the kubelet turns away for good.
            yield Rejection(~zones.known(), "NUMA topologies are still being read")
        yield self._unusable(zones)
        for in_scope, containers, what in _scopes(pod, zones, zones.take(zones.table.single_zone)):
            rejected = in_scope.copy()
            rejected[in_scope] = ~fits(zones.subset(in_scope), containers, guaranteed=pod.demand.qos == "Guaranteed")
            yield Rejection(rejected, f"no NUMA zone has room for {what}")

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        if pod.demand.qos != "Guaranteed":
            return np.full(len(nodes), 100.0)
        zones, strategy = self.cache.table.of(nodes), self.args.scoring_strategy.type
        scores = np.zeros(len(nodes))
        for in_scope, containers, _ in _scopes(pod, zones, self._scored(zones) & ~self._unusable(zones).mask):
            requests = _requests(pod, containers)
            if strategy == "LeastNUMANodes":
                scores[in_scope] = least_zones_scores(zones.subset(in_scope), requests)
            else:
                scores[in_scope] = allocation_scores(zones.subset(in_scope), requests, strategy, self._weights)
        return scores

    def confine(self, pod: Pod, nodes: Nodes, best: int) -> BoolArray | None:
        """A pod that went to another node's zones would not be deducted there until its binding shows."""
        table = self.cache.table
        if not (self._reserving or self.args.discard_reserved_nodes):
            return None
        if pod.demand.qos != "Guaranteed" and not has_exclusive_resources(pod, table.available):
            return None
        allowed = ~table.of(nodes).take(table.single_zone)
        allowed[best] = True
        return allowed

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        if pod.demand.qos != "Guaranteed":
            return ["the pod is not Guaranteed, so all nodes are alike"] * len(nodes)
        zones, strategy = self.cache.table.of(nodes), self.args.scoring_strategy.type
        reasons = np.full(len(nodes), "the topology policy is not single-numa-node", object)
        for in_scope, containers, what in _scopes(pod, zones, self._scored(zones)):
            if strategy == "LeastNUMANodes":
                needed, closest = span(zones.subset(in_scope), _requests(pod, containers))
                reasons[in_scope] = list(map(_describe_span, needed.tolist(), closest.tolist()))
            else:
                reasons[in_scope] = f"{strategy} in the worst zone, for {what}"
        reasons[~zones.known()] = "no NodeResourceTopology"
        unusable = self._unusable(zones)
        reasons[unusable.mask] = unusable.reason
        return (
            f"{reason}; unreported pods deducted: {count}" if count else reason
            for reason, count in zip(reasons.tolist(), zones.take(zones.table.deducted_pods).tolist(), strict=True)
        )

    def _scored(self, zones: Zones) -> BoolArray:
        if self.args.scoring_strategy.type == "LeastNUMANodes":
            return zones.known()
        return zones.take(zones.table.single_zone)

    def _unusable(self, zones: Zones) -> Rejection:
        if self.args.discard_reserved_nodes:
            cluster = self.context.cluster
            binding = [cluster.row_of[uid] for uid in cluster.decided_at]
            return Rejection(np.isin(zones.nodes.rows, binding), "another pod is being bound there")
        return Rejection(zones.take(zones.table.stale), "NUMA topology does not show another scheduler's pod yet")

    def _is_foreign(self, pod: Pod) -> bool:
        return self.scheduler_name not in (None, pod.scheduler_name)


def _scopes(pod: Pod, zones: Zones, among: BoolArray) -> Iterable[tuple[BoolArray, Sequence[Container], str]]:
    """For each scope that some of these nodes have: those nodes, and what their kubelets align one by one."""
    pod_scope = zones.take(zones.table.pod_scope)
    if (in_scope := among & pod_scope).any():
        yield in_scope, [Container("app", pod.demand.requests, pod.demand.limits)], "the pod"
    if (in_scope := among & ~pod_scope).any():
        yield in_scope, pod.demand.containers, "each container"


def _requests(pod: Pod, containers: Sequence[Container]) -> list[Amounts]:
    """A pod can be Guaranteed by its pod-level resources alone, with containers that request nothing."""
    requests = [_without_marker(container.requests) for container in containers]
    return [amounts for amounts in requests if amounts] or [_without_marker(pod.demand.requests)]


def _without_marker(requests: Amounts) -> Amounts:
    """No zone lists it, and upstream's formulas mark a pod down for such a resource."""
    return {resource: amount for resource, amount in requests.items() if resource != BIND_MARKER}


def _describe_span(needed: float, closest: bool) -> str:
    if needed == 0:
        return "no zone lists what the pod requests"
    if needed == np.inf:
        return "no set of zones has room"
    return f"zones needed: {needed:.0f}" + ("" if closest else ", not the closest ones")
