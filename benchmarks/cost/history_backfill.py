"""What history costs a real Prometheus: at a first start, for a second replica, and after a kill.

    python -m benchmarks.cost.history_backfill [--pods 10000] [--days 1] [--scrape 60] [--no-cgroups] [--data FOLDER]

Deployments have five replicas and are rolled out once; every third has a sidecar. Each pod has cAdvisor's series for
its containers and, unless --no-cgroups drops them, its own cgroup. There is no kube-state-metrics. The kill comes half
an hour after the last checkpoint, which is the worst case. With --data the samples are kept for the next run.
"""

import argparse
import asyncio
import os
import struct
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import urllib3
from prometheus_client import CollectorRegistry

from loadaware.daemon.learning.checkpoints import SAVE_EVERY
from loadaware.daemon.learning.learner import Learner
from loadaware.sim.demo.api_server import SimulatedApi
from loadaware.usage.meter import PodMeter
from loadaware.usage.queries import CPU_SECONDS, WORKING_SET
from tests.support.learning import leadership, learning_job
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


def fill(url, workloads, scrape, end, days, cgroups):
    """Each pod burns two cores for two minutes, and then a tenth to half a core."""
    rollouts = np.random.default_rng(1).integers(end - days * DAY + 1800, end - 1800, workloads)
    for first in range(end - days * DAY, end, BATCH_SECONDS):
        scrapes, series = np.arange(first, min(first + BATCH_SECONDS, end + 1), scrape), []
        for number, rollout in enumerate(rollouts.tolist()):
            for revision, born, gone in zip(REVISIONS, (end - 20 * DAY, rollout), (rollout, end + 1), strict=True):
                if not len(times := scrapes[(scrapes >= born) & (scrapes < gone)]):
                    continue
                app = 2.0 * np.minimum(times - born, 120) + (1 + number % 5) / 10 * np.maximum(times - born - 120, 0)
                used = {"app": app} | ({} if number % 3 else {"proxy": 0.02 * (times - born)})
                size = 2**27 + 4096 * (times * 7919 % 1000)
                for container, seconds in (*used.items(), *[("", sum(used.values()))] * cgroups):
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


@asynccontextmanager
async def replica(url, api, workloads, days, now, role=None):
    """Yields its history and its metrics, once it has nothing left to read."""
    world = World({"metricProvider": {"type": "Prometheus", "address": url}, "history": {"lookback": f"{days}d"}})
    world.now, registry, history = now, CollectorRegistry(), world.placer.context.history
    for number, replica in np.ndindex(workloads, REPLICAS):
        owner, labels = ("ReplicaSet", f"app{number}-{REVISIONS[1]}"), {"pod-template-hash": REVISIONS[1]}
        name, node = pod_name(number, REVISIONS[1], replica), f"node-{(number + 97 * replica) % 400}"
        world.add_pod(
            name, namespace=f"team-{number % 200}", owner=owner, labels=labels, node=node, running_since=now - 1800
        )
    meter = PodMeter(world.config.settings.metric_provider, None, 120)
    learner = Learner(history, meter, None, registry)
    task = asyncio.create_task(learning_job(world, learner, api, registry, role).run())
    async with asyncio.timeout(30 + workloads * days / 2):
        while learner.backlog.progress().read_until < now or learner.backlog.done < 1:
            await asyncio.sleep(0.1)
    await learner.refresh()
    yield history, registry
    task.cancel()
    await asyncio.wait([task])
    await meter.close()


async def backfill(url, pid, workloads, days, end):
    api, idle, learned = SimulatedApi(), mebibytes(pid, "VmRSS"), []
    for name, now, role in (
        ("first start", end - SAVE_EVERY, None),
        ("second replica", end - SAVE_EVERY, leadership(holds_lease=False)),
        ("after a kill", end, None),
    ):
        began, theirs = time.monotonic(), cpu_seconds(pid)
        async with replica(url, api, workloads, days, now, role) as (history, registry):
            seconds, theirs = time.monotonic() - began, cpu_seconds(pid) - theirs
            keys = list(history.periods.slot_of)
            hours = np.median([history.periods.seconds_known(history.periods.find(key)) for key in keys]) / 3600
            startups = [found for key in keys if (found := history.startups.usual(key)) and found.cpu > 1500]
            failures = registry.get_sample_value("loadaware_history_read_failures_total")
        print(
            f"{name}: Prometheus' CPU {theirs:.2f} s, in {seconds:.0f} s with its pauses; {len(keys):,} workloads with "
            f"{hours:.0f} hours each, {len(startups):,} start-ups, {failures:.0f} failed reads",
            flush=True,
        )
        learned = [len(keys), len(startups)]
    print(f"Prometheus: {idle:.0f} MiB before, {mebibytes(pid, 'VmHWM'):.0f} MiB at its peak")
    return learned == [workloads, workloads]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--scrape", type=int, default=60, choices=(15, 30, 60))
    parser.add_argument("--days", type=int, default=1, choices=range(1, 15), metavar="DAYS")
    parser.add_argument("--no-cgroups", action="store_true")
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
                fill(url, workloads, options.scrape, end, options.days, not options.no_cgroups)
                prometheus.stop()
            (folder / "end").write_text(str(end))
        # Anew, so that the peak is that of the queries.
        prometheus, url = start_prometheus(folder)
        with prometheus:
            end = int((folder / "end").read_text())
            learned = asyncio.run(backfill(url, prometheus.pid, workloads, options.days, end))
    raise SystemExit(0 if learned else "some workloads or start-ups were not learned")


if __name__ == "__main__":
    main()
