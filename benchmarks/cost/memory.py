"""Resident memory at 5,000 nodes and 150,000 pods, with three days of history for 10,000 workloads.

    python -m benchmarks.cost.memory

Exits with 1 if it ever passes 400 MiB, a relist of pods and nodes included.
"""

import sys

from benchmarks.harness.large_cluster import HOURLY_HISTORY, large_cluster

NODES = 5000
TARGET = 400


def main():
    with large_cluster(NODES, HOURLY_HISTORY) as cluster:
        print(f"ready: {cluster.resident_mib():.0f} MiB, after {cluster.start_up:.0f} s", flush=True)
        cluster.wait_for_history()
        workloads = cluster.metric("loadaware_history_workloads")
        print(f"with the history of {workloads:.0f} workloads: {cluster.resident_mib():.0f} MiB", flush=True)
        cluster.relist()
        peak = cluster.resident_mib("VmHWM")
        print(f"after a relist: {cluster.resident_mib():.0f} MiB; peak {peak:.0f} MiB (target {TARGET})")
    return peak > TARGET


if __name__ == "__main__":
    sys.exit(main())
