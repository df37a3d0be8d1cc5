"""Hot and saturated node-minutes against every peer, over several draws, with host and zone spread on for all.

    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.replays.hot_minutes [--seeds 101 102 ...] [--results FILE]

FOLDER holds traces/NAME.npz, scenarios/make.py, which draws a scenario, and scenarios/judge.py, which scores it.
Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

from loadaware.cli.client import print_table
from loadaware.config.loader import config_from
from loadaware.sim.replay.policies import BASELINES, YOURS, Policy, baseline
from loadaware.sim.replay.scenario import load_scenario
from loadaware.sim.replay.simulation import Simulation

# The arguments of make.py, and how many times fewer hot minutes than the best peer we must have.
TARGETS = {"google2011": 5, "bitbrains": 1.5, "google2011 --spiky": 1, "bitbrains --spiky": 1}
OWN = {YOURS: {}, "load-first": {"extender": {"loadFirst": True}}}
HOT, SATURATED, UNPLACED = "hot_node_minutes", "saturated_node_minutes", "unplaced_pods"


def draw_scenario(data, draw, seed, folder, copies=1):
    """`draw` is a trace's name and flags for make.py. More `copies` of the trace give a larger cluster."""
    name, *flags = draw.split()
    trace, path = data / "traces" / f"{name}.npz", Path(folder) / "scenario.npz"
    if copies > 1:
        with np.load(trace) as original:
            tiled = {key: np.tile(original[key], (copies, 1)) for key in ("cpu", "mem")}
        np.savez(trace := Path(folder) / "trace.npz", **tiled)
        flags.append(f"--workloads={400 * copies}")
    command = [sys.executable, data / "scenarios" / "make.py", trace, path, f"--seed={seed}", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def drawn(data, draw, seed):
    with tempfile.TemporaryDirectory() as scratch:
        return load_scenario(draw_scenario(data, draw, seed, scratch))


def judged(data, draw, seed, name):
    policy = Policy(name, name, config_from(OWN[name])) if name in OWN else baseline(name)
    with tempfile.TemporaryDirectory() as scratch:
        path = draw_scenario(data, draw, seed, scratch)
        placements = Simulation(load_scenario(path), policy).run().placements
        return runpy.run_path(data / "scenarios" / "judge.py")["judge"](np.load(path), placements)


def span(values, digits=0):
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def report(draw, runs):
    """`runs` has each policy's figures, one for each seed. Returns whether the targets are met."""
    hot, saturated, unplaced = (
        {name: [each[figure] for each in runs[name]] for name in runs} for figure in (HOT, SATURATED, UNPLACED)
    )
    print(f"\n{draw}")
    rows = [[name, span(hot[name]), span(saturated[name]), sum(unplaced[name])] for name in runs]
    print_table(["POLICY", ">HOT", ">SATURATED", ">UNPLACED"], rows)
    peers = [name for name in runs if name not in OWN]
    if YOURS not in runs or not peers:
        return True
    best = min(peers, key=lambda name: median(hot[name]))
    ratio = median(hot[best]) / max(median(hot[YOURS]), 1)
    by_seed = [theirs / max(ours, 1) for theirs, ours in zip(hot[best], hot[YOURS], strict=True)]
    print(f"{ratio:.2f} times below {best}, target {TARGETS[draw]}; seed by seed {span(by_seed, 2)}")
    return ratio >= TARGETS[draw] and median(saturated[YOURS]) <= median(saturated[best]) and not any(unplaced[YOURS])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--draws", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--policies", nargs="+", choices=[*OWN, *BASELINES], default=[*OWN, *BASELINES])
    parser.add_argument("--results", type=Path, help="keeps the peers' figures, so that only ours are replayed again")
    args = parser.parse_args()
    if not (data := os.environ.get("LOADAWARE_TEST_DATA")):
        parser.error("set LOADAWARE_TEST_DATA")
    kept = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}

    def figures(draw, seed, name):
        if name in OWN:
            return judged(Path(data), draw, seed, name)
        if (key := f"{draw} {seed} {name}") not in kept:
            kept[key] = judged(Path(data), draw, seed, name)
            if args.results:
                args.results.write_text(json.dumps(kept))
        return kept[key]

    met = [
        report(draw, {name: [figures(draw, seed, name) for seed in args.seeds] for name in args.policies})
        for draw in args.draws
    ]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
