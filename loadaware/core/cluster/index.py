"""Where placed pods are, by what other pods' constraints ask about them: labels, anti-affinity, ports and claims."""

from array import array
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import chain
from typing import Generic, TypeVar

import msgspec
import numpy as np

from loadaware.base.arrays import IntArray
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import pod_preferences, required_terms, selects
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.rows import Rows

T = TypeVar("T")


class _Group(msgspec.Struct, Generic[T], gc=False):
    trait: T
    rows: "array[int]"


class RowsBy(Generic[T]):
    """The rows of the pods that share a trait, in buckets that let a reader pass over most traits."""

    def __init__(self) -> None:
        self.buckets: dict[Hashable, dict[Hashable, _Group[T]]] = {}

    def count(self, bucket: Hashable, key: Hashable, trait: T, row: int, sign: int) -> None:
        groups = self.buckets.setdefault(bucket, {})
        if sign > 0:
            if key not in groups:
                groups[key] = _Group(trait, array("i"))
            groups[key].rows.append(row)
            return
        groups[key].rows.remove(row)
        if not groups[key].rows:
            del groups[key]
            if not groups:
                del self.buckets[bucket]

    def groups(self, bucket: Hashable) -> Collection[_Group[T]]:
        return self.buckets.get(bucket, {}).values()

    def rows(self, buckets: Iterable[Hashable], wanted: Callable[[T], bool]) -> IntArray:
        """One entry for each pod."""
        found = b"".join(group.rows for bucket in buckets for group in self.groups(bucket) if wanted(group.trait))
        return np.frombuffer(found, np.intc).astype(np.intp)


class PodIndex:
    def __init__(self, rows: Rows) -> None:
        # These four have a bucket for each namespace. A pod's labels are in one of the first two.
        self.labels = RowsBy[Mapping[str, str]]()
        self.labels_of_terminating = RowsBy[Mapping[str, str]]()
        self.anti_affinity = RowsBy[wire.PodTerm]()
        # The terms that may mean pods of other namespaces are here instead, since every pod's check reads them.
        self.foreign_anti_affinity = RowsBy[wire.PodTerm]()
        # By namespace too: weighted terms with which pods draw or repel pods unlike themselves.
        self.preferences = RowsBy[tuple[int, wire.PodTerm]]()
        # In one bucket, None: such terms that may mean pods of other namespaces.
        self.foreign_preferences = RowsBy[wire.PodTerm]()
        # Host addresses, with a bucket for each protocol and port.
        self.host_ports = RowsBy[str]()
        # By "namespace/name": the rows of the pods that use the claim. By row: how many claims its pods name.
        self.claim_users: dict[str, list[int]] = {}
        self.claim_count = rows.column()

    def count(self, pod: Pod, row: int, sign: int) -> None:
        namespace, constraints = pod.namespace, pod.constraints
        # Hashes stand in for the keys, to save memory. They are 64 bits long and keyed, and do not collide.
        labels = self.labels_of_terminating if pod.terminating else self.labels
        labels.count(namespace, hash(frozenset(pod.labels.items())), pod.labels, row, sign)
        if constraints.affinity:
            for term in required_terms(constraints.affinity.pod_anti_affinity, pod.labels):
                terms = self.anti_affinity if _at_home(term, namespace) else self.foreign_anti_affinity
                terms.count(namespace, hash(msgspec.json.encode(term)), term, row, sign)
            # The scheduler counts a placed pod's required affinity as a preference of weight 1.
            required = ((1, term) for term in required_terms(constraints.affinity.pod_affinity, pod.labels))
            for weighted in chain(pod_preferences(pod), required):
                if not _at_home(term := weighted[1], namespace):
                    self.foreign_preferences.count(None, hash(msgspec.json.encode(term)), term, row, sign)
                if not selects(term.label_selector, pod.labels):
                    self.preferences.count(namespace, hash(msgspec.json.encode(weighted)), weighted, row, sign)
        for port in constraints.ports or ():
            self.host_ports.count((port.protocol, port.host_port), port.host_ip, port.host_ip, row, sign)
        for claim in pod.claims:
            self.claim_count.values[row] += sign
            users = self.claim_users.setdefault(claim, [])
            (users.append if sign > 0 else users.remove)(row)
            if not users:
                del self.claim_users[claim]


def _at_home(term: wire.PodTerm, namespace: str) -> bool:
    return term.namespace_selector is None and term.namespaces in (None, [], [namespace])
