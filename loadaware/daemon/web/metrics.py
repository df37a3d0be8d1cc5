"""`/metrics`."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from itertools import chain
from typing import Final

import numpy as np
from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from loadaware.base.findings import CHECKS, Finding
from loadaware.base.pacing import paced
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import Pools
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import family
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.web.node_metrics import node_metrics
from loadaware.daemon.web.pool_metrics import pool_metrics

_CHECKS: Final = (
    *CHECKS,
    "watch",
    "nodescore",
    "config",
    "history",
    "eviction",
    "capacity",
    "lease",
    "rbac",
    "scheduler",
    "certificate",
    "plugin",
)


class _Collected(Collector):
    """Lets one family be rendered at a time."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> Iterable[Metric]:
        return [self._metric]


class Metrics(Job):
    def __init__(
        self,
        live: LiveConfig,
        placer: Placer,
        pools: Pools,
        sync: ClusterSync,
        findings: Callable[[], list[Finding]],
        registry: CollectorRegistry,
    ) -> None:
        self._live, self._placer, self._pools = live, placer, pools
        self._sync, self._all_findings, self._registry = sync, findings, registry
        self._cluster = placer.cluster
        self._version = version("loadaware")
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(namespace="loadaware", registry=registry)

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/metrics", self._metrics)]

    def collect(self) -> Iterable[Metric]:
        cluster = self._cluster
        nodes = Nodes.all(cluster)
        fresh, known = int(nodes.fresh().sum()), int(np.isfinite(nodes.sample_age()).sum())
        failing = [finding.check for finding in self._all_findings() if not finding.ok]
        failures = CounterMetricFamily(
            "loadaware_plugin_failures",
            "Calls in which a plugin raised or returned nonsense",
            labels=["profile", "plugin"],
        )
        for profile in self._placer.profiles.values():
            for name in profile.spec.args:
                failures.add_metric([profile.name, name], profile.failures[name])
        return [
            family("loadaware_build_info", "The running version", "version", {self._version: 1}),
            family(
                "loadaware_nodes",
                "Nodes by the state of their load",
                "state",
                {"fresh": fresh, "stale": known - fresh, "unknown": len(nodes) - known},
            ),
            family(
                "loadaware_findings",
                "Checks that fail now; `loadaware doctor` gives the fixes",
                "check",
                {check: failing.count(check) for check in (*_CHECKS, *failing)},
            ),
            GaugeMetricFamily(
                "loadaware_ready", "1 once nodes and pods are listed and a poll was tried", self._sync.ready
            ),
            GaugeMetricFamily("loadaware_shadow_mode", "1 if we only observe", self._live.settings.extender.shadow),
            GaugeMetricFamily("loadaware_pods", "Unfinished pods", len(cluster.pods)),
            GaugeMetricFamily(
                "loadaware_holds", "Placements that the metrics do not show in full yet", len(cluster.holds)
            ),
            GaugeMetricFamily(
                "loadaware_unbound_decisions", "Pods picked for but not bound yet", len(cluster.decided_at)
            ),
            GaugeMetricFamily("loadaware_tasks", "Tasks on the event loop", len(asyncio.all_tasks())),
            failures,
        ]

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        families = (
            generate_latest(_Collected(metric))
            for metric in chain(self._registry.collect(), pool_metrics(self._cluster, self._pools))
        )
        per_node = node_metrics(self._cluster, self._pools) if self._live.settings.telemetry.per_node_metrics else ()
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        # A scraper that gives up is no fault of ours.
        with suppress(ConnectionError):
            await response.prepare(request)
            async for part in paced(chain(families, per_node)):
                await response.write(part)
        return response
