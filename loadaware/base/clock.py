"""Clock skew: what a server's clock reads, worked out from the dates on its replies."""

from email.utils import parsedate_to_datetime
from typing import Final

# Clocks that agree this closely count as the same.
TOLERANCE: Final = 5.0


def http_date(header: str) -> float | None:
    try:
        return parsedate_to_datetime(header).timestamp()
    except (ValueError, OverflowError):
        return None


class RemoteClock:
    def __init__(self) -> None:
        # Our time less the source's.
        self.offset = 0.0
        self._heard = False
        # Of a reply that was not believed: the offset that it stands for, and the time that it told.
        self._doubted: tuple[float, float] | None = None

    def agrees(self, source_time: float, sent: float, received: float) -> bool:
        """Take in the time that a reply says it was made, and say whether the reply can be trusted.

        A sudden change may be a cached or misdated reply. It is believed once a later reply bears it out.
        """
        # The true offset lies between these. The source's time may be cut to whole seconds.
        low, high = sent - source_time - 1, received - source_time

        def fits(offset: float) -> bool:
            return low - TOLERANCE <= offset <= high + TOLERANCE

        if self._heard and not fits(self.offset):
            doubted, self._doubted = self._doubted, (low, source_time)
            if doubted is None or source_time <= doubted[1] or not fits(doubted[0]):
                return False
        if not low <= self.offset <= high:
            # The end that makes samples look older.
            self.offset = low
        self._heard, self._doubted = True, None
        return True
