"""What the API says of nodes: a few figures for each of them, or everything about one."""

import math
from collections.abc import Iterator
from itertools import compress
from typing import Any, Final

import msgspec
import numpy as np

from loadaware.base.arrays import FloatArray, share
from loadaware.core.cluster.holds import ExpectedPod, HoldKey, Relief
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.placeholder import placeholder_count
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pool, Pools
from loadaware.core.scoring.explain import PodEstimate, or_null
from watcher.snapshot import CPU, MEMORY, WINDOWS

_SHORT_NAMES: Final = {CPU: "cpu", MEMORY: "mem"}


class NodeRow(msgspec.Struct, rename="camel", gc=False):
    """Use, requests and holds are shares of allocatable. A stale node has the use that was last seen."""

    name: str
    state: str
    cpu: float | None
    mem: float | None
    sample_age: float | None
    cpu_requested: float
    mem_requested: float
    cpu_held: float
    mem_held: float
    pods: int
    ready: bool
    cordoned: bool
    # As stored in the NodeScore that covers the node.
    resource_score: int | None
    scheduler_score: int | None
    # Of "cpu" and "mem": those that are flagged in a NodeScore, and those above the node's threshold right now.
    need_evict: tuple[str, ...]
    hot: tuple[str, ...] = ()


class NodeList(msgspec.Struct):
    nodes: list[NodeRow]


class Window(msgspec.Struct):
    seconds: int
    mean: float | None
    std: float | None
    # The share of allocatable that holds add to this window; null for an extra signal.
    held: float | None


class Signal(msgspec.Struct, rename="camel"):
    name: str
    latest: float | None
    sample_age: float | None
    windows: list[Window]


class NodeHold(msgspec.Struct, rename="camel"):
    # The pod's namespace and name, its DaemonSet if it is still to come, or "relief/UID" if it has gone.
    pod: str
    # arriving, binding, starting, running or leaving.
    stage: str
    estimate: PodEstimate
    # What still counts on top of the newest sample.
    cpu_cores: float
    memory_bytes: float


class NodeDetail(msgspec.Struct, rename="camel"):
    node: NodeRow
    cpu_cores: float
    memory_bytes: float
    labels: dict[str, str]
    taints: list[str]
    pools: list[str]
    signals: list[Signal]
    holds: list[NodeHold]


def node_columns(pools: Pools, nodes: Nodes) -> Iterator[list[Any]]:
    """One list for each field of `NodeRow`. The arrays are read at once, so a caller may pause between lists."""
    names, states = nodes.names(), nodes.states()
    use = [nodes.reported(resource) * _scale(nodes, resource) for resource in RESOURCES]
    hot = [above(nodes.utilization(resource), nodes.threshold(resource)).tolist() for resource in RESOURCES]
    shares = [
        share(amount(resource), nodes.allocatable(resource))
        for amount in (nodes.requested, nodes.held)
        for resource in RESOURCES
    ]
    age, pod_count = nodes.sample_age(), nodes.pod_count() - placeholder_count(nodes)
    ready = nodes.derive("ready", lambda node: node.ready)
    cordoned = nodes.derive("cordoned", lambda node: node.unschedulable)
    ordered = _narrowest_last(pools)

    yield from (names, states)
    yield from map(or_null, use)
    yield or_null(age, 1)
    # Adding 0 turns the -0.0 that released holds leave behind into 0.0.
    yield from ((values.round(4) + 0.0).tolist() for values in shares)
    yield from (pod_count.astype(int).tolist(), ready.astype(bool).tolist(), cordoned.astype(bool).tolist())
    statuses = [pool.source.status for pool in ordered]
    for scores in (
        [status.resource_node_score for status in statuses],
        [status.scheduler_node_score for status in statuses],
    ):
        yield list(map({name: score for by_node in scores for name, score in by_node.items()}.get, names))
    flags: dict[str, set[str]] = {}
    for pool in ordered:
        for resource, flagged in pool.flagged.items():
            for name in flagged:
                flags.setdefault(name, set()).add(_SHORT_NAMES[resource])
    yield [tuple(sorted(flags[name])) if name in flags else () for name in names]
    yield [tuple(compress(_SHORT_NAMES.values(), marks)) for marks in zip(*hot, strict=True)]


def _scale(nodes: Nodes, signal: str) -> FloatArray | float:
    """Turns a reported share of capacity into one of allocatable. An extra signal keeps its own unit."""
    return share(nodes.capacity(signal), nodes.allocatable(signal), otherwise=np.nan) if signal in RESOURCES else 1.0


def node_detail(cluster: Cluster, pools: Pools, name: str) -> NodeDetail:
    node, nodes = cluster.nodes[name], Nodes.named(cluster, [name])
    return NodeDetail(
        NodeRow(*(column[0] for column in node_columns(pools, nodes))),
        node.allocatable.get(CPU, 0.0) / 1000,
        node.allocatable.get(MEMORY, 0.0),
        dict(node.labels),
        [f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}" for taint in node.taints],
        [pool.name for pool in _narrowest_last(pools) if name in pool.names],
        [_signal(nodes, signal) for signal in cluster.load.signals],
        list(_holds(nodes)),
    )


def _narrowest_last(pools: Pools) -> list[Pool]:
    return sorted(pools.current.values(), key=lambda pool: (pool.has_selector, pool.name))


def _signal(nodes: Nodes, name: str) -> Signal:
    scale = _scale(nodes, name)

    def window(seconds: int) -> Window:
        mean, std = (
            nodes.reported(name, seconds) * scale,
            nodes.take(nodes.cluster.load.signals[name].std[seconds]) * scale,
        )
        held = share(nodes.held(name, seconds), nodes.allocatable(name)) if name in RESOURCES else np.array([np.nan])
        if not _covers(nodes, name, seconds):
            mean = std = np.array([np.nan])
        return Window(seconds, *or_null(np.concatenate([mean, std, held])))

    latest, age = or_null(nodes.reported(name) * scale)[0], or_null(nodes.sample_age(name), 1)[0]
    return Signal(name, latest, age, list(map(window, WINDOWS)))


def _covers(node: Nodes, signal: str, seconds: int) -> bool:
    """Three minutes of samples make no ten-minute mean. The oldest tenth may be missing, since samples are spaced."""
    load = node.cluster.load
    stats, position = load.snapshot.signals.get(signal), node.take(load.position)
    if stats is None or stats.samples is None or position[0] < 0:
        return True
    return bool(np.isfinite(stats.samples.lowest(0.9 * seconds, position)).item())


def _holds(nodes: Nodes) -> Iterator[NodeHold]:
    cluster, row = nodes.cluster, int(nodes.rows[0])
    for key, hold in cluster.holds.by_key.items():
        if hold.row == row:
            cpu, memory = cluster.holds.counted(hold)[:, 0].tolist()
            yield NodeHold(*_whose(cluster, key), PodEstimate.of(hold.estimate), round(cpu / 1000, 4), round(memory))


def _whose(cluster: Cluster, key: HoldKey) -> tuple[str, str]:
    """A hold's pod and stage."""
    if isinstance(key, ExpectedPod):
        return key.workload, "arriving"
    hold, uid = cluster.holds.by_key[key], key if isinstance(key, str) else key.uid
    pod = cluster.pods_on.get(hold.row, {}).get(uid)
    if pod is None or isinstance(key, Relief):
        return pod.key if pod else f"relief/{uid}", "leaving"
    if uid in cluster.decided_at:
        return pod.key, "binding"
    return pod.key, "starting" if math.isinf(cluster.holds.since(hold)) else "running"
