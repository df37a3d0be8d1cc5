"""The windows of the cluster's nodes, and the way from a provider's answer into them."""

import asyncio
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

import numpy as np

from loadaware.base.clock import RemoteClock
from loadaware.base.pacing import paced
from watcher.feed import Feed, Outcome
from watcher.intake import Joined, Samples, clean, flatten, join
from watcher.join import Match, NodeIdentity, NodeIndex
from watcher.providers.base import Answer, Series, Span
from watcher.snapshot import Snapshot
from watcher.windows import Windows

# Placed pods are counted twice for this long, and some sources state it themselves.
_LONGEST_SMOOTHING: Final = 3600.0


class SampleStore:
    """For one caller at a time. Whole-array work runs in a thread, where numpy leaves the GIL to the event loop."""

    def __init__(self, signals: Sequence[str], *, retention: float, stale_after: float, lookback: float) -> None:
        self.windows = Windows(retention=retention, max_gap=stale_after)
        self.feeds = {signal: Feed(signal, min(lookback, self.windows.keep), self.windows.keep) for signal in signals}
        # None while the series' own names stand for nodes.
        self.nodes: Mapping[str, NodeIdentity] | None = None
        self._index = NodeIndex()
        self._rows: dict[str, int] = {}
        # By row, on the API server's clock; 0 if unknown.
        self._created_at = np.empty(0)
        for signal in signals:
            self.windows.set_smoothing(signal, 0.0)

    async def set_nodes(self, nodes: Mapping[str, NodeIdentity]) -> None:
        before = self.nodes or {}
        gone = [node async for node in paced(before.values()) if nodes.get(node.name) != node]
        new = [node async for node in paced(nodes.values()) if before.get(node.name) != node]
        async for node in paced(gone):
            self._index.remove(node)
        async for node in paced(new):
            self._index.add(node)
        if new:
            for feed in self.feeds.values():
                feed.expect_new_nodes(len(nodes))
        self.nodes = nodes
        # Samples that came under a name before its node was known, or made again, may be another machine's.
        if doubtful := {
            node.name for node in new if node.name in self._rows and _may_be_another(node, before.get(node.name))
        }:
            await self._rename(nodes.keys() - doubtful)
        await self._rename(nodes)

    async def forget_silent(self, now: float) -> None:
        """With no list of nodes to say which still exist, a name goes once it has been silent for long."""
        if self.nodes is None:
            newest = np.max([self.windows.newest(signal) for signal in self.feeds], axis=0)
            if (silent := newest < now - self.windows.keep).any():
                await self._rename(self.windows.names[row] for row in np.flatnonzero(~silent))

    async def take_live(
        self, feed: Feed, answer: Answer, span: Span, clock: RemoteClock, newest_allowed: float
    ) -> dict[str, int]:
        """Take in a poll's answer, and return the numbers of samples newly dropped, by reason."""
        joined = await self._by_node(feed, answer, newest_allowed)
        names = self.windows.names
        samples = await self._samples(joined.by_node, clock)
        cleaned = await asyncio.to_thread(clean, samples, share=feed.is_share, newest_allowed=newest_allowed)
        good, dropped = feed.screen(cleaned, names, span.end)
        before = self.windows.newest(feed.signal)
        await asyncio.to_thread(self.windows.add, feed.signal, *good, offset=clock.offset, revise=answer.provisional)
        after = self.windows.newest(feed.signal)
        feed.note_coverage(span, before, after, names)
        if answer.series and answer.series[0].summary:
            feed.summaries = feed.summaries or {}
            async for row in paced(good.nodes[good.times >= after[good.nodes]].tolist()):
                summary = joined.by_node[names[row]].summary
                if summary and all(math.isfinite(mean) for mean, _ in summary):
                    feed.summaries[names[row]] = summary
        examples = {
            reason: (names[bad.nodes[at]], float(bad.values[at]))
            for reason, bad in cleaned.dropped.items()
            if len(bad.nodes)
            for at in [np.abs(bad.values).argmax()]
        }
        feed.outcome = Outcome(
            query=answer.query,
            series=len(answer.series),
            partial=answer.partial,
            unmatched=sorted(joined.unmatched),
            ambiguous=joined.ambiguous,
            wrong_unit=cleaned.wrong_unit,
            dropped=examples,
            highest=float(good.values.max(initial=-math.inf)),
        )
        return dropped

    async def take_history(self, feed: Feed, answer: Answer, span: Span, clock: RemoteClock) -> None:
        """Take in a chunk of the feed's first gap."""
        by_node = (await self._by_node(feed, answer, span.end)).by_node
        if (wanted := feed.gaps[0].nodes) is not None:
            by_node = {node: by_node[node] for node in wanted if node in by_node}
        samples = await self._samples(by_node, clock)

        def add() -> None:
            good = clean(samples, share=feed.is_share, newest_allowed=span.end).good
            self.windows.add(feed.signal, *good, offset=clock.offset, backfill=True)

        await asyncio.to_thread(add)
        feed.chunk_done(span)

    def snapshot(self, now: float, offset: float) -> Snapshot:
        snapshot = self.windows.snapshot(now, offset=offset)
        signals = {}
        for signal, stats in snapshot.signals.items():
            # A sample may be dated a moment ahead, but no reader should meet a negative age.
            dated = replace(stats, latest_time=np.minimum(stats.latest_time, now))
            signals[signal] = self.feeds[signal].with_summaries(dated, snapshot.names, now)
        return replace(snapshot, signals=signals, created_at=self._created_at)

    async def _by_node(self, feed: Feed, answer: Answer, newest_allowed: float) -> Joined:
        """Join the series to nodes, and note how long they average over."""
        if answer.series:
            self.windows.set_smoothing(feed.signal, min(max(answer.smoothing, 0), _LONGEST_SMOOTHING))
        if self.nodes is not None:
            return await join(answer.series, self._index.match, newest_allowed)
        joined = await join(answer.series, lambda names: Match(tuple(names[:1])), newest_allowed)
        if joined.by_node.keys() - self._rows.keys():
            await self._rename(joined.by_node.keys() | self._rows.keys())
        return joined

    async def _samples(self, by_node: Mapping[str, Series], clock: RemoteClock) -> Samples:
        """Less those older than their node by both our clock and the source's: either may be the one that is wrong."""
        samples = await flatten(by_node, self._rows)
        created_at = self._created_at[samples.nodes]
        too_old = samples.times + max(clock.offset, 0) < created_at
        return samples.where(~too_old | (created_at == 0))

    async def _rename(self, names: Iterable[str]) -> None:
        await asyncio.to_thread(self.windows.set_names, sorted(names))
        self._rows = {name: row for row, name in enumerate(self.windows.names)}
        known = self.nodes or {}
        self._created_at = np.array([known[name].created_at if name in known else 0.0 for name in self._rows])
        for feed in self.feeds.values():
            if feed.summaries:
                feed.summaries = {name: summary for name, summary in feed.summaries.items() if name in self._rows}


def _may_be_another(node: NodeIdentity, before: NodeIdentity | None) -> bool:
    return node.created_at != (before.created_at if before else 0.0)
