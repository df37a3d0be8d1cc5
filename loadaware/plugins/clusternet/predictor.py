"""How many more replicas a node has room for, by requests and by real load."""

from collections.abc import Iterable

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.base.settings import Settings
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility.check import BIND_MARKER
from loadaware.core.scoring.plugin import Plugin
from loadaware.plugins.risk.overload import Thresholds
from watcher.snapshot import CPU, MEMORY


class Args(Settings):
    usage_thresholds: Thresholds = Thresholds()
    # Take requests for the load of a node without fresh data, rather than fail its prediction.
    fall_back_to_requests: bool = False


class Predictor(Plugin[Args]):
    arguments = Args
    also_at = ("prePredict",)
    # It is on by default and only `plan` calls it, so it is no reason to demand a metrics source.
    needs_metrics = False

    def predict(self, pod: Pod, nodes: Nodes) -> FloatArray:
        return self._room(self._bounds(pod, nodes), nodes)

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        bounds = self._bounds(pod, nodes)
        names, tightest = list(bounds), np.argmin(list(bounds.values()), axis=0)
        return (
            f"room for {room:.0f}, limited by {names[index]}" if room >= 0 else "room unknown: no fresh load data"
            for room, index in zip(self._room(bounds, nodes).tolist(), tightest.tolist(), strict=True)
        )

    def _room(self, bounds: dict[str, FloatArray], nodes: Nodes) -> FloatArray:
        # A replica that ends exactly at a threshold fits, whatever rounding did to it.
        room: FloatArray = np.floor(np.maximum(np.min(list(bounds.values()), axis=0), 0) + 1e-6)
        return room if self.args.fall_back_to_requests else np.where(nodes.fresh(), room, np.nan)

    def _bounds(self, pod: Pod, nodes: Nodes) -> dict[str, FloatArray]:
        bounds = {"pod slots": nodes.allocatable("pods") - nodes.pod_count()}
        for resource, amount in pod.demand.requests.items():
            if amount and resource != BIND_MARKER:
                bounds[f"{resource} requests"] = (nodes.allocatable(resource) - nodes.requested(resource)) / amount
        for resource, amount in ((CPU, nodes.incoming.cpu), (MEMORY, nodes.incoming.memory)):
            if amount:
                most = nodes.allocatable(resource) * self.args.usage_thresholds.of(nodes, resource)
                bounds[f"{resource} load"] = (most - nodes.used(resource)) / amount
        return bounds
