"""What scoring knows of workloads: a forecast for any pod, and their sum for every node. It does no I/O."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec
import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.holds import Estimate, Relief
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.startup import Startup, declared_startup, guessed_startup
from loadaware.core.cluster.state import Cluster
from loadaware.core.cluster.workload import WORKLOAD_LABEL
from loadaware.core.history.forecast import NOW, VARIANCE, WIDTH, added_variance, forecast, sizes_of
from loadaware.core.history.periods import SAMPLES, Float32Array, Periods
from loadaware.core.history.settings import DAY, HistorySettings
from loadaware.core.history.startups import Startups
from watcher.snapshot import CPU

HISTORY: Final = "history"
REQUESTS: Final = "requests"

# Each step of a refresh takes under a millisecond.
_WORKLOADS_A_STEP: Final = 200
_PODS_A_STEP: Final = 150
# Twice the default maxWorkloads, since a workload's pods come in two sizes during a rollout.
_MOST_CACHED: Final = 40_000
# Enough for 16 pods a second to end between two samples.
_MOST_DEPARTED: Final = 5000
# A service may run for weeks between two starts.
_STARTUP_MEMORY: Final = 90 * DAY

# All that a forecast takes from a pod: its history key, its own name if it has a past under that, and its `sizes_of`.
_Kind = tuple[str, str, tuple[float, float, float, float]]


class _Expected(msgspec.Struct, gc=False):
    forecast: Float32Array
    estimate: Estimate
    startup: Startup | None


class History:
    def __init__(self, settings: HistorySettings, cluster: Cluster) -> None:
        self.settings = settings
        self.cluster = cluster
        self.periods = Periods(settings)
        # By "namespace/name": the pods that keep their name when they are replaced, as a StatefulSet's do.
        self.members = Periods(settings.model_copy(update={"max_workloads": (settings.max_workloads + 1) // 2}))
        self.startups = Startups()
        # Labelled pods that have gone. A short one's series could not be filed without it.
        self.departed: deque[Pod] = deque(maxlen=_MOST_DEPARTED)
        # By row: the sum of the forecasts of the pods placed there. Kept from `track_nodes` on.
        self.node_sums = cluster.rows.column((len(RESOURCES), WIDTH), np.float32)
        self.tracks_nodes = False
        # A refresh fills this for the pods that run, so their next replicas cost the extender nothing.
        self._cache: dict[_Kind, _Expected] = {}
        # One decision asks about its pod half a dozen times.
        self._last: tuple[Pod, _Expected] | None = None

    def track_nodes(self) -> None:
        if not self.tracks_nodes:
            self.tracks_nodes = True
            self.refresh()

    def observe(
        self, time: float, workloads: Sequence[str], millicores: FloatArray, memory: FloatArray, *, weight: float = 1
    ) -> None:
        """Take in the use of one pod of each of some distinct workloads. It shows after the next refresh."""
        if self.settings.enabled and self.cluster.clock() - time <= self.settings.lookback:
            self.periods.add(time, workloads, np.stack([millicores, memory], axis=1), weight)
            self._last = None

    def observe_members(
        self, time: float, keys: Sequence[str], millicores: FloatArray, memory: FloatArray, *, weight: float = 1
    ) -> None:
        """As `observe`, for single pods by "namespace/name"."""
        if self.settings.enabled and self.cluster.clock() - time <= self.settings.lookback:
            self.members.add(time, keys, np.stack([millicores, memory], axis=1), weight)
            self._last = None

    def observe_startup(self, time: float, workload: str, millicores: float, seconds: float) -> None:
        """Take in a start-up that is over; zeros for a quiet one. It shows after the next refresh."""
        if self.settings.enabled:
            self.startups.merge(workload, [(time, millicores, seconds)])

    def refresh(self) -> None:
        for _ in self.refresh_in_steps(times_larger=50):
            pass

    def refresh_in_steps(self, times_larger: int = 1) -> Iterator[None]:
        """Pods may come and go between steps. Each node's sum is made anew after the last forecast has changed."""
        now, stride = self.cluster.clock(), _WORKLOADS_A_STEP * times_larger
        for periods in (self.periods, self.members):
            periods.expire(now)
            for first in range(0, periods.end, stride):
                periods.summarize(slice(first, min(first + stride, periods.end)), now)
                self._clear_cache()
                yield
        self.startups.forget(before=now - _STARTUP_MEMORY, most=self.settings.max_workloads)
        if not self.tracks_nodes:
            return
        rows, pods = [], 0
        for row in list(self.cluster.pods_on):
            rows.append(row)
            pods += len(self.cluster.pods_on.get(row, ()))
            if pods >= _PODS_A_STEP * times_larger:
                self._recompute_sums(rows)
                rows, pods = [], 0
                yield
        self._recompute_sums(rows)

    def seconds_known(self, pod: Pod) -> float:
        """How much history the pod's estimate rests on. 0 for none, and for a single sample."""
        key, member = self._whose_past(pod)
        periods = self.members if member else self.periods
        return periods.seconds_known(periods.find(member or key))

    def basis(self, pod: Pod) -> str:
        """What the pod's forecast rests on, in words."""
        key, member = self._whose_past(pod)
        whose, seconds = f"the pod {member}" if member else key, self.seconds_known(pod)
        length = f"{seconds / 3600:.0f} hours" if seconds >= 7200 else f"{seconds / 60:.0f} min"
        return f"history of {whose} ({length})" if self.knows(pod) else "requests and limits"

    def levels(self, workloads: Sequence[str]) -> Float32Array:
        """By workload and resource: what one pod is thought to use now. NaN without history."""
        return self.periods.levels(workloads)

    def key_of(self, pod: Pod) -> str:
        """The name to ask `levels` for."""
        return self._whose_past(pod)[0]

    def summary(self, pod: Pod) -> Float32Array:
        """By resource: the past that the pod's forecast rests on. The array is shared: do not change it."""
        return self._summary(*self._whose_past(pod))

    def forecast(self, pod: Pod) -> Float32Array:
        """By resource and future. The array is shared: do not change it."""
        return self._expected(pod).forecast

    def knows(self, pod: Pod) -> bool:
        """Whether the pod's forecast rests on any history."""
        return self._expected(pod).estimate.source == HISTORY

    def estimate(self, pod: Pod) -> Estimate:
        """What the pod would use now, with its start-up unless that is over."""
        expected, limit = self._expected(pod), pod.demand.ceilings.get(CPU, 0.0)
        settled, startup = expected.estimate, declared_startup(pod.annotations) or expected.startup
        startup = startup or guessed_startup(limit, pod.probe_allowance, settled.cpu)
        if startup and 0 < limit < startup.cpu:
            startup = startup._replace(cpu=limit)
        if not startup or startup.cpu <= settled.cpu:
            return settled
        is_over = pod.started_at and self.cluster.clock() - pod.started_at >= startup.seconds
        return settled if is_over else settled._replace(startup=startup)

    def placed(self, pod: Pod, row: int) -> None:
        # A pod that changes is removed and placed again.
        relief = self.cluster.holds.by_key.get(Relief(pod.uid))
        if relief and relief.estimate.source == HISTORY:
            self.cluster.holds.release(Relief(pod.uid))
        self._add(pod, row, 1)

    def removed(self, pod: Pod, row: int) -> None:
        self.supposed(pod, row, -1)
        # Metrics go on showing a pod that has left, and that would pass for load that no pod explains.
        estimate, holds, key = self._expected(pod).estimate, self.cluster.holds, Relief(pod.uid)
        if estimate.source == HISTORY and pod.started_at and key not in holds.by_key:
            now = self.cluster.clock()
            holds.add_departure(key, row, estimate, min(pod.started_at, now), now)
        if WORKLOAD_LABEL in pod.labels and pod.started_at:
            self.departed.append(pod)

    def supposed(self, pod: Pod, row: int, sign: int) -> None:
        if row in self.cluster.pods_on:
            self._add(pod, row, sign)
        else:
            self.node_sums.values[row] = 0

    def _add(self, pod: Pod, row: int, sign: int) -> None:
        workloads = [other.workload for other in self.cluster.pods_on[row].values() if other is not pod]
        change = self.forecast(pod) * sign
        if others := workloads.count(pod.workload):
            change[:, VARIANCE] *= added_variance(others, self.knows(pod))
        self.node_sums.values[row] += change

    def _recompute_sums(self, rows: list[int]) -> None:
        rows = [row for row in rows if row in self.cluster.pods_on]
        if not rows:
            return
        by_row = [self.cluster.pods_on[row].values() for row in rows]
        replicas: list[int] = []
        for pods in by_row:
            workloads = [pod.workload for pod in pods]
            replicas += map(workloads.count, workloads)
        # Replicas share one Demand.
        examples = {id(pod.demand): pod for pods in by_row for pod in pods}
        sizes = {demand: sizes_of(pod) for demand, pod in examples.items()}
        kinds = [(*self._whose_past(pod), sizes[id(pod.demand)]) for pods in by_row for pod in pods]
        self._fill_cache(kinds)
        expected = [self._cache[kind] for kind in kinds]
        forecasts = np.array([entry.forecast for entry in expected])
        has_history = np.array([entry.estimate.source == HISTORY for entry in expected])[:, None]
        # On average, a replica found half of the others there when it came.
        forecasts[..., VARIANCE] *= added_variance((np.array(replicas)[:, None] - 1) / 2, has_history)
        self.node_sums.values[rows] = np.add.reduceat(forecasts, np.cumsum([0, *map(len, by_row[:-1])]))

    def _whose_past(self, pod: Pod) -> tuple[str, str]:
        key = pod.history_key
        # A pod that has just been given the label still has the past of its controller.
        if key is not pod.workload and WORKLOAD_LABEL in pod.labels and not self.periods.find(key):
            key = pod.workload
        members = self.members.slot_of
        return key, pod.key if members and pod.key in members else ""

    def _summary(self, key: str, member: str) -> Float32Array:
        shared: Float32Array = self.periods.summaries[self.periods.find(key)]
        if not member:
            return shared
        own = self.members.summaries[self.members.find(member)]
        return np.where(own[:, SAMPLES:] > 0, own, shared)

    def _expected(self, pod: Pod) -> _Expected:
        if self._last is None or self._last[0] is not pod:
            kind = (*self._whose_past(pod), sizes_of(pod))
            if kind not in self._cache:
                self._fill_cache([kind])
            self._last = (pod, self._cache[kind])
        return self._last[1]

    def _clear_cache(self) -> None:
        self._cache, self._last = {}, None

    def _fill_cache(self, kinds: list[_Kind]) -> None:
        if len(self._cache) > _MOST_CACHED:
            self._clear_cache()
        if not (missing := [kind for kind in dict.fromkeys(kinds) if kind not in self._cache]):
            return
        summaries = np.array([self._summary(key, member) for key, member, _ in missing])
        forecasts = forecast(summaries, np.array([sizes for *_, sizes in missing], np.float32))
        counts, levels = summaries[..., SAMPLES].sum(1).tolist(), forecasts[..., NOW].tolist()
        for kind, result, samples, level in zip(missing, forecasts, counts, levels, strict=True):
            (cpu, memory), source = (level, HISTORY) if samples else (kind[2][:2], REQUESTS)
            self._cache[kind] = _Expected(result, Estimate(cpu, memory, source), self.startups.usual(kind[0]))
