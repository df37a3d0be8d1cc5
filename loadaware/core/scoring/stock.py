"""Works out the points that kube-scheduler's plugins give for a pod's preferences: spread, affinity and soft taints.

The scheduler does not score the one node that we answer with, so we keep these preferences in its place. `handover`
lists the cases that are not worked out here.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Final

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray, highest, lowest
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import narrowed, pod_preferences, selects, tolerates
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.topology import Domains, Topology
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility import node_rules

HOSTNAME: Final = "kubernetes.io/hostname"
ZONE: Final = "topology.kubernetes.io/zone"
SPREAD: Final = "PodTopologySpread"
SPREAD_BY_DEFAULT: Final = ("ReplicaSet", "ReplicationController", "StatefulSet")

# These bound the work for one pod: its terms and expressions of one kind, and the distinct sets of labels or distinct
# terms of other pods that are read.
MOST_PREFERENCES: Final = 32
MOST_GROUPS: Final = 256

# A topology key, its maxSkew, and the row of each pod that counts.
_Spread = tuple[str, int, IntArray]


def soft_taints(pod: Pod, nodes: Nodes) -> FloatArray:
    """How many PreferNoSchedule taints of each node the pod does not tolerate."""
    tolerations = pod.constraints.tolerations

    def count(node: Node) -> float:
        return sum(taint.effect == "PreferNoSchedule" and not tolerates(tolerations, taint) for taint in node.taints)

    return nodes.derive(("soft taints", msgspec.json.encode(tolerations)), count)


def node_preferences(pod: Pod) -> list[wire.NodePreference] | None:
    """None if there are too many to work out."""
    affinity = pod.constraints.affinity
    terms = affinity.node_affinity.preferred if affinity and affinity.node_affinity else None
    if not terms:
        return []
    return terms if sum(len(term.preference.match_expressions or ()) for term in terms) <= MOST_PREFERENCES else None


def soft_spread(pod: Pod) -> list[wire.SpreadConstraint]:
    return [rule for rule in pod.constraints.spread or () if rule.when_unsatisfiable == "ScheduleAnyway"]


def _has_soft_taint(node: Node) -> bool:
    return any(taint.effect == "PreferNoSchedule" for taint in node.taints)


class StockScorers:
    def __init__(self, cluster: Cluster, topology: Topology) -> None:
        self._cluster = cluster
        self._topology = topology

    def points(self, pod: Pod, nodes: Nodes, weights: Mapping[str, int]) -> dict[str, FloatArray]:
        """By the scheduler's plugin, weighted, and up to a constant. `nodes` must be all that it scores."""
        scorers = (
            ("TaintToleration", self._taints),
            ("NodeAffinity", self._node_affinity),
            (SPREAD, self._spread),
            ("InterPodAffinity", self._pod_affinity),
        )
        return {
            name: weights[name] * scores
            for name, scorer in scorers
            if weights.get(name) and (scores := scorer(pod, nodes)) is not None
        }

    def spreads_by_default(self, pod: Pod) -> bool:
        controlled = pod.owner is not None and pod.owner.kind in SPREAD_BY_DEFAULT
        return controlled and not pod.constraints.spread and pod.sibling_key in self._cluster.siblings

    def default_zone_spread(self, pod: Pod, nodes: Nodes) -> FloatArray:
        """The default spread's score, were it not for hosts."""
        return self._spread_scores([(ZONE, 5, self._cluster.sibling_rows(pod))], nodes, None)

    def _taints(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if not self._cluster.any_node(_has_soft_taint):
            return None
        counts = soft_taints(pod, nodes)
        return 0 - np.floor(counts * 100 / highest(counts)) if np.count_nonzero(counts) else None

    def _node_affinity(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if not (preferred := node_preferences(pod)):
            return None
        sums = np.zeros(len(nodes))
        for term in preferred:
            matching = node_rules.matching(self._topology, wire.NodeSelector([term.preference]))
            sums += term.weight * matching.take(nodes.rows)
        most = sums.max()
        return np.floor(sums * 100 / most) if most > 0 else None

    def _spread(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if self.spreads_by_default(pod):
            siblings = self._cluster.sibling_rows(pod)
            return self._spread_scores([(HOSTNAME, 3, siblings), (ZONE, 5, siblings)], nodes, None)
        if not (soft := soft_spread(pod)):
            return None
        labelled = np.all([self._topology.label(rule.topology_key).of_row > 0 for rule in soft], axis=0)
        spread = [(rule.topology_key, rule.max_skew, self._counted_by(rule, pod, labelled)) for rule in soft]
        return self._spread_scores(spread, nodes, labelled.take(nodes.rows))

    def _counted_by(self, constraint: wire.SpreadConstraint, pod: Pod, labelled: BoolArray) -> IntArray:
        selector = narrowed(constraint.label_selector, pod.labels, constraint.match_label_keys)
        # Here an empty selector counts no pods.
        if not selector or not (selector.match_labels or selector.match_expressions):
            return np.empty(0, np.intp)
        rows, included = self._rows_selected(pod, selector, [pod.namespace]), labelled
        if constraint.node_affinity_policy != "Ignore":
            included = included & node_rules.selected(self._topology, pod.constraints)
        if constraint.node_taints_policy == "Honor":
            included = included & ~node_rules.tainted(self._topology, pod.constraints)
        return rows[included.take(rows)]

    def _spread_scores(self, spread: list[_Spread], nodes: Nodes, labelled: BoolArray | None) -> FloatArray:
        """The default constraints pass over a missing label. A pod's own give no points outside `labelled`."""
        rows = nodes.rows if labelled is None else nodes.rows[labelled]
        crowding, everywhere = np.zeros(len(rows)), 0
        for key, max_skew, pods in spread:
            domains = self._topology.label(key)
            of_node = domains.of_row.take(rows)
            size = len(rows) if key == HOSTNAME else np.count_nonzero(np.bincount(of_node))
            crowding += domains.count(pods).take(of_node) * math.log(size + 2)
            if np.count_nonzero(of_node) == len(rows):
                everywhere += max_skew - 1
            else:
                crowding += (of_node > 0) * (max_skew - 1)
        np.rint(crowding, out=crowding)
        most, least = (highest(crowding) + everywhere, lowest(crowding)) if len(rows) else (0, 0)
        scores: FloatArray = np.floor((most + least - crowding) * 100.0 / most) if most else np.full(len(rows), 100.0)
        if labelled is None:
            return scores
        of_all = np.zeros(len(nodes))
        of_all[labelled] = scores
        return of_all

    def _pod_affinity(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if not (pod.constraints.affinity or pod.namespace in self._cluster.index.preferences.buckets):
            return None
        sums = [
            weight * domains.count(rows).take(domains.of_row.take(nodes.rows))
            for weight, domains, rows in islice(self._attractions(pod), MOST_PREFERENCES)
        ]
        if not sums:
            return None
        total = np.sum(sums, axis=0)
        width = np.ptp(total)
        return np.floor(100 * (total - total.min()) / width) if width else None

    def _attractions(self, pod: Pod) -> Iterator[tuple[int, Domains, IntArray]]:
        """The pods that draw this one into their domains, or with a negative weight drive it out."""
        label = self._topology.label
        for weight, term in pod_preferences(pod):
            selector = narrowed(term.label_selector, pod.labels, term.match_label_keys, term.mismatch_label_keys)
            namespaces = (term.namespaces or [pod.namespace])[:MOST_PREFERENCES]
            # The pods that a term about its own pod selects have that term too, and both count.
            times = 2 if selects(selector, pod.labels) else 1
            yield times * weight, label(term.topology_key), self._rows_selected(pod, selector, namespaces)
        for group in islice(self._cluster.index.preferences.groups(pod.namespace), MOST_GROUPS):
            weight, term = group.trait
            if pod.namespace in (term.namespaces or [pod.namespace]) and selects(term.label_selector, pod.labels):
                yield weight, label(term.topology_key), np.array(group.rows, np.intp)

    def _rows_selected(self, pod: Pod, selector: wire.LabelSelector | None, namespaces: Sequence[str]) -> IntArray:
        index = self._cluster.index.labels
        if sum(len(index.buckets.get(namespace, ())) for namespace in namespaces) <= MOST_GROUPS:
            return index.rows(namespaces, partial(selects, selector))
        # Most selectors mean the pod's own replicas.
        return self._cluster.sibling_rows(pod) if selects(selector, pod.labels) else np.empty(0, np.intp)
