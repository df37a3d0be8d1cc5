"""A checkpoint of 10,000 workloads at 5,000 nodes: its size, what it does to the extender, and a start from it.

    python -m benchmarks.cost.history_checkpoint

The daemon starts from three days of history with random figures, which compress worst. The checkpoint is nearly half an
hour old, so it is soon rewritten, while a client keeps calling the extender.
Exits with 1 if history is not in force when the daemon is ready, or memory passes 400 MiB.
"""

import asyncio
import base64
import itertools
import sys
import time

import numpy as np

from benchmarks.harness.large_cluster import Client, filter_request, large_cluster
from benchmarks.harness.manifests import namespace_of, node_name, replica_set
from loadaware.core.history.checkpoint import Progress, encode
from loadaware.daemon.learning.checkpoints import KEY, SAVE_EVERY, secret_names
from tests.support.world import World

NODES, WORKLOADS, DAY = 5000, 10_000, 86_400
# From now until the checkpoint is due: long enough for the daemon to start and settle.
DUE_IN = 60


async def stored(saved_at):
    world, random = World(), np.random.default_rng(1)
    world.now, history = saved_at, world.placer.context.history
    names = [f"{namespace_of(n)}/Deployment/{replica_set(n).rpartition('-')[0]}" for n in range(WORKLOADS)]
    sizes = random.lognormal(0, 1, (2, WORKLOADS)) * [[200], [4e8]]
    for ago in range(3 * DAY, -1, -1500):
        history.observe(saved_at - ago, names, *sizes * random.lognormal(0, 0.5, sizes.shape), weight=5)
    history.refresh()
    return await encode(history, Progress(saved_at))


def main():
    saved_at = time.time() - SAVE_EVERY + DUE_IN
    parts = asyncio.run(stored(saved_at))
    print(f"checkpoint: {sum(map(len, parts)) / 2**20:.1f} MiB, the largest part {max(map(len, parts)) / 1024:.0f} KiB")
    data = [{KEY: base64.b64encode(part).decode()} for part in parts]
    with large_cluster(NODES, secrets=dict(zip(secret_names("loadaware"), data, strict=True))) as cluster:
        at_ready = cluster.metric("loadaware_history_workloads")
        print(f"ready after {cluster.start_up:.0f} s, with the history of {at_ready:,.0f} workloads", flush=True)
        cluster.wait_for_history()
        due = saved_at + SAVE_EVERY
        time.sleep(max(due - 5 - time.time(), 0))
        assert time.time() < due - 2, "the daemon took too long to start: raise DUE_IN"

        client, names, calls = Client(cluster.daemon.address), [node_name(n) for n in range(NODES)], []
        for number in itertools.count(10**6):
            calls.append((time.time(), client.call(filter_request(number, number % WORKLOADS, names))[0]))
            time.sleep(0.005)
            # Asking for the metric would itself hold up the extender.
            if number % 50 == 0 and cluster.secrets_written() == len(parts):
                break
        at, seconds = np.array(calls).T
        for name, some in (("before it", seconds[at < due]), ("until it is written", seconds[at >= due])):
            p50, p99, most = np.percentile(some, (50, 99, 100)) * 1000
            print(f"{len(some):,} calls {name}: median {p50:.1f} ms, p99 {p99:.1f} ms, slowest {most:.1f} ms")
        print(f"written within {at[-1] - due:.1f} s")
        cluster.relist()
        peak = cluster.resident_mib("VmHWM")
        print(f"peak memory, a relist included: {peak:.0f} MiB")
    return at_ready < WORKLOADS or peak > 400


if __name__ == "__main__":
    sys.exit(main())
