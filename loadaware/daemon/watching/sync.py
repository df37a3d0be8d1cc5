"""Feeds the cluster state: objects from the API server, load from the watcher. The probes say how far that has got."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from loadaware.base.changes import Changes, until
from loadaware.core.cluster.mirror import NodeStore, PodStore
from loadaware.core.feasibility.related import OnDemand
from loadaware.core.scoring.daemon_sets import ExpectedDaemonSets
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.watches import Watches
from watcher import api as watcher_api
from watcher.join import NodeIdentity
from watcher.poller import Watcher
from watcher.snapshot import CPU, MEMORY, Snapshot

_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}


class ClusterSync(Job):
    def __init__(
        self, live: LiveConfig, placer: Placer, daemon_sets: ExpectedDaemonSets, watches: Watches, watcher: Watcher
    ) -> None:
        self._live, self._cluster, self._watches, self._watcher = live, placer.cluster, watches, watcher
        self._related, self._daemon_sets = placer.feasibility.related, daemon_sets
        self.nodes, self.pods = NodeStore(self._cluster), PodStore(self._cluster)
        # Announces each poll, whatever its outcome.
        self.polls = Changes()
        self._delayed, self._delay_ends = False, Changes()

    @property
    def synced(self) -> bool:
        return self.nodes.synced and self.pods.synced

    @property
    def ready(self) -> bool:
        has_load = self._cluster.load.version > 0 or not self._live.config.reads_metrics
        return self.synced and has_load and not self._delayed

    @property
    def load_is_current(self) -> bool:
        """Whether the last poll worked, and gave something fresh."""
        return self._watcher.healthy

    async def until_ready(self, timeout: float | None = None) -> None:
        sources = (self.nodes.changes, self.pods.changes, self.polls, self._delay_ends)
        await until(lambda: self.ready, *sources, timeout=timeout)

    @contextmanager
    def delaying_readiness(self) -> Iterator[None]:
        """For state that the first pod should not be placed without. A daemon that is ready stays so."""
        self._delayed = not self.ready
        try:
            yield
        finally:
            self._delayed = False
            self._delay_ends.announce()

    def set_load(self, snapshot: Snapshot) -> None:
        self._cluster.set_load(snapshot)
        self.polls.announce()

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/healthz", _healthz), web.get("/readyz", self._readyz), *watcher_api.routes(self._watcher)]

    async def _readyz(self, _: web.Request) -> web.Response:
        if self.ready:
            return web.Response(text="ok\n")
        waiting = [
            f"waiting for the list of {name}: {store.problem or 'in progress'}\n"
            for name, store in (("nodes", self.nodes), ("pods", self.pods))
            if not store.synced
        ]
        return web.Response(status=503, text="".join(waiting) or "waiting for the first poll\n")

    async def run(self) -> None:
        cluster, poll_interval = self._cluster, self._live.settings.poll_interval
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watches.watch("/api/v1/nodes", self.nodes))
            tasks.create_task(self._watches.watch("/api/v1/pods", self.pods, _UNFINISHED))
            for mirror in self._related.all:
                tasks.create_task(self._watch_once_wanted(mirror))
            tasks.create_task(self.correct_holds_once_listed())
            # Series are joined to nodes, so the first poll waits for them.
            await until(lambda: self.nodes.synced, self.nodes.changes)
            # With nothing to poll, holds must still expire and parked pods be looked at again.
            while not self._live.config.reads_metrics:
                self.set_load(Snapshot())
                await asyncio.sleep(poll_interval)
            shared = self._share_nodes()
            tasks.create_task(self._watcher.run())
            while True:
                # Nodes come in batches, and each sharing goes over all of them.
                await asyncio.sleep(poll_interval / 4)
                await until(lambda: shared != cluster.node_version, self.nodes.changes)  # noqa: B023
                shared = self._share_nodes()

    async def _watch_once_wanted(self, mirror: OnDemand[Any]) -> None:
        await mirror.wanted.wait()
        await self._watches.watch(mirror.path, mirror)

    async def correct_holds_once_listed(self) -> None:
        await until(lambda: self.pods.synced, self.pods.changes)
        # Young pods that are listed after the first poll would count in full until the next.
        if self._cluster.load.version:
            self._cluster.holds.fade(self._cluster.clock())
        await self.until_ready()
        # Only now is it known which nodes are new, and which DaemonSets' pods they still lack.
        self._daemon_sets.begin()

    def _share_nodes(self) -> int:
        self._watcher.set_nodes(
            NodeIdentity(
                node.name,
                node.addresses,
                node.capacity.get(CPU, 0.0),
                node.capacity.get(MEMORY, 0.0),
                node.provider_id,
                node.created_at,
            )
            for node in self._cluster.nodes.values()
        )
        return self._cluster.node_version


async def _healthz(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
