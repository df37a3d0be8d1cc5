"""Probes, `/api/v1/nodes` and `/api/v1/explain`."""

from collections.abc import Iterable

import msgspec
from aiohttp import web

from loadaware.base.http import bad_request_on_error, json_reply
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import paced
from loadaware.base.throttle import Throttle, encode_in_slices
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod, pod_record
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.core.scoring.explain import explain
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.profile import Profile
from loadaware.daemon.job import Job
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.web.forward import on_leader
from loadaware.daemon.web.nodes import NodeRow, node_columns, node_detail
from watcher import api as watcher_api
from watcher.poller import Watcher


class _ExplainRequest(msgspec.Struct):
    pod: wire.PodObject
    # To ask a profile other than that of the pod's scheduler name.
    profile: str | None = None


def profile_asked(placer: Placer, name: str | None, pod: Pod) -> Profile:
    """The one that a request names, else that of the pod's scheduler name."""
    if pod.incomplete:
        raise web.HTTPUnprocessableEntity(text=f"the pod would be left to kube-scheduler alone: {pod.incomplete}\n")
    profile = placer.profile_named(name) if name else placer.profile_for(pod)
    if profile is None:
        names = ", ".join(known.name for known in placer.profiles.values())
        raise web.HTTPNotFound(text=f"no profile serves {(name or pod.scheduler_name)[:253]}; there are: {names}\n")
    return profile


class Api(Job):
    def __init__(
        self, placer: Placer, pools: Pools, sync: ClusterSync, leadership: Leadership, watcher: Watcher
    ) -> None:
        self._placer, self._pools, self._sync = placer, pools, sync
        self._leadership, self._watcher, self._cluster = leadership, watcher, placer.cluster
        self._throttle = Throttle()

    def routes(self) -> Iterable[web.RouteDef]:
        return [
            web.get("/healthz", self._healthz),
            web.get("/readyz", self._readyz),
            web.get("/api/v1/nodes", self._nodes),
            web.get("/api/v1/nodes/{name}", self._node),
            web.post("/api/v1/explain", on_leader(self._leadership, self._explain)),
            *watcher_api.routes(self._watcher),
        ]

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        waiting = [
            f"waiting for the list of {name}: {store.problem or 'in progress'}\n"
            for name, store in (("nodes", self._sync.nodes), ("pods", self._sync.pods))
            if not store.synced
        ]
        if not self._sync.ready:
            return web.Response(status=503, text="".join(waiting) or "waiting for the first poll\n")
        return web.Response(text="ok\n")

    async def _nodes(self, _: web.Request) -> web.Response:
        async with self._throttle:
            columns = [column async for column in paced(node_columns(self._pools, Nodes.all(self._cluster)))]
            return json_reply({"nodes": await encode_in_slices(map(NodeRow, *columns))})

    async def _node(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        async with self._throttle:
            if name not in self._cluster.nodes:
                raise web.HTTPNotFound(text=f"there is no node named {name[:253]}\n")
            return json_reply(node_detail(self._cluster, self._pools, name))

    async def _explain(self, request: web.Request) -> web.Response:
        placer = self._placer
        async with self._throttle:
            with bad_request_on_error():
                asked = decode(await request.read(), _ExplainRequest)
                pod = pod_record(asked.pod)
            profile = profile_asked(placer, asked.profile, pod)
            explanation = await explain(placer, profile, pod)
            return json_reply(msgspec.structs.replace(explanation, nodes=await encode_in_slices(explanation.nodes)))
