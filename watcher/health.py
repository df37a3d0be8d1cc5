"""Says what is wrong with a signal, and how to put it right."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from loadaware.base.clock import TOLERANCE
from loadaware.base.findings import Finding, listing
from watcher.feed import Feed, Outcome
from watcher.snapshot import MEMORY, Snapshot

_JOIN_FIX: Final = (
    "Check that these nodes are scraped. If their series carry other names, set metricProvider.nodeLabel to a label "
    "that holds the node's name or address, or hostSuffix."
)


def clock_finding(offset: float) -> Finding:
    if abs(offset) <= TOLERANCE:
        return Finding("clock", True, "the source's clock agrees with ours")
    return Finding(
        "clock",
        False,
        f"the source's clock is {abs(offset):.0f}s {'behind' if offset > 0 else 'ahead of'} ours; ages allow for it",
        "Run NTP on both machines.",
    )


def signal_findings(feed: Feed, snapshot: Snapshot, stale_after: float) -> Iterator[Finding]:
    if feed.error:
        yield Finding(feed.error.check, False, f"{feed.signal}: {feed.error}", feed.error.fix)
    elif feed.outcome:
        yield _query(feed, feed.outcome)
        yield from _values(feed, feed.outcome)
    ages = snapshot.time - snapshot.signals[feed.signal].latest_time
    if feed.outcome and feed.outcome.series:
        yield from _join(feed, feed.outcome, [snapshot.names[row] for row in np.flatnonzero(np.isnan(ages))])
    if not np.isnan(ages).all():
        stale = [snapshot.names[row] for row in np.flatnonzero(ages > stale_after)]
        oldest = f"{np.nanmax(ages):.0f}s"
        if stale:
            yield Finding(
                "sample-age",
                False,
                f"{feed.signal}: no sample for over {stale_after:g}s (up to {oldest}) from {listing(stale)}",
                "Check these nodes' exporters and the source. If samples are always this late, raise --stale-after.",
            )
        else:
            yield Finding("sample-age", True, f"{feed.signal}: every node's newest sample is at most {oldest} old")


def _query(feed: Feed, outcome: Outcome) -> Finding:
    if outcome.partial:
        message = f"{feed.signal}: the answer to {outcome.query} is partial: {outcome.partial}"
        return Finding("query", False, message, "Repair the source. Nodes that it leaves out will turn stale.")
    if not outcome.series:
        setting = f"queries.{feed.signal}" if feed.is_share else f"signals.{feed.signal}.query"
        return Finding(
            "query",
            False,
            f"{feed.signal}: no recent samples from {outcome.query}",
            f"Check that the source collects this (under clusterName, if set), or set metricProvider.{setting}.",
        )
    return Finding("query", True, f"{feed.signal}: {outcome.series} series from {outcome.query}")


def _values(feed: Feed, outcome: Outcome) -> Iterator[Finding]:
    signal = feed.signal
    unit_fix = "Set metricProvider.queries.unit to what the query gives, ratio or percent, or correct the query."
    if example := outcome.dropped.get("future"):
        message = f"{signal}: dropping samples dated in the future, such as that of {listing(example[:1])}"
        yield Finding("clock", False, message, "Run NTP on the nodes and on the metrics source.")
    example = outcome.dropped.get("out_of_range") or outcome.dropped.get("not_finite")
    if outcome.wrong_unit and example:
        message = f"{signal}: dropping all values, since most are not shares of 0-1, such as {example[1]:g}"
        yield Finding("units", False, message, unit_fix)
    elif example:
        message = f"{signal}: dropping impossible values, such as {example[1]:g} for {listing(example[:1])}"
        yield Finding("units", False, message, "Check that node's exporter, and the query.")
    elif signal == MEMORY and 0 < outcome.highest < 0.01:
        yield Finding("units", False, f"{signal}: every node reads under 1%, so the unit is likely wrong", unit_fix)
    elif feed.is_share and outcome.highest >= 0:
        yield Finding("units", True, f"{signal}: values are shares of 0-1, up to {outcome.highest:.2f}")


def _join(feed: Feed, outcome: Outcome, without_data: list[str]) -> Iterator[Finding]:
    signal = feed.signal
    if outcome.ambiguous:
        yield Finding(
            "join",
            False,
            f"{signal}: refusing to guess: {listing([f'{name} {why}' for name, why in outcome.ambiguous.items()])}",
            "Set metricProvider.nodeLabel to a label with the full node name, or clusterName to this cluster's.",
        )
    strays = f"series that match no node: {listing(outcome.unmatched)}" if outcome.unmatched else ""
    # An extra signal, such as GPU use, need not exist on every node. And a source may well watch other machines too.
    none_matched = len(outcome.unmatched) == outcome.series
    if none_matched or (without_data and feed.is_share and not outcome.wrong_unit):
        bare = f"nodes with no usable series: {listing(without_data)}" if without_data else ""
        yield Finding("join", False, f"{signal}: {'; '.join(filter(None, (bare, strays)))}", _JOIN_FIX)
    elif not outcome.ambiguous:
        matched = f"{outcome.series - len(outcome.unmatched)} series match a node"
        yield Finding("join", True, f"{signal}: {'; '.join(filter(None, (matched, strays)))}")
