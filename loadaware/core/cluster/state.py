"""The cluster as scoring sees it: which pods are where, bound or only decided, and the sums over them."""

import math
from array import array
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from itertools import takewhile
from operator import attrgetter
from typing import Any, Final, Protocol

import numpy as np
from msgspec.structs import replace

from loadaware.base.arrays import IntArray
from loadaware.core.cluster.amounts import AmountTable
from loadaware.core.cluster.holds import Estimate, Holds
from loadaware.core.cluster.hot import Thresholds
from loadaware.core.cluster.index import PodIndex
from loadaware.core.cluster.load import Load
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.rows import BLANK_ROW, Column, Rows
from watcher.snapshot import CPU, MEMORY, Snapshot

# How long a decided pod is counted without being bound: Kubernetes' longest wait for a permit. A pod that our watch
# has never shown was most likely deleted before we were asked about it, and is given less.
BINDING_PATIENCE: Final = 900.0
UNSEEN_PATIENCE: Final = 120.0
_CACHED_COLUMNS: Final = 256
# Of their keys, as text. A key holds all that its column was computed from, which can be a pod's constraints.
_CACHED_CHARACTERS: Final = 2**20
# A pod may name any node, and rows are never given back. Pods on further unknown nodes count once those are known.
_MOST_UNKNOWN_NODES: Final = 1000

# All that the sums and indexes take from a pod.
_counted_by: Final = attrgetter("demand", "labels", "owner", "terminating", "constraints", "claims")


class Observer(Protocol):
    """Told whenever a pod starts or stops counting on a node."""

    def placed(self, pod: Pod, row: int) -> None: ...

    def removed(self, pod: Pod, row: int) -> None: ...

    def supposed(self, pod: Pod, row: int, sign: int) -> None:
        """In a what-if the pod has come (1) or gone (-1). Change only sums: the opposite call follows at once."""


def estimate_from_requests(pod: Pod) -> Estimate:
    return Estimate(pod.demand.nonzero[CPU], pod.demand.nonzero[MEMORY], "requests")


class Cluster:
    """A pod is *placed* on a row from the moment we pick that node for it, or see it bound there, until it ends."""

    def __init__(self, *, stale_after: float, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.rows = Rows()
        self.load = Load(self.rows, stale_after)
        self.holds = Holds(self.rows, self.load)
        self.thresholds = Thresholds(self.rows)
        self.nodes: dict[str, Node] = {}
        # Counts changes to `nodes`, so that readers can tell when what they derived is out of date.
        self.node_version = 0
        # By UID: every unfinished pod that the watch has shown, placed or not.
        self.pods: dict[str, Pod] = {}
        self.row_of: dict[str, int] = {}
        self.pods_on: dict[int, dict[str, Pod]] = {}
        self.siblings: dict[str, dict[str, Pod]] = {}
        self.index = PodIndex(self.rows)
        # By the name of a large image, then by row: its size there.
        self.nodes_with_image: dict[str, dict[int, int]] = {}
        # By UID: when each placed pod that is not bound yet was decided, oldest first.
        self.decided_at: dict[str, float] = {}

        self.estimator: Callable[[Pod], Estimate] = estimate_from_requests
        self.observers: list[Observer] = []
        # Called with a node that is new or has changed.
        self.on_node: list[Callable[[Node], None]] = []
        # Called with True whenever the watch shows a pod without a node, and with False once that pod is bound or gone.
        self.on_unbound: list[Callable[[Pod, bool], None]] = []
        # Called when the watch shows that a waiting pod is bound, before the pod counts on that node.
        self.on_binding: list[Callable[[Pod], None]] = []
        # Called with a pod that we had decided on, and the node that we picked, when it is bound or given up on.
        self.on_outcome: list[Callable[[Pod, str], None]] = []

        self.capacity = AmountTable(self.rows)
        self.allocatable = AmountTable(self.rows)
        self.requested = AmountTable(self.rows)
        self.nonzero_requested = AmountTable(self.rows)
        self.limits = AmountTable(self.rows)
        self.pod_count = self.rows.column()
        self._derived: OrderedDict[Hashable, tuple[Column, Callable[[Node], float], int]] = OrderedDict()
        self._any_node: dict[Callable[[Node], bool], tuple[int, bool]] = {}
        # By node name: the UIDs of its pods, while it has no row.
        self._awaiting_node: dict[str, set[str]] = {}
        self._sibling_rows: dict[str, array[int]] = {}
        self._by_label: dict[str, dict[str, dict[str, Pod]]] = {}
        self._all_rows: tuple[int, IntArray] = (-1, np.empty(0, np.intp))

    def set_load(self, snapshot: Snapshot) -> None:
        now = self.clock()
        for uid, decided_at in list(takewhile(lambda item: now - item[1] > UNSEEN_PATIENCE, self.decided_at.items())):
            if uid not in self.pods or now - decided_at > BINDING_PATIENCE:
                self.withdraw(uid)
        self.load.adopt(snapshot)
        self.holds.fade(now)

    def set_node(self, node: Node) -> None:
        if (old := self.nodes.get(node.name)) == node:
            return
        self.nodes[node.name] = node
        row = self.rows.claim(node.name)
        self._index_images(row, old, node)
        # A rollout changes many nodes' images, and nothing else that is kept about nodes depends on those.
        if old and replace(old, large_images=node.large_images) == node:
            return
        self._describe(row, old, node)
        self.load.set_created_at(row, node.created_at)
        for uid in self._awaiting_node.pop(node.name, ()):
            self._bind(self.pods[uid])
        for listener in self.on_node:
            listener(node)

    def delete_node(self, name: str) -> None:
        if (old := self.nodes.pop(name, None)) is not None:
            row = self.rows.index[name]
            self._index_images(row, old, None)
            self._describe(row, old, None)
            # Its pods can outlive it, and keep the row. No load was measured for a node made at this time.
            self.load.set_created_at(row, math.inf)
            self._free_if_unused(row)

    def set_pod(self, pod: Pod) -> None:
        """Take in a pod as the API server shows it."""
        if pod.finished:
            self.delete_pod(pod.uid)
            return
        old = self.pods.get(pod.uid)
        if old and pod.node_name and not old.node_name:
            for listener in self.on_binding:
                listener(pod)
        if self._by_label:
            self._reindex(old, pod)
        self.pods[pod.uid] = pod
        if pod.node_name:
            self._bind(pod)
        elif pod.uid in self.decided_at:
            # The refusal that the pod already had when we were asked belongs to an earlier attempt.
            decided = self.pods_on[self.row_of[pod.uid]][pod.uid]
            if pod.terminating or pod.refusal not in ("", decided.refusal):
                self.withdraw(pod.uid)
        if not pod.node_name or (old and not old.node_name):
            self._tell_unbound(pod, not pod.node_name)

    def delete_pod(self, uid: str) -> None:
        self._reindex(pod := self.pods.pop(uid, None), None)
        if pod and (awaiting := self._awaiting_node.get(pod.node_name)):
            awaiting.discard(uid)
            if not awaiting:
                del self._awaiting_node[pod.node_name]
        if pod and not pod.node_name:
            self._tell_unbound(pod, False)
        self.withdraw(uid)
        if uid in self.row_of:
            self._unplace(uid)

    def decide(self, pod: Pod, row: int, estimate: Estimate) -> bool:
        """Count the pod on the node that we picked, unless it is bound already or the node is unknown."""
        self.withdraw(pod.uid)
        if pod.uid in self.row_of or self.rows.names[row] not in self.nodes:
            return False
        self.decided_at[pod.uid] = self.clock()
        self._place(pod, row)
        self._hold(pod, row, estimate, math.inf)
        self.holds.by_key[pod.uid].decided_at = self.decided_at[pod.uid]
        return True

    def withdraw(self, uid: str) -> None:
        """Stop counting a pod that was decided but not bound."""
        if self.decided_at.pop(uid, None) is not None:
            row = self.row_of[uid]
            pod, picked = self.pods_on[row][uid], self.rows.names[row]
            self._unplace(uid)
            for listener in self.on_outcome:
                listener(pod, picked)

    @contextmanager
    def supposing(self, pod: Pod, row: int, sign: int) -> Iterator[None]:
        """One step of `what_if`: the pod counts on the row (1), or no longer does (-1), until the block ends."""
        # Sums are taken in the order of these, which must come back too.
        tables: tuple[tuple[dict[Any, Any], Hashable], ...] = (
            (self.pods_on, row),
            (self.siblings, pod.sibling_key),
            (self._sibling_rows, pod.sibling_key),
        )
        kept = [(table, key, table[key]) for table, key in tables if sign < 0]
        for table, key, original in kept:
            table[key] = copy(original)

        def change(sign: int) -> None:
            (self._count if sign > 0 else self._discount)(pod, row)
            for observer in self.observers:
                observer.supposed(pod, row, sign)

        change(sign)
        try:
            yield
        finally:
            change(-sign)
            for table, key, original in kept:
                table[key] = original

    def all_rows(self) -> IntArray:
        """The rows of all nodes, in the order of their names."""
        if self._all_rows[0] != self.node_version:
            self._all_rows = (self.node_version, self.rows.find(sorted(self.nodes)))
        return self._all_rows[1]

    def derive(self, key: Hashable, compute: Callable[[Node], float]) -> Column:
        """`compute` over all nodes. It runs once for a key, and after that only for nodes that change."""
        if key not in self._derived:
            column = self.rows.column()
            column.values[self.rows.find(list(self.nodes))] = [compute(node) for node in self.nodes.values()]
            self._derived[key] = (column, compute, len(repr(key)))
            characters = sum(size for _, _, size in self._derived.values())
            while len(self._derived) > (1 if characters > _CACHED_CHARACTERS else _CACHED_COLUMNS):
                characters -= self._derived.popitem(last=False)[1][2]
        self._derived.move_to_end(key)
        return self._derived[key][0]

    def any_node(self, test: Callable[[Node], bool]) -> bool:
        """For a lasting function. The answer is kept until a node changes."""
        version, found = self._any_node.get(test, (-1, False))
        if version != self.node_version:
            found = bool(np.count_nonzero(self.derive(test, test).values))
            self._any_node[test] = (self.node_version, found)
        return found

    def by_label(self, label: str) -> Mapping[str, Mapping[str, Pod]]:
        """A live index of the pods that have the label, placed or not: by "namespace/value", then by UID."""
        if label not in self._by_label:
            index = self._by_label[label] = {}
            for pod in self.pods.values():
                if label in pod.labels:
                    index.setdefault(f"{pod.namespace}/{pod.labels[label]}", {})[pod.uid] = pod
        return self._by_label[label]

    def pods_on_node(self, name: str) -> Collection[Pod]:
        return self.pods_on.get(self.rows.index.get(name, BLANK_ROW), {}).values()

    def sibling_rows(self, pod: Pod) -> IntArray:
        """The row of each of the pod's siblings, terminating ones left out."""
        return np.array(self._sibling_rows.get(pod.sibling_key, ()), np.intp)

    def siblings_on(self, pod: Pod, row: int) -> int:
        return self._sibling_rows.get(pod.sibling_key, ()).count(row)

    def _tell_unbound(self, pod: Pod, waits: bool) -> None:
        for listener in self.on_unbound:
            listener(pod, waits)

    def _reindex(self, old: Pod | None, new: Pod | None) -> None:
        for label, index in self._by_label.items():
            if old and label in old.labels:
                key = f"{old.namespace}/{old.labels[label]}"
                del index[key][old.uid]
                if not index[key]:
                    del index[key]
            if new and label in new.labels:
                index.setdefault(f"{new.namespace}/{new.labels[label]}", {})[new.uid] = new

    def _index_images(self, row: int, old: Node | None, node: Node | None) -> None:
        for name in old.large_images if old else ():
            del self.nodes_with_image[name][row]
            if not self.nodes_with_image[name]:
                del self.nodes_with_image[name]
        for name, size in node.large_images.items() if node else ():
            self.nodes_with_image.setdefault(name, {})[row] = size

    def _describe(self, row: int, old: Node | None, node: Node | None) -> None:
        self.node_version += 1
        for sign, record in ((-1, old), (1, node)):
            if record:
                for table, amounts in ((self.capacity, record.capacity), (self.allocatable, record.allocatable)):
                    for resource, amount in amounts.items():
                        table.add(resource, row, sign * amount)
        for key, (column, compute, _) in list(self._derived.items()):
            try:
                column.values[row] = compute(node) if node else 0
            except Exception:
                # A plugin's fault must not stop the watch. It recurs when the plugin next asks, and is counted there.
                del self._derived[key]

    def _bind(self, pod: Pod) -> None:
        uid = pod.uid
        if pod.node_name not in self.rows.index and len(self.rows.index) - len(self.nodes) >= _MOST_UNKNOWN_NODES:
            self.withdraw(uid)
            self._awaiting_node.setdefault(pod.node_name, set()).add(uid)
            return
        row, old_row = self.rows.claim(pod.node_name), self.row_of.get(uid)
        picked = self.rows.names[old_row] if self.decided_at.pop(uid, None) is not None and old_row else None
        hold = self.holds.by_key.get(uid)
        since = min(pod.started_at, self.clock()) if pod.phase == "Running" else math.inf

        if old_row == row:
            self._update(self.pods_on[row][uid], pod, row)
            if hold is not None:
                self.holds.start(hold, since)
        else:
            if old_row is not None:
                self._unplace(uid)
            self._place(pod, row)
            if since > self.clock() - self.holds.lifetime:
                self._hold(pod, row, hold.estimate if hold else self.estimator(pod), since)
        if picked is not None:
            for listener in self.on_outcome:
                listener(pod, picked)

    def _update(self, old: Pod, new: Pod, row: int) -> None:
        if _counted_by(old) == _counted_by(new):
            self.pods_on[row][new.uid] = self.siblings[new.sibling_key][new.uid] = new
        else:
            self._uncount(old, row)
            self._place(new, row)

    def _hold(self, pod: Pod, row: int, estimate: Estimate, since: float) -> None:
        requests = pod.demand.nonzero
        self.holds.add(pod.uid, row, estimate, requests=(requests[CPU], requests[MEMORY]), since=since)

    def _place(self, pod: Pod, row: int) -> None:
        self._count(pod, row)
        for observer in self.observers:
            observer.placed(pod, row)

    def _count(self, pod: Pod, row: int) -> None:
        self.row_of[pod.uid] = row
        self.pods_on.setdefault(row, {})[pod.uid] = pod
        key = pod.sibling_key
        if key not in self.siblings:
            self.siblings[key], self._sibling_rows[key] = {}, array("q")
        self.siblings[key][pod.uid] = pod
        if not pod.terminating:
            self._sibling_rows[key].append(row)
        self._add_to_sums(pod, row, 1)

    def _unplace(self, uid: str) -> None:
        row = self.row_of[uid]
        self.holds.release(uid)
        self._uncount(self.pods_on[row][uid], row)
        self._free_if_unused(row)

    def _uncount(self, pod: Pod, row: int) -> None:
        self._discount(pod, row)
        for observer in self.observers:
            observer.removed(pod, row)

    def _discount(self, pod: Pod, row: int) -> None:
        key = pod.sibling_key
        del self.row_of[pod.uid], self.pods_on[row][pod.uid], self.siblings[key][pod.uid]
        if not self.pods_on[row]:
            del self.pods_on[row]
        if not self.siblings[key]:
            del self.siblings[key], self._sibling_rows[key]
        elif not pod.terminating:
            self._sibling_rows[key].remove(row)
        self._add_to_sums(pod, row, -1)

    def _add_to_sums(self, pod: Pod, row: int, sign: int) -> None:
        demand = pod.demand
        for resource, amount in demand.requests.items():
            self.requested.add(resource, row, sign * amount)
        for resource, amount in demand.nonzero.items():
            self.nonzero_requested.add(resource, row, sign * amount)
            limit = max(demand.limits.get(resource, 0.0), demand.requests.get(resource, 0.0))
            self.limits.add(resource, row, sign * limit)
        self.pod_count.values[row] += sign
        self.index.count(pod, row, sign)
        self.rows.touch(row)

    def _free_if_unused(self, row: int) -> None:
        """A row outlives its node while pods are still bound to it, and precedes it when the pod watch is ahead."""
        if row not in self.pods_on and self.rows.names[row] not in self.nodes:
            self.holds.release_row(row)
            self.rows.free(row)
