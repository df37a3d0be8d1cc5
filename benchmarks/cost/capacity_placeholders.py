"""How much running placeholders slow the real kube-scheduler for other pods.

    python -m benchmarks.cost.capacity_placeholders [--nodes 5000] [--placeholders 1000] [--pods 1000] [--rounds 5]

Real etcd and API server, with the API rate limit lifted. The placeholders have the daemon's own template, and the other
pods belong to ReplicaSets, so the scheduler spreads them. Rounds alternate in their order. Exits with 1 on a miss.
"""

import argparse
import statistics
import tempfile
import time

import msgspec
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


def delete_pods(api, namespace):
    api.request("DELETE", f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds=0)


def schedule(api, pods):
    """Pods a second, and the scheduler's CPU milliseconds for each."""
    delete_pods(api, "default")
    api.create_all(map(replica, range(pods)))

    def exists(selector):
        return api.list("Pod", "default", fieldSelector=selector, limit=1)

    with api.start_scheduler(qps=100_000) as scheduler:
        process = psutil.Process(scheduler.pid)
        wait_for(lambda: exists("spec.nodeName!="), interval=0.05)
        started, spent = time.perf_counter(), sum(process.cpu_times()[:2])
        waiting = pods - len(api.placements("default", resourceVersion=0))
        # Looking for unbound pods is costly, so it waits for the last one in the queue.
        wait_for(lambda: api.get("Pod", f"pod-{pods - 1:06}")["spec"].get("nodeName"), 600, interval=0.05)
        wait_for(lambda: not exists("spec.nodeName="), 600)
        return waiting / (time.perf_counter() - started), (sum(process.cpu_times()[:2]) - spent) / waiting * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"nodes": 5000, "placeholders": 1000, "pods": 1000, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as directory, ControlPlane(directory) as api:
        api.create_namespace("loadaware")
        labels = [{"pool": "general", "topology.kubernetes.io/zone": f"zone-{n % 3}"} for n in range(args.nodes)]
        api.create_all(node(f"node-{n}", 32, "128Gi", labels=labels[n]) for n in range(args.nodes))
        api.create_all(deployment(f"app{n}") | {"kind": "ReplicaSet"} for n in range(args.pods // REPLICAS + 1))
        running = False
        for _ in range(args.rounds):
            rates = {}
            for wanted in (running, not running):
                if wanted and not running:
                    api.create_all(map(placeholder, range(args.placeholders)))
                elif running and not wanted:
                    delete_pods(api, "loadaware")
                running = wanted
                rates[running], cost = schedule(api, args.pods)
                print(
                    f"{'with' if running else 'without'}: {rates[running]:.0f} pods/s, {cost:.2f} ms of CPU each",
                    flush=True,
                )
            ratios.append(rates[True] / rates[False])
    ratio = statistics.median(ratios)
    print(f"with placeholders over without: {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {TARGET}")
    return ratio < TARGET


if __name__ == "__main__":
    raise SystemExit(main())
