"""`/api/v1/nodes` and `/api/v1/pods`: how loaded each node is, what runs there, and what it uses."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Final

import msgspec
from aiohttp import web
from cachetools import TTLCache

from loadaware.base.http import json_reply
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import batches, paced
from loadaware.base.throttle import Throttle, encode_in_slices
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.usage import Usage
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.job import Job
from loadaware.daemon.web.forward import on_leader
from loadaware.daemon.web.node_account import node_account
from loadaware.daemon.web.nodes import NodeRow, node_columns, node_detail
from loadaware.eviction.report import Report
from loadaware.usage.meter import PodMeter
from watcher.providers import SourceError
from watcher.snapshot import CPU

# An open page asks every few seconds, and the source has nothing new that often.
_KEEP_SECONDS: Final = 15.0
_MOST_KEPT: Final = 32
_MEASURE_SECONDS: Final = 4.0
_MOST_FOUND: Final = 50


class FoundPod(msgspec.Struct):
    pod: str
    node: str | None
    phase: str


# The use of a node's pods, and notes on what is missing.
_Measured = tuple[dict[str, Usage], list[str]]


class NodeApi(Job):
    def __init__(
        self, cluster: Cluster, pools: Pools, meter: PodMeter, leadership: Leadership, report: Callable[[], Report]
    ) -> None:
        self._cluster, self._pools, self._meter = cluster, pools, meter
        self._leadership, self._report = leadership, report
        self._measured: TTLCache[str, _Measured] = TTLCache(_MOST_KEPT, _KEEP_SECONDS)
        self._one_query = asyncio.Lock()
        self._nodes_throttle, self._account_throttle, self._search_throttle = Throttle(), Throttle(), Throttle()

    def routes(self) -> Iterable[web.RouteDef]:
        return [
            web.get("/api/v1/nodes", self._nodes),
            web.get("/api/v1/nodes/{name}", self._node),
            web.get("/api/v1/nodes/{name}/explain", on_leader(self._leadership, self._explain)),
            web.get("/api/v1/pods", self._search),
        ]

    async def _nodes(self, _: web.Request) -> web.Response:
        async with self._nodes_throttle:
            columns = [column async for column in paced(node_columns(self._pools, Nodes.all(self._cluster)))]
            return json_reply({"nodes": await encode_in_slices(map(NodeRow, *columns))})

    async def _node(self, request: web.Request) -> web.Response:
        async with self._nodes_throttle:
            return json_reply(node_detail(self._cluster, self._pools, self._node_name(request)))

    async def _explain(self, request: web.Request) -> web.Response:
        name = self._node_name(request)
        if (measured := self._measured.get(name)) is None:
            measured = self._measured[name] = await self._measure(name)
        async with self._account_throttle:
            # The node may have gone in the meantime.
            name = self._node_name(request)
            return json_reply(node_account(self._cluster, self._pools, self._report(), name, *measured))

    def _node_name(self, request: web.Request) -> str:
        if (name := request.match_info["name"]) not in self._cluster.nodes:
            raise web.HTTPNotFound(text=f"there is no node named {name[:253]}\n")
        return name

    async def _measure(self, name: str) -> _Measured:
        cluster = self._cluster
        pods = [pod for pod in cluster.pods_on_node(name) if pod.started_at]
        if not pods:
            return {}, []
        try:
            async with asyncio.timeout(_MEASURE_SECONDS), self._one_query:
                usage = await self._meter.measure(pods, cluster.clock(), cluster.load.signals[CPU].smoothing)
        except (SourceError, TimeoutError) as error:
            return {}, [f"Cannot tell what the pods use: {str(error) or 'the source is too slow'}."]
        return usage, [] if usage else ["No source has these pods' use."]

    async def _search(self, request: web.Request) -> web.Response:
        text, found = request.query.get("search", ""), list[FoundPod]()
        async with self._search_throttle:
            async for pods in batches(list(self._cluster.pods.values())):
                found += (FoundPod(pod.key, pod.node_name or None, pod.phase) for pod in pods if text in pod.key)
                if len(found) > _MOST_FOUND:
                    break
        return json_reply({"pods": found[:_MOST_FOUND], "more": len(found) > _MOST_FOUND})
