"""From a workload's past and a pod's spec to what the pod may use. docs/overload-risk.md gives the reasoning.

A forecast is, for each resource, the pod's use in a fixed set of futures, followed by the variance around them. Futures
mean the same for every pod, so a node's forecast is the sum of its pods', and peaks that coincide add up.

The weights and chances here were tuned together, for the fewest hot minutes in replays of the Google and Bitbrains
traces. Check any change with `benchmarks.replays.hot_minutes`.
"""

from typing import Final

import numpy as np

from loadaware.base.arrays import BoolArray, FloatArray, IntArray
from loadaware.core.cluster.records import Pod
from loadaware.core.history import periods
from loadaware.core.history.periods import LARGEST_AMOUNT, PERIODS_A_DAY, Float32Array
from watcher.snapshot import CPU, MEMORY

# The futures: each period of the last day comes again; use stays as it is now; all pods move towards their peaks at
# once; all move towards their requests.
NOW, SURGE, REQUEST, VARIANCE = range(PERIODS_A_DAY, PERIODS_A_DAY + 4)
FUTURES: Final = slice(VARIANCE)
WIDTH: Final = VARIANCE + 1
WEIGHTS: Final = np.array([*[0.02] * PERIODS_A_DAY, 0.24, 0.5, 0.02], np.float32)

# How far a pod goes towards its peak in a surge, and towards its request.
_SURGE: Final = 0.05
_TOWARDS_REQUEST: Final = 0.75
# With this many samples, a history and the pod's spec are believed equally.
_SAMPLES_TO_TRUST: Final = 4
# A workload is half-way to erratic when its deviation is this share of its mean.
_ERRATIC_FROM: Final = 0.8
# The chances of a burst: to a peak seen before, and to the limit for a workload that is erratic or unknown.
_PEAK_CHANCE: Final = 0.14
_ERRATIC_CHANCE: Final = 0.04
_UNKNOWN_CHANCE: Final = 0.002
# A limit that is far above use is a formality. In millicores and bytes.
_LARGEST_BURST: Final = np.array([8000, 16 * 2**30], np.float32)
# 1 would be replicas that burst exactly together. It is more, since a variance understates rare and large bursts.
_REPLICA_COUPLING: Final = 10


def sizes_of(pod: Pod) -> tuple[float, float, float, float]:
    """CPU and memory requests, then limits, which are 0 if there are none."""
    requests, limits = pod.demand.nonzero, pod.demand.ceilings
    cpu, memory = requests[CPU], requests[MEMORY]
    # A refresh calls this for every pod, and `min` was half of its time.
    if cpu > LARGEST_AMOUNT or memory > LARGEST_AMOUNT:
        cpu, memory = min(cpu, LARGEST_AMOUNT), min(memory, LARGEST_AMOUNT)
    return cpu, memory, limits.get(CPU, 0.0), limits.get(MEMORY, 0.0)


def forecast(summaries: Float32Array, sizes: Float32Array) -> Float32Array:
    """One forecast for each pod, given its workload's summary and its `sizes_of`.

    doubt    = 4 / (4 + samples)
    period   = max(mean in that period, recent + doubt * max(request - recent, 0))
    surge    = recent + 0.05 * (peak - recent)
    request  = recent + 0.75 * (request - recent)
    variance = 0.14 * (peak - mean)² + (0.04 * erratic + 0.002 * doubt) * (limit - mean)²
    """
    request, limit = sizes[:, :2], sizes[:, 2:]
    samples, variance = summaries[..., periods.SAMPLES], summaries[..., periods.VARIANCE]
    past = np.where(samples[..., None] > 0, summaries, request[..., None])
    # One sample says little about the coming hours, so only the present future rests on it.
    recent, mean, peak = past[..., periods.RECENT], past[..., periods.MEAN], past[..., periods.PEAK]
    doubt = _SAMPLES_TO_TRUST / (_SAMPLES_TO_TRUST + samples)

    result = np.empty((*request.shape, WIDTH), np.float32)
    # What is busy now may well stay busy, and a workload that has only begun may yet grow into its request.
    floor = recent + doubt * np.maximum(request - recent, 0)
    result[..., :NOW] = np.maximum(past[..., periods.SHAPE], floor[..., None])
    result[..., NOW] = past[..., periods.LEVEL]
    result[..., SURGE] = recent + _SURGE * (peak - recent)
    result[..., REQUEST] = recent + _TOWARDS_REQUEST * (request - recent)

    ceiling = np.maximum(np.where(limit > 0, limit, 2 * np.maximum(request, peak)), peak)
    headroom = np.clip(ceiling - mean, 0, _LARGEST_BURST)
    erratic = np.square(variance / (variance + np.square(_ERRATIC_FROM * mean) + 1))
    limit_chance = _ERRATIC_CHANCE * erratic + _UNKNOWN_CHANCE * doubt
    result[..., VARIANCE] = _PEAK_CHANCE * np.square(peak - mean) + limit_chance * np.square(headroom)
    return result


def added_variance(replicas_there: FloatArray | IntArray | int, has_history: BoolArray | bool) -> Float32Array:
    """Replicas burst together, so one more adds this many times its own variance to a node.

    Without history the variance is a guess, and too weak a reason to keep replicas apart against measured load.
    """
    return np.asarray(1 + 2 * _REPLICA_COUPLING * has_history * replicas_there, np.float32)
