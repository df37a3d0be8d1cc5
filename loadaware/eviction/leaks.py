"""Tells a pod that leaks memory from one that is merely large, by watching pods on nodes that are filling up.

A pod leaks if it is above its request and at its highest yet, and if over some stretch of time that ends now it has
grown by `_NOTABLE` of its node, in each third of that stretch. So a step up, a sawtooth and a plateau are no leaks.
"""

from dataclasses import dataclass, field
from typing import Final, Literal

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import Cluster
from loadaware.eviction.settings import HOUR
from watcher.snapshot import MEMORY

# A share of the node's allocatable. A smaller pod, or less growth, is not what makes a node hot.
_NOTABLE: Final = 0.02
# Of even growth, each third of the time has 33%.
_LEAST_IN_A_THIRD: Final = 0.1
# The four ends of three thirds.
_FEWEST_SAMPLES: Final = 4
# Beyond this, older samples are thinned out, so that both a leak of minutes and one of days can be seen.
_MOST_SAMPLES: Final = 48
# Memory is freed and taken again all the time, so a pod this close to its highest counts as being there.
_NEAR_PEAK: Final = 0.98


@dataclass(frozen=True)
class Growth:
    # `unclear` is for a pod that has too few samples, or grows but has not grown by much yet.
    kind: Literal["steady", "unclear", "leak"] = "steady"
    # Bytes, and the seconds in which they came.
    amount: float = 0.0
    seconds: float = 0.0

    @property
    def is_leak(self) -> bool:
        return self.kind == "leak"

    def describe(self) -> str:
        return f"its memory has grown by {self.amount / 2**20:,.0f} MiB in {self.seconds / 60:.0f} minutes"

    def fresh_start(self, pod: Pod, memory: float, now: float) -> float:
        """What a leaking pod held at its start, had it always grown so; at least its request."""
        grown = self.amount / self.seconds * (now - pod.started_at)
        return max(memory - max(grown, self.amount), pod.demand.nonzero[MEMORY])


@dataclass
class _Series:
    # A container that restarts begins a new series.
    started_at: float
    samples: list[tuple[float, float]] = field(default_factory=list)


class MemoryWatch:
    """It is not stored. After a restart, pods are `unclear` until they have been seen a few times."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        # By UID.
        self._series: dict[str, _Series] = {}

    def note(self, pod: Pod, memory: float, now: float, spacing: float) -> None:
        """Takes in at most one sample for every `spacing` seconds."""
        if not self._is_suspect(pod, memory):
            return
        series = self._series.get(pod.uid)
        if series is None or series.started_at != pod.started_at or now < series.samples[-1][0]:
            series = self._series[pod.uid] = _Series(pod.started_at)
        if not series.samples or now - series.samples[-1][0] >= spacing:
            series.samples.append((now, memory))
        if len(series.samples) > _MOST_SAMPLES:
            del series.samples[1 : _MOST_SAMPLES // 2 : 2]

    def forget_old(self, now: float) -> None:
        self._series = {
            uid: series
            for uid, series in self._series.items()
            if uid in self._cluster.pods and now - series.samples[-1][0] < HOUR
        }

    def growth(self, pod: Pod, memory: float) -> Growth:
        if not self._is_suspect(pod, memory):
            return Growth()
        series = self._series.get(pod.uid)
        if series is None or len(series.samples) < _FEWEST_SAMPLES:
            return Growth("unclear")
        times, sizes = np.array(series.samples).T
        if memory < _NEAR_PEAK * sizes.max():
            return Growth()
        return _trend(times, sizes, _NOTABLE * self._cluster.nodes[pod.node_name].allocatable[MEMORY])

    def _is_suspect(self, pod: Pod, memory: float) -> bool:
        node = self._cluster.nodes.get(pod.node_name)
        if node is None or not node.allocatable.get(MEMORY):
            return False
        return memory > max(pod.demand.requests.get(MEMORY, 0.0), _NOTABLE * node.allocatable[MEMORY])


def _trend(times: FloatArray, sizes: FloatArray, notable: float) -> Growth:
    """Tries the whole series, its last half, its last quarter and so on."""
    # What the pod has never given back since.
    kept = np.minimum.accumulate(sizes[::-1])[::-1]
    found, shortest, seconds = Growth(), float(times[-1] - times[-_FEWEST_SAMPLES]), float(times[-1] - times[0])
    while seconds >= shortest > 0:
        thirds = np.diff(np.interp(np.linspace(times[-1] - seconds, times[-1], _FEWEST_SAMPLES), times, kept))
        amount = float(thirds.sum())
        even = thirds.min() > _LEAST_IN_A_THIRD * amount
        if even and amount >= notable:
            return Growth("leak", amount, seconds)
        # Among few samples, one that the source repeats makes even growth look like a step.
        if (even or len(times) < 2 * _FEWEST_SAMPLES) and amount / seconds * HOUR >= notable:
            found = Growth("unclear")
        seconds /= 2
    return found
