"""Probes, `/api/v1/nodes` and `/api/v1/explain`."""

import asyncio
from collections.abc import Iterable
from time import perf_counter
from typing import Final

import msgspec
from aiohttp import web

from loadaware.arrays import share
from loadaware.cluster import wire
from loadaware.cluster.records import pod_record
from loadaware.cluster.view import Nodes
from loadaware.runtime import Runtime, Service
from loadaware.scoring.explain import explain, or_null
from loadaware.web.http import bad_request_on_error, json_reply, read_body
from watcher import api as watcher_api
from watcher.snapshot import CPU, MEMORY

MAX_POD_BYTES: Final = 2 * 2**20
_MOST_WAITING: Final = 8
# After each costly reply its route rests this many times as long, so it takes at most a tenth of the event loop.
_REST_FACTOR: Final = 9


class NodeRow(msgspec.Struct, rename="camel", gc=False):
    """Use is a share of capacity, requests and holds are shares of allocatable."""

    name: str
    state: str
    cpu: float | None
    mem: float | None
    sample_age: float | None
    cpu_requested: float | None
    mem_requested: float | None
    cpu_held: float | None
    mem_held: float | None
    pods: int
    # From the NodeScore objects that cover the node: "cpu", "mem" or both.
    need_evict: list[str]


class _ExplainRequest(msgspec.Struct):
    pod: wire.PodObject
    # To ask a profile other than that of the pod's scheduler name.
    profile: str | None = None


class Throttle:
    """For replies over all nodes: one at a time, with rests between, so that they cannot stall scheduling."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._rest_until = self._started = 0.0

    async def __aenter__(self) -> None:
        if self._waiting >= _MOST_WAITING:
            raise web.HTTPTooManyRequests(text="too many requests at once; try again\n", headers={"Retry-After": "1"})
        self._waiting += 1
        try:
            async with self._turn:
                await asyncio.sleep(self._rest_until - perf_counter())
        finally:
            self._waiting -= 1
        self._started = perf_counter()

    async def __aexit__(self, *_: object) -> None:
        """The body must not await, or the next caller would start before it ends."""
        now = perf_counter()
        self._rest_until = now + (now - self._started) * _REST_FACTOR


class Api(Service):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._throttle = Throttle()

    def routes(self) -> Iterable[web.RouteDef]:
        return [
            web.get("/healthz", self._healthz),
            web.get("/readyz", self._readyz),
            web.get("/api/v1/nodes", self._nodes),
            web.post("/api/v1/explain", self._explain),
            *watcher_api.routes(self.runtime.watcher),
        ]

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        runtime = self.runtime
        waiting = [
            f"waiting for the list of {name}: {store.problem or 'in progress'}\n"
            for name, store in (("nodes", runtime.node_store), ("pods", runtime.pod_store))
            if not store.synced
        ]
        if not runtime.ready:
            return web.Response(status=503, text="".join(waiting) or "waiting for the first poll\n")
        return web.Response(text="ok\n")

    async def _nodes(self, _: web.Request) -> web.Response:
        async with self._throttle:
            return json_reply({"nodes": node_rows(self.runtime)})

    async def _explain(self, request: web.Request) -> web.Response:
        placer = self.runtime.placer
        body = await read_body(request, MAX_POD_BYTES)
        with bad_request_on_error():
            asked = msgspec.json.decode(body, type=_ExplainRequest)
            pod = pod_record(asked.pod)
        async with self._throttle:
            profile = placer.profile_named(asked.profile) if asked.profile else placer.profile_for(pod)
            if profile is None:
                names = ", ".join(each.name for each in placer.profiles.values())
                raise web.HTTPNotFound(
                    text=f"no profile serves {asked.profile or pod.scheduler_name}; there are: {names}\n"
                )
            return json_reply(explain(placer, profile, pod))


def node_rows(runtime: Runtime) -> list[NodeRow]:
    nodes = Nodes.all(runtime.cluster)
    names = nodes.names()
    flags: dict[str, set[str]] = {}
    for pool in runtime.pools.current.values():
        for resource, flagged in pool.flagged.items():
            for name in flagged:
                flags.setdefault(name, set()).add("cpu" if resource == CPU else "mem")
    return list(
        map(
            NodeRow,
            names,
            nodes.states(),
            *(or_null(nodes.reported(resource)) for resource in (CPU, MEMORY)),
            or_null(nodes.sample_age(), 1),
            *(or_null(share(nodes.requested(resource), nodes.allocatable(resource)), 4) for resource in (CPU, MEMORY)),
            *(or_null(share(nodes.held(resource), nodes.allocatable(resource)), 4) for resource in (CPU, MEMORY)),
            nodes.pod_count().astype(int).tolist(),
            (sorted(flags.get(name, ())) for name in names),
        )
    )
