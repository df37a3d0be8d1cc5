"""Runs several policies under the same conditions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.figures import Outcome
from loadaware.sim.replay.policies import Policy
from loadaware.sim.replay.scenario import Scenario
from loadaware.sim.replay.simulation import Simulation
from loadaware.sim.replay.workers import run_all


@dataclass(frozen=True)
class Conditions:
    scenario: Scenario
    seed: int
    spread: bool
    autoscaler: Autoscaler

    def replay(self, policy: Policy, advance: Callable[[int], None]) -> Outcome:
        """`advance` is told of each of the scenario's steps as it is made."""
        simulation = Simulation(self.scenario, policy, seed=self.seed, spread=self.spread, autoscaler=self.autoscaler)
        return simulation.run(lambda: advance(1))

    def replay_all(self, policies: Sequence[Policy], jobs: int, advance: Callable[[int], None]) -> list[Outcome]:
        return run_all([partial(self.replay, policy) for policy in policies], jobs, advance)
