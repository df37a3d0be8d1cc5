"""What eviction saves and how many pods it moves, against no eviction and against the best peer with a descheduler.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.replay_eviction [--seeds 101 102 ...] [--results FILE]

FOLDER holds traces/NAME.npz, and scenarios/make.py, which draws a scenario. Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.replays.hot_minutes import HOT, UNPLACED, drawn, span
from benchmarks.replays.memory_leaks import NODES, LeakingCluster
from loadaware.cli.client import print_table
from loadaware.config.loader import load_config
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.sim.replay.policies import WITH_DESCHEDULER, WITH_EVICTION, YOURS, Policy, baseline, with_descheduler
from loadaware.sim.replay.simulation import Simulation


class Target(NamedTuple):
    # In percent: the change in hot minutes, and the pods moved a day.
    change: float
    moved: float
    # The best peer in `benchmarks.replays.hot_minutes`. With a descheduler, it must have twice our hot minutes.
    peer: str | None


# By the arguments of make.py.
TARGETS = {
    "bitbrains": Target(-65, 5, "load-variation-risk-balancing"),
    "google2011": Target(-55, 2, "load-variation-risk-balancing"),
    "google2011 --spiky": Target(2, 2, None),
}
LEAKS = "leaks"


def replay(args, draw, seed, kept):
    """Each policy's figures, by name."""
    scenario, config = drawn(args.data, draw, seed), load_config(args.config)

    def figures(policy):
        if (key := f"{draw} {seed} {policy.name}") not in kept:
            outcome = Simulation(scenario, policy).run()
            kept[key] = asdict(outcome.figures) | {"eviction_steps": outcome.eviction_steps}
            if args.results:
                args.results.write_text(json.dumps(kept))
        return kept[key]

    runs = {WITH_EVICTION: figures(Policy(WITH_EVICTION, "", config, evict_threshold=args.threshold))}
    if peer := TARGETS[draw].peer:
        allowed = tuple(runs[WITH_EVICTION]["eviction_steps"])
        runs[WITH_DESCHEDULER] = figures(with_descheduler(baseline(peer), args.threshold, allowed))
    return runs | {YOURS: figures(Policy(YOURS, "", config))}


def report(draw, runs):
    """`runs` has one result of `replay` for each seed. Returns whether the targets are met."""

    def column(name, figure):
        return [each[name].get(figure, 0) for each in runs]

    def percent_of(other):
        return [100 * a / max(b, 1) for a, b in zip(column(WITH_EVICTION, HOT), column(other, HOT), strict=True)]

    target = TARGETS[draw]
    print(f"\n{draw}")
    figures = (HOT, "saturated_node_minutes", "evictions", UNPLACED)
    rows = [[name, *(span(column(name, figure)) for figure in figures)] for name in runs[0]]
    print_table(["POLICY", ">HOT", ">SATURATED", ">EVICTIONS", ">UNPLACED"], rows)
    change, moved = [each - 100 for each in percent_of(YOURS)], column(WITH_EVICTION, "evicted_percent_per_day")
    print(f"hot minutes change by {span(change, 1)} percent, target {target.change:+}")
    print(f"{span(moved, 2)} percent of pods move a day, target {target.moved}")
    against_peer = percent_of(WITH_DESCHEDULER) if target.peer else [0]
    if target.peer:
        print(f"{span(against_peer)} percent of the evicting peer's hot minutes, target 50")
    return median(change) <= target.change and median(moved) <= target.moved and median(against_peer) <= 50


def report_leaks(args):
    """Returns whether no pod within its request was evicted."""
    config, figures = load_config(args.config), ("nodes_out_of_memory", "kills", "leaking", "steady", "within_request")
    runs = {
        name: [LeakingCluster(config, seed, threshold).run() for seed in args.seeds]
        for name, threshold in ((WITH_EVICTION, args.threshold), (YOURS, None))
    }
    print(f"\n{LEAKS}: a day of {NODES} nodes. The last three columns are evictions")
    rows = [[name, *(span([run.get(figure, 0) for run in runs[name]]) for figure in figures)] for name in runs]
    print_table(["POLICY", ">NODES OUT OF MEMORY", ">KUBELET KILLS", ">LEAKING", ">STEADY", ">WITHIN REQUEST"], rows)
    return not any(run.get("within_request") for run in runs[WITH_EVICTION])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--draws", nargs="+", choices=[*TARGETS, LEAKS], default=[*TARGETS, LEAKS])
    parser.add_argument("--config", type=Path)
    parser.add_argument("--threshold", type=float, default=DEFAULT_THRESHOLDS, help="for both CPU and memory")
    parser.add_argument("--results", type=Path, help="keeps each run's figures; a run that is there is not repeated")
    args = parser.parse_args()
    if not (data := os.environ.get("LOADAWARE_TEST_DATA")):
        parser.error("set LOADAWARE_TEST_DATA")
    args.data = Path(data)
    kept = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    met = [
        report_leaks(args) if draw == LEAKS else report(draw, [replay(args, draw, seed, kept) for seed in args.seeds])
        for draw in args.draws
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
