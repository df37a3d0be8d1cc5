"""The watcher as a service, in front of a fake metrics-server."""

import asyncio

import aiohttp

from tests.support.process import free_port
from tests.watcher.sources import FakeMetricsServer
from watcher.server import serve_watcher
from watcher.settings import ProviderSettings


async def test_the_first_poll_has_the_capacity_of_every_node(serve, stack, tmp_path):
    source, port = await serve(FakeMetricsServer()), free_port()
    for number in range(600):
        source.set(f"n{number}", 0.5)
    await (await source.connect(tmp_path)).close()
    options = {"poll_interval": 600, "stale_after": 900, "kubeconfig": tmp_path / "kubeconfig"}
    running = asyncio.create_task(serve_watcher(ProviderSettings(), listen=("127.0.0.1", port), **options))
    stack.push_async_callback(asyncio.wait, [running])
    stack.callback(running.cancel)
    session = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{port}"))
    async with asyncio.timeout(60):
        # It listens before it asks for anything.
        while not source.requests or (await session.get("/readyz")).status != 200:
            await asyncio.sleep(0.05)
    served = (await (await session.get("/watcher")).json())["data"]["NodeMetricsMap"]
    assert [node["metrics"][0]["value"] for node in served.values()] == [50] * 600
    assert sum(request.path == "/api/v1/nodes" for request in source.requests) == 2
