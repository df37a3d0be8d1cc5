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

# The source averages over this long, so a pod's load takes as long to show in full.
SMOOTHING: Final = 60.0
# Longer than the watcher ever looks back.
_REMEMBERED_SECONDS: Final = 1800.0
_SWING_SHARES: Final = {CPU: 1.0, MEMORY: 0.2}


class SimulatedMetrics(Provider):
    """A node's load is the sum of its pods' use, with a swing of its own on top."""

    name = "the simulation"
    signals = RESOURCES

    def __init__(self, names: Sequence[str], scrape_interval: float, random: np.random.Generator) -> None:
        # By node and resource, as shares of capacity: the load once every change shows.
        self.level = np.zeros((len(names), len(RESOURCES)))
        self.swing = random.uniform(0.01, 0.05, len(names))
        self._names = names
        self._interval = scrape_interval
        self._phases = random.uniform(0, math.tau, (2, len(names), 1))
        self._changes: deque[tuple[float, int, FloatArray]] = deque()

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
            rows = zip(self._names, self._values(signal, times), strict=True)
            series = [Series((name,), times, values) async for name, values in paced(rows)]
            answers[signal] = Answer(series, query=f"simulated {signal}", smoothing=SMOOTHING)
        return Reading(answers)

    def _values(self, signal: str, times: FloatArray) -> FloatArray:
        column = RESOURCES.index(signal)
        waves = 0.6 * np.sin(times / 83 + self._phases[0]) + 0.4 * np.sin(times / 19 + self._phases[1])
        values = self.level[:, column, None] + waves * self.swing[:, None] * _SWING_SHARES[signal]
        for at, node, shares in self._changes:
            if len(times) and at + SMOOTHING > times[0]:
                values[node] -= shares[column] * np.clip(1 - (times - at) / SMOOTHING, 0, 1)
        clipped: FloatArray = values.clip(0.005, 1)
        return clipped
