"""Runs eviction in the daemon, and shows what it does."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Final

from aiohttp import web
from prometheus_client import CollectorRegistry

from loadaware.base.changes import Changes, until
from loadaware.base.findings import Finding
from loadaware.base.http import json_reply
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.lease import Leadership
from loadaware.base.settings import Mode
from loadaware.base.throttle import Throttle
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.evicting.enforcer import Enforcer
from loadaware.daemon.evicting.metrics import EvictionMetrics
from loadaware.daemon.evicting.passes import Passes, PassResult
from loadaware.daemon.job import Job
from loadaware.daemon.listeners import serves_extender
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.watching.watches import Watches
from loadaware.daemon.web.forward import on_leader
from loadaware.eviction.evictor import Evictor
from loadaware.eviction.hot_nodes import Stop
from loadaware.eviction.report import Report, backoff_rows, mismatches, payoff_row, recent_rows
from loadaware.eviction.victims import EvictionPlan
from loadaware.usage.meter import PodMeter

log = logging.getLogger(__name__)

_FIXES: Final = {
    "stale-metrics": "Repair the metrics source; eviction goes on by itself",
    "pool-hot": "Add nodes to the pool, or raise eviction.maxHotShare",
    "no-pool": "Create a NodeScore with thresholds",
    "api": "Check that the API server can be reached, and that the daemon has the permissions in docs/eviction.md",
    "ledger": "Grant create and update on the ConfigMap. If it is unreadable, upgrade the daemon or delete it",
    "pod-usage": "Have Prometheus scrape the kubelets' cAdvisor, or install metrics-server",
    "clock": "Run NTP on the control plane",
    "fault": "Report this as a bug, with the log",
    "not-paying": "Look at why the heat is so brief, or raise --evict-after. pauseUnlessPaying: false ends the pause",
    "evict": "Grant create on pods/eviction to the daemon's service account, and check admission webhooks",
    "taint": "Grant get and patch on nodes to the daemon's service account",
    "event": "Grant create on events to the daemon's service account",
    "stuck": "Look at the workload's pods with kubectl describe",
    "mismatch": "Set the filter's usageThresholds at or below the evictThreshold, or pods will bounce",
    "leftover": "Run `loadaware evict --clear-taints`",
}


class EvictionService(Job):
    def __init__(
        self,
        live: LiveConfig,
        evictor: Evictor,
        meter: PodMeter,
        pools: Pools,
        sync: ClusterSync,
        watches: Watches,
        leadership: Leadership,
        kube: KubeApi,
        namespace: str,
        registry: CollectorRegistry,
    ) -> None:
        self._live, self._evictor, self._pools = live, evictor, pools
        self._sync, self._watches, self._leadership = sync, watches, leadership
        self._cluster = evictor.cluster
        self.report = Report(self._mode, leader=False)
        self.reports = Changes()
        self._metrics = EvictionMetrics(registry)
        self._metrics.show(self.report)
        self._enforcer = Enforcer(live, leadership, kube, evictor, self._metrics)
        self._passes = Passes(live, pools, sync, kube, namespace, evictor, self._enforcer, meter)
        self._serves_extender = serves_extender(live.settings)
        self._throttle = Throttle()
        self._problems: dict[str, Finding] = {}

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/api/v1/evictions", on_leader(self._leadership, self._reply))]

    def findings(self) -> Iterable[Finding]:
        state = "is off" if self.report.mode == "off" else f"runs in {self.report.mode} mode"
        return list(self._problems.values()) or [Finding("eviction", True, f"eviction {state}")]

    async def run(self) -> None:
        """A reload can change the mode. While it is off, nothing is watched, and only leftover taints are removed."""
        while True:
            while self._mode == "off":
                await self._sync.until_ready()
                await self._publish(PassResult(tainted_nodes=len(await self._enforcer.keep_taints(()))))
                pause = self._live.settings.poll_interval
                await until(lambda: self._mode != "off", self._live.changes, timeout=pause)
            await self._run_until_off()
            self._evictor.stand_down()

    @property
    def _mode(self) -> Mode:
        return self._live.settings.eviction.mode if self._live.config.serves_node_scores else "off"

    async def _run_until_off(self) -> None:
        store, budgets = self._passes.store, self._evictor.budgets
        store.synced = budgets.synced = False
        only_ours = {"fieldSelector": f"metadata.name={store.name}"}
        async with asyncio.TaskGroup() as tasks:
            watches = [
                tasks.create_task(self._watches.watch(store.collection, store, only_ours)),
                tasks.create_task(self._watches.watch("/apis/policy/v1/poddisruptionbudgets", budgets)),
            ]
            await self._started_up()
            while self._mode != "off":
                with self._metrics.duration.time():
                    await self._publish(await self._pass())
                await asyncio.sleep(self._live.settings.poll_interval)
            for watch in watches:
                watch.cancel()

    async def _started_up(self) -> None:
        """A pass that came sooner would raise an alarm over lists that are on their way, and drop the taints."""
        stores = (self._pools.objects, self._passes.store, self._evictor.budgets)
        await self._sync.until_ready()
        await until(
            lambda: all(store.synced or store.problem for store in stores), *(store.changes for store in stores)
        )
        patience = 3 * self._live.settings.node_score.min_interval
        await until(lambda: self._pools.current, self._pools.refreshes, timeout=patience)

    async def _pass(self) -> PassResult:
        settings = self._live.settings
        self._evictor.settings, self._evictor.evict_after = settings.eviction, settings.evict_after
        self._evictor.advising = self._serves_extender and not settings.extender.shadow
        try:
            return await self._passes.run_one()
        except Exception as error:  # Scheduling must outlive a fault in eviction.
            if "fault" not in self._problems:
                log.exception("a pass of eviction failed")
            return PassResult(EvictionPlan([Stop("fault", f"a pass raised {type(error).__name__}")]))

    async def _publish(self, result: PassResult) -> None:
        evictor, metrics, mode = self._evictor, self._metrics, self._mode
        acting, failures = self._enforcer.may_write(), self._enforcer.failures
        if not (result.tainted_nodes or (acting and (result.hot_nodes or evictor.ledger.evictions))):
            failures.clear()
        stops = result.plan.stops + ([Stop("ledger", failures["ledger"])] if "ledger" in failures else [])
        troubles = {kind: message for kind, message in failures.items() if kind != "ledger"}
        stuck = evictor.stuck() if mode != "off" else []
        if stuck:
            troubles["stuck"] = f"evicted, but not gone or not replaced: {', '.join(late.pod for late in stuck[:5])}"
        if result.tainted_nodes and mode != "enforce":
            troubles["leftover"] = f"nodes that still have our taint: {result.tainted_nodes}"
        pools = self._pools.current.values() if mode != "off" else ()
        advice = [message for pool in pools for message in mismatches(pool)]
        warnings = [*troubles.values(), *advice, *(pool.warning for pool in pools if pool.warning)]
        if mode == "enforce" and not acting:
            warnings.append("this replica does not hold the Lease, so it carries out none of this plan")

        nodes = result.plan.nodes
        recent, backoffs = recent_rows(evictor.ledger), backoff_rows(evictor.ledger, evictor.now)
        leader = self._leadership.holds_lease
        queued, payoff = sorted({*result.hot_nodes} - {node.name for node in nodes}), payoff_row(evictor.ledger)
        now = self._cluster.clock()
        self.report = Report(mode, leader, now, stops, warnings, nodes, recent, backoffs, queued, payoff)
        self.reports.announce()
        metrics.show(self.report)
        metrics.hot_nodes.set(len(result.hot_nodes))
        metrics.tainted_nodes.set(result.tainted_nodes)
        metrics.stuck_pods.set(len(stuck))
        blocked = any(not node.relieved for node in nodes) or (nodes and failures.keys() & {"ledger", "evict"})
        metrics.stuck.set(bool(acting and (blocked or stuck)))

        if advice:
            troubles["mismatch"] = "; ".join(advice)
        problems = {stop.reason: f"eviction is stopped: {stop.message}" for stop in reversed(stops)} | troubles
        # A dry run harms nothing, so only what it left behind fails a check.
        self._problems = {
            kind: Finding("eviction", mode != "enforce" and kind != "leftover", message, _FIXES[kind], kind)
            for kind, message in problems.items()
        }

    async def _reply(self, _: web.Request) -> web.Response:
        async with self._throttle:
            return json_reply(self.report)
