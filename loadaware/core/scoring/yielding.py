"""Keeps a second scheduler off the room that the default scheduler may be giving away at this very moment.

Two schedulers do not see each other's choices until those are bound. If both take a node's last free core, the kubelet
fails one of the two pods. The default scheduler cannot be told to wait, so ours goes elsewhere, or waits.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import islice
from typing import Final, Literal

import numpy as np
from msgspec.structs import replace

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.base.settings import Settings
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Constraints, Node, Pod
from loadaware.core.cluster.rows import BLANK_ROW
from loadaware.core.cluster.topology import Topology
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility import node_rules
from loadaware.core.feasibility.check import PODS
from loadaware.core.scoring.daemon_sets import ExpectedDaemonSets
from loadaware.core.scoring.plugin import Context, Plugin, Rejection
from loadaware.core.scoring.profile import Verdict

# All times are in seconds. kube-scheduler gets to a pod within 10 of a change that may help it.
RETRY_WITHIN: Final = 15
# Controllers create replicas in quick batches, so more pods like one that was just bound are expected for this long.
BURST_GAP: Final = 1.0
# A steady stream of pods never leaves such a gap. After this long a pod waits only for pods that exist.
BURST_PATIENCE: Final = 5
# No pod starves: one that has waited this long yields to nobody for as long again.
LONGEST_YIELD: Final = 60
# The reserved room is worked out over all nodes, so it is reused for this long unless more pods or room appear.
_REUSE_FOR: Final = 0.1
# Even then it is kept for a millisecond per this many nodes and kinds of pod, which caps that work near 5% of the time.
_CELLS_PER_MILLISECOND: Final = 1000
_MOST_KINDS: Final = 32
# The default scheduler favours some nodes, so a node is taken to get up to twice its share of the pods.
_UNEVENNESS: Final = 2
REASON: Final = "the room is left to pods that the default scheduler is about to place"

_State = Literal["queued", "refused", "bound"]
# The state, and the identities of the requests and of the constraints, which replicas' records share.
_Kind = tuple[_State, int, int | str]


class _Rivals:
    """The default scheduler's pods that have no node or have only just got one, grouped by kind."""

    def __init__(self) -> None:
        self.by_kind: dict[_Kind, dict[str, Pod]] = {}
        self._kind_of: dict[str, _Kind] = {}
        self._bound: deque[tuple[float, str]] = deque()

    def update(self, pod: Pod, state: _State | None, now: float) -> None:
        self.expire(now)
        self._remove(pod.uid)
        if state:
            # The pods of a DaemonSet differ only in the node that they name.
            kind = (state, id(pod.demand), pod.sibling_key if pod.of_daemon_set else id(pod.constraints))
            self._kind_of[pod.uid] = kind
            self.by_kind.setdefault(kind, {})[pod.uid] = pod
        if state == "bound":
            self._bound.append((now, pod.uid))

    def expire(self, now: float) -> None:
        while self._bound and self._bound[0][0] < now - BURST_GAP:
            self._remove(self._bound.popleft()[1])

    def _remove(self, uid: str) -> None:
        if kind := self._kind_of.pop(uid, None):
            del self.by_kind[kind][uid]
            if not self.by_kind[kind]:
                del self.by_kind[kind]


class Yield(Plugin[Settings]):
    needs_metrics = False

    def __init__(self, context: Context, topology: Topology, daemon_sets: ExpectedDaemonSets) -> None:
        super().__init__(Settings(), context)
        self._cluster, self._topology, self._daemon_sets = context.cluster, topology, daemon_sets
        self._rivals = _Rivals()
        # When a pod of the default scheduler last came or changed. If that scheduler is down, its queue takes no room.
        self._active_at = -np.inf
        # By row: when the node last joined, changed or lost a pod.
        self._opened_at = self._cluster.rows.column(fill=-np.inf)
        # By the states that were counted: when the room was worked out, and the room by resource and row.
        self._reserved: dict[tuple[_State, ...], tuple[float, dict[str, FloatArray]]] = {}
        self._outdated: set[tuple[_State, ...]] = set()
        self._yielding_since: dict[str, float] = {}
        self._last_yielded = ("", -np.inf)

    def note_node(self, node: Node) -> None:
        self._opened_at.values[self._cluster.rows.index[node.name]] = self._cluster.clock()
        self._reserved.clear()

    def removed(self, pod: Pod, row: int) -> None:
        if pod.node_name and pod.uid not in self._cluster.pods:
            self._opened_at.values[row] = self._cluster.clock()
            self._outdated.update(self._reserved)

    def note_unbound(self, pod: Pod, waits: bool) -> None:
        if not waits:
            self._yielding_since.pop(pod.uid, None)
        if pod.scheduler_name == DEFAULT_SCHEDULER:
            self._active_at = self._cluster.clock()
            self._rivals.update(pod, _state(pod, waits), self._active_at)
            if waits:
                self._outdated.update(self._reserved)

    def note_refusal(self, pod: Pod, nodes: Nodes, verdict: Verdict) -> None:
        if yielded(verdict):
            self._last_yielded = (pod.uid, nodes.now)
            since = self._yielding_since.get(pod.uid, -np.inf)
            if pod.uid in self._cluster.pods and nodes.now - since > 2 * LONGEST_YIELD:
                self._yielding_since[pod.uid] = nodes.now

    def preempt(self, pod: Pod, victims: Mapping[str, list[Pod | None]], now: float) -> Iterable[str]:
        """Right after our refusal the scheduler offers to make room on the full nodes. The pod need only wait."""
        (uid, refused_at), self._last_yielded = self._last_yielded, ("", -np.inf)
        return list(victims) if uid == pod.uid and now - refused_at < BURST_GAP else ()

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        self._rivals.expire(nodes.now)
        has_rivals = bool(self._rivals.by_kind) and pod.scheduler_name != DEFAULT_SCHEDULER
        if not (has_rivals or self._daemon_sets.expected()) or pod.of_daemon_set or pod.node_name:
            return ()
        waited = (nodes.now - self._yielding_since.get(pod.uid, nodes.now)) % (2 * LONGEST_YIELD)
        if waited > LONGEST_YIELD:
            return ()
        states: tuple[_State, ...] = ()
        if has_rivals:
            states = ("queued", "refused") if waited > BURST_PATIENCE else ("queued", "refused", "bound")
        contested = self._lacks_room(pod, nodes, self._reserved_room(states, nodes.now))
        if has_rivals:
            # The scheduler offers a node that we think is closed, so it has seen the node open before we have.
            contested |= self._closed(pod.constraints).take(nodes.rows) | (nodes.rows == BLANK_ROW)
        if not np.count_nonzero(contested):
            return ()
        # A short wait for a cool node is better than a hot one at once.
        hot = np.logical_or(*(above(nodes.projected(resource), nodes.threshold(resource)) for resource in RESOURCES))
        return [Rejection(contested | hot if (contested | hot).all() and not hot.all() else contested, REASON)]

    def _lacks_room(self, pod: Pod, nodes: Nodes, reserved: Mapping[str, FloatArray]) -> BoolArray:
        """Also where nothing is reserved, since we may have seen the other scheduler's binding before ours has."""
        # A pod that left the room that it preempted for to its victims' replacements would preempt again and again.
        yields = nodes.rows != self._cluster.rows.index.get(pod.nominated_node, BLANK_ROW)
        lacking = np.zeros(len(nodes), bool)
        for resource, amount in _requests(pod).items():
            left = _unrequested(nodes, resource)
            if resource in reserved:
                left -= reserved[resource].take(nodes.rows, mode="clip") * yields
            # The scheduler may have been told to ignore a resource that nodes do not list.
            lacking |= (left < amount) & (nodes.allocatable(resource) > 0)
        return lacking

    def _reserved_room(self, states: tuple[_State, ...], now: float) -> dict[str, FloatArray]:
        """By resource and row: what others may take before they see a pod of ours there."""
        at, reserved = self._reserved.get(states, (-np.inf, {}))
        cells = min(len(self._rivals.by_kind), _MOST_KINDS) * len(self._cluster.nodes)
        age = abs(now - at)
        if age >= cells // _CELLS_PER_MILLISECOND / 1000 and (age > _REUSE_FOR or states in self._outdated):
            self._outdated.discard(states)
            nodes = Nodes(self._cluster, np.arange(len(self._cluster.rows.names)), now)
            opened = nodes.take(self._opened_at) > now - RETRY_WITHIN
            reserved = self._for_rivals(states, nodes, opened)
            for name, pods in self._daemon_sets.expected().items():
                if opened[row := self._cluster.rows.index.get(name, BLANK_ROW)]:
                    for resource, amount in (request for pod in pods for request in _requests(pod).items()):
                        reserved.setdefault(resource, np.zeros(len(nodes)))[row] += amount
            self._reserved[states] = (now, reserved)
        return reserved

    def _for_rivals(self, states: tuple[_State, ...], nodes: Nodes, opened: BoolArray) -> dict[str, FloatArray]:
        """Room on each node for the largest pod that fits there, and for the node's share of all the pods.

            slots    = how many pods of a kind fit on the node
            share    = min(1, UNEVENNESS * slots / slots on all nodes)
            reserved = min(max(request) + sum(share * count * request), sum(count * request))

        So one pod reserves only its own size, and a burst closes a node only when room is tight all round.
        """
        # A refused pod is tried again only for room that has just opened.
        possible = {"queued": nodes.now - self._active_at < RETRY_WITHIN, "refused": opened.any(), "bound": True}
        newest = islice(reversed(self._rivals.by_kind.items()), _MOST_KINDS)
        kinds = [(kind[0], pods) for kind, pods in newest if kind[0] in states and possible[kind[0]]]
        examples = [next(iter(pods.values())) for _, pods in kinds]
        rules = [replace(pod.constraints, affinity=None) if pod.of_daemon_set else pod.constraints for pod in examples]
        selections = node_rules.selected_within_limit(self._topology, rules)
        # By resource: the three terms of the formula.
        terms = defaultdict[str, FloatArray](lambda: np.zeros((3, len(nodes))))
        unrequested, on_some_node = cache(partial(_unrequested, nodes)), set(self._cluster.allocatable)
        for (state, pods), example, selected in zip(kinds, examples, selections, strict=True):
            requests = _requests(example)
            if not requests.keys() <= on_some_node:
                continue
            admitted = ~self._closed(example.constraints) & (True if selected is None else selected)
            slots = np.floor(np.min([unrequested(resource) / amount for resource, amount in requests.items()], axis=0))
            fits = admitted[: len(nodes)] & (slots > 0) & (opened if state == "refused" else True)
            slots *= fits
            share = np.minimum(_UNEVENNESS * slots / max(slots.sum(), 1), 1)
            for resource, amount in requests.items() if fits.any() else ():
                largest, shared, everything = terms[resource]
                np.maximum(largest, fits * amount, out=largest)
                shared += share * (len(pods) * amount)
                everything += fits * (len(pods) * amount)
        return {name: np.minimum(largest + shared, everything) for name, (largest, shared, everything) in terms.items()}

    def _closed(self, constraints: Constraints) -> BoolArray:
        """By row."""
        return node_rules.cordoned(self._topology, constraints) | node_rules.tainted(self._topology, constraints)


def yielded(verdict: Verdict) -> bool:
    return any(rejection.plugin == Yield.__name__ for rejection in verdict.rejected)


def _state(pod: Pod, waits: bool) -> _State | None:
    if not waits:
        return "bound" if pod.node_name else None
    # `ExpectedDaemonSets` counts a DaemonSet's refused pod, on the one node that it can go to.
    if pod.gated or pod.terminating or (pod.refusal and pod.of_daemon_set):
        return None
    return "refused" if pod.refusal else "queued"


def _requests(pod: Pod) -> dict[str, float]:
    return {resource: amount for resource, amount in pod.demand.requests.items() if amount} | {PODS: 1}


def _unrequested(nodes: Nodes, resource: str) -> FloatArray:
    return nodes.allocatable(resource) - (nodes.pod_count() if resource == PODS else nodes.requested(resource))
