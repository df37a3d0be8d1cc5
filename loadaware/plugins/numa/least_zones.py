"""The strategy LeastNUMANodes: as few zones as possible, as close together as possible."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.core.cluster.demand import Amounts
from loadaware.plugins.numa.zones import Zones

# The search is exponential in the number of zones. This allows every set of up to 13, and any 4 of 16.
MOST_SETS: Final = 2000
# Nodes times sets in one step, which bounds the memory that the search takes.
_MOST_CELLS: Final = 2**18


class Span(NamedTuple):
    # The most zones that any of the requests needs; infinite if one fits nowhere, 0 if none concerns the zones.
    zones: FloatArray
    # Whether each request got zones as close together as any that the node has.
    closest: BoolArray


def least_zones_scores(zones: Zones, requests: Sequence[Amounts]) -> FloatArray:
    needed, closest = span(zones, requests)
    unit = 100 // zones.take(zones.table.most_zones)
    scores = 100 - np.where(needed < np.inf, needed, 0) * unit + closest * (unit // 2)
    return np.where(needed < np.inf, np.clip(scores, 0, 100), 0.0)


def span(zones: Zones, requests: Sequence[Amounts]) -> Span:
    result = Span(np.zeros(len(zones)), np.ones(len(zones), bool))
    counts = zones.take(zones.table.count)
    for count in np.unique(counts[counts > 0]).tolist():
        alike = zones.subset(counts == count)
        available = alike.available({resource for amounts in requests for resource in amounts})
        available = {resource: free[:count] for resource, free in available.items()}
        costs = alike.take(alike.table.costs)[:, :count, :count]
        spans = [_take_zones(available, costs, amounts) for amounts in requests]
        result.zones[counts == count] = np.max([taken.zones for taken in spans], axis=0)
        result.closest[counts == count] = np.all([taken.closest for taken in spans], axis=0)
    return result


def _take_zones(available: Mapping[str, FloatArray], costs: NDArray[np.uint8], amounts: Amounts) -> Span:
    """Choose zones for one request on nodes with equally many, and take the request out of `available`."""
    node_count, zone_count, _ = costs.shape
    wanted = np.array(list(amounts.values()))[:, None, None]
    # By resource, zone and node. A zone can be chosen only if it lists every resource.
    free = np.array([available[resource] for resource in amounts])
    unlisted = np.isnan(free)
    usable = ~unlisted.any(axis=0)
    free = np.where(usable, free, 0.0)

    needed = np.where(unlisted.all(axis=(0, 1)), 0.0, np.inf)
    closest, chosen = np.ones(node_count, bool), np.zeros((zone_count, node_count))
    searching = (needed > 0) & (free.sum(axis=1, keepdims=True) >= wanted).all(axis=(0, 1))
    for size in range(1, zone_count + 1):
        if not searching.any() or math.comb(zone_count, size) > MOST_SETS:
            break
        members, pairs = _sets(zone_count, size)
        left, step = np.flatnonzero(searching), _MOST_CELLS // len(members)
        for block in np.split(left, range(step, len(left), step)):
            fitting = (members @ free.take(block, axis=2) >= wanted).all(axis=0)
            fitting &= members @ usable.take(block, axis=1) == size
            found = fitting.any(axis=0)
            nodes = block[found]
            distance = pairs @ costs[nodes].reshape(len(nodes), zone_count**2).T
            fitting_distance = np.where(fitting.compress(found, axis=1), distance, np.inf)
            needed[nodes], searching[nodes] = size, False
            closest[nodes] = fitting_distance.min(axis=0) == distance.min(axis=0)
            chosen[:, nodes] = members[fitting_distance.argmin(axis=0)].T

    offered = free * chosen
    taken = np.clip(wanted - (offered.cumsum(axis=1) - offered), 0, offered)
    for resource, amount in zip(amounts, taken, strict=True):
        available[resource][:] -= amount
    return Span(needed, closest)


@lru_cache(maxsize=32)
def _sets(zone_count: int, size: int) -> tuple[FloatArray, FloatArray]:
    """For each set of `size` zones, in order: which zones it has, and which ordered pairs of zones."""
    members = np.eye(zone_count)[np.array(list(combinations(range(zone_count), size)))].sum(axis=1)
    return members, (members[:, :, None] * members[:, None, :]).reshape(len(members), -1)
