"""Runs one profile's plugins. A plugin that fails is counted, logged and left out; the pod still schedules."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, highest, lowest
from loadaware.core.cluster.holds import Estimate
from loadaware.core.cluster.hot import above
from loadaware.core.cluster.load import RESOURCES, SPANS
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.state import estimate_from_requests
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import POINTS, Context, Plugin, Refuse, Rejection
from loadaware.core.scoring.registry import plugin_class
from loadaware.core.scoring.spec import ProfileSpec

log = logging.getLogger(__name__)
R = TypeVar("R")


class Rejected(NamedTuple):
    plugin: str
    reason: str
    mask: BoolArray


@dataclass(slots=True)
class Verdict:
    """Masks over the nodes that were filtered. Each rejected node is in one entry: that of its first rejection."""

    passed: BoolArray
    rejected: list[Rejected]
    # The nodes that passed, or were only rejected softly.
    allowed: BoolArray
    # Every node was rejected softly, and the least bad one admitted.
    last_resort: bool = False


class Scores(NamedTuple):
    total: FloatArray
    by_plugin: dict[str, FloatArray]


class Profile:
    def __init__(self, spec: ProfileSpec, context: Context) -> None:
        self.spec = spec
        self.name = spec.name
        self.plugins: dict[str, Plugin[Any]] = {}
        # By plugin name.
        self.failures: Counter[str] = Counter()
        for name in dict.fromkeys(name for point in ("score", *POINTS) for name in spec.points.get(point, ())):
            try:
                self.plugins[name] = plugin_class(name)(spec.args[name], context)
                self.plugins[name].name, self.plugins[name].scheduler_name = name, spec.scheduler_name
            except Exception:
                self.failures[name] += 1
                log.exception("plugin %s of profile %s failed to start and is left out", name, self.name)
        self.at = {
            point: [
                plugin
                for plugin in map(self.plugins.get, spec.points.get(point, ()))
                if plugin and plugin.implements(method)
            ]
            for point, method in POINTS.items()
        }
        self._confiners = self.implementing("confine")
        self._risk_judges, self._packers = (
            [plugin for plugin in self.at["score"] if plugin.implements(method)] for method in ("at_risk", "packs")
        )
        self._stating = [plugin.name for plugin in self.at["score"] if plugin.states_preferences]
        self.scores_load = bool(self._risk_judges) or any(plugin.needs_metrics for plugin in self.at["score"])
        self.scores_only_load = all(plugin.scores_only_load or plugin.states_preferences for plugin in self.at["score"])
        self.reads_load = self.scores_load or any(plugin.needs_metrics for plugin in self.at["filter"])
        self._estimators = self.implementing("estimate")
        self._observers = self.implementing("placed")
        self._total_weight = sum(spec.weights[plugin.name] for plugin in self.at["score"])

    @property
    def strict(self) -> bool:
        """Whether the profile can leave a pod with no node."""
        return bool(self.at["preFilter"]) or any(
            self.guarded(plugin, getattr, plugin, "strict") for plugin in self.at["filter"]
        )

    def implementing(self, method: str) -> list[Plugin[Any]]:
        return [plugin for plugin in self.plugins.values() if plugin.implements(method)]

    def guarded(self, plugin: Plugin[Any], call: Callable[..., R], *args: object) -> R | None:
        try:
            return call(*args)
        except Exception:
            self.report_failure(plugin)
            return None

    def report_failure(self, plugin: Plugin[Any]) -> None:
        """Call while handling the exception. Logs at the 1st, 2nd, 4th, ... failure, so as not to flood."""
        self.failures[plugin.name] += 1
        if self.failures[plugin.name].bit_count() == 1:
            log.error(
                "plugin %s of profile %s failed and is left out", plugin.name, self.name, exc_info=sys.exception()
            )

    def notify(self, point: str, *args: object) -> None:
        """Run a synchronous extension point that returns nothing."""
        for plugin in self.at[point]:
            self.guarded(plugin, getattr(plugin, POINTS[point]), *args)

    def placed(self, pod: Pod, row: int) -> None:
        for plugin in self._observers:
            self.guarded(plugin, plugin.placed, pod, row)

    def removed(self, pod: Pod, row: int) -> None:
        for plugin in self._observers:
            self.guarded(plugin, plugin.removed, pod, row)

    def supposed(self, pod: Pod, row: int, sign: int) -> None:
        for plugin in self._observers:
            self.guarded(plugin, plugin.supposed, pod, row, sign)

    def unreserve(self, pod: Pod, node: str) -> None:
        for plugin in reversed(self.at["reserve"]):
            self.guarded(plugin, plugin.unreserve, pod, node)

    def estimate(self, pod: Pod) -> Estimate:
        for plugin in self._estimators:
            if estimate := self.guarded(plugin, _checked_estimate, plugin, pod):
                return estimate
        return estimate_from_requests(pod)

    def filter(self, pod: Pod, nodes: Nodes, extra: Sequence[Plugin[Any]] = ()) -> Verdict:
        everything = np.ones(len(nodes), bool)
        verdict = Verdict(everything, [], everything)
        soft: list[tuple[str, Rejection]] = []
        for name, rejection in self._rejections(pod, nodes, extra):
            if rejection.severity is None:
                _reject(verdict, name, rejection.reason, rejection.mask)
            else:
                soft.append((name, rejection))
        verdict.allowed = verdict.passed
        for name, rejection in soft:
            _reject(verdict, name, rejection.reason, rejection.mask)
        if soft and not np.count_nonzero(verdict.passed) and np.count_nonzero(verdict.allowed):
            _admit_least_bad(verdict, [rejection for _, rejection in soft])
        return verdict

    def score(self, pod: Pod, nodes: Nodes) -> Scores:
        """The weighted mean of the scorers. One that abstains or fails gives 0 to every node."""
        count = len(nodes)
        if count:
            self.notify("preScore", pod, nodes)
        by_plugin = {}
        for plugin in self.at["score"]:
            scores = self.guarded(plugin, _checked_scores, plugin, pod, nodes) if count else None
            by_plugin[plugin.name] = np.zeros(count) if scores is None else scores
        if len(by_plugin) == 1:
            return Scores(by_plugin[self.at["score"][0].name].copy(), by_plugin)
        total = sum((scores * self.spec.weights[name] for name, scores in by_plugin.items()), np.zeros(count))
        return Scores(total / max(self._total_weight, 1), by_plugin)

    def stated_preferences(self, scores: Scores) -> FloatArray | None:
        """The part of the total that comes from scorers that state preferences."""
        parts = [scores.by_plugin[name] * (self.spec.weights[name] / self._total_weight) for name in self._stating]
        return np.sum(parts, axis=0) if parts else None

    def at_risk(self, pod: Pod, nodes: Nodes) -> BoolArray:
        if masks := self._masks(self._risk_judges, "at_risk", pod, nodes):
            return reduce(np.logical_or, masks)
        if not self.scores_load:
            return np.zeros(len(nodes), bool)
        return np.logical_or(*(above(_peak(nodes, resource), nodes.threshold(resource)) for resource in RESOURCES))

    def packs(self, pod: Pod, nodes: Nodes) -> BoolArray | None:
        masks = self._masks(self._packers, "packs", pod, nodes)
        return reduce(np.logical_and, masks) if masks else None

    def confine(self, pod: Pod, nodes: Nodes, best: int) -> BoolArray | None:
        masks = self._masks(self._confiners, "confine", pod, nodes, best)
        return reduce(np.logical_and, masks) if masks else None

    def admits_up_to(self, resource: str, hot_above: float) -> float:
        """The share of allocatable up to which the filters admit pods, on a node that is hot above the given share."""
        percents = [self.guarded(plugin, plugin.usage_threshold, resource) for plugin in self.at["filter"]]
        return min((hot_above if percent is None else percent / 100 for percent in percents), default=1.0)

    def goes_by_load(self, plugin: str) -> bool:
        return plugin in self.plugins and self.plugins[plugin].needs_metrics

    def _masks(self, plugins: list[Plugin[Any]], method: str, pod: Pod, nodes: Nodes, *args: object) -> list[BoolArray]:
        masks = [self.guarded(plugin, _checked_mask, getattr(plugin, method), pod, nodes, *args) for plugin in plugins]
        return [mask for mask in masks if mask is not None]

    def _rejections(self, pod: Pod, nodes: Nodes, extra: Sequence[Plugin[Any]]) -> Iterable[tuple[str, Rejection]]:
        for plugin in self.at["preFilter"]:
            if refusal := self.guarded(plugin, _refusal, plugin, pod, nodes):
                return [(plugin.name, refusal)]
        return [
            (plugin.name, rejection)
            for plugin in (*self.at["filter"], *extra)
            for rejection in self.guarded(plugin, _checked_rejections, plugin, pod, nodes) or ()
        ]


def _peak(nodes: Nodes, resource: str) -> FloatArray:
    """With the pod: the newest load, or the mean and a deviation of the longest window if that is more."""
    usual = nodes.projected(resource, SPANS[-1]) + nodes.deviation(resource, SPANS[-1])
    return np.maximum(nodes.projected(resource), usual)


def _reject(verdict: Verdict, plugin: str, reason: str, mask: BoolArray) -> None:
    newly = mask & verdict.passed
    if np.count_nonzero(newly):
        verdict.passed = verdict.passed ^ newly
        verdict.rejected.append(Rejected(plugin, reason, newly))


def _admit_least_bad(verdict: Verdict, soft: list[Rejection]) -> None:
    worst = np.max([np.where(one.mask, one.severity, -np.inf) for one in soft if one.severity is not None], axis=0)
    candidates = np.flatnonzero(verdict.allowed)
    best = candidates[worst[candidates].argmin()]
    verdict.passed[best] = verdict.last_resort = True
    for rejected in verdict.rejected:
        rejected.mask[best] = False
    verdict.rejected = [rejected for rejected in verdict.rejected if rejected.mask.any()]


def _refusal(plugin: Plugin[Any], pod: Pod, nodes: Nodes) -> Rejection | None:
    try:
        plugin.pre_filter(pod, nodes)
    except Refuse as refusal:
        return Rejection(np.ones(len(nodes), bool), str(refusal))
    return None


def _checked_estimate(plugin: Plugin[Any], pod: Pod) -> Estimate | None:
    estimate = plugin.estimate(pod)
    if estimate is not None and not (0 <= estimate.cpu < np.inf and 0 <= estimate.memory < np.inf):
        raise ValueError(f"an estimate must be finite and not negative: {estimate}")
    return estimate


def _checked_rejections(plugin: Plugin[Any], pod: Pod, nodes: Nodes) -> list[Rejection]:
    rejections, shape = list(plugin.filter(pod, nodes)), nodes.rows.shape
    for rejection in rejections:
        mask, severity = rejection.mask, rejection.severity
        well_formed = mask.shape == shape and mask.dtype == bool and isinstance(rejection.reason, str)
        if not well_formed or (severity is not None and severity.shape != shape):
            raise ValueError("a rejection needs a reason and one boolean for each node")
    return rejections


def _checked_mask(method: Callable[..., BoolArray | None], pod: Pod, nodes: Nodes, *args: object) -> BoolArray | None:
    mask = method(pod, nodes, *args)
    if mask is not None and (mask.shape != nodes.rows.shape or mask.dtype != bool):
        raise ValueError("a mask must have one boolean for each node")
    return mask


def _checked_scores(plugin: Plugin[Any], pod: Pod, nodes: Nodes) -> FloatArray | None:
    result = plugin.score(pod, nodes)
    if result is None:
        return None
    scores = np.asarray(result, dtype=np.float64)
    # Any NaN is both lowest and highest, and fails both comparisons.
    if scores.shape != (len(nodes),) or not (lowest(scores) >= 0 and highest(scores) <= 100):
        raise ValueError("scores must be one number from 0 to 100 for each node")
    return scores
