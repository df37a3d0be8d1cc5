"""What moves are worth: the time for which history expects nodes' CPU to be hot, with them and without.

A pod's use returns from where it is now to what is usual for the time of day, as slowly as it did in the past.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Final, NamedTuple

import msgspec
import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.base.settings import parse_duration
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.history import periods
from loadaware.core.history.model import History
from loadaware.eviction.protection import Blocker
from loadaware.eviction.settings import HOUR
from watcher.snapshot import CPU

RESTART_COST: Final = "loadaware.io/restart-cost"
_WILL_PASS: Final = "heat will pass"
_TOO_SMALL: Final = "gain too small"
NOT_WORTH_IT: Final = (_WILL_PASS, _TOO_SMALL)
# Seconds from now.
_AHEAD: Final = np.arange(300, HOUR + 1, 300)
# With fewer samples than this, a workload's variance says little.
_FEWEST_SAMPLES: Final = 24
# The deviation of a node whose pods are all steady, as a share of it.
_NOISE: Final = 0.01
# Heat that has been flagged for this many seconds has shown that it does not pass, whatever history says.
_PROVEN: Final = 600
# A volume has to be detached and attached again, and no sibling has its data.
_VOLUME_FACTOR: Final = 2
# Heat at the destination is likely to cost another eviction.
_DESTINATION_FACTOR: Final = 2


def restart_cost(pod: Pod, history: History, usual: float) -> float:
    """The seconds of heat that moving the pod has to save."""
    with suppress(ValueError):
        return parse_duration(pod.annotations.get(RESTART_COST, ""))
    startup = history.estimate(msgspec.structs.replace(pod, started_at=0.0)).startup
    starting = startup.seconds if startup and startup.source != "guess" else 0.0
    return usual * (_VOLUME_FACTOR if pod.claims else 1) + starting


def mostly_known(history: History, use: Iterable[tuple[Pod, float]]) -> bool:
    """Whether pods with a history account for most of these millicores."""
    return sum(amount if _past(history, pod) is not None else -amount for pod, amount in use) > 0


class Appraisal:
    """Weighs the moves that would relieve one node's CPU. Times are in seconds of heat over the next hour."""

    def __init__(
        self, history: History, node: Nodes, use: float, pods: Sequence[tuple[Pod, float]], age: float
    ) -> None:
        """`use` is a share of allocatable, `pods` have their millicores, and `age` is the time since it was flagged."""
        self._history = history
        self._courses = {pod.uid: _pod_course(history, pod, now, lasts=age >= _PROVEN) for pod, now in pods}
        self._before = self._after = _node_course(node, use * node.allocatable(CPU).item(), self._courses.values())
        self._added = 0.0
        # Heat that has lasted for hours will outlast the next one too, so a saving counts this many times.
        self.weight = 1 + age / HOUR

    @property
    def saved(self) -> float:
        """By the moves so far, less what they add at their destinations."""
        return self._before.hot_seconds - self._after.hot_seconds - self._added

    def saved_by(self, pod: Pod) -> float:
        """At the source, if the pod went next."""
        return self._after.hot_seconds - self._after.changed(self._courses[pod.uid], -1).hot_seconds

    def count_move(self, pod: Pod, destination: str) -> None:
        history, cluster, course = self._history, self._history.cluster, self._courses[pod.uid]
        view = Nodes.named(cluster, [destination])
        # Pods' use is not measured on cool nodes.
        pods = cluster.pods_on_node(destination)
        courses = [_pod_course(history, resident, history.estimate(resident).cpu) for resident in pods]
        there = _node_course(view, view.used(CPU).item(), courses)
        self._added += _DESTINATION_FACTOR * (there.changed(course, 1).hot_seconds - there.hot_seconds)
        self._after = self._after.changed(course, -1)

    def why_not(self, cost: float) -> Blocker | None:
        if self.saved >= cost:
            return None
        before = self._before
        figures = (
            f"history expects {before.hot_seconds / 60:.0f} hot minutes in the next hour; "
            f"moving pods would save {max(self.saved, 0) / 60:.0f}, and their restart costs {cost / 60:.0f}"
        )
        passes = before.mean[-1] <= before.threshold * before.allocatable
        return Blocker(_WILL_PASS if passes else _TOO_SMALL, figures)


class _PodCourse(NamedTuple):
    """Millicores: now, and their mean and variance at each time ahead."""

    workload: str
    now: float
    mean: FloatArray
    variance: FloatArray


@dataclass(frozen=True)
class _NodeCourse:
    allocatable: float
    threshold: float
    mean: FloatArray
    variance: FloatArray
    # By workload.
    replicas: Counter[str]

    @property
    def hot_seconds(self) -> float:
        deviation = np.sqrt(np.maximum(self.variance, 0) / self.allocatable**2 + _NOISE**2)
        margins = (self.threshold - self.mean / self.allocatable) / deviation / math.sqrt(2)
        # Importing scipy for these few values would cost every daemon 12 MiB.
        return HOUR * fmean(map(math.erfc, margins.tolist())) / 2

    def changed(self, pod: _PodCourse, sign: int) -> "_NodeCourse":
        """With one pod more, or for a `sign` of -1, one fewer."""
        replicas = self.replicas.copy()
        # Replicas rise and fall together, so their variance grows with the square of their number.
        variance = self.variance + (2 * sign * replicas[pod.workload] + 1) * pod.variance
        replicas[pod.workload] += sign
        return replace(self, mean=self.mean + sign * pod.mean, variance=variance, replicas=replicas)


def _node_course(node: Nodes, used: float, pods: Iterable[_PodCourse]) -> _NodeCourse:
    """What the pods do not explain of `used` stays as it is."""
    pods = list(pods)
    replicas, nothing = Counter(pod.workload for pod in pods), np.zeros(len(_AHEAD))
    mean = sum((pod.mean - pod.now for pod in pods), nothing + used)
    variance = sum((replicas[pod.workload] * pod.variance for pod in pods), nothing)
    return _NodeCourse(node.allocatable(CPU).item(), node.threshold(CPU).item(), mean, variance, replicas)


def _pod_course(history: History, pod: Pod, now: float, *, lasts: bool = False) -> _PodCourse:
    past, steady = _past(history, pod), np.full(len(_AHEAD), now)
    if past is None:
        return _PodCourse(pod.workload, now, steady, 0 * steady)
    # Bursts are of all lengths, so their trace fades with the root of time.
    kept = past[periods.PERSISTENCE] ** np.sqrt(_AHEAD / history.settings.interval)
    times_of_day = (history.cluster.clock() + np.append(0, _AHEAD)) // periods.PERIOD % periods.PERIODS_A_DAY
    # One day is thin evidence of a daily shape.
    usual = (past[times_of_day.astype(np.intp)] + past[periods.MEAN]) / 2
    # Use beyond any that the workload has shown is no burst that history has seen pass.
    burst = min(now, past[periods.PEAK]) - usual[0]
    mean = steady if lasts else np.maximum(now + usual[1:] - usual[0] - (1 - kept) * burst, 0)
    return _PodCourse(pod.workload, now, mean, past[periods.VARIANCE] * (1 - kept**2))


def _past(history: History, pod: Pod) -> FloatArray | None:
    cpu = history.summary(pod)[0]
    return cpu.astype(np.float64) if cpu[periods.SAMPLES] >= _FEWEST_SAMPLES else None
