"""Time and memory of `record` and `savings` for 14 days of 10,000 workloads with two containers each.

    python -m benchmarks.cost.large_recording record FILE.npz [--workloads N]
    python -m benchmarks.cost.large_recording savings FILE.npz [FLAGS]

`record` reads a stand-in that gives each query the series that Prometheus would, already decoded. So the figures leave
out Prometheus' own work and the decoding of its replies, each of which is bounded in size.
"""

import argparse
import asyncio
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from loadaware.sim.replay.record_source import Source
from loadaware.sim.replay.recorder import Recorder
from loadaware.sim.replay.scenario import save_scenario
from watcher.providers.prometheus_api import LabelledSeries

DAY, STEP, GIB = 86_400, 300, 2**30
END, STEPS = 1_800_000_000, 14 * DAY // STEP
MOST_BYTES, MOST_SECONDS = 4 * GIB, 15 * 60
# Each container's share of its pod.
CONTAINERS = {"app": 0.9, "proxy": 0.1}
ROLLOUT_SECONDS = 4 * DAY


class StandIn:
    """Each workload has one pod, which is replaced every four days. It requests 2 cores and uses about a third."""

    cluster_label = "cluster"

    def __init__(self, workloads):
        self.random, self.nodes = np.random.default_rng(0), workloads // 12
        self.size = self.random.uniform(0.2, 1.2, (workloads, 1))
        self.offset = self.random.integers(ROLLOUT_SECONDS // STEP, size=workloads) * STEP

    def pods(self, times):
        """For each pod that runs at one of these times: its workload, its labels, and those times."""
        revisions = (times + self.offset[:, None]) // ROLLOUT_SECONDS
        old = (revisions == revisions[:, :1]).sum(axis=1).tolist()
        for row, (revision, count) in enumerate(zip(revisions[:, 0].tolist(), old, strict=True)):
            yield row, self.labels(row, revision), slice(count)
            if count < len(times):
                yield row, self.labels(row, revision + 1), slice(count, None)

    def labels(self, row, revision):
        name = f"app{row}-5d9c{revision}-bcdfg"
        return {"namespace": f"team{row % 200}", "pod": name, "uid": name, "node": f"n{row % self.nodes}"}

    async def series(self, query, end, start, step, _timeout):
        times = np.arange(start, end + 1, step) if start else np.array([end])

        def constant(value, **labels):
            return LabelledSeries(labels, times, np.full(len(times), float(value)))

        if query.startswith("count(last_over_time("):
            return [] if "exported_" in query else [constant(1)]
        if query.startswith("count(max by"):
            return [constant(len(CONTAINERS) * len(self.size))]
        if "kube_node_status_allocatable" in query:
            sizes = {name: size for name, size in (("cpu", 32), ("memory", 128 * GIB), ("pods", 110)) if name in query}
            return [
                constant(size, node=f"n{n}", resource=name) for n in range(self.nodes) for name, size in sizes.items()
            ]
        if "group_left (uid, node)" in query:
            return [] if f"offset {STEP}s unless" in query else list(self.use(query, times))
        if "irate(" in query:
            return []
        listed = (labels for _, labels, _ in self.pods(np.array([end - 6 * 3600 - STEP, end])))
        if query.startswith("group by (namespace, pod, uid, node)"):
            return [constant(1, **pod) for pod in listed]
        if "kube_pod_owner" in query:
            return [constant(1, **pod, owner_kind="ReplicaSet", owner_name=pod["pod"][:-6]) for pod in listed]
        if "kube_pod_container_resource_" in query:
            whole = (2 if '"cpu"' in query else 4 * GIB) * (2 if "limits" in query else 1)
            return [
                constant(whole * part, **pod, container=name) for pod in listed for name, part in CONTAINERS.items()
            ]
        return []

    def use(self, query, times):
        use = self.size * self.random.uniform(0.8, 1.2, (len(self.size), len(times)))
        use *= 1 + 0.4 * np.sin(2 * np.pi * times / DAY) if "cpu_usage" in query else 2 * GIB
        parts = CONTAINERS if query.startswith("max by (namespace, pod, container)") else {"": 1}
        for name, part in parts.items():
            values = use * part
            for row, labels, span in self.pods(times):
                yield LabelledSeries(labels | {"container": name}, times[span], values[row, span])


def record(path, workloads):
    recording = asyncio.run(Recorder(Source(StandIn(workloads)), STEP).record(STEPS, until=END))
    save_scenario(scenario := recording.scenario(7 * DAY), path)
    print(f"{len(scenario.cpu):,} workloads, {len(scenario.container_cpu):,} containers, {scenario.pods:,} pods")
    assert scenario.container_mem_peak.shape == (2 * workloads, STEPS) and scenario.container_mem_peak.min() > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["record", "savings"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--workloads", type=int, default=10_000)
    args, flags = parser.parse_known_args()
    began = time.monotonic()
    if args.command == "record":
        record(args.file, args.workloads)
    else:
        subprocess.run([sys.executable, "-m", "loadaware", "savings", args.file, *flags], check=True)
    usage = resource.getrusage(resource.RUSAGE_SELF if args.command == "record" else resource.RUSAGE_CHILDREN)
    seconds, cpu, peak = time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    print(f"{args.command}: {seconds:.0f} s, {cpu:.0f} s of CPU, at most {peak / GIB:.2f} GiB")
    return peak > MOST_BYTES or (args.command == "savings" and seconds > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
