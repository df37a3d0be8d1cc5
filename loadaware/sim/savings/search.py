"""The cheapest nodes on which a policy places every pod and keeps within the budget of hot time.

A replay is one draw of the scheduler's ties, and the fewest nodes that pass one draw fail about half of the others.
So the search aims below the budget, and its answer must then pass draws that the search did not use.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, NamedTuple

import numpy as np

from loadaware.base.arrays import IntArray
from loadaware.sim.replay.policies import Policy
from loadaware.sim.replay.resizing import with_nodes
from loadaware.sim.replay.scenario import Scenario, most_rows
from loadaware.sim.replay.simulation import Simulation
from loadaware.sim.savings.pools import busiest, demand, node_weights

# The share of the budget that the search aims for. On the benchmark's clusters hot time varies by about a fifth
# between draws, so this leaves two deviations.
_AIM: Final = 0.7
# The search ends when a cluster that fails is within this share of one that passes. Draws differ by about as much.
_TOLERANCE: Final = 0.03
# Until two replays say otherwise, hot time is taken to fall with this power of the number of nodes.
_USUAL_STEEPNESS: Final = 10


class Trial(NamedTuple):
    nodes: int
    # The share of the later node-minutes.
    hot: float
    placed_all: bool

    def passes(self, budget: float) -> bool:
        return self.placed_all and self.hot <= budget


class Found(NamedTuple):
    trial: Trial
    largest_first: bool


class _NoRoom(Exception):
    """Ends a replay at the first pod that finds no node."""


@dataclass(frozen=True)
class Search:
    """Over the nodes of one pool. `tell` gets each replay's result."""

    scenario: Scenario
    policy: Policy
    budget: float
    seed: int = 0
    spread: bool | None = None
    least: int = 1
    draws: int = 2
    tell: Callable[[Trial], None] = lambda _: None

    def run(self) -> Found:
        """A trial that passed, or else the largest. Its hot time is that of the draw `seed`."""
        weights = node_weights(self.scenario)

        def cost(found: Found) -> tuple[bool, float]:
            nodes = pick_nodes(self.scenario, found.trial.nodes, found.largest_first)
            return not found.trial.passes(self.budget), round(float(weights[nodes].sum()), 6)

        # Large nodes pack better, and small ones can come closer to what is needed.
        mixed = weights.max() > (1 + _TOLERANCE) * weights.min()
        trial, largest_first = min(map(self._fewest, (True, False) if mixed else (True,)), key=cost)
        count, most, draw = trial.nodes, self._range(largest_first)[2], self.seed + 1000
        while trial.passes(self.budget) or count > trial.nodes:
            for seed in (*range(draw, draw := draw + self.draws - 1), self.seed):
                if not (trial := self.attempt(count, largest_first, seed)).passes(self.budget):
                    break
            else:
                break
            count = min(math.ceil(count * (1 + _TOLERANCE)), most)
        return Found(trial, largest_first)

    def attempt(self, count: int, largest_first: bool, seed: int) -> Trial:
        scenario = with_nodes(self.scenario, pick_nodes(self.scenario, count, largest_first))
        simulation = Simulation(scenario, self.policy, seed=seed, spread=self.spread)

        def on_step() -> None:
            if simulation.unplaced:
                raise _NoRoom

        try:
            figures = simulation.run(on_step).figures
            trial = Trial(count, figures.hot_node_minutes / figures.node_minutes, True)
        except _NoRoom:
            trial = Trial(count, 0, False)
        self.tell(trial)
        return trial

    def _fewest(self, largest_first: bool) -> Found:
        least, first, most = self._range(largest_first)
        trials, aim = list[Trial](), _AIM * self.budget
        count: int | None = first
        while count is not None:
            trials.append(self.attempt(count, largest_first, self.seed + 100 + len(trials)))
            count = next_count(trials, aim, least, most)
        passed = [trial for trial in trials if trial.passes(aim)] or [t for t in trials if t.passes(self.budget)]
        best = min(passed, default=max(trials))
        # Where room is what binds, the next draw's gaps may fall worse.
        if passed and not max((trial for trial in trials if trial < best), default=best).placed_all:
            best = best._replace(nodes=min(int(best.nodes * (1 + _TOLERANCE / 2)), most))
        return Found(best, largest_first)

    def _range(self, largest_first: bool) -> tuple[int, int, int]:
        """The fewest nodes that could do, where to begin, and where to give up."""
        scenario = self.scenario
        limit = most_rows("nodes", scenario.steps)
        nodes = pick_nodes(scenario, limit, largest_first)
        sizes = np.maximum(*(np.cumsum(size[nodes]) / size.mean() for size in (scenario.node_cpu, scenario.node_mem)))
        asked, used = (int(np.searchsorted(sizes, need - 1e-9)) + 1 for need in demand(scenario, busiest))
        least = max(asked, self.least)
        most = min(4 * max(least, used, scenario.nodes), limit)
        return min(least, most), min(max(least, used), most), most


def next_count(trials: list[Trial], budget: float, least: int, most: int) -> int | None:
    """The number of nodes to try next, between the most that failed and the fewest that passed. None when done."""
    high = min((trial.nodes for trial in trials if trial.passes(budget)), default=most + 1)
    failed = [trial for trial in trials if not trial.passes(budget) and trial.nodes < high]
    low = max((trial.nodes for trial in failed), default=least - 1)
    step = max(1, int(min(high, trials[-1].nodes) * _TOLERANCE))
    if high - low <= (step if high <= most else 1):
        return None
    if failed and not max(failed).placed_all:
        grown = math.ceil(low * (1 + _TOLERANCE * 2 ** (sum(not trial.placed_all for trial in failed) - 1)))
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


def pick_nodes(pool: Scenario, count: int, largest_first: bool = True) -> IntArray:
    """So many nodes, taken from each zone in turn. A zone that runs out repeats its nodes."""
    order = np.argsort(node_weights(pool) * (-1 if largest_first else 1), kind="stable")
    zones = [order[pool.node_zone[order] == zone] for zone in np.unique(pool.node_zone)]
    by_zone = [np.resize(nodes, -(-count // len(zones))) for nodes in zones]
    return np.stack(by_zone, axis=1).ravel()[:count]
