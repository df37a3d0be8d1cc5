"""What "hot" means. Everything that judges a node by its load asks here.

    hot = use / allocatable > threshold

Allocatable is what pods can have, and what `kubectl top` divides by. Sources report shares of capacity, which is
larger: on a small managed node, 86% of the memory capacity is more than all that is allocatable.
"""

from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray
from loadaware.core.cluster.rows import Rows
from watcher.snapshot import CPU, MEMORY

# Past 80% of CPU, requests begin to queue. Memory moves more slowly, so it can run closer to full.
DEFAULT_THRESHOLDS: Final = {CPU: 0.8, MEMORY: 0.85}
# A flagged node stays flagged until its use is this far below the threshold, so that the flag does not flap.
HYSTERESIS: Final = 0.05
# From this share of allocatable CPU on, a node's pods get less than they want. Samples are means, so few show 100%.
SATURATED: Final = 0.97
# The same for history, as a share of capacity: the past has only that, and the nodes of those days may be gone.
STARVING: Final = 0.95
# Samples are stored with about seven digits, so one that equals a threshold may read as just above it.
_ROUNDING: Final = 1e-6


def above(use: FloatArray, threshold: FloatArray | float) -> BoolArray:
    """Both are shares of allocatable. A node exactly at its threshold is not hot, nor is one whose use is NaN."""
    return use > threshold + _ROUNDING


class Thresholds:
    """Each node's threshold for CPU and for memory: the defaults, until a NodeScore says otherwise."""

    def __init__(self, rows: Rows) -> None:
        self.columns = {resource: rows.column(fill=threshold) for resource, threshold in DEFAULT_THRESHOLDS.items()}
        self._rows = rows

    def set(self, resource: str, by_row: FloatArray) -> None:
        """NaN stands for the default."""
        column = self.columns[resource]
        before, column.values = column.values, np.nan_to_num(by_row, nan=column.fill)
        # Scores that were kept for these nodes are now out of date.
        for row in np.flatnonzero(before != column.values).tolist():
            self._rows.touch(row)
