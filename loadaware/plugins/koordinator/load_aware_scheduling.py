"""Koordinator's LoadAwareScheduling: refuse nodes above a usage threshold, and prefer the least used."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import Annotated, Final, Literal, NamedTuple, Self, TypeVar, get_args

import numpy as np
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from loadaware.base.arrays import FloatArray, round_half_up, share
from loadaware.base.settings import Duration, Settings
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.limits import LONGEST_MESSAGE
from loadaware.core.cluster.load import LATEST, RESOURCES
from loadaware.core.cluster.records import Node, Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Plugin, Rejection
from watcher.snapshot import CPU, MEMORY, WINDOWS, Snapshot

log = logging.getLogger(__name__)
S = TypeVar("S", bound=Settings)

THRESHOLDS_ANNOTATION: Final = "scheduling.koordinator.sh/usage-thresholds"
FACTORS_ANNOTATION: Final = "scheduling.koordinator.sh/load-estimated-scaling-factors"
_UNSIZED: Final = {CPU: 250.0, MEMORY: 200.0 * 2**20}
_DURATIONS: Final = (*WINDOWS, 1800)

Statistic = Literal["avg", "p50", "p90", "p95", "p99"]
# Go writes an unset string as "" and an unset duration as "0s".
OptionalStatistic = Annotated[Statistic | None, BeforeValidator(lambda text: text or None)]
OptionalDuration = Annotated[Duration | None, BeforeValidator(lambda text: None if text in (0, "0s") else text)]
Percent = Annotated[int, Field(ge=0, le=100)]


class Measure(NamedTuple):
    """What stands for a node's load: a statistic of the last `seconds`, or with none the newest sample."""

    statistic: Statistic | None = None
    seconds: int = LATEST

    @classmethod
    def of(cls, statistic: Statistic | None, seconds: float | None) -> Self:
        if statistic is None:
            return cls()
        offered = WINDOWS if statistic == "avg" else _DURATIONS
        if seconds is not None and seconds not in offered:
            raise ValueError(f"{statistic} can be taken over {', '.join(f'{seconds // 60}m' for seconds in offered)}")
        return cls(statistic, int(seconds or offered[-1]))


_MEASURES: Final = (Measure(), *(Measure(*pair) for pair in product(get_args(Statistic), _DURATIONS)))


class Percents(Settings):
    """A resource at 0, or left out, is not counted."""

    cpu: Percent | None = None
    memory: Percent | None = None

    def of(self, resource: str) -> int:
        return getattr(self, resource) or 0


class Factors(Settings):
    cpu: int = Field(default=85, ge=1, le=100)
    memory: int = Field(default=70, ge=1, le=100)


class AggregatedFilter(Settings):
    usage_thresholds: Percents = Percents()
    usage_aggregation_type: OptionalStatistic = None
    usage_aggregated_duration: OptionalDuration = None

    @property
    def filter_measure(self) -> Measure:
        return Measure.of(self.usage_aggregation_type, self.usage_aggregated_duration)

    @property
    def filters(self) -> bool:
        return bool(self.usage_aggregation_type) and self.usage_thresholds != Percents()

    @model_validator(mode="after")
    def _filter_duration_is_offered(self) -> Self:
        Measure.of(self.usage_aggregation_type, self.usage_aggregated_duration)
        return self


class Aggregated(AggregatedFilter):
    score_aggregation_type: OptionalStatistic = None
    score_aggregated_duration: OptionalDuration = None

    @property
    def score_measure(self) -> Measure:
        return Measure.of(self.score_aggregation_type, self.score_aggregated_duration)

    @model_validator(mode="after")
    def _score_duration_is_offered(self) -> Self:
        Measure.of(self.score_aggregation_type, self.score_aggregated_duration)
        return self


class NodeThresholds(Settings):
    """The value of THRESHOLDS_ANNOTATION."""

    usage_thresholds: Percents = Percents()
    prod_usage_thresholds: Percents = Percents()
    aggregated_usage: AggregatedFilter = AggregatedFilter()


class Args(Settings):
    usage_thresholds: Percents = Percents()
    resource_weights: Percents = Percents()
    dominant_resource_weight: Percent = 0
    estimated_scaling_factors: Factors = Factors()
    allow_customize_estimation: bool = False
    aggregated: Aggregated = Aggregated()
    filter_expired_node_metrics: bool = True
    node_metric_expiration_seconds: int = Field(default=180, gt=0, le=2**31)
    enable_schedule_when_node_metrics_expired: bool = False
    estimator: Literal["", "defaultEstimator"] = ""
    supported_resources: list[Literal["cpu", "memory"]] = Field(default_factory=list)
    # Accepted only when they are off.
    prod_usage_thresholds: Percents = Percents()
    prod_usage_include_sys: bool = False
    score_according_prod_usage: bool = False
    estimated_seconds_after_pod_scheduled: int = 0
    estimated_seconds_after_initialized: int = 0

    @property
    def retention(self) -> float:
        """Seconds of samples that the watcher must keep."""
        return max(self.aggregated.filter_measure.seconds, self.aggregated.score_measure.seconds)

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        if self.prod_usage_thresholds.cpu or self.prod_usage_thresholds.memory or self.score_according_prod_usage:
            raise ValueError(
                "prodUsageThresholds and scoreAccordingProdUsage need usage by priority class from Koordinator's "
                "node agent; remove them"
            )
        if self.estimated_seconds_after_pod_scheduled > 0 or self.estimated_seconds_after_initialized > 0:
            raise ValueError(
                "estimatedSecondsAfterPodScheduled and estimatedSecondsAfterInitialized are not supported: "
                "a pod's estimate is held until the metrics show the pod; remove them"
            )
        return self


_DEFAULT_THRESHOLDS: Final = Percents(cpu=65, memory=95)
_DEFAULT_WEIGHTS: Final = Percents(cpu=1, memory=1)


class LoadAwareScheduling(Plugin[Args]):
    arguments = Args
    scores_only_load = True
    also_at = ("preFilter", "reserve")

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        self._weights = _first_given(args.resource_weights, _DEFAULT_WEIGHTS)
        self._score_measure = args.aggregated.score_measure
        self._snapshot = Snapshot()
        self._percentiles: dict[tuple[str, Measure], FloatArray] = {}

    def estimate(self, pod: Pod) -> Estimate:
        factors = dict(self.args.estimated_scaling_factors)
        if self.args.allow_customize_estimation:
            factors |= _annotation(Factors, pod.annotations.get(FACTORS_ANNOTATION)).model_dump(exclude_unset=True)
        demand, amounts = pod.demand, []
        for resource in RESOURCES:
            size = max(demand.requests.get(resource, 0.0), demand.limits.get(resource, 0.0))
            amounts.append((size * factors[resource] + 50) // 100 if size else _UNSIZED[resource])
        source = "limits" if CPU in demand.limits else "requests" if CPU in demand.requests else "defaults"
        return Estimate(amounts[0], amounts[1], source)

    def usage_threshold(self, resource: str) -> float:
        unannotated = Node(name="", capacity={}, allocatable={})
        return self._rule(unannotated)[0].of(resource) or 100

    def filter(self, pod: Pod, nodes: Nodes) -> Iterable[Rejection]:
        if pod.of_daemon_set:
            return
        judged, incoming = nodes.fresh(), self.estimate(pod)
        if self.args.filter_expired_node_metrics:
            age = nodes.sample_age()
            expired = np.isfinite(age) & (age >= self.args.node_metric_expiration_seconds)
            judged &= ~expired
            if not self.args.enable_schedule_when_node_metrics_expired and expired.any():
                # Soft, so that pods still schedule when the whole metrics source is down.
                yield Rejection(expired, "the node's metrics have expired", nodes.projected(CPU))

        measures = nodes.derive((self, "measure"), lambda node: _MEASURES.index(self._rule(node)[1])).astype(np.intp)
        for resource in RESOURCES:
            thresholds = self._thresholds(nodes, resource)
            used = np.zeros(len(nodes))
            for index in np.flatnonzero(np.bincount(measures)).tolist():
                np.copyto(used, self._used(nodes, resource, _MEASURES[index]), where=measures == index)
            percent = round_half_up(share(100 * (used + getattr(incoming, resource)), nodes.allocatable(resource)))
            yield Rejection(judged & (thresholds > 0) & (percent > thresholds), f"{resource} usage exceeds threshold")

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray:
        free, dominant = self._free_percent(pod, nodes), self.args.dominant_resource_weight
        total: FloatArray = np.minimum(free[CPU], free[MEMORY]) * dominant
        for resource in RESOURCES:
            total += free[resource] * self._weights.of(resource)
        return total // max(sum(map(self._weights.of, RESOURCES)) + dominant, 1)

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        free = self._free_percent(pod, nodes)
        return (
            f"{cpu:.0f}% of CPU and {memory:.0f}% of memory would be free"
            for cpu, memory in zip(free[CPU].tolist(), free[MEMORY].tolist(), strict=True)
        )

    def _free_percent(self, pod: Pod, nodes: Nodes) -> dict[str, FloatArray]:
        free, incoming = {}, self.estimate(pod)
        for resource in RESOURCES:
            size = nodes.allocatable(resource)
            left = np.maximum(size - self._used(nodes, resource, self._score_measure) - getattr(incoming, resource), 0)
            free[resource] = np.floor(share(100 * left, size))
        return free

    def _thresholds(self, nodes: Nodes, resource: str) -> FloatArray:
        return nodes.derive((self, resource), lambda node: self._rule(node)[0].of(resource))

    def _rule(self, node: Node) -> tuple[Percents, Measure]:
        """Thresholds on a statistic beat plain ones, and in each kind the node's own beat the arguments."""
        own = _annotation(NodeThresholds, node.annotations.get(THRESHOLDS_ANNOTATION))
        for aggregated in (own.aggregated_usage, self.args.aggregated):
            if aggregated.filters:
                return aggregated.usage_thresholds, aggregated.filter_measure
        return _first_given(own.usage_thresholds, self.args.usage_thresholds, _DEFAULT_THRESHOLDS), Measure()

    def _used(self, nodes: Nodes, resource: str, measure: Measure) -> FloatArray:
        """In whole units, as upstream counts."""
        window = min(measure.seconds, WINDOWS[-1])
        used = nodes.used(resource, window)
        if measure.statistic not in (None, "avg"):
            exact = self._percentile(nodes, resource, measure) * nodes.capacity(resource) + nodes.held(resource, window)
            # A source that gives only summaries has no percentiles, and its mean stands in.
            used = np.where(nodes.fresh(resource) & np.isfinite(exact), np.maximum(exact, 0), used)
        return np.rint(used)

    def _percentile(self, nodes: Nodes, resource: str, measure: Measure) -> FloatArray:
        load = nodes.cluster.load
        stats = load.snapshot.signals.get(resource)
        if stats is None or stats.samples is None:
            return np.full(len(nodes), np.nan)
        if load.snapshot is not self._snapshot:
            self._snapshot, self._percentiles = load.snapshot, {}
        if (resource, measure) not in self._percentiles:
            values = stats.samples.percentile(measure.seconds, int(str(measure.statistic).removeprefix("p")))
            # Position -1, a node that the snapshot lacks, reads the NaN at the end.
            self._percentiles[resource, measure] = np.append(values, np.nan)
        found: FloatArray = self._percentiles[resource, measure][nodes.take(load.position)]
        return found


def _first_given(*choices: Percents) -> Percents:
    """Upstream's defaults replace an empty map whole, and are not merged into one that names a resource."""
    return next(percents for percents in choices if percents != Percents())


def _annotation(model: type[S], text: str | None) -> S:
    """A text that is cut short is no longer JSON, and is ignored as such."""
    parsed: S = _parsed(model, (text or "{}")[:LONGEST_MESSAGE])
    return parsed


@lru_cache(maxsize=1024)
def _parsed(model: type[S], text: str) -> S:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        log.warning("ignoring the Koordinator annotation %.200r: %s %s", text, first["loc"], first["msg"])
        return model()
