"""Pods that a kubelet would fail, when two Deployments race for just enough room and one of them is steered."""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from loadaware.core.scoring.yielding import BURST_GAP
from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon
from tests.support.process import Process
from tests.support.prometheus import Exporter, Prometheus
from tests.support.two_schedulers import PODS, Race


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=32)
    parser.add_argument("--slots", type=int, default=2, choices=(1, 2, 4, 10), help="pods that fit on each node")
    parser.add_argument("--apart", type=float, default=0.001, help="most seconds between the two Deployments")
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--no-yield", action="store_true", help="for comparison")
    options = parser.parse_args()
    chance, results = random.Random(options.seed), []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.callback(lambda: [process.kill() for process in Process.every])
        exporter = stack.enter_context(Exporter())
        prometheus, control_plane = Prometheus(directory, exporter), ControlPlane(directory)
        control_plane.install_crd()
        control_plane.start_controller_manager()
        config = {"extender": {"yieldToDefaultScheduler": not options.no_yield}}
        start_daemon = partial(Daemon, directory, control_plane, prometheus.url, config=config)
        race = Race(control_plane, exporter, start_daemon, options.slots)
        for _ in range(options.trials):
            # Each trial must take the daemon by surprise.
            time.sleep(BURST_GAP)
            results.append(race.run(chance.uniform(-options.apart, options.apart)))
    overbooked, seconds = zip(*results, strict=True)
    print(f"{sum(overbooked)} of {PODS * options.trials} pods overbooked; by trial: {overbooked}")
    print(f"all bound after {statistics.median(seconds):.1f} s in the median trial, {max(seconds):.1f} s at worst")


if __name__ == "__main__":
    main()
