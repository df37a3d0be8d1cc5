"""What looking at the daemon costs the extender, on the demo's cluster of 5,000 nodes.

All times are CPU time of the event loop's thread, so that other work on the machine does not count.
"""

import asyncio
import statistics
import time

import uvloop

from loadaware.daemon.web.decisions import Decisions
from loadaware.sim.demo.cluster import SimulatedCluster
from tests.support import objects
from tests.support.simulation import daemon_on, until
from tests.support.world import as_pod

NODES, CANDIDATES, PODS, ROUNDS = 5000, 500, 2000, 7
ROUTES = {
    "/api/v1/status": None,
    "/api/v1/nodes": None,
    "/api/v1/nodes/node-0007": None,
    "/api/v1/nodes/node-0007/explain": None,
    "/api/v1/pods?search=absent": None,
    "/api/v1/decisions": None,
    "/api/v1/decisions/default/absent": None,
    "/api/v1/explain": {"pod": objects.pod("question")},
}


def log_cost(daemon):
    placer, log = daemon.parts.placer, next(job.log for job in daemon.parts.jobs if isinstance(job, Decisions))
    profile, deciding, logging = placer.profile_named(None), [], []
    placer.on_decision.clear()

    def timed(decision):
        started = time.thread_time()
        log.note_decision(decision)
        logging.append(time.thread_time() - started)

    placer.on_decision.append(timed)
    for number in range(PODS):
        pod = as_pod(objects.pod(f"p{number}"))
        started = time.thread_time()
        placer.propose(pod, profile, placer.cluster.rows.find(daemon.cluster.names[:CANDIDATES]))
        placer.commit()
        deciding.append(time.thread_time() - started)
        placer.cluster.withdraw(pod.uid)
    print(
        f"decision log: {statistics.median(logging) * 1e6:.0f} us of the "
        f"{statistics.median(deciding) * 1e6:.0f} us that a decision among {CANDIDATES} nodes takes"
    )


async def route_cost(daemon, path, body):
    """The longest that the loop does not turn while the route is answered, and the size of the reply."""

    async def fetch():
        async with daemon.session.request("POST" if body else "GET", daemon.url + path, json=body) as reply:
            return sum([len(chunk) async for chunk in reply.content.iter_any()])

    task, longest, last = asyncio.create_task(fetch()), 0.0, time.thread_time()
    while not task.done():
        await asyncio.sleep(0)
        longest, last = max(longest, time.thread_time() - last), time.thread_time()
    return longest, task.result()


async def main():
    cluster = SimulatedCluster(NODES, scrape_interval=15)
    await cluster.populate(hot_since=time.time() - 400)
    # Polls and status writes are kept rare, so that the medians show the routes alone.
    quiet = {"pollInterval": "300s", "staleAfter": "900s", "nodeScore": {"minInterval": "0.5s"}}
    async with daemon_on(cluster, quiet) as daemon:
        await until(lambda: daemon.parts.pools.current["default"].source.status.update_time)
        print(f"{NODES:,} nodes, {len(daemon.parts.cluster.pods):,} pods; medians of {PODS:,} pods, {ROUNDS} replies")
        log_cost(daemon)
        for path, body in ROUTES.items():
            pauses, sizes = zip(*[await route_cost(daemon, path, body) for _ in range(ROUNDS)], strict=True)
            print(f"{path:34} longest pause {statistics.median(pauses) * 1e3:4.1f} ms, {sizes[0] / 1024:5.0f} KiB")


if __name__ == "__main__":
    uvloop.run(main())
