"""Our PreferNoSchedule taint on hot nodes, for schedulers that cannot call an extender."""

from typing import Any, Final
from urllib.parse import quote

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode_reply
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.paging import list_objects
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Node
from loadaware.eviction.protection import HOT_TAINT

_TIMEOUT: Final = 5.0


class _Spec(wire.Wire):
    # Kept as they came, with fields that we do not know.
    taints: list[dict[str, Any]] | None = None


class _Node(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def is_tainted(node: Node) -> bool:
    return any(taint.key == HOT_TAINT.key for taint in node.taints)


async def set_taint(kube: KubeApi, name: str, wanted: bool) -> None:
    """A patch replaces the whole list, so it fails with 409 if anyone has changed the node since we read it."""
    path = f"/api/v1/nodes/{quote(name, safe='')}"
    try:
        node = decode_reply(await kube.request("GET", path, timeout=_TIMEOUT), _Node, "a Node")
        before = node.spec.taints or []
        others = [taint for taint in before if taint.get("key") != HOT_TAINT.key]
        if (others != before) != wanted:
            taints = [*others, HOT_TAINT] if wanted else others
            patch = {"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}}
            await kube.request("PATCH", path, body=patch, content_type="application/merge-patch+json", timeout=_TIMEOUT)
    except KubeError as error:
        if error.status != 404:
            raise


async def tainted_nodes(kube: KubeApi) -> list[str]:
    return [
        node.metadata.name
        async for node in list_objects(kube, "/api/v1/nodes", _Node)
        if any(taint.get("key") == HOT_TAINT.key for taint in node.spec.taints or ())
    ]
