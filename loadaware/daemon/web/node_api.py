"""`/api/v1/nodes/NAME/explain` and `/api/v1/pods`: what runs where, and what it uses."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Final, NamedTuple

import msgspec
from aiohttp import web

from loadaware.base.http import json_reply
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import batches
from loadaware.base.throttle import Throttle
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.usage import Usage
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.job import Job
from loadaware.daemon.web.forward import on_leader
from loadaware.daemon.web.node_account import node_account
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


class _Measured(NamedTuple):
    at: float
    usage: dict[str, Usage]
    notes: list[str]


class NodeApi(Job):
    def __init__(
        self, cluster: Cluster, pools: Pools, meter: PodMeter, leadership: Leadership, report: Callable[[], Report]
    ) -> None:
        self._cluster, self._pools, self._meter = cluster, pools, meter
        self._leadership, self._report = leadership, report
        self._measured: OrderedDict[str, _Measured] = OrderedDict()
        self._one_query = asyncio.Lock()
        self._account_throttle, self._search_throttle = Throttle(), Throttle()

    def routes(self) -> Iterable[web.RouteDef]:
        return [
            web.get("/api/v1/nodes/{name}/explain", on_leader(self._leadership, self._explain)),
            web.get("/api/v1/pods", self._search),
        ]

    async def _explain(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        measured = await self._measure(name) if name in self._cluster.nodes else None
        async with self._account_throttle:
            if measured is None or name not in self._cluster.nodes:
                raise web.HTTPNotFound(text=f"there is no node named {name[:253]}\n")
            return json_reply(node_account(self._cluster, self._pools, self._report(), name, *measured[1:]))

    async def _measure(self, name: str) -> _Measured:
        cluster, now = self._cluster, self._cluster.clock()
        if (kept := self._measured.pop(name, None)) is None or not 0 <= now - kept.at < _KEEP_SECONDS:
            pods = [pod for pod in cluster.pods_on.get(cluster.rows.index[name], {}).values() if pod.started_at]
            try:
                async with asyncio.timeout(_MEASURE_SECONDS), self._one_query:
                    usage = await self._meter.measure(pods, now, cluster.load.signals[CPU].smoothing) if pods else {}
                kept = _Measured(now, usage, ["No source has these pods' use."] * bool(pods and not usage))
            except (SourceError, TimeoutError) as error:
                kept = _Measured(now, {}, [f"Cannot tell what the pods use: {str(error) or 'the source is too slow'}."])
        self._measured[name] = kept
        if len(self._measured) > _MOST_KEPT:
            self._measured.popitem(last=False)
        return kept

    async def _search(self, request: web.Request) -> web.Response:
        text, found = request.query.get("search", ""), list[FoundPod]()
        async with self._search_throttle:
            async for pods in batches(list(self._cluster.pods.values())):
                found += (FoundPod(pod.key, pod.node_name or None, pod.phase) for pod in pods if text in pod.key)
                if len(found) > _MOST_FOUND:
                    break
        return json_reply({"pods": found[:_MOST_FOUND], "more": len(found) > _MOST_FOUND})
