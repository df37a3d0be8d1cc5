"""The arithmetic of OverloadRisk. All of it is in shares of each node's size."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

import numpy as np

from loadaware.base.arrays import FloatArray
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.history.forecast import FUTURES, VARIANCE, WEIGHTS
from loadaware.core.history.periods import Float32Array

# These three were tuned for the fewest hot minutes in `benchmarks.replays.hot_minutes`.
# The deviation of a node whose pods are all steady.
_NOISE: Final = 0.018
# How much worse a deep overload is than a shallow one: an excess of 1 / _DEPTH costs double.
_DEPTH: Final = 300
# Far from the threshold nothing else tells nodes apart, so load itself has a small cost.
_LEVELLING: Final = 0.015

# Scores are read off an imagined node, so that none depends on the cluster's other nodes. It grows for large pods.
_STEADY_NODE: Final = np.array([[32_000], [128 * 2**30]], np.float32)
_PODS_ON_STEADY_NODE: Final = 4
_STEADY_LOADS: Final = np.linspace(0, 1, 21, dtype=np.float32)
_STEADY_SCORES: Final = np.array([100, *(99 - 95 * _STEADY_LOADS), 0])


@dataclass(frozen=True, slots=True)
class Outlook:
    """`load` is by resource, future and node. `variance` and `threshold` are the same in all futures."""

    load: Float32Array
    variance: Float32Array
    threshold: Float32Array

    def plus(self, forecast: Float32Array, scale: Float32Array, variance_times: Float32Array | float) -> "Outlook":
        """With one more pod on every node. `scale` turns the forecast's units into shares."""
        load = forecast[:, FUTURES, None] * scale
        load += self.load
        variance = forecast[:, VARIANCE:, None] * scale * scale
        variance *= variance_times
        return Outlook(load, self.variance + variance, self.threshold)

    def mean(self) -> Float32Array:
        """By resource and node."""
        return _over_futures(self.load)

    def risk(self) -> tuple[Float32Array, Float32Array]:
        """By node: a cost, and the chance of being above the threshold in either resource.

        Both rest on Scarf's bound: the most that load of this mean and variance exceeds a threshold by. The chance is
        its slope.

            excess = (sqrt(gap^2 + variance) + gap) / 2, where gap = load - threshold
            cost   = excess + DEPTH * excess^2 + LEVELLING * load^2
        """
        gap = self.load - self.threshold
        # This is most of a score's time, so it is done in place.
        root = np.square(gap)
        root += self.variance + _NOISE**2
        np.sqrt(root, out=root)
        doubled = np.add(root, gap, out=gap)
        cpu, memory = _over_futures(np.divide(doubled, root, out=root)) / 2
        doubled *= np.add(doubled, 2 / _DEPTH, out=root)
        by_resource = _over_futures(doubled) * (_DEPTH / 4)
        by_resource += _LEVELLING * np.square(np.maximum(self.mean(), 0))
        return by_resource[0] + by_resource[1], cpu + memory - cpu * memory


def _over_futures(values: Float32Array) -> Float32Array:
    """The weighted mean. Not a matrix product: BLAS rounds differently on each CPU, and a replay would follow it."""
    mean: Float32Array = np.einsum("f,rfn->rn", WEIGHTS, values)
    return mean


def scale_of(size: Float32Array) -> Float32Array:
    """What turns millicores and bytes into shares, given sizes by resource and node. 0 for an unknown size."""
    return np.divide(1, size, out=np.zeros_like(size), where=size > 0)[:, None]


def prices(rise: Float32Array, amounts: Float32Array, scale: Float32Array) -> FloatArray:
    """The rise in cost for each share of the node that the pod takes, so that nodes of all sizes fill evenly."""
    cpu, memory = amounts * scale[:, 0]
    return np.asarray(rise / np.maximum(cpu + memory, 1e-9), np.float64)


def scores(rise: Float32Array, forecast: Float32Array, scale: Float32Array, threshold: float | None) -> FloatArray:
    """About the percentage left free on a steady node where a like pod would add the same risk."""
    amounts, yardstick = _yardstick(forecast.tobytes(), threshold)
    result: FloatArray = np.interp(prices(rise, amounts, scale), yardstick, _STEADY_SCORES)
    return result


@lru_cache(maxsize=4096)
def _yardstick(forecast_bytes: bytes, threshold: float | None) -> tuple[Float32Array, FloatArray]:
    """What the pod takes of each resource, and the prices that its scores are read off."""
    forecast = np.frombuffer(forecast_bytes, np.float32).reshape(len(RESOURCES), -1)
    mean, deviation = _over_futures(forecast[:, FUTURES, None]), np.sqrt(forecast[:, VARIANCE:])
    means = mean.ravel().tolist()
    sizes = [
        *means,
        *(max(spread, level / 16) for spread, level in zip(deviation.ravel().tolist(), means, strict=True)),
    ]
    # Rounded to powers of two, so that few yardsticks serve all pods.
    return mean + deviation, _steady_prices(tuple(2.0 ** round(math.log2(size)) for size in sizes), threshold)


@lru_cache(maxsize=4096)
def _steady_prices(pod: tuple[float, ...], threshold: float | None) -> FloatArray:
    """On nodes with steady load, from empty to full, for a pod of these means and then these deviations."""
    mean, deviation = np.array(pod, np.float32).reshape(2, -1, 1)
    forecast = np.hstack([np.repeat(mean, len(WEIGHTS), axis=1), np.square(deviation)])
    node = np.maximum(_STEADY_NODE, _PODS_ON_STEADY_NODE * mean)
    scale = scale_of(np.repeat(node, len(_STEADY_LOADS), axis=1))
    thresholds = np.array([[[threshold or DEFAULT_THRESHOLDS[resource]]] for resource in RESOURCES], np.float32)
    steady = Outlook(np.tile(_STEADY_LOADS, (len(node), len(WEIGHTS), 1)), np.zeros_like(scale), thresholds)
    rise = steady.plus(forecast, scale, 1).risk()[0] - steady.risk()[0]
    rising = np.maximum.accumulate(prices(rise, mean + deviation, scale))
    return np.array([0, *rising, 100 * rising[-1]])
