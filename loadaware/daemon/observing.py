"""Watches other schedulers' bindings, and serves `GET /api/v1/observed`."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Final

from aiohttp import web
from prometheus_client.metrics_core import CounterMetricFamily, Metric

from loadaware.base.http import json_reply
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import paced
from loadaware.core.cluster.placeholder import is_placeholder
from loadaware.core.cluster.records import Pod
from loadaware.core.observing.audit import Audit
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import family
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.web.forward import on_leader

log = logging.getLogger(__name__)

# A pod is judged as its binding arrives, which is the only moment at which the cluster is as its scheduler saw it. So
# that the watch keeps up, judging gets this share of the time, and can save up this many seconds for a burst.
_SHARE_OF_TIME: Final = 0.25
_BURST_SECONDS: Final = 3.0


class TimeBudget:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._left, self._counted_at = _BURST_SECONDS, clock()

    def spend_on(self, work: Callable[[], None]) -> bool:
        """False if there was no time left for it."""
        started = self._clock()
        self._left = min(self._left + (started - self._counted_at) * _SHARE_OF_TIME, _BURST_SECONDS)
        self._counted_at = started
        if self._left <= 0:
            return False
        work()
        self._left -= self._clock() - started
        return True


class Observing(Job):
    def __init__(self, live: LiveConfig, placer: Placer, sync: ClusterSync, leadership: Leadership) -> None:
        self._live, self._placer, self._sync, self._leadership = live, placer, sync, leadership
        self._audit = Audit(placer, lambda: live.settings.observe)
        self._budget = TimeBudget()
        self._faults = 0

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get("/api/v1/observed", on_leader(self._leadership, self._observed))]

    def note_binding(self, pod: Pod) -> None:
        # A DaemonSet's pod has only one node to go to, and a placeholder adds no load.
        watched = self._live.settings.observe.enabled and not pod.of_daemon_set and not is_placeholder(pod)
        if watched and not self._budget.spend_on(lambda: self._judge(pod)):
            self._audit.outcomes["skipped"] += 1

    def _judge(self, pod: Pod) -> None:
        try:
            self._audit.judge(pod)
        except Exception:  # The pod watch calls this, and would end, or take the pod for unreadable.
            self._audit.outcomes["unjudged"] += 1
            self._faults += 1
            if self._faults.bit_count() == 1:
                log.exception("cannot judge the binding of %s", pod.key)

    async def run(self) -> None:
        if self._live.settings.observe.enabled:
            # A binding cannot wait for a list.
            for mirror in self._placer.feasibility.related.all:
                mirror.wanted.set()
        while True:
            await self._sync.polls.next()
            if self._live.settings.observe.enabled:
                async for _ in paced(self._audit.review()):
                    pass

    def collect(self) -> Iterable[Metric]:
        audit, meaning = self._audit, "Bindings by any scheduler, once their outcome is known"
        yield family("loadaware_observed_pods_total", meaning, "outcome", audit.outcomes)
        yield CounterMetricFamily(
            "loadaware_observed_avoidable", "Misplaced pods for which our own pick was safe", audit.avoidable
        )

    async def _observed(self, _: web.Request) -> web.Response:
        return json_reply(self._audit.report())
