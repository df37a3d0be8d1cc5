"""The `filter` and `prioritize` verbs, answered from memory."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import Final

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Counter, Histogram

from loadaware.base.findings import Finding
from loadaware.base.http import bad_request_on_error, json_reply, read_body
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.lease import Leadership
from loadaware.base.pacing import expect_urgent_calls
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.choice import PREFERENCES
from loadaware.core.scoring.handover import handover, may_be_spread_by_service
from loadaware.core.scoring.placer import Decision, Placer
from loadaware.core.scoring.profile import Profile, Verdict
from loadaware.daemon.extender.protocol import Candidates, FilterReply, HostScore
from loadaware.daemon.extender.reply import host_scores
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import counters
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync

log = logging.getLogger(__name__)

_BUCKETS: Final = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0)
# For this many seconds after a start, a call waits for our first data, though not past the scheduler's timeout.
_STARTING: Final = 30
_WAIT_WHILE_STARTING: Final = 0.8
# Services are watched from the first pod that one could matter to, and that pod waits this long for their list.
_WAIT_FOR_SERVICES: Final = 0.3

Verb = Callable[[Candidates, Pod, list[str]], object]


class Extender(Job):
    def __init__(
        self, live: LiveConfig, placer: Placer, sync: ClusterSync, leadership: Leadership, registry: CollectorRegistry
    ) -> None:
        self._live, self._placer, self._sync = live, placer, sync
        self._leadership, self._cluster = leadership, placer.cluster
        self._duration = Histogram(
            "loadaware_extender_duration_seconds", "Time to answer", ["verb"], buckets=_BUCKETS, registry=registry
        )
        self._bad_requests = Counter(
            "loadaware_extender_bad_requests", "Malformed, oversized or too slow", registry=registry
        )
        self._bad_by_status: defaultdict[int, int] = defaultdict(int)
        self._decisions = Counter("loadaware_decisions", "Pods that we picked a node for", registry=registry)
        self._last_resorts = Counter(
            "loadaware_all_candidates_hot", "Pods admitted to the least bad of overloaded nodes", registry=registry
        )
        self._refusals = Counter(
            "loadaware_pods_refused", "Times that our filters left a pod no node", registry=registry
        )
        meaning = "What became of our picks. In shadow mode, overruled means that we would have chosen otherwise"
        outcomes = ("followed", "overruled", "withdrawn")
        self._outcomes = counters(registry, "loadaware_placements", meaning, "outcome", outcomes)
        meaning = "Pods that load kept off the node that this preference favoured"
        self._overruled = counters(registry, "loadaware_preferences_overruled", meaning, "preference", PREFERENCES)
        self._related = placer.feasibility.related
        # The last decision of `filter` and its candidates, if it left the choice to the scheduler.
        self._handed_over: tuple[Decision, list[str]] | None = None
        # When the scheduler last called; 0 if it never has.
        self.last_called_at = 0.0
        self._began_at = self._cluster.clock()

    def extender_routes(self) -> Iterable[web.RouteDef]:
        return [
            web.post("/extender/filter", self._handler("filter", self._filter)),
            web.post("/extender/prioritize", self._handler("prioritize", self._prioritize)),
        ]

    def findings(self) -> Iterable[Finding]:
        if self.last_called_at:
            ago = self._cluster.clock() - self.last_called_at
            yield Finding("scheduler", True, f"a scheduler last called {ago:.0f}s ago")

    def _handler(self, name: str, verb: Verb) -> Handler:
        duration = self._duration.labels(name)

        async def handle(request: web.Request) -> web.Response:
            try:
                body = await read_body(request, self._live.settings.extender.max_request_bytes)
                started = perf_counter()
                with bad_request_on_error():
                    candidates = decode(body, Candidates)
                    pod, names = self._sync.pods.record_of(candidates.pod), candidates.names()
            except web.HTTPClientError as error:
                self._note_bad_request(request, error)
                raise
            self.last_called_at = self._cluster.clock()
            self._leadership.note_scheduler_call()
            if not self._sync.ready and self.last_called_at - self._began_at < _STARTING:
                await self._sync.until_ready(_WAIT_WHILE_STARTING)
            elif not self._related.services.wanted.is_set() and may_be_spread_by_service(pod):
                self._related.services.wanted.set()
                await self._related.until_listed(_WAIT_FOR_SERVICES)
            expect_urgent_calls()
            reply = json_reply(verb(candidates, pod, names))
            duration.observe(perf_counter() - started)
            return reply

        return handle

    def _note_bad_request(self, request: web.Request, error: web.HTTPClientError) -> None:
        self._bad_requests.inc()
        self._bad_by_status[error.status] += 1
        # The 1st, 2nd, 4th, ... of each kind, so as not to flood the log.
        if self._bad_by_status[error.status].bit_count() == 1:
            log.warning("refused %s from %s with %d: %r", request.path, request.remote, error.status, error.text)

    def _profile(self, pod: Pod) -> Profile | None:
        """None lets the pod pass through. Until nodes and pods are listed, any advice would be a guess."""
        return self._placer.profile_for(pod) if self._sync.synced and not pod.incomplete else None

    def _filter(self, candidates: Candidates, pod: Pod, names: list[str]) -> FilterReply:
        """Answers with our pick alone where it can. The scheduler then binds there without scoring."""
        reply, profile = FilterReply(), self._profile(pod)
        kept: Sequence[int] = range(len(names))
        self._handed_over = None
        if profile and not self._live.settings.extender.shadow:
            verdict, decision = self._propose(pod, profile, names)
            kept, reported = [], verdict.rejected
            if decision and (several := handover(decision, self._related.services)):
                decision.handed_over, self._handed_over = several.reason, (decision, names)
                kept = several.nodes.nonzero()[0].tolist()
                reported = [rejected._replace(mask=rejected.mask & ~several.nodes) for rejected in reported]
            elif decision:
                self._placer.failed_before.note_pick(pod, decision.node)
                kept = [decision.scored.nonzero()[0].item(decision.choice.best)]
            for plugin, reason, mask in reported:
                failed = map(names.__getitem__, mask.nonzero()[0].tolist())
                reply.failed_and_unresolvable_nodes |= dict.fromkeys(failed, f"{plugin}: {reason}")
        if candidates.node_names is None and candidates.nodes is not None:
            reply.nodes = {"items": list(map((candidates.nodes.items or []).__getitem__, kept))}
        else:
            reply.node_names = list(map(names.__getitem__, kept))
        return reply

    def _prioritize(self, _: Candidates, pod: Pod, names: list[str]) -> list[HostScore]:
        """For shadow mode, and for schedulers that were wired by an earlier release or by hand."""
        settings, profile = self._live.settings.extender, self._profile(pod)
        filtered, self._handed_over = self._handed_over, None
        if filtered and filtered[0].pod.uid == pod.uid and filtered[0].node in (left := set(names)):
            # The same attempt, which is decided and counted already.
            return [score for score in host_scores(*filtered, settings) if score.host in left]
        # Only `filter` steers a pod away from where it failed. Scores for the same pod and nodes stay the same.
        self._placer.failed_before.forget(pod)
        decision = self._propose(pod, profile, names)[1] if profile else None
        if decision is None or settings.shadow:
            return [HostScore(name, 0) for name in names[: settings.shortlist]]
        return host_scores(decision, names, settings)

    def _propose(self, pod: Pod, profile: Profile, names: list[str]) -> tuple[Verdict, Decision | None]:
        # The scheduler's one loop waits for the reply, and need not wait for our bookkeeping.
        asyncio.get_running_loop().call_soon(self._placer.commit)
        return self._placer.propose(pod, profile, self._cluster.rows.find(names))

    def count_decision(self, decision: Decision) -> None:
        self._decisions.inc()
        if decision.verdict.last_resort:
            self._last_resorts.inc()
        if overruled := decision.overruled:
            for preference in overruled.preferences:
                self._overruled[preference].inc()

    def count_refusal(self, *_: object) -> None:
        self._refusals.inc()

    def count_outcome(self, pod: Pod, picked: str) -> None:
        outcome = "followed" if pod.node_name == picked else "overruled" if pod.node_name else "withdrawn"
        self._outcomes[outcome].inc()
