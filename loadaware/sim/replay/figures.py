"""What a placement comes to: each node's load over time, and the figures that policies are compared by."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.scenario import NO_NODE, Scenario
from watcher.snapshot import CPU, MEMORY

HOT: Final = DEFAULT_THRESHOLDS[CPU]
_DAY: Final = 86_400


class Stay(NamedTuple):
    """A pod on one node, or on none, in steps `start` to `end - 1`. Eviction ends one stay and begins the next."""

    pod: int
    node: int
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


@dataclass(frozen=True)
class Outcome:
    name: str
    title: str
    figures: Figures
    # Each pod's first node.
    placements: IntArray
    # By node and step: `heat_of` its use. Infinite where it is saturated, and NaN where it has no pod of its own.
    heat: NDArray[np.float32]
    notes: tuple[str, ...] = ()
    # The step of each eviction, the warm-up's included.
    eviction_steps: tuple[int, ...] = ()


def stays_of(scenario: Scenario, node_of_pod: IntArray) -> list[Stay]:
    columns = range(scenario.pods), node_of_pod.tolist(), scenario.pod_start.tolist(), scenario.pod_end.tolist()
    return list(map(Stay, *columns))


def heat_of(cpu: FloatArray, memory: FloatArray) -> FloatArray:
    """From shares of allocatable to the larger share of their thresholds. Above 1 is hot."""
    return np.maximum(cpu / DEFAULT_THRESHOLDS[CPU], memory / DEFAULT_THRESHOLDS[MEMORY])


def measure(name: str, title: str, scenario: Scenario, stays: list[Stay], notes: tuple[str, ...] = ()) -> Outcome:
    """`stays` begins with every pod's first, in the pods' order."""
    shape = (scenario.nodes, scenario.steps)
    cpu, mem, in_use, running = np.zeros(shape), np.zeros(shape), np.zeros(shape, bool), np.zeros(scenario.steps)
    for pod, node, start, end in stays:
        if node != NO_NODE:
            workload = scenario.pod_workload[pod]
            cpu[node, start:end] += scenario.cpu[workload, start:end]
            mem[node, start:end] += scenario.mem[workload, start:end]
            running[start:end] += 1
            # An autoscaler would remove a node that runs nothing but DaemonSets.
            in_use[node, start:end] |= ~scenario.workload_pinned[workload]

    cores, size = scenario.node_cpu[:, None], scenario.node_mem[:, None]
    judged = slice(scenario.warmup_steps, None)
    hottest, hot, saturated, unserved = np.zeros(shape), 0, 0, 0.0
    for wanted, minutes in _with_startups(scenario, stays, cpu):
        heat = np.where((wanted > cores) | (mem > size), np.inf, heat_of(wanted / cores, mem / size))
        np.maximum(hottest, heat, out=hottest)
        hot += int((heat[:, judged] > 1).sum()) * minutes
        saturated += int(np.isinf(heat[:, judged]).sum()) * minutes
        unserved += float(np.maximum(wanted[:, judged] - cores, 0).sum()) * minutes / 60
    hottest[~in_use & (hottest <= 1)] = np.nan
    evictions = sum(stay.start >= scenario.warmup_steps for stay in stays[scenario.pods :])
    pod_days = running[judged].sum() * scenario.step_seconds / _DAY
    figures = Figures(
        hot_node_minutes=hot,
        saturated_node_minutes=saturated,
        unserved_core_hours=round(unserved, 1),
        node_minutes=cpu[:, judged].size * scenario.step_seconds // 60,
        unplaced_pods=sum(stay.node == NO_NODE for stay in stays),
        mean_nodes_in_use=round(float(in_use[:, judged].sum(axis=0).mean()), 1),
        evictions=evictions,
        evicted_percent_per_day=round(float(100 * evictions / pod_days), 2) if pod_days else 0.0,
    )
    placements = np.array([stay.node for stay in stays[: scenario.pods]])
    eviction_steps = tuple(stay.start for stay in stays[scenario.pods :])
    return Outcome(name, title, figures, placements, hottest.astype(np.float32), notes, eviction_steps)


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
            if node != NO_NODE and start and (left := scenario.startup_seconds[row] - into_step) > 0:
                steps = slice(start, min(start + math.ceil(left / step_seconds), end))
                wanted[node, steps] += np.maximum(scenario.startup_cpu[row] - scenario.cpu[row, steps], 0)
        yield wanted, 1
