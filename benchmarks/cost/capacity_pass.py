"""What sizing a pool costs the event loop at Kubernetes' limits. The extender waits for at most its longest step.

python -m benchmarks.cost.capacity_pass [--nodes 5000] [--pods-per-node 30]
"""

import argparse
import asyncio
import gc
import statistics
import time

import msgspec
import numpy as np

from loadaware.config.loader import config_from
from loadaware.core.cluster.records import Owner
from loadaware.core.nodescore.objects import NodeScoreObject
from loadaware.daemon.wiring import Daemon
from loadaware.sim.demo.cluster import SimulatedCluster
from loadaware.sim.objects import as_node, as_pod
from tests.support import objects
from watcher.snapshot import WINDOWS, SignalStats, Snapshot

REPLICAS = 15
PASSES = 17
# The extender's own 99th percentile is a few milliseconds, and the scheduler gives up on it after a second.
TARGET_MS = 10


def build(nodes, pods_per_node):
    """A daemon that holds one pool of all nodes, whose pods use more than they request. None of its jobs runs."""
    simulated = SimulatedCluster(1, 15)
    simulated.api.put("/api/v1/serviceaccounts", {"metadata": {"name": "loadaware-floor", "namespace": "loadaware"}})
    settings = {"capacity": {"mode": "enforce"}, "pollInterval": 0.01, "staleAfter": "1h"}
    daemon = Daemon(config_from(settings), simulated.api, simulated.metrics)
    cluster, now, names = daemon.cluster, time.time(), tuple(f"node-{n}" for n in range(nodes))
    for name in names:
        cluster.set_node(as_node(objects.node(name, 16, labels={"pool": "general"})))
    apps = [f"default/ReplicaSet/app-{n}" for n in range(nodes * pods_per_node // REPLICAS)]
    for number, app in enumerate(apps):
        first = as_pod(objects.pod("p", owner=("ReplicaSet", f"app-{number}"), running_since=now - 7200))
        for n in range(number * REPLICAS, (number + 1) * REPLICAS):
            identity = {"uid": f"uid-{n}", "name": f"pod-{n}", "owner": Owner("ReplicaSet", app, app)}
            cluster.set_pod(msgspec.structs.replace(first, node_name=names[n % nodes], **identity))
    for ago in range(30, -1, -1):
        daemon.history.observe(now - 300 * ago, apps, np.full(len(apps), 300.0), np.full(len(apps), 2.0**27))
    daemon.history.refresh()
    use = np.random.default_rng(0).uniform(0.2, 0.9, nodes)
    stats = SignalStats(use, np.full(nodes, now), dict.fromkeys(WINDOWS, use), dict.fromkeys(WINDOWS, use / 10), 60.0)
    cluster.set_load(Snapshot(now, names, {"cpu": stats, "memory": stats}))
    annotations = {"loadaware.io/node-selector": "pool=general", "loadaware.io/max-nodes": str(nodes)}
    daemon.pools.objects.set(msgspec.convert(objects.node_score("general", annotations=annotations), NodeScoreObject))
    daemon.pools.refresh(300)
    daemon.sync.nodes.synced = daemon.sync.pods.synced = daemon.pools.objects.synced = True
    return daemon


async def steps_of_one_pass(capacity):
    """The CPU seconds of each turn of the event loop."""
    before, steps, mark = capacity.report, [], time.thread_time()
    while capacity.report is before:
        await asyncio.sleep(0)
        steps.append(time.thread_time() - mark)
        mark = time.thread_time()
    return steps


async def measure(nodes, pods_per_node):
    daemon = build(nodes, pods_per_node)
    gc.freeze()
    job = asyncio.create_task(daemon.capacity.run())
    passes = [await steps_of_one_pass(daemon.capacity) for _ in range(PASSES)]
    job.cancel()
    report = daemon.capacity.report
    assert report.pools[0].floor and not report.warnings, report
    print(report.pools[0].why)
    first, *later = (max(steps) * 1000 for steps in passes)
    # Turns in which the job only slept take microseconds.
    totals = [sum(step for step in steps if step > 1e-4) * 1000 for steps in passes[1:]]
    print(f"CPU for a pass: {statistics.mean(totals):.0f} ms on average")
    print(f"longest step: {first:.1f} ms in the first pass, and {max(later):.1f} ms after it; target {TARGET_MS}")
    return max(later) > TARGET_MS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods-per-node", type=int, default=30)
    args = parser.parse_args()
    return asyncio.run(measure(args.nodes, args.pods_per_node))


if __name__ == "__main__":
    raise SystemExit(main())
