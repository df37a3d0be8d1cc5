"""Does the real kube-scheduler keep pods' preferences as well with us as alone, on clusters far from overload?

    python -m benchmarks.scheduling.never_worse [SEEDS]

Exits with 1 if any profile has more of any fault, in all, than the stock scheduler.
"""

import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from loadaware.cli.client import print_table
from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon
from tests.support.prometheus import Exporter, Prometheus
from tests.support.twins import FAULTS, STOCK, faults_by_scheduler, worse_in


def main(seeds=10):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        control_plane = stack.enter_context(ControlPlane(directory))
        prometheus = stack.enter_context(Prometheus(directory, stack.enter_context(Exporter())))
        control_plane.install_crd()
        start_daemon = partial(Daemon, directory, control_plane, prometheus.url)
        runs = faults_by_scheduler(control_plane, prometheus, start_daemon, range(101, 101 + seeds))
    sums = {name: sum(runs[name], Counter()) for name in runs}
    worse = {
        name: sum(bool(worse_in(name, ours, stock)) for ours, stock in zip(runs[name], runs[STOCK], strict=True))
        for name in runs
    }
    header = ["SCHEDULER", *(f">{fault.upper()}" for fault in FAULTS), ">CLUSTERS WORSE IN ANY"]
    print_table(header, [[name, *(sums[name][each] for each in FAULTS), worse[name]] for name in runs])
    return any(worse_in(name, sums[name], sums[STOCK]) for name in runs)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
