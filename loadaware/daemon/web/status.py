"""The status page at `/`, and the route that feeds its summary and heat map."""

import asyncio
from collections.abc import Callable, Iterable
from importlib.metadata import version
from importlib.resources import files
from pathlib import PurePath
from typing import Final

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from loadaware.base.findings import Finding
from loadaware.base.http import json_reply
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import paced
from loadaware.base.throttle import Throttle
from loadaware.core.cluster.hot import HYSTERESIS
from loadaware.core.cluster.placeholder import placeholders
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.extender.service import Extender
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.web.nodes import NodeRow, node_columns
from loadaware.eviction.report import as_in_node_score
from watcher.snapshot import CPU, MEMORY

_TYPES: Final = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS: Final = {
    # Trusted types make the browser refuse any string as markup, so a slip in our own script cannot let one in.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_ZONE: Final = "topology.kubernetes.io/zone"
_FIELDS: Final = [field.encode_name for field in msgspec.structs.fields(NodeRow)]


class StatusPage(Job):
    def __init__(
        self,
        live: LiveConfig,
        placer: Placer,
        pools: Pools,
        sync: ClusterSync,
        extender: Extender,
        leadership: Leadership,
        source: str,
        findings: Callable[[], list[Finding]],
    ) -> None:
        self._live, self._placer, self._pools = live, placer, pools
        self._sync, self._extender, self._leadership = sync, extender, leadership
        self._source, self._all_findings, self._cluster = source, findings, placer.cluster
        self._throttle = Throttle()
        self._version = version("loadaware")

    def routes(self) -> Iterable[web.RouteDef]:
        for file in (files(__package__) / "static").iterdir():
            if content_type := _TYPES.get(PurePath(file.name).suffix):
                path = "/" if file.name == "index.html" else f"/static/{file.name}"
                yield web.get(path, _serving(file.read_bytes(), content_type))
        yield web.get("/api/v1/status", self._status)

    async def _status(self, _: web.Request) -> web.Response:
        """Nodes come as one list for each field, which is a third of the size of a list of objects."""
        async with self._throttle:
            summary = self._summary(Nodes.all(self._cluster))
            await asyncio.sleep(0)
            nodes = Nodes.all(self._cluster)
            records = list(map(self._cluster.nodes.__getitem__, nodes.names()))
            columns = [
                msgspec.Raw(msgspec.json.encode(column)) async for column in paced(node_columns(self._pools, nodes))
            ]
            zones = [node.labels.get(_ZONE, "") async for node in paced(records)]
            return json_reply(summary | {"nodes": dict(zip(_FIELDS, columns, strict=True)) | {"zone": zones}})

    def _summary(self, nodes: Nodes) -> dict[str, object]:
        return {
            "time": nodes.now,
            "version": self._version,
            "ready": self._sync.ready,
            "leader": self._leadership.holds_lease if self._live.settings.leader_election.enabled else None,
            "shadow": self._live.settings.extender.shadow,
            "source": self._source,
            "profiles": [profile.name for profile in self._placer.profiles.values()],
            "lastCalledAt": self._extender.last_called_at or None,
            "pods": len(self._cluster.pods) - len(placeholders(self._cluster)),
            "holds": len(self._cluster.holds),
            "cpu": _totals(nodes, CPU),
            "mem": _totals(nodes, MEMORY),
            "thresholds": {name: as_in_node_score(pool.thresholds) for name, pool in self._pools.current.items()},
            "hysteresis": HYSTERESIS,
            "observing": self._live.settings.observe.enabled,
            "findings": self._all_findings(),
        }


def _totals(nodes: Nodes, resource: str) -> dict[str, float] | None:
    """Over the nodes with fresh data, so that use and requests are shares of the same machines."""
    fresh = nodes.subset(nodes.fresh())
    if not (allocatable := float(fresh.allocatable(resource).sum())):
        return None
    used = fresh.reported(resource) * fresh.capacity(resource)
    return {"used": float(used.sum()) / allocatable, "requested": float(fresh.requested(resource).sum()) / allocatable}


def _serving(body: bytes, content_type: str) -> Handler:
    async def serve(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return serve
