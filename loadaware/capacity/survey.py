"""What each node's pods account for.

A node's own metrics cannot tell load that deserves more nodes from load that does not: DaemonSets, expendable pods, a
pod that burns whatever CPU it gets, and a leak.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.placeholder import is_placeholder
from loadaware.core.cluster.view import Nodes
from loadaware.core.history import periods
from loadaware.core.history.model import History
from loadaware.core.history.periods import PERIODS_A_DAY
from loadaware.core.history.settings import DAY
from watcher.snapshot import CPU, MEMORY

# The last axis of a survey. Each is a sum over a node's pods, in which "workloads" are the pods that deserve nodes.
#   SHAPE: the workloads' use in each period of the day, of those with a day of history
#   PODS, UNKNOWN: how many they are, and how many of those have too little history to judge
#   REQUESTED, EXPECTED, VARIANCE: their requests, their use by their history, and its variance
#   CEILING: the most CPU that they are believed to want on a saturated node
#   DAEMON_REQUESTED, DAEMON_USE: of the DaemonSets' pods
#   BURNERS, UNDESERVING: pods above their ceiling; expendable pods and leaks
SHAPE: Final = slice(PERIODS_A_DAY)
PODS, UNKNOWN, REQUESTED, EXPECTED, VARIANCE, CEILING, DAEMON_REQUESTED, DAEMON_USE, BURNERS, UNDESERVING = range(
    PERIODS_A_DAY, PERIODS_A_DAY + 10
)

# cluster-autoscaler's --expendable-pods-priority-cutoff: it adds no node for a pod below this, and neither do we.
_EXPENDABLE_BELOW: Final = -10
# A pod that burns whatever it gets saturates any node, so there a pod counts for at most the largest of: this many
# times its request; two cores, or a quarter of a smaller node; and its limit, unless that is over half of the node.
# On the Google and Bitbrains traces, pods use less than that multiple for over 99% of the time.
_CEILING_TIMES_REQUEST: Final = 8
_CEILING_MILLICORES: Final = 2000
# With this many samples, half of a workload's bursts are taken to be known.
_SAMPLES_TO_KNOW: Final = 12
# Eviction answers a burst that lasts, but only room helps against one that is over by the next sample. So such variance
# counts this many times more. Tuned on the spiky case of benchmarks.replays.autoscaled.
_SPIKE_WEIGHT: Final = 9
# Memory leaks once it has set four new highs, five minutes or more apart, without half an hour's rest.
_LEAK_RISES: Final = 4
_RISE_SECONDS: Final = 300
_REST_SECONDS: Final = 1800
_RISE: Final = 1.002
# One step takes under a millisecond.
_PODS_A_STEP: Final = 120


class _Leaks:
    """By the history's slots. A leaking workload counts for the most memory that it has ever rested at."""

    def __init__(self, history: History) -> None:
        self._periods = history.periods
        self._rested, self._high, self._rose_at, self._rises = np.zeros((4, len(history.periods.summaries)))

    def follow(self, now: float) -> None:
        slots = slice(self._periods.end)
        summaries = self._periods.summaries[slots, RESOURCES.index(MEMORY)]
        level, is_known = summaries[:, periods.LEVEL], summaries[:, periods.SAMPLES] > 0
        rested, high, rose_at, rises = (
            column[slots] for column in (self._rested, self._high, self._rose_at, self._rises)
        )
        # After a restart, the history says where each workload has been.
        is_new = ~is_known | (high == 0)
        rested[is_new] = summaries[is_new, periods.SHAPE].max(axis=1)
        waited = np.abs(now - rose_at)
        rising = ~is_new & (level > _RISE * high) & (waited >= _RISE_SECONDS)
        resting = is_new | (~rising & (waited >= _REST_SECONDS))
        rises += rising
        rises[resting] = 0
        np.maximum(rested, level, out=rested, where=resting)
        high[rising | resting], rose_at[rising | resting] = level[rising | resting], now

    def most(self, slots: IntArray) -> FloatArray:
        return np.where(self._rises[slots] >= _LEAK_RISES, self._rested[slots], np.inf)


class Survey:
    """One serves all pools. A node is looked at again when its pods change, or the history has a new sample."""

    def __init__(self, history: History) -> None:
        self._history, self._cluster = history, history.cluster
        self._leaks = _Leaks(history)
        rows = history.cluster.rows
        self._sums = rows.column((len(RESOURCES), UNDESERVING + 1))
        self._changes_seen, self._surveyed_at = rows.column(dtype=np.int64, fill=-1), rows.column()

    def of(self, nodes: Nodes) -> FloatArray:
        """By node, resource, and the figures named above."""
        for _ in self._refresh(nodes, self._history.settings.interval, _PODS_A_STEP * 50):
            pass
        return nodes.take(self._sums)

    def prepare(self, nodes: Nodes) -> Iterator[None]:
        """The work of `of` in short steps, so that little is left for it. Pods may come and go between them."""
        return self._refresh(nodes, self._history.settings.interval * 0.75, _PODS_A_STEP)

    def _refresh(self, nodes: Nodes, most_age: float, pods_a_step: int) -> Iterator[None]:
        changed = nodes.take(self._cluster.rows.changed_at) != nodes.take(self._changes_seen)
        due = nodes.rows[changed | (np.abs(nodes.now - nodes.take(self._surveyed_at)) >= most_age)]
        if not len(due):
            return
        self._leaks.follow(nodes.now)
        step_of = np.cumsum(self._cluster.pod_count.values[due]) // pods_a_step
        for rows in np.split(due, np.flatnonzero(np.diff(step_of)) + 1):
            self._sums.values[rows] = self._sums_on(rows)
            self._changes_seen.values[rows] = self._cluster.rows.changed_at.values[rows]
            self._surveyed_at.values[rows] = nodes.now
            yield

    def _sums_on(self, rows: IntArray) -> FloatArray:
        cluster, history = self._cluster, self._history
        by_node = [
            [pod for pod in cluster.pods_on.get(row, {}).values() if not is_placeholder(pod)] for row in rows.tolist()
        ]
        pods = list(chain.from_iterable(by_node))
        on = np.repeat(np.arange(len(rows)), list(map(len, by_node)))
        slots = np.array([history.periods.find(history.key_of(pod)) for pod in pods], np.intp)
        is_daemon = np.array([pod.of_daemon_set for pod in pods], bool)[:, None]
        is_expendable = np.array([pod.priority < _EXPENDABLE_BELOW for pod in pods], bool)[:, None]
        request = np.array([[pod.demand.requests.get(name, 0.0) for pod in pods] for name in RESOURCES]).T
        cpu_limit = np.array([pod.demand.ceilings.get(CPU, 0.0) for pod in pods])
        past = history.periods.summaries[slots].astype(float)
        samples = past[..., periods.SAMPLES]
        level = np.where(samples > 0, past[..., periods.LEVEL], request)

        cores = cluster.allocatable[CPU].values[rows][on]
        ceiling = np.maximum.reduce(
            [
                _CEILING_TIMES_REQUEST * request[:, 0],
                np.minimum(_CEILING_MILLICORES, cores / 4),
                cpu_limit * (cpu_limit <= cores / 2),
            ]
        )
        most = np.stack([ceiling, np.maximum(self._leaks.most(slots), request[:, 1])], axis=1)
        exceeds, is_workload = level > most, ~is_daemon & ~is_expendable
        # A leak's past says nothing of tomorrow.
        leaks = exceeds & [False, True]
        has_day = (samples * history.settings.interval >= 0.9 * DAY) & ~leaks

        figures = np.zeros((*level.shape, UNDESERVING + 1))
        figures[..., SHAPE] = np.minimum(past[..., periods.SHAPE], most[..., None]) * has_day[..., None]
        figures[..., PODS], figures[..., UNKNOWN] = 1, _SAMPLES_TO_KNOW / (_SAMPLES_TO_KNOW + samples)
        figures[..., REQUESTED], figures[..., EXPECTED] = request, np.minimum(level, most)
        figures[..., VARIANCE] = np.minimum(past[..., periods.VARIANCE], np.square(most / 2)) * ~exceeds
        figures[..., VARIANCE] *= 1 + _SPIKE_WEIGHT * (1 - past[..., periods.PERSISTENCE])
        figures[:, 0, CEILING] = ceiling
        figures *= is_workload[..., None]
        figures[..., DAEMON_REQUESTED] = request * is_daemon
        figures[..., DAEMON_USE] = np.where(exceeds, request, level) * (is_daemon & ~is_expendable)
        figures[..., BURNERS], figures[..., UNDESERVING] = exceeds & ~leaks, is_expendable | leaks

        sums = np.zeros((len(rows), *figures.shape[1:]))
        if pods:
            occupied, first = np.unique(on, return_index=True)
            sums[occupied] = np.add.reduceat(figures, first)
        return sums
