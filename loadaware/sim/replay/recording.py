"""Turns what was seen of pods and nodes, step by step, into a scenario. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.base.errors import ConfigError
from loadaware.base.findings import listing
from loadaware.core.cluster.hot import STARVING
from loadaware.core.history.starvation import unstarved
from loadaware.sim.replay.record_evidence import Evidence
from loadaware.sim.replay.record_specs import Shape, Specs
from loadaware.sim.replay.record_tables import Points, Table
from loadaware.sim.replay.scenario import LIMITS, Doubt, Resources, Scenario, check_size, scenario_from
from watcher.providers.prometheus_api import LabelledSeries
from watcher.snapshot import CPU, MEMORY

_DAY: Final = 86_400
# A workload is kept to a pool if this share of its pods ran there.
_BOUND_TO_POOL: Final = 0.9
# A container that has samples for less than this share of its pods' time is an init container, or hardly measured.
_LASTING: Final = 0.5


@dataclass
class _Node:
    first: int
    last: int
    size: dict[str, float] = field(default_factory=dict)


@dataclass
class _Slot:
    """A node of the scenario: real nodes of about one size, in one zone and pool, one after another."""

    name: str
    zone: str
    pool: str
    free_from: int = 0
    size: dict[str, float] = field(default_factory=dict)


class Recording:
    """CPU is in cores. Pods are numbered as in `pod_index`, and samples must be added oldest first."""

    def __init__(self, start: int, step_seconds: int, steps: int, specs: Specs, evidence: Evidence) -> None:
        self.start, self.step_seconds, self.steps = start, step_seconds, steps
        self.notes: list[str] = []
        self._specs, self._evidence = specs, evidence
        self._nodes: dict[str, _Node] = {}
        self._shapes = sorted(specs.shapes)
        self._pods = list(specs.pods)
        self.pod_index: dict[tuple[str, ...], int] = {pod: index for index, pod in enumerate(self._pods)}
        row_of = {shape: row for row, shape in enumerate(self._shapes)}
        self._node_names, self._pod_node = np.unique([pod.node for pod in self._pods], return_inverse=True)
        self._pod_row = np.array([row_of[shape] for shape in specs.pods.values()], np.intp)

        # By pod: its first and last step, and its CPU in the first while it ran.
        pods = len(self._pods)
        self._first, self._last, self._first_cores = np.full(pods, steps), np.full(pods, -1), np.zeros(pods)
        # By pod, of the steps in which it began or ended: the first, the sum of its CPU over each, and its most memory.
        self._first_edge, self._edge_work, self._edge_memory = np.full(pods, steps), np.zeros(pods), np.zeros(pods)
        self._node_cores = np.zeros((len(self._node_names), steps), np.float32)
        self._use = {resource: Table("workloads", steps) for resource in (CPU, MEMORY)}
        self._container_use = {resource: Table("containers", steps) for resource in (CPU, MEMORY)}
        # By a shape's row and a container's name: its row in those tables.
        self._container_rows: dict[tuple[int, str], int] = {}
        # By workload: cores and seconds.
        self.startups: dict[str, tuple[float, float]] = {}

    def steps_of(self, times: FloatArray) -> IntArray:
        """The steps that end at these times."""
        return np.rint((times - self.start) / self.step_seconds).astype(np.intp) - 1

    def points(self, found: Sequence[LabelledSeries], pods: Sequence[int]) -> Points:
        """The usable samples. `pods` has a number for each series, or -1 to leave it out."""
        series = np.repeat(np.arange(len(found)), [len(one.values) for one in found])
        times = np.concatenate([np.empty(0), *(one.times for one in found)])
        values = np.concatenate([np.empty(0), *(one.values for one in found)])
        steps, of_pod = self.steps_of(times), np.array(pods, np.intp)[series]
        usable = np.isfinite(values) & (values >= 0) & (steps >= 0) & (steps < self.steps) & (of_pod >= 0)
        return Points(series[usable], of_pod[usable], steps[usable], values[usable])

    def add_node(self, name: str, resource: str, steps: IntArray, amount: float) -> None:
        node = self._nodes.setdefault(name, _Node(steps.item(0), 0))
        node.last, node.size[resource] = max(node.last, steps.item(-1)), max(node.size.get(resource, 0.0), amount)

    def add_use(self, resource: str, points: Points) -> None:
        _, pods, steps, values = points
        np.minimum.at(self._first, pods, steps)
        np.maximum.at(self._last, pods, steps)
        self._use[resource].add(self._pod_row[pods], steps, values)
        if resource == CPU:
            np.add.at(
                self._node_cores.reshape(-1), self._pod_node[pods] * self.steps + steps, values.astype(np.float32)
            )
            first = steps == self._first[pods]
            self._first_cores[pods[first]] = values[first]

    def add_edges(self, resource: str, points: Points) -> None:
        """Steps in which a pod began or ended. CPU is the mean over the whole of each."""
        np.minimum.at(self._first_edge, points.pods, points.steps)
        if resource == CPU:
            np.add.at(self._edge_work, points.pods, points.values)
        else:
            np.maximum.at(self._edge_memory, points.pods, points.values)

    def add_containers(self, resource: str, points: Points, names: Sequence[str]) -> None:
        """`names` has each series' container."""
        present, first, of_point = np.unique(points.series, return_index=True, return_inverse=True)
        keys = zip(self._pod_row[points.pods[first]].tolist(), map(names.__getitem__, present.tolist()), strict=True)
        rows = np.array([self._container_rows.setdefault(key, len(self._container_rows)) for key in keys], np.intp)
        check_recordable("containers", len(self._container_rows), self.steps)
        table = self._container_use[resource]
        (table.add if resource == CPU else table.keep_highest)(rows[of_point], points.steps, points.values)

    def latest_starts(self, lasting: int) -> dict[int, dict[tuple[str, str], str]]:
        """Each workload by the step, namespace and name of its last pod to begin and then live so many seconds."""
        lived = (self._last - self._first) * self.step_seconds >= lasting
        pods = np.flatnonzero(lived & (self._first > self._first.min(initial=self.steps)))
        in_order = pods[np.argsort(self._first[pods], kind="stable")].tolist()
        starts = defaultdict[int, dict[tuple[str, str], str]](dict)
        for workload, pod in {self._shapes[self._pod_row[pod]].workload: pod for pod in in_order}.items():
            starts[self._first.item(pod)][self._pods[pod][:2]] = workload
        return starts

    def scenario(self, warmup_seconds: float | None = None) -> Scenario:
        """Call once. By default the warm-up is a day, or half of a recording that is shorter than two."""
        self._count_short_pods()
        slots, slot_of = self._slots()
        pod_slot = np.array([slot_of.get(name, -1) for name in self._node_names.tolist()], np.intp)[self._pod_node]
        pods = self._kept_pods(pod_slot)
        span = slice(int(self._first[pods].min()), int(self._last[pods].max()) + 1)
        rows, pod_workload = np.unique(self._pod_row[pods], return_inverse=True)
        shapes = [self._shapes[row] for row in rows]
        self._make_up_for_starvation()
        self._note_gaps(
            np.all([table.counts[: rows[-1] + 1, span].any(axis=0) for table in self._use.values()], axis=0)
        )
        pools = [Counter[str]() for _ in rows]
        for workload, slot in zip(pod_workload.tolist(), pod_slot[pods].tolist(), strict=True):
            pools[workload][slots[slot].pool] += 1

        steps = span.stop - span.start
        warmup = min(_DAY // self.step_seconds, steps // 2)
        if warmup_seconds is not None and warmup_seconds < steps * self.step_seconds:
            warmup = int(warmup_seconds // self.step_seconds)
        elif warmup_seconds is not None:
            self.notes.append("--warmup would leave nothing to judge, so the default is used.")
        return scenario_from(
            {
                "step_seconds": self.step_seconds,
                "warmup_steps": warmup,
                "start_unix": self.start + span.start * self.step_seconds,
                "nodes_varied": self._nodes_varied(),
                "node_name": [slot.name for slot in slots],
                "node_zone": [slot.zone for slot in slots],
                "node_pool": [slot.pool for slot in slots],
                "node_cpu": [slot.size[CPU] for slot in slots],
                "node_mem": [slot.size[MEMORY] for slot in slots],
                "node_pods": [slot.size.get("pods", LIMITS["pods"]) for slot in slots],
                **self._workload_arrays(rows.tolist(), span),
                "workload_pool": [
                    "" if shape.pinned else _pool_of(ran) for shape, ran in zip(shapes, pools, strict=True)
                ],
                "pod_workload": pod_workload,
                "pod_start": self._first[pods] - span.start,
                "pod_end": self._last[pods] + 1 - span.start,
                "pod_node": pod_slot[pods],
            }
        )

    def _kept_pods(self, pod_slot: IntArray) -> IntArray:
        """In order of arrival."""
        measured = self._last >= 0
        if not (measured & (pod_slot >= 0)).any():
            raise ConfigError("no pod ran on a node of known size, with cAdvisor series that have a container label")
        if left_out := np.count_nonzero(measured & (pod_slot < 0)):
            self.notes.append(f"{left_out:,} pods are left out: their nodes have no allocatable CPU or memory.")
        if unmeasured := sorted("/".join(self._pods[pod][:2]) for pod in np.flatnonzero(~measured)):
            self.notes.append(
                f"{len(unmeasured):,} pods are left out, such as {listing(unmeasured)}: they never started, "
                "ended before they were scraped, or are on a kubelet that is not."
            )
        movable = np.array([not shape.pinned for shape in self._shapes])[self._pod_row]
        order = np.lexsort((self._last, pod_slot, self._pod_row, movable, self._first))
        return order[(measured & (pod_slot >= 0))[order]]

    def _workload_arrays(self, rows: list[int], span: slice) -> dict[str, Any]:
        shapes, evidence = [self._shapes[row] for row in rows], self._evidence
        autoscaled = evidence.autoscaled(self._specs, {shape.workload for shape in shapes})
        if not evidence.has_autoscalers:
            self.notes.append(
                "No HPA was found. If there are some, keep kube_horizontalpodautoscaler_info and record again."
            )
        measured = defaultdict[int, dict[str, int]](dict)
        for (row, name), container_row in self._container_rows.items():
            measured[row][name] = container_row
        columns, container_rows = defaultdict[str, list[Any]](list), []
        for number, (row, shape) in enumerate(zip(rows, shapes, strict=True)):
            containers, whole = self._containers_of(row, measured[row])
            sums = map(sum, zip(Resources(), *containers.values(), strict=True))
            total = Resources(*(own or summed for own, summed in zip(shape.pod_level, sums, strict=True)))
            doubts = {
                Doubt.autoscaled: shape.workload in autoscaled,
                Doubt.unmeasured: not whole,
                Doubt.limits_unknown: not evidence.has_limits,
            }
            startup = self.startups.get(shape.workload, (0, 0))
            workload = total._asdict() | {
                "workload_name": shape.workload,
                "workload_pinned": shape.pinned,
                "workload_qos": shape.qos or (_qos_of(list(containers.values())) if evidence.has_limits else ""),
                "workload_doubts": " ".join(doubt for doubt, applies in doubts.items() if applies),
                "hpa_cpu": CPU in autoscaled.get(shape.workload, ()),
                "hpa_mem": MEMORY in autoscaled.get(shape.workload, ()),
                "startup_cpu": startup[0],
                "startup_seconds": startup[1],
            }
            described = self._describe(shape, containers) if whole else ()
            for values in (workload, *(values | {"container_workload": number} for values in described)):
                for name, value in values.items():
                    columns[name].append(value)
            container_rows += [measured[row][name] for name in containers if whole]
        if without := len(rows) - len(set(columns["container_workload"])):
            self.notes.append(
                f"{without:,} workloads get no advice: some of their containers have few samples or none."
            )
        arrays = {"cpu": self._use[CPU].take_means(rows, span), "mem": self._use[MEMORY].take_means(rows, span)}
        for name, resource in (("container_cpu", CPU), ("container_mem_peak", MEMORY)) if container_rows else ():
            arrays[name] = self._container_use[resource].take_means(container_rows, span)
        return {name: values for name, values in columns.items() if values} | arrays

    def _containers_of(self, row: int, measured: dict[str, int]) -> tuple[dict[str, Resources], bool]:
        """App containers and sidecars, and whether all of them were measured for most of their pods' time."""
        shape, of_shape = self._shapes[row], self._pod_steps[row]
        cpu, memory = (self._container_use[resource].counts for resource in (CPU, MEMORY))
        samples = {name: cpu[index].sum() for name, index in measured.items() if memory[index].any()}
        # A container that asks for nothing has no series, and old ones do not say which init containers are sidecars.
        inits, enough = dict(shape.init_containers), _LASTING * max(samples.values(), default=0)
        found = {name: inits.get(name, Resources()) for name in samples if samples[name] > enough}
        found = dict(sorted((found | dict(shape.containers)).items()))
        return found, bool(found) and all(samples.get(name, 0) > _LASTING * of_shape for name in found)

    @cached_property
    def _pod_steps(self) -> FloatArray:
        """By row: the steps of all its pods together."""
        return np.bincount(self._pod_row, np.maximum(self._last + 1 - self._first, 0)).astype(float)

    def _describe(self, shape: Shape, containers: dict[str, Resources]) -> Iterator[dict[str, Any]]:
        evidence, namespace = self._evidence, shape.workload.partition("/")[0]
        cpu, memory = (evidence.bounds(namespace, resource, list(containers.values())) for resource in (CPU, MEMORY))
        for (name, resources), cpu_bounds, mem_bounds in zip(containers.items(), cpu, memory, strict=True):
            values = resources._asdict() | {
                "name": name,
                "doubts": " ".join(sorted(evidence.doubts((shape.workload, name)))),
                "oom_kills": evidence.oom_kills[shape.workload, name],
                "mem_unseen": evidence.unseen_memory((shape.workload, name)),
                **dict(zip(("cpu_min", "cpu_max", "mem_min", "mem_max"), (*cpu_bounds, *mem_bounds), strict=True)),
            }
            yield {f"container_{key}": value for key, value in values.items()}

    def _count_short_pods(self) -> None:
        """A pod that met the end of at most one step gets one step, with the CPU time that it really used."""
        edge, work = self._first_edge, self._edge_work
        once = (edge == self._first) & (edge == self._last) & (edge < self.steps - 1) & (work < self._first_cores)
        excess = (work - self._first_cores)[once]
        np.add.at(self._use[CPU].totals, (self._pod_row[once], edge[once]), excess)
        np.add.at(self._node_cores, (self._pod_node[once], edge[once]), excess)
        never = np.flatnonzero((self._last < 0) & (self._edge_memory > 0))
        for resource, amounts in ((CPU, work), (MEMORY, self._edge_memory)):
            self.add_use(resource, Points(never, never, edge[never], amounts[never]))
        np.maximum(totals := self._use[CPU].totals[: len(self._shapes)], 0, out=totals)
        if short := len(excess) + len(never):
            self.notes.append(f"{short:,} pods ran for less than a step: each gets one, with its CPU spread over it.")

    def _make_up_for_starvation(self) -> None:
        cores = [self._nodes[name].size.get(CPU) if name in self._nodes else None for name in self._node_names.tolist()]
        saturated = self._node_cores >= STARVING * np.array([size or np.inf for size in cores], np.float32)[:, None]
        starved = defaultdict[int, list[int]](list)
        for pod in np.flatnonzero(saturated.max(axis=1)[self._pod_node] & (self._last >= 0)).tolist():
            starved[self._pod_row.item(pod)].append(pod)
        containers = defaultdict[int, list[int]](list)
        for (row, _), container_row in self._container_rows.items():
            containers[row].append(container_row)
        for row, pods in starved.items():
            share, total, count = np.zeros(self.steps), self._use[CPU].totals[row], self._use[CPU].counts[row]
            for pod in pods:
                life = slice(self._first[pod], self._last[pod] + 1)
                share[life] += saturated[self._pod_node[pod], life]
            mean, share = total / np.where(count > 0, count, np.nan), np.minimum(share / np.maximum(count, 1), 1)
            request = sum(resources.cpu_request for _, resources in self._shapes[row].containers)
            wanted = unstarved(mean[:, None], share[:, None], np.array([request], float))[:, 0]
            factor = np.divide(wanted, mean, out=np.ones(self.steps), where=mean > 0)
            total *= factor
            self._container_use[CPU].totals[containers[row]] *= factor
        if minutes := np.count_nonzero(saturated) * self.step_seconds // 60:
            self.notes.append(
                f"Nodes were saturated for {minutes:,} minutes in all, which hides what their pods wanted: "
                "those pods count with at least their usual CPU."
            )

    def _nodes_varied(self) -> bool:
        return len({(node.first, node.last) for node in self._nodes.values()}) > 1

    def _slots(self) -> tuple[list[_Slot], dict[str, int]]:
        """A scenario's nodes are fixed, so a node that replaced another of its size takes that one's place."""
        slots: list[_Slot] = []
        slot_of: dict[str, int] = {}
        alike: dict[tuple[float, int, str, str], list[int]] = defaultdict(list)
        for name, node in sorted(self._nodes.items(), key=lambda named: (named[1].first, named[0])):
            size = node.size
            if not (size.get(CPU) and size.get(MEMORY)):
                continue
            zone, pool = self._specs.places.get(name, ("", ""))
            candidates = alike[size[CPU], round(size[MEMORY] / 2**30), zone, pool]
            index = next((index for index in candidates if slots[index].free_from <= node.first), len(slots))
            if index == len(slots):
                slots.append(_Slot(name, zone, pool))
                candidates.append(index)
            slot, slot_of[name] = slots[index], index
            slot.free_from = node.last + 1
            slot.size |= {resource: max(amount, slot.size.get(resource, 0)) for resource, amount in size.items()}
        if self._nodes_varied():
            self.notes.append(
                f"Nodes came and went: the scenario has {len(slots):,} throughout, in place of {len(slot_of):,}. "
                "If an autoscaler did that, give `replay` and `savings` its name with --autoscaler."
            )
        return slots, slot_of

    def _note_gaps(self, covered: BoolArray) -> None:
        if len(covered) < self.steps:
            self.notes.append(f"The source has data for only {len(covered):,} of the {self.steps:,} steps.")
        if gaps := int((~covered).sum()):
            self.notes.append(f"{gaps:,} steps have no data, and repeat the step before.")


def _pool_of(pods_in: Counter[str]) -> str:
    [(pool, pods)] = pods_in.most_common(1)
    return pool if pods >= _BOUND_TO_POOL * pods_in.total() else ""


def _qos_of(containers: list[Resources]) -> str:
    """For a kube-state-metrics that does not tell it."""
    if not any(map(any, containers)):
        return "BestEffort" if containers else ""
    equal = (0 < own.cpu_request == own.cpu_limit and 0 < own.mem_request == own.mem_limit for own in containers)
    return "Guaranteed" if all(equal) else "Burstable"


def check_recordable(axis: str, count: int, steps: int = 1) -> None:
    try:
        check_size(axis, count, steps)
    except ConfigError as error:
        raise ConfigError(f"{error}; give a longer --step, a shorter --since, or a --node-regex") from None
