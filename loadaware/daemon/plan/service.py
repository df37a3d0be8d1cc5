"""The questions about a pod that does not exist yet: `POST /api/v1/explain` and `POST /api/v1/plan`."""

from collections.abc import Iterable

import msgspec
from aiohttp import web

from loadaware.base.http import bad_request_on_error, json_reply
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.lease import Leadership
from loadaware.base.throttle import Throttle, encode_in_slices
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod, pod_record
from loadaware.core.scoring.explain import explain
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.profile import Profile
from loadaware.core.scoring.sampling import Sampler
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.plan.admission import Admission
from loadaware.daemon.plan.disks import Disks
from loadaware.daemon.plan.model import Plan, PlanError, PlanRequest
from loadaware.daemon.plan.planner import make_plan
from loadaware.daemon.plan.replicas import current_replicas
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.daemon.web.forward import on_leader


class _ExplainRequest(msgspec.Struct):
    pod: wire.PodObject
    # To ask a profile other than that of the pod's scheduler name.
    profile: str | None = None


class PlanApi(Job):
    def __init__(
        self, live: LiveConfig, placer: Placer, sync: ClusterSync, leadership: Leadership, kube: KubeApi
    ) -> None:
        self._live, self._placer, self._sync = live, placer, sync
        self._leadership, self._kube = leadership, kube
        self._explain_throttle, self._plan_throttle = Throttle(), Throttle()
        self._sampler = Sampler()

    def routes(self) -> Iterable[web.RouteDef]:
        yield web.post("/api/v1/explain", on_leader(self._leadership, self._explain))
        yield web.post("/api/v1/plan", on_leader(self._leadership, self._plan))

    async def _explain(self, request: web.Request) -> web.Response:
        async with self._explain_throttle:
            with bad_request_on_error():
                asked = decode(await request.read(), _ExplainRequest)
                pod = pod_record(asked.pod)
            explanation = await explain(self._placer, self._profile(asked.profile, pod), pod)
            return json_reply(msgspec.structs.replace(explanation, nodes=await encode_in_slices(explanation.nodes)))

    async def _plan(self, request: web.Request) -> web.Response:
        if not self._sync.synced:
            raise web.HTTPServiceUnavailable(text="the daemon has not listed the nodes and pods yet\n")
        async with self._plan_throttle:
            with bad_request_on_error():
                asked = decode(await request.read(), PlanRequest)
                pod = pod_record(asked.pod)
            try:
                plan = await self._make(asked, pod)
            except PlanError as error:
                raise web.HTTPUnprocessableEntity(text=f"{error}\n") from None
            summary = msgspec.to_builtins(msgspec.structs.replace(plan, groups=[]))
            return json_reply(summary | {"groups": await encode_in_slices(plan.groups)})

    async def _make(self, asked: PlanRequest, written: Pod) -> Plan:
        placer, admission, disks = self._placer, Admission(self._kube), None
        running = await current_replicas(placer.cluster, written)
        pod = await admission.admit(asked.pod, running)
        if asked.stateful_set and asked.stateful_set.volume_claim_templates:
            names = {replica.name for replica in running}
            disks = await Disks.read(placer.feasibility, admission, pod, asked.stateful_set, asked.replicas or 0, names)
        profile = self._profile(asked.profile, pod)
        tolerated = self._live.settings.percentage_of_clusters_to_tolerate
        plan = await make_plan(
            placer, profile, pod, asked, self._sampler, tolerated, most_added=admission.most_pods, disks=disks
        )
        plan.notes += admission.notes
        if len(running) + admission.most_pods < plan.replicas:
            plan.notes.append(admission.limited_by)
        return plan

    def _profile(self, name: str | None, pod: Pod) -> Profile:
        """The one that a request names, else that of the pod's scheduler name."""
        if pod.incomplete:
            raise web.HTTPUnprocessableEntity(text=f"the pod would be left to kube-scheduler alone: {pod.incomplete}\n")
        profile = self._placer.profile_named(name) if name else self._placer.profile_for(pod)
        if profile is None:
            names = ", ".join(known.name for known in self._placer.profiles.values())
            raise web.HTTPNotFound(text=f"no profile serves {(name or pod.scheduler_name)[:253]}; there are: {names}\n")
        return profile
