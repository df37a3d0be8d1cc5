"""Learns from the metrics source: the present at every interval and, in between, the past."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Final

import numpy as np
from prometheus_client import CollectorRegistry

from loadaware.base.findings import Finding
from loadaware.base.kube.errors import KubeError
from loadaware.base.pacing import paced
from loadaware.core.cluster.hot import STARVING
from loadaware.core.cluster.load import LATEST
from loadaware.core.cluster.placeholder import is_placeholder
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History
from loadaware.core.history.owners import Census
from loadaware.daemon.learning.backlog import Backlog, Read
from loadaware.daemon.learning.intake import Starved, learn, make_up_for_starvation
from loadaware.daemon.learning.telemetry import Telemetry
from loadaware.usage.meter import PodMeter
from loadaware.usage.pieces import plan_pieces
from loadaware.usage.samples import Reading, average_by_workload, has_pod_cgroups, read_prometheus
from loadaware.usage.saturation import PastSaturation
from loadaware.usage.startups import read_startups
from watcher.providers import Provider, SourceError
from watcher.providers.prometheus import PrometheusProvider
from watcher.providers.prometheus_api import PrometheusClient
from watcher.snapshot import CPU, WINDOWS

log = logging.getLogger(__name__)

# Learning from a smaller share of the running pods is as good as not learning.
_LEAST_COVERAGE: Final = 0.1
_FAULT_FIX: Final = "Report this as a bug, with the log."
_METRICS_SERVER_FIX: Final = "Check that metrics-server runs, and grant list on pods in metrics.k8s.io."
_NO_SOURCE_FIX: Final = (
    "Have Prometheus scrape the kubelets' /metrics/cadvisor, install metrics-server, or set history.enabled: false."
)
_NO_MATCH_FIX: Final = (
    "Check that cAdvisor's series are this cluster's (metricProvider.clusterName), that every kubelet is scraped, "
    "and that the namespace and pod labels are not rewritten (honorLabels: true)."
)


class Learner:
    def __init__(
        self, history: History, meter: PodMeter, node_source: Provider | None, registry: CollectorRegistry
    ) -> None:
        self.history, self._meter = history, meter
        self._cluster, self._settings = history.cluster, history.settings
        self._client = meter.prometheus if self._settings.source == "auto" else None
        self._census = Census()
        self.backlog = Backlog(history.settings)
        self.telemetry = Telemetry(history, registry)
        self._saturation = (
            PastSaturation(node_source, self._cluster) if isinstance(node_source, PrometheusProvider) else None
        )
        # What came of the latest attempt at the present, and at the past.
        self._findings: dict[str, Finding] = {}
        self.telemetry.silent.set_function(lambda: self.is_failing)

    @property
    def is_failing(self) -> bool:
        return "present" in self._findings and not self._findings["present"].ok

    def findings(self) -> Iterator[Finding]:
        yield from self._findings.values()
        if len(self.history.periods.slot_of) >= self._settings.max_workloads:
            message = f"the history is full at {self._settings.max_workloads:,} workloads; others go by their requests"
            yield Finding("history", False, message, "Raise history.maxWorkloads.")

    def report_bug(self, error: Exception) -> bool:
        """Returns whether learning worked until now."""
        worked = not self.is_failing
        self._report("present", self._failure("learning failed", type(error).__name__, _FAULT_FIX))
        return worked

    def stand_down(self) -> None:
        """Another replica reads the source, and reports on it."""
        self._findings.clear()
        self.telemetry.coverage.set(math.nan)

    async def refresh(self) -> None:
        async for _ in paced(self.history.refresh_in_steps()):
            pass
        self.telemetry.backfilled.set(self.backlog.done if self._client else 1)

    async def read_present(self) -> bool:
        """Returns whether Prometheus, if it is the source, answered."""
        answered = True
        try:
            self._report("present", await self._read_present(self._client))
        except SourceError as error:
            self._report("present", self._failure("cannot read pods' use", error, error.fix))
            answered = False
        await self.refresh()
        await self.telemetry.publish_namespaces()
        return answered

    async def read_past(self, may_go_on: Callable[[], bool]) -> None:
        """At least one piece. Prometheus rests after each for as long as it worked."""
        if not (self._client and (reads := self.backlog.reads)):
            return
        while reads:
            began = time.monotonic()
            try:
                # It stays in the backlog meanwhile, so that a checkpoint does not count it as read.
                await self._read(self._client, reads[0])
            except SourceError as error:
                self.backlog.retry(reads.popleft())
                self._report("past", self._failure("cannot read pods' past use", error, error.fix))
                break
            reads.popleft()
            self._findings.pop("past", None)
            await asyncio.sleep(time.monotonic() - began)
            if not may_go_on():
                break
        await self.refresh()

    async def _read_present(self, client: PrometheusClient | None) -> Finding:
        census = Census()
        pods = [pod async for pod in paced(list(self._cluster.pods.values())) if not is_placeholder(pod)]
        async for pod in paced(list(self.history.departed)):
            census.note(pod)
        async for pod in paced(pods):
            census.add(pod)
        self._census, now = census, self._cluster.clock()

        found, source = [], "cAdvisor's series in Prometheus"
        if client:
            pieces = plan_pieces(census.pods_in, now, 1, self._settings.interval)
            found = [await read_prometheus(client, piece, census) for piece in pieces]
            self.backlog.extend_to(now, census)
        if not any(reading.workloads.names for reading in found):
            source = "metrics-server"
            try:
                found = [await average_by_workload(pods, await self._meter.from_metrics_server(pods, now), now)]
            except KubeError as error:
                if error.status != 404:
                    return self._failure("cannot read pods' use from metrics-server", error, _METRICS_SERVER_FIX)

        starved = await self._starved_now()
        for reading in found:
            await self.telemetry.compare(reading.workloads, census.examples)
            await self._learn(reading, starved)
        if any(reading.workloads.names for reading in found):
            self.telemetry.publish_errors()
            self.telemetry.last_sample.set(now)
        return await self._judge(found, pods, source)

    async def _starved_now(self) -> Starved:
        nodes = Nodes.all(self._cluster)
        saturated = np.maximum(nodes.measured(CPU, LATEST), nodes.measured(CPU, WINDOWS[0])) >= STARVING
        pods_on = (self._cluster.pods_on.get(row, {}) for row in nodes.rows[saturated].tolist())
        return [[(pod.namespace, pod.name) async for pods in paced(pods_on) for pod in pods.values()]]

    async def _judge(self, found: Sequence[Reading], pods: Sequence[Pod], source: str) -> Finding:
        """Whether what was read covers the pods that have run long enough to have samples."""
        measured = set[str]()
        for samples in (reading.workloads for reading in found):
            measured.update(np.array(samples.names, object)[np.isfinite(samples.use[0]).all(axis=0)])
        started_by = self._cluster.clock() - self._meter.stale_after
        covered = [pod.history_key in measured async for pod in paced(pods) if 0 < pod.started_at < started_by]
        coverage = sum(covered) / len(covered) if covered else 1.0
        self.telemetry.coverage.set(coverage)
        if not measured:
            message = "no pod's use is measured, so history learns nothing and estimates come from requests and limits"
            return Finding("history", not covered, message, _NO_SOURCE_FIX)
        if coverage < _LEAST_COVERAGE:
            message = (
                f"history's workloads, such as {min(measured)[:200]}, match {sum(covered):,} of the "
                f"{len(covered):,} running pods; the others go by their requests"
            )
            return Finding("history", False, message, _NO_MATCH_FIX)
        return Finding("history", True, f"workloads' use is learned from {source}")

    async def _read(self, client: PrometheusClient, read: Read) -> None:
        if self._cluster.clock() - read.piece.times[-1] > self._settings.lookback:
            return
        by_cgroup = await has_pod_cgroups(client, read.piece)
        if read.subject == "startups":
            async for startup in read_startups(client, read.piece, self._census, self.history.startups, by_cgroup):
                self.history.observe_startup(*startup)
            return
        reading = await read_prometheus(client, read.piece, self._census, by_cgroup)
        starved: Starved = [() for _ in read.piece.times]
        if self._saturation and reading.workloads.names:
            try:
                starved = await self._saturation.starved_pods(client, read.piece)
            except SourceError as error:
                # A source may serve the pods' past and refuse the nodes'. Uncorrected history is better than none.
                self.telemetry.failures.inc()
                log.debug("cannot read which nodes were saturated: %s", error)
        await self._learn(reading, starved, weight=read.piece.step / self._settings.interval)

    async def _learn(self, reading: Reading, starved: Starved, weight: float = 1) -> None:
        refused = self.history.periods.refused
        await make_up_for_starvation(self.history, self._census, reading, starved)
        await learn(self.history, reading, weight)
        self.telemetry.refused.inc(self.history.periods.refused - refused)

    def _failure(self, what: str, error: object, fix: str) -> Finding:
        self.telemetry.failures.inc()
        return Finding("history", False, f"{what}: {error}", fix)

    def _report(self, subject: str, finding: Finding) -> None:
        self._findings[subject] = replace(finding, subject=subject)
