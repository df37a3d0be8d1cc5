"""The checks of `doctor` that no other part of the daemon makes, and the route that gives all findings."""

import asyncio
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Final

import msgspec
from aiohttp import web

from loadaware.base.findings import Finding
from loadaware.base.http import json_reply
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import paced
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.diagnosis.access import check_rbac, needs
from loadaware.daemon.diagnosis.chart import check_replicas
from loadaware.daemon.diagnosis.plugins import plugin_findings
from loadaware.daemon.diagnosis.scheduler import check_silence
from loadaware.daemon.extender.service import Extender
from loadaware.daemon.job import Job
from loadaware.daemon.listeners import serves_extender
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.steering.service import Steering
from loadaware.daemon.web.forward import on_leader

_SHORTEST_ROUND: Final = 1.0
_LEAST_PATIENCE: Final = 5.0
# While it passes. A failing check is made again in every round.
_RBAC_SECONDS: Final = 600.0


class Findings(msgspec.Struct):
    """A finding that is ok and yet has a fix is a note."""

    leader: bool
    findings: list[Finding]
    # Only with ?probe, as these take a look at every pod.
    probed: list[Finding] = []


class Diagnosis(Job):
    def __init__(
        self,
        live: LiveConfig,
        placer: Placer,
        extender: Extender,
        steering: Steering,
        leadership: Leadership,
        kube: KubeApi,
        namespace: str,
        findings: Callable[[], list[Finding]],
    ) -> None:
        self._live, self._placer, self._extender, self._steering = live, placer, extender, steering
        self._leadership, self._kube, self._namespace = leadership, kube, namespace
        self._all_findings, self._cluster = findings, placer.cluster
        self._serves_extender = serves_extender(live.settings)
        self._rbac: list[Finding] = []
        self._rbac_config, self._rbac_checked_at = live.config, -math.inf
        self._scheduler: list[Finding] = []
        # A follower is not meant to be called.
        self._leading_since = self._cluster.clock()

    def routes(self) -> Iterable[web.RouteDef]:
        return [
            web.get("/api/v1/findings", self._reply),
            web.get("/api/v1/findings/leader", on_leader(self._leadership, self._reply)),
        ]

    def findings(self) -> Iterable[Finding]:
        yield from self._rbac
        yield from self._scheduler
        yield from plugin_findings(self._placer)
        if not self._serves_extender:
            yield Finding("scheduler", True, "the extender is not served, so no scheduler is expected to call")
        elif not self._leadership.holds_lease:
            yield Finding("scheduler", True, "this replica is a follower, and the scheduler calls the leader")
        elif not self._extender.last_called_at and not self._scheduler:
            fix = "Steer a namespace, or give a scheduler what `loadaware scheduler-config` prints. Then create a pod."
            yield Finding("scheduler", True, "no scheduler has called yet", fix)

    async def run(self) -> None:
        while True:
            await self._check_rbac()
            await asyncio.sleep(max(self._live.settings.poll_interval, _SHORTEST_ROUND))
            await self._check_scheduler()

    async def _check_scheduler(self) -> None:
        now = self._cluster.clock()
        if not self._leadership.holds_lease:
            self._leading_since = now
        since = max(self._extender.last_called_at, self._leading_since)
        patience = max(2 * self._live.settings.poll_interval, _LEAST_PATIENCE)
        pods = list(self._cluster.pods.values()) if self._serves_extender and now - since > patience else []
        if self._live.settings.second_scheduler.lease_name:
            # Beside a second scheduler, a profile for any name does not make every scheduler ours.
            pods = [pod async for pod in paced(pods) if self._steering.is_ours(pod)]
        self._scheduler = [finding async for finding in check_silence(pods, self._placer, since, patience)]

    async def _check_rbac(self) -> None:
        config, now = self._live.config, self._cluster.clock()
        passed = all(finding.ok for finding in self._rbac)
        if passed and config is self._rbac_config and now < self._rbac_checked_at + _RBAC_SECONDS:
            return
        # The watches report an API server that cannot be reached.
        with suppress(KubeError, ValueError):
            self._rbac = await check_rbac(self._kube, needs(config, self._placer, self._namespace))
            self._rbac_config, self._rbac_checked_at = config, now

    async def _reply(self, request: web.Request) -> web.Response:
        probed: list[Finding] = []
        if "probe" in request.query:
            probed += check_replicas(self._cluster.pods.values(), self._namespace)
            probed += await self._steering.check_namespaces()
        return json_reply(Findings(self._leadership.holds_lease, self._all_findings(), probed))
