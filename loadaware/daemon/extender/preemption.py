"""The `preempt` verb. Plugins can take nodes out of the scheduler's proposal, and nothing else."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CollectorRegistry

from loadaware.base.http import bad_request_on_error, json_reply, read_body
from loadaware.base.kube.decoding import decode
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod, pod_record
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.plugin import Plugin
from loadaware.daemon.extender.protocol import Message
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import counters
from loadaware.daemon.live_config import LiveConfig


class MetaPod(Message):
    uid: str = msgspec.field(name="UID")


class MetaVictims(Message):
    pods: list[MetaPod] | None = None
    budget_violations: int = msgspec.field(default=0, name="NumPDBViolations")


class Victims(Message):
    pods: list[wire.Object] | None = None
    budget_violations: int = msgspec.field(default=0, name="NumPDBViolations")


class PreemptRequest(Message):
    pod: wire.PodObject
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None
    node_name_to_victims: dict[str, Victims] | None = None

    def proposal(self) -> dict[str, MetaVictims]:
        return self.node_name_to_meta_victims or {
            node: MetaVictims(
                [MetaPod(victim.metadata.uid) for victim in victims.pods or ()], victims.budget_violations
            )
            for node, victims in (self.node_name_to_victims or {}).items()
        }


class PreemptionReview(Job):
    def __init__(self, live: LiveConfig, placer: Placer, registry: CollectorRegistry) -> None:
        self._live, self._placer, self._cluster = live, placer, placer.cluster
        meaning = "Calls of the preempt verb. Narrowed means that some nodes were vetoed and others left"
        outcomes = ("allowed", "narrowed", "vetoed", "malformed")
        self._reviews = counters(registry, "loadaware_preemption_reviews", meaning, "outcome", outcomes)

    def extender_routes(self) -> Iterable[web.RouteDef]:
        return [web.post("/extender/preempt", self._handle)]

    async def _handle(self, request: web.Request) -> web.Response:
        with self._reviews["malformed"].count_exceptions(web.HTTPClientError), bad_request_on_error():
            asked = decode(await read_body(request, self._live.settings.extender.max_request_bytes), PreemptRequest)
            pod, proposal = pod_record(asked.pod), asked.proposal()
        vetoed = self._vetoed(pod, proposal)
        kept = {node: victims for node, victims in proposal.items() if node not in vetoed}
        self._reviews["allowed" if not vetoed else "narrowed" if kept else "vetoed"].inc()
        return json_reply({"NodeNameToMetaVictims": kept})

    def _vetoed(self, pod: Pod, proposal: Mapping[str, MetaVictims]) -> set[str]:
        profile = self._placer.profile_for(pod)
        if profile is None or self._live.settings.extender.shadow:
            return set()
        known = self._cluster.pods
        victims = {node: [known.get(victim.uid) for victim in listed.pods or ()] for node, listed in proposal.items()}
        vetoed: set[str] = set()
        for plugin in (*profile.implementing("preempt"), *self._placer.extra_filters):
            vetoed |= profile.guarded(plugin, _checked_veto, plugin, pod, victims, self._cluster.clock()) or set()
        return vetoed


def _checked_veto(plugin: Plugin[Any], pod: Pod, victims: Mapping[str, list[Pod | None]], now: float) -> set[str]:
    vetoed = set(plugin.preempt(pod, victims, now))
    if not vetoed <= victims.keys():
        raise ValueError("preempt must return some of the nodes that it was given")
    return vetoed
