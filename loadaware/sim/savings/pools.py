"""Cuts a scenario into its pools, and a large one down to samples that can be replayed many times over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.base.errors import ConfigError
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.objects import GIB
from loadaware.sim.replay.resizing import with_nodes
from loadaware.sim.replay.scenario import NO_NODE, Resources, Scenario
from loadaware.sim.savings.advice import pods_running
from watcher.snapshot import CPU, MEMORY

# In `work_of`'s units, each about a millisecond of a replay. A study is some 30 replays: up to the first figure it
# ends within 15 minutes on two cores. A larger scenario is cut down to the second, which takes a third of that.
MOST_WORK: Final = 25_000
SAMPLE_WORK: Final = 8_000
_LEAST_SAMPLE: Final = 20
_MOST_POOLS: Final = 200
_DAY: Final = 86_400
# The large clouds charge about as much for a core as for 7.5 GiB.
_MEMORY_A_CORE: Final = 7.5 * GIB
# A pod that comes this close to the threshold of its pool's largest node leaves no room for any other.
_OVERSIZED: Final = 0.1
# The share of a node that load fills, at a usual budget of hot time.
_USUAL_USE: Final = 0.68


class Sample(NamedTuple):
    scenario: Scenario
    # How many times as much the whole pool needs: at its busiest, and on average.
    peak_scale: float = 1
    mean_scale: float = 1


@dataclass(frozen=True)
class Pool:
    name: str
    # Indexes into the whole scenario, in an order that does not depend on the file's.
    nodes: IntArray
    # Those of them that the samples have.
    sampled_nodes: IntArray
    # The workloads that need a node to themselves, and those nodes. The samples leave them out.
    oversized: IntArray
    own_nodes: IntArray
    # By which requests they have.
    samples: Mapping[str, Sample]
    sampled_share: float


def node_weights(scenario: Scenario) -> FloatArray:
    """What each node costs, in cores."""
    return scenario.node_cpu + scenario.node_mem / _MEMORY_A_CORE


def work_of(scenario: Scenario) -> float:
    """Fitted to replays of the benchmarks' clusters: each pod is placed, and each step refreshes every history."""
    return scenario.pods + scenario.steps * (2 + len(scenario.cpu) / 100)


def demand(scenario: Scenario, over_time: Callable[[FloatArray], float]) -> tuple[float, float]:
    """In nodes of the mean size: what requests fill at their most, and what the load would fill to the usual share."""
    running, asked, used = pods_running(scenario), 0.0, 0.0
    for request, use, size in (
        (scenario.cpu_request, scenario.cpu, scenario.node_cpu.mean()),
        (scenario.mem_request, scenario.mem, scenario.node_mem.mean()),
    ):
        asked = max(asked, np.einsum("w,wt->t", request * ~scenario.workload_pinned, running).max() / size)
        total = np.einsum("wt,wt->t", use, running)[scenario.warmup_steps :]
        used = max(used, over_time(total) / size / _USUAL_USE)
    return asked, used


def busiest(load: FloatArray) -> float:
    return float(np.percentile(load, 99))


def in_pools(scenario: Scenario) -> Scenario:
    """A workload that names no pool stays in the one where most of its pods ran, or else in the largest."""
    pools, pool_of_node, sizes = np.unique(scenario.node_pool, return_inverse=True, return_counts=True)
    if len(pools) > _MOST_POOLS:
        raise ConfigError(f"{len(pools):,} pools are more than the limit of {_MOST_POOLS}")
    votes = np.tile(sizes / (scenario.nodes + 1), (len(scenario.cpu), 1))
    known = scenario.pod_node != NO_NODE
    np.add.at(votes, (scenario.pod_workload[known], pool_of_node[scenario.pod_node[known]]), 1)
    settled = (scenario.workload_pool != "") | scenario.workload_pinned
    return replace(scenario, workload_pool=np.where(settled, scenario.workload_pool, pools[votes.argmax(axis=1)]))


def split(variants: Mapping[str, Scenario], budget: float) -> list[Pool]:
    """The pools that have pods to place. The variants differ only in their requests."""
    scenario = next(iter(variants.values()))
    movable = ~scenario.workload_pinned[scenario.pod_workload]
    names, pods = np.unique(scenario.workload_pool[scenario.pod_workload[movable]], return_counts=True)
    if not len(names):
        raise ConfigError("every pod of the scenario is pinned to its node, so there is nothing to place")
    too_much = work_of(scenario) + 2 * scenario.steps * (len(names) - 1) > MOST_WORK
    shares = zip(names.tolist(), (pods / pods.sum()).tolist(), strict=True)
    return [_pool(name, variants, budget, share if too_much else None) for name, share in shares]


def _pool(name: str, variants: Mapping[str, Scenario], budget: float, share: float | None) -> Pool:
    """With `share`, the pool is shortened, and gets that share of the work."""
    whole = next(iter(variants.values()))
    order = np.lexsort((whole.node_name, whole.node_pods, whole.node_mem, whole.node_cpu, whole.node_zone))
    nodes = order[whole.node_pool[order] == name]
    pods = (whole.workload_pinned | (whole.workload_pool == name))[whole.pod_workload]
    part, rows = _only(with_nodes(whole.along("pods", np.flatnonzero(pods)), nodes))
    oversized = _oversized(part, budget)
    largest = nodes[node_weights(part).argmax()]
    own_nodes = np.full(pods_running(part)[oversized].sum(axis=0).max(initial=0), largest)
    part = part.along("pods", np.flatnonzero(~oversized[part.pod_workload]))

    window = sample = part if share is None else _busiest_days(part)
    kept_nodes, kept_rows, fraction = np.arange(len(nodes)), np.arange(len(rows)), 1.0
    if share is not None and work_of(window) > share * MOST_WORK:
        fraction = min(max(share * SAMPLE_WORK / work_of(window), _LEAST_SAMPLE / len(rows)), 1)
        kept_nodes = _evenly(len(nodes), max(fraction * len(nodes), len(np.unique(part.node_zone))))
        sample, kept_rows = _only(with_nodes(_thinned(window, fraction, share * MOST_WORK), kept_nodes))

    samples = {}
    for variant, scenario in variants.items():
        requests = {array: getattr(scenario, array)[rows] for array in Resources._fields}
        samples[variant] = Sample(replace(sample, **{array: values[kept_rows] for array, values in requests.items()}))
        if share is not None and sample.pods:
            samples[variant] = _scaled(
                samples[variant].scenario, replace(window, **requests), replace(part, **requests)
            )
    return Pool(name, nodes, nodes[kept_nodes], rows[oversized], own_nodes, samples, fraction)


def _only(scenario: Scenario) -> tuple[Scenario, IntArray]:
    """Without containers, or workloads that have no pod, which every replay would pay for. Also the rows that stay."""
    rows, row_of_pod = np.unique(scenario.pod_workload, return_inverse=True)
    scenario = scenario.along("containers", rows[:0])
    return replace(
        scenario.along("workloads", rows) if len(rows) < len(scenario.cpu) else scenario, pod_workload=row_of_pod
    ), rows


def _oversized(pool: Scenario, budget: float) -> BoolArray:
    """Workloads whose pods make any node hot. More nodes would not cool those, and only dilute their share."""
    later, running = slice(pool.warmup_steps, None), pods_running(pool)
    most_cpu, most_memory = (DEFAULT_THRESHOLDS[resource] - _OVERSIZED for resource in (CPU, MEMORY))
    fills = (pool.cpu[:, later] > most_cpu * pool.node_cpu.max()) | (
        pool.mem[:, later] > most_memory * pool.node_mem.max()
    )
    node_steps = running[:, later].sum(axis=1, where=fills) * ~pool.workload_pinned
    # A rare burst is what the budget is for.
    allowed = budget * max(demand(pool, busiest)) * fills.shape[1]
    found: BoolArray = node_steps > allowed / 2
    return found


def _busiest_days(pool: Scenario) -> Scenario:
    """The later day that needs the most, and the day before it as its warm-up."""
    day = _DAY // pool.step_seconds
    if pool.steps <= 2 * day:
        return pool
    running = pods_running(pool)
    cpu, memory = (np.einsum("wt,wt->t", use, running) for use in (pool.cpu, pool.mem))
    load = np.maximum(cpu / pool.node_cpu.sum(), memory / pool.node_mem.sum())
    peak = pool.warmup_steps + int(load[pool.warmup_steps :].argmax())
    end = min(max(peak + day // 2, pool.warmup_steps + day), pool.steps)
    judged = max(end - day, pool.warmup_steps)
    start = max(judged - day, 0)
    pool = pool.along("pods", np.flatnonzero((pool.pod_start < end) & (pool.pod_end > start)))
    return replace(
        pool,
        warmup_steps=judged - start,
        start_unix=int(pool.time_of(start)),
        cpu=pool.cpu[:, start:end],
        mem=pool.mem[:, start:end],
        pod_start=np.maximum(pool.pod_start - start, 0),
        pod_end=np.minimum(pool.pod_end, end) - start,
    )


def _thinned(pool: Scenario, fraction: float, most_pods: float) -> Scenario:
    """Whole workloads, taken evenly from the lightest to the heaviest so that the sample has the pool's mix."""
    running = pods_running(pool)
    load = np.einsum("wt,wt->w", pool.cpu, running)
    order = np.lexsort((pool.workload_name, load))
    order = order[~pool.workload_pinned[order] & (running.max(axis=1)[order] > 0)]
    pods = np.flatnonzero(np.isin(pool.pod_workload, order[_evenly(len(order), fraction * len(order))]))
    # One CronJob may have more pods than all the rest.
    pods = pods[_evenly(len(pods), most_pods)]
    return pool.along("pods", np.union1d(pods, np.flatnonzero(pool.workload_pinned[pool.pod_workload])))


def _evenly(length: int, count: float) -> IntArray:
    taken = min(max(round(count), 1), length)
    return ((np.arange(taken) + 0.5) * length / max(taken, 1)).astype(np.intp)


def _scaled(sample: Scenario, window: Scenario, pool: Scenario) -> Sample:
    def need(scenario: Scenario, over_time: Callable[[FloatArray], float]) -> float:
        return max(*demand(scenario, over_time), 1e-9) * float(node_weights(scenario).mean())

    # By means, since a sample's total varies more than the pool's, while each node's load varies as much.
    to_window = need(window, np.mean) / need(sample, np.mean)
    to_pool = max(need(pool, busiest) / need(window, busiest), 1)
    return Sample(sample, to_window * to_pool, need(pool, np.mean) / need(sample, np.mean))
