"""Rolling windows over every node's samples. Synchronous, and with no clock of its own."""

from collections.abc import Iterable, Mapping
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from loadaware.base.arrays import FloatArray, IntArray
from watcher.snapshot import EMPTY, WINDOWS, SampleStats, SignalStats, Snapshot

# Samples per signal over all nodes (64 MiB). Past this a ring overwrites its oldest samples before they expire.
MAX_SAMPLES: Final = 2**22


class _Ring:
    """One signal. Column n holds node n's samples in time order, starting at row `head[n]` and wrapping round."""

    def __init__(self, nodes: int, keep: float) -> None:
        self.keep = keep
        self.times = np.full((8, nodes), EMPTY)
        self.values = np.zeros((8, nodes))
        self.head = np.zeros(nodes, np.intp)
        self.newest = np.full(nodes, EMPTY)
        self.latest = np.full(nodes, np.nan)
        # `newest` on the reader's clock, fixed when the sample is first seen so that it can never get younger.
        self.latest_time = np.full(nodes, np.nan)
        self.smoothing = 0.0

    def rearrange(self, source: IntArray) -> None:
        """Column n becomes the old column `source[n]`, or an empty one for -1."""

        def pick(array: FloatArray, empty: float) -> FloatArray:
            picked = array.take(source, axis=-1) if array.size else np.empty((*array.shape[:-1], len(source)))
            picked[..., source < 0] = empty
            return picked

        self.times, self.values = pick(self.times, EMPTY), pick(self.values, 0.0)
        self.newest, self.head = pick(self.newest, EMPTY), np.append(self.head, 0)[source]
        self.latest, self.latest_time = pick(self.latest, np.nan), pick(self.latest_time, np.nan)

    def push(self, nodes: IntArray, times: FloatArray, values: FloatArray, offset: float) -> None:
        """Add at most one sample to each node, newer than all it has."""
        if (self.times[self.head[nodes], nodes] > times - self.keep).any():
            self._grow(len(self.times) + 1)
        slots = self.head[nodes]
        self.times[slots, nodes], self.values[slots, nodes] = times, values
        self.head[nodes] = (slots + 1) % len(self.times)
        self._advance(nodes, times, values, offset)

    def merge(self, nodes: IntArray, rank: IntArray, times: FloatArray, values: FloatArray, offset: float) -> None:
        """Add samples of any age. `rank` numbers each node's from 0. A time that is already held keeps its value."""
        touched, column = np.unique(nodes, return_inverse=True)
        padding = ((0, int(rank.max()) + 1), (0, 0))
        all_times = np.pad(self.times[:, touched], padding, constant_values=EMPTY)
        all_values = np.pad(self.values[:, touched], padding)
        all_times[len(self.times) + rank, column], all_values[len(self.times) + rank, column] = times, values
        all_times, all_values = _in_time_order(all_times, all_values)
        useless = all_times <= all_times[-1] - self.keep
        useless[1:] |= all_times[1:] == all_times[:-1]
        all_times[useless], all_values[useless] = EMPTY, 0
        all_times, all_values = _in_time_order(all_times, all_values)

        self._grow(int((~useless).sum(axis=0).max()))
        kept = min(len(self.times), len(all_times))
        self.times[:, touched], self.values[:, touched], self.head[touched] = EMPTY, 0, 0
        self.times[-kept:, touched], self.values[-kept:, touched] = all_times[-kept:], all_values[-kept:]
        newer = all_times[-1] > self.newest[touched]
        self._advance(touched[newer], all_times[-1, newer], all_values[-1, newer], offset)

    def revise(self, nodes: IntArray, values: FloatArray) -> None:
        self.values[self.head[nodes] - 1, nodes] = self.latest[nodes] = values

    def stats(self, now: float, max_gap: float) -> SignalStats:
        # Summing distances from the newest value keeps a steady load exact, with a deviation of exactly 0.
        distance = self.values - np.nan_to_num(self.latest)
        mean, std = {}, {}
        for seconds in WINDOWS:
            inside = self.times > now - seconds
            count = inside.sum(axis=0, dtype=np.float64)
            count[count == 0] = np.nan
            counted = distance * inside
            shift = counted.sum(axis=0) / count
            mean[seconds] = self.latest + shift
            std[seconds] = np.sqrt(np.maximum(np.einsum("ij,ij->j", counted, counted) / count - shift**2, 0))
        samples = SampleStats(self.times.copy(), self.values.copy(), now, max_gap)
        return SignalStats(self.latest.copy(), self.latest_time.copy(), mean, std, self.smoothing, samples)

    def _advance(self, nodes: IntArray, times: FloatArray, values: FloatArray, offset: float) -> None:
        self.newest[nodes], self.latest[nodes], self.latest_time[nodes] = times, values, times + offset

    def _grow(self, needed: int) -> None:
        size, nodes = self.times.shape
        wanted = min(needed + max(4, needed // 8), MAX_SAMPLES // max(nodes, 1))
        if needed > size and wanted > size:
            times, values = _in_time_order(self.times, self.values)
            padding = ((wanted - size, 0), (0, 0))
            self.times, self.values = np.pad(times, padding, constant_values=EMPTY), np.pad(values, padding)
            self.head[:] = 0


def _in_time_order(times: FloatArray, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    order = np.argsort(times, axis=0, kind="stable")
    return np.take_along_axis(times, order, axis=0), np.take_along_axis(values, order, axis=0)


class Windows:
    """The recent samples of each node and signal.

    Sample times are on the source's clock. Where the reader's clock differs, `offset` is the reader's time less the
    source's. A silence longer than `max_gap` breaks the cover that `SampleStats.lowest` asks for.
    """

    def __init__(self, names: Iterable[str] = (), *, retention: float = 900, max_gap: float = 120) -> None:
        self.names = tuple(names)
        # To show that samples cover all of `retention`, one from before it is needed.
        self.keep = max(retention, *WINDOWS) + min(max_gap, 120)
        self._max_gap = max_gap
        self._rings: dict[str, _Ring] = {}

    def set_names(self, names: Iterable[str]) -> None:
        """Nodes that stay keep their samples; the others are forgotten."""
        names = tuple(names)
        if names != self.names:
            before = {name: row for row, name in enumerate(self.names)}
            source = np.array([before.get(name, -1) for name in names], np.intp)
            for ring in self._rings.values():
                ring.rearrange(source)
            self.names = names

    def set_smoothing(self, signal: str, seconds: float) -> None:
        self._ring(signal).smoothing = seconds

    def newest(self, signal: str) -> FloatArray:
        """Per node, the source's time of its newest sample, or minus infinity."""
        return self._ring(signal).newest.copy()

    def append(self, time: float, values: Mapping[str, ArrayLike]) -> None:
        """Add one sample per node to each given signal, in the order of `names`. NaN means no sample."""
        for signal, given in values.items():
            ring = self._ring(signal)
            array = np.broadcast_to(np.asarray(given, np.float64), ring.newest.shape)
            nodes = np.flatnonzero(np.isfinite(array) & (ring.newest < time))
            ring.push(nodes, np.full(len(nodes), time, np.float64), array[nodes], 0.0)

    def add(
        self,
        signal: str,
        nodes: IntArray,
        times: FloatArray,
        values: FloatArray,
        *,
        offset: float = 0.0,
        backfill: bool = False,
        revise: bool = False,
    ) -> None:
        """Add finite samples, in any order, to the nodes at the given places in `names`.

        A sample no newer than its node's newest is ignored, unless `backfill` is set. With `revise`, one at the very
        time of the newest replaces its value. So if the source's clock is set back, nodes are stale until it has
        caught up, and what it held before never passes for new.
        """
        ring = self._ring(signal)
        if revise:
            same = times == ring.newest[nodes]
            ring.revise(nodes[same], values[same])
        if not backfill:
            new = times > ring.newest[nodes]
            nodes, times, values = nodes[new], times[new], values[new]
        if not len(nodes):
            return
        order = np.lexsort((times, nodes))
        repeated = (np.diff(nodes[order]) == 0) & (np.diff(times[order]) == 0)
        order = order[np.append(True, ~repeated)]
        # One node with a flood of samples must not widen the arrays of all.
        from_last = np.searchsorted(nodes[order], nodes[order], side="right") - 1 - np.arange(len(order))
        fits = from_last < MAX_SAMPLES // len(self.names)
        order, rank = order[fits], from_last[fits]
        nodes, times, values = nodes[order], times[order], values[order]
        if backfill or rank.max() > 8:
            ring.merge(nodes, rank, times, values, offset)
            return
        for turn in range(rank.max(), -1, -1):
            due = rank == turn
            ring.push(nodes[due], times[due], values[due], offset)

    def snapshot(self, now: float, *, offset: float = 0.0) -> Snapshot:
        """Statistics over the windows that end at `now`. As in Prometheus, a window leaves out its left edge."""
        signals = {signal: ring.stats(now - offset, self._max_gap) for signal, ring in self._rings.items()}
        return Snapshot(now, self.names, signals)

    def _ring(self, signal: str) -> _Ring:
        if signal not in self._rings:
            self._rings[signal] = _Ring(len(self.names), self.keep)
        return self._rings[signal]
