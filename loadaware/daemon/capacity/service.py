"""Sizes the pools after each poll, holds their floors, and shows both."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Final

from aiohttp import web
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from loadaware.base.changes import Changes, until
from loadaware.base.findings import Finding
from loadaware.base.http import json_reply
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import give_way, paced
from loadaware.base.settings import Mode
from loadaware.capacity.floor import Floor, placeholders_for
from loadaware.capacity.planner import Plan, Planner
from loadaware.capacity.pools import MAX_NODES, find_pools
from loadaware.capacity.reasons import Overuse, find_overuse, why
from loadaware.capacity.report import PoolReport, Report
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.capacity.placeholders import SERVICE_ACCOUNT, Deployment, Placeholders, deployment_name
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import family
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.web.forward import on_leader

log = logging.getLogger(__name__)

# Finding the workload to name takes a look at every pod, and the answer changes slowly.
_PASSES_PER_SEARCH: Final = 8
_FIXES: Final = {
    "maximum": f"Raise {MAX_NODES} on its NodeScore, or take load off the pool",
    "nodes-missing": "Read the events of a Pending placeholder, and look at the node group's maximum and your quota",
    "invalid": "Correct the NodeScore's annotations",
}
_RIGHTS: Final = (
    f"The daemon needs the ServiceAccount {SERVICE_ACCOUNT} and the rights to Deployments in its namespace, "
    "which the chart's `capacity: enforce` gives it"
)
_GAUGES: Final = {
    "nodes": ("nodes", "Nodes that can take pods"),
    "needed": ("needed_nodes", "Nodes that the load needs; absent while the metrics are stale"),
    "requested": ("requested_nodes", "Nodes that the pods' requests fill"),
    "floor": ("floor_nodes", "The floor that is held, or in a dry run would be"),
    "maximum": ("max_nodes", "The highest floor"),
}


class CapacityService(Job):
    """Every replica sizes the pools, so that a new leader knows their past. Only the leader writes."""

    def __init__(
        self,
        live: LiveConfig,
        history: History,
        pools: Pools,
        sync: ClusterSync,
        leadership: Leadership,
        kube: KubeApi,
        namespace: str,
    ) -> None:
        self._live, self._pools, self._sync, self._leadership = live, pools, sync, leadership
        self._history, self._cluster = history, history.cluster
        self._planner = Planner(history, live.settings.capacity.fall_after)
        self._overuse: dict[str, Overuse | None] = {}
        self._passes = 0
        election = live.settings.leader_election
        self._placeholders = Placeholders(kube, namespace, election.lease_name if election.enabled else "")
        # An earlier daemon may have held floors.
        self._may_have_placeholders = True
        self._faults: list[Finding] = []
        self.report = Report(self._mode)
        self.reports = Changes()

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/api/v1/capacity", on_leader(self._leadership, self._reply))]

    def findings(self) -> Iterable[Finding]:
        mode = self.report.mode
        limited = [
            Finding("capacity", mode != "enforce", pool.why, _FIXES[pool.limit], pool.name)
            for pool in self.report.pools
            if pool.limit in _FIXES
        ]
        state = "capacity is off" if mode == "off" else f"capacity runs in {mode} mode"
        return [*self._faults, *limited] or [Finding("capacity", True, state)]

    def collect(self) -> Iterable[Metric]:
        pools = self.report.pools
        for field, (name, meaning) in _GAUGES.items():
            figures = {pool.name: value for pool in pools if (value := getattr(pool, field)) is not None}
            yield family(f"loadaware_capacity_{name}", meaning, "pool", figures)
        limited = GaugeMetricFamily(
            "loadaware_capacity_limited", "1 for what keeps a floor from following the need", labels=["pool", "reason"]
        )
        for pool in pools:
            if pool.limit:
                limited.add_metric([pool.name, pool.limit], 1)
        yield limited
        faults = len(self._faults) + sum(pool.limit == "invalid" for pool in pools)
        yield GaugeMetricFamily("loadaware_capacity_faults", "Floors that cannot be kept up to date", faults)

    async def run(self) -> None:
        await self._sync.until_ready()
        # The first pass would otherwise judge by the default thresholds.
        await until(lambda: self._pools.current, self._pools.refreshes, timeout=self._live.settings.poll_interval)
        while True:
            mode = self._mode
            try:
                pools, self._faults = await self._pass(mode)
            except Exception as error:  # Scheduling must outlive a fault here.
                if not any(fault.subject == "bug" for fault in self._faults):
                    log.exception("a pass of capacity failed")
                pools = []
                self._faults = [_fault("bug", f"a pass raised {type(error).__name__}", "Report this as a bug")]
            self.report = Report(mode, self._cluster.clock(), pools, [fault.message for fault in self._faults])
            self.reports.announce()
            await asyncio.sleep(self._live.settings.poll_interval)

    @property
    def _mode(self) -> Mode:
        return self._live.settings.capacity.mode if self._live.config.serves_node_scores else "off"

    async def _pass(self, mode: Mode) -> tuple[list[PoolReport], list[Finding]]:
        faults: list[Finding] = []
        stored: dict[str, Deployment] | None = None
        with _noting(faults, "read", "cannot read or remove the placeholders, so the floors stay as they are"):
            if mode == "enforce":
                stored = await self._read_floors()
            else:
                await self._remove_leftovers()
        if mode == "off":
            return [], faults

        pools = find_pools(self._pools.objects.items.values(), Nodes.all(self._cluster))
        self._planner.keep_only(pools)
        self._overuse = {pool.name: self._overuse[pool.name] for pool in pools if pool.name in self._overuse}
        self._passes += 1
        reports = []
        for pool in pools:
            async for _ in paced(self._planner.survey.prepare(pool.nodes)):
                pass
            await give_way()
            deployment = (stored or {}).get(deployment_name(pool.name))
            plan = self._planner.plan(pool, deployment.floor if deployment else Floor())
            reports.append(report := await self._report(plan))
            if mode == "enforce" and pool.maximum is not None:
                report.floor = None if stored is None else await self._enforce(plan, deployment, report.why, faults)

        kept = {deployment_name(pool.name) for pool in pools if pool.maximum is not None or pool.problem}
        with _noting(faults, "remove", "cannot remove the placeholders of a pool that has no maximum"):
            await self._remove((stored or {}).keys() - kept)
        return reports, faults

    async def _report(self, plan: Plan) -> PoolReport:
        pool, need = plan.pool, plan.need
        has_changed = need and (pool.name, need.nodes) not in ((last.name, last.needed) for last in self.report.pools)
        is_due = has_changed or self._passes % _PASSES_PER_SEARCH == 0
        if need and need.nodes > need.by_requests and is_due:
            found = [
                overuse async for overuse in paced(find_overuse(pool.nodes, need.resource, self._history)) if overuse
            ]
            self._overuse[pool.name] = max(found, key=lambda overuse: overuse.total, default=None)
        return PoolReport(
            name=pool.name,
            nodes=plan.present,
            needed=need.nodes if need else None,
            requested=need.by_requests if need else None,
            floor=None if pool.maximum is None else plan.floor.nodes,
            maximum=None if pool.problem else pool.maximum,
            limit=plan.limit,
            why=why(plan, self._overuse.get(pool.name)),
        )

    async def _read_floors(self) -> dict[str, Deployment]:
        self._may_have_placeholders = True
        # Without the NodeScores, every pool would seem to have been deleted.
        if not self._pools.objects.synced:
            raise KubeError("the NodeScores have not been listed")
        return await self._placeholders.read()

    async def _enforce(self, plan: Plan, stored: Deployment | None, reason: str, faults: list[Finding]) -> int:
        """Gives the floor that is held now."""
        pool, before = plan.pool, stored.floor.nodes if stored else 0
        refused = self._placeholders.count_refused(pool)
        floor, replicas = placeholders_for(plan.floor, plan.present, plan.full, refused, self._cluster.clock())
        if replicas < floor.nodes - plan.full:
            message = (
                f"only {replicas} placeholders of {pool.name} fit on its nodes, so the rest are withdrawn for an hour"
            )
            faults.append(_fault(f"misfits {pool.name}", message, "Read the FailedScheduling events in our namespace"))
        if stored and stored.refusal:
            message = f"the placeholders of {pool.name} are refused: {stored.refusal}"
            faults.append(_fault(f"pods {pool.name}", message, "Let the daemon's namespace have these pods"))

        # While a watch is down, nodes and NodeScores may have changed without our knowing.
        is_blind = any(store.problem for store in (self._sync.nodes, self._sync.pods, self._pools.objects))
        if self._leadership.holds_lease and not is_blind and not pool.problem and (stored or floor.nodes):
            with _noting(faults, f"write {pool.name}", f"cannot hold the floor of {pool.name}"):
                await self._placeholders.hold(pool, floor, replicas, self._live.settings.capacity.image, stored)
                if floor.nodes != before:
                    log.info("the floor goes from %d to %d: %s", before, floor.nodes, reason)
                return floor.nodes
        return before

    async def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            if self._leadership.holds_lease:
                await self._placeholders.remove(name)
                log.info("removed the placeholders %s", name)

    async def _remove_leftovers(self) -> None:
        if not (self._may_have_placeholders and self._leadership.holds_lease):
            return
        try:
            stored = await self._placeholders.read()
        except KubeError as error:
            # The chart gives these rights only to enforce, and the placeholders go when they do.
            if error.status != 403:
                raise
            stored = {}
        await self._remove(name for name, deployment in stored.items() if self._placeholders.is_ours(deployment))
        self._may_have_placeholders = not self._leadership.holds_lease

    async def _reply(self, _: web.Request) -> web.Response:
        return json_reply(self.report)


def _fault(subject: str, message: str, fix: str) -> Finding:
    return Finding("capacity", False, message, fix, subject)


@contextmanager
def _noting(faults: list[Finding], subject: str, failure: str) -> Iterator[None]:
    """A call to the API server that fails ends the block, and no more of the pass."""
    try:
        yield
    except KubeError as error:
        # The Deployment's controller wrote its status just now. The next pass starts from that.
        if error.status == 409:
            return
        fix = (
            _RIGHTS if error.status in (403, 404) else "Check that the API server can be reached and admits the change"
        )
        faults.append(_fault(subject, f"{failure}: {error}", fix))
