"""Start-up time, CPU per poll and memory, from 500 nodes and 15,000 pods to ten times that.

    python -m benchmarks.cost.scale

Exits with 1 if any of them grows over 12 times, or memory ever passes 600 MiB, a relist of pods and nodes included.
"""

import sys
import time

import numpy as np

from benchmarks.harness.large_cluster import large_cluster

SIZES = (500, 5000)
POLL_INTERVAL = 2
POLLS = 10
START_UP_ROUNDS = 5


def start_up(nodes):
    with large_cluster(nodes) as cluster:
        return cluster.start_up


def measure(nodes):
    with large_cluster(nodes, {"pollInterval": POLL_INTERVAL}) as cluster:
        started = time.perf_counter()
        cluster.wait_for_history()
        backfill = time.perf_counter() - started
        workloads, pods = cluster.metric("loadaware_history_workloads"), cluster.metric("loadaware_pods")
        print(
            f"{nodes} nodes, {pods:.0f} pods, {workloads:.0f} workloads; history read in {backfill:.0f} s", flush=True
        )

        before = cluster.cpu_seconds()
        time.sleep(POLLS * POLL_INTERVAL)
        per_poll, settled = (cluster.cpu_seconds() - before) / POLLS, cluster.resident_mib()

        cluster.relist()
        return {
            "CPU per poll, ms": per_poll * 1000,
            "memory, MiB": settled,
            "peak with a relist, MiB": cluster.resident_mib("VmHWM"),
        }


def main():
    # One start is too noisy to judge, and the first also pays for cold caches.
    rounds = [[start_up(nodes) for nodes in SIZES] for _ in range(START_UP_ROUNDS)]
    print("start-ups, s:", ", ".join(f"{small:.1f} and {large:.1f}" for small, large in rounds), flush=True)
    small, large = map(measure, SIZES)
    small["start-up, s"], large["start-up, s"] = np.median(rounds, axis=0)
    for name in small:
        print(f"{name:26}{small[name]:8.1f}{large[name]:8.1f}{large[name] / small[name]:6.1f} times")
    return any(large[name] > 12 * small[name] for name in small) or large["peak with a relist, MiB"] > 600


if __name__ == "__main__":
    sys.exit(main())
