"""Keeps the age of a sample true when our clock steps, or differs from the source's."""

import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Final

# Clocks that agree this closely count as the same.
TOLERANCE: Final = 5.0


def http_date(header: str) -> float | None:
    try:
        return parsedate_to_datetime(header).timestamp()
    except (ValueError, OverflowError):
        return None


class SourceClock:
    """`offset` is our time less the source's."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.offset = 0.0
        self._clock = clock
        self._mark = (clock(), time.monotonic())
        self._known = False
        self._doubted: tuple[float, float] | None = None

    def step_back(self) -> float:
        """How far our clock was set back since the last call, as a negative number, else 0.

        A step forward needs no care: it makes samples look older, until the next ones arrive.
        """
        before, self._mark = self._mark, (self._clock(), time.monotonic())
        step = (self._mark[0] - before[0]) - (self._mark[1] - before[1])
        if step > -TOLERANCE:
            return 0.0
        self.offset += step
        return step

    def agrees(self, source_time: float, sent: float, received: float) -> bool:
        """Take in the time that a reply says it was made, and say whether the reply can be trusted.

        A sudden change may be a cached or misdated reply. It is believed once a later reply bears it out.
        """
        # The true offset lies between these. The source's time may be cut to whole seconds.
        low, high = sent - source_time - 1, received - source_time

        def fits(offset: float) -> bool:
            return low - TOLERANCE <= offset <= high + TOLERANCE

        if self._known and not fits(self.offset):
            doubted, self._doubted = self._doubted, (low, source_time)
            if doubted is None or source_time <= doubted[1] or not fits(doubted[0]):
                return False
        if not low <= self.offset <= high:
            # The end that makes samples look older.
            self.offset = low
        self._known, self._doubted = True, None
        return True
