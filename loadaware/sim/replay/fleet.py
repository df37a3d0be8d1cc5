"""The nodes of a replay: the scenario's own, and the copies of them that an autoscaler adds."""

import math
from collections import defaultdict
from typing import Final

import numpy as np
from msgspec import structs

from loadaware.core.cluster import wire
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.view import Nodes
from loadaware.sim import objects
from loadaware.sim.replay.figures import NodeLife, fixed_nodes
from loadaware.sim.replay.scenario import Scenario

POOL_LABEL: Final = "loadaware.io/pool"
# 1.49 cores are 1490.0000000002 millicores.
SLACK: Final = 1e-6
# From the autoscaler's order until pods can run: a machine boots, joins, and starts its DaemonSets.
_START_SECONDS: Final = 180


class Fleet:
    """A node's number is its index in `lives`. The scenario's nodes come first."""

    def __init__(self, scenario: Scenario, cluster: Cluster) -> None:
        self.scenario, self.cluster = scenario, cluster
        self.lives = fixed_nodes(scenario)
        # By number: the name of each node that can run pods, and the step from which each of the others can.
        self.ready: dict[int, str] = {}
        self.coming: dict[int, int] = {}
        self.number_of: dict[str, int] = {}
        self._pinned: dict[int, list[int]] = defaultdict(list)
        for pod in np.flatnonzero(scenario.workload_pinned[scenario.pod_workload]).tolist():
            self._pinned[int(scenario.pod_node[pod])].append(pod)
        for node, name in enumerate(scenario.node_name.tolist()):
            self._join(node, name, 0.0)

    def nodes(self, pool: str | None = None) -> Nodes:
        """Those that are ready, in the order of `ready`."""
        names = [name for node, name in self.ready.items() if pool is None or self.pool_of(node) == pool]
        return Nodes.named(self.cluster, names)

    def pool_of(self, node: int) -> str:
        return str(self.scenario.node_pool[self.lives[node].like])

    def pinned_pods(self, like: int, step: int) -> list[int]:
        """The DaemonSet pods that one of the scenario's nodes has, and so each copy of it."""
        return [pod for pod in self._pinned[like] if self.scenario.pod_start[pod] <= step < self.scenario.pod_end[pod]]

    def buy(self, like: int, step: int) -> int:
        self.coming[len(self.lives)] = step + math.ceil(_START_SECONDS / self.scenario.step_seconds)
        self.lives.append(NodeLife(like, step, self.scenario.steps))
        return len(self.lives) - 1

    def arrivals(self, step: int) -> list[int]:
        """Let the nodes that are due join the cluster."""
        due = [node for node, ready_at in self.coming.items() if ready_at <= step]
        for node in due:
            del self.coming[node]
            name = f"added-{node}"
            while name in self.number_of:
                name += "-"
            self._join(node, name, self.cluster.clock())
        return due

    def set_taints(self, node: int, *taints: wire.Taint) -> None:
        self.cluster.set_node(structs.replace(self.cluster.nodes[self.ready[node]], taints=taints))

    def remove(self, node: int, step: int) -> None:
        self.cluster.delete_node(self.ready.pop(node))
        self.lives[node] = self.lives[node]._replace(end=step)

    def _join(self, node: int, name: str, created_at: float) -> None:
        scenario, like = self.scenario, self.lives[node].like
        cpu, memory = f"{math.floor(scenario.node_cpu[like] * 1000 + SLACK)}m", math.floor(scenario.node_mem[like])
        places = ((objects.ZONE, scenario.node_zone[like]), (POOL_LABEL, scenario.node_pool[like]))
        labels = {key: str(value) for key, value in places if value}
        record = objects.as_node(objects.node(name, cpu, memory, pods=scenario.node_pods[like], labels=labels))
        self.cluster.set_node(structs.replace(record, created_at=created_at))
        self.ready[node], self.number_of[name] = name, node
