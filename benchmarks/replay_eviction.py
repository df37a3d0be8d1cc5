"""The curve of relief against evictions: one replay for each threshold and delay, beside placement alone.

LOADAWARE_TEST_DATA=FOLDER python benchmarks/replay_eviction.py [--seeds 3] [--points 0.8/5m 0.9/1m ...]
"""

import argparse
import os
from pathlib import Path
from statistics import mean

from loadaware.cli.client import print_table
from loadaware.config.loader import load_config, overridden
from loadaware.replay.comparison import compare
from loadaware.replay.policies import Policy
from loadaware.replay.progress import progress_bar
from loadaware.replay.scenario import load_scenario

POINTS = ["0.95/5m", "0.9/5m", "0.85/5m", "0.8/30m", "0.8/15m", "0.8/5m", "0.8/1m", "0.75/5m"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", nargs="?", type=Path, help="default: FOLDER/scenarios/bitbrains.npz")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--points", nargs="+", default=POINTS, metavar="THRESHOLD/EVICT_AFTER")
    parser.add_argument("--seeds", type=int, default=1, help="figures are means over this many")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    if not args.scenario and not os.environ.get("LOADAWARE_TEST_DATA"):
        parser.error("give a scenario, or set LOADAWARE_TEST_DATA")
    scenario = load_scenario(args.scenario or Path(os.environ["LOADAWARE_TEST_DATA"], "scenarios", "bitbrains.npz"))

    config = load_config(args.config)
    policies = [Policy("none", "none", config)]
    for point in args.points:
        threshold, after = point.split("/")
        delayed = overridden(config, {"evict_after": after})
        policies.append(Policy(point, point, delayed, evict_threshold=float(threshold)))
    with progress_bar("Replaying", scenario.steps * len(policies) * args.seeds) as advance:
        runs = [compare(scenario, policies, seed=seed, jobs=args.jobs, advance=advance) for seed in range(args.seeds)]

    rows = []
    for index, policy in enumerate(policies):
        figures = [run[index].figures for run in runs]
        falls = [
            1 - each.hot_node_minutes / max(run[0].figures.hot_node_minutes, 1)
            for each, run in zip(figures, runs, strict=True)
        ]
        rows.append(
            [
                policy.name,
                f"{mean(each.hot_node_minutes for each in figures):,.0f}",
                f"{mean(falls):.1%} ({min(falls):.1%} to {max(falls):.1%})",
                f"{mean(each.saturated_node_minutes for each in figures):,.0f}",
                f"{mean(each.evictions for each in figures):,.0f}",
                f"{mean(each.evicted_percent_per_day for each in figures):.2f}",
                max(each.unplaced_pods for each in figures),
            ]
        )
    print_table(["THRESHOLD/AFTER", ">HOT", ">FALL", ">SATURATED", ">EVICTIONS", ">% OF PODS A DAY", ">UNPLACED"], rows)


if __name__ == "__main__":
    main()
