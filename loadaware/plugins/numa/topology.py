"""NodeResourceTopology objects: as they are on the wire, and as we keep them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster import wire
from loadaware.core.cluster.demand import parse_amounts
from loadaware.core.cluster.limits import MOST_RESOURCES, at_most

COLLECTION_PATH: Final = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
# ACPI's largest distance, which also stands for an unknown one.
FARTHEST: Final = 255
# The kubelet keeps a set of zones in 64 bits.
_MOST_ZONES: Final = 64
_ZONE_NAME: Final = re.compile(r"node-([0-9]{1,9})")
_POLICIES: Final = ("none", "best-effort", "restricted", "single-numa-node")
_OLD_POLICY: Final = re.compile(r"(SingleNUMANode|BestEffort|Restricted)(Pod|Container)Level")


class Attribute(wire.Wire):
    name: str = ""
    value: str = ""


class Cost(wire.Wire):
    name: str = ""
    value: int = FARTHEST


class ZoneResource(wire.Wire):
    name: str = ""
    available: str | int | float = 0


class Zone(wire.Wire):
    name: str = ""
    type: str = ""
    costs: list[Cost] | None = None
    resources: list[ZoneResource] | None = None


class TopologyObject(wire.Object):
    attributes: list[Attribute] | None = None
    topology_policies: list[str] | None = None
    zones: list[Zone] | None = None


class Manager(NamedTuple):
    """How the kubelet's topology manager is set up."""

    single_zone: bool
    pod_scope: bool
    most_zones: int


@dataclass(frozen=True, slots=True, eq=False)
class NumaLayout:
    """Arrays are over zones, in the order of their numbers."""

    manager: Manager
    # NaN where a zone does not list the resource.
    available: Mapping[str, FloatArray]
    costs: NDArray[np.uint8]
    fingerprint: str
    fingerprint_is_of_exclusive_pods: bool


def topology_of(raw: TopologyObject) -> NumaLayout:
    """Raises ValueError for an object that cannot be used."""
    numbered = {
        int(match[1]): zone
        for zone in raw.zones or ()
        if zone.type == "Node" and (match := _ZONE_NAME.fullmatch(zone.name))
    }
    at_most(_MOST_ZONES, len(numbered), "NUMA zones")
    zones = [numbered[number] for number in sorted(numbered)]
    amounts = [
        parse_amounts({resource.name: resource.available for resource in zone.resources or ()}) for zone in zones
    ]
    resources = {resource for listed in amounts for resource in listed}
    at_most(MOST_RESOURCES, len(resources), "resource names")
    distances = [{cost.name: min(max(cost.value, 0), FARTHEST) for cost in zone.costs or ()} for zone in zones]
    costs = np.array([[known.get(to.name, FARTHEST) for to in zones] for known in distances], np.uint8)
    attributes = {attribute.name: attribute.value for attribute in raw.attributes or ()}
    annotated = (raw.metadata.annotations or {}).get("topology.node.k8s.io/fingerprint", "")
    return NumaLayout(
        _manager(attributes, raw.topology_policies or ()),
        {resource: np.array([listed.get(resource, np.nan) for listed in amounts]) for resource in resources},
        costs.reshape(len(zones), len(zones)),
        attributes.get("nodeTopologyPodsFingerprint", annotated),
        attributes.get("nodeTopologyPodsFingerprintMethod") == "with-exclusive-resources",
    )


def _manager(attributes: Mapping[str, str], old_policies: Iterable[str]) -> Manager:
    """Attributes override the deprecated list of policies, and an invalid one is ignored."""
    old = _OLD_POLICY.fullmatch(next(iter(old_policies), ""))
    policy, scope = attributes.get("topologyManagerPolicy"), attributes.get("topologyManagerScope")
    most = attributes.get("topologyManagerMaxNUMANodes", "")
    return Manager(
        single_zone=policy == "single-numa-node" if policy in _POLICIES else bool(old and old[1] == "SingleNUMANode"),
        pod_scope=scope == "pod" if scope in ("pod", "container") else bool(old and old[2] == "Pod"),
        most_zones=min(int(most), 1024) if re.fullmatch("[0-9]{1,18}", most) and int(most) > 1 else 8,
    )
