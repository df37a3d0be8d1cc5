"""Node-hours, heat, moves and waiting under an autoscaler, against the stock scheduler with right-sized requests.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.autoscaled [--seeds 101 102 ...] [--results FILE]

loadaware gets the requests as given, and runs with eviction and the floor. The stock scheduler gets KRR's requests,
learned in the warm-up, with CPU padded until it is as cool as loadaware was on that draw.

FOLDER holds traces/NAME.npz, scenarios/make.py, which draws a scenario, and scenarios/judge_autoscaled.py, which checks
and scores each run. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import runpy
import sys
import tempfile
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.replays.hot_minutes import drawn, span
from loadaware.cli.client import print_table
from loadaware.config.loader import config_from
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.autoscaler import Autoscaler
from loadaware.sim.replay.logs import node_log, stays_log
from loadaware.sim.replay.policies import STOCK, YOURS, Policy, baseline, with_eviction, with_floor
from loadaware.sim.replay.scenario import save_scenario
from loadaware.sim.replay.simulation import Simulation


class Case(NamedTuple):
    autoscaler: Autoscaler = Autoscaler.cluster_autoscaler
    spread: bool = False
    # For make.py.
    flags: str = ""


CASES = {
    "main": Case(),
    "spread": Case(spread=True),
    "karpenter": Case(Autoscaler.karpenter),
    "spiky": Case(flags="--spiky"),
}
# The main case's targets: the most of each figure, and by trace the percent of node-hours to save.
MOST = {"hot_percent": 2, "moved_percent_per_day": 15, "waiting_percent": 0.1}
SAVED = {"google2011": 0, "bitbrains": 40}
PADDINGS = (1, 1.05, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3)


def with_krr_requests(scenario, padding):
    """CPU at its 95th percentile and memory at its peak and 15%, with KRR's least values and no limits."""
    warmup = slice(scenario.warmup_steps)
    cpu = np.maximum(np.percentile(scenario.cpu[:, warmup].astype(float), 95, axis=1), 0.01) * padding
    mem = np.maximum(scenario.mem[:, warmup].max(axis=1).astype(float) * 1.15, 100 * 2**20)
    none = np.zeros(len(cpu))
    return replace(
        scenario, cpu_request=np.ceil(cpu * 1000) / 1000, mem_request=np.ceil(mem), cpu_limit=none, mem_limit=none
    )


def judged(judge, scenario, policy, case):
    outcome = Simulation(scenario, policy, spread=case.spread, autoscaler=case.autoscaler).run()
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch) / name for name in ("scenario.npz", "stays.csv", "nodes.csv")]
        save_scenario(scenario, files[0])
        files[1].write_text(stays_log(scenario, outcome))
        files[2].write_text(node_log(scenario, outcome))
        return judge(*files)


def as_cool(stock, hot):
    """The stock scheduler's mean nodes at that heat, between the paddings on either side. `stock` runs one padding.

    If no padding is enough, the largest counts, which flatters the stock scheduler.
    """
    first = bisect_left(PADDINGS, True, key=lambda padding: stock(padding)["hot_percent"] <= hot)
    if first in (0, len(PADDINGS)):
        return stock(PADDINGS[min(first, len(PADDINGS) - 1)])["mean_nodes"]
    runs = [stock(PADDINGS[first]), stock(PADDINGS[first - 1])]
    # Heat falls about exponentially with the number of nodes.
    heats = np.log([max(run["hot_percent"], 0.01) for run in runs])
    return float(np.interp(np.log(max(hot, 0.01)), heats, [run["mean_nodes"] for run in runs]))


def compare(args, name, trace, seed):
    case = CASES[name]
    scenario = drawn(args.data, f"{trace} {case.flags}", seed)

    def figures(label, scenario, policy):
        key = f"{name} {trace} {seed} {label}"
        lines = args.results.read_text().splitlines() if args.results and args.results.exists() else []
        if kept := dict(map(json.loads, lines)).get(key):
            return kept
        result = judged(args.judge, scenario, policy, case)
        if args.results:
            with args.results.open("a") as file:
                print(json.dumps([key, result]), file=file)
        return result

    @cache
    def stock(padding):
        return figures(f"stock {padding}", with_krr_requests(scenario, padding), baseline(STOCK))

    policy = with_floor(with_eviction(Policy(YOURS, YOURS, config_from({})), DEFAULT_THRESHOLDS))
    ours, given = figures(YOURS, scenario, policy), figures("stock", scenario, baseline(STOCK))
    rival = as_cool(stock, ours["hot_percent"])
    others = {"given_nodes": given["mean_nodes"], "given_hot": given["hot_percent"], "rival_nodes": rival}
    return ours | others | {"saved": 100 * (1 - ours["mean_nodes"] / rival)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--traces", nargs="+", choices=SAVED, default=SAVED)
    parser.add_argument("--results", type=Path, help="keeps each run's figures; a run that is there is not repeated")
    args = parser.parse_args()
    if not (data := os.environ.get("LOADAWARE_TEST_DATA")):
        parser.error("set LOADAWARE_TEST_DATA")
    args.data = Path(data)
    # The judge imports its neighbour.
    sys.path.append(str(args.data / "scenarios"))
    args.judge = runpy.run_path(args.data / "scenarios" / "judge_autoscaled.py")["judge_files"]

    columns = {
        "mean_nodes": ("NODES", 0),
        "hot_percent": ("% HOT", 2),
        "moved_percent_per_day": ("% MOVED A DAY", 1),
        "waiting_percent": ("% WAITING", 3),
        "rival_nodes": ("STOCK NODES, AS COOL", 0),
        "saved": ("% SAVED", 1),
        "given_nodes": ("STOCK NODES, AS GIVEN", 0),
        "given_hot": ("THEIR % HOT", 1),
    }
    missed = False
    for name in args.cases:
        for trace in args.traces:
            runs = [compare(args, name, trace, seed) for seed in args.seeds]
            values = {figure: [run[figure] for run in runs] for figure in columns}
            rows = [[title, span(values[figure], digits)] for figure, (title, digits) in columns.items()]
            print_table([f"{name}: {trace}", ">MEDIAN (RANGE)"], rows)
            if name == "main":
                missed |= any(median(values[figure]) > most for figure, most in MOST.items())
                missed |= median(values["saved"]) < SAVED[trace]
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
