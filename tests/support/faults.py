"""A scene for fault tests, and a proxy that can throttle the real API server."""

import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress
from itertools import count

import aiohttp
import yaml
from aiohttp import web

from tests.support.objects import RESERVED, node, pod
from tests.support.process import free_port
from tests.support.waiting import wait_for

LOADS = {"cool": 0.1, "warm": 0.5, "hot": 0.95}
_numbers = count()


def three_nodes(control_plane, prometheus):
    control_plane.create_all([node(name, 64, "256Gi", pods=1000) for name in LOADS])
    for name, cpu in LOADS.items():
        prometheus.exporter.set(name, cpu / RESERVED["cpu"], 0.2)
    prometheus.wait_for_scrape()


def submit(control_plane, pods):
    """Creates small pods and returns their names."""
    created = control_plane.create_all([pod(f"p{next(_numbers)}", "10m", "1Mi") for _ in range(pods)])
    return [each["metadata"]["name"] for each in created]


def nodes_of(control_plane, names):
    """Waits until the pods are bound."""
    placements = wait_for(lambda: (found := control_plane.placements()).keys() >= set(names) and found, timeout=120)
    return {placements[name] for name in names}


def stored_scores(control_plane):
    return (control_plane.get("NodeScore", "default") or {}).get("status", {}).get("resourceNodeScore")


def wait_until_recovered(control_plane, exporter, daemon):
    """The daemon follows the nodes, the pods and the load again, writes what it sees, and steers."""
    name = f"late{next(_numbers)}"
    exporter.set(name, 0.7 / RESERVED["cpu"], 0.7 / RESERVED["memory"])
    control_plane.create(node(name, unschedulable=True))
    wait_for(lambda: (stored_scores(control_plane) or {}).get(name) == 30, what="a new node's score")
    wait_for(lambda: {each.value for each in daemon.samples() if each.name == "loadaware_watch_up"} == {1})
    before = daemon.metric("loadaware_placements_total", outcome="followed")
    assert nodes_of(control_plane, submit(control_plane, 1)) == {"cool"}
    wait_for(lambda: daemon.metric("loadaware_placements_total", outcome="followed") > before)
    wait_for(lambda: daemon.metric("loadaware_pods") == len(control_plane.list("Pod")))
    wait_for(lambda: daemon.metric("loadaware_unbound_decisions") == 0)
    assert "Traceback" not in daemon.log()


class Throttler:
    """Forwards to the API server. While `refusing`, it cuts open watches and answers 429."""

    def __init__(self, control_plane):
        self.refusing = False
        self._control_plane = control_plane
        self._port = free_port()
        self.kubeconfig = control_plane.directory / f"throttled-{self._port}.kubeconfig"
        content = yaml.safe_load(control_plane.kubeconfig.read_text())
        content["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self._port}"}
        self.kubeconfig.write_text(yaml.safe_dump(content))

    async def _forward(self, request):
        if self.refusing:
            return web.json_response({"message": "slow down"}, status=429, headers={"Retry-After": "1"})
        headers = {"Authorization": f"Bearer {self._control_plane.token}", "Content-Type": request.content_type}
        tls = ssl.create_default_context(cafile=self._control_plane.ca_file)
        url = self._control_plane.url + request.raw_path
        body = await request.read()
        async with (
            aiohttp.ClientSession() as session,
            session.request(request.method, url, data=body, headers=headers, ssl=tls) as reply,
        ):
            response = web.StreamResponse(status=reply.status)
            await response.prepare(request)
            while not reply.content.at_eof() and not (self.refusing and "watch" in request.query):
                with suppress(TimeoutError):
                    await response.write(await asyncio.wait_for(reply.content.readany(), 0.1))
            return response

    @contextmanager
    def running(self):
        stop = threading.Event()

        async def serve():
            runner = web.ServerRunner(web.Server(self._forward, handler_cancellation=True), shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port).start()
            await asyncio.to_thread(stop.wait)
            await runner.cleanup()

        thread = threading.Thread(target=lambda: asyncio.run(serve()))
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()
