"""Trimaran's LowRiskOverCommitment: avoid nodes whose limits are overcommitted, or whose load outgrows requests."""

import math
from collections.abc import Iterable
from typing import Annotated, Final, NamedTuple

import numpy as np
from pydantic import Field, field_validator
from scipy.special import betainc

from loadaware.base.arrays import FloatArray, round_half_up, share
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.plugin import Context, Plugin
from loadaware.plugins.arguments import LARGEST_INT64, UpstreamArgs
from loadaware.plugins.trimaran.common import TrimaranArgs, mean_and_deviation

# Samples have about seven digits, so a smaller deviation is rounding. It would also make the fit's parameters explode.
_STEADY: Final = 1e-6

Weight = Annotated[float, Field(ge=0, le=1)]
WindowSize = Annotated[int, Field(ge=1, le=LARGEST_INT64)]


class Weights(UpstreamArgs):
    cpu: Weight = 0.5
    memory: Weight = 0.5


class WindowSizes(UpstreamArgs):
    cpu: WindowSize = 5
    memory: WindowSize = 5


class Args(TrimaranArgs):
    smoothing_window_size: WindowSizes = WindowSizes()
    risk_limit_weights: Weights = Weights()

    @field_validator("smoothing_window_size", mode="before")
    @classmethod
    def _one_for_both(cls, size: object) -> object:
        return size if isinstance(size, dict) else dict.fromkeys(RESOURCES, size)


class Totals(NamedTuple):
    """A node's sums for one resource. Requests are capped at its size; limits are not."""

    requests_before: FloatArray
    limits_before: FloatArray
    requests: FloatArray
    limits: FloatArray


class Risk(NamedTuple):
    of_limits: FloatArray
    of_load: FloatArray
    weighted: FloatArray


class LowRiskOverCommitment(Plugin[Args]):
    arguments = Args
    scores_only_load = True
    also_at = ("preScore",)

    def __init__(self, args: Args, context: Context) -> None:
        super().__init__(args, context)
        # By resource and row: the four inputs of `_chance_within_requests` as they last were, then its result.
        self._memos = {resource: context.cluster.rows.column((5,), fill=np.nan) for resource in RESOURCES}

    def score(self, pod: Pod, nodes: Nodes) -> FloatArray | None:
        if _asks_for_nothing(pod):
            return None
        return round_half_up((1 - np.maximum(*(self.risk(pod, nodes, name).weighted for name in RESOURCES))) * 100)

    def describe(self, pod: Pod, nodes: Nodes) -> Iterable[str]:
        if _asks_for_nothing(pod):
            return ["the pod has no CPU or memory request or limit"] * len(nodes)
        cpu, memory = (self.risk(pod, nodes, resource) for resource in RESOURCES)
        cpu_decides = cpu.weighted >= memory.weighted
        return map(
            "{} risk: {:.2f} from limits, {:.2f} from load".format,
            np.where(cpu_decides, "CPU", "memory").tolist(),
            np.where(cpu_decides, cpu.of_limits, memory.of_limits).tolist(),
            np.where(cpu_decides, cpu.of_load, memory.of_load).tolist(),
        )

    def risk(self, pod: Pod, nodes: Nodes, resource: str) -> Risk:
        """The score is 100 * (1 - the larger of CPU's and memory's risk), where

        of_limits = (limits - size) / (limits - requests)
        of_load   = the chance that load is above requests, by a beta distribution with its mean and deviation
        risk      = weight * of_limits + (1 - weight) * of_load
        """
        size, sums = nodes.allocatable(resource), totals(pod, nodes, resource)
        of_limits = share(np.maximum(sums.limits - size, 0), sums.limits - sums.requests)

        mean, deviation = mean_and_deviation(nodes, resource, 0.0)
        deviation *= math.sqrt(getattr(self.args.smoothing_window_size, resource))
        inputs = np.array([mean, deviation, share(sums.requests_before, size), share(sums.limits_before, size)])
        within = self._within_requests(nodes, resource, inputs)
        # Without data the mean is the requested share, which by definition would never exceed requests.
        of_load = np.where(nodes.fresh(resource), 1 - within, mean)

        weight = getattr(self.args.risk_limit_weights, resource)
        weighted = np.clip(weight * of_limits + (1 - weight) * of_load, 0, 1)
        return Risk(of_limits, of_load, np.where(size > 0, weighted, 1.0))

    def _within_requests(self, nodes: Nodes, resource: str, inputs: FloatArray) -> FloatArray:
        """The beta function is slow, and between two polls only the nodes that gained or lost a pod change."""
        memo = self._memos[resource].values
        changed = (inputs != memo[nodes.rows, :4].T).any(axis=0)
        if changed.any():
            memo[nodes.rows[changed], :4] = inputs[:, changed].T
            memo[nodes.rows[changed], 4] = _chance_within_requests(*inputs[:, changed])
        within: FloatArray = memo[nodes.rows, 4]
        return within


def totals(pod: Pod, nodes: Nodes, resource: str) -> Totals:
    size, requests, limits = nodes.allocatable(resource), nodes.requested(resource), nodes.limits(resource)
    request = pod.demand.requests.get(resource, 0.0)
    limit = max(pod.demand.limits.get(resource, 0.0), request)
    return Totals(np.minimum(requests, size), limits, np.minimum(requests + request, size), limits + limit)


def largest_variance(mean: FloatArray) -> FloatArray:
    """Of any distribution between 0 and 1 with this mean."""
    return np.maximum(mean * (1 - mean), 0.0)


def fit_beta(mean: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The beta distribution's two parameters. They are not positive where no such distribution exists."""
    concentration = share(largest_variance(mean), variance) - 1
    return mean * concentration, (1 - mean) * concentration


def beta_cdf(a: FloatArray, b: FloatArray, at: FloatArray) -> FloatArray:
    """0 where the parameters describe no distribution."""
    return np.where((a > 0) & (b > 0), np.nan_to_num(betainc(a, b, at)), 0.0)


def _chance_within_requests(
    mean: FloatArray, deviation: FloatArray, requested: FloatArray, limited: FloatArray
) -> FloatArray:
    """Every argument is a share of the node."""
    deviation = np.minimum(deviation, np.sqrt(largest_variance(mean) * 0.99))
    chance = np.where((mean <= requested) | (limited == 0), 1.0, 0.0)
    varying = np.flatnonzero((deviation > _STEADY) & (limited > 0))
    a, b = fit_beta(mean[varying], deviation[varying] ** 2)
    below_requests = beta_cdf(a, b, requested[varying])
    # Load cannot pass the limits, so the part of the curve beyond them is cut off.
    below_limits = beta_cdf(a, b, np.minimum(limited[varying], 1.0))
    chance[varying] = share(np.minimum(below_requests, below_limits), below_limits)
    return chance


def _asks_for_nothing(pod: Pod) -> bool:
    return not any(pod.demand.requests.get(name) or pod.demand.limits.get(name) for name in RESOURCES)
