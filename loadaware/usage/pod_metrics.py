"""What pods use now, from metrics-server."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Final

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.quantity import parse_quantity
from loadaware.base.pacing import paced
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.usage import Usage
from watcher.snapshot import CPU, MEMORY

_TIMEOUT: Final = 10.0


class _ContainerMetrics(wire.Wire):
    usage: dict[str, str] = msgspec.field(default_factory=dict)


class _PodMetrics(wire.Object):
    timestamp: datetime | None = None
    containers: list[_ContainerMetrics] | None = None


class _List(wire.Wire):
    items: list[msgspec.Raw] | None = None


async def read_pod_metrics(kube: KubeApi, pods: Sequence[Pod], now: float, stale_after: float) -> dict[str, Usage]:
    """By "namespace/name", for those with a fresh and readable sample. Raises KubeError."""
    wanted = {pod.key async for pod in paced(pods)}
    found: dict[str, Usage] = {}
    # One namespace at a time, which keeps replies small.
    for namespace in sorted({pod.namespace async for pod in paced(pods)}):
        found |= {key: use async for key, use in _fresh_in(kube, namespace, now, stale_after) if key in wanted}
    return found


async def _fresh_in(kube: KubeApi, namespace: str, now: float, stale_after: float) -> AsyncIterator[tuple[str, Usage]]:
    body = await kube.request("GET", f"/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}/pods", timeout=_TIMEOUT)
    try:
        listed = msgspec.json.decode(body, type=_List)
    except ValueError as error:
        raise KubeError(f"the reply is not a list of pod metrics: {error}") from None
    async for raw in paced(listed.items or ()):
        with suppress(ValueError, KeyError):
            item = msgspec.json.decode(raw, type=_PodMetrics)
            if item.containers and item.timestamp and abs(now - item.timestamp.timestamp()) <= stale_after:
                cores, size = (
                    float(sum(parse_quantity(container.usage[resource]) for container in item.containers))
                    for resource in (CPU, MEMORY)
                )
                yield f"{namespace}/{item.metadata.name}", Usage(cores * 1000, size)
