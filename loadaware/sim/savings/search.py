"""The fewest nodes on which a policy places every pod and keeps within the budget of hot time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import IntArray
from loadaware.sim.replay.figures import heat_of
from loadaware.sim.replay.policies import Policy
from loadaware.sim.replay.resizing import with_nodes
from loadaware.sim.replay.scenario import LIMITS, MAX_CELLS, NO_NODE, Scenario
from loadaware.sim.replay.simulation import Simulation
from loadaware.sim.savings.advice import pods_running

# The search ends when a cluster that fails is within this share of one that passes.
_TOLERANCE: Final = 0.01
# It begins where the cluster as a whole is this full at its 99th percentile.
_FIRST_USE: Final = 0.68
# Until two replays say otherwise, hot time is taken to fall with this power of the number of nodes.
_USUAL_STEEPNESS: Final = 12
# After a pod found no room the cluster grows by this share, and by twice as much each further time.
_FIRST_GROWTH: Final = 0.03
# A replay stops at this many budgets. Short of that, its figure is worth having for the next guess.
_HOPELESS: Final = 4


class Trial(NamedTuple):
    nodes: int
    # The share of the later node-minutes. In a replay that stopped early, of those up to then.
    hot: float
    placed_all: bool
    # Each pod's node, if the replay ran to its end.
    placements: IntArray | None = None

    def passes(self, budget: float) -> bool:
        return self.placed_all and self.hot <= budget


class _Stopped(Exception):
    def __init__(self, trial: Trial) -> None:
        self.trial = trial


@dataclass(frozen=True)
class Search:
    """Over the nodes of one pool."""

    scenario: Scenario
    policy: Policy
    budget: float
    seed: int = 0
    spread: bool | None = None

    def run(self, on_trial: Callable[[Trial | None], None] = lambda _: None) -> Trial:
        """The smallest trial that passed, or else the largest. `on_trial` gets None at each step of a replay."""
        least, first, most = self._range()
        trials: list[Trial] = []
        count: int | None = first
        while count is not None:
            trials.append(self.attempt(count, lambda: on_trial(None)))
            on_trial(trials[-1])
            count = next_count(trials, self.budget, least, most)
        return min((trial for trial in trials if trial.passes(self.budget)), default=max(trials))

    def attempt(self, count: int, on_step: Callable[[], None] = lambda: None) -> Trial:
        scenario = with_nodes(self.scenario, balanced_nodes(self.scenario, count))
        simulation = Simulation(scenario, self.policy, seed=self.seed, spread=self.spread)
        hot, hopeless = 0, _HOPELESS * self.budget * count * (scenario.steps - scenario.warmup_steps)

        def stop_if_lost() -> None:
            nonlocal hot
            on_step()
            judged = simulation.step + 1 - scenario.warmup_steps
            hot += _hot_nodes(simulation) if judged > 0 else 0
            if simulation.unplaced or hot > hopeless:
                raise _Stopped(Trial(count, hot / count / max(judged, 1), not simulation.unplaced))

        try:
            outcome = simulation.run(stop_if_lost)
        except _Stopped as stopped:
            return stopped.trial
        return Trial(count, outcome.figures.hot_node_minutes / outcome.figures.node_minutes, True, outcome.placements)

    def _range(self) -> tuple[int, int, int]:
        """The fewest nodes that could do, where to begin, and where to give up."""
        scenario, running = self.scenario, pods_running(self.scenario)
        free = running * ~scenario.workload_pinned[:, None]
        asked = used = 0.0
        for request, use, size in (
            (scenario.cpu_request, scenario.cpu, scenario.node_cpu),
            (scenario.mem_request, scenario.mem, scenario.node_mem),
        ):
            asked = max(asked, (request @ free).max() / size.max())
            used = max(used, np.percentile((running * use).sum(axis=0)[scenario.warmup_steps :], 99) / size.mean())
        least = max(math.ceil(asked - 1e-9), len(np.unique(scenario.node_zone)))
        first = max(least, round(used / _FIRST_USE))
        most = min(4 * max(first, scenario.nodes), LIMITS["nodes"], MAX_CELLS // scenario.steps)
        return min(least, most), min(first, most), most


def next_count(trials: list[Trial], budget: float, least: int, most: int) -> int | None:
    """The number of nodes to try next, between the most that failed and the fewest that passed. None when done."""
    high = min((trial.nodes for trial in trials if trial.passes(budget)), default=most + 1)
    failed = [trial for trial in trials if not trial.passes(budget) and trial.nodes < high]
    low = max((trial.nodes for trial in failed), default=least - 1)
    step = max(1, int(min(high, trials[-1].nodes) * _TOLERANCE))
    if high - low <= (step if high <= most else 1):
        return None
    if failed and not max(failed).placed_all:
        grown = math.ceil(low * (1 + _FIRST_GROWTH * 2 ** (sum(not trial.placed_all for trial in failed) - 1)))
        guess = grown if high > most else (low + high) // 2
    else:
        guess = _where_budget_is_met([trial for trial in trials if trial.placed_all], budget, low, high, most)
    return min(max(guess, low + step), high - step if high <= most else most) if high - low > step else most


def _where_budget_is_met(trials: list[Trial], budget: float, low: int, high: int, most: int) -> int:
    """Hot time falls about as a power of the number of nodes, so this draws a line through logarithms."""
    excess = {trial.nodes: math.log((trial.hot + 1e-9) / (budget + 1e-9)) for trial in trials}
    if low in excess and high in excess:
        # Noise, or no hot time at all, could keep the line near one end.
        part = np.clip(excess[low] / max(excess[low] - excess[high], 1e-9), 0.2, 0.8)
        return round(low * math.pow(high / low, part))
    nodes = low if high > most else high
    # Every guess that stays on the same side makes the next one bolder.
    change = np.clip(excess[nodes] / _USUAL_STEEPNESS, -0.15, 0.15) * 1.5 ** (len(trials) - 1)
    return round(nodes * math.exp(change))


def balanced_nodes(scenario: Scenario, count: int) -> IntArray:
    """So many nodes, taken from each zone in turn. A zone that runs out repeats its nodes."""
    zones = [np.flatnonzero(scenario.node_zone == zone) for zone in dict.fromkeys(scenario.node_zone.tolist())]
    each_zone = [np.resize(nodes, -(-count // len(zones))) for nodes in zones]
    return np.stack(each_zone, axis=1).ravel()[:count]


def _hot_nodes(simulation: Simulation) -> int:
    scenario = simulation.scenario
    running = np.flatnonzero(simulation.node_of != NO_NODE)
    nodes, workloads = simulation.node_of[running], scenario.pod_workload[running]
    cpu, memory = (
        np.bincount(nodes, use[workloads, simulation.step], scenario.nodes) for use in (scenario.cpu, scenario.mem)
    )
    return int(np.count_nonzero(heat_of(cpu / scenario.node_cpu, memory / scenario.node_mem) > 1))
