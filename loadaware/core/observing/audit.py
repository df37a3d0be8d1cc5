"""Judges each binding: was the node hot, or did it turn hot, while a safe one was free?"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from statistics import mode
from typing import Final, get_args

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, share
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.observing.report import NOT_JUDGED, Judgement, Misplacement, NodeLoad, Observations, WorkloadCount
from loadaware.core.observing.settings import ObserveSettings
from loadaware.core.scoring.placer import Placer

MOST_FOLLOWED: Final = 20_000
_MOST_EXAMPLES: Final = 50
_MOST_WORKLOADS: Final = 1000
_WORKLOADS_SHOWN: Final = 10


class _Binding(msgspec.Struct, gc=False):
    uid: str
    pod: str
    workload: str
    scheduler: str
    node: str
    at: float
    estimate: Estimate
    pick: str | None
    # The feasible nodes that were safe for the pod, best first: our pick if it was, and the coolest other one.
    safe_nodes: tuple[str, ...] = ()


class Audit:
    def __init__(self, placer: Placer, settings: Callable[[], ObserveSettings]) -> None:
        self._placer, self._cluster, self._settings = placer, placer.cluster, settings
        self._since = self._cluster.clock()
        self.outcomes: dict[Judgement, int] = dict.fromkeys(get_args(Judgement), 0)
        self.avoidable = 0
        self.followed: dict[str, _Binding] = {}
        self._examples: deque[Misplacement] = deque(maxlen=_MOST_EXAMPLES)
        self._workloads = Counter[str]()
        # Misplaced pods count on the safe node that they could have had, or one node's room would excuse any number.
        self._diverted: dict[str, tuple[_Binding, str]] = {}
        self._diverted_load = self._cluster.rows.column((len(RESOURCES),))

    def judge(self, pod: Pod) -> None:
        """Call when a pod is seen bound, before it counts on its node."""
        placer, profile = self._placer, self._placer.profile_for(pod) or self._placer.profile_named(None)
        node = Nodes.named(self._cluster, [pod.node_name])
        if len(self.followed) + len(self._diverted) >= MOST_FOLLOWED:
            self.outcomes["skipped"] += 1
        elif not node.fresh().all():
            self.outcomes["noMetrics"] += 1
        elif profile is None or (pick := placer.pick(pod, profile)).fit.unchecked:
            self.outcomes["unjudged"] += 1
        else:
            nodes = pick.fit.nodes
            binding = _Binding(
                pod.uid, pod.key, pod.workload, pod.scheduler_name, pod.node_name, nodes.now, nodes.incoming, pick.node
            )
            binding.safe_nodes = self._safe_among(nodes.subset(pick.fit.feasible & (nodes.rows != node.rows)), binding)
            if self._hot(node, _measured(node))[0]:
                self._settle(binding, "wasHot")
            else:
                self.followed[pod.uid] = binding

    def review(self) -> Iterator[None]:
        """After each poll. It yields wherever other work may have a turn."""
        cluster, nodes = self._cluster, Nodes.all(self._cluster)
        hot = set(nodes.subset(self._hot(nodes, _measured(nodes))).names())
        fresh, oldest = set(nodes.subset(nodes.fresh()).names()), nodes.now - self._settings().follow_for
        for binding, safe_node in list(self._diverted.values()):
            if binding.at < oldest or binding.uid not in cluster.pods or safe_node not in cluster.nodes:
                del self._diverted[binding.uid]
        self._diverted_load.values.fill(0)
        for binding, safe_node in self._diverted.values():
            self._diverted_load.values[cluster.rows.index[safe_node]] += binding.estimate[:2]
        for binding in list(self.followed.values()):
            if binding.at < oldest or binding.uid not in cluster.pods:
                del self.followed[binding.uid]
                self.outcomes["stayedCool" if binding.node in fresh else "noMetrics"] += 1
            elif binding.node in hot and binding.at <= nodes.now:
                del self.followed[binding.uid]
                self._settle(binding, "becameHot")
            yield

    def report(self) -> Observations:
        settings, outcomes = self._settings(), self.outcomes
        misplaced = outcomes["wasHot"] + outcomes["becameHot"]
        bound, not_judged = sum(outcomes.values()) + len(self.followed), sum(outcomes[why] for why in NOT_JUDGED)
        nodes = Nodes.all(self._cluster) or Nodes.named(self._cluster, [""])
        hot_cpu, hot_mem = (float(mode(by_node.tolist())) for by_node in self._thresholds(nodes))
        return Observations(
            enabled=settings.enabled,
            since=self._since,
            hot_cpu=hot_cpu,
            hot_mem=hot_mem,
            follow_seconds=settings.follow_for,
            bound=bound,
            following=len(self.followed),
            outcomes=dict(outcomes),
            judged=bound - not_judged,
            not_judged=not_judged,
            misplaced=misplaced,
            avoidable=self.avoidable,
            workloads=[WorkloadCount(*count) for count in self._workloads.most_common(_WORKLOADS_SHOWN)],
            examples=list(self._examples),
        )

    def _settle(self, binding: _Binding, outcome: Judgement) -> None:
        """The pod's node is hot. That is a misplacement only if another node is still safe for it."""
        safe_nodes = self._safe_among(Nodes.named(self._cluster, binding.safe_nodes), binding)
        if not safe_nodes:
            self.outcomes["noSafeNode"] += 1
            return
        self.outcomes[outcome] += 1
        self.avoidable += safe_nodes[0] == binding.pick
        node, safe_node = Nodes.named(self._cluster, [binding.node]), Nodes.named(self._cluster, [safe_nodes[0]])
        self._examples.appendleft(
            Misplacement(
                *(binding.pod, binding.workload, binding.scheduler, outcome, binding.at, node.now),
                _load_of(binding.node, _measured(node)),
                _load_of(safe_nodes[0], self._projected(safe_node, binding.estimate)),
                binding.pick,
            )
        )
        self._diverted[binding.uid] = (binding, safe_nodes[0])
        self._diverted_load.values[safe_node.rows] += binding.estimate[:2]
        if len(self._workloads) >= _MOST_WORKLOADS:
            self._workloads = Counter(dict(self._workloads.most_common(_MOST_WORKLOADS // 2)))
        self._workloads[binding.workload] += 1

    def _safe_among(self, nodes: Nodes, binding: _Binding) -> tuple[str, ...]:
        """Our pick if it is safe for the pod, and the coolest other node that is. Unknown is never safe."""
        projected = np.where(nodes.fresh(), self._projected(nodes, binding.estimate), np.inf)
        heat, hot = (projected / self._thresholds(nodes)).max(axis=0), self._hot(nodes, projected)
        is_pick = nodes.rows == self._cluster.rows.index.get(binding.pick or "")
        others = np.flatnonzero(~is_pick)
        best = np.concatenate([np.flatnonzero(is_pick), others[[heat[others].argmin()]] if len(others) else others])
        return tuple(nodes.subset(best[~hot[best]]).names())

    def _projected(self, nodes: Nodes, estimate: Estimate) -> FloatArray:
        """By resource and node. A node that has dipped for a moment is no cooler than its five-minute mean."""
        added = (nodes.take(self._diverted_load) + estimate[:2]).T
        used = np.array([np.maximum(nodes.used(resource), nodes.used(resource, 300)) for resource in RESOURCES])
        return share(used + added, np.array([nodes.allocatable(resource) for resource in RESOURCES]), otherwise=np.inf)

    def _hot(self, nodes: Nodes, shares: FloatArray) -> BoolArray:
        hot: BoolArray = np.logical_or(*above(shares, self._thresholds(nodes)))
        return hot

    def _thresholds(self, nodes: Nodes) -> FloatArray:
        """By resource and node: each node's own, unless the settings give one for all."""
        settings = self._settings()
        thresholds = np.array([nodes.threshold(resource) for resource in RESOURCES])
        for index, percent in enumerate((settings.hot_cpu, settings.hot_memory)):
            if percent is not None:
                thresholds[index] = percent / 100
        return thresholds


def _measured(nodes: Nodes) -> FloatArray:
    """By resource and node, as shares of allocatable. NaN unless fresh."""
    return np.array([nodes.utilization(resource) for resource in RESOURCES])


def _load_of(name: str, shares: FloatArray) -> NodeLoad:
    return NodeLoad(name, *np.nan_to_num(shares[:, 0]).round(4).tolist())
