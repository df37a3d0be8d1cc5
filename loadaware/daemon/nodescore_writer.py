"""Writes each NodeScore's status: on change, at a capped rate, with a heartbeat."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

import msgspec
from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.changes import until
from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import give_way
from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.core.cluster.state import Cluster
from loadaware.core.nodescore.objects import (
    API_VERSION,
    NodeScoreObject,
    NodeScoreStatus,
    collection_path,
    spec_with,
)
from loadaware.core.nodescore.status import Pool, Pools, status_of
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import counters
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.watching.watches import Watches

_KIND: Final = {"apiVersion": API_VERSION, "kind": "NodeScore"}
_DEFAULT_SPEC: Final = spec_with(DEFAULT_THRESHOLDS)
# What earlier releases gave the object `default`.
_EARLIER_DEFAULT_SPEC: Final = spec_with(dict.fromkeys(DEFAULT_THRESHOLDS, 0.9))
# etcd's default limit on a request.
MAX_STATUS_BYTES: Final = 1536 * 1024
_NODES_PER_INTERVAL: Final = 500
_WRITE_SECONDS: Final = 10.0
_POOL_ADVICE: Final = "Split the nodes into pools: one NodeScore each, with the annotation loadaware.io/node-selector"


class NodeScoreWriter(Job):
    """Every replica keeps the pools current, since eviction and the status page read them. Only the leader writes."""

    def __init__(
        self,
        live: LiveConfig,
        cluster: Cluster,
        pools: Pools,
        sync: ClusterSync,
        watches: Watches,
        leadership: Leadership,
        kube: KubeApi,
        namespace: str,
        registry: CollectorRegistry,
    ) -> None:
        self._live, self._cluster, self._pools = live, cluster, pools
        self._sync, self._watches, self._leadership = sync, watches, leadership
        self._kube, self._namespace = kube, namespace
        self._path = collection_path(self._namespace)
        self._problems: list[Finding] = []
        self._default_checked = False
        results = ("ok", "conflict", "too_large", "error")
        self._writes = counters(registry, "loadaware_nodescore_writes", "NodeScore status writes", "result", results)
        self._in_step = Gauge(
            "loadaware_nodescore_last_success_timestamp_seconds",
            "When this replica, as the leader, last found or made every NodeScore up to date",
            registry=registry,
        )

    def findings(self) -> Iterable[Finding]:
        pools = self._pools.current
        return self._problems or ([Finding("nodescore", True, f"serving {', '.join(pools)}")] if pools else [])

    async def run(self) -> None:
        if not self._live.config.serves_node_scores:
            await asyncio.Future()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watches.watch(self._path, self._pools.objects))
            await self._sync.until_ready()
            objects = self._pools.objects
            while await until(lambda: objects.synced, objects.changes):
                self._pools.refresh(self._live.settings.evict_after)
                await self._write_all()
                # A write costs us and the API server in proportion to its size.
                size = max(1, len(self._cluster.nodes) / _NODES_PER_INTERVAL)
                pause = self._live.settings.node_score.min_interval * size
                await until(lambda: objects.items and not self._pools.current, objects.changes, timeout=pause)

    async def _write_all(self) -> None:
        problems = [await self._keep_default()]
        for pool in list(self._pools.current.values()):
            problems.append(await self._write(pool))
            if pool.warning:
                # A pool may be empty because it was scaled to zero.
                fix = "Correct the annotation" if pool.problem else "Unless the pool is scaled to zero, correct it"
                problems.append(Finding("nodescore", not pool.problem, pool.warning, fix, f"{pool.name} annotations"))
        self._problems = [problem for problem in problems if problem]
        if self._leadership.holds_lease and self._pools.current and all(problem.ok for problem in self._problems):
            self._in_step.set(self._cluster.clock())

    async def _keep_default(self) -> Finding | None:
        objects, default = self._pools.objects, self._pools.current.get("default")
        if not self._leadership.holds_lease or objects.problem:
            return None
        try:
            if not objects.items:
                body = _KIND | {"metadata": {"name": "default"}, "spec": _DEFAULT_SPEC}
                await self._kube.request("POST", self._path, body=body)
            elif default and default.source.spec == _EARLIER_DEFAULT_SPEC and not self._default_checked:
                await self._upgrade_default()
                self._default_checked = True
        except KubeError as error:
            if error.status not in (404, 409):
                return self._failure("default", error)
        return None

    async def _upgrade_default(self) -> None:
        """Thresholds that an earlier release chose follow the present defaults. Those that a user chose stay."""
        path = f"{self._path}/default"
        metadata = msgspec.json.decode(await self._kube.request("GET", path))["metadata"]
        writers = {entry["manager"] for entry in metadata.get("managedFields", ())}
        # The API server names a writer after its User-Agent. Helm and `kubectl apply` also leave annotations.
        if writers == {"loadaware"} and not metadata.get("annotations"):
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "spec": _DEFAULT_SPEC}
            await self._kube.request("PATCH", path, body=patch, content_type="application/merge-patch+json")

    async def _write(self, pool: Pool) -> Finding | None:
        # A profile that scores from a NodeScore's status would only feed that status back to itself.
        if not self._leadership.holds_lease or (pool.profile and "NodeScore" in pool.profile.plugins):
            return None
        settings = self._live.settings.node_score
        await give_way()
        status = status_of(pool, self._cluster, settings.reference_pod)
        await give_way()
        if not (self._leadership.holds_lease and _is_due(pool.source.status, status, settings.heartbeat)):
            return None
        try:
            await self._replace_status(pool.source, status)
        except KubeError as error:
            # The watch will bring the edit or the deletion, and the next pass follows it.
            if error.status in (404, 409):
                self._writes["conflict"].inc()
                return None
            if _is_too_large(error) and pool.source.status != NodeScoreStatus():
                # Readers are better served by no figures than by ones that will never be renewed.
                with suppress(KubeError):
                    await self._replace_status(pool.source, NodeScoreStatus())
            return self._failure(pool.name, error)
        self._writes["ok"].inc()
        return None

    async def _replace_status(self, source: NodeScoreObject, status: NodeScoreStatus) -> None:
        # With the version, a status computed for a spec that has since been edited is refused.
        metadata = {"name": source.metadata.name, "resourceVersion": source.metadata.resource_version}
        body = msgspec.json.encode(_KIND | {"metadata": metadata, "spec": source.spec, "status": status})
        if len(body) > MAX_STATUS_BYTES:
            raise KubeError(f"{len(body):,} bytes are more than etcd stores", status=413, reason="TooLarge")
        path = f"{self._path}/{source.metadata.name}/status"
        await self._kube.request("PUT", path, body=body, timeout=_WRITE_SECONDS)

    def _failure(self, name: str, error: KubeError) -> Finding:
        self._writes["too_large" if _is_too_large(error) else "error"].inc()
        if _is_too_large(error):
            fix = _POOL_ADVICE
        elif error.status == 403:
            fix = "Grant the daemon create, get and patch on nodescores, and update on nodescores/status"
        else:
            fix = f"Check that the API server can be reached and that the namespace {self._namespace} exists"
        return Finding("nodescore", False, f"cannot write the NodeScore {name}: {error}", fix, name)


def _is_too_large(error: KubeError) -> bool:
    return error.status == 413 or "too large" in error.message or "larger than max" in error.message


def _is_due(stored: NodeScoreStatus, new: NodeScoreStatus, heartbeat: float) -> bool:
    """If only `updateTime` has moved, the write can wait for the heartbeat."""
    if (
        stored.update_time
        and new.update_time
        and abs((new.update_time - stored.update_time).total_seconds()) < heartbeat
    ):
        new = msgspec.structs.replace(new, update_time=stored.update_time)
    return new != stored
