"""The story of `demo --capacity enforce`: load rises, the floor rises, nodes join, and the heat goes."""

import asyncio
from typing import Final

import numpy as np

from loadaware.base.changes import until
from loadaware.capacity.pools import MAX_NODES
from loadaware.cli.capacity import print_pools
from loadaware.cli.client import say
from loadaware.cli.demo_story import Story, heading
from loadaware.cli.top import print_nodes
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import API_VERSION
from loadaware.daemon.capacity.placeholders import SERVICE_ACCOUNT
from loadaware.sim.demo.apps import UNDERSIZED
from loadaware.sim.demo.cluster import SimulatedCluster
from watcher.snapshot import CPU

# What takes minutes in a real cluster takes seconds here.
SETTINGS: Final = {
    "evictAfter": 3,
    "history": {"interval": 1},
    "eviction": {"mode": "enforce", "cooldown": 3},
    "capacity": {"mode": "enforce", "fallAfter": 30},
}
_SMOOTHING: Final = 2.0
_NODE_START_SECONDS: Final = 3.0
_NODES: Final = 6
_MAXIMUM: Final = 12
_PODS_PER_NODE: Final = 5
_BUSY_CORES: Final = 2.8


def cluster_with_a_pool() -> SimulatedCluster:
    cluster = SimulatedCluster(_NODES, scrape_interval=1, smoothing=_SMOOTHING)
    cluster.populate_evenly(UNDERSIZED, _PODS_PER_NODE)
    api = cluster.api
    api.put("/api/v1/serviceaccounts", {"metadata": {"name": SERVICE_ACCOUNT, "namespace": api.namespace}})
    metadata = {"name": "general", "namespace": api.namespace, "annotations": {MAX_NODES: str(_MAXIMUM)}}
    spec = {"cpu": {"weight": 1, "evictThreshold": DEFAULT_THRESHOLDS[CPU]}}
    api.put(f"/apis/{API_VERSION}/nodescores", {"metadata": metadata, "spec": spec})
    return cluster


class FloorStory(Story):
    async def _tell(self) -> list[str]:
        daemon, cluster, capacity = self._daemon, self._cluster, self._daemon.capacity

        def floor() -> int:
            return sum(pool.floor or 0 for pool in capacity.report.pools)

        def hot_nodes() -> int:
            return int(np.count_nonzero(Nodes.all(daemon.cluster).hot()))

        heading("1. An autoscaler would remove most of these nodes. Placeholder pods, one to a node, hold a floor")
        await until(floor, capacity.reports)
        print_pools(capacity.report.pools)

        heading(f"2. Load rises: each pod now uses {_BUSY_CORES:g} cores. No pod waits, so no autoscaler would notice")
        cluster.set_use(UNDERSIZED, _BUSY_CORES)
        await until(lambda: hot_nodes() == _NODES and floor() > _NODES, capacity.reports)
        print_nodes(self._nodes(), _MAXIMUM)

        heading("3. The floor rises, and the simulated autoscaler adds a node for each placeholder that has none")
        await asyncio.sleep(_NODE_START_SECONDS)
        print_pools(capacity.report.pools)
        while len(cluster.names) < floor():
            say(f"{cluster.add_node()} has joined")

        heading("4. Eviction moves pods onto the new nodes, and the heat goes")
        while hot := hot_nodes():
            say(f"Hot nodes: {hot}")
            await until(lambda: hot_nodes() != hot, daemon.sync.polls)
        await until(lambda: not any(node.need_evict for node in self._nodes()), daemon.sync.polls)
        print_nodes(self._nodes(), _MAXIMUM)
        return ["capacity", "top", "evict"]
