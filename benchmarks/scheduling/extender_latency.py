"""The round trip for one pod with 500 candidates, beside a fixed reply, and while the daemon does everything else.

    python -m benchmarks.scheduling.extender_latency [--nodes 5000] [--rounds 7] [--no-busy]

Exits with 1 if the median is over 3 times the fixed reply's, or the busy p99 over 5 times the quiet median.
"""

import argparse
import itertools
import statistics
import sys
import time

import numpy as np
import psutil

from benchmarks.harness.large_cluster import HOURLY_HISTORY, Client, filter_request, large_cluster, start_module
from benchmarks.harness.manifests import node_name
from tests.support.process import Process
from tests.support.waiting import wait_for

CALLS = 300
BUSY_SECONDS = 45
# About the scheduler's own work between two calls at this size.
PAUSE = 0.002
# How many pods in a row belong to one workload.
STREAMS = {"bursts of 100 replicas": 100, "each pod of another workload": 1}
A_DAY = {"lookback": "24h"}
BUSY = {"pollInterval": "2s", "history": {"interval": "10s"} | A_DAY, "nodeScore": {"minInterval": "0.2s"}}
SCRAPER = """
import sys, time, urllib.request
while urllib.request.urlopen(sys.argv[1]).read():
    time.sleep(2)
"""
COUNTERS = {
    "polls": "loadaware_polls_total",
    "lists of pods": 'loadaware_watch_lists_total{resource="pods"}',
    "NodeScore writes": 'loadaware_nodescore_writes_total{result="ok"}',
}


def round_trips(client, requests):
    for request in requests:
        time.sleep(PAUSE)
        yield client.call(request)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-busy", action="store_true", help="only the quiet figures")
    options = parser.parse_args()
    names, numbers = [node_name(index) for index in range(options.nodes)], itertools.count(10**6)

    def batch(in_a_row):
        return [filter_request(n, n // in_a_row % (2 * options.nodes), names) for n in itertools.islice(numbers, CALLS)]

    def median_of(client, requests):
        return statistics.median(round_trips(client, requests))

    missed, quiet = False, {}
    with large_cluster(options.nodes, {"history": HOURLY_HISTORY["history"] | A_DAY}) as cluster:
        cluster.wait_for_history()
        ours = Client(cluster.daemon.address)
        with start_module("fixed_reply", cluster.directory) as yardstick:
            fixed = Client(yardstick.address)
            for stream, in_a_row in STREAMS.items():
                batches = [batch(in_a_row) for _ in range(options.rounds)]
                rounds = np.array([(median_of(ours, calls), median_of(fixed, calls)) for calls in batches])
                (quiet[stream], least), ratio = np.median(rounds, axis=0), np.median(rounds[:, 0] / rounds[:, 1])
                print(f"{stream}: {quiet[stream] * 1e6:.0f} us, fixed {least * 1e6:.0f} us: {ratio:.2f} times")
                missed |= ratio > 3
    if options.no_busy:
        return bool(missed)

    with large_cluster(options.nodes, BUSY) as cluster:
        # Reading the past is part of the other work.
        wait_for(lambda: cluster.metric("loadaware_history_workloads"), timeout=600, interval=2)
        # In a cluster it would be on other machines, and not take turns with the daemon and the scheduler.
        psutil.Process(cluster.stand_in.pid).nice(19)
        ours = Client(cluster.daemon.address)
        for stream, in_a_row in STREAMS.items():
            before, times = {name: cluster.metric(series) for name, series in COUNTERS.items()}, []
            with Process(
                "scraper",
                ["nice", "-n19", sys.executable, "-c", SCRAPER, f"{cluster.daemon.url}/metrics"],
                cluster.directory,
            ):
                until = time.monotonic() + BUSY_SECONDS
                while time.monotonic() < until:
                    # Unless a list is under way, this starts another.
                    cluster.control(("expire", "pods"))
                    times += round_trips(ours, batch(in_a_row))
            done = ", ".join(f"{cluster.metric(series) - before[name]:.0f} {name}" for name, series in COUNTERS.items())
            median, p99, worst = np.percentile(times, [50, 99, 100]) * 1e3
            ratio = p99 / 1e3 / quiet[stream]
            print(f"{stream}, busy ({done}): median {median:.2f} ms, p99 {p99:.2f} ms, worst {worst:.0f} ms")
            print(f"  p99 is {ratio:.1f} times the quiet median (target 5)")
            missed |= ratio > 5
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
