"""The daemon's one reader of what pods use: from cAdvisor's series in Prometheus, else from metrics-server."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Final

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode_reply
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.quantity import parse_quantity
from loadaware.base.pacing import paced
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import Usage
from loadaware.usage import queries
from watcher.providers import SourceError
from watcher.providers.prometheus_api import PrometheusClient
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

# cAdvisor updates its counters about every 15 s, so a shorter rate is mostly noise.
_SHORTEST_RATE: Final = 60
_LONGEST_RATE: Final = 300
_METRICS_SERVER_TIMEOUT: Final = 10.0


class _ContainerMetrics(wire.Wire):
    usage: dict[str, str] = msgspec.field(default_factory=dict)


class _PodMetrics(wire.Object):
    timestamp: datetime | None = None
    containers: list[_ContainerMetrics] | None = None


class _List(wire.Wire):
    items: list[msgspec.Raw] | None = None


class PodMeter:
    def __init__(self, source: ProviderSettings, kube: KubeApi, stale_after: float) -> None:
        self._kube = kube
        self.stale_after = stale_after
        self.prometheus = PrometheusClient(source) if source.type == "Prometheus" else None

    async def measure(self, pods: Sequence[Pod], now: float, window: float = _LONGEST_RATE) -> dict[str, Usage]:
        """By "namespace/name", for those with a fresh sample. Raises SourceError.

        `now` is the API server's time, and `window` the seconds over which CPU should be averaged.
        """
        if self.prometheus and (found := await self._from_prometheus(self.prometheus, pods, window)):
            return found
        try:
            return await self.from_metrics_server(pods, now)
        except KubeError as error:
            first = f"Prometheus has no fresh {queries.CPU_SECONDS} for them, and " if self.prometheus and pods else ""
            raise SourceError(f"{first}metrics-server does not answer: {error}") from None

    async def from_metrics_server(self, pods: Sequence[Pod], now: float) -> dict[str, Usage]:
        """As `measure`, but raises KubeError."""
        wanted = {pod.key async for pod in paced(pods)}
        found: dict[str, Usage] = {}
        # One namespace at a time, which keeps replies small.
        for namespace in sorted({pod.namespace async for pod in paced(pods)}):
            found |= {key: use async for key, use in self._fresh_in(namespace, now) if key in wanted}
        return found

    async def close(self) -> None:
        if self.prometheus:
            await self.prometheus.close()

    async def _fresh_in(self, namespace: str, now: float) -> AsyncIterator[tuple[str, Usage]]:
        path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}/pods"
        body = await self._kube.request("GET", path, timeout=_METRICS_SERVER_TIMEOUT)
        async for raw in paced(decode_reply(body, _List, "a list of pod metrics").items or ()):
            with suppress(ValueError, KeyError):
                item = msgspec.json.decode(raw, type=_PodMetrics)
                if item.containers and item.timestamp and abs(now - item.timestamp.timestamp()) <= self.stale_after:
                    cores, size = (
                        float(sum(parse_quantity(container.usage[resource]) for container in item.containers))
                        for resource in (CPU, MEMORY)
                    )
                    yield f"{namespace}/{item.metadata.name}", Usage(cores * 1000, size)

    async def _from_prometheus(self, client: PrometheusClient, pods: Sequence[Pod], window: float) -> dict[str, Usage]:
        window = min(max(window, _SHORTEST_RATE), _LONGEST_RATE)

        async def ask(resource: str, matcher: str, seconds: float, *, latest: bool) -> dict[str, float]:
            fresh = f"timestamp({queries.SERIES[resource]}{{{matcher}}}) >= time() - {self.stale_after}"
            query = f"{queries.pod_use(resource, seconds, matcher, latest=latest)} and on (namespace, pod) {fresh}"
            found = (await client.query(client.in_cluster(query))).series
            usable = (series for series in found if 0 <= series.values[0] < math.inf)
            return {"/".join(queries.pod_of(series.labels)): series.values.item(0) for series in usable}

        cores, sizes = dict[str, float](), dict[str, float]()
        for matcher in queries.matchers_for("pod", (pod.name for pod in pods)):
            size, mean = (
                await ask(MEMORY, matcher, _LONGEST_RATE, latest=True),
                await ask(CPU, matcher, window, latest=False),
            )
            if size.keys() - mean.keys():
                # Samples that are further apart than the window still give a rate.
                mean = await ask(CPU, matcher, _LONGEST_RATE, latest=True) | mean
            cores |= mean
            sizes |= size
        keys = (pod.key for pod in pods if pod.key in cores or pod.key in sizes)
        return {key: Usage(cores.get(key, math.nan) * 1000, sizes.get(key, math.nan)) for key in keys}
