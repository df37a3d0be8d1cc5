"""What each container should request, learned from the warm-up.

    CPU    = its 95th percentile, or its mean where our floor keeps the nodes that the load needs
    memory = the highest sample of any replica x (1 + margin)

People paste these into production, so any doubt keeps the present value, and no limit is ever lowered.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.scenario import NO_NODE, Doubt, Resources, Scenario, Series
from watcher.snapshot import CPU, MEMORY

MIB: Final = 2**20
_HOUR, _DAY = 3600, 86_400
_MILLICORE: Final = 0.001
_LEAST_CORES: Final = 0.01
# A container must have run for most of a day, to have met its daily peak. A shorter warm-up asks for most of
# itself, but never for less than a working day, nor for fewer samples than a 95th percentile needs.
_ENOUGH_HOURS, _LEAST_HOURS, _OF_WARMUP, _LEAST_SAMPLES = 20, 8, 0.8, 20
# A start-up lasts up to so long. A pod that lives no longer may begin and end between two scrapes.
_STARTUP_SECONDS: Final = 900
# A mean over minutes this close to the limit hides moments at it.
_NEAR_LIMIT: Final = 0.9


class Mark(NamedTuple):
    # The resources whose present request stays.
    keeps: tuple[str, ...]
    why: str


_BOTH: Final = (CPU, MEMORY)
GUARANTEED: Final = "guaranteed"
MARKS: Final = {
    GUARANTEED: Mark(_BOTH, "it is Guaranteed, and smaller requests would cost it that class"),
    Doubt.autoscaled: Mark(_BOTH, "an HPA or another autoscaler of pods may act on it"),
    "oom-killed": Mark(_BOTH, "it was OOM-killed, so its samples miss what it needs"),
    Doubt.restarted: Mark((MEMORY,), "it crashed or restarted, perhaps for lack of memory"),
    "missed-peak": Mark((MEMORY,), "the kernel saw a memory peak that the scrapes missed"),
    Doubt.throttled: Mark((CPU,), "its CPU limit throttled it, so its samples miss what it needs"),
    "startup-cpu": Mark((CPU,), "it needs more CPU to start"),
    "startup-memory": Mark((MEMORY,), "it needs more memory to start"),
    "no-data": Mark(_BOTH, "it did not run in the warm-up"),
    "few-samples": Mark(_BOTH, "it ran for too few samples in the warm-up"),
    "short-lived": Mark(_BOTH, "its pods end too soon for the scrapes to catch their peak"),
    Doubt.unmeasured: Mark(_BOTH, "some of its pod's containers have few samples or none"),
    "mean-only": Mark((MEMORY,), "the file has only its replicas' mean memory, and not their peak"),
    Doubt.old_recording: Mark((MEMORY,), "the recording is from a release that did not look for OOM kills"),
    Doubt.limits_unknown: Mark((), "the source has no limits, so no request is raised"),
    "class-unknown": Mark(_BOTH, "the source has neither limits nor QoS classes"),
    "pod-level": Mark(_BOTH, "its pod has resources besides its containers'"),
    "limit-range": Mark((), "a LimitRange bounds the advice"),
    "limit-raised": Mark((), "raise its memory limit too, to hold its peak or to stay Burstable"),
    "best-effort": Mark((), "with requests it becomes Burstable"),
    "outgrown": Mark((), "after the warm-up it used more memory than is proposed: check it first"),
}
# What a later release's `record` may write.
_UNKNOWN_MARK: Final = Mark(_BOTH, "the recording doubts it, for a reason that this release does not know")


class Rules(NamedTuple):
    cpu_percentile: float = 95
    # As a share of the peak.
    memory_margin: float = 0.15


@dataclass(frozen=True)
class Advice:
    """For one container of a workload, in cores and bytes. docs/savings.md describes each field."""

    workload: str
    container: str
    pods: float
    cpu_request: float
    cpu_proposed: float
    cpu_limit: float
    cpu_limit_proposed: float
    memory_request: float
    memory_proposed: float
    memory_limit: float
    memory_limit_proposed: float
    days: float
    memory_peak: float
    later_memory_peak: float | None
    cpu_passed_percent: float | None
    memory_passed_percent: float | None
    marks: tuple[str, ...]
    why: str
    oom_kills: int
    cpu_with_floor: float
    cpu_if_burstable: float | None
    memory_if_burstable: float | None


class Proposal(NamedTuple):
    advice: list[Advice]
    # The scenario once the advice is followed, and the same with CPU at its mean. Every pod has been replaced.
    followed: Scenario
    with_floor: Scenario


class _Version(NamedTuple):
    """A container, for as long as its pod's resources stayed the same."""

    row: int
    # Into the scenario's containers. None for a whole pod, whose containers are not known.
    container: int | None
    sizes: Resources
    cpu: Series
    memory: Series


def advise(scenario: Scenario, rules: Rules) -> Proposal:
    adviser, advice = _Adviser(scenario, rules), list[Advice]()
    changes: tuple[list[tuple[_Version, Resources]], ...] = ([], [])
    for (workload, container), versions in _containers(scenario).items():
        row, *proposals = adviser.advise(workload, container, versions)
        advice.append(row)
        for changed, sizes in zip(changes, proposals, strict=True):
            changed += zip(versions, sizes, strict=True)
    return Proposal(advice, *(_followed(scenario, changed) for changed in changes))


def pods_running(scenario: Scenario, ends: NDArray[np.intp] | None = None) -> NDArray[np.int32]:
    """By workload and step."""
    changes = np.zeros((len(scenario.cpu), scenario.steps + 1), np.int32)
    np.add.at(changes, (scenario.pod_workload, scenario.pod_start), 1)
    np.add.at(changes, (scenario.pod_workload, scenario.pod_end if ends is None else ends), -1)
    return np.cumsum(changes, axis=1, out=changes)[:, :-1]


def _containers(scenario: Scenario) -> dict[tuple[str, str], list[_Version]]:
    """By workload and name. The versions of one container share one past."""
    found, names = defaultdict(list), scenario.workload_name.tolist()
    for index, (row, name) in enumerate(zip(scenario.container_workload, scenario.container_name, strict=True)):
        sizes = Resources(*(getattr(scenario, f"container_{field}").item(index) for field in Resources._fields))
        use = scenario.container_cpu[index], scenario.container_mem_peak[index]
        found[names[row], str(name)].append(_Version(row, index, sizes, *use))
    for row in np.setdiff1d(np.arange(len(names)), scenario.container_workload).tolist():
        sizes = Resources(*(getattr(scenario, field).item(row) for field in Resources._fields))
        found[names[row], ""].append(_Version(row, None, sizes, scenario.cpu[row], scenario.mem[row]))
    return found


class _Adviser:
    def __init__(self, scenario: Scenario, rules: Rules) -> None:
        self._scenario, self._rules, self._recorded = scenario, rules, scenario.recorded
        self._running = pods_running(scenario)
        started_by = np.minimum(
            scenario.pod_start + math.ceil(_STARTUP_SECONDS / scenario.step_seconds), scenario.pod_end
        )
        self._starting = pods_running(scenario, started_by) > 0
        self._pods = np.bincount(scenario.pod_workload, minlength=len(scenario.cpu))
        # By row: when its last pod ended, and when the last one began.
        self._latest = np.zeros((len(scenario.cpu), 2), np.intp)
        np.maximum.at(self._latest, scenario.pod_workload, np.stack([scenario.pod_end, scenario.pod_start], axis=1))
        self._pod_level = _has_pod_level_resources(scenario)
        self._doubts = defaultdict[str, set[str]](set)
        for name, doubts, *scaled in zip(
            scenario.workload_name, scenario.workload_doubts, scenario.hpa_cpu, scenario.hpa_mem, strict=True
        ):
            self._doubts[name].update(doubts.split(), [Doubt.autoscaled] * any(scaled))
        # By pool, or "" for any: the most CPU and memory that leave its largest node cool, and its DaemonSets room.
        self._room = {}
        for pool in {"", *scenario.node_pool.tolist()}:
            nodes = (scenario.node_pool == pool) | (not pool)
            sizes = {CPU: scenario.node_cpu[nodes].max(), MEMORY: scenario.node_mem[nodes].max()}
            self._room[pool] = [float(size * DEFAULT_THRESHOLDS[resource]) for resource, size in sizes.items()]

    def advise(
        self, workload: str, name: str, versions: list[_Version]
    ) -> tuple[Advice, list[Resources], list[Resources]]:
        """Also gives each version's sizes, without our floor and with it."""
        scenario, rows = self._scenario, [version.row for version in versions]
        newest = max(versions, key=lambda version: tuple(self._latest[version.row]))
        cpu, memory = np.array([one.cpu for one in versions]), np.array([one.memory for one in versions])
        ran, in_warmup = self._running[rows] > 0, np.arange(scenario.steps) < scenario.warmup_steps
        past, later = ran & in_warmup, ran & ~in_warmup
        seen, peak = cpu[past].astype(np.float64), float(memory[past].max(initial=0))
        high, mean = (np.percentile(seen, self._rules.cpu_percentile), seen.mean()) if len(seen) else (0.0, 0.0)

        marks = {*self._doubts[workload], *self._class_marks(newest), *self._history_marks(versions, past)}
        # Made-up use knows no limit, so only a recording's shows throttling.
        if self._recorded and any(0 < _NEAR_LIMIT * one.sizes.cpu_limit <= one.cpu.max() for one in versions):
            marks.add(Doubt.throttled)
        indexes = [version.container for version in versions if version.container is not None]
        if kills := int(scenario.container_oom_kills[indexes].max(initial=0)):
            marks.add("oom-killed")
        marks.update(" ".join(scenario.container_doubts[indexes]).split())
        wanted = peak * (1 + self._rules.memory_margin)
        if past.any() and peak + scenario.container_mem_unseen[indexes].max(initial=0) > wanted:
            marks.add("missed-peak")
        if self._recorded and past.any() and memory[self._starting[rows]].max(initial=0) > wanted:
            marks.add("startup-memory")
        startup = scenario.startup_cpu[rows].max()
        if high < min(startup, newest.sizes.cpu_request):
            marks.add("startup-cpu")

        def propose(version: _Version, cores: float, doubts: set[str] = marks) -> Resources:
            return self._propose(version, cores, peak, doubts | set(self._class_marks(version)))

        lean = min(mean, high) if startup <= mean else high
        now, new = newest.sizes, propose(newest, high)
        if_burstable = self._propose(newest, high, peak, marks - {GUARANTEED}) if GUARANTEED in marks else None
        remarks = {
            "limit-range": new != self._propose(newest._replace(container=None), high, peak, marks),
            "limit-raised": new.mem_limit > now.mem_limit,
            "best-effort": scenario.workload_qos[newest.row] == "BestEffort" and new != now,
            "outgrown": new.mem_request != now.mem_request and (memory[later] > new.mem_request).any(),
        }
        named = sorted(map(str, marks)) + [mark for mark, applies in remarks.items() if applies]
        advice = Advice(
            workload=workload,
            container=name,
            pods=round(float(self._running[rows].sum() / scenario.steps), 2),
            cpu_request=now.cpu_request,
            cpu_proposed=new.cpu_request,
            cpu_limit=now.cpu_limit,
            cpu_limit_proposed=new.cpu_limit,
            memory_request=now.mem_request,
            memory_proposed=new.mem_request,
            memory_limit=now.mem_limit,
            memory_limit_proposed=new.mem_limit,
            days=round(float(past.any(axis=0).sum() * scenario.step_seconds / _DAY), 3),
            memory_peak=peak,
            later_memory_peak=float(memory[later].max()) if later.any() else None,
            cpu_passed_percent=_percent(cpu[later] > new.cpu_request + _MILLICORE / 2),
            memory_passed_percent=_percent(memory[later] > new.mem_request),
            marks=tuple(named),
            why="; ".join(mark_of(mark).why for mark in named),
            oom_kills=kills,
            cpu_with_floor=propose(newest, lean).cpu_request,
            cpu_if_burstable=if_burstable.cpu_request if if_burstable else None,
            memory_if_burstable=if_burstable.mem_request if if_burstable else None,
        )
        return advice, [propose(one, high) for one in versions], [propose(one, lean) for one in versions]

    def _class_marks(self, version: _Version) -> Iterator[str]:
        scenario, row = self._scenario, version.row
        if scenario.workload_qos[row] == "Guaranteed":
            yield GUARANTEED
        if not scenario.workload_qos[row] and Doubt.limits_unknown in scenario.workload_doubts[row]:
            yield "class-unknown"
        if self._pod_level[row]:
            yield "pod-level"

    def _history_marks(self, versions: list[_Version], past: BoolArray) -> Iterator[str]:
        scenario, rows = self._scenario, [version.row for version in versions]
        samples, hours_a_step = int(past.any(axis=0).sum()), scenario.step_seconds / _HOUR
        enough = min(max(_OF_WARMUP * scenario.warmup_steps * hours_a_step, _LEAST_HOURS), _ENOUGH_HOURS)
        if samples < max(enough / hours_a_step, _LEAST_SAMPLES):
            yield "few-samples" if samples else "no-data"
        elif self._running[rows].sum() <= self._pods[rows].sum() * max(_STARTUP_SECONDS / scenario.step_seconds, 1):
            yield "short-lived"
        if self._recorded and versions[0].container is None and self._running[rows].max() > 1:
            yield "mean-only"

    def _propose(self, version: _Version, cores: float, peak: float, marks: set[str]) -> Resources:
        scenario, now, index = self._scenario, version.sizes, version.container
        cpu_min, cpu_max, mem_min, mem_max = (
            0.0 if index is None else getattr(scenario, f"container_{bound}").item(index)
            for bound in ("cpu_min", "cpu_max", "mem_min", "mem_max")
        )
        cpu_room, mem_room = self._room[scenario.workload_pool[version.row]]
        cores = _round_up(max(min(cores, cpu_room), _LEAST_CORES, cpu_min), _MILLICORE)
        cores = min(cores, now.cpu_limit or math.inf, cpu_max or math.inf)
        # The margin gives way to the limit, and the limit to the peak.
        size = _round_up(min(peak * (1 + self._rules.memory_margin), mem_room), MIB)
        size = min(size, now.mem_limit or math.inf, mem_max or math.inf)
        least = max(peak, mem_min, 1)
        size = size if size >= least else _round_up(least, MIB)

        keeps = {resource for mark in marks for resource in mark_of(mark).keeps}
        may_raise = Doubt.limits_unknown not in marks
        if CPU in keeps or (cores > now.cpu_request and not may_raise):
            cores = now.cpu_request
        if MEMORY in keeps or (size > now.mem_request and not may_raise):
            size = now.mem_request
        new = Resources(cores, size, now.cpu_limit, now.mem_limit and max(now.mem_limit, size))
        # A pod whose requests meet its limits is Guaranteed, and a resize in place may not change the class.
        burstable = scenario.workload_qos[version.row] == "Burstable"
        if burstable and new != now and cores == now.cpu_limit and size == new.mem_limit and cores and size:
            new = new._replace(mem_limit=size + MIB)
        return now if max(new.mem_limit, size) > max(mem_max or math.inf, now.mem_limit) else new


def mark_of(name: str) -> Mark:
    return MARKS.get(name, _UNKNOWN_MARK)


def _has_pod_level_resources(scenario: Scenario) -> BoolArray:
    """By workload. The API server refuses containers that ask for more than such a pod, and less frees nothing."""
    count = len(scenario.cpu)
    sums = np.array([_by_workload(scenario, getattr(scenario, f"container_{field}")) for field in Resources._fields])
    totals = np.array([getattr(scenario, field) for field in Resources._fields])
    # kube-state-metrics has no series for them, but they show in the class.
    unexplained = (scenario.workload_qos == "Burstable") & ~sums.any(axis=0)
    # A pod's request is never below its containers' sum, but its limit may be.
    totals[:2] = np.maximum(totals[:2], sums[:2])
    differs = ((totals > 0) & ~np.isclose(totals, sums, rtol=1e-3)).any(axis=0)
    has_containers = np.bincount(scenario.container_workload, minlength=count) > 0
    found: BoolArray = (unexplained | differs) & has_containers
    return found


def _by_workload(scenario: Scenario, by_container: FloatArray) -> FloatArray:
    return np.bincount(scenario.container_workload, by_container, len(scenario.cpu)).astype(float)


def _followed(scenario: Scenario, changes: list[tuple[_Version, Resources]]) -> Scenario:
    names = [*Resources._fields, *(f"container_{field}" for field in Resources._fields)]
    arrays = {name: getattr(scenario, name).copy() for name in names}
    for version, sizes in changes:
        for field, before, after in zip(Resources._fields, version.sizes, sizes, strict=True):
            arrays[field][version.row] = max(round(arrays[field].item(version.row) + after - before, 6), 0)
            if version.container is not None:
                arrays[f"container_{field}"][version.container] = after
    # A pod's limit is the sum of those containers that have one, and the others' requests may now pass it.
    for resource in ("cpu", "mem"):
        limit = arrays[f"{resource}_limit"]
        np.maximum(limit, arrays[f"{resource}_request"], out=limit, where=limit > 0)
    return replace(unplaced(scenario), **arrays)


def unplaced(scenario: Scenario) -> Scenario:
    """Only pinned pods keep their recorded node."""
    pinned = scenario.workload_pinned[scenario.pod_workload]
    return replace(scenario, pod_node=np.where(pinned, scenario.pod_node, NO_NODE))


def _round_up(amount: float, unit: float) -> float:
    # Series are in single precision, where 0.2 is a little more than that.
    return round(float(math.ceil(amount / unit - (0.01 if unit < 1 else 0)) * unit), 6)


def _percent(exceeded: BoolArray) -> float | None:
    return round(100 * float(exceeded.mean()), 2) if len(exceeded) else None
