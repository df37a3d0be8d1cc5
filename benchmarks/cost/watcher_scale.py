"""CPU per poll, memory over many polls, event-loop stalls and /watcher's latency, at two cluster sizes.

    python -m benchmarks.cost.watcher_scale [--polls 1000] [--nodes 500 5000]

The real Prometheus provider reads over HTTP from a stand-in in another process, whose clock moves 15 s with each poll.
One node is replaced at every poll. Exits with 1 if CPU grows over 1.2 times as fast as the nodes, or memory by 5%.
"""

import argparse
import asyncio
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache

import aiohttp
import numpy as np
import psutil
import uvloop
from aiohttp import web

from loadaware.base.serving import listening
from watcher.api import routes
from watcher.join import NodeIdentity
from watcher.poller import Watcher
from watcher.providers import make_provider
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU

START = 1_800_000_000
INTERVAL = 15
# By now the windows have turned over once.
WARM_POLLS = 100


def name(number):
    return f"ip-10-{number >> 16}-{number >> 8 & 255}-{number & 255}.eu-west-1.compute.internal"


def serve_source(size, port_pipe):
    polls = 0

    @lru_cache(maxsize=2 * size)
    def labels(number):
        return f'{{"metric":{{"__name__":"rule","instance":"{name(number)}","job":"node-exporter"}},"values":['

    async def query(request):
        nonlocal polls
        text, result, kind = request.query["query"], "", "matrix"
        if text == "vector(1)":
            polls += 1
            result, kind = f'{{"metric":{{}},"value":[{START + polls * INTERVAL},"1"]}}', "vector"
        elif match := re.search(r"\[(\d+)s]$", text):
            end = int(float(request.query["time"]))
            times = [at for at in range(end - int(match[1]) + 1, end + 1) if at % INTERVAL == 0]
            loads = [",".join(f'[{at},"{(at * 7 + n * 131) % 997 / 997}"]' for at in times) for n in range(16)]
            result = ",".join(f"{labels(n)}{loads[n % 16]}]}}" for n in range(polls, polls + size))
        return web.json_response(text=f'{{"status":"success","data":{{"resultType":"{kind}","result":[{result}]}}}}')

    async def main():
        app = web.Application()
        app.router.add_get("/api/v1/query", query)
        async with listening(app, "127.0.0.1", 0) as port:
            port_pipe.send(port)
            await asyncio.Event().wait()

    uvloop.run(main())


async def note_stalls(stalls):
    """CPU time between two turns of this task. That of all threads, since one that parses a reply holds the GIL."""
    while True:
        before = time.process_time()
        await asyncio.sleep(0)
        stalls.append(time.process_time() - before)


async def measure(size, polls, port):
    now = START
    provider = make_provider(ProviderSettings(address=f"http://127.0.0.1:{port}", timeout=60), None)
    watcher = Watcher(provider, poll_interval=INTERVAL, stale_after=120, clock=lambda: now)
    nodes = [NodeIdentity(name(n), (f"10.0.{n >> 8}.{n & 255}",)) for n in range(size + polls + 30)]
    done = 0

    async def poll():
        nonlocal now, done
        done += 1
        now = START + done * INTERVAL
        before = time.process_time()
        watcher.set_nodes(nodes[done : done + size])
        await watcher.poll()
        spent = time.process_time() - before
        assert np.isfinite(watcher.snapshot.signals[CPU].latest).all(), watcher.findings()
        return spent

    app = web.Application()
    app.add_routes(routes(watcher))
    costs, memory = [], []
    for _ in range(polls):
        costs.append(await poll())
        memory.append(psutil.Process().memory_info().rss / 2**20)

    first, cached = [], []
    async with listening(app, "127.0.0.1", 0) as own_port, aiohttp.ClientSession() as session:
        for _ in range(10):
            await poll()
            for timings in (first, cached, cached):
                before = time.process_time()
                async with session.get(f"http://127.0.0.1:{own_port}/watcher") as response:
                    assert (await response.read()).count(b'"metrics"') == size
                timings.append(time.process_time() - before)

    longest = []
    for _ in range(10):
        stalls = []
        noting = asyncio.create_task(note_stalls(stalls))
        await poll()
        noting.cancel()
        longest.append(max(stalls))
    await watcher.close()
    return {
        "CPU for the first poll, with backfill (ms)": costs[0] * 1000,
        "CPU per poll, median (ms)": statistics.median(costs[1:]) * 1000,
        "CPU per poll, mean (ms)": statistics.mean(costs[1:]) * 1000,
        "RSS once warm (MiB)": statistics.median(memory[WARM_POLLS : WARM_POLLS + 50]),
        "RSS at the end (MiB)": statistics.median(memory[-50:]),
        "longest hold of the loop in a poll (ms)": statistics.median(longest) * 1000,
        "CPU for /watcher, first after a poll (ms)": statistics.median(first) * 1000,
        "CPU for /watcher, again (ms)": statistics.median(cached) * 1000,
    }


def measure_in_process(size, polls, port):
    return uvloop.run(measure(size, polls, port))


def run(size, polls):
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    source = context.Process(target=serve_source, args=(size, sender), daemon=True)
    source.start()
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(measure_in_process, size, polls, receiver.recv()).result()
    finally:
        source.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--polls", type=int, default=1000)
    parser.add_argument("--nodes", type=int, nargs=2, default=(500, 5000))
    options = parser.parse_args()
    if options.polls <= WARM_POLLS:
        parser.error(f"--polls must be over {WARM_POLLS}")
    small, large = (run(size, options.polls) for size in options.nodes)
    print(f"{'nodes':44}{options.nodes[0]:9}{options.nodes[1]:9}")
    for key in small:
        print(f"{key:44}{small[key]:9.1f}{large[key]:9.1f}")
    cpu_growth = large["CPU per poll, median (ms)"] / small["CPU per poll, median (ms)"]
    memory_growth = max(result["RSS at the end (MiB)"] / result["RSS once warm (MiB)"] for result in (small, large))
    print(f"CPU per poll grows {cpu_growth:.1f} times; memory ends at {memory_growth:.1%} of its warm size")
    return cpu_growth > 1.2 * options.nodes[1] / options.nodes[0] or memory_growth > 1.05


if __name__ == "__main__":
    sys.exit(main())
