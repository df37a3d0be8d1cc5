"""Finds the pods that ran on a saturated node in the past, where they got less CPU than they wanted."""

import numpy as np

from loadaware.base.pacing import paced
from loadaware.core.cluster.hot import STARVING
from loadaware.core.cluster.state import Cluster
from loadaware.usage import queries
from loadaware.usage.pieces import Piece
from watcher.join import NodeIdentity, NodeIndex, host_of
from watcher.providers.prometheus import PrometheusProvider
from watcher.providers.prometheus_api import LONG_TIMEOUT, PrometheusClient


class PastSaturation:
    def __init__(self, provider: PrometheusProvider, cluster: Cluster) -> None:
        self._provider = provider
        self._cluster = cluster

    async def starved_pods(self, client: PrometheusClient, piece: Piece) -> list[set[tuple[str, str]]]:
        """Namespaces and names, for each of the piece's times. Raises SourceError."""
        steps_of = await self._saturated_steps(piece)
        starved = [set[tuple[str, str]]() for _ in piece.times]
        # Neither kube-state-metrics nor a `node` label on cAdvisor's series is a given.
        async for node, steps in paced(steps_of.items()):
            for pod in self._cluster.pods_on_node(node):
                for step in steps:
                    if 0 < pod.started_at < piece.times[step]:
                        starved[step].add((pod.namespace, pod.name))
        for matcher in queries.matchers_for("node", steps_of):
            async for series in paced(await piece.ask(client, queries.pods_on(f"{matcher},{piece.matcher}"))):
                steps = steps_of.get(series.labels.get("node", "").lower(), set())
                for step in steps.intersection(piece.steps_of(series.times).tolist()):
                    starved[step].add(queries.pod_of(series.labels))
        return starved

    async def _saturated_steps(self, piece: Piece) -> dict[str, set[int]]:
        """By node: indexes into the piece's times."""
        found = await self._provider.cpu_above(STARVING, piece.times[0], piece.times[-1], piece.step, LONG_TIMEOUT)
        index, steps_of = NodeIndex(), dict[str, set[int]]()
        async for node in paced(list(self._cluster.nodes.values()) if found else ()):
            index.add(NodeIdentity(node.name, node.addresses, provider_id=node.provider_id))
        async for series in paced(series for series in found if series.names):
            # A node that has gone is known by its series' name alone.
            nodes = index.match(series.names).nodes or (host_of(series.names[0]),)
            if len(nodes) == 1:
                steps = set(piece.steps_of(np.asarray(series.times)).tolist()).intersection(range(len(piece.times)))
                steps_of.setdefault(nodes[0], set()).update(steps)
        return steps_of
