"""What it costs when the scheduler offers only 100 nodes: preferences for rare nodes, and hot minutes.

    python -m benchmarks.scheduling.small_sample preferences
    LOADAWARE_TEST_DATA=FOLDER python -m benchmarks.scheduling.small_sample hot-minutes [--seeds 101 102 ...]

FOLDER is that of `hot_minutes`; without it, that part is left out. Exits with 1 if the real scheduler meets a
preference more or less often than the arithmetic says.
"""

import argparse
import math
import os
import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

from benchmarks.replays.hot_minutes import HOT, SATURATED, UNPLACED, draw_scenario
from loadaware.config.loader import config_from
from loadaware.core.scoring.sampling import search_size
from loadaware.core.scoring.stock import HOSTNAME
from loadaware.sim.replay.policies import YOURS, Policy
from loadaware.sim.replay.scenario import load_scenario
from loadaware.sim.replay.simulation import Simulation
from tests.support.control_plane import STOCK_SCHEDULER, ControlPlane
from tests.support.objects import node, pod
from tests.support.waiting import wait_for

PARTS = ("preferences", "hot-minutes")
# kube-scheduler offers no fewer.
SMALLEST_SAMPLE = 100
# The scheduler's own default, and the small sample.
PERCENTAGES = (0, 2)
NODES, PODS, PREFERRED = 1000, 250, 5
# The trace fills about 100 nodes.
COPIES = 3


def chance_offered(nodes, preferred, percentage):
    """That the sample has one of the preferred nodes, if those lie anywhere."""
    sample = search_size(nodes, percentage)
    return 1 - math.comb(nodes - preferred, sample) / math.comb(nodes, sample)


def preferring(name, hosts):
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hosts}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    return pod(name, "10m", "16Mi", affinity={"nodeAffinity": preferred})


def preferences():
    """The sample is drawn before any extender is called, so the stock scheduler alone shows it."""
    for preferred in (1, 5, 20, 50, 250):
        usual, small = (chance_offered(5000, preferred, each) for each in PERCENTAGES)
        print(f"{preferred} preferred nodes of 5,000: offered to {usual:.1%} of pods by default, {small:.1%} at 2%")
    names, draw, agrees = [f"node-{index}" for index in range(NODES)], random.Random(1), True
    with tempfile.TemporaryDirectory() as scratch, ControlPlane(Path(scratch)) as control_plane:
        control_plane.create_all(node(name, 32, "128Gi") for name in names)
        for percentage in PERCENTAGES:
            wishes = {f"p{percentage}-{index}": draw.sample(names, PREFERRED) for index in range(PODS)}
            control_plane.create_all(map(preferring, wishes, wishes.values()))
            configuration = yaml.safe_load(STOCK_SCHEDULER) | {"percentageOfNodesToScore": percentage}
            with control_plane.start_scheduler(configuration, qps=100_000):
                wait_for(lambda: not control_plane.list("Pod", fieldSelector="spec.nodeName=", limit=1), interval=1)
            went = {each["metadata"]["name"]: each["spec"]["nodeName"] for each in control_plane.list("Pod")}
            met = sum(went[name] in hosts for name, hosts in wishes.items()) / PODS
            chance = chance_offered(NODES, PREFERRED, percentage)
            print(f"real scheduler, {PREFERRED} of {NODES}, percentage {percentage}: {met:.1%}, expected {chance:.1%}")
            agrees &= abs(met - chance) < 4 * math.sqrt(chance * (1 - chance) / PODS)
    return agrees


def hot_minutes(data, seeds):
    judge = runpy.run_path(data / "scenarios" / "judge.py")["judge"]
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            path = draw_scenario(data, "google2011", seed, scratch, COPIES)
            scenario = load_scenario(path)
            for offered in (scenario.nodes, SMALLEST_SAMPLE):
                simulation = Simulation(scenario, Policy(YOURS, YOURS, config_from({})), most_candidates=offered)
                found = judge(np.load(path), simulation.run().placements)
                figures = ", ".join(f"{name} {found[name]:,.0f}" for name in (HOT, SATURATED, UNPLACED))
                print(f"seed {seed}, {offered} of {scenario.nodes} nodes offered: {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=PARTS, help="default: both")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 104))
    args, data = parser.parse_args(), os.environ.get("LOADAWARE_TEST_DATA")
    if args.part == "hot-minutes" and not data:
        parser.error("set LOADAWARE_TEST_DATA")
    agrees = args.part == "hot-minutes" or preferences()
    if data and args.part != "preferences":
        hot_minutes(Path(data), args.seeds)
    return not agrees


if __name__ == "__main__":
    sys.exit(main())
