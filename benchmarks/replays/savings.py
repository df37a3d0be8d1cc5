"""How many fewer nodes `savings` needs than the stock scheduler does with KRR's or VPA's requests.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.savings [--seeds 101 102 103] [--traces bitbrains]

Each answer is then replayed on a draw that the search never saw, and scored by the data's own judge.
"""

import argparse
import os
import runpy
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.replays.hot_minutes import draw_scenario
from loadaware.config.loader import config_from
from loadaware.sim.replay.policies import STOCK, Policy, baseline
from loadaware.sim.replay.resizing import with_nodes
from loadaware.sim.replay.scenario import load_scenario, save_scenario
from loadaware.sim.replay.simulation import Simulation
from loadaware.sim.savings.advice import Rules, advise
from loadaware.sim.savings.search import Search, pick_nodes

BUDGET = 0.01
UNSEEN_DRAW = 77


def fewest(data, scenario, policy, folder):
    """The nodes, and whether they hold on another draw."""
    nodes = Search(scenario, policy, BUDGET).run().trial.nodes
    save_scenario(resized := with_nodes(scenario, pick_nodes(scenario, nodes)), folder / "resized.npz")
    placements = Simulation(resized, policy, seed=UNSEEN_DRAW).run().placements
    judged = runpy.run_path(data / "scenarios" / "judge.py")["judge"](np.load(folder / "resized.npz"), placements)
    hot = judged["hot_node_minutes"] / judged["node_minutes"]
    print(
        f"  {policy.name}: {nodes} nodes; another draw: {hot:.2%} hot, {judged['unplaced_pods']} unplaced", flush=True
    )
    return nodes, hot <= BUDGET and not judged["unplaced_pods"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--traces", nargs="+", default=["google2011", "bitbrains"])
    args = parser.parse_args()
    if not os.environ.get("LOADAWARE_TEST_DATA"):
        parser.error("set LOADAWARE_TEST_DATA")
    data, missed = Path(os.environ["LOADAWARE_TEST_DATA"]), False
    for trace in args.traces:
        gains = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                scenario = load_scenario(draw_scenario(data, f"{trace} --provisioned", seed, folder))
                print(f"{trace} {seed}: {scenario.nodes} nodes now", flush=True)
                # KRR requests CPU at its 95th percentile, as we do, and VPA at about its 90th and 15%.
                krr, vpa = (advise(scenario, Rules(percentile)).followed for percentile in (95, 90))
                vpa = replace(vpa, cpu_request=np.minimum((vpa.cpu_request * 1.15).round(3), vpa.cpu_limit))
                runs = (
                    (krr, Policy("loadaware", "", config_from({}))),
                    (krr, replace(baseline(STOCK), name="stock with KRR's")),
                    (vpa, replace(baseline(STOCK), name="stock with VPA's")),
                )
                nodes, held = zip(*(fewest(data, *run, Path(folder)) for run in runs), strict=True)
            gains.append(1 - nodes[0] / min(nodes[1:]))
            missed |= not all(held)
        print(f"{trace}: median {statistics.median(gains):.1%} fewer")
    return missed


if __name__ == "__main__":
    sys.exit(main())
