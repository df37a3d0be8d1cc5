"""What one pod of each workload has used, in two-hour periods. Its size is fixed, and samples may come in any order."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.history.owners import without_kind
from loadaware.core.history.settings import DAY, HistorySettings

Float32Array = NDArray[np.float32]

PERIOD: Final = 7200
PERIODS_A_DAY: Final = DAY // PERIOD
# The last axis of a summary: use by time of day, then these.
SHAPE: Final = slice(PERIODS_A_DAY)
# PERSISTENCE is the correlation of one sample with the next: 0 if bursts pass at once, and near 1 if they last.
LEVEL, RECENT, MEAN, VARIANCE, PEAK, PERSISTENCE, SAMPLES = range(PERIODS_A_DAY, PERIODS_A_DAY + 7)
# Stands for any workload that we have not heard of: it has no samples.
BLANK_SLOT: Final = 0

# No node has this many millicores or bytes, and the square of much more would overflow.
LARGEST_AMOUNT: Final = 1e15

# A workload that has had no sample for this long, or for two intervals, is taken not to run. Six missed samples
# at the default interval are more than a restart of ours or of the source takes.
_SILENCE: Final = 1800.0
# RECENT is a mean in which a sample's weight falls by a factor of e in this time. Tuned with forecast.py.
_RECENT_SECONDS: Final = 1800.0


class Rows(NamedTuple):
    """All that is kept of some workloads."""

    # Each period's start over PERIOD, oldest first.
    periods: IntArray
    # Count, sum, sum of squares, peak and sum of squared changes: each by period, workload and resource.
    statistics: Float32Array
    # The times of the first and the newest sample, the newest sample, and the recent sum and its weight: each by
    # workload and resource.
    present: FloatArray


class Periods:
    """Each name has a slot. Zeroed arrays take memory only as slots are used."""

    def __init__(self, settings: HistorySettings) -> None:
        self.slot_of: dict[str, int] = {}
        # Slots from here on have never been used.
        self.end = BLANK_SLOT + 1
        self.refused = 0
        self._settings = settings
        self._silence = max(_SILENCE, 2 * settings.interval)
        self._free: list[int] = []

        cells, slots = math.ceil(settings.lookback / PERIOD) + 1, (settings.max_workloads + 1, len(RESOURCES))
        # A ring: which period each cell holds. The arrays are laid out as in `Rows`.
        self._period = np.full(cells, -(2**40))
        self._statistics = np.zeros((5, cells, *slots), np.float32)
        self._first_at, self._latest_at = np.zeros((2, *slots))
        self._latest = np.zeros(slots, np.float32)
        # A weighted sum and its weight, as of the newest sample.
        self._recent = np.zeros((2, *slots), np.float32)
        self._present: list[NDArray[Any]] = [self._first_at, self._latest_at, self._latest, *self._recent]
        # The sample that came last. The past is read newest first, so it may be a neighbour on either side.
        self._previous = np.zeros(slots, np.float32)
        self._previous_at = np.zeros(slots)
        self.summaries = np.zeros((*slots, SAMPLES + 1), np.float32)

    def find(self, workload: str) -> int:
        return self.slot_of.get(workload) or self.slot_of.get(without_kind(workload), BLANK_SLOT)

    def levels(self, names: Sequence[str], statistic: int = LEVEL) -> Float32Array:
        """By name and resource; NaN without a sample."""
        summaries = self.summaries[[self.find(name) for name in names]]
        return np.where(summaries[..., SAMPLES] > 0, summaries[..., statistic], np.nan)

    def seconds_known(self, slot: int) -> float:
        """The time that the slot's samples cover. A nightly Job has minutes, however many nights it has run."""
        covered = self.summaries[slot, :, SAMPLES] * self._settings.interval
        # Samples are closer together than the interval just after a first start.
        span = np.minimum(self._latest_at[slot] - self._first_at[slot], self._settings.lookback)
        return float(np.minimum(covered, span).max())

    def add(self, time: float, workloads: Sequence[str], use: FloatArray, weight: float = 1) -> None:
        """One sample for each of some distinct workloads. `use` is by workload and resource; NaN is no sample.

        The past is read in steps of several intervals, and `weight` says for how many each sample then stands.
        """
        slots = self._slots_for(workloads)
        which, resources = np.nonzero((use >= 0) & (use < LARGEST_AMOUNT) & (slots != BLANK_SLOT)[:, None])
        at, values = (slots[which], resources), use[which, resources]

        count, total, squares, peak, changes = self._statistics[:, self._cell(int(time // PERIOD))]
        count[at] += weight
        total[at] += weight * values
        squares[at] += weight * values * values
        peak[at] = np.maximum(peak[at], values)
        # Samples that are far apart differ more, so bursts seem briefer than they are. Eviction then holds back.
        is_neighbour = np.abs(time - self._previous_at[at]) < 2 * weight * self._settings.interval
        changes[at] += weight * is_neighbour * np.square(values - self._previous[at])
        self._previous[at], self._previous_at[at] = values, time

        newest = time >= self._latest_at[at]
        faded = np.exp(-np.abs(time - self._latest_at[at]) / _RECENT_SECONDS)
        old, new = np.where(newest, faded, 1), weight * np.where(newest, 1, faded)
        for sums, added in zip(self._recent, (new * values, new), strict=True):
            sums[at] = old * sums[at] + added
        self._latest[at] = np.where(newest, values, self._latest[at])
        self._first_at[at] = np.where(self._latest_at[at] > 0, np.minimum(time, self._first_at[at]), time)
        self._latest_at[at] = np.maximum(time, self._latest_at[at])

    def export(self, names: Sequence[str], now: float) -> Rows:
        slots = [self.slot_of.get(name, BLANK_SLOT) for name in names]
        cells = np.flatnonzero(self._is_kept(self._period, now))
        cells = cells[np.argsort(self._period[cells])]
        present = np.stack([values[slots] for values in self._present])
        return Rows(self._period[cells], self._statistics[:, :, slots][:, cells], present)

    def merge(self, names: Sequence[str], rows: Rows, now: float) -> None:
        """Take in what another replica knew. Of each period the fuller record wins, so a repeat changes nothing."""
        kept = np.flatnonzero(self._is_kept(rows.periods, now))
        cells = np.array([self._cell(period) for period in rows.periods[kept].tolist()], np.intp)
        known = np.flatnonzero(rows.statistics[0, kept].any(axis=(0, 2)))
        slots = self._slots_for([names[index] for index in known.tolist()])
        known, slots = known[slots != BLANK_SLOT], slots[slots != BLANK_SLOT]

        ours, theirs = self._statistics[:, cells[:, None], slots], rows.statistics[:, kept[:, None], known]
        merged = np.where(theirs[0] > ours[0], theirs, ours)
        merged[3] = np.maximum(ours[3], theirs[3])
        self._statistics[:, cells[:, None], slots] = merged

        # At the same newest sample theirs wins too, since they may have read more of the past since.
        present = rows.present[:, known]
        newer = present[1] >= self._latest_at[slots]
        first_at = np.fmin(*(np.where(times > 0, times, np.nan) for times in (self._first_at[slots], present[0])))
        for values, incoming in zip(self._present, present, strict=True):
            values[slots] = np.where(newer, incoming, values[slots])
        self._first_at[slots] = np.nan_to_num(first_at)

    def summarize(self, slots: slice, now: float) -> None:
        """Bring these slots' `summaries` up to date."""
        age = int(now // PERIOD) - self._period
        kept = np.flatnonzero(self._is_kept(self._period, now))
        count, total, squares, peak, changes = self._statistics[:, kept, slots]
        samples = count.sum(0)
        mean = _ratio(total.sum(0), samples, 0.0)
        variance = np.maximum(_ratio(squares.sum(0), samples, 0.0) - mean * mean, 0)
        spread = 2 * variance * samples
        persistence = 1 - np.minimum(_ratio(changes.sum(0), spread, 0.0), 1)

        # The period under way counts together with the same one of yesterday.
        today = age[kept] <= PERIODS_A_DAY
        by_time = (np.arange(PERIODS_A_DAY)[:, None] == self._period[kept] % PERIODS_A_DAY) & today
        shape_count, shape_total = (np.einsum("tc,csr->tsr", by_time, sums) for sums in (count, total))
        day_mean = _ratio(shape_total.sum(0), shape_count.sum(0), mean)
        shape = _ratio(shape_total, shape_count, day_mean)

        running = now - self._latest_at[slots] <= self._silence
        level = np.where(running, self._latest[slots], shape[int(now // PERIOD) % PERIODS_A_DAY])
        recent_total, recent_weight = self._recent[:, slots]
        recent = np.where(running, _ratio(recent_total, recent_weight, level), level)
        figures = [level, recent, day_mean, variance, peak.max(0, initial=0), persistence, samples]
        self.summaries[slots] = np.stack([*shape, *figures], axis=-1)

    def expire(self, now: float) -> None:
        """Forget workloads that have been silent for the whole lookback, and the most silent if slots run short."""
        used = np.fromiter(self.slot_of.values(), np.intp, len(self.slot_of))
        # No sample is newer than now. Otherwise new ones would not count after the clock was set back.
        latest_at = self._latest_at[: self.end]
        np.minimum(latest_at, now, out=latest_at)
        silent_for = now - latest_at[used].max(1)
        expired = silent_for > self._settings.lookback
        if (excess := len(used) - self._settings.max_workloads * 19 // 20) > 0:
            most_silent = np.argsort(-silent_for)[:excess]
            expired[most_silent] |= silent_for[most_silent] > self._silence
        self._release(list(compress(self.slot_of, expired.tolist())))

    def _is_kept(self, periods: IntArray, now: float) -> BoolArray:
        age = int(now // PERIOD) - periods
        return (age >= 0) & (age < len(self._period))

    def _cell(self, period: int) -> int:
        """The period's place in the ring, emptied if another period had it."""
        cell = period % len(self._period)
        if self._period[cell] != period:
            self._period[cell] = period
            self._statistics[:, cell, : self.end] = 0
        return cell

    def _slots_for(self, names: Sequence[str]) -> IntArray:
        return np.array([self.slot_of.get(name) or self._claim(name) for name in names], np.intp)

    def _claim(self, name: str) -> int:
        if without_kind(name) in self.slot_of:
            slot = self.slot_of.pop(without_kind(name))
        elif len(self.slot_of) >= self._settings.max_workloads:
            self.refused += 1
            return BLANK_SLOT
        elif self._free:
            slot = self._free.pop()
        else:
            slot, self.end = self.end, self.end + 1
        self.slot_of[name] = slot
        return slot

    def _release(self, names: list[str]) -> None:
        slots = [self.slot_of.pop(name) for name in names]
        self._free += slots
        self._statistics[:, :, slots] = self.summaries[slots] = self._previous_at[slots] = 0
        for values in self._present:
            values[slots] = 0


def _ratio(part: Float32Array, whole: Float32Array, otherwise: Float32Array | float) -> Float32Array:
    return np.where(whole > 0, part / np.maximum(whole, 1), otherwise)
