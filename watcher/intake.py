"""From a provider's answer to samples that are fit for the windows: joined to nodes, and cleaned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

from watcher.join import Match
from watcher.pacing import paced
from watcher.providers.base import Series
from watcher.snapshot import FloatArray
from watcher.windows import IndexArray

# A rate over jittery scrapes strays a little outside 0-1, and is clamped. Anything further out is not a share at all.
_LOWEST_SHARE: Final = -0.05
_HIGHEST_SHARE: Final = 1.5
_LARGEST_VALUE: Final = 1e18
DROP_REASONS: Final = ("not_finite", "out_of_range", "future")


@dataclass
class Joined:
    """One signal's series, by node."""

    by_node: dict[str, list[Series]] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    # What each refused series is called, and why it was refused.
    ambiguous: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Samples:
    nodes: IndexArray
    times: FloatArray
    values: FloatArray

    def where(self, keep: NDArray[np.bool_]) -> "Samples":
        return Samples(self.nodes[keep], self.times[keep], self.values[keep])


async def join(series: Sequence[Series], match: Callable[[Sequence[str]], Match]) -> Joined:
    joined = Joined()
    loose: dict[str, list[tuple[str, Series]]] = {}
    async for item in paced(series):
        if not len(item.times):
            continue
        nodes, loosely_as = match(item.names)
        if not nodes:
            joined.unmatched.append(item.names[0] if item.names else "(no node label)")
        elif len(nodes) > 1:
            joined.ambiguous[item.names[0]] = f"could be {' or '.join(nodes[:4])}"
        elif loosely_as:
            loose.setdefault(nodes[0], []).append((loosely_as, item))
        else:
            joined.by_node.setdefault(nodes[0], []).append(item)

    async for node, candidates in paced(loose.items()):
        hosts = sorted({host for host, _ in candidates})
        if node in joined.by_node:
            joined.unmatched += hosts
        elif len(hosts) > 1:
            joined.ambiguous[", ".join(hosts[:4])] = f"could each be {node}"
        else:
            joined.by_node[node] = [item for _, item in candidates]

    async for node, found in paced([pair for pair in joined.by_node.items() if len(pair[1]) > 1]):
        clusters = sorted({item.cluster for item in found} - {""})
        if len(clusters) > 1:
            joined.ambiguous[node] = f"is in the clusters {' and '.join(clusters[:4])}"
            del joined.by_node[node]
    return joined


async def flatten(by_node: Mapping[str, list[Series]], rows: Mapping[str, int], newest_allowed: float) -> Samples:
    """One stream for each node, however many series it has: replicas, or an exporter's old and new pod."""

    def rank(item: Series) -> tuple[float, float]:
        """Newest first, and of equals the busiest."""
        times, values = np.asarray(item.times), np.asarray(item.values)
        usable = np.flatnonzero(np.isfinite(values) & (times <= newest_allowed))
        return max(zip(times[usable], values[usable], strict=True), default=(-np.inf, 0.0))

    nodes, times, values = [], [], []
    async for node, found in paced(by_node.items()):
        lead, *others = found if len(found) == 1 else sorted(found, key=rank, reverse=True)
        nodes.append(rows[node])
        times.append(np.asarray(lead.times, np.float64))
        values.append(np.asarray(lead.values, np.float64))
        for other in others:
            earlier = np.asarray(other.times) < times[-1].min()
            times[-1] = np.append(np.asarray(other.times)[earlier], times[-1])
            values[-1] = np.append(np.asarray(other.values)[earlier], values[-1])
    counts = np.fromiter(map(len, times), np.intp)
    return Samples(
        np.repeat(np.array(nodes, np.intp), counts), np.concatenate([[], *times]), np.concatenate([[], *values])
    )


@dataclass(frozen=True)
class Cleaned:
    good: Samples
    dropped: dict[str, Samples]
    # Most values lie outside 0-1, so the unit is wrong and even those inside mean nothing.
    wrong_unit: bool


def clean(samples: Samples, *, share: bool, newest_allowed: float) -> Cleaned:
    values = samples.values
    finite = np.isfinite(values) & np.isfinite(samples.times)
    future = finite & (samples.times > newest_allowed)
    low, high = (_LOWEST_SHARE, _HIGHEST_SHARE) if share else (-_LARGEST_VALUE, _LARGEST_VALUE)
    outside = finite & ~future & ((values < low) | (values > high))
    good = finite & ~future & ~outside
    # Counted by node, so that one node with a run of bad samples is not taken for a wrong unit.
    wrong_unit = share and len(np.unique(samples.nodes[outside])) > len(np.unique(samples.nodes[good]))
    if wrong_unit:
        outside, good = outside | good, np.zeros_like(good)
    kept = samples.where(good)
    if share:
        kept = Samples(kept.nodes, kept.times, kept.values.clip(0, 1))
    masks = (~finite, outside, future)
    return Cleaned(kept, {why: samples.where(mask) for why, mask in zip(DROP_REASONS, masks, strict=True)}, wrong_unit)
