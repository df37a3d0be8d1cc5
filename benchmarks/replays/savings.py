"""How many fewer nodes `savings` needs than the stock scheduler does with KRR's or VPA's requests.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.savings [--seeds 101 102 103] [--no-spread] [--growth]

The first seed goes through the whole command, which is timed. Every placement is scored by the data's own judge.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.replays.hot_minutes import draw_scenario
from loadaware.config.loader import config_from
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.policies import STOCK, Policy, baseline
from loadaware.sim.replay.resizing import with_nodes
from loadaware.sim.replay.scenario import load_scenario, save_scenario
from loadaware.sim.savings.advice import Rules, advise, pods_running
from loadaware.sim.savings.search import Search, balanced_nodes

TRACES = ("google2011", "bitbrains")
BUDGET = 0.01
LEAST_GAIN = 0.1
MOST_SECONDS = 300


def run(*command):
    return subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.PIPE).stdout


def judged_nodes(data, path, placements):
    figures = json.loads(run(data / "scenarios" / "judge.py", path, placements))
    assert not figures["unplaced_pods"] and figures["hot_node_minutes"] <= BUDGET * figures["node_minutes"], figures
    return load_scenario(path).nodes


def fewest(data, scenario, policy, folder, spread):
    trial = Search(scenario, policy, BUDGET, spread=spread).run()
    save_scenario(with_nodes(scenario, balanced_nodes(scenario, trial.nodes)), folder / "resized.npz")
    np.savetxt(folder / "placed.csv", [*enumerate(trial.placements)], "%d", ",", header="pod,node", comments="")
    return judged_nodes(data, folder / "resized.npz", folder / "placed.csv")


def peers(data, scenario, folder, spread):
    """KRR requests CPU at its 95th percentile, and VPA at about its 90th and 15%. Both get our rule for memory."""
    krr, vpa = (advise(scenario, Rules(percentile))[1] for percentile in (95, 90))
    vpa = replace(vpa, cpu_request=np.minimum((vpa.cpu_request * 1.15).round(3), vpa.cpu_limit))
    return [fewest(data, each, baseline(STOCK), folder, spread) for each in (krr, vpa)]


def ours(data, scenario, folder, spread):
    return fewest(data, advise(scenario, Rules())[1], Policy("ours", "ours", config_from({})), folder, spread)


def by_command(data, path, folder):
    """The nodes, and the command's wall-clock and CPU seconds."""
    resized, placed = folder / "resized.npz", folder / "placed.csv"
    started, used = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    print(run("-m", "loadaware", "savings", path, "--out", resized, "--jobs", 2, "--limit", 3).decode())
    seconds = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - used
    run("-m", "loadaware", "replay", resized, "--placements", placed)
    return judged_nodes(data, resized, placed), *seconds


def floor(scenario):
    """The nodes that would do if CPU load could be shared out exactly evenly at every step."""
    total = (pods_running(scenario) * scenario.cpu).sum(axis=0)[scenario.warmup_steps :]
    return int(np.ceil(np.quantile(total, 1 - BUDGET) / DEFAULT_THRESHOLDS["cpu"] / scenario.node_cpu.mean()))


def growth(data, seed, folder):
    """A search is about ten replays, whatever the size."""
    for copies in (1, 10):
        scenario = load_scenario(draw_scenario(data, f"{TRACES[0]} --provisioned", seed, folder, copies))
        advised, nodes = advise(scenario, Rules())[1], round(1.15 * floor(scenario))
        for policy in (Policy("ours", "ours", config_from({})), baseline(STOCK)):
            began = time.process_time()
            trial = Search(advised, policy, BUDGET).attempt(nodes)
            spent, ended = time.process_time() - began, "stopped early" if trial.placements is None else "to its end"
            print(f"{policy.name}, {nodes} nodes, {scenario.pods} pods: {spent:.0f} s of CPU, {ended}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--no-spread", action="store_true", help="no default spread for anyone; nothing is timed")
    parser.add_argument("--growth", action="store_true", help="only time one replay, and one ten times as large")
    args = parser.parse_args()
    seeds, spread = args.seeds, not args.no_spread
    if not os.environ.get("LOADAWARE_TEST_DATA"):
        parser.error("set LOADAWARE_TEST_DATA")
    data, missed = Path(os.environ["LOADAWARE_TEST_DATA"]), False
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.growth:
            return growth(data, seeds[0], folder)
        for trace in TRACES:
            gains = []
            for seed in seeds:
                scenario = load_scenario(path := draw_scenario(data, f"{trace} --provisioned", seed, folder))
                if seed == seeds[0] and spread:
                    nodes, seconds, cpu_seconds = by_command(data, path, folder)
                    print(f"{trace}: the command took {seconds:.0f} s, and {cpu_seconds:.0f} s of CPU")
                    missed |= seconds > MOST_SECONDS
                else:
                    nodes = ours(data, scenario, folder, spread)
                krr, vpa = peers(data, scenario, folder, spread)
                gains.append(1 - nodes / min(krr, vpa))
                counts = f"now {scenario.nodes}, KRR {krr}, VPA {vpa}, ours {nodes}, perfectly even {floor(scenario)}"
                print(f"{trace} {seed}: {counts}; {gains[-1]:.1%} fewer", flush=True)
            print(f"{trace}: median {statistics.median(gains):.1%} fewer; the target is {LEAST_GAIN:.0%}")
            missed |= statistics.median(gains) < LEAST_GAIN
    return missed


if __name__ == "__main__":
    sys.exit(main())
