"""Does the real kube-scheduler keep pods' preferences as well with us as alone, on clusters far from overload?

    python -m benchmarks.scheduling.never_worse [SEEDS]

Exits with 1 if any profile has more of any fault, in all, than the stock scheduler, or if memory requests end less
evenly spread while the daemon is dead.
"""

import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from loadaware.cli.client import print_table
from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon
from tests.support.objects import node, pod
from tests.support.prometheus import Exporter, Prometheus
from tests.support.twins import FAULTS, STOCK, faults_by_scheduler, worse_in


def memory_requested(control_plane, *configuration):
    """The lowest and highest share of a node, after 240 pods of 256 MiB to 4 GiB have gone to 24 nodes."""
    sizes = {f"p{index:03}": 2**power for index, power in enumerate(random.Random(101).choices(range(8, 13), k=240))}
    control_plane.create_all(pod(name, "100m", f"{size}Mi") for name, size in sizes.items())
    by_node = Counter()
    with control_plane.start_scheduler(*configuration, qps=500):
        for name, host in control_plane.wait_until_bound(len(sizes)).items():
            by_node[host] += sizes[name] / 32768
    control_plane.request("DELETE", "/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
    return min(by_node.values()), max(by_node.values())


def is_worse_while_dead(control_plane, start_daemon):
    control_plane.create_all(node(f"n{index}", 8, "32Gi") for index in range(24))
    with start_daemon() as daemon:
        wired = daemon.scheduler_config()
    stock, dead = memory_requested(control_plane), memory_requested(control_plane, wired)
    print(
        "Memory requested: {:.0%} to {:.0%} under the stock scheduler, {:.0%} to {:.0%} with the daemon dead".format(
            *stock, *dead
        )
    )
    control_plane.request("DELETE", "/api/v1/nodes")
    # The scheduler breaks ties at random, which can move one of the largest pods.
    return dead[1] - dead[0] > stock[1] - stock[0] + 4 / 32


def main(seeds=10):
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        control_plane = stack.enter_context(ControlPlane(directory))
        prometheus = stack.enter_context(Prometheus(directory, stack.enter_context(Exporter())))
        control_plane.install_crd()
        start_daemon = partial(Daemon, directory, control_plane, prometheus.url)
        worse_while_dead = is_worse_while_dead(control_plane, start_daemon)
        runs = faults_by_scheduler(control_plane, prometheus, start_daemon, range(101, 101 + seeds))
    sums = {name: sum(runs[name], Counter()) for name in runs}
    worse = {
        name: sum(bool(worse_in(name, ours, stock)) for ours, stock in zip(runs[name], runs[STOCK], strict=True))
        for name in runs
    }
    header = ["SCHEDULER", *(f">{fault.upper()}" for fault in FAULTS), ">CLUSTERS WORSE IN ANY"]
    print_table(header, [[name, *(sums[name][fault] for fault in FAULTS), worse[name]] for name in runs])
    return worse_while_dead or any(worse_in(name, sums[name], sums[STOCK]) for name in runs)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
