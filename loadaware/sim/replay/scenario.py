"""The scenario file: a cluster, each workload's use over time, and a stream of pods. docs/record.md has the format."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Final, NamedTuple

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


class Resources(NamedTuple):
    """A pod's or a container's, named as a scenario's arrays are. In cores and bytes; 0 is none."""

    cpu_request: float = 0.0
    mem_request: float = 0.0
    cpu_limit: float = 0.0
    mem_limit: float = 0.0


class _Layout(NamedTuple):
    axes: tuple[str, ...]
    holds: type
    # For text, the shortest length.
    least: float = 0
    most: float = np.inf
    # A container's array is required only in a file that has containers.
    required: bool = False


_NODES, _WORKLOADS, _PODS, _CONTAINERS = ("nodes",), ("workloads",), ("pods",), ("containers",)


@dataclass(frozen=True)
class Scenario:
    """In cores and bytes. Each field is an array of the file, with its layout. A limit of 0 is no limit."""

    step_seconds: Annotated[int, _Layout((), int, 60, 3600, required=True)]
    warmup_steps: Annotated[int, _Layout((), int, 0, LIMITS["steps"], required=True)]
    start_unix: Annotated[int, _Layout((), int, 86_400, 2**33)]
    synthetic: Annotated[bool, _Layout((), bool)]
    # Whether nodes came and went in the recorded cluster, as they do under an autoscaler.
    nodes_varied: Annotated[bool, _Layout((), bool)]

    node_cpu: Annotated[FloatArray, _Layout(_NODES, float, 0.001, _MOST_CORES, required=True)]
    node_mem: Annotated[FloatArray, _Layout(_NODES, float, 1, _MOST_MEMORY, required=True)]
    node_pods: Annotated[IntArray, _Layout(_NODES, int, 0, LIMITS["pods"])]
    node_name: Annotated[Names, _Layout(_NODES, str, 1)]
    node_zone: Annotated[Names, _Layout(_NODES, str)]
    node_pool: Annotated[Names, _Layout(_NODES, str)]

    cpu: Annotated[Series, _Layout(("workloads", "steps"), float, 0, _MOST_CORES, required=True)]
    mem: Annotated[Series, _Layout(("workloads", "steps"), float, 0, _MOST_MEMORY, required=True)]
    cpu_request: Annotated[FloatArray, _Layout(_WORKLOADS, float, 0, _MOST_CORES, required=True)]
    mem_request: Annotated[FloatArray, _Layout(_WORKLOADS, float, 0, _MOST_MEMORY, required=True)]
    cpu_limit: Annotated[FloatArray, _Layout(_WORKLOADS, float, 0, _MOST_CORES, required=True)]
    mem_limit: Annotated[FloatArray, _Layout(_WORKLOADS, float, 0, _MOST_MEMORY, required=True)]
    workload_name: Annotated[Names, _Layout(_WORKLOADS, str, 1)]
    workload_pinned: Annotated[BoolArray, _Layout(_WORKLOADS, bool)]
    workload_pool: Annotated[Names, _Layout(_WORKLOADS, str)]
    workload_qos: Annotated[Names, _Layout(_WORKLOADS, str)]
    workload_doubts: Annotated[Names, _Layout(_WORKLOADS, str)]
    hpa_cpu: Annotated[BoolArray, _Layout(_WORKLOADS, bool)]
    hpa_mem: Annotated[BoolArray, _Layout(_WORKLOADS, bool)]
    startup_cpu: Annotated[FloatArray, _Layout(_WORKLOADS, float, 0, _MOST_CORES)]
    startup_seconds: Annotated[FloatArray, _Layout(_WORKLOADS, float, 0, 86_400)]

    pod_workload: Annotated[IntArray, _Layout(_PODS, int, 0, LIMITS["workloads"], required=True)]
    pod_start: Annotated[IntArray, _Layout(_PODS, int, 0, LIMITS["steps"], required=True)]
    pod_end: Annotated[IntArray, _Layout(_PODS, int, 0, 2**31, required=True)]
    pod_node: Annotated[IntArray, _Layout(_PODS, int, NO_NODE, LIMITS["nodes"])]

    container_workload: Annotated[IntArray, _Layout(_CONTAINERS, int, 0, LIMITS["workloads"], required=True)]
    container_name: Annotated[Names, _Layout(_CONTAINERS, str, 1, required=True)]
    container_cpu: Annotated[Series, _Layout(("containers", "steps"), float, 0, _MOST_CORES, required=True)]
    container_mem_peak: Annotated[Series, _Layout(("containers", "steps"), float, 0, _MOST_MEMORY, required=True)]
    container_cpu_request: Annotated[FloatArray, _Layout(_CONTAINERS, float, 0, _MOST_CORES, required=True)]
    container_mem_request: Annotated[FloatArray, _Layout(_CONTAINERS, float, 0, _MOST_MEMORY, required=True)]
    container_cpu_limit: Annotated[FloatArray, _Layout(_CONTAINERS, float, 0, _MOST_CORES, required=True)]
    container_mem_limit: Annotated[FloatArray, _Layout(_CONTAINERS, float, 0, _MOST_MEMORY, required=True)]
    container_doubts: Annotated[Names, _Layout(_CONTAINERS, str)]
    container_oom_kills: Annotated[IntArray, _Layout(_CONTAINERS, int, 0, 2**31)]
    container_mem_unseen: Annotated[FloatArray, _Layout(_CONTAINERS, float, 0, _MOST_MEMORY)]
    container_cpu_min: Annotated[FloatArray, _Layout(_CONTAINERS, float)]
    container_mem_min: Annotated[FloatArray, _Layout(_CONTAINERS, float)]
    container_cpu_max: Annotated[FloatArray, _Layout(_CONTAINERS, float)]
    container_mem_max: Annotated[FloatArray, _Layout(_CONTAINERS, float)]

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


_ARRAYS: Final[dict[str, _Layout]] = {name: hint.__metadata__[0] for name, hint in Scenario.__annotations__.items()}
_OF_CONTAINERS: Final = {name for name in _ARRAYS if name.startswith("container_")}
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
    left_out = () if len(scenario.container_name) else _OF_CONTAINERS
    arrays = {name: getattr(scenario, name) for name in _ARRAYS if name not in left_out}
    with whole_file(path) as file:
        np.savez_compressed(file, format_version=FORMAT_VERSION, **arrays)


def scenario_from(given: Mapping[str, ArrayLike]) -> Scenario:
    """Arrays that this release does not know are ignored."""
    version = _checked("format_version", given.get("format_version", FORMAT_VERSION), {})
    if version > FORMAT_VERSION:
        raise ConfigError(f"format_version is {version}, and this release reads up to {FORMAT_VERSION}")
    absent = [name for name, layout in _ARRAYS.items() if layout.required and name not in given]
    if missing := [name for name in absent if name not in _OF_CONTAINERS]:
        raise ConfigError(f"not a scenario: it has no {', '.join(missing)}")
    if absent and given.keys() & _OF_CONTAINERS:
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
