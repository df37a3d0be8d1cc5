"""The watcher as a service of its own."""

import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Final

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.aiohttp import make_aiohttp_handler

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.problems import Problems
from loadaware.base.serving import listening
from watcher.api import routes
from watcher.nodes import list_nodes
from watcher.poller import Watcher
from watcher.providers import make_provider
from watcher.settings import ProviderSettings

log = logging.getLogger(__name__)

_SECONDS_PER_NODE: Final = 0.1
_LONGEST_PAUSE: Final = 60.0


async def serve_watcher(
    settings: ProviderSettings,
    *,
    listen: tuple[str, int],
    poll_interval: float,
    stale_after: float,
    kubeconfig: Path | None = None,
    join_nodes: bool = False,
) -> None:
    """Serve until cancelled. Raises KubeError or OSError if it cannot start.

    Series are joined to the cluster's nodes with `join_nodes` or metrics-server; otherwise they keep their names.
    """
    async with AsyncExitStack() as stack:
        kube = None
        if join_nodes or settings.type == "KubernetesMetricsServer":
            kube = await KubeApi.connect(kubeconfig)
            stack.push_async_callback(kube.close)
        watcher = Watcher(make_provider(settings, kube), poll_interval=poll_interval, stale_after=stale_after)
        stack.push_async_callback(watcher.close)
        port = await stack.enter_async_context(listening(_application(watcher), *listen, trusted_prefix=None))
        log.info("serving metrics from %s on http://%s:%d/watcher", settings.type, listen[0], port)
        async with asyncio.TaskGroup() as tasks:
            node_faults: list[Finding] = []
            if kube:
                # The first poll waits for the nodes, so that no series is served under another name.
                await _share_nodes(kube, watcher, node_faults)
                tasks.create_task(_follow_nodes(kube, watcher, poll_interval, node_faults), name="nodes")
            tasks.create_task(Problems(lambda: [*watcher.findings(), *node_faults]).run(), name="problems")
            tasks.create_task(watcher.run(), name="watcher")


def _application(watcher: Watcher) -> web.Application:
    registry = CollectorRegistry()
    registry.register(watcher.collector)
    ProcessCollector(registry=registry)

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        return await alive(request) if watcher.polled.is_set() else web.Response(status=503, text="not polled yet\n")

    app = web.Application()
    app.add_routes(routes(watcher))
    app.add_routes(
        [web.get("/metrics", make_aiohttp_handler(registry)), web.get("/healthz", alive), web.get("/readyz", ready)]
    )
    return app


async def _follow_nodes(kube: KubeApi, watcher: Watcher, poll_interval: float, faults: list[Finding]) -> None:
    """List the nodes for every poll, so that a new one is not kept waiting; less often where the list is long."""
    while True:
        await asyncio.sleep(max(poll_interval, min(len(watcher.snapshot.names) * _SECONDS_PER_NODE, _LONGEST_PAUSE)))
        await _share_nodes(kube, watcher, faults)


async def _share_nodes(kube: KubeApi, watcher: Watcher, faults: list[Finding]) -> None:
    try:
        watcher.set_nodes(await list_nodes(kube))
        faults.clear()
    except KubeError as error:
        faults[:] = [Finding("watch", False, f"cannot list nodes, so the join is out of date: {error}")]
