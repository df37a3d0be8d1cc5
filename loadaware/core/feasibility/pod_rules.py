"""Constraints that depend on where other pods are: host ports, pod affinity and topology spread."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Final, NamedTuple

import numpy as np
from msgspec.structs import replace

from loadaware.base.arrays import BoolArray, IntArray
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import narrowed, required_terms, selects
from loadaware.core.cluster.records import ANY_ADDRESS, Pod
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.topology import Domains, Topology
from loadaware.core.feasibility import node_rules
from loadaware.core.feasibility.fit import Fit
from loadaware.core.feasibility.related import Related

# Distinct anti-affinity terms of one namespace's placed pods that a check reads: those about the namespace itself, and
# those that reach into others.
_MOST_OWN_TERMS: Final = 8192
_MOST_FOREIGN_TERMS: Final = 256
_MOST_TOPOLOGY_KEYS: Final = 16
_NAMESPACES: Final = "namespace selectors (namespaces are not listed)"
NEGATIVE_NAMESPACES: Final = "a negative namespace selector, which kube-scheduler 1.34 takes to match every namespace"


class Skew(NamedTuple):
    """One `DoNotSchedule` constraint, and how its pods are spread now. Arrays are by domain."""

    domains: Domains
    pods: IntArray
    # Domains with a node that the inclusion policies let count.
    counted: BoolArray
    # With fewer domains than `minDomains`, the emptiest is taken to have no pods.
    enough_domains: bool
    max_skew: int
    counts_itself: bool

    def most(self, pods: IntArray) -> int:
        """How many pods a domain may have, when the domains have these."""
        return self.max_skew + (int(pods[self.counted].min()) if self.enough_domains else 0)


class PodRules:
    def __init__(self, cluster: Cluster, topology: Topology, related: Related) -> None:
        self._cluster = cluster
        self._index = cluster.index
        self._topology = topology
        self._related = related

    def check_host_ports(self, pod: Pod, fit: Fit) -> None:
        for port in pod.constraints.ports or ():
            taken = self._index.host_ports.rows([(port.protocol, port.host_port)], partial(_overlap, port.host_ip))
            if len(taken):
                fit.reject("a host port is taken", np.isin(fit.nodes.rows, taken))

    def check_spread(self, pod: Pod, fit: Fit, *, skew: bool) -> None:
        for spread in self.skews(pod):
            fit.reject_rows("the node lacks a label that the pod spreads over", spread.domains.of_row == 0)
            if skew:
                crowded = spread.pods + spread.counts_itself > spread.most(spread.pods)
                fit.reject_rows("topology spread would exceed maxSkew", crowded.take(spread.domains.of_row))

    def skews(self, pod: Pod) -> list[Skew]:
        constraints, topology = pod.constraints, self._topology
        hard = [spread for spread in constraints.spread or () if spread.when_unsatisfiable == "DoNotSchedule"]
        if not hard:
            return []
        labelled = np.all([topology.label(spread.topology_key).of_row > 0 for spread in hard], axis=0)
        selected, tainted = node_rules.selected(topology, constraints), node_rules.tainted(topology, constraints)
        skews = []
        for spread in hard:
            included = labelled & (selected | (spread.node_affinity_policy == "Ignore"))
            included &= ~tainted | (spread.node_taints_policy != "Honor")
            selector = narrowed(spread.label_selector, pod.labels, spread.match_label_keys)
            # Here alone an empty selector counts no pods.
            counting = selector if selector and (selector.match_labels or selector.match_expressions) else None
            rows = self._index.labels.rows([pod.namespace], partial(selects, counting))
            domains = topology.label(spread.topology_key)
            counted = domains.count(np.flatnonzero(included)) > 0
            enough = bool(np.count_nonzero(counted) >= max(spread.min_domains or 1, 1))
            pods = domains.count(rows[included.take(rows)])
            skews.append(Skew(domains, pods, counted, enough, spread.max_skew, selects(selector, pod.labels)))
        return skews

    def check_affinity(self, pod: Pod, fit: Fit) -> None:
        affinity = pod.constraints.affinity
        if not affinity or not (terms := required_terms(affinity.pod_affinity, pod.labels)):
            return
        # Only a pod that matches all the terms counts for any of them.
        rows = self._judged_rows(pod, terms, fit)
        by_term = [self._topology.label(term.topology_key) for term in terms]
        # The first of some pods that want to be together has nobody to join.
        anywhere = rows is None or (
            not any(domains.count(rows).any() for domains in by_term)
            and all(self.matches(_as_scheduled(term), pod.namespace, pod) for term in terms)
        )
        for domains in by_term:
            near = domains.of_row > 0 if rows is None or anywhere else domains.containing(rows)
            fit.reject_rows("the pod's affinity is not met", ~near)

    def check_anti_affinity(self, pod: Pod, fit: Fit) -> None:
        affinity = pod.constraints.affinity
        for term in required_terms(affinity.pod_anti_affinity, pod.labels) if affinity else ():
            if (rows := self._judged_rows(pod, [term], fit)) is not None:
                near = self._topology.label(term.topology_key).containing(rows)
                fit.reject_rows("the pod's anti-affinity forbids it", near)

    def check_others_anti_affinity(self, pod: Pod, fit: Fit) -> None:
        rows_by_key: dict[str, list[int]] = {}
        own, foreign = self._index.anti_affinity.groups(pod.namespace), self._index.foreign_anti_affinity.buckets
        if len(own) > _MOST_OWN_TERMS:
            fit.cannot_check(f"more than {_MOST_OWN_TERMS} anti-affinity terms in the namespace")
        # Naming what is left out here would let one tenant stop the eviction of every other's pods.
        by_home = [(str(home), islice(groups.values(), _MOST_FOREIGN_TERMS)) for home, groups in foreign.items()]
        for home, groups in (*by_home, (pod.namespace, islice(own, _MOST_OWN_TERMS))):
            for group in groups:
                if (matched := self.matches(group.trait, home, pod)) is None:
                    fit.cannot_check(_NAMESPACES)
                elif matched:
                    rows_by_key.setdefault(group.trait.topology_key, []).extend(group.rows)
        for key in self._topology.labels_in_use(rows_by_key)[:_MOST_TOPOLOGY_KEYS]:
            near = self._topology.label(key).containing(np.array(rows_by_key[key], np.intp))
            fit.reject_rows("another pod's anti-affinity forbids it", near)

    def matches(self, term: wire.PodTerm, home: str, pod: Pod) -> bool | None:
        """Whether the term of a pod in the namespace `home` means `pod`. None if that cannot be told."""
        if term.namespace_selector is None:
            return pod.namespace in (term.namespaces or (home,)) and selects(term.label_selector, pod.labels)
        return selects(term.label_selector, pod.labels) and self._reaches(term, home, pod.namespace)

    def _reaches(self, term: wire.PodTerm, home: str, namespace: str) -> bool | None:
        selector = term.namespace_selector
        if selector is None:
            return namespace in (term.namespaces or (home,))
        if namespace in (term.namespaces or ()) or not (selector.match_labels or selector.match_expressions):
            return True
        labels = self._related.namespace_labels(namespace)
        return None if labels is None else selects(selector, labels)

    def _judged_rows(self, pod: Pod, terms: list[wire.PodTerm], fit: Fit) -> IntArray | None:
        as_written, as_scheduled = self.rows_matching(pod, terms), list(map(_as_scheduled, terms))
        rows = as_written if as_scheduled == terms else self.rows_matching(pod, as_scheduled)
        if as_written is None or rows is None:
            fit.cannot_check(_NAMESPACES)
        elif len(rows) != len(as_written):
            fit.cannot_check(NEGATIVE_NAMESPACES)
        return rows

    def rows_matching(self, pod: Pod, terms: Sequence[wire.PodTerm]) -> IntArray | None:
        """Of the pods that match all of `pod`'s terms, terminating ones too. None if that cannot be told."""

        first, *others = (term.label_selector for term in terms)

        def wanted(labels: Mapping[str, str]) -> bool:
            return selects(first, labels) and all(selects(selector, labels) for selector in others)

        live, terminating = self._index.labels, self._index.labels_of_terminating
        reached = []
        for namespace in {pod.namespace, *live.buckets, *terminating.buckets}:
            answers = [self._reaches(term, pod.namespace, str(namespace)) for term in terms]
            if None in answers:
                return None
            if all(answers):
                reached.append(namespace)
        return np.concatenate([live.rows(reached, wanted), terminating.rows(reached, wanted)])


def _as_scheduled(term: wire.PodTerm) -> wire.PodTerm:
    """kube-scheduler 1.34 also tests a waiting pod's namespace selector against no labels, which NotIn passes."""
    return replace(term, namespace_selector=wire.LabelSelector()) if selects(term.namespace_selector, {}) else term


def _overlap(first: str, second: str) -> bool:
    return first == second or ANY_ADDRESS in (first, second)
