"""The scenario file: a cluster, each workload's use over time, and a stream of pods. docs/record.md has the format."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.base.errors import ConfigError
from loadaware.base.files import whole_file
from loadaware.sim.replay.npz import read_arrays

FORMAT_VERSION: Final = 1
NO_NODE: Final = -1
# Nodes times steps, which a replay holds several times over.
MAX_CELLS: Final = 2**25
# Workloads or containers times steps: 14 days of 30,000. Four such arrays are what `record` can hold in 4 GiB.
_MAX_USE_CELLS: Final = 125_000_000
LIMITS: Final = {"nodes": 10_000, "workloads": 100_000, "containers": 200_000, "steps": 50_000, "pods": 2_000_000}
# A Monday at midnight UTC, for files that do not say when they begin.
_DEFAULT_START: Final = 1_704_067_200
_MOST_CORES: Final = 1e6
_MOST_MEMORY: Final = 2.0**50
_LONGEST_NAME: Final = 512
_MOST_NAME_BYTES: Final = 2**27
_QOS_CLASSES: Final = ("", "Guaranteed", "Burstable", "BestEffort")

Names = NDArray[np.str_]
# In single or double precision.
Series = NDArray[np.floating[Any]]


class Doubt(StrEnum):
    """What `record` saw that speaks against changing a request."""

    autoscaled = "autoscaled"
    limits_unknown = "limits-unknown"
    unmeasured = "unmeasured"
    restarted = "restarted"
    throttled = "throttled"
    # Set when a file is opened: the release that recorded it did not look for any of the others.
    old_recording = "old-recording"


@dataclass(frozen=True)
class Scenario:
    """In cores and bytes. Fields are named as the file's arrays are. A limit of 0 is no limit."""

    step_seconds: int
    warmup_steps: int
    start_unix: int
    synthetic: bool
    # Whether nodes came and went in the recorded cluster, as they do under an autoscaler.
    nodes_varied: bool
    node_cpu: FloatArray
    node_mem: FloatArray
    node_pods: IntArray
    node_name: Names
    node_zone: Names
    node_pool: Names
    cpu: Series
    mem: Series
    cpu_request: FloatArray
    mem_request: FloatArray
    cpu_limit: FloatArray
    mem_limit: FloatArray
    workload_name: Names
    workload_pinned: BoolArray
    workload_pool: Names
    workload_qos: Names
    workload_doubts: Names
    hpa_cpu: BoolArray
    hpa_mem: BoolArray
    startup_cpu: FloatArray
    startup_seconds: FloatArray
    pod_workload: IntArray
    pod_start: IntArray
    pod_end: IntArray
    pod_node: IntArray
    container_workload: IntArray
    container_name: Names
    container_cpu: Series
    container_mem_peak: Series
    container_cpu_request: FloatArray
    container_mem_request: FloatArray
    container_cpu_limit: FloatArray
    container_mem_limit: FloatArray
    container_doubts: Names
    container_oom_kills: IntArray
    container_mem_unseen: FloatArray
    container_cpu_min: FloatArray
    container_mem_min: FloatArray
    container_cpu_max: FloatArray
    container_mem_max: FloatArray

    @property
    def steps(self) -> int:
        return int(self.cpu.shape[1])

    @property
    def nodes(self) -> int:
        return len(self.node_cpu)

    @property
    def pods(self) -> int:
        return len(self.pod_start)

    def time_of(self, step: int) -> float:
        return float(self.start_unix + step * self.step_seconds)

    @property
    def has_zones(self) -> bool:
        return bool((self.node_zone != "").any())

    @property
    def recorded(self) -> bool:
        """Whether it says where every pod ran."""
        return bool((self.pod_node != NO_NODE).all())

    def along(self, axis: str, indexes: IntArray) -> "Scenario":
        """With only these nodes, pods or the like. Arrays that hold indexes into that axis are the caller's to mend."""
        names = [name for name, layout in _ARRAYS.items() if layout.axes[:1] == (axis,)]
        return replace(self, **{name: getattr(self, name)[indexes] for name in names})


class _Layout(NamedTuple):
    axes: tuple[str, ...]
    holds: type
    # For text, the shortest length.
    least: float = 0
    most: float = np.inf


# In an order in which each axis is first met in a required array.
_REQUIRED: Final = {
    "step_seconds": _Layout((), int, 60, 3600),
    "warmup_steps": _Layout((), int, 0, LIMITS["steps"]),
    "node_cpu": _Layout(("nodes",), float, 0.001, _MOST_CORES),
    "node_mem": _Layout(("nodes",), float, 1, _MOST_MEMORY),
    "cpu": _Layout(("workloads", "steps"), float, 0, _MOST_CORES),
    "mem": _Layout(("workloads", "steps"), float, 0, _MOST_MEMORY),
    "cpu_request": _Layout(("workloads",), float, 0, _MOST_CORES),
    "mem_request": _Layout(("workloads",), float, 0, _MOST_MEMORY),
    "cpu_limit": _Layout(("workloads",), float, 0, _MOST_CORES),
    "mem_limit": _Layout(("workloads",), float, 0, _MOST_MEMORY),
    "pod_workload": _Layout(("pods",), int, 0, LIMITS["workloads"]),
    "pod_start": _Layout(("pods",), int, 0, LIMITS["steps"]),
    "pod_end": _Layout(("pods",), int, 0, 2**31),
}
_OPTIONAL: Final = {
    "start_unix": _Layout((), int, 86_400, 2**33),
    "synthetic": _Layout((), bool),
    "nodes_varied": _Layout((), bool),
    "node_pods": _Layout(("nodes",), int, 0, LIMITS["pods"]),
    "node_name": _Layout(("nodes",), str, 1),
    "node_zone": _Layout(("nodes",), str),
    "node_pool": _Layout(("nodes",), str),
    "workload_name": _Layout(("workloads",), str, 1),
    "workload_pool": _Layout(("workloads",), str),
    "workload_qos": _Layout(("workloads",), str),
    "workload_doubts": _Layout(("workloads",), str),
    "hpa_cpu": _Layout(("workloads",), bool),
    "hpa_mem": _Layout(("workloads",), bool),
    "startup_cpu": _Layout(("workloads",), float, 0, _MOST_CORES),
    "startup_seconds": _Layout(("workloads",), float, 0, 86_400),
    "workload_pinned": _Layout(("workloads",), bool),
    "pod_node": _Layout(("pods",), int, NO_NODE, LIMITS["nodes"]),
}
# All of these, or none.
_CONTAINERS: Final = {
    "container_workload": _Layout(("containers",), int, 0, LIMITS["workloads"]),
    "container_name": _Layout(("containers",), str, 1),
    "container_cpu": _Layout(("containers", "steps"), float, 0, _MOST_CORES),
    "container_mem_peak": _Layout(("containers", "steps"), float, 0, _MOST_MEMORY),
    "container_cpu_request": _Layout(("containers",), float, 0, _MOST_CORES),
    "container_mem_request": _Layout(("containers",), float, 0, _MOST_MEMORY),
    "container_cpu_limit": _Layout(("containers",), float, 0, _MOST_CORES),
    "container_mem_limit": _Layout(("containers",), float, 0, _MOST_MEMORY),
}
# Each may be given beside the containers.
_EVIDENCE: Final = {
    "container_doubts": _Layout(("containers",), str),
    "container_oom_kills": _Layout(("containers",), int, 0, 2**31),
    "container_mem_unseen": _Layout(("containers",), float, 0, _MOST_MEMORY),
    "container_cpu_min": _Layout(("containers",), float, 0),
    "container_mem_min": _Layout(("containers",), float, 0),
    "container_cpu_max": _Layout(("containers",), float, 0),
    "container_mem_max": _Layout(("containers",), float, 0),
}
_ARRAYS: Final = _REQUIRED | _OPTIONAL | _CONTAINERS | _EVIDENCE
_LAYOUTS: Final = {"format_version": _Layout((), int, 1, 2**31)} | _ARRAYS
_KINDS: Final = {
    int: ("iuf", "whole numbers"),
    float: ("iuf", "numbers"),
    bool: ("b", "booleans"),
    str: ("U", "text"),
}


def load_scenario(path: Path) -> Scenario:
    try:
        return scenario_from(read_arrays(path, _LAYOUTS, partial(_check_form, sizes={})))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def save_scenario(scenario: Scenario, path: Path) -> None:
    names = _ARRAYS if len(scenario.container_name) else _REQUIRED | _OPTIONAL
    arrays = {name: getattr(scenario, name) for name in names}
    with whole_file(path) as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def scenario_from(given: Mapping[str, ArrayLike]) -> Scenario:
    """Arrays that this release does not know are ignored."""
    version = _checked("format_version", given.get("format_version", FORMAT_VERSION), {})
    if version > FORMAT_VERSION:
        raise ConfigError(f"format_version is {version}, and this release reads up to {FORMAT_VERSION}")
    if missing := [name for name in _REQUIRED if name not in given]:
        raise ConfigError(f"not a scenario: it has no {', '.join(missing)}")
    if (absent := [name for name in _CONTAINERS if name not in given]) and given.keys() & (_CONTAINERS | _EVIDENCE):
        raise ConfigError(f"it has containers, but no {', '.join(absent)}")
    sizes: dict[str, int] = {}
    arrays = {name: _checked(name, given[name], sizes) for name in _ARRAYS if name in given}
    check_size("nodes", sizes["nodes"], sizes["steps"])
    defaults: dict[str, Any] = {
        name: np.zeros([sizes.get(axis, 0) for axis in layout.axes], layout.holds)
        for name, layout in _ARRAYS.items()
        if name not in arrays
    }
    defaults |= {
        "start_unix": _DEFAULT_START,
        "synthetic": False,
        "nodes_varied": False,
        "node_pods": np.full(sizes["nodes"], LIMITS["pods"]),
        "node_name": np.array([f"node-{index:04}" for index in range(sizes["nodes"])]),
        "workload_name": np.array([f"default/Deployment/workload-{index}" for index in range(sizes["workloads"])]),
        "pod_node": np.full(sizes["pods"], NO_NODE),
    }
    scenario = Scenario(**(defaults | arrays))
    _check_consistent(scenario)
    # Every release has saved `synthetic`, which a file made by other means seldom has.
    if scenario.recorded and "synthetic" in given and not scenario.synthetic and "workload_doubts" not in given:
        scenario = replace(scenario, workload_doubts=np.full(sizes["workloads"], Doubt.old_recording.value))
    return replace(scenario, pod_end=np.minimum(scenario.pod_end, scenario.steps))


def check_size(axis: str, count: int, steps: int = 1) -> None:
    if count > LIMITS[axis]:
        raise ConfigError(f"{count:,} {axis} are more than the limit of {LIMITS[axis]:,}")
    if count > most_rows(axis, steps):
        raise ConfigError(f"{count:,} {axis} times {steps:,} steps are more than the limit of {_most_cells(axis):,}")


def most_rows(axis: str, steps: int) -> int:
    return min(LIMITS[axis], _most_cells(axis) // max(steps, 1))


def _most_cells(axis: str) -> int:
    return MAX_CELLS if axis == "nodes" else _MAX_USE_CELLS


def _check_form(name: str, dtype: np.dtype[Any], shape: tuple[int, ...], sizes: dict[str, int]) -> None:
    """Notes the length of each axis in `sizes`."""
    layout = _LAYOUTS[name]
    kinds, words = _KINDS[layout.holds]
    if len(shape) != len(layout.axes):
        wanted = f"have the shape [{', '.join(layout.axes)}]" if layout.axes else "be a single value"
        raise ConfigError(f"{name} must {wanted}, but has the shape {str(list(shape))[:80]}")
    # An empty list has no type of its own.
    if dtype.kind not in kinds and all(shape):
        raise ConfigError(f"{name} must hold {words}, not {dtype.name}")
    for axis, length in zip(layout.axes, shape, strict=True):
        if length < 0 or (length == 0 and axis != "containers"):
            raise ConfigError(f"{name} has no {axis}")
        check_size(axis, min(length, sys.maxsize))
        if sizes.setdefault(axis, length) != length:
            raise ConfigError(f"{name} has {length:,} {axis}, but the arrays before it have {sizes[axis]:,}")
    if len(shape) == 2:
        check_size(layout.axes[0], *shape)
    if layout.holds is str:
        # Every name takes the room of the longest.
        width, most = dtype.itemsize // 4, min(_LONGEST_NAME, _MOST_NAME_BYTES // 4 // max(shape[0], 1))
        if width > most:
            raise ConfigError(f"{name} holds text of {width:,} characters; the limit is {most}")


def _checked(name: str, given: ArrayLike, sizes: dict[str, int]) -> Any:
    array, layout = np.asarray(given), _LAYOUTS[name]
    _check_form(name, array.dtype, array.shape, sizes)
    if not array.size:
        return np.zeros(array.shape, layout.holds)
    if layout.holds is str:
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
        points = array.view(np.uint32).reshape(len(array), -1)
        if (invalid := ((points > sys.maxunicode) | ((points >= 0xD800) & (points < 0xE000))).any(axis=1)).any():
            raise ConfigError(f"{name}[{invalid.argmax()}] is not valid Unicode")
        _refuse(name, array, np.strings.str_len(array) < layout.least, f"must have 1 to {_LONGEST_NAME} characters")
    elif layout.holds is not bool:
        # Usage stays in single precision if it came so: it is nearly all of a scenario's size.
        array = array if array.ndim == 2 and array.dtype == np.float32 else array.astype(np.float64)
        within = (array >= layout.least) & (array <= layout.most)
        _refuse(name, array, ~within, f"must be from {layout.least:g} to {layout.most:g}")
        if layout.holds is int:
            _refuse(name, array, array % 1 != 0, "must be a whole number")
            array = array.astype(np.intp)
    return array if array.ndim else array.item()


def _check_consistent(scenario: Scenario) -> None:
    if scenario.step_seconds % 60:
        raise ConfigError(f"step_seconds is {scenario.step_seconds}; it must be whole minutes")
    if scenario.warmup_steps >= scenario.steps:
        raise ConfigError(f"warmup_steps is {scenario.warmup_steps}, which leaves none of {scenario.steps} steps")
    workload, start, end, node = scenario.pod_workload, scenario.pod_start, scenario.pod_end, scenario.pod_node
    _refuse("pod_workload", workload, workload >= len(scenario.cpu), f"must be below {len(scenario.cpu)} workloads")
    _refuse("pod_start", start, start >= scenario.steps, f"must be below {scenario.steps} steps")
    _refuse("pod_start", start, np.diff(start, prepend=0) < 0, "must not be less than the one before")
    _refuse("pod_end", end, end <= start, "must be after the pod's start")
    _refuse("pod_node", node, node >= scenario.nodes, f"must be below {scenario.nodes} nodes")
    _refuse("pod_node", node, scenario.workload_pinned[workload] & (node == NO_NODE), "must name a pinned pod's node")
    repeated = np.ones(scenario.nodes, bool)
    repeated[np.unique(scenario.node_name, return_index=True)[1]] = False
    _refuse("node_name", scenario.node_name, repeated, "must not repeat another")
    names = scenario.workload_name
    _refuse("workload_name", names, np.strings.count(names, "/") != 2, "must read namespace/Kind/name")
    qos, pool, owner = scenario.workload_qos, scenario.workload_pool, scenario.container_workload
    _refuse("workload_qos", qos, ~np.isin(qos, _QOS_CLASSES), f"must be empty, or one of {', '.join(_QOS_CLASSES[1:])}")
    _refuse("workload_pool", pool, (pool != "") & ~np.isin(pool, scenario.node_pool), "must be empty, or a node's pool")
    _refuse("container_workload", owner, owner >= len(scenario.cpu), f"must be below {len(scenario.cpu)} workloads")


def _refuse(name: str, array: NDArray[Any], wrong: NDArray[Any], rule: str) -> None:
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        where, value = f"[{', '.join(map(str, index))}]" if index else "", array[index].item()
        raise ConfigError(f"{name}{where} is {repr(value[:80]) if isinstance(value, str) else f'{value:g}'}; it {rule}")
