"""Node metrics from metrics-server, through the Kubernetes API."""

import math
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Final

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.quantity import parse_quantity
from loadaware.base.pacing import paced
from loadaware.base.settings import parse_duration
from watcher.join import NodeIdentity
from watcher.providers.base import Answer, Provider, Reading, Request, Series, SourceError, decode
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

_PATH: Final = "/apis/metrics.k8s.io/v1beta1/nodes"
# Each node's CPU is a rate over about the same window, so the first few nodes speak for all.
_WINDOWS_READ: Final = 15
_RBAC: Final = "Grant get and list on nodes, in both the core group and metrics.k8s.io."
_FIXES: Final = {
    0: "Check that the Kubernetes API server can be reached.",
    401: "Check the kubeconfig or the service account's token.",
    403: _RBAC,
    404: "Install metrics-server, or name another source, such as --prometheus URL.",
}


class _Metadata(msgspec.Struct, gc=False):
    name: str


class _NodeMetrics(msgspec.Struct, gc=False):
    metadata: _Metadata
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    window: str = ""
    usage: dict[str, str] | None = None


class _List(msgspec.Struct):
    items: list[msgspec.Raw] | None


def _share(usage: str, capacity: float) -> float:
    """NaN, which is dropped and counted, when either number is unusable."""
    try:
        return float(parse_quantity(usage)) / capacity
    except (ValueError, ZeroDivisionError):
        return math.nan


class MetricsServerProvider(Provider):
    name = "KubernetesMetricsServer"
    signals = (CPU, MEMORY)
    has_history = False

    def __init__(self, settings: ProviderSettings, kube: KubeApi) -> None:
        self._settings = settings
        self._kube = kube

    async def read(self, request: Request) -> Reading:
        try:
            body, date = await self._kube.get_dated(
                _PATH, timeout=min(request.timeout, self._settings.timeout), max_bytes=self._settings.max_reply_bytes
            )
        except KubeError as error:
            raise SourceError(
                f"metrics-server: {error}",
                check="auth" if error.status in (401, 403) else "source",
                fix=_FIXES.get(error.status, "Check metrics-server's pods and the APIService v1beta1.metrics.k8s.io."),
                status=error.status,
                transient=error.status in (0, 429) or error.status >= 500,
                retry_after=error.retry_after,
            ) from None

        items, nodes = decode(body, _List).items or [], request.nodes or {}
        # Use comes in cores and bytes, and a share needs the node's capacity.
        if items and request.nodes is None:
            raise SourceError("the nodes cannot be listed, so their capacities are unknown", check="auth", fix=_RBAC)
        cpu, memory, smoothing = [], [], 0.0
        async for raw in paced(items):
            item = decode(raw, _NodeMetrics)
            name, usage = item.metadata.name, item.usage or {}
            node = nodes.get(name) or NodeIdentity(name)
            times = [item.timestamp.timestamp() if item.timestamp else math.nan]
            cpu.append(Series((name,), times, [_share(usage.get("cpu", ""), node.cpu_capacity / 1000)]))
            memory.append(Series((name,), times, [_share(usage.get("memory", ""), node.memory_capacity)]))
            if len(cpu) <= _WINDOWS_READ:
                with suppress(ValueError):
                    smoothing = max(smoothing, parse_duration(item.window))
        return Reading({CPU: Answer(cpu, _PATH, smoothing), MEMORY: Answer(memory, _PATH)}, date)
