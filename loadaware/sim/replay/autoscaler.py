"""Models of cluster-autoscaler and Karpenter with their default settings. Like them, these see only requests.

Pods that wait buy nodes, and a node whose pods fit elsewhere is drained and removed. A floor acts as its placeholders
do: a pool below it buys nodes, and a pool at it loses none.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from statistics import mode
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod
from loadaware.sim.replay.fleet import POOL_LABEL, Fleet
from loadaware.sim.replay.scenario import LIMITS, MAX_CELLS
from watcher.snapshot import CPU, MEMORY


class Autoscaler(StrEnum):
    none = "none"
    cluster_autoscaler = "cluster-autoscaler"
    karpenter = "karpenter"


# cluster-autoscaler's --scale-down-utilization-threshold, then its --scale-down-unneeded-time and
# --scale-down-delay-after-add, then its --max-scale-down-parallelism. It drains one node at a time.
_UNDERUSED: Final = 0.5
_PATIENCE: Final = 600
_EMPTY_AT_ONCE: Final = 10
_CANDIDATE: Final = wire.Taint("DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule")
# Karpenter's disruption budget: the share of the nodes that may be going at once.
_BUDGET: Final = 0.1
# A pod's grace period, and the removal of the machine.
_DRAIN_SECONDS: Final = 60
_AMOUNTS: Final = (CPU, MEMORY, "pods")


class _NodeGroup(NamedTuple):
    pool: str
    zone: str
    size: tuple[float, float]


class _Packing:
    """The room that requests leave on the ready nodes, and then on those that are coming, as pods are tried there."""

    def __init__(self, fleet: Fleet) -> None:
        nodes = fleet.nodes()
        self.nodes = list(fleet.ready)
        self.pools = np.array([fleet.pool_of(node) for node in self.nodes], object)
        size = np.stack([nodes.allocatable(amount) for amount in _AMOUNTS], axis=1)
        self.room = size - np.stack([nodes.requested(CPU), nodes.requested(MEMORY), nodes.pod_count()], axis=1)
        self.requested_share = 1 - (self.room / np.maximum(size, 1))[:, :2].min(axis=1)
        # The nodes that are counted on for other nodes' pods, or for pods that wait.
        self.taken: set[int] = set()

    def add(self, node: int, pool: str, room: FloatArray) -> None:
        self.nodes.append(node)
        self.pools, self.room = np.append(self.pools, pool), np.vstack([self.room, room])

    def place(self, pods: Sequence[Pod], barred: BoolArray | None = None) -> bool:
        """All of the pods or none. Each goes where it leaves the least CPU."""
        room, taken = self.room.copy(), []
        if barred is not None:
            room[barred] = -1
        for pod in sorted(pods, key=_requests, reverse=True):
            if not (fits := _fits(pod, room, self.pools)).any():
                return False
            taken.append(int(np.where(fits, room[:, 0], np.inf).argmin()))
            room[taken[-1]] -= _requests(pod)
        self.room = room
        self.taken.update(taken)
        return True


class AutoscalerModel:
    def __init__(self, kind: Autoscaler, fleet: Fleet, templates: Sequence[Pod]) -> None:
        """`templates` has a pod of each of the scenario's workloads."""
        self._is_karpenter, self._fleet, self._templates = kind is Autoscaler.karpenter, fleet, templates
        scenario = self._scenario = fleet.scenario
        self.most_nodes = min(LIMITS["nodes"], MAX_CELLS // scenario.steps)
        self._unneeded_since: dict[int, float] = {}
        self._bought_at = -math.inf

        # A group's new nodes copy the node whose DaemonSets ran for longest.
        pinned = scenario.workload_pinned[scenario.pod_workload]
        pinned_steps = np.bincount(
            scenario.pod_node[pinned], (scenario.pod_end - scenario.pod_start)[pinned], scenario.nodes
        )
        sizes = zip(scenario.node_cpu, scenario.node_mem, strict=True)
        groups = self._group_of = list(map(_NodeGroup, scenario.node_pool, scenario.node_zone, sizes))
        self._examples = list(
            {groups[node]: node for node in np.argsort(pinned_steps, kind="stable").tolist()}.values()
        )

    def run_pass(
        self, step: int, waiting: Sequence[Pod], floors: Mapping[str, int], remove: Callable[[list[int]], None]
    ) -> None:
        """`floors` is by pool. `remove` must delete those nodes, and place their pods anew."""
        fleet, packing = self._fleet, _Packing(self._fleet)
        for node in fleet.coming:
            packing.add(node, fleet.pool_of(node), self._room_on_new(fleet.lives[node].like, step))
        self._scale_up(step, waiting, floors, packing)
        # In the first step nothing is measured yet, so a floor has had no chance to keep its nodes.
        unneeded = self._unneeded(floors, packing) if step else []
        rounds = self._scenario.step_seconds // _DRAIN_SECONDS
        if self._is_karpenter:
            remove(unneeded[: rounds * math.ceil(_BUDGET * len(fleet.ready))])
            return

        now, before = fleet.cluster.clock(), self._unneeded_since
        self._unneeded_since = {node: before.get(node, now) for node in unneeded}
        for node in sorted((before.keys() & fleet.ready.keys()) ^ set(unneeded)):
            fleet.set_taints(node, *[_CANDIDATE] * (node in self._unneeded_since))
        due = [node for node in unneeded if now - max(self._unneeded_since[node], self._bought_at) >= _PATIENCE]
        empty = [node for node in due if not self._movable(node)]
        remove(empty[: rounds * _EMPTY_AT_ONCE] + [node for node in due if node not in empty][:rounds])

    def _scale_up(self, step: int, waiting: Sequence[Pod], floors: Mapping[str, int], packing: _Packing) -> None:
        scenario, examples = self._scenario, np.array(self._examples)
        pods = sorted(waiting, key=_requests, reverse=True)
        rooms = np.array([self._room_on_new(like, step) for like in self._examples]) if pods else np.empty(0)
        for index, pod in enumerate(pods):
            # A pod that only our filter refused fits here, so it buys nothing: an autoscaler calls no extender.
            if packing.place([pod]) or not (fits := _fits(pod, rooms, scenario.node_pool[examples])).any():
                continue
            # The smallest node that holds all the pods that are left, or else the largest.
            enough = fits & (rooms >= np.sum([_requests(other) for other in pods[index:]], axis=0)).all(axis=1)
            cores = scenario.node_cpu[examples]
            best = enough & (cores == cores[enough].min()) if enough.any() else fits & (cores == cores[fits].max())
            self._buy(examples[best].tolist(), step, packing)
            packing.place([pod])

        for pool, floor in floors.items():
            if (missing := min(floor, self.most_nodes) - np.count_nonzero(packing.pools == pool)) > 0:
                usual = mode(group.size for group in self._group_of if group.pool == pool)
                in_pool = examples[scenario.node_pool[examples] == pool].tolist()
                for _ in range(missing):
                    self._buy([like for like in in_pool if self._group_of[like].size == usual], step, packing)

    def _buy(self, examples: list[int], step: int, packing: _Packing) -> None:
        """One node, in the smallest of these groups, which keeps the zones even."""
        fleet = self._fleet
        if len(packing.nodes) < self.most_nodes:
            sizes = Counter(self._group_of[fleet.lives[node].like] for node in packing.nodes)
            like = min(examples, key=lambda example: sizes[self._group_of[example]])
            node = fleet.buy(like, step)
            packing.add(node, fleet.pool_of(node), self._room_on_new(like, step))
            self._bought_at = fleet.cluster.clock()

    def _unneeded(self, floors: Mapping[str, int], packing: _Packing) -> list[int]:
        """Nodes that could all go together, in the order in which they would."""
        ready = len(self._fleet.ready)
        spare = Counter(packing.pools[:ready].tolist())
        spare.subtract(floors)
        pods = {
            index: self._movable(packing.nodes[index])
            for index in range(ready)
            if spare[packing.pools[index]] > 0 and (self._is_karpenter or packing.requested_share[index] <= _UNDERUSED)
        }
        if self._is_karpenter:
            order = sorted(pods, key=lambda index: len(pods[index]))
        else:
            # A pod that no controller would replace keeps its node.
            order = [index for index in pods if all(pod.owner for pod in pods[index])]
            order.sort(key=lambda index: (bool(pods[index]), packing.nodes[index] not in self._unneeded_since))

        barred, unneeded = np.arange(len(packing.nodes)) >= ready, []
        for index in order:
            if spare[packing.pools[index]] > 0 and index not in packing.taken:
                barred[index] = True
                if packing.place(pods[index], barred):
                    spare[packing.pools[index]] -= 1
                    unneeded.append(packing.nodes[index])
                else:
                    barred[index] = False
        return unneeded

    def _movable(self, node: int) -> list[Pod]:
        return [pod for pod in self._fleet.cluster.pods_on_node(self._fleet.ready[node]) if not pod.of_daemon_set]

    def _room_on_new(self, like: int, step: int) -> FloatArray:
        scenario = self._scenario
        room = np.floor([scenario.node_cpu[like] * 1000, scenario.node_mem[like], scenario.node_pods[like]])
        for pod in self._fleet.pinned_pods(like, step):
            room -= _requests(self._templates[scenario.pod_workload[pod]])
        return room


def _requests(pod: Pod) -> tuple[float, float, float]:
    return pod.demand.requests.get(CPU, 0), pod.demand.requests.get(MEMORY, 0), 1


def _fits(pod: Pod, room: FloatArray, pools: NDArray[Any]) -> BoolArray:
    fits = np.asarray((room >= _requests(pod)).all(axis=1), bool)
    selector = pod.constraints.node_selector
    return fits & (pools == selector[POOL_LABEL]) if selector else fits
