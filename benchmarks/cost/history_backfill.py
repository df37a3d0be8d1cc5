"""How long history takes to read a day of 10,000 pods from a real Prometheus, and the memory that Prometheus needs.

    python -m benchmarks.cost.history_backfill [--pods 10000] [--scrape 60] [--data FOLDER]

Deployments have five replicas and are rolled out once; every third has a sidecar. Each pod has cAdvisor's series for
its containers and its own cgroup. There is no kube-state-metrics. With --data the samples are kept for the next run.
"""

import argparse
import asyncio
import os
import struct
import tempfile
import time
from pathlib import Path
from unittest.mock import AsyncMock

import numpy as np
import urllib3
from prometheus_client import CollectorRegistry

from loadaware.daemon.learning.service import HistoryService
from loadaware.daemon.live_config import LiveConfig
from loadaware.usage.meter import PodMeter
from loadaware.usage.queries import CPU_SECONDS, WORKING_SET
from tests.support.process import Process, answers, free_port
from tests.support.programs import program
from tests.support.world import World

DAY, REPLICAS, REVISIONS = 86_400, 5, ("5f7b8d6c9b", "6d4b9c7f8d")
# Prometheus takes no sample that is an hour older than its newest.
BATCH_SECONDS = 3000


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, body):
    return bytes([number << 3 | 2]) + varint(len(body)) + body


def label_fields(**labels):
    return b"".join(
        field(1, field(1, key.encode()) + field(2, value.encode())) for key, value in sorted(labels.items())
    )


def sample_fields(times, values):
    """Remote write's protobuf. A time in milliseconds takes six bytes."""
    rows = np.empty((len(times), 18), np.uint8)
    rows[:, :3], rows[:, 11] = (0x12, 16, 0x09), 0x10
    rows[:, 3:11] = values.astype("<f8")[:, None].view(np.uint8)
    rows[:, 12:] = (times[:, None] * 1000 >> np.arange(0, 42, 7)) & 127 | [*[128] * 5, 0]
    return rows.tobytes()


def write(url, series):
    body = b"".join(field(1, each) for each in series)
    # Snappy, as one literal.
    packed = varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body
    reply = urllib3.request("POST", f"{url}/api/v1/write", body=packed, timeout=300)
    assert reply.status == 204, reply.data


def pod_name(number, revision, replica):
    return f"app{number}-{revision}-x{replica}k4p"


def fill(url, workloads, scrape, end):
    """Each pod burns two cores for two minutes, and then a tenth to half a core."""
    rollouts = np.random.default_rng(1).integers(end - DAY + 1800, end - 1800, workloads)
    for first in range(end - DAY, end, BATCH_SECONDS):
        scrapes, series = np.arange(first, min(first + BATCH_SECONDS, end + 1), scrape), []
        for number, rollout in enumerate(rollouts.tolist()):
            for revision, born, gone in zip(REVISIONS, (end - 9 * DAY, rollout), (rollout, end + 1), strict=True):
                if not len(times := scrapes[(scrapes >= born) & (scrapes < gone)]):
                    continue
                app = 2.0 * np.minimum(times - born, 120) + (1 + number % 5) / 10 * np.maximum(times - born - 120, 0)
                used = {"app": app} | ({} if number % 3 else {"proxy": 0.02 * (times - born)})
                size = 2**27 + 4096 * (times * 7919 % 1000)
                for container, seconds in (*used.items(), ("", sum(used.values()))):
                    labels = {"container": container, "image": container} if container else {}
                    for name, values in ((CPU_SECONDS, seconds), (WORKING_SET, size * (1 if container else len(used)))):
                        samples, own = (
                            sample_fields(times, values),
                            {"__name__": name, "namespace": f"team-{number % 200}"},
                        )
                        # Labels must be in order, and `pod` is the last.
                        shared = label_fields(**labels, **own)
                        series += (
                            shared + label_fields(pod=pod_name(number, revision, n)) + samples for n in range(REPLICAS)
                        )
            if len(series) > 2000 or number == workloads - 1:
                write(url, series)
                series = []


def start_prometheus(folder):
    address = f"127.0.0.1:{free_port()}"
    (folder / "prometheus.yaml").write_text("{}")
    command = [
        program("prometheus"),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
        "--web.enable-remote-write-receiver",
    ]
    url = f"http://{address}"
    return Process("prometheus", command, folder, ready=lambda: answers(f"{url}/-/ready")), url


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def mebibytes(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:")) / 1024


async def backfill(url, pid, workloads, end):
    world = World({"metricProvider": {"type": "Prometheus", "address": url}, "history": {"lookback": "1d"}})
    world.now, registry, history = end, CollectorRegistry(), world.placer.context.history
    for number, replica in np.ndindex(workloads, REPLICAS):
        owner, labels = ("ReplicaSet", f"app{number}-{REVISIONS[1]}"), {"pod-template-hash": REVISIONS[1]}
        name, node = pod_name(number, REVISIONS[1], replica), f"node-{(number + 97 * replica) % 400}"
        world.add_pod(
            name, namespace=f"team-{number % 200}", owner=owner, labels=labels, node=node, running_since=end - 1800
        )

    idle, heap = mebibytes(pid, "VmRSS"), 0
    began, ours, theirs = time.monotonic(), time.process_time(), cpu_seconds(pid)
    meter = PodMeter(world.config.settings.metric_provider, None, 120)
    service = HistoryService(LiveConfig(world.config), history, AsyncMock(), meter, None, registry)
    task = asyncio.create_task(service.run())
    shown = 0
    while registry.get_sample_value("loadaware_history_backfill_ratio") < 1 and not task.done():
        if (done := registry.get_sample_value("loadaware_history_backfill_ratio")) > shown:
            shown, spent = done, cpu_seconds(pid) - theirs
            print(f"{done:.0%}: Prometheus' CPU {spent:.0f} s, peak {mebibytes(pid, 'VmHWM'):.0f} MiB", flush=True)
        heap = max(heap, mebibytes(pid, "RssAnon"))
        await asyncio.sleep(0.1)
    seconds, ours, theirs = time.monotonic() - began, time.process_time() - ours, cpu_seconds(pid) - theirs
    task.cancel()
    await asyncio.wait([task])

    workloads = list(history.periods.slot_of)
    startups = [found for each in workloads if (found := history.startups.usual(each)) and found.cpu > 1500]
    print(f"{seconds:.0f} s, with its pauses; CPU: Prometheus {theirs:.0f} s, loadaware {ours:.0f} s")
    print(
        f"Prometheus: {idle:.0f} MiB before, {mebibytes(pid, 'VmHWM'):.0f} MiB at its peak, heap at most {heap:.0f} MiB"
    )
    print(f"{len(workloads):,} workloads with at least {min(map(history.samples, workloads))} samples each")
    failures = registry.get_sample_value("loadaware_history_read_failures_total")
    print(f"{len(startups):,} start-ups; {failures:.0f} reads failed")
    return len(workloads) == len(startups) == workloads


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--scrape", type=int, default=60, choices=(15, 30, 60))
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    workloads = options.pods // REPLICAS
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.data or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "end").exists():
            end = int(time.time()) // 60 * 60
            prometheus, url = start_prometheus(folder)
            with prometheus:
                fill(url, workloads, options.scrape, end)
                prometheus.stop()
            (folder / "end").write_text(str(end))
        # Anew, so that the peak is that of the queries.
        prometheus, url = start_prometheus(folder)
        with prometheus:
            learned = asyncio.run(backfill(url, prometheus.pid, workloads, int((folder / "end").read_text())))
    raise SystemExit(0 if learned else "some workloads or start-ups were not learned")


if __name__ == "__main__":
    main()
