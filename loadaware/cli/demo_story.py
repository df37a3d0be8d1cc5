"""Drives the simulation beside the daemon, and tells the terminal what the daemon makes of it."""

import asyncio
from collections import Counter
from typing import Final

import numpy as np

from loadaware.base.changes import until
from loadaware.base.pacing import paced
from loadaware.cli.capacity import print_pools
from loadaware.cli.client import percent, print_table, say, styled
from loadaware.cli.top import print_nodes
from loadaware.core.cluster.view import Nodes
from loadaware.daemon.job import Job
from loadaware.daemon.listeners import plan_listeners
from loadaware.daemon.web.nodes import NodeRow, node_columns
from loadaware.daemon.wiring import Daemon
from loadaware.sim.demo.apps import BURST
from loadaware.sim.demo.cluster import SimulatedCluster
from loadaware.sim.objects import GIB, as_pod
from loadaware.sim.scheduler import SimulatedScheduler

_ROWS: Final = 8
_LARGEST_BURST: Final = 150
_CHURN_SECONDS: Final = 3.0
_PODS_PER_SECOND: Final = 100
_RETRY_SECONDS: Final = 10
# kube-scheduler too stops looking once it has this many, in the largest cluster.
_MOST_CANDIDATES: Final = 500
_PAST_SECONDS: Final = range(-86400, 0, 1800)


class Story(Job):
    def __init__(self, daemon: Daemon, cluster: SimulatedCluster) -> None:
        self._daemon = daemon
        self._cluster = cluster
        self._url = plan_listeners(daemon.live.settings)[0].url

    async def run(self) -> None:
        say("Status page: ", styled(f"{self._url}/", "bold"))
        await self._teach_history()
        pools = self._daemon.pools
        await until(lambda: any(pool.source.status.update_time for pool in pools.current.values()), pools.refreshes)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._schedule())
            commands = await self._tell()
            heading("The cluster runs on until Ctrl-C. Try, in another terminal:")
            for command in commands:
                say(f"  loadaware {command} --url {self._url}")
            say("or open ", styled(f"{self._url}/", "bold"))
            while True:
                await asyncio.sleep(_CHURN_SECONDS)
                self._cluster.replace_any()

    async def _tell(self) -> list[str]:
        """Gives the commands that the user might try afterwards."""
        self._show_scores()
        example = await self._show_burst()
        await self._show_hot_nodes()
        await self._show_plan()
        if self._daemon.capacity.report.pools:
            heading("5. An autoscaler counts requests alone. `loadaware demo --capacity enforce` makes it follow load")
            print_pools(self._daemon.capacity.report.pools)
        return ["top", f"explain {example}", "evict", "capacity"]

    async def _schedule(self) -> None:
        cluster, placer = self._cluster, self._daemon.placer
        scheduler = SimulatedScheduler(placer, most_candidates=_MOST_CANDIDATES)
        (profile,) = placer.profiles.values()
        while True:
            pod = await cluster.pending.get()
            self._daemon.extender.last_called_at = now = placer.cluster.clock()
            if node := scheduler.schedule(as_pod(cluster.manifest(pod)), profile, placer.cluster.all_rows()):
                cluster.run_on(pod, cluster.names.index(node), now)
            else:
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, cluster.pending.put_nowait, pod)
            cluster.pending.task_done()
            await asyncio.sleep(1 / _PODS_PER_SECOND)

    async def _teach_history(self) -> None:
        """A day of each workload's past, as the daemon would read it from Prometheus."""
        apps = {BURST, *(pod.app for pods in self._cluster.pods.values() for pod in pods.values())}
        workloads = sorted(app.workload for app in apps)
        cores, gibibytes = np.array([app.use for app in sorted(apps, key=lambda app: app.workload)]).T
        history, now, random = self._daemon.history, self._daemon.cluster.clock(), np.random.default_rng(0)
        async for offset in paced(_PAST_SECONDS):
            history.observe(now + offset, workloads, cores * random.normal(1000, 80, len(apps)), gibibytes * GIB)
        async for _ in paced(history.refresh_in_steps()):
            pass

    def _nodes(self) -> list[NodeRow]:
        return list(map(NodeRow, *node_columns(self._daemon.pools, Nodes.all(self._daemon.cluster))))

    def _show_scores(self) -> None:
        heading("1. Scores come from what nodes use (CPU, MEM), not from what their pods request (REQ)")
        print_nodes(self._nodes(), _ROWS)

    async def _show_burst(self) -> str:
        cluster = self._cluster
        count = min(len(cluster.names) * 3 // 2, _LARGEST_BURST)
        heading(f"2. A burst of {count} pods. Each is held on its node until the metrics show it, so none is piled on")
        pods = [cluster.create(BURST) for _ in range(count)]
        await cluster.pending.join()
        placed = Counter(cluster.names[pod.node] for pod in pods if pod.node is not None)
        nodes = {node.name: node for node in self._nodes()}
        rows = [
            (name, gained, percent(node.cpu), f"{node.cpu_held:+.0%}", percent((node.cpu or 0) + node.cpu_held))
            for name, gained in placed.most_common(_ROWS)
            for node in [nodes[name]]
        ]
        print_table(("NODE", ">PLACED", ">CPU", ">HELD", ">EXPECTED"), rows)
        say(styled(f"{placed.total()} pods placed on {len(placed)} nodes", "dim"))
        return f"{BURST.namespace}/{pods[-1].name}"

    async def _show_hot_nodes(self) -> None:
        pools, minutes = self._daemon.pools, self._daemon.live.settings.evict_after / 60
        heading(f"3. A node that stays above its threshold for {minutes:g} minutes is flagged in the NodeScore")
        await until(
            lambda: any(pool.source.status.node_need_evict.cpu for pool in pools.current.values()), pools.refreshes
        )
        for node in [node for node in self._nodes() if node.need_evict][:_ROWS]:
            use = f"CPU is at {percent(node.cpu)}, though its pods request {percent(node.cpu_requested)}"
            say(styled(f"{node.name} is flagged", "red"), f": {use}")

    async def _show_plan(self) -> None:
        eviction = self._daemon.eviction
        if self._daemon.live.settings.eviction.mode == "off":
            return
        heading(f"4. The eviction plan ({eviction.report.mode}): just enough pods to cool it, each with a place to go")
        await until(lambda: eviction.report.nodes, eviction.reports)
        plans = eviction.report.nodes[:_ROWS]
        rows = [
            (node.name, pod.pod, percent(pod.cpu), pod.destination, percent(node.after.get("cpu")))
            for node in plans
            for pod in node.pods
            if pod.action == "evict"
        ]
        if rows:
            print_table(("NODE", "EVICT", ">CPU", "TO", ">NODE AFTER"), rows)
        say(styled(f"{plans[0].name}: {plans[0].summary}", "dim"))


def heading(text: str) -> None:
    say()
    say(styled(text, "bold"))
