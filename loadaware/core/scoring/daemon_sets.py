"""Counts the DaemonSet pods that a new node is about to get. They are made just as other pods rush to the node.

DaemonSets are known by their pods, which needs no watch of its own.
"""

from typing import Final

import numpy as np
from msgspec.structs import replace

from loadaware.core.cluster.holds import ExpectedPod
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.topology import Topology
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility import node_rules

# Seconds: how long a node is new, and how long a pod is expected there before its load begins to fade.
_NEW_FOR: Final = 600
_EXPECTED_FOR: Final = 120
# Anyone may name a DaemonSet as a pod's owner.
_MOST_DAEMON_SETS: Final = 64


class ExpectedDaemonSets:
    """An `Observer` of the cluster."""

    def __init__(self, cluster: Cluster, topology: Topology) -> None:
        self._cluster = cluster
        self._topology = topology
        # By node, then by `sibling_key`: a pod like the one that will come, and since when it is expected.
        self._expected: dict[str, dict[str, tuple[Pod, float]]] = {}
        self._keys: set[str] = set()
        self._began_at: float | None = None

    def begin(self) -> None:
        """Call once nodes and pods are listed. Before that, any node may seem to lack its pods."""
        cluster = self._cluster
        self._began_at = cluster.clock()
        everything = Nodes.all(cluster)
        for name in everything.subset(~everything.fresh()).names():
            self._review(cluster.nodes[name])
        for pod in cluster.pods.values():
            if not pod.node_name:
                self.note_unbound(pod, True)

    def expected(self) -> dict[str, list[Pod]]:
        """By node."""
        if not self._expected:
            return {}
        since = self._cluster.clock() - _EXPECTED_FOR
        self._expected = {
            name: left
            for name, pods in self._expected.items()
            if (left := {key: (pod, began) for key, (pod, began) in pods.items() if began > since})
        }
        return {name: [pod for pod, _ in pods.values()] for name, pods in self._expected.items()}

    def note_node(self, node: Node) -> None:
        # A node's time of creation is in whole seconds.
        if self._began_at is not None and node.created_at >= self._began_at - 1:
            self._review(node)

    def note_unbound(self, pod: Pod, waits: bool) -> None:
        if waits and pod.of_daemon_set and self._began_at is not None:
            node = self._cluster.nodes.get(_pinned_to(pod))
            if node and self._is_new(node):
                self._expect(pod, node)

    def placed(self, pod: Pod, row: int) -> None:
        if pod.of_daemon_set:
            if len(self._keys) < _MOST_DAEMON_SETS:
                self._keys.add(pod.sibling_key)
            name = self._cluster.rows.names[row]
            self._expected.get(name, {}).pop(pod.sibling_key, None)
            self._cluster.holds.release(ExpectedPod(pod.workload, name))

    def removed(self, pod: Pod, row: int) -> None:
        # Whatever its kind: pods may give one owner's UID with different kinds.
        if self._keys and pod.sibling_key not in self._cluster.siblings:
            self._keys.discard(pod.sibling_key)

    def supposed(self, pod: Pod, row: int, sign: int) -> None:
        pass

    def _is_new(self, node: Node) -> bool:
        return self._cluster.clock() - node.created_at < _NEW_FOR

    def _review(self, node: Node) -> None:
        if not self._is_new(node):
            return
        cluster, topology = self._cluster, self._topology
        row = cluster.rows.index[node.name]
        examples = (next(iter(cluster.siblings[key].values())) for key in self._keys)
        pods = sorted(examples, key=lambda pod: len(pod.constraints.node_selector or ()))
        # A DaemonSet's node affinity is not in its pods. One that covers most of the nodes that it may has none.
        unpinned = (replace(pod.constraints, affinity=None) for pod in pods)
        for pod, selected in zip(pods, node_rules.selected_within_limit(topology, unpinned), strict=True):
            if selected is None:
                break
            admitted = selected & ~node_rules.tainted(topology, pod.constraints)
            settled = np.count_nonzero(admitted & (cluster.pod_count.values[: len(admitted)] > 0))
            if admitted[row] and 2 * len(cluster.siblings[pod.sibling_key]) > settled:
                self._expect(pod, node)

    def _expect(self, pod: Pod, node: Node) -> None:
        cluster = self._cluster
        row, now, key = cluster.rows.index[node.name], cluster.clock(), pod.sibling_key
        if any(resident.sibling_key == key for resident in cluster.pods_on.get(row, {}).values()):
            return
        if any(amount > node.allocatable.get(resource, 0) for resource, amount in pod.demand.requests.items()):
            return
        if node.name not in self._expected:
            # This also forgets the nodes that are new no more.
            self.expected()
        expected = self._expected.setdefault(node.name, {})
        if key not in expected and len(expected) < _MOST_DAEMON_SETS:
            expected[key] = (pod, now)
            estimate = cluster.estimator(pod)
            cluster.holds.add(
                ExpectedPod(pod.workload, node.name), row, estimate, requests=(0.0, 0.0), since=now + _EXPECTED_FOR
            )


def _pinned_to(pod: Pod) -> str:
    """The DaemonSet controller names a pod's node in its required affinity."""
    affinity = pod.constraints.affinity
    required = affinity.node_affinity.required if affinity and affinity.node_affinity else None
    terms = (required.node_selector_terms if required else None) or ()
    return next((field.values[0] for term in terms for field in term.match_fields or () if field.values), "")
