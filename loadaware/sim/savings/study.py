"""The cluster as it is, and the smallest that the proposed requests, our placement, or both would allow."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.base.errors import ConfigError
from loadaware.base.findings import listing
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.comparison import Conditions
from loadaware.sim.replay.figures import Figures, measure, stays_of
from loadaware.sim.replay.policies import STOCK, Policy, baseline, with_eviction, with_floor
from loadaware.sim.replay.resizing import with_nodes
from loadaware.sim.replay.scenario import NO_NODE, Scenario
from loadaware.sim.replay.simulation import Simulation
from loadaware.sim.replay.summary import counted
from loadaware.sim.replay.workers import run_all
from loadaware.sim.savings.advice import Advice, Rules, advise, unplaced
from loadaware.sim.savings.pools import SAMPLE_WORK, Pool, Sample, in_pools, node_weights, split, work_of
from loadaware.sim.savings.search import Found, Search, Trial, pick_nodes


class Row(NamedTuple):
    name: str
    title: str
    # Which requests it has, and whether loadaware places the pods.
    requests: str
    ours: bool


_PRESENT, _PROPOSED, _MEAN = "present", "proposed", "mean"
NOW: Final = Row("now", "Now", _PRESENT, False)
# Each list is in order of effort, so that of two rows with one cost the easier is the better.
FIXED: Final = (
    Row("stock", "Resizing alone", _PRESENT, False),
    Row("requests", "Proposed requests alone", _PROPOSED, False),
    Row("placement", "loadaware alone", _PRESENT, True),
    BOTH := Row("both", "Both", _PROPOSED, True),
)
AUTOSCALED: Final = (
    Row("today", "Today", _PRESENT, False),
    Row("requests", "Proposed requests alone", _PROPOSED, False),
    Row("floor", "loadaware's floor alone", _PRESENT, True),
    Row("both", "Proposed requests and the floor", _PROPOSED, True),
    Row("mean", "Mean CPU and the floor", _MEAN, True),
)
# Small clusters vary the most between draws, and are the cheapest to replay.
_LEAST_DRAWS, _MOST_DRAWS = 2, 8
# Enough recorded nodes to give the share of hot time.
_NODES_MEASURED: Final = 500

# Shows a line of progress.
Tell = Callable[[str], None]


class Loss(StrEnum):
    nothing = "nothing"
    node = "node"
    zone = "zone"


class Question(NamedTuple):
    ours: Policy
    rules: Rules = Rules()
    # The share of the later node-minutes that may be hot.
    budget: float = 0.01
    survive: Loss = Loss.nothing
    seed: int = 0
    spread: bool = False
    autoscaler: Autoscaler = Autoscaler.none


@dataclass(frozen=True, eq=False)
class Option:
    row: Row
    # By node of the scenario: how many like it run, on average. None if no number of nodes would do.
    counts: FloatArray | None
    # Of the node-minutes that were replayed, which leave out spare nodes and those of oversized pods.
    hot: float
    placed_all: bool = True
    # With an autoscaler: the percentages of pods that move in a day, and of pods' time that is spent waiting.
    moved: float = 0.0
    waiting: float = 0.0


@dataclass(frozen=True)
class Study:
    scenario: Scenario
    question: Question
    advice: list[Advice]
    # Each begins with the cluster as it is. Without an autoscaler the second is empty.
    fixed: list[Option]
    autoscaled: list[Option]
    # The scenario with the proposed requests and the fewest nodes.
    resized: Scenario | None
    notes: list[str]


def study(recorded: Scenario, question: Question, *, jobs: int | None = 1, tell: Tell = lambda _: None) -> Study:
    if not recorded.warmup_steps:
        raise ConfigError("the scenario has no warm-up to learn requests from; give --warmup")
    if question.survive is Loss.zone and len(np.unique(recorded.node_zone)) < 2:
        raise ConfigError("--survive zone needs a scenario with at least two zones")
    scenario = in_pools(recorded)
    tell(f"Learning the requests of {len(scenario.cpu):,} workloads")
    advice, proposed, mean = advise(scenario, question.rules)
    pools = split({_PRESENT: unplaced(scenario), _PROPOSED: proposed, _MEAN: mean}, question.budget)
    idle = np.flatnonzero(~np.isin(scenario.node_pool, [pool.name for pool in pools]))
    # The nodes that no replay decides.
    kept = np.concatenate([idle, *(pool.own_nodes for pool in pools)])
    notes = list(_notes(scenario, pools, len(idle), question))
    replayed = [pool for pool in pools if _has_pods_to_place(pool.samples[_PRESENT].scenario)]
    work = sum(work_of(pool.samples[_PRESENT].scenario) for pool in replayed)
    draws = int(np.clip(2 * SAMPLE_WORK // max(work, 1), _LEAST_DRAWS, _MOST_DRAWS))
    scaled = AUTOSCALED if question.autoscaler is not Autoscaler.none else ()

    # Ours take the longest and go first, so that the processes end together.
    tasks: dict[tuple[str, Row, str], Callable[[Tell], Any]] = {}
    for kind, rows, run in (("fixed", FIXED, partial(_search, draws)), ("autoscaled", scaled, _autoscale)):
        for row, pool in ((row, pool) for row in reversed(rows) for pool in replayed):
            title = _title(row, pool) + " (a sample)" * (pool.sampled_share < 1)
            tasks[kind, row, pool.name] = partial(run, title, row, pool.samples[row.requests], question)
    for pool in () if recorded.recorded else replayed:
        tasks["now", NOW, pool.name] = partial(_replay_as_it_is, pool.samples[_PRESENT].scenario, question)
    results = dict(zip(tasks, run_all(list(tasks.values()), jobs, tell), strict=True))

    now = [_as_recorded(recorded)] if recorded.recorded else [results["now", NOW, pool.name] for pool in replayed]
    hot = sum(part.hot_node_minutes for part in now) / max(sum(part.node_minutes for part in now), 1)
    fixed, resized = [Option(NOW, np.ones(scenario.nodes), hot, not any(part.unplaced_pods for part in now))], None
    for row in FIXED:
        found: list[tuple[Pool, Found]] = [(pool, results["fixed", row, pool.name]) for pool in replayed]
        failed = [(pool, trial) for pool, (trial, _) in found if not trial.passes(question.budget)]
        for pool, trial in failed:
            notes.append(f"{_title(row, pool)}: no number of nodes would do. {_describe(trial, question.budget)}.")
        nodes = np.concatenate([*(_whole_pool(scenario, pool, row, result, question) for pool, result in found), kept])
        trials = [trial for _, (trial, _) in found]
        hot = sum(trial.hot * trial.nodes for trial in trials) / max(sum(trial.nodes for trial in trials), 1)
        counts = None if failed else np.bincount(nodes, minlength=scenario.nodes).astype(float)
        fixed.append(Option(row, counts, hot, all(trial.placed_all for trial in trials)))
        if row is BOTH and not failed:
            resized = _resized(proposed, nodes, pools)
    autoscaled = [
        _autoscaled_option(row, scenario, kept, [(pool, results["autoscaled", row, pool.name]) for pool in replayed])
        for row in scaled
    ]
    return Study(scenario, question, advice, fixed, autoscaled, resized, notes)


def _title(row: Row, pool: Pool) -> str:
    return f"{row.title}, pool {pool.name}" if pool.name else row.title


def _has_pods_to_place(scenario: Scenario) -> bool:
    return not scenario.workload_pinned[scenario.pod_workload].all()


def _notes(scenario: Scenario, pools: list[Pool], idle: int, question: Question) -> Iterator[str]:
    if idle:
        yield f"{idle:,} nodes are in pools that run only DaemonSets and static pods, and are kept."
    for pool in pools:
        sample, name = pool.samples[_PRESENT].scenario, f"The pool {pool.name}" if pool.name else "The cluster"
        if sample.steps < scenario.steps or pool.sampled_share < 1:
            hours = (sample.steps - sample.warmup_steps) * sample.step_seconds / 3600
            yield (
                f"{name} is too large to replay whole: its figures are scaled up from a sample of "
                f"{pool.sampled_share:.1%} of its workloads, over its busiest {hours:.0f} h. The advice uses all data."
            )
        if len(pool.own_nodes):
            yield (
                f"Each pod of {listing(sorted(set(scenario.workload_name[pool.oversized].tolist())))} nearly fills "
                f"a node by itself. Every row gives them {len(pool.own_nodes):,} of their own, and does not count "
                "those nodes' hot time: larger nodes would cure it."
            )
        too_large = (sample.cpu_request > sample.node_cpu.max()) | (sample.mem_request > sample.node_mem.max())
        if too_large.any():
            yield f"No node can hold the present requests of {listing(sample.workload_name[too_large].tolist())}."
        if question.survive is Loss.zone and len(np.unique(scenario.node_zone[pool.nodes])) < 2:
            yield f"{name} is in one zone, and would be lost with it."


def _search(draws: int, title: str, row: Row, sample: Sample, question: Question, tell: Tell) -> Found:
    def show(trial: Trial) -> None:
        tell(f"{title}: {_describe(trial, question.budget)}")

    # With spares, this is what must be left after the loss, and the spares then cover the zones.
    least = len(np.unique(sample.scenario.node_zone)) if question.survive is Loss.nothing else 1
    policy = question.ours if row.ours else baseline(STOCK)
    return Search(sample.scenario, policy, question.budget, question.seed, question.spread, least, draws, show).run()


def _describe(trial: Trial, budget: float) -> str:
    nodes = f"On {counted(trial.nodes, 'node')}"
    if not trial.placed_all:
        return f"{nodes} a pod found no room"
    return f"{nodes} {trial.hot:.2%} of the time is hot" + (", too much" if trial.hot > budget else "")


def _whole_pool(scenario: Scenario, pool: Pool, row: Row, found: Found, question: Question) -> IntArray:
    """The nodes that the sample's answer comes to, with enough spares that the worst loss leaves as much."""
    sample, scale, _ = pool.samples[row.requests]
    answer = pick_nodes(sample, found.trial.nodes, found.largest_first)
    wanted = scale * np.array([sample.node_cpu[answer].sum(), sample.node_mem[answer].sum()])
    whole = scenario.along("nodes", pool.nodes)
    zones, zone_of = np.unique(whole.node_zone, return_inverse=True)
    survive = Loss.nothing if question.survive is Loss.zone and len(zones) < 2 else question.survive
    count = max(len(zones), int(wanted[0] / whole.node_cpu.max()))
    while True:
        nodes = pick_nodes(whole, count, found.largest_first)
        lost_together = zone_of[nodes] if survive is Loss.zone else np.arange(count)
        sizes = whole.node_cpu[nodes], whole.node_mem[nodes]
        left = [size.sum() - (survive is not Loss.nothing) * np.bincount(lost_together, size).max() for size in sizes]
        if (left >= wanted * (1 - 1e-9)).all():
            return pool.nodes[nodes]
        count += 1


def _resized(proposed: Scenario, nodes: IntArray, pools: list[Pool]) -> Scenario:
    """The last nodes are those of oversized pods. They become pools of their own."""
    resized = with_nodes(proposed, nodes)
    node_pool, workload_pool, end = resized.node_pool.astype(object), resized.workload_pool.astype(object), len(nodes)
    for pool in reversed(pools):
        node_pool[end - len(pool.own_nodes) : end] = workload_pool[pool.oversized] = f"{pool.name[:400]}+oversized"
        end -= len(pool.own_nodes)
    return replace(resized, node_pool=node_pool.astype(str), workload_pool=workload_pool.astype(str))


def _as_recorded(scenario: Scenario) -> Figures:
    part = with_nodes(scenario, np.argsort(scenario.node_name)[:: -(-scenario.nodes // _NODES_MEASURED)])
    part = part.along("pods", np.flatnonzero(part.pod_node != NO_NODE))
    return measure("", "", part, stays_of(part, part.pod_node)).figures


def _replay_as_it_is(pool: Scenario, question: Question, _: Tell) -> Figures:
    return Simulation(pool, baseline(STOCK), seed=question.seed, spread=question.spread).run().figures


def _autoscale(title: str, row: Row, sample: Sample, question: Question, tell: Tell) -> tuple[Figures, FloatArray]:
    """Also gives, for each node of the sample, how many like it the whole pool pays for on average."""
    scenario = sample.scenario
    policy = with_floor(with_eviction(question.ours, DEFAULT_THRESHOLDS)) if row.ours else baseline(STOCK)
    outcome = Conditions(scenario, question.seed, question.spread, question.autoscaler).replay(policy)
    tell(f"{title}, with {question.autoscaler}: {outcome.figures.hot_percent:g}% of the time is hot")
    like, start, end = np.array(outcome.nodes).T
    steps = np.maximum(end - np.maximum(start, scenario.warmup_steps), 0) / (scenario.steps - scenario.warmup_steps)
    return outcome.figures, np.bincount(like, steps, scenario.nodes).astype(float) * sample.mean_scale


def _autoscaled_option(
    row: Row, scenario: Scenario, kept: IntArray, results: list[tuple[Pool, tuple[Figures, FloatArray]]]
) -> Option:
    counts, sums, weights = np.bincount(kept, minlength=scenario.nodes).astype(float), np.zeros(3), 1e-9
    for pool, (figures, paid) in results:
        counts[pool.sampled_nodes] += paid
        shares = (figures.hot_percent / 100, figures.moved_percent_per_day, figures.waiting_percent)
        sums += paid.sum() * np.array(shares)
        weights += paid.sum()
    hot, moved, waiting = (sums / weights).tolist()
    return Option(row, counts, hot, moved=moved, waiting=waiting)


def prices_of(scenario: Scenario, by_pool: dict[str, float]) -> FloatArray:
    """By node, for an hour. A pool's price is that of its mean node, and each node's follows its size."""
    weights = node_weights(scenario)
    pools, pool_of = np.unique(scenario.node_pool, return_inverse=True)
    mean_weights = np.bincount(pool_of, weights) / np.bincount(pool_of)
    prices: FloatArray = weights * (np.array([by_pool[pool] for pool in pools.tolist()]) / mean_weights)[pool_of]
    return prices
