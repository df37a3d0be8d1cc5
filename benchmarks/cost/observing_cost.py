"""What judging one binding costs at Kubernetes' limits, and what following the most pods costs.

python -m benchmarks.cost.observing_cost [--nodes 5000]
"""

import argparse
import gc
import time
import tracemalloc

import numpy as np
from msgspec.structs import replace

from loadaware.core.cluster.records import Owner
from loadaware.core.observing.audit import MOST_FOLLOWED, Audit
from loadaware.core.observing.settings import ObserveSettings
from tests.support import objects
from tests.support.random_cluster import HOST, REQUIRED, ZONE
from tests.support.world import World, as_pod

PODS_PER_NODE, REPLICAS, NAMESPACES, ROUNDS = 30, 15, 500, 60
OWN = {"labelSelector": {"matchLabels": {"app": "app-0"}}}
SPREAD_OUT = {
    "affinity": {"podAntiAffinity": {REQUIRED: [OWN | {"topologyKey": HOST}]}},
    "topologySpreadConstraints": [OWN | {"topologyKey": ZONE, "maxSkew": 1}],
}


def build(nodes):
    """One workload in ten has required anti-affinity."""
    world, names = World(), [f"node-{number}" for number in range(nodes)]
    for number, name in enumerate(names):
        world.add_node(name, cpu=32, memory="128Gi", labels={ZONE: f"zone-{number % 3}"})
    for workload in range(nodes * PODS_PER_NODE // REPLICAS):
        app = f"app-{workload}"
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
        fields = {"affinity": None if workload % 10 else {"podAntiAffinity": {REQUIRED: [term]}}}
        fields |= {"namespace": f"team-{workload % NAMESPACES}", "labels": {"app": app}, "owner": ("ReplicaSet", app)}
        template = as_pod(objects.pod(app, running_since=world.now - 7200, **fields))
        for number in range(workload * REPLICAS, (workload + 1) * REPLICAS):
            world.cluster.set_pod(replace(template, uid=f"uid-{number}", node_name=names[number % nodes]))
    levels = np.random.default_rng(0).uniform(0.1, 0.7, nodes).tolist()
    for signal in ("cpu", "memory"):
        world._load[signal] = {name: (level, level, 0, world.now) for name, level in zip(names, levels, strict=True)}
    world.advance(0)
    return world, names


def milliseconds(work, *arguments):
    started = time.thread_time()
    work(*arguments)
    return (time.thread_time() - started) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=5000)
    world, names = build(parser.parse_args().nodes)
    gc.freeze()
    settings = ObserveSettings()
    audit = Audit(world.placer, lambda: settings)
    for title, fields in {"a plain pod": {}, "with anti-affinity and spread": SPREAD_OUT}.items():
        template = as_pod(objects.pod("p", namespace="team-0", labels={"app": "app-0"}, **fields))
        template = replace(template, owner=Owner("ReplicaSet", "app-0", "uid-app-0"))
        pods = [replace(template, uid=f"{title}-{n}", node_name=names[n % len(names)]) for n in range(ROUNDS)]
        judging = np.median([milliseconds(audit.judge, pod) for pod in pods])
        nodes = world.placer.view(template, world.profile)
        check = np.median([milliseconds(world.placer.feasibility.check, pod, nodes) for pod in pods])
        print(f"{title}: {judging:.1f} ms of CPU a binding, {check:.1f} ms of it for feasibility")

    example, running = audit.followed.popitem()[1], list(world.cluster.pods.values())[:MOST_FOLLOWED]
    tracemalloc.start()
    audit.followed = {
        pod.uid: replace(example, uid=pod.uid, pod=pod.key, at=world.now - 1, safe_nodes=(*names[:2],))
        for pod in running
    }
    size = tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()
    review = np.median([milliseconds(list, audit.review()) for _ in range(5)])
    print(f"following {len(audit.followed):,} pods: {size:.1f} MiB, and {review:.0f} ms of CPU a poll")


if __name__ == "__main__":
    main()
