"""Reuses per-node results between the replicas of a burst.

In a large cluster the scheduler offers each pod a different tenth of the nodes. One pass over all nodes serves many
replicas, and only the few nodes that have gained or lost a pod since need computing again.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from loadaware.core.cluster.view import Nodes

# A pass over all nodes pays only for a run of like pods.
_REPEATS_BEFORE_KEEPING: Final = 3
# Bounds how late a result can show what changes without touching a row: samples going stale, history being learned.
_LIFETIME: Final = 2.0
# When more workloads than this take turns, each finds too many rows changed since its last turn to gain anything.
_MOST_KEYS: Final = 4
_FEWEST_ROWS: Final = 400


@dataclass(slots=True)
class _Entry:
    # What all results depend on: the metrics, and which nodes there are.
    basis: tuple[int, int, int]
    began_at: float
    repeats: int = 0
    values: NDArray[Any] | None = None
    # The count of changes to rows that `values` has taken in.
    changes: int = 0


class Memo:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()

    def get(self, key: Hashable, nodes: Nodes, compute: Callable[[Nodes], NDArray[Any]]) -> NDArray[Any]:
        """`compute(nodes)`, whose last axis is over the nodes.

        Each node's result must depend on that node alone, and `key` must hold all that matters of the pod.
        """
        cluster, rows = nodes.cluster, nodes.cluster.rows
        count = len(rows.names)
        if count < max(_FEWEST_ROWS, 2 * len(nodes)):
            return compute(nodes)
        entry = self._entry(key, (cluster.load.version, cluster.node_version, count), nodes.now)
        if entry.repeats <= _REPEATS_BEFORE_KEEPING:
            return compute(nodes)
        if entry.values is None:
            entry.values, entry.changes = (
                compute(Nodes(cluster, np.arange(count), nodes.now, nodes.incoming)),
                rows.changes,
            )
        elif np.count_nonzero(nodes.take(rows.changed_at) > entry.changes):
            changed = np.flatnonzero(rows.changed_at.values > entry.changes)
            entry.values[..., changed] = compute(Nodes(cluster, changed, nodes.now, nodes.incoming))
            entry.changes = rows.changes
        # No row is out of range, and a check of that for each value would double the time.
        return entry.values.take(nodes.rows, axis=-1, mode="wrap")

    def _entry(self, key: Hashable, basis: tuple[int, int, int], now: float) -> _Entry:
        entry = self._entries.get(key)
        if entry is None or entry.basis != basis or not 0 <= now - entry.began_at < _LIFETIME:
            entry = self._entries[key] = _Entry(basis, now)
            if len(self._entries) > _MOST_KEYS:
                self._entries.popitem(last=False)
        entry.repeats += 1
        return entry
