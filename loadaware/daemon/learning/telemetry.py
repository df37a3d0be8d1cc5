"""The history's metrics, among them how far estimates were from what was measured next."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Final

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge

from loadaware.base.arrays import FloatArray
from loadaware.base.pacing import paced
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.history.model import HISTORY, REQUESTS, History
from loadaware.usage.samples import Samples
from watcher.snapshot import CPU, MEMORY

_NAMES_A_STEP: Final = 200
_MOST_NAMESPACES: Final = 100
# No namespace can have this name.
_OTHER_NAMESPACES: Final = "(other)"


class Telemetry:
    def __init__(self, history: History, registry: CollectorRegistry) -> None:
        self._history = history
        workloads = Gauge("loadaware_history_workloads", "Workloads that have a history", registry=registry)
        workloads.set_function(lambda: len(history.periods.slot_of))
        self.backfilled = Gauge(
            "loadaware_history_backfill_ratio", "The share of the lookback that has been read", registry=registry
        )
        self.last_sample = Gauge(
            "loadaware_history_last_sample_timestamp_seconds", "The time of the newest sample", registry=registry
        )
        self.failures = Counter("loadaware_history_read_failures", "Reads of pods' use that failed", registry=registry)
        self.refused = Counter(
            "loadaware_history_refused_samples", "Samples dropped because of history.maxWorkloads", registry=registry
        )
        self.silent = Gauge("loadaware_history_silent", "1 while history is not learning", registry=registry)
        self.coverage = Gauge(
            "loadaware_history_coverage_ratio",
            "The share of running pods whose workload was in the last sample",
            registry=registry,
        )
        # Prometheus would rename a label `namespace`, which it gives to the daemon's own.
        self._use, self._requests = (
            Gauge(
                f"loadaware_namespace_{name}",
                f"Cores or bytes that a namespace's running pods {verb}, of those with history",
                ["workload_namespace", "resource"],
                registry=registry,
            )
            for name, verb in (("use", "use"), ("requests", "request"))
        )
        self._error = Gauge(
            "loadaware_estimate_error_ratio",
            "Summed distance between each workload's estimate and its next sample, over summed use",
            ["resource", "source"],
            registry=registry,
        )
        # By source, then distance or use, then resource.
        self._sums = {source: np.zeros((2, len(RESOURCES))) for source in (HISTORY, REQUESTS)}
        for resource in RESOURCES:
            for source in self._sums:
                self._error.labels(resource, source).set(math.nan)

    async def compare(self, samples: Samples, examples: Mapping[str, Pod]) -> None:
        """Call before the history takes in these samples, which are of one moment."""
        unknown = dict.fromkeys(RESOURCES, math.nan)
        async for first in paced(range(0, len(samples.names), _NAMES_A_STEP)):
            names, use = (
                samples.names[first : first + _NAMES_A_STEP],
                samples.use[0, :, first : first + _NAMES_A_STEP].T,
            )
            asked = [examples[name].demand.nonzero if name in examples else unknown for name in names]
            requests = np.array([[amounts[resource] for resource in RESOURCES] for amounts in asked])
            for source, estimate in ((HISTORY, self._history.levels(names)), (REQUESTS, requests)):
                distance = np.abs(estimate - use)
                self._sums[source] += [np.nansum(distance, axis=0), use.sum(0, where=~np.isnan(distance))]

    async def publish_namespaces(self) -> None:
        """Those with the largest share of the cluster's use or requests have series of their own."""
        # Use and then requests, by resource.
        sums = defaultdict[str, FloatArray](lambda: np.zeros((2, len(RESOURCES))))
        async for pod in paced(list(self._history.cluster.pods.values())):
            if pod.started_at and (estimate := self._history.estimate(pod)).source == HISTORY:
                requests = pod.demand.requests
                sums[pod.namespace] += (estimate[:2], (requests.get(CPU, 0.0), requests.get(MEMORY, 0.0)))
        if len(sums) > _MOST_NAMESPACES:
            names, amounts = list(sums), np.array(list(sums.values()))
            shares = (amounts / np.maximum(amounts.sum(axis=0), 1)).sum(axis=(1, 2))
            smallest = np.argsort(-shares, kind="stable")[_MOST_NAMESPACES:].tolist()
            sums[_OTHER_NAMESPACES] = np.sum([sums.pop(names[index]) for index in smallest], axis=0)
        for index, gauge in enumerate((self._use, self._requests)):
            gauge.clear()
            for namespace, amounts in sums.items():
                gauge.labels(namespace, CPU).set(amounts[index, 0] / 1000)
                gauge.labels(namespace, MEMORY).set(amounts[index, 1])

    def publish_errors(self) -> None:
        for source, sums in self._sums.items():
            for resource, (distance, use) in zip(RESOURCES, sums.T.tolist(), strict=True):
                if use > 0:
                    self._error.labels(resource, source).set(distance / use)
            sums.fill(0)
