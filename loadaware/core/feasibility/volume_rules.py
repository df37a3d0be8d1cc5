"""Where a pod's bound volumes can follow it."""

from collections import Counter
from collections.abc import Iterable
from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.topology import Topology
from loadaware.core.feasibility import node_rules
from loadaware.core.feasibility.fit import Fit
from loadaware.core.feasibility.related import Related, Volume

# Each label that can tie a volume to a zone or region, and the one that a node may have in its place.
_ZONE_LABELS: Final = {
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_IN_TREE: Final = "the limits of disks that are not CSI volumes"


class VolumeRules:
    def __init__(self, cluster: Cluster, topology: Topology, related: Related) -> None:
        self._cluster = cluster
        self._topology = topology
        self._related = related

    def check(self, pod: Pod, fit: Fit) -> None:
        related = self._related
        if pod.constraints.inline_disks:
            fit.cannot_check(_IN_TREE)
        if not pod.claims:
            return
        # All three are asked, so that their watches begin together.
        claims, volumes, limits = (mirror.usable() for mirror in (related.claims, related.volumes, related.csi_nodes))
        if not (claims and volumes):
            fit.cannot_check("volumes (claims and volumes are not listed)")
            return
        for name in pod.claims:
            self._check_claim(name, fit)
        if attached := self._attached([pod]):
            if limits:
                self._check_attach_limits(attached, fit)
            else:
                fit.cannot_check("attach limits (CSINodes are not listed)")

    def _check_claim(self, name: str, fit: Fit) -> None:
        claim, volume = self._related.claims.items.get(name), self._volume(name)
        if claim and claim.metadata.deletion_timestamp:
            fit.reject("a volume claim is being deleted")
        if claim and "ReadWriteOncePod" in (claim.spec.access_modes or ()):
            cluster = self._cluster
            in_use = any(cluster.rows.names[row] in cluster.nodes for row in cluster.index.claim_users.get(name, ()))
            fit.reject("another pod uses a ReadWriteOncePod claim", in_use)
        if volume is None:
            fit.cannot_check("volume claims that are missing or not bound")
            return
        if volume.spec.in_tree:
            fit.cannot_check(_IN_TREE)
        required = volume.spec.node_affinity.required if volume.spec.node_affinity else None
        fit.reject_rows("a volume's node affinity is not met", ~node_rules.matching(self._topology, required))
        for label, value in (volume.metadata.labels or {}).items():
            if label in _ZONE_LABELS:
                fit.reject_rows("a volume is in another zone", self._outside(label, value.split("__")))

    def _outside(self, label: str, zones: list[str]) -> BoolArray:
        """A node with no such label at all is taken to be in a cluster of one zone."""
        domains = self._topology.by(
            ("volume zone", label),
            lambda node: (
                None
                if node.labels.keys().isdisjoint(_ZONE_LABELS)
                else node.labels.get(label, node.labels.get(_ZONE_LABELS[label], False))
            ),
        )
        return domains.where(lambda zone: zone is not None and zone not in zones)

    def _check_attach_limits(self, wanted: set[tuple[str, str]], fit: Fit) -> None:
        cluster, rows = self._cluster, fit.nodes.rows
        full = np.zeros(len(rows), bool)
        for driver, count in Counter(driver for driver, _ in wanted).items():
            limits = self._limits_of(driver).take(rows)
            # A node has no more volumes than its pods name claims, so few nodes need a closer look.
            close = fit.feasible & (fit.nodes.take(cluster.index.claim_count) + count > limits)
            for position in np.flatnonzero(close).tolist():
                there = self._attached(cluster.pods_on.get(rows.item(position), {}).values())
                new, old = ([name for name, _ in volumes].count(driver) for volumes in (wanted - there, there))
                full[position] |= new > 0 and old + new > limits[position]
        fit.reject("the node can attach no more volumes", full)

    def _volume(self, claim_name: str) -> Volume | None:
        claim = self._related.claims.items.get(claim_name)
        return self._related.volumes.items.get(claim.spec.volume_name) if claim else None

    def _attached(self, pods: Iterable[Pod]) -> set[tuple[str, str]]:
        """The driver and handle of each CSI volume."""
        volumes = (self._volume(claim) for pod in pods for claim in pod.claims)
        return {
            (volume.spec.csi.driver, volume.spec.csi.volume_handle) for volume in volumes if volume and volume.spec.csi
        }

    def _limits_of(self, driver: str) -> FloatArray:
        """By row; infinite where the node states none."""
        csi_nodes = self._related.csi_nodes

        def limit(node: Node) -> int | None:
            csi_node = csi_nodes.items.get(node.name)
            for listed in (csi_node.spec.drivers if csi_node else None) or ():
                if listed.name == driver and listed.allocatable:
                    return listed.allocatable.count
            return None

        domains = self._topology.by(("attach limit", driver, csi_nodes.version), limit)
        return np.array([np.inf if count is None else count for count in domains.numbers]).take(domains.of_row)
