"""Reads a recording from cAdvisor's and kube-state-metrics' series, one bounded query at a time."""

from collections import defaultdict
from collections.abc import Callable
from typing import Final

import numpy as np
import stamina

from loadaware.arrays import FloatArray, IntArray
from loadaware.cluster.records import Owner, workload_of
from loadaware.config.errors import ConfigError
from loadaware.replay.recording import PodKey, Recording, Shape
from watcher.providers import promql
from watcher.providers.base import SourceError
from watcher.providers.prometheus_api import LabelledSeries, PrometheusClient
from watcher.snapshot import CPU, MEMORY

# What one query may give back, and the longest time that it may read.
MOST_POINTS: Final = 200_000
_LONGEST_SECONDS: Final = 6 * 3600
# How far back Prometheus looks for a series' newest sample.
_LOOKBACK: Final = 300
_TIMEOUT_SECONDS: Final = 120

# Without the matchers a pod's own cgroup doubles its use; without the max, so does a kubelet that two jobs scrape.
_CONTAINERS: Final = '{image!="",container!="",container!="POD"}'
_PER_POD: Final = "sum by (namespace, pod) (max by (namespace, pod, container) ({}))"
_SOURCES: Final = {
    "container_cpu_usage_seconds_total": "the kubelets' /metrics/cadvisor",
    "container_memory_working_set_bytes": "the kubelets' /metrics/cadvisor",
    "kube_pod_info": "kube-state-metrics",
    "kube_pod_owner": "kube-state-metrics",
    "kube_pod_container_resource_requests": "kube-state-metrics, version 2 or later",
    "kube_node_status_allocatable": "kube-state-metrics, version 2 or later",
}


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, SourceError) and error.transient


class Recorder:
    """A pod counts in a step if it exists, unfinished, at the step's end."""

    def __init__(self, client: PrometheusClient, step_seconds: int, node_regex: str = ".+") -> None:
        self._client = client
        self._step = step_seconds
        self._on_nodes = f'node!="",node=~{promql.quote(node_regex)}'

    async def record(self, steps: int, advance: Callable[[int], None] = lambda steps: None) -> Recording:
        """The last `steps` whole steps by the server's clock."""
        end = int(await self._client.now()) // self._step * self._step
        recording = Recording(end - steps * self._step, self._step, steps)
        await self._check_sources(end)
        first = 0
        while first < steps:
            count = await self._steps_that_fit(recording, first)
            await self._read(recording, first, count)
            first += count
            advance(count)
        return recording

    async def _check_sources(self, at: int) -> None:
        for name, source in _SOURCES.items():
            # Recent enough to be cheap, and long enough to bridge a restart.
            if not await self._query(f"count(last_over_time({name}[{self._step + 3 * _LOOKBACK}s]))", at):
                raise ConfigError(f"Prometheus has no recent {name} series; it must scrape {source}")

    async def _steps_that_fit(self, recording: Recording, first: int) -> int:
        count = min(recording.steps - first, max(_LONGEST_SECONDS // self._step, 1))
        start, end = self._ends_of(recording, first, count)
        pods = await self._query(f"count(kube_pod_info{{{self._on_nodes}}})", end, start)
        most_pods = max((series.values.max() for series in pods), default=1)
        return int(np.clip(MOST_POINTS // most_pods, 1, count))

    async def _read(self, recording: Recording, first: int, count: int) -> None:
        start, end = self._ends_of(recording, first, count)
        sizes = (
            f'max by (node, resource) (kube_node_status_allocatable{{{self._on_nodes},resource=~"cpu|memory|pods"}})'
        )
        for series in await self._query(sizes, end, start):
            steps, values = self._by_step(recording, series)
            if len(steps):
                recording.add_node(series.labels["node"], series.labels["resource"], steps, float(values.max()))

        shape_of = await self._shapes(end, f"[{end - start + _LOOKBACK}s]")
        # Of two pods with one name, the one that was scraped last.
        unfinished = (
            f"group by (namespace, pod, uid, node) (topk by (namespace, pod) (1, "
            f"timestamp(kube_pod_info{{{self._on_nodes}}}))) "
            'unless on (namespace, pod, uid) (kube_pod_status_phase{phase=~"Succeeded|Failed"} == 1)'
        )
        uses = {
            CPU: f"rate(container_cpu_usage_seconds_total{_CONTAINERS}[{self._step}s])",
            MEMORY: f"avg_over_time(container_memory_working_set_bytes{_CONTAINERS}[{self._step}s])",
        }
        for resource, use in uses.items():
            query = f"{_PER_POD.format(use)} * on (namespace, pod) group_left (uid, node) ({unfinished})"
            for series in await self._query(query, end, start):
                steps, values = self._by_step(recording, series)
                if len(steps):
                    pod = PodKey(*_labels(series, "namespace", "pod", "uid", "node"))
                    recording.add_use(pod, shape_of(pod), resource, steps, values)

    async def _shapes(self, at: int, span: str) -> Callable[[PodKey], Shape]:
        amounts: dict[tuple[str, ...], float] = defaultdict(float)
        for kind in ("requests", "limits"):
            latest = f'last_over_time(kube_pod_container_resource_{kind}{{resource=~"cpu|memory"}}{span})'
            query = (
                f"sum by (namespace, pod, uid, resource) (max by (namespace, pod, uid, resource, container) ({latest}))"
            )
            for series in await self._query(query, at):
                amounts[kind, *_labels(series, "namespace", "pod", "uid", "resource")] = float(series.values[0])
        owners = await self._owners("kube_pod_owner", "pod", at, span)
        replica_sets = await self._owners("kube_replicaset_owner", "replicaset", at, span)

        def shape_of(pod: PodKey) -> Shape:
            owner, labels = owners.get((pod.namespace, pod.name)), {}
            parent = replica_sets.get((pod.namespace, owner.name)) if owner else None
            if owner and parent and parent.kind == "Deployment":
                labels["pod-template-hash"] = owner.name.removeprefix(f"{parent.name}-")
            sizes = (amounts.get((k, *pod[:3], r), 0.0) for k in ("requests", "limits") for r in (CPU, MEMORY))
            return Shape(workload_of(pod.namespace, pod.name, owner, labels), *sizes)

        return shape_of

    async def _owners(self, metric: str, label: str, at: int, span: str) -> dict[tuple[str, ...], Owner]:
        controlled = f'last_over_time({metric}{{owner_is_controller="true"}}{span})'
        found = await self._query(f"group by (namespace, {label}, owner_kind, owner_name) ({controlled})", at)
        return {
            _labels(each, "namespace", label): Owner(*_labels(each, "owner_kind", "owner_name", "uid"))
            for each in found
        }

    @stamina.retry(on=_is_transient, attempts=4, timeout=None, wait_initial=0.5)
    async def _query(self, query: str, end: int, start: int | None = None) -> list[LabelledSeries]:
        query = self._client.in_cluster(query)
        if start is None:
            return (await self._client.query(query, time=end, timeout=_TIMEOUT_SECONDS)).series
        return (await self._client.query_range(query, start, end, self._step, timeout=_TIMEOUT_SECONDS)).series

    def _ends_of(self, recording: Recording, first: int, count: int) -> tuple[int, int]:
        """When the first and the last of these steps end."""
        return recording.start + (first + 1) * self._step, recording.start + (first + count) * self._step

    def _by_step(self, recording: Recording, series: LabelledSeries) -> tuple[IntArray, FloatArray]:
        steps = np.rint((series.times - recording.start) / self._step).astype(np.intp) - 1
        usable = np.isfinite(series.values) & (series.values >= 0) & (steps >= 0) & (steps < recording.steps)
        return steps[usable], series.values[usable]


def _labels(series: LabelledSeries, *names: str) -> tuple[str, ...]:
    return tuple(series.labels.get(name, "") for name in names)
