"""Samples summed by row and step. They are nearly all of a recording's memory, so they are kept small."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.sim.replay.scenario import most_rows

Float32Array = NDArray[np.float32]


class Points(NamedTuple):
    """One entry for each sample of a reply."""

    series: IntArray
    pods: IntArray
    steps: IntArray
    values: FloatArray


class Table:
    """Has room for as many rows as a scenario may. The system gives memory only to those that are written."""

    def __init__(self, axis: str, steps: int) -> None:
        self.totals = np.zeros((most_rows(axis, steps), steps), np.float32)
        self.counts = np.zeros(self.totals.shape, np.uint16)

    def add(self, rows: IntArray, steps: IntArray, values: FloatArray) -> None:
        cells = rows * self.totals.shape[1] + steps
        np.add.at(self.totals.reshape(-1), cells, values.astype(np.float32))
        np.add.at(self.counts.reshape(-1), cells, np.uint16(1))

    def keep_highest(self, rows: IntArray, steps: IntArray, values: FloatArray) -> None:
        cells = rows * self.totals.shape[1] + steps
        np.maximum.at(self.totals.reshape(-1), cells, values.astype(np.float32))
        self.counts.reshape(-1)[cells] = 1

    def take_means(self, rows: list[int], steps: slice) -> Float32Array:
        """Ends the table, to free its memory. A step with no sample repeats the last that had one."""
        means = np.empty((len(rows), steps.stop - steps.start), np.float32)
        numbers = np.arange(means.shape[1])
        for mean, row in zip(means, rows, strict=True):
            counts = self.counts[row, steps]
            mean[:] = (self.totals[row, steps] / np.maximum(counts, 1))[np.maximum.accumulate(numbers * (counts > 0))]
        del self.totals, self.counts
        return means
