"""Scores from a NodeScore object's status, for a daemon with no access to metrics. Also the reference reader."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Final, Literal

import numpy as np
from pydantic import Field

from loadaware.base.arrays import BoolArray, FloatArray, share
from loadaware.base.settings import Duration, Settings
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import NodeScoreObject, NodeScoreStatus, collection_path
from loadaware.core.scoring.plugin import Context, Host, Plugin
from loadaware.plugins.name_join import NameJoin

# What `resourceNodeScore` averages over.
_RESOURCE_WINDOW: Final = 300
# It is a mean of two resources. With less than this free, one of them may be nearly full.
_SAFE_FREE_PERCENT: Final = 50


class Args(Settings):
    name: str = Field(default="default", min_length=1)
    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    field: Literal["schedulerNodeScore", "resourceNodeScore"] = "schedulerNodeScore"
    # The writer lists samples up to 2 minutes old, and may leave an unchanged status alone for 30 seconds.
    max_age: Duration = 180


class NodeScore(Plugin[Args]):
    arguments = Args
    needs_metrics = False

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self.objects = Mirror(NodeScoreObject, self._adopt)
        self._join = NameJoin(context.cluster)
        self._scores = self._free = np.array([np.nan])
        self._updated_at = -math.inf
        # The pods that we have picked a node for and that the status cannot include yet, and their requests by row.
        self._unseen: dict[str, tuple[int, list[float]]] = {}
        self._unseen_requests = context.cluster.rows.column((len(RESOURCES),))

    async def run(self, host: Host) -> None:
        await host.watch(collection_path(self.args.namespace or host.namespace), self.objects)

    def placed(self, pod: Pod, row: int) -> None:
        if not pod.node_name:
            requests = [pod.demand.nonzero[resource] for resource in RESOURCES]
            self._unseen[pod.uid] = (row, requests)
            self._unseen_requests.values[row] += requests

    def removed(self, pod: Pod, row: int) -> None:
        self._forget(pod.uid)

    def supposed(self, pod: Pod, row: int, sign: int) -> None:
        if not pod.node_name:
            self._unseen_requests.values[row] += [sign * pod.demand.nonzero[resource] for resource in RESOURCES]

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        published = self._published(nodes)
        free = 100 - _percent(np.array([nodes.used(resource) for resource in RESOURCES]), nodes, otherwise=1.0)
        return np.clip(np.where(np.isnan(published), free, published - self._correction(nodes)), 0, 100)

    def at_risk(self, pod: Pod, nodes: Nodes) -> BoolArray:
        held = _percent(np.array([nodes.held(resource, _RESOURCE_WINDOW) for resource in RESOURCES]), nodes)
        free = self._free[self._join.positions(nodes)] - held
        listed = ~np.isnan(free + self._published(nodes))
        return np.where(listed, free, self.score(pod, nodes)) < _SAFE_FREE_PERCENT

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        source, age = f"NodeScore {self.args.name}", nodes.now - self._updated_at
        if math.isinf(age):
            fault = "is absent or has no status"
        elif abs(age) > self.args.max_age:
            fault = f"is {age:.0f}s old" if age > 0 else f"is dated {-age:.0f}s ahead"
        else:
            fault = "does not list the node"
        for score, correction in zip(self._published(nodes).tolist(), self._correction(nodes).tolist(), strict=True):
            if math.isnan(score):
                yield f"{source} {fault}; scored by free share"
            else:
                yield f"{source} gave {score:.0f}" + (f", less {correction:.1f} for new pods" if correction else "")

    def _published(self, nodes: Nodes) -> FloatArray:
        """NaN for the nodes that the status does not list, and for all when it is too old."""
        if abs(nodes.now - self._updated_at) > self.args.max_age:
            return np.full(len(nodes), np.nan)
        return self._scores[self._join.positions(nodes)]

    def _correction(self, nodes: Nodes) -> FloatArray:
        """Points for load that the status does not show. Without it a whole burst would go to one node."""
        if self.args.field == "schedulerNodeScore":
            # The writer adds its own holds as soon as it sees a pod bound.
            return _percent(nodes.take(self._unseen_requests).T, nodes)
        return _percent(np.array([nodes.held(resource, _RESOURCE_WINDOW) for resource in RESOURCES]), nodes)

    def _adopt(self, key: str) -> None:
        if key.rpartition("/")[2] != self.args.name:
            return
        source = self.objects.items.get(key)
        status = source.status if source else NodeScoreStatus()
        scores = status.scheduler_node_score if self.args.field == "schedulerNodeScore" else status.resource_node_score
        self._join.set_names(list(scores))
        self._scores = np.array([*scores.values(), np.nan], np.float64)
        self._free = np.array([*(status.resource_node_score.get(name, np.nan) for name in scores), np.nan])
        self._updated_at = status.update_time.timestamp() if isinstance(status.update_time, datetime) else -math.inf
        for uid in self._unseen.keys() - self.context.cluster.decided_at.keys():
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        if uid in self._unseen:
            row, requests = self._unseen.pop(uid)
            self._unseen_requests.values[row] -= requests


def _percent(amounts: FloatArray, nodes: Nodes, otherwise: float = 0.0) -> FloatArray:
    """CPU and memory amounts, by resource and then by node, as their mean percentage of the node."""
    size = np.array([nodes.allocatable(resource) for resource in RESOURCES])
    percent: FloatArray = 100 * share(amounts, size, otherwise=otherwise).mean(axis=0)
    return percent
