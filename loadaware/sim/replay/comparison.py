"""What is the same for every policy that a replay compares."""

from collections.abc import Callable
from dataclasses import dataclass

from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.figures import Outcome
from loadaware.sim.replay.policies import Policy
from loadaware.sim.replay.scenario import Scenario
from loadaware.sim.replay.simulation import Simulation


@dataclass(frozen=True)
class Conditions:
    scenario: Scenario
    seed: int
    spread: bool
    autoscaler: Autoscaler

    def replay(self, policy: Policy, advance: Callable[[int], None] = lambda steps: None) -> Outcome:
        """`advance` is told of each of the scenario's steps as it is made."""
        simulation = Simulation(self.scenario, policy, seed=self.seed, spread=self.spread, autoscaler=self.autoscaler)
        return simulation.run(lambda: advance(1))
