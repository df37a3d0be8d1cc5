"""What a placement comes to: each node's load over time, and the figures that policies are compared by."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.scenario import NO_NODE, Scenario
from watcher.snapshot import CPU, MEMORY

_DAY: Final = 86_400


class Stay(NamedTuple):
    """A pod on one node, or on none, in steps `start` to `end - 1`. A move ends one stay and begins the next."""

    pod: int
    node: int
    start: int
    end: int


class NodeLife(NamedTuple):
    """A node that is paid for in steps `start` to `end - 1`. It is the scenario's node `like`, or a copy of it."""

    like: int
    start: int
    end: int


@dataclass(frozen=True)
class Figures:
    """Over the steps after the warm-up, except `unplaced_pods`, which counts from the start."""

    hot_node_minutes: int
    saturated_node_minutes: int
    unserved_core_hours: float
    node_minutes: int
    unplaced_pods: int
    mean_nodes_in_use: float
    evictions: int
    evicted_percent_per_day: float
    node_hours: float
    core_hours: int
    mean_nodes: float
    # Of the node time that is paid for.
    hot_percent: float
    saturated_percent: float
    # By evictions and by drains.
    moved_percent_per_day: float
    # Of the time that pods should have run.
    waiting_percent: float


@dataclass(frozen=True)
class Outcome:
    name: str
    title: str
    figures: Figures
    # Each pod's first node.
    placements: IntArray
    # By node and step: `heat_of` its use. Infinite where it is saturated, and NaN where it has no pod of its own.
    # A node that is added takes the row of one of its size that has gone.
    heat: NDArray[np.float32]
    stays: Sequence[Stay]
    nodes: Sequence[NodeLife]
    # By step: the cores that are paid for, and those that the running pods want.
    cores_paid: FloatArray
    cores_wanted: FloatArray
    nodes_paid: IntArray
    # The step of each eviction, the warm-up's included.
    eviction_steps: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


def fixed_nodes(scenario: Scenario) -> list[NodeLife]:
    return [NodeLife(node, 0, scenario.steps) for node in range(scenario.nodes)]


def stays_of(scenario: Scenario, node_of_pod: IntArray) -> list[Stay]:
    columns = range(scenario.pods), node_of_pod.tolist(), scenario.pod_start.tolist(), scenario.pod_end.tolist()
    return list(map(Stay, *columns))


def heat_of(cpu: FloatArray, memory: FloatArray) -> FloatArray:
    """From shares of allocatable to the larger share of their thresholds. Above 1 is hot."""
    return np.maximum(cpu / DEFAULT_THRESHOLDS[CPU], memory / DEFAULT_THRESHOLDS[MEMORY])


def measure(
    name: str,
    title: str,
    scenario: Scenario,
    stays: list[Stay],
    nodes: list[NodeLife] | None = None,
    eviction_steps: Sequence[int] = (),
) -> Outcome:
    """`stays` begins with every pod's first, in the pods' order. By default the nodes are the scenario's."""
    nodes = nodes or fixed_nodes(scenario)
    row_of, likes = _shared_rows(scenario, nodes)
    shape = (len(likes), scenario.steps)
    cpu, mem, in_use, paid = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), np.zeros(shape, bool)
    for row, (_, start, end) in zip(row_of, nodes, strict=True):
        paid[row, start:end] = True
    by_row = [stay._replace(node=row_of[stay.node]) for stay in stays if stay.node != NO_NODE]
    for pod, row, start, end in by_row:
        workload = scenario.pod_workload[pod]
        cpu[row, start:end] += scenario.cpu[workload, start:end]
        mem[row, start:end] += scenario.mem[workload, start:end]
        # An autoscaler would remove a node that runs nothing but DaemonSets.
        in_use[row, start:end] |= ~scenario.workload_pinned[workload]

    cores, size = scenario.node_cpu[likes, None], scenario.node_mem[likes, None]
    judged = slice(scenario.warmup_steps, None)
    hottest, hot, saturated, unserved = np.zeros(shape), 0, 0, 0.0
    for wanted, minutes in _with_startups(scenario, by_row, cpu):
        heat = np.where((wanted > cores) | (mem > size), np.inf, heat_of(wanted / cores, mem / size))
        np.maximum(hottest, heat, out=hottest)
        hot += int((heat[:, judged] > 1).sum()) * minutes
        saturated += int(np.isinf(heat[:, judged]).sum()) * minutes
        unserved += float(np.maximum(wanted[:, judged] - cores, 0).sum()) * minutes / 60
    hottest[~in_use & (hottest <= 1)] = np.nan

    nodes_paid, cores_paid = paid.sum(axis=0), (paid * cores).sum(axis=0)
    node_minutes = int(nodes_paid[judged].sum()) * scenario.step_seconds // 60
    evictions = sum(step >= scenario.warmup_steps for step in eviction_steps)
    pod_steps, waited, moves = _pod_time(scenario, by_row)
    days_a_step = scenario.step_seconds / _DAY
    figures = Figures(
        hot_node_minutes=hot,
        saturated_node_minutes=saturated,
        unserved_core_hours=round(unserved, 1),
        node_minutes=node_minutes,
        unplaced_pods=len(stays) - len(by_row),
        mean_nodes_in_use=round(float(in_use[:, judged].sum(axis=0).mean()), 1),
        evictions=evictions,
        evicted_percent_per_day=_percent(evictions, (pod_steps - waited) * days_a_step, 2),
        node_hours=round(node_minutes / 60, 1),
        core_hours=round(float(cores_paid[judged].sum()) * scenario.step_seconds / 3600),
        mean_nodes=round(float(nodes_paid[judged].mean()), 1),
        hot_percent=_percent(hot, node_minutes, 2),
        saturated_percent=_percent(saturated, node_minutes, 2),
        moved_percent_per_day=_percent(moves, pod_steps * days_a_step, 1),
        waiting_percent=_percent(waited, pod_steps, 3),
    )
    placements = np.array([stay.node for stay in stays[: scenario.pods]])
    series = cores_paid, cpu.sum(axis=0), nodes_paid
    return Outcome(
        name, title, figures, placements, hottest.astype(np.float32), stays, nodes, *series, (*eviction_steps,)
    )


def _percent(part: float, whole: float, digits: int) -> float:
    return round(100 * part / whole, digits) if whole else 0.0


def _shared_rows(scenario: Scenario, nodes: list[NodeLife]) -> tuple[list[int], list[int]]:
    """Each node's row, and a node of the scenario that has each row's size. Thousands may come and go in a replay."""
    row_of, likes = [0] * len(nodes), list[int]()
    free: dict[tuple[float, float], deque[int]] = defaultdict(deque)
    # Within a step, nodes go before others come.
    events = [(life.start, True, node) for node, life in enumerate(nodes)]
    events += [(life.end, False, node) for node, life in enumerate(nodes) if life.end > life.start]
    for _, comes, node in sorted(events):
        like = nodes[node].like
        rows = free[scenario.node_cpu[like], scenario.node_mem[like]]
        if not comes:
            rows.append(row_of[node])
        elif rows:
            row_of[node] = rows.popleft()
        else:
            row_of[node] = len(likes)
            likes.append(like)
    return row_of, likes


def _pod_time(scenario: Scenario, stays: list[Stay]) -> tuple[int, int, int]:
    """After the warm-up: the steps that pods should have run, those that they waited, and how often they moved."""
    warmup, movable = scenario.warmup_steps, ~scenario.workload_pinned[scenario.pod_workload]
    wanted = np.maximum(scenario.pod_end - np.maximum(scenario.pod_start, warmup), 0)
    ran, moves, seen = 0, 0, set()
    for pod, _, start, end in stays:
        if movable[pod] and start < end:
            ran += max(end - max(start, warmup), 0)
            moves += pod in seen and start >= warmup
            seen.add(pod)
    return int(wanted.sum()), int(wanted[movable].sum()) - ran, moves


def _with_startups(scenario: Scenario, stays: list[Stay], cpu: FloatArray) -> Iterator[tuple[FloatArray, int]]:
    """The nodes' CPU in each part of a step, and that part's minutes. A step's mean would hide a short start-up."""
    step_seconds = scenario.step_seconds
    if not scenario.startup_seconds.any():
        yield cpu, step_seconds // 60
        return
    for into_step in range(0, step_seconds, 60):
        wanted = cpu.copy()
        for pod, node, start, end in stays:
            row = scenario.pod_workload[pod]
            # The pods of the first step were running already.
            if start and (left := scenario.startup_seconds[row] - into_step) > 0:
                steps = slice(start, min(start + math.ceil(left / step_seconds), end))
                wanted[node, steps] += np.maximum(scenario.startup_cpu[row] - scenario.cpu[row, steps], 0)
        yield wanted, 1
