"""How many nodes one pool needs for its load."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History

# How long a peak is remembered, in seconds.
PATIENCE: Final = 3 * 3600.0
# Pods never spread evenly, so the mean node has to stay this far below its threshold.
_ROOM: Final = 0.875


@dataclass(frozen=True)
class Need:
    nodes: int
    # How many nodes the pods' requests fill, which is all that an autoscaler sees.
    by_requests: int
    # The resource that needs the most nodes.
    resource: str
    # Allocatable millicores and bytes of a node that is added.
    node_size: tuple[float, float]
    # How much of `resource` such a node is counted on for.
    usable: float


class Sizing:
    """Follows one pool. The need rises at once, and falls when a peak is `patience` seconds old."""

    def __init__(self, history: History, patience: float = PATIENCE) -> None:
        self._history, self._patience = history, patience
        self._peaks: deque[tuple[float, FloatArray]] = deque()

    def need(self, nodes: Nodes, node_size: tuple[float, float] | None = None) -> Need | None:
        """None while the metrics of half of the nodes are stale."""
        if 2 * np.count_nonzero(nodes.fresh()) <= len(nodes):
            return None
        self._peaks.append((nodes.now, np.array([nodes.used(resource).sum() for resource in RESOURCES])))
        while abs(nodes.now - self._peaks[0][0]) > self._patience:
            self._peaks.popleft()
        size = np.array(node_size or [nodes.allocatable(resource).mean() for resource in RESOURCES])
        usable = size * [nodes.threshold(resource).mean() for resource in RESOURCES] * _ROOM
        by_load = np.max([use for _, use in self._peaks], axis=0) / usable
        by_requests = np.array([nodes.requested(resource).sum() for resource in RESOURCES]) / size
        binding = int(by_load.argmax())
        return Need(
            math.ceil(by_load.max()),
            math.ceil(by_requests.max()),
            RESOURCES[binding],
            (float(size[0]), float(size[1])),
            float(usable[binding]),
        )
