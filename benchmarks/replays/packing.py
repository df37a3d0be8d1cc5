"""How few nodes `pack` mode keeps in use, and how hot they get, beside TargetLoadPacking.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.packing [--seed 107]

FOLDER is that of `hot_minutes`.
"""

import argparse
import os
from pathlib import Path

from benchmarks.replays.hot_minutes import drawn
from loadaware.cli.client import print_table
from loadaware.config.loader import config_from
from loadaware.sim.replay.policies import Policy, baseline
from loadaware.sim.replay.simulation import Simulation

# Twice the usual nodes, as an autoscaler would offer: packing needs nodes that it can leave empty.
DRAWS = ("google2011 --peak=0.35", "bitbrains --peak=0.35")


def packing(budget):
    title, plugin = (
        f"pack, riskBudget {budget}",
        {"name": "OverloadRisk", "args": {"mode": "pack", "riskBudget": budget}},
    )
    return Policy(title, title, config_from({"profiles": [{"pluginConfig": [plugin]}]}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=107)
    seed = parser.parse_args().seed
    if not (data := os.environ.get("LOADAWARE_TEST_DATA")):
        parser.error("set LOADAWARE_TEST_DATA")
    policies, rows = (
        [*map(packing, (0.05, 0.15)), *map(baseline, ("target-load-packing-70", "target-load-packing"))],
        [],
    )
    for draw in DRAWS:
        scenario = drawn(Path(data), draw, seed)
        for policy in policies:
            found = Simulation(scenario, policy).run().figures
            figures = found.mean_nodes_in_use, found.hot_node_minutes, found.saturated_node_minutes, found.unplaced_pods
            rows.append([draw.split()[0], scenario.nodes, policy.title, *figures])
    print_table(["TRACE", ">NODES", "POLICY", ">MEAN IN USE", ">HOT", ">SATURATED", ">UNPLACED"], rows)


if __name__ == "__main__":
    main()
