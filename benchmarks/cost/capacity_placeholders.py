"""How much running placeholders slow the real kube-scheduler for other pods.

    python -m benchmarks.cost.capacity_placeholders [--nodes 5000] [--placeholders 1000] [--pods 1500] [--rounds 5]

Two real control planes, one with placeholders, schedule the same pods at the same time, so that both meet the same
noise. The API rate limit is lifted. The placeholders have the daemon's own template, and the other pods belong to
ReplicaSets, so the scheduler spreads them. Exits with 1 on a miss.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import numpy as np
import psutil

from loadaware.capacity.floor import Floor
from loadaware.capacity.pools import NodePool
from loadaware.capacity.settings import CapacitySettings
from loadaware.core.cluster import wire
from loadaware.daemon.capacity.placeholders import pod_template
from tests.support.control_plane import ControlPlane
from tests.support.objects import deployment, node, pod
from tests.support.waiting import wait_for

REPLICAS = 100
TARGET = 0.9


def placeholder(number):
    pool = NodePool("general", None, terms=[[wire.Requirement("pool", "In", ["general"])]])
    template = msgspec.to_builtins(pod_template(pool, Floor(), CapacitySettings().image))
    template["metadata"] |= {"name": f"placeholder-{number}", "namespace": "loadaware"}
    template["spec"]["nodeName"] = f"node-{number}"
    return template | {"apiVersion": "v1", "kind": "Pod"}


def replica(number):
    app = f"app{number // REPLICAS}"
    return pod(f"pod-{number:06}", "500m", "1Gi", labels={"app": app}, owner=("ReplicaSet", app))


def build(api, args):
    api.create_namespace("loadaware")
    labels = [{"pool": "general", "topology.kubernetes.io/zone": f"zone-{n % 3}"} for n in range(args.nodes)]
    api.create_all(node(f"node-{n}", 32, "128Gi", labels=labels[n]) for n in range(args.nodes))
    api.create_all(deployment(f"app{n}") | {"kind": "ReplicaSet"} for n in range(args.pods // REPLICAS + 1))


def queue(api, pods):
    api.request("DELETE", "/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
    api.create_all(map(replica, range(pods)))


def race(planes, pods):
    """For each control plane, while both are at work: the pods that it binds, and its scheduler's CPU seconds."""

    def is_bound(api, number):
        return api.get("Pod", f"pod-{number:06}")["spec"].get("nodeName")

    def progress():
        cpu = [sum(psutil.Process(scheduler.pid).cpu_times()[:2]) for scheduler in schedulers]
        bound = threads.map(lambda api: len(api.placements("default", resourceVersion=0)), planes)
        return np.array([list(bound), cpu])

    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        list(threads.map(lambda api: queue(api, pods), planes))
        schedulers = list(threads.map(lambda api: stack.enter_context(api.start_scheduler(qps=100_000)), planes))
        wait_for(lambda: all(is_bound(api, 0) for api in planes))
        before = progress()
        wait_for(lambda: any(is_bound(api, pods * 9 // 10) for api in planes), 600)
        return progress() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"nodes": 5000, "placeholders": 1000, "pods": 1500, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as held, ControlPlane(directory) as plain:
        for api in (held, plain):
            build(api, args)
        held.create_all(map(placeholder, range(args.placeholders)))
        for _ in range(args.rounds):
            bound, cpu = race((held, plain), args.pods)
            cost = cpu / bound * 1000
            print(
                f"with: {bound[0]:.0f} pods, {cost[0]:.2f} ms each; without: {bound[1]:.0f}, {cost[1]:.2f}", flush=True
            )
            ratios.append(bound[0] / bound[1])
    ratio = statistics.median(ratios)
    print(f"with placeholders over without: {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {TARGET}")
    return bool(ratio < TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
