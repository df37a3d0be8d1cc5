"""What eviction costs the event loop at Kubernetes' limits, with nothing flagged and with a full pass of hot nodes.

python -m benchmarks.cost.eviction_scale [--nodes 5000] [--pods-per-node 30]
"""

import argparse
import gc
import time
from itertools import pairwise

import msgspec
import numpy as np

from loadaware.core.cluster.records import Owner
from loadaware.core.cluster.usage import Usage
from loadaware.eviction.evictor import NODES_PER_PASS
from loadaware.eviction.victims import EvictionPlan
from tests.support import objects
from tests.support.eviction import SIZE, HotWorld
from tests.support.world import as_pod

REPLICAS = 15
ROUNDS = 3


def build(nodes, pods_per_node):
    world = HotWorld()
    names = [f"node-{n}" for n in range(nodes)]
    for name in names:
        world.add_node(name, **SIZE)
    template, labels = as_pod(objects.pod("p", running_since=world.now - 7200)), {}
    for n in range(nodes * pods_per_node):
        app = f"app-{n // REPLICAS}"
        identity = {"uid": f"uid-{n}", "name": f"pod-{n}", "workload": app, "history_key": app}
        identity |= {"labels": labels.setdefault(app, {"app": app}), "owner": Owner("ReplicaSet", app, app)}
        world.cluster.set_pod(msgspec.structs.replace(template, node_name=names[n % nodes], **identity))
    history, apps = world.placer.context.history, sorted({pod.workload for pod in world.cluster.pods.values()})
    for ago in range(30):
        history.observe(world.now - 300 * ago, apps, np.full(len(apps), 300.0), np.full(len(apps), 2.0**27))
    history.refresh()
    return world, names


def set_load(world, names, hot):
    levels = np.random.default_rng(0).uniform(0.1, 0.6, len(names))
    levels[:hot] = 0.8
    world.measure_all(dict(zip(names, levels.tolist(), strict=True)))


def one_pass(world, pools):
    """The plan, and the CPU seconds of each stretch in which the event loop could do nothing else."""
    evictor, plan, marks = world.evictor, EvictionPlan(), [time.thread_time()]
    evictor.review(pools)
    heat = evictor.heat(pools)
    marks.append(time.thread_time())
    steps = evictor.plan_in_steps(plan, heat, heat.hot.values(), lambda _: Usage(300, 2**27))
    marks.extend(time.thread_time() for _ in steps)
    return plan, [after - before for before, after in pairwise(marks)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods-per-node", type=int, default=30)
    args = parser.parse_args()
    world, names = build(args.nodes, args.pods_per_node)
    gc.freeze()
    for hot in (0, min(NODES_PER_PASS, args.nodes // 4)):
        set_load(world, names, hot)
        pools = world.pools()
        runs = [one_pass(world, pools) for _ in range(ROUNDS)]
        total, longest = (np.median([measure(steps) for _, steps in runs]) * 1000 for measure in (sum, max))
        moves = len(runs[0][0].moves)
        print(f"{hot} hot nodes, {moves} evictions: {total:.1f} ms of CPU a pass, longest step {longest:.1f} ms")


if __name__ == "__main__":
    main()
