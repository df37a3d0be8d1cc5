"""One pool's load over time: its peaks, and what yesterday says of the hours to come.

forecast(t) = yesterday(t) - how far the load has lately stayed below yesterday's
"""

from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.history.periods import PERIOD, PERIODS_A_DAY
from loadaware.core.history.settings import DAY

_STEP: Final = 300


class Outlook:
    """Loads are by resource, and as of the last call to `record`."""

    def __init__(self, lately: float) -> None:
        """Today is compared with yesterday over the last `lately` seconds."""
        self._lately, self._now = lately, 0.0
        # The highest load in each short span of time, and when the span began.
        self._times, self._peaks = np.empty(0), np.empty((0, len(RESOURCES)))
        self._shape = np.zeros((len(RESOURCES), PERIODS_A_DAY))

    def record(self, now: float, load: FloatArray, shape: FloatArray) -> None:
        """`shape` is the workloads' use in each period of the day. It stands in for yesterday after a restart."""
        self._now, self._shape = now, shape
        # What lies in the future is from before the clock was set back.
        kept = (self._times <= now) & (self._times >= now - DAY - self._lately - _STEP)
        self._times, self._peaks = self._times[kept], self._peaks[kept]
        if len(self._times) and now - self._times[-1] < min(_STEP, self._lately / 10):
            self._peaks[-1] = np.maximum(self._peaks[-1], load)
        else:
            self._times, self._peaks = np.append(self._times, now), np.vstack([self._peaks, load])

    def peak(self, seconds: float) -> FloatArray:
        """The highest load in the last so many seconds. For those before a restart, the workloads' history answers."""
        since = self._now - seconds
        unseen = np.arange(max(since, self._now - DAY), self._times[0] - PERIOD, _STEP)
        peak: FloatArray = np.vstack([self._peaks[self._times >= since], self._usual_at(unseen)]).max(axis=0)
        return peak

    def forecast(self, seconds: float) -> FloatArray:
        """The highest load in the next so many seconds."""
        lately = self._times >= self._now - self._lately
        # A busier day adds nothing. If load was new yesterday, its arrival would be expected again, on top of itself.
        quieter = np.maximum((self._yesterday(self._times[lately]) - self._peaks[lately]).mean(axis=0), 0)
        peak: FloatArray = self._yesterday(self._now + np.arange(0, seconds + 1, _STEP)).max(axis=0) - quieter
        return peak

    def _yesterday(self, times: FloatArray) -> FloatArray:
        """The load a day before these times. The pool's own record is finer, and knows how many pods there were."""
        if self._times[0] > self._now - DAY:
            return self._usual_at(times)
        return np.stack([np.interp(times - DAY, self._times, peaks) for peaks in self._peaks.T], axis=1)

    def _usual_at(self, times: FloatArray) -> FloatArray:
        return self._shape.T[(times // PERIOD).astype(np.intp) % PERIODS_A_DAY]
