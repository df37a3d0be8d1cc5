"""The NodeScore resource as it is on the wire."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Final

import msgspec

from loadaware.core.cluster import wire
from watcher.snapshot import CPU, MEMORY

API_VERSION: Final = "serverless.pingcap.com/v1alpha1"
NODE_SELECTOR: Final = "loadaware.io/node-selector"
PROFILE: Final = "loadaware.io/profile"


def collection_path(namespace: str) -> str:
    return f"/apis/{API_VERSION}/namespaces/{namespace}/nodescores"


class ResourceSpec(wire.Wire):
    weight: Annotated[int, msgspec.Meta(ge=1)]
    evict_threshold: float


class NodeScoreSpec(wire.Wire):
    cpu: ResourceSpec | None = None
    mem: ResourceSpec | None = None


def spec_with(thresholds: Mapping[str, float]) -> NodeScoreSpec:
    return NodeScoreSpec(ResourceSpec(1, thresholds[CPU]), ResourceSpec(1, thresholds[MEMORY]))


class NeedEvict(msgspec.Struct):
    cpu: dict[str, float] = {}
    mem: dict[str, float] = {}


class NodeScoreStatus(msgspec.Struct, rename="camel"):
    resource_node_score: dict[str, int] = {}
    scheduler_node_score: dict[str, int] = {}
    node_need_evict: NeedEvict = msgspec.field(default_factory=NeedEvict)
    # Unset when no node is listed.
    update_time: datetime | msgspec.UnsetType = msgspec.UNSET


class NodeScoreObject(wire.Object):
    spec: NodeScoreSpec = msgspec.field(default_factory=NodeScoreSpec)
    status: NodeScoreStatus = msgspec.field(default_factory=NodeScoreStatus)
