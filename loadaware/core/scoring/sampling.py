"""`percentageOfClustersToScore`: score only some of the candidates, starting where the last search stopped."""

from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray

_FEWEST: Final = 100


class Sampler:
    def __init__(self) -> None:
        self._start = 0

    def sample(self, feasible: BoolArray, percentage: int) -> BoolArray:
        """The first feasible candidates from the rotating start, as many as the percentage asks for."""
        count = len(feasible)
        if count <= _FEWEST or percentage >= 100:
            return feasible
        # A percentage of 0 is adaptive: the more candidates there are, the smaller the share.
        size = max(_FEWEST, count * (percentage or max(5, 50 - count // 125)) // 100)
        order = np.roll(np.arange(count), -self._start)
        found = order[feasible[order]]
        if len(found) < size:
            return feasible
        self._start = int(found[size - 1]) + 1
        chosen = np.zeros(count, bool)
        chosen[found[:size]] = True
        return chosen
