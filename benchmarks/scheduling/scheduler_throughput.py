"""Pods a second of the real kube-scheduler: alone, with a fixed reply, and with loadaware as the chart wires it.

    python -m benchmarks.scheduling.scheduler_throughput [--nodes 5000] [--pods 1000] [--minutes 5.5]

Real etcd, API server and Prometheus; the API rate limit is lifted. The daemon has its default profile and a day of
history for each workload, and runs only for its own turns. An extender with a fixed reply shows what the protocol alone
costs. Rounds alternate in their order, for as long as another fits in the time. Exits with 1 if the target is missed.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import yaml

from benchmarks.harness.large_cluster import start_module
from benchmarks.harness.manifests import letters, node_name
from tests.support.control_plane import ControlPlane
from tests.support.daemon import Daemon, run_loadaware
from tests.support.objects import deployment, node, pod
from tests.support.prometheus import Exporter, Prometheus, samples, series
from tests.support.waiting import wait_for

WORKLOADS = 30
REPLICAS = 100
REVISION = "7d9c6b5f48"
SCHEDULER = "load-aware"
STOCK, FIXED, OURS = "stock", "fixed reply", "loadaware"
# How many pods in a row belong to one workload.
STREAMS = {"replicas": REPLICAS, "unlike pods": 1}
# Of the stock scheduler's pods a second.
TARGET = 0.8


def replica(index, in_a_row=REPLICAS, name=None):
    app = f"app{index // in_a_row % WORKLOADS}"
    owner, labels = f"{app}-{REVISION}", {"app": app, "pod-template-hash": REVISION}
    fields = {"limits": {"cpu": "2"}, "labels": labels, "owner": ("ReplicaSet", owner), "scheduler": SCHEDULER}
    return pod(name or f"{owner}-{letters(index, 5)}", "500m", "1Gi", **fields)


def replica_set(workload):
    metadata = replica(workload * REPLICAS)["metadata"]
    manifest = deployment(metadata["ownerReferences"][0]["name"], REPLICAS, labels=metadata["labels"])
    manifest["spec"]["selector"]["matchLabels"] = metadata["labels"]
    return manifest | {"kind": "ReplicaSet"}


def usage_history():
    """A day of one pod of each workload, peaking at different hours."""
    history = {}
    for index in range(WORKLOADS):
        labels = {
            "namespace": "default",
            "pod": replica(index * REPLICAS)["metadata"]["name"],
            "container": "app",
            "image": "app",
        }

        def cpu_seconds(at, index=index):
            return 0.5 * at + 4000 * math.sin(at / 13751 + index)

        history[series("container_cpu_usage_seconds_total", **labels)] = samples(cpu_seconds, 86400)
        history[series("container_memory_working_set_bytes", **labels)] = samples(8e8, 86400)
    return history


def pods_per_second(name, stream, control_plane, pods, configuration, processes):
    control_plane.request("DELETE", "/api/v1/namespaces/default/pods", gracePeriodSeconds=0)
    # A scheduler that starts queues the pods in the order of their names.
    names = [f"p{index:06}" for index in range(pods)]
    control_plane.create_all(replica(index, STREAMS[stream], name) for index, name in enumerate(names))

    def exists(selector):
        return bool(control_plane.list("Pod", fieldSelector=selector, limit=1))

    def cpu_seconds():
        return {who: sum(psutil.Process(process.pid).cpu_times()[:2]) for who, process in watched.items()}

    with control_plane.start_scheduler(configuration, qps=100_000) as scheduler:
        watched = {"scheduler": scheduler, "API server": control_plane.apiserver, **processes}
        wait_for(lambda: exists("spec.nodeName!="), interval=0.05)
        started, before = time.perf_counter(), cpu_seconds()
        waiting = pods - len(control_plane.list("Pod", fieldSelector="spec.nodeName!=", resourceVersion=0))
        # Looking for unbound pods is costly, so it waits for the last one in the queue.
        wait_for(lambda: control_plane.get("Pod", names[-1])["spec"].get("nodeName"), timeout=600, interval=0.05)
        wait_for(lambda: not exists("spec.nodeName="), timeout=600, interval=0.2)
        rate = waiting / (time.perf_counter() - started)
        costs = [f"{who} {(spent - before[who]) / waiting * 1000:.2f}" for who, spent in cpu_seconds().items()]
    print(f"  {stream}, {name}: {rate:.0f} pods/s; ms of CPU per pod: {', '.join(costs)}", flush=True)
    return rate


def report(rates):
    """Returns whether the target is met."""
    met = True
    for (stream, name), measured in rates.items():
        ratios = [rate / stock for rate, stock in zip(measured, rates[stream, STOCK], strict=True)]
        ratio = statistics.median(ratios)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{stream}, {name}: {statistics.median(measured):.0f} pods/s, {ratio:.2f} of stock ({spread})")
        met &= name != OURS or ratio >= TARGET
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=5.5, help="for all of the run; there is at least one round")
    parser.add_argument("--rounds", type=int, default=9, help="at most")
    options = parser.parse_args()
    deadline = time.monotonic() + options.minutes * 60

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        control_plane, exporter = stack.enter_context(ControlPlane(directory)), stack.enter_context(Exporter())
        control_plane.install_crd()
        for index in range(options.nodes):
            exporter.set(node_name(index), 0.05 + index * 37 % 100 / 180, 0.1 + index * 53 % 100 / 250)
        prometheus = stack.enter_context(Prometheus(directory, exporter, history=usage_history(), interval="15s"))
        control_plane.create_all(
            node(node_name(index), 32, "128Gi", labels={"topology.kubernetes.io/zone": f"zone-{index % 3}"})
            for index in range(options.nodes)
        )
        control_plane.create_all(map(replica_set, range(WORKLOADS)))
        yardstick = stack.enter_context(start_module("fixed_reply", directory))
        as_in_chart = f"--scheduler-name={SCHEDULER}"
        printed = run_loadaware("scheduler-config", "--url", f"http://{yardstick.address}", as_in_chart).stdout
        to_yardstick = yaml.safe_load(printed)
        rates = {(stream, name): [] for stream in STREAMS for name in (STOCK, FIXED, OURS)}

        def measure(name, configuration, **processes):
            for stream in STREAMS:
                rate = pods_per_second(name, stream, control_plane, options.pods, configuration, processes)
                rates[stream, name].append(rate)

        def with_daemon():
            with Daemon(directory, control_plane, prometheus.url, "--poll-interval", "15s") as daemon:
                daemon.wait_until_fresh(options.nodes)
                wait_for(lambda: daemon.metric("loadaware_history_backfill_ratio") == 1, timeout=300, interval=1)
                assert daemon.metric("loadaware_history_workloads") == WORKLOADS
                measure(OURS, daemon.scheduler_config(as_in_chart), daemon=daemon)
                # A scheduler that had given up on the extender would be fast for the wrong reason.
                wait_for(lambda: daemon.metric("loadaware_unbound_decisions") == 0)
                assert daemon.metric("loadaware_placements_total", outcome="followed") == len(STREAMS) * options.pods

        # The stock scheduler runs between the two that are compared with it.
        steps = [
            with_daemon,
            lambda: measure(STOCK, to_yardstick | {"extenders": []}),
            lambda: measure(FIXED, to_yardstick, extender=yardstick),
        ]
        for number in range(options.rounds):
            print(f"round {number + 1}")
            began = time.monotonic()
            for step in steps[:: -1 if number % 2 else 1]:
                step()
            if 2 * time.monotonic() - began > deadline:
                break
    return not report(rates)


if __name__ == "__main__":
    sys.exit(main())
