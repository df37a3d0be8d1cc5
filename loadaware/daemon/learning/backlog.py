"""What is still to be read of the past, newest first: the lookback after a first start, and later any gap."""

import math
from collections import deque
from typing import Final, NamedTuple

from loadaware.core.history.checkpoint import Progress, Subject
from loadaware.core.history.owners import Census
from loadaware.core.history.settings import HistorySettings
from loadaware.usage import startups
from loadaware.usage.pieces import MOST_POD_SAMPLES, Piece, plan_pieces

# The newest hours are read in full, since the recent mean and eviction's view of bursts come from them.
_FINE_STEP: Final = 300
_FINE_SECONDS: Final = 7200
# The rest is read at every fifth of those steps. Five shares no factor with an hour's twelve, so over time the samples
# fall on every part of the hour, and hourly work is neither always seen nor always missed.
_COARSE_STEP: Final = 5 * _FINE_STEP
# Decoding a larger reply would keep the scheduler waiting.
_MOST_POINTS: Final = 60_000


class Read(NamedTuple):
    subject: Subject
    piece: Piece


class Backlog:
    def __init__(self, settings: HistorySettings) -> None:
        self.reads: deque[Read] = deque()
        self._settings = settings
        # Its `unread` are the spans that have not been cut into reads yet.
        self._progress = Progress()
        self._longest = 1

    @property
    def done(self) -> float:
        """As a share."""
        if self._progress.unread or not self._progress.read_until:
            return 0.0
        return max(1 - len(self.reads) / self._longest, 0)

    def progress(self) -> Progress:
        unread = dict(self._progress.unread)
        for subject, piece in self.reads:
            start, end = unread.get(subject, (math.inf, 0.0))
            unread[subject] = (min(start, piece.times[0] - piece.step / 2), max(end, piece.times[-1]))
        return Progress(self._progress.read_until, unread)

    def resume(self, progress: Progress) -> None:
        """Go on from where another replica was, unless we are further."""
        if progress.read_until >= self._progress.read_until:
            self._progress = progress
            self.reads.clear()

    def extend_to(self, now: float, census: Census) -> None:
        """Call when the present has been read."""
        last, self._progress = self._progress, Progress(now)
        fine, coarse = (max(math.ceil(self._settings.interval), step) for step in (_FINE_STEP, _COARSE_STEP))
        pods_a_series = max(census.pods_in.total() / (len(census.examples) + len(census.members) + 1), 1)
        most = min(MOST_POD_SAMPLES, int(_MOST_POINTS * pods_a_series))

        def plan(subject: Subject, after: float, until: float, step: int) -> list[Read]:
            first, final = int(max(after, now - self._settings.lookback) // step), int(min(until, now) // step)
            pieces = plan_pieces(census.pods_in, final * step, final - first, step, most)
            return [Read(subject, piece) for piece in pieces]

        # The present was read at both ends of the gap, so samples next to those are left out.
        gap, use = (last.read_until + fine / 2, now - fine / 2), list[Read]()
        for after, until in filter(None, (gap, last.unread.get("use"))):
            # The fine steps go back to a coarse one, or a Job that ran between the two would be missed.
            last_coarse = min(until, now - _FINE_SECONDS) // coarse * coarse
            use += plan("use", max(after, last_coarse), until, fine)
            use += plan("use", after, last_coarse, coarse)
        self.reads.extendleft(reversed(use))
        # Last, or a source that refuses their query would never be asked for the rest.
        for after, until in filter(None, ((last.read_until, now), last.unread.get("startups"))):
            self.reads.extend(plan("startups", after, until, startups.STEP))
        if use:
            self._longest = len(self.reads)

    def retry(self, read: Read) -> None:
        """It may have been too much to ask. The halves wait behind the pieces that have not been tried."""
        self.reads.extend(Read(read.subject, half) for half in read.piece.halves())
