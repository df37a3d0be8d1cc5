"""What the watcher hands to its readers: window statistics for all nodes at once, never changed after it is made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray, IntArray

CPU: Final = "cpu"
MEMORY: Final = "memory"
WINDOWS: Final = (300, 600, 900)
ALL_NODES: Final = slice(None)
# The time of a place that holds no sample.
EMPTY: Final = -np.inf


@dataclass(frozen=True)
class SampleStats:
    """A copy of the samples, with one column for each node, for statistics that are computed only on demand."""

    times: FloatArray
    values: FloatArray
    now: float
    max_gap: float

    def percentile(self, seconds: int, percent: float) -> FloatArray:
        """Per node, the given percentile (0-100) of the window's samples."""
        inside = self.times > self.now - seconds
        ordered = np.sort(np.where(inside, self.values, np.nan), axis=0)
        rank = np.maximum(inside.sum(axis=0) - 1, 0) * (percent / 100)
        nodes = np.arange(ordered.shape[1])
        below, above = ordered[np.floor(rank).astype(int), nodes], ordered[np.ceil(rank).astype(int), nodes]
        result: FloatArray = below + (above - below) * (rank % 1)
        return result

    def lowest(self, seconds: float, nodes: IntArray | slice = ALL_NODES) -> FloatArray:
        """Per node, the lowest of the fewest recent samples that span `seconds`; NaN without such an unbroken run."""
        times, values = self.times[:, nodes], self.values[:, nodes]
        first = np.where(times <= times.max(axis=0) - seconds, times, EMPTY).max(axis=0)
        broken = ((times > first) & (np.roll(times, 1, axis=0) < times - self.max_gap)).any(axis=0)
        lowest = np.where(times >= first, values, np.inf).min(axis=0)
        return np.where(~broken & (first > EMPTY), lowest, np.nan)


@dataclass(frozen=True)
class SignalStats:
    """One signal over `Snapshot.names`. CPU and memory are shares of the machine, 0-1. NaN means no data."""

    latest: FloatArray
    latest_time: FloatArray
    mean: Mapping[int, FloatArray]
    std: Mapping[int, FloatArray]
    # Seconds that the source itself averages over, such as the range of a rate().
    smoothing: float = 0.0
    # For a source that gives only summaries, the samples are the `latest` values that the polls saw.
    samples: SampleStats | None = None


@dataclass(frozen=True)
class Snapshot:
    """`mean` and `std` of every signal have one entry for each of `WINDOWS`."""

    time: float = 0.0
    names: tuple[str, ...] = ()
    signals: Mapping[str, SignalStats] = field(default_factory=dict)
    # The creation time of the node that each name stood for, where that is known; else 0.
    created_at: FloatArray | None = None
