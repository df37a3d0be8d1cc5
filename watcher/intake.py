"""From a provider's answer to samples that are fit for the windows: joined to nodes, and cleaned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

import msgspec
import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.base.pacing import batches, paced
from watcher.join import Match
from watcher.providers.base import Series

# A rate over jittery scrapes strays a little outside 0-1, and is clamped. Anything further out is not a share at all.
_LOWEST_SHARE: Final = -0.05
_HIGHEST_SHARE: Final = 1.5
_LARGEST_VALUE: Final = 1e18
DROP_REASONS: Final = ("not_finite", "out_of_range", "future")


@dataclass
class Joined:
    """One signal's series, by node."""

    by_node: dict[str, Series] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    # What each refused series is called, and why it was refused.
    ambiguous: dict[str, str] = field(default_factory=dict)


class Samples(NamedTuple):
    nodes: IntArray
    times: FloatArray
    values: FloatArray

    def where(self, keep: BoolArray) -> "Samples":
        return Samples(self.nodes[keep], self.times[keep], self.values[keep])


async def join(series: Sequence[Series], match: Callable[[Sequence[str]], Match], newest_allowed: float) -> Joined:
    joined = Joined()
    # For the nodes with several series or a loose match: each series, and the name by which it matched loosely.
    doubtful: dict[str, list[tuple[str, Series]]] = {}
    async for batch in batches(series):
        for item in batch:
            if not len(item.times):
                continue
            found = match(item.names)
            if not found.nodes:
                joined.unmatched.append(item.names[0] if item.names else "(no node label)")
            elif len(found.nodes) > 1:
                joined.ambiguous[item.names[0]] = f"could be {' or '.join(found.nodes[:4])}"
            elif found.loosely_as or found.nodes[0] in joined.by_node:
                doubtful.setdefault(found.nodes[0], []).append((found.loosely_as, item))
            else:
                joined.by_node[found.nodes[0]] = item

    async for node, candidates in paced(doubtful.items()):
        hosts = sorted({host for host, _ in candidates} - {""})
        if node in joined.by_node:
            joined.unmatched += hosts
            fitting = [joined.by_node.pop(node), *(item for host, item in candidates if not host)]
        elif len(hosts) > 1:
            joined.ambiguous[", ".join(hosts[:4])] = f"could each be {node}"
            continue
        else:
            fitting = [item for _, item in candidates]
        clusters = sorted({item.cluster.lower() for item in fitting} - {""})
        if len(clusters) > 1:
            joined.ambiguous[node] = f"is in the clusters {' and '.join(clusters[:4])}"
        else:
            joined.by_node[node] = _spliced(fitting, newest_allowed) if len(fitting) > 1 else fitting[0]
    return joined


def _spliced(series: list[Series], newest_allowed: float) -> Series:
    """One stream for a node with several series: replicas, or an exporter's old and new pod."""

    def rank(item: Series) -> tuple[float, float]:
        """Newest first, and of equals the busiest."""
        times, values = np.asarray(item.times), np.asarray(item.values)
        usable = np.flatnonzero(np.isfinite(values) & (times <= newest_allowed))
        return max(zip(times[usable], values[usable], strict=True), default=(-np.inf, 0.0))

    lead, *others = sorted(series, key=rank, reverse=True)
    times, values = np.asarray(lead.times), np.asarray(lead.values)
    for other in others:
        earlier = np.asarray(other.times) < times.min()
        times = np.append(np.asarray(other.times)[earlier], times)
        values = np.append(np.asarray(other.values)[earlier], values)
    return msgspec.structs.replace(lead, times=times, values=values)


async def flatten(by_node: Mapping[str, Series], rows: Mapping[str, int]) -> Samples:
    nodes, times, values = [np.empty(0, np.intp)], [np.empty(0)], [np.empty(0)]
    async for names in batches(list(by_node)):
        series = [by_node[name] for name in names]
        nodes.append(np.repeat([rows[name] for name in names], [len(item.times) for item in series]))
        times.append(np.concatenate([item.times for item in series]))
        values.append(np.concatenate([item.values for item in series]))
    return Samples(np.concatenate(nodes), np.concatenate(times), np.concatenate(values))


@dataclass(frozen=True)
class Cleaned:
    good: Samples
    dropped: dict[str, Samples]
    # Most values lie outside 0-1, so the unit is wrong and even those inside mean nothing.
    wrong_unit: bool


def _distinct(nodes: IntArray) -> int:
    return int(np.count_nonzero(np.bincount(nodes)))


def clean(samples: Samples, *, share: bool, newest_allowed: float) -> Cleaned:
    values = samples.values
    finite = np.isfinite(values) & np.isfinite(samples.times)
    future = finite & (samples.times > newest_allowed)
    low, high = (_LOWEST_SHARE, _HIGHEST_SHARE) if share else (-_LARGEST_VALUE, _LARGEST_VALUE)
    outside = finite & ~future & ((values < low) | (values > high))
    good = finite & ~future & ~outside
    # Counted by node, so that one node with a run of bad samples is not taken for a wrong unit.
    wrong_unit = share and _distinct(samples.nodes[outside]) > _distinct(samples.nodes[good])
    if wrong_unit:
        outside, good = outside | good, np.zeros_like(good)
    kept = samples.where(good)
    if share:
        kept = kept._replace(values=kept.values.clip(0, 1))
    masks = (~finite, outside, future)
    return Cleaned(kept, {why: samples.where(mask) for why, mask in zip(DROP_REASONS, masks, strict=True)}, wrong_unit)
