"""The simulated nodes' load, as a metrics source with a past would report it."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.base.pacing import paced
from loadaware.core.cluster.load import RESOURCES
from watcher.providers.base import Answer, Provider, Reading, Request, Series
from watcher.snapshot import CPU, MEMORY

# By default the source averages over this long, so a pod's load takes as long to show in full.
SMOOTHING: Final = 60.0
# Longer than the watcher ever looks back.
_REMEMBERED_SECONDS: Final = 1800.0
_SWING_SHARES: Final = {CPU: 1.0, MEMORY: 0.2}


class SimulatedMetrics(Provider):
    """A node's load is the sum of its pods' use, with a swing of its own on top."""

    name = "the simulation"
    signals = RESOURCES

    def __init__(self, names: Sequence[str], scrape_interval: float, smoothing: float) -> None:
        random = np.random.default_rng(0)
        # By node and resource, as shares of capacity: the load once every change shows.
        self.level = np.zeros((len(names), len(RESOURCES)))
        self.swing = random.uniform(0.01, 0.05, len(names))
        self.names = list(names)
        self._interval, self._smoothing = scrape_interval, smoothing
        self._phases = random.uniform(0, math.tau, (2, len(names), 1))
        self._changes: deque[tuple[float, int, FloatArray]] = deque()

    def add_node(self, name: str) -> None:
        """It is idle, and steady."""
        self.names = [*self.names, name]
        self.level, self.swing = np.pad(self.level, ((0, 1), (0, 0))), np.pad(self.swing, (0, 1))
        self._phases = np.pad(self._phases, ((0, 0), (0, 1), (0, 0)))

    def change(self, node: int, shares: FloatArray, at: float) -> None:
        self.level[node] += shares
        oldest = time.time() - _REMEMBERED_SECONDS
        if at > oldest:
            self._changes.append((at, node, shares))
        while self._changes and self._changes[0][0] < oldest:
            self._changes.popleft()

    async def read(self, request: Request) -> Reading:
        answers = {}
        for signal, span in request.spans.items():
            last = min(span.end, time.time())
            ticks = np.arange(math.floor(span.start / self._interval), math.floor(last / self._interval) + 1)
            times = ticks.astype(np.float64) * self._interval
            rows = zip(self.names, self._values(signal, times), strict=True)
            series = [Series((name,), times, values) async for name, values in paced(rows)]
            answers[signal] = Answer(series, query=f"simulated {signal}", smoothing=self._smoothing)
        return Reading(answers)

    def _values(self, signal: str, times: FloatArray) -> FloatArray:
        column = RESOURCES.index(signal)
        waves = 0.6 * np.sin(times / 83 + self._phases[0]) + 0.4 * np.sin(times / 19 + self._phases[1])
        values = self.level[:, column, None] + waves * self.swing[:, None] * _SWING_SHARES[signal]
        for at, node, shares in self._changes:
            if len(times) and at + self._smoothing > times[0]:
                values[node] -= shares[column] * np.clip(1 - (times - at) / self._smoothing, 0, 1)
        clipped: FloatArray = values.clip(0.005, 1)
        return clipped
