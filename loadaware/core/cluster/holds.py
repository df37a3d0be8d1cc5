"""Load that is on its way to a node, or has left it, but that the metrics do not show yet."""

import math
from typing import Final, NamedTuple

import msgspec
import numpy as np

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.core.cluster.load import RESOURCES, SPANS, Load
from loadaware.core.cluster.rows import BLANK_ROW, Rows, Table
from loadaware.core.cluster.startup import Startup

# After the spans comes the part of an estimate that exceeds the pod's request, for nodes that are scored from requests.
BEYOND_REQUEST: Final = len(SPANS)
# A pod whose containers do not run after this many seconds is stuck, and its start-up no longer counts.
_PULL_PATIENCE: Final = 600.0


class Estimate(NamedTuple):
    """What a pod is expected to use, in millicores and bytes, and where that figure came from."""

    cpu: float
    memory: float
    source: str
    # What it will use at first, if that is more.
    startup: Startup | None = None

    @property
    def cpu_at_start(self) -> float:
        """A guessed start-up does not count."""
        return self.startup.cpu if self.startup and self.startup.source != "guess" else self.cpu


class Relief(msgspec.Struct, frozen=True, gc=False):
    """A pod that has left, or is being evicted, and that the metrics still show. Its hold is negative."""

    uid: str


class Surplus(msgspec.Struct, frozen=True, gc=False):
    """What an evicted pod was measured to use beyond the estimate of its replacement, which has this UID."""

    uid: str


class ExpectedPod(msgspec.Struct, frozen=True, gc=False):
    """A DaemonSet's pod that a new node is about to get."""

    # "namespace/DaemonSet/name"
    workload: str
    node: str


# Whose load a hold stands for. A string is the UID of a pod that is placed on the node.
HoldKey = str | Relief | Surplus | ExpectedPod


class Hold(msgspec.Struct, gc=False):
    """Its figures are in arrays, at `slot`, so that all holds can fade in one step."""

    slot: int
    row: int
    estimate: Estimate
    # When we picked the node. A kubelet whose clock is behind ours must not make the pod seem older than that.
    decided_at: float = -math.inf


def unseen_share(age: FloatArray, smoothing: FloatArray, span: FloatArray) -> FloatArray:
    """How much of a step in load, `age` seconds before the newest sample, a mean over `span` does not show.

    The source turns the step into a ramp that lasts `smoothing`, and the window averages that ramp.
    """
    smoothing, span = np.maximum(smoothing, 1e-3), np.maximum(span, 1e-3)
    age = np.clip(age, 0.0, smoothing + span + 1)

    def area_under_ramp(until: FloatArray) -> FloatArray:
        rising = np.clip(until, 0.0, smoothing)
        return rising * rising / (2 * smoothing) + np.maximum(until - smoothing, 0.0)

    seen = (area_under_ramp(age) - area_under_ramp(age - span)) / span
    return np.where(seen > 1 - 1e-6, 0.0, 1 - seen)


class Holds:
    def __init__(self, rows: Rows, load: Load) -> None:
        self.by_key: dict[HoldKey, Hold] = {}
        self._key_at: dict[int, HoldKey] = {}
        self.total = rows.column((len(RESOURCES), len(SPANS) + 1))
        # By row: millicores that starting pods may burn, going by their limits and probes. Too weak a reason to call
        # a node overloaded, so it is not in `total`.
        self.guessed = rows.column()
        self._slots = Table()
        self._row = self._slots.column(dtype=np.intp)
        self._since = self._slots.column()
        # By resource and span: the hold in full, and the part of it that counts now.
        self._full = self._slots.column(self.total.values.shape[1:])
        self._counted = self._slots.column(self.total.values.shape[1:])
        # For load that has left: when it had come.
        self._came_at = self._slots.column(fill=-np.inf)
        # For a pod that is starting: the part of `_full`'s CPU that is due to that, or else the guess, in full and as
        # it counts now; how long it lasts; and when it is given up if the pod's containers never run.
        self._burst = self._slots.column((len(SPANS) + 1,))
        self._guess = self._slots.column((2,))
        self._burst_seconds = self._slots.column()
        self._burst_deadline = self._slots.column(fill=np.inf)
        self._rows = rows
        self._load = load

    def __len__(self) -> int:
        return len(self.by_key)

    @property
    def lifetime(self) -> float:
        """Seconds after which a pod that runs is wholly in the longest window."""
        return SPANS[-1] + max(self._load.signals[name].smoothing for name in RESOURCES) + self._load.stale_after

    def add(
        self, key: HoldKey, row: int, estimate: Estimate, *, requests: tuple[float, float], since: float = math.inf
    ) -> None:
        """A negative estimate stands for load that has left. A hold counts in full until the next `fade`."""
        self.release(key)
        slot = self._slots.add_row()
        self.by_key[key], self._key_at[slot] = Hold(slot, row, estimate), key
        self._row.values[slot], self._since.values[slot] = row, since
        full = self._full.values[slot]
        full[0], full[1] = estimate.cpu, estimate.memory
        full[0, BEYOND_REQUEST] = max(estimate.cpu - requests[0], 0.0)
        full[1, BEYOND_REQUEST] = max(estimate.memory - requests[1], 0.0)
        if startup := estimate.startup:
            self._add_startup(slot, row, startup, estimate.cpu, requests[0])
        self._counted.values[slot] = full
        self.total.values[row] += full
        self._rows.touch(row)

    def add_departure(self, key: HoldKey, row: int, estimate: Estimate, came_at: float, now: float) -> None:
        """Take off as much of a pod that has left as the metrics show, which is only a part of a young one."""
        self.add(key, row, Estimate(-estimate.cpu, -estimate.memory, estimate.source), requests=(0.0, 0.0), since=now)
        if came_at > now - self.lifetime:
            slot = self.by_key[key].slot
            self._came_at.values[slot] = came_at
            unseen = self._full.values[slot] * self._weights(np.array([row]), np.array([came_at]), now)[0]
            self._counted.values[slot] -= unseen
            self.total.values[row] -= unseen

    def since(self, hold: Hold) -> float:
        """When the load began to exist; infinite until the pod's containers run."""
        return float(self._since.values[hold.slot])

    def counted(self, hold: Hold) -> FloatArray:
        """By resource and span."""
        amounts: FloatArray = self._counted.values[hold.slot]
        return amounts

    def in_full(self, hold: Hold) -> FloatArray:
        """By resource: the estimate, or a known start-up while it lasts."""
        return self._full.values[hold.slot, :, 0]

    def guess(self, hold: Hold) -> float:
        """Its part of `guessed`."""
        return float(self._guess.values[hold.slot, 1])

    def start(self, hold: Hold, since: float) -> None:
        self._since.values[hold.slot] = min(self.since(hold), max(since, hold.decided_at))

    def release(self, key: HoldKey) -> None:
        hold = self.by_key.pop(key, None)
        if hold is not None:
            self.total.values[hold.row] -= self.counted(hold)
            self.guessed.values[hold.row] -= self.guess(hold)
            self._slots.free(hold.slot)
            del self._key_at[hold.slot]
            self._rows.touch(hold.row)

    def release_row(self, row: int) -> None:
        self._release_slots(np.flatnonzero(self._row.values == row))

    def fade(self, now: float) -> None:
        """Count of each hold only what the current snapshot does not show, and drop those that it shows in full."""
        self._end_startups(now)
        started = np.flatnonzero((self._row.values != BLANK_ROW) & np.isfinite(self._since.values))
        if len(started):
            rows, came_at = self._row.values[started], self._came_at.values[started]
            weights = self._weights(rows, self._since.values[started], now)
            self._counted.values[started] = self._full.values[started] * weights
            self._guess.values[started, 1] = self._guess.values[started, 0] * weights[:, 0, 0]
            if (young := np.isfinite(came_at)).any():
                never_seen = self._weights(rows[young], came_at[young], now)
                self._counted.values[started[young]] -= self._full.values[started[young]] * never_seen
            # The longest window is the last to take a pod in.
            self._release_slots(started[weights[:, :, BEYOND_REQUEST].sum(axis=1) == 0])
        # Summed anew, so that rounding errors do not pile up.
        total = self.total.values
        for resource, span in np.ndindex(total.shape[1:]):
            total[:, resource, span] = np.bincount(
                self._row.values, self._counted.values[:, resource, span], len(total)
            )
        self.guessed.values[:] = np.bincount(self._row.values, self._guess.values[:, 1], len(total))

    def _add_startup(self, slot: int, row: int, startup: Startup, settled: float, request: float) -> None:
        self._burst_seconds.values[slot] = startup.seconds
        if startup.source == "guess":
            self._guess.values[slot] = startup.cpu - settled
            self.guessed.values[row] += startup.cpu - settled
        else:
            burst = self._burst.values[slot]
            burst[:] = startup.cpu - settled
            burst[BEYOND_REQUEST] = max(startup.cpu - max(settled, request), 0.0)
            self._full.values[slot, 0] += burst

    def _end_startups(self, now: float) -> None:
        """A start-up's tail in the metrics is not taken off, since the pod may not have burned this time."""
        starting = np.flatnonzero(self._burst_seconds.values)
        seconds, since = self._burst_seconds.values[starting], self._since.values[starting]
        deadline = np.minimum(self._burst_deadline.values[starting], now + _PULL_PATIENCE + seconds)
        self._burst_deadline.values[starting] = deadline
        over = starting[now >= np.where(np.isfinite(since), since + seconds, deadline)]
        self._full.values[over, 0] -= self._burst.values[over]
        self._counted.values[over] = self._full.values[over]
        self._burst.values[over] = self._guess.values[over] = self._burst_seconds.values[over] = 0

    def _release_slots(self, slots: IntArray) -> None:
        for slot in slots.tolist():
            self.release(self._key_at[slot])

    def _weights(self, rows: IntArray, since: FloatArray, now: float) -> FloatArray:
        signals = [self._load.signals[name] for name in RESOURCES]
        sampled_at = np.stack([signal.sampled_at.values[rows] for signal in signals], axis=1)
        # A node without fresh data is scored from requests, so its holds may go by the clock.
        sampled_at = np.maximum(sampled_at, now - self._load.stale_after)
        age = sampled_at - since[:, None]
        smoothing = np.array([signal.smoothing for signal in signals])
        # A new node's windows reach back only to its creation, so they take a pod in sooner.
        node_age = np.maximum(sampled_at - self._load.created_at.values[rows, None], 0.0)
        spans = np.minimum(np.array([*SPANS, SPANS[-1]], dtype=float), node_age[:, :, None])
        spans[:, :, BEYOND_REQUEST] = SPANS[-1]
        return unseen_share(age[:, :, None], smoothing[:, None], spans)
