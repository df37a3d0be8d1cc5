"""Node metrics from metrics-server, through the Kubernetes API."""

import math
import time
from collections.abc import Mapping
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
from watcher.nodes import list_nodes
from watcher.providers.base import Answer, Provider, Reading, Request, Series, SourceError, decode
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

_PATH: Final = "/apis/metrics.k8s.io/v1beta1/nodes"
_RELIST_SECONDS: Final = 300.0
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
        self._listed: dict[str, NodeIdentity] = {}
        self._asked_for: set[str] = set()
        self._relist_at = 0.0

    async def read(self, request: Request) -> Reading:
        try:
            body, date = await self._kube.get_dated(
                _PATH, timeout=min(request.timeout, self._settings.timeout), max_bytes=self._settings.max_reply_bytes
            )
            items = [decode(raw, _NodeMetrics) async for raw in paced(decode(body, _List).items or ())]
            nodes = request.nodes if request.nodes is not None else await self._nodes({i.metadata.name for i in items})
        except KubeError as error:
            raise SourceError(
                f"metrics-server: {error}",
                check="auth" if error.status in (401, 403) else "source",
                fix=_FIXES.get(error.status, "Check metrics-server's pods and the APIService v1beta1.metrics.k8s.io."),
                status=error.status,
                transient=error.status in (0, 429) or error.status >= 500,
                retry_after=error.retry_after,
            ) from None

        cpu, memory = [], []
        async for item in paced(items):
            name, usage = item.metadata.name, item.usage or {}
            node = nodes.get(name) or NodeIdentity(name)
            times = [item.timestamp.timestamp() if item.timestamp else math.nan]
            cpu.append(Series((name,), times, [_share(usage.get("cpu", ""), node.cpu_capacity / 1000)]))
            memory.append(Series((name,), times, [_share(usage.get("memory", ""), node.memory_capacity)]))
        windows = []
        for item in items[:15]:
            with suppress(ValueError):
                windows.append(parse_duration(item.window))
        return Reading({CPU: Answer(cpu, _PATH, max(windows, default=0.0)), MEMORY: Answer(memory, _PATH)}, date)

    async def _nodes(self, names: set[str]) -> Mapping[str, NodeIdentity]:
        """Usage is absolute, so without a list of nodes from the caller we need one of our own for the capacities."""
        if names - self._asked_for or time.monotonic() >= self._relist_at:
            self._listed = {node.name: node for node in await list_nodes(self._kube)}
            self._asked_for, self._relist_at = names, time.monotonic() + _RELIST_SECONDS
        return self._listed
