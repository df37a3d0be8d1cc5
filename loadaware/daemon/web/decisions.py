"""`/api/v1/decisions`. Any replica may have decided, so each asks the others that it knows and keeps the newest."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Final
from urllib.parse import urlencode

import aiohttp
import msgspec
from aiohttp import web

from loadaware.base.http import bad_request_on_error, json_reply
from loadaware.base.kube.lease import Leadership, host_of
from loadaware.base.pacing import batches, paced
from loadaware.base.throttle import Throttle
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.web.decision_log import DecisionLog
from loadaware.daemon.web.decision_records import DecisionRecord
from loadaware.daemon.web.forward import NO_REPLY, ask_replica

_PATH: Final = "/api/v1/decisions"
_PEER_SECONDS: Final = 3.0


class DecisionList(msgspec.Struct):
    # Newest first.
    decisions: list[DecisionRecord]
    # What the answer may lack, such as the log of a replica that did not reply.
    notes: list[str]


class PodDecision(msgspec.Struct):
    decision: DecisionRecord
    notes: list[str]


class _Query(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 50
    # One pod's "namespace/name".
    pod: str = ""
    # Part of a pod's or a node's name.
    search: str = ""
    # Set by a replica that asks another, which then asks no third.
    local: bool = False


class Decisions(Job):
    def __init__(self, live: LiveConfig, placer: Placer, leadership: Leadership) -> None:
        self._live, self._placer, self._leadership = live, placer, leadership
        self._cluster = placer.cluster
        self._started_at = self._cluster.clock()
        # Apart, or a replica's wait for its own turn would add to that for another's reply.
        self._list_throttle, self._pod_throttle = Throttle(), Throttle()
        self.log = DecisionLog(live, placer, host_of(leadership.identity))

    def routes(self) -> Iterable[web.RouteDef]:
        return [web.get(_PATH, self._list), web.get(_PATH + "/{namespace}/{name}", self._one)]

    async def _list(self, request: web.Request) -> web.Response:
        with bad_request_on_error():
            query = msgspec.convert(dict(request.query), _Query, strict=False)
        return json_reply(await self._gather(query))

    async def _one(self, request: web.Request) -> web.Response:
        namespace, name = request.match_info["namespace"], request.match_info["name"]
        found = await self._gather(_Query(limit=1, pod=f"{namespace}/{name}"))
        decision, notes = next(iter(found.decisions), None), found.notes
        if decision and decision.uid in self._cluster.pods:
            # A newer decision elsewhere cannot have led to the node that this one picked, except by chance.
            return json_reply(PodDecision(decision, [] if decision.outcome == "followed" else notes))
        pod = await self._find_pod(namespace, name)
        if decision is None:
            reasons = [f"no decision on {namespace}/{name} is in the log", *self._why_not(pod), *notes]
            raise web.HTTPNotFound(text=". ".join(reasons) + "\n")
        if pod is None:
            notes.append("The pod has since finished or been deleted")
        elif pod.uid != decision.uid:
            notes.append("This decision was on an earlier pod of the same name; none is logged for the present one")
        return json_reply(PodDecision(decision, notes))

    async def _gather(self, query: _Query) -> DecisionList:
        peers = [] if query.local else self._leadership.peer_addresses
        lists = [
            await self._own(query),
            *await asyncio.gather(*(_ask(self._leadership, address, query) for address in peers)),
        ]
        records = [record for found in lists for record in found.decisions]
        by_pod: dict[str, DecisionRecord] = {}
        # The sort is stable, so decisions of the same millisecond stay newest first.
        for decision in sorted(records, key=lambda record: record.time, reverse=True):
            by_pod.setdefault(decision.pod, decision)
        return DecisionList(list(by_pod.values())[: query.limit], [note for found in lists for note in found.notes])

    async def _own(self, query: _Query) -> DecisionList:
        log = self.log
        if query.pod:
            return DecisionList([log.record(log.entries[query.pod])] if query.pod in log.entries else [], [])
        records: list[DecisionRecord] = []
        async with self._list_throttle:
            async for entry in paced(reversed(list(log.entries.values()))):
                if entry.mentions(query.search):
                    records.append(log.record(entry))
                    if len(records) == query.limit:
                        break
        return DecisionList(records, [])

    async def _find_pod(self, namespace: str, name: str) -> Pod | None:
        """Pods are indexed by UID alone: an index by name would cost more memory than this rare search costs time."""
        async with self._pod_throttle:
            async for pods in batches(list(self._cluster.pods.values())):
                for pod in pods:
                    if pod.name == name and pod.namespace == namespace:
                        return pod
        return None

    def _why_not(self, pod: Pod | None) -> Iterable[str]:
        if pod and pod.node_name:
            yield f"The pod is on {pod.node_name}"
        if not self.log.size:
            yield "The log is off: telemetry.decisionLogSize is 0"
            return
        if pod is None:
            yield "There is no unfinished pod of that name"
            return
        if self._placer.profile_for(pod) is None:
            yield f"No profile serves its schedulerName, {pod.scheduler_name}"
            return
        full = len(self.log.entries) == self.log.size
        since = next(iter(self.log.entries.values())).time if full else self._started_at
        if not pod.node_name:
            yield f"The pod is pending, and its scheduler has not asked us about it ({pod.refusal or 'no reason yet'})"
        elif (pod.scheduled_at or pod.created_at) < int(since):
            start = datetime.fromtimestamp(since, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
            cause = f"it keeps {self.log.size} pods: telemetry.decisionLogSize" if full else "the daemon started then"
            yield f"It went there before the log begins at {start} ({cause})"
        else:
            yield (
                "It went there without our being asked: it named its node, only one node fitted, "
                "or its scheduler does not call us"
            )
        if self._live.settings.leader_election.enabled:
            asked = ", ".join([self.log.replica, *self._leadership.peer_addresses])
            yield (
                f"The logs of these replicas were asked for: {asked}. To ask another, run "
                "`kubectl port-forward pod/REPLICA 2020` and try again. A replica's log ends with its process"
            )


async def _ask(leadership: Leadership, address: str, query: _Query) -> DecisionList:
    params = urlencode({"limit": query.limit, "pod": query.pod, "search": query.search, "local": "true"})
    try:
        _, body = await ask_replica(leadership, address, f"{_PATH}?{params}", timeout=_PEER_SECONDS)
        # A refusal is plain text, and so fails here.
        return msgspec.json.decode(body, type=DecisionList)
    except NO_REPLY as error:
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            leadership.forget_peer(address)
        return DecisionList([], [f"The replica at {address} did not answer, so its decisions are missing"])
