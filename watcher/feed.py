"""One signal's progress: what to ask the source for next, and what its last answer was like."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from watcher.intake import Cleaned, Samples
from watcher.providers.base import SourceError, Span
from watcher.snapshot import CPU, MEMORY, WINDOWS, SignalStats

# A sample can show up a little after a newer one of another node.
_OVERLAP: Final = 10.0
# While some node is silent, every so many polls look further back, in case its samples merely arrive late.
_WIDE_EVERY: Final = 8
_LONGEST_CHUNK: Final = 300.0
_SHORTEST_CHUNK: Final = 30.0
# A reply is parsed whole, and the process keeps the memory that the largest one took.
_NODE_SECONDS_PER_CHUNK: Final = 500_000
# The history of a few nodes can only be had with that of all. In a large cluster, do that at most this often.
_LARGE_CLUSTER: Final = 250
_CATCH_UP_SECONDS: Final = 300.0


@dataclass
class Gap:
    """History still to be fetched, newest part first."""

    start: float
    end: float
    # None for all nodes.
    nodes: frozenset[str] | None = None


@dataclass
class Outcome:
    """What the last usable answer held."""

    query: str
    series: int
    partial: str
    unmatched: list[str]
    ambiguous: dict[str, str]
    wrong_unit: bool
    # For each reason, the node and value of one dropped sample.
    dropped: dict[str, tuple[str, float]]
    highest: float


@dataclass
class Feed:
    signal: str
    # The furthest that a poll looks back, and the history that the windows keep.
    lookback: float
    keep: float
    error: SourceError | None = None
    outcome: Outcome | None = None
    gaps: list[Gap] = field(default_factory=list)
    summaries: dict[str, tuple[tuple[float, float], ...]] | None = None
    _started: bool = False
    _polls: int = 0
    _chunk: float = _LONGEST_CHUNK
    # Nodes that are new or back after a silence, and the time of the newest sample that each had before.
    _behind: dict[str, float] = field(default_factory=dict)
    _catch_up_at: float = -math.inf
    _refused: set[tuple[str, float]] = field(default_factory=set)
    _early: set[tuple[str, float]] = field(default_factory=set)

    @property
    def is_share(self) -> bool:
        return self.signal in (CPU, MEMORY)

    def expect_new_nodes(self, total: int) -> None:
        """A new node's newest sample may be older than any other's. In a large cluster, some node's is as old."""
        if total < _LARGE_CLUSTER:
            self._polls = -1

    def live_span(self, now: float, newest: FloatArray) -> Span:
        """Back to the oldest of the live nodes' newest samples, which follows the source's lag and its pace."""
        self._polls += 1
        start = now - self.lookback
        alive = newest > start
        if alive.any() and (alive.all() or self._polls % _WIDE_EVERY):
            start = max(start, min(float(newest[alive].min()), now) - _OVERLAP)
        return Span(start, now)

    def note_coverage(self, span: Span, before: FloatArray, after: FloatArray, names: Sequence[str]) -> None:
        """After a poll, work out what history is missing, from each node's newest time before and after it."""
        oldest = span.end - self.keep
        if not self._started:
            self.gaps, self._started = [Gap(oldest, span.start + _OVERLAP)], True
        else:
            for row in np.flatnonzero((after > before) & (before < span.start)).tolist():
                self._behind[names[row]] = min(before[row], self._behind.get(names[row], math.inf))
        if self._behind:
            cheap = len(names) < _LARGE_CLUSTER or len(self._behind) > len(names) / 10
            if cheap or span.end >= self._catch_up_at:
                self.gaps.append(Gap(float(min(self._behind.values())), span.end, frozenset(self._behind)))
                self._behind, self._catch_up_at = {}, span.end + _CATCH_UP_SECONDS
        self.gaps = [replace(gap, start=max(gap.start, oldest)) for gap in self.gaps if gap.end > oldest]

    def next_chunk(self, nodes: int) -> Span:
        gap = self.gaps[0]
        self._chunk = min(self._chunk, max(_NODE_SECONDS_PER_CHUNK / max(nodes, 1), _SHORTEST_CHUNK))
        return Span(max(gap.start, gap.end - self._chunk), gap.end)

    def chunk_done(self, span: Span) -> None:
        self.gaps[0].end = span.start
        if span.start <= self.gaps[0].start:
            del self.gaps[0]
        if not self.gaps:
            self._chunk = _LONGEST_CHUNK

    def chunk_failed(self) -> None:
        """It may have been too much for the source, or for our limits."""
        self._chunk = max(self._chunk / 2, _SHORTEST_CHUNK)

    def screen(self, cleaned: Cleaned, names: Sequence[str], now: float) -> tuple[Samples, dict[str, int]]:
        """The samples to keep, and how many were dropped that the last poll had not dropped already.

        A sample refused for its date stays refused, or it would pass for fresh once that date came.
        """

        def keys(samples: Samples) -> Iterable[tuple[str, float]]:
            return zip(map(names.__getitem__, samples.nodes.tolist()), samples.times.tolist(), strict=True)

        dropped = {reason: set(keys(samples)) for reason, samples in cleaned.dropped.items()}
        counts = {reason: len(found - self._refused) for reason, found in dropped.items()}
        good, self._refused = cleaned.good, set().union(*dropped.values())
        if self._early:
            good = good.where(np.fromiter((key not in self._early for key in keys(good)), bool, len(good.nodes)))
        # One answer may lack a sample that a later one has again.
        self._early = dropped["future"] | {key for key in self._early if now - self.keep < key[1] < now + self.lookback}
        return good, counts

    def with_summaries(self, stats: SignalStats, names: Sequence[str], now: float) -> SignalStats:
        """For a source of summaries, its own means and deviations take the place of ours."""
        if self.summaries is None:
            return stats
        absent = ((math.nan, math.nan),) * len(WINDOWS)
        table = np.array([self.summaries.get(name, absent) for name in names]).reshape(len(names), len(WINDOWS), 2)
        mean, std = {}, {}
        for column, seconds in enumerate(WINDOWS):
            values = np.where((stats.latest_time > now - seconds)[:, None], table[:, column], np.nan)
            mean[seconds], std[seconds] = (values.clip(0, 1) if self.is_share else values).T
        return replace(stats, mean=mean, std=std)
