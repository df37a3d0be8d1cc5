"""Turns what was seen of pods and nodes, step by step, into a scenario. No I/O."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.base.errors import ConfigError
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.history.starvation import SATURATED, unstarved
from loadaware.sim.replay.record_containers import (
    Container,
    ContainerSpec,
    ContainerUse,
    Float32Array,
    container_arrays,
    mean_use,
    qos_of,
)
from loadaware.sim.replay.scenario import LIMITS, MAX_CELLS, Scenario, check_size, scenario_from
from watcher.snapshot import CPU, MEMORY

_DAY: Final = 86_400
# The owner of a static pod is its node.
_PINNED_KINDS: Final = ("DaemonSet", "Node")
# A workload is kept to a pool if this share of its pods ran there.
_BOUND_TO_POOL: Final = 0.9


class Shape(NamedTuple):
    """Pods of one shape share a row of the scenario, so a workload whose requests changed has several."""

    workload: str
    cpu_request: float
    mem_request: float
    cpu_limit: float
    mem_limit: float
    containers: tuple[ContainerSpec, ...] = ()
    qos: str = ""

    @property
    def pinned(self) -> bool:
        return self.workload.split("/")[1] in _PINNED_KINDS


class PodKey(NamedTuple):
    """A StatefulSet reuses names, and the UID may have been dropped from the series."""

    namespace: str
    name: str
    uid: str
    node: str


@dataclass
class _Life:
    first: int
    last: int

    def cover(self, steps: IntArray) -> None:
        self.first, self.last = min(self.first, int(steps[0])), max(self.last, int(steps[-1]))


@dataclass(slots=True)
class _Pod:
    shape: Shape
    life: _Life
    # Its CPU in its first step, while it ran.
    first_cores: float = 0.0


@dataclass(slots=True)
class _Edges:
    """The steps in which a pod began or ended."""

    shape: Shape
    first: int
    # The sum of its mean CPU over each whole step, and its most memory.
    work: float = 0.0
    memory: float = 0.0


@dataclass
class _Slot:
    """A node of the scenario: real nodes of about one size, in one zone and pool, one after another."""

    name: str
    zone: str
    pool: str
    free_from: int = 0
    size: dict[str, float] = field(default_factory=dict)


class Recording:
    """CPU is in cores. `steps` arguments are step numbers, in order and not empty."""

    def __init__(self, start: int, step_seconds: int, steps: int) -> None:
        check_size("steps", steps)
        self.start, self.step_seconds, self.steps = start, step_seconds, steps
        self.notes: list[str] = []
        # Zone and pool by node; namespace, name and resource of what an HPA scales; every pod that was on a node.
        self.places: dict[str, tuple[str, str]] = {}
        self.autoscaled: set[tuple[str, ...]] = set()
        self.listed: set[PodKey] = set()
        self._nodes: dict[str, tuple[_Life, dict[str, float]]] = {}
        self._pods: dict[PodKey, _Pod] = {}
        self._edges: dict[PodKey, _Edges] = {}
        # By node and step: the sum of its pods' CPU.
        self._node_cores = defaultdict[str, Float32Array](lambda: np.zeros(steps, np.float32))
        self._containers = defaultdict[Shape, ContainerUse](lambda: ContainerUse(steps))
        # By shape, resource and step: the sum of the pods' use, and their number.
        self._use: dict[Shape, NDArray[np.float32]] = {}

    def add_node(self, name: str, resource: str, steps: IntArray, amount: float) -> None:
        life, size = self._nodes.setdefault(name, (_Life(self.steps, -1), {}))
        life.cover(steps)
        size[resource] = max(size.get(resource, 0.0), amount)

    def add_use(self, pod: PodKey, shape: Shape, resource: str, steps: IntArray, values: FloatArray) -> None:
        """A pod keeps the shape that it was first seen with."""
        known = self._pods.setdefault(pod, _Pod(shape, _Life(self.steps, -1)))
        check_size("pods", len(self._pods))
        if resource == CPU:
            self._node_cores[pod.node][steps] += values
            if steps[0] < known.life.first:
                known.first_cores = float(values[0])
        known.life.cover(steps)
        if known.shape not in self._use:
            check_size("workloads", len(self._use) + 1, self.steps)
            self._use[known.shape] = np.zeros((len(RESOURCES), 2, self.steps), np.float32)
        total, count = self._use[known.shape][RESOURCES.index(resource)]
        total[steps] += values
        count[steps] += 1

    def add_edge(self, pod: PodKey, shape: Shape, resource: str, steps: IntArray, values: FloatArray) -> None:
        """Steps in which the pod began or ended. CPU is the mean over the whole of each."""
        edges = self._edges.setdefault(pod, _Edges(shape, int(steps[0])))
        check_size("pods", len(self._edges))
        if resource == CPU:
            edges.work += float(values.sum())
        else:
            edges.memory = max(edges.memory, float(values.max()))

    def add_container(
        self, pod: PodKey, shape: Shape, name: str, resource: str, steps: IntArray, values: FloatArray
    ) -> None:
        self._containers[self._pods[pod].shape if pod in self._pods else shape].add(name, resource, steps, values)

    def scenario(self, warmup_seconds: float | None = None) -> Scenario:
        """Call once. By default the warm-up is a day, or half of a recording that is shorter than two."""
        self._count_short_pods()
        slots, slot_of = self._slots()
        pods = [(pod.life, pod.shape, slot_of[key.node]) for key, pod in self._pods.items() if key.node in slot_of]
        if not pods:
            raise ConfigError("no pod ran on a node of known size")
        if left_out := len(self._pods) - len(pods):
            self.notes.append(f"{left_out:,} pods are left out: their nodes have no allocatable CPU or memory.")
        self._note_unmeasured()
        pods.sort(key=lambda pod: (pod[0].first, not pod[1].pinned, pod[1], pod[2], pod[0].last))
        first, end = pods[0][0].first, max(life.last for life, _, _ in pods) + 1
        shapes = sorted({shape for _, shape, _ in pods})
        row_of = {shape: row for row, shape in enumerate(shapes)}
        containers = [self._containers[shape].lasting(shape.containers) for shape in shapes]
        self._make_up_for_starvation(dict(zip(shapes, containers, strict=True)))
        use = np.array([self._use[shape][:, :, first:end] for shape in shapes])
        self._note_gaps(use[:, :, 1].sum(axis=0).min(axis=0) > 0)
        pools = defaultdict[Shape, Counter[str]](Counter)
        for _, shape, slot in pods:
            pools[shape]["" if shape.pinned else slots[slot].pool] += 1

        steps = end - first
        warmup = min(_DAY // self.step_seconds, steps // 2)
        if warmup_seconds is not None and warmup_seconds < steps * self.step_seconds:
            warmup = int(warmup_seconds // self.step_seconds)
        elif warmup_seconds is not None:
            self.notes.append("--warmup would leave nothing to judge, so the default is used.")
        return scenario_from(
            {
                "step_seconds": self.step_seconds,
                "warmup_steps": warmup,
                "nodes_varied": len({(life.first, life.last) for life, _ in self._nodes.values()}) > 1,
                "start_unix": self.start + first * self.step_seconds,
                "node_name": [slot.name for slot in slots],
                "node_zone": [slot.zone for slot in slots],
                "node_pool": [slot.pool for slot in slots],
                "node_cpu": [slot.size[CPU] for slot in slots],
                "node_mem": [slot.size[MEMORY] for slot in slots],
                "node_pods": [slot.size.get("pods", LIMITS["pods"]) for slot in slots],
                "cpu": mean_use(use[:, 0, 0], use[:, 0, 1]),
                "mem": mean_use(use[:, 1, 0], use[:, 1, 1]),
                **{name: [getattr(shape, name) for shape in shapes] for name in ContainerSpec._fields[1:]},
                "workload_name": [shape.workload for shape in shapes],
                "workload_pinned": [shape.pinned for shape in shapes],
                "workload_pool": [_pool_of(pools[shape]) for shape in shapes],
                "workload_qos": [shape.qos or qos_of(own) for shape, own in zip(shapes, containers, strict=True)],
                "hpa_cpu": [self._is_autoscaled(shape, CPU) for shape in shapes],
                "hpa_mem": [self._is_autoscaled(shape, MEMORY) for shape in shapes],
                **(container_arrays(containers, slice(first, end)) if self._keeps(containers, steps) else {}),
                "pod_workload": [row_of[shape] for _, shape, _ in pods],
                "pod_start": [life.first - first for life, _, _ in pods],
                "pod_end": [life.last + 1 - first for life, _, _ in pods],
                "pod_node": [slot for _, _, slot in pods],
            }
        )

    def _count_short_pods(self) -> None:
        """A pod that met the end of at most one step gets one step, with the CPU time that it really used."""
        short = 0
        for key, edges in self._edges.items():
            pod = self._pods.get(key)
            if pod is None and edges.memory:
                for resource, amount in ((CPU, edges.work), (MEMORY, edges.memory)):
                    self.add_use(key, edges.shape, resource, np.array([edges.first]), np.array([amount]))
                short += 1
            elif (
                pod and edges.first == pod.life.first == pod.life.last < self.steps - 1 and edges.work < pod.first_cores
            ):
                self._use[pod.shape][0, 0, edges.first] -= pod.first_cores - edges.work
                self._node_cores[key.node][edges.first] -= pod.first_cores - edges.work
                short += 1
        if short:
            self.notes.append(f"{short:,} pods ran for less than a step: each gets one, with its CPU spread over it.")

    def _make_up_for_starvation(self, containers: dict[Shape, list[Container]]) -> None:
        saturated = {
            name: self._node_cores[name] >= SATURATED * size[CPU]
            for name, (_, size) in self._nodes.items()
            if size.get(CPU)
        }
        starved = defaultdict[Shape, FloatArray](lambda: np.zeros(self.steps))
        for key, pod in self._pods.items():
            life = slice(pod.life.first, pod.life.last + 1)
            if pod.shape in containers and key.node in saturated and saturated[key.node][life].any():
                starved[pod.shape][life] += saturated[key.node][life]
        for shape, pods in starved.items():
            total, count = self._use[shape][0]
            mean = total / np.where(count > 0, count, np.nan).astype(float)
            share = np.minimum(pods / np.maximum(count, 1), 1)
            wanted = unstarved(mean[:, None], share[:, None], np.array([shape.cpu_request]))[:, 0]
            factor = np.divide(wanted, mean, out=np.ones(self.steps), where=mean > 0)
            for cpu in (total, *(each.cpu for each in containers[shape])):
                cpu *= factor
        if minutes := sum(map(np.count_nonzero, saturated.values())) * self.step_seconds // 60:
            self.notes.append(
                f"Nodes were saturated for {minutes:,} minutes in all, which hides what their pods wanted: "
                "those pods count with at least their usual CPU."
            )

    def _is_autoscaled(self, shape: Shape, resource: str) -> bool:
        namespace, _, name = shape.workload.split("/")
        return (namespace, name, resource) in self.autoscaled

    def _keeps(self, containers: list[list[Container]], steps: int) -> bool:
        count = sum(map(len, containers))
        if count > LIMITS["containers"] or count * steps > MAX_CELLS:
            self.notes.append(f"Each container's own use is left out: {count:,} are too many for so many steps.")
            return False
        if count and (without := containers.count([])):
            self.notes.append(f"Each container's own use is left out for {without:,} workloads: some have no samples.")
        return count > 0

    def _note_unmeasured(self) -> None:
        if unmeasured := sorted(self.listed - self._pods.keys()):
            examples = ", ".join(f"{pod.namespace}/{pod.name}" for pod in unmeasured[:3])
            self.notes.append(
                f"{len(unmeasured):,} pods are left out, such as {examples}: they never started, ended before they "
                "were scraped, or are on a kubelet that is not."
            )

    def _slots(self) -> tuple[list[_Slot], dict[str, int]]:
        """A scenario's nodes are fixed, so a node that replaced another of its size takes that one's place."""
        slots: list[_Slot] = []
        slot_of: dict[str, int] = {}
        alike: dict[tuple[float, int, str, str], list[int]] = defaultdict(list)
        for name, (life, size) in sorted(self._nodes.items(), key=lambda node: (node[1][0].first, node[0])):
            if not (size.get(CPU) and size.get(MEMORY)):
                continue
            zone, pool = self.places.get(name, ("", ""))
            candidates = alike[size[CPU], round(size[MEMORY] / 2**30), zone, pool]
            index = next((index for index in candidates if slots[index].free_from <= life.first), len(slots))
            if index == len(slots):
                slots.append(_Slot(name, zone, pool))
                candidates.append(index)
            slot, slot_of[name] = slots[index], index
            slot.free_from = life.last + 1
            slot.size |= {resource: max(amount, slot.size.get(resource, 0)) for resource, amount in size.items()}
        if len({(life.first, life.last) for life, _ in self._nodes.values()}) > 1:
            self.notes.append(
                f"Nodes came and went: the scenario has {len(slots):,} throughout, in place of {len(slot_of):,}."
            )
        return slots, slot_of

    def _note_gaps(self, covered: NDArray[np.bool_]) -> None:
        if len(covered) < self.steps:
            self.notes.append(f"The source has data for only {len(covered):,} of the {self.steps:,} steps.")
        if gaps := int((~covered).sum()):
            self.notes.append(f"{gaps:,} steps have no data, and repeat the step before.")


def _pool_of(pods_in: Counter[str]) -> str:
    [(pool, pods)] = pods_in.most_common(1)
    return pool if pods >= _BOUND_TO_POOL * pods_in.total() else ""
