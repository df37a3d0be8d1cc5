"""The `bind` verb, in which the extension points from `permit` to `postBind` run."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Final

import msgspec
import stamina
from aiohttp import web
from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.changes import until
from loadaware.base.http import bad_request_on_error, json_reply, read_body
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.config.profiles import binds
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.placer import Placer
from loadaware.core.scoring.plugin import POINTS, Plugin, Refuse
from loadaware.core.scoring.profile import Profile
from loadaware.daemon.extender.protocol import Message
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import counters
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync
from loadaware.plugins.policies.extender_binder import LONGEST_PERMIT

log = logging.getLogger(__name__)

# For each call of a `preBind`, `bind` or `postBind` plugin.
HOOK_SECONDS: Final = 10.0
# How far our watch may lag behind the scheduler's.
WATCH_LAG_SECONDS: Final = 5.0

_Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][-a-z0-9.]*\Z", max_length=253)]


class BindRequest(Message):
    pod_name: _Name
    pod_namespace: _Name
    node: _Name
    pod_uid: Annotated[str, msgspec.Meta(min_length=1, max_length=253)] = msgspec.field(name="PodUID")


class Binder(Job):
    def __init__(
        self, live: LiveConfig, placer: Placer, sync: ClusterSync, kube: KubeApi, registry: CollectorRegistry
    ) -> None:
        self._live, self._placer, self._sync = live, placer, sync
        self._kube, self._cluster = kube, placer.cluster
        outcomes = ("bound", "refused", "failed", "abandoned", "malformed")
        self._calls = counters(registry, "loadaware_binds", "Calls of the bind verb", "outcome", outcomes)
        self._open = Gauge("loadaware_binds_in_progress", "Open bind calls, held ones included", registry=registry)

    def extender_routes(self) -> Iterable[web.RouteDef]:
        return [web.post("/extender/bind", self._handle)]

    async def _handle(self, request: web.Request) -> web.Response:
        with self._calls["malformed"].count_exceptions(web.HTTPClientError), bad_request_on_error():
            body = await read_body(request, self._live.settings.extender.max_request_bytes)
            asked = msgspec.json.decode(body, type=BindRequest)
        outcome, error = "abandoned", ""
        try:
            with self._open.track_inprogress():
                await self._bind(asked)
            outcome = "bound"
        except Refuse as refusal:
            outcome, error = "refused", str(refusal)
        except KubeError as failure:
            outcome, error = "failed", f"loadaware cannot create the Binding: {failure}"
            log.warning("cannot bind %s/%s: %s", asked.pod_namespace, asked.pod_name, failure)
        finally:
            self._calls[outcome].inc()
            if outcome != "bound":
                self._cluster.withdraw(asked.pod_uid)
        return json_reply({"Error": error})

    async def _bind(self, asked: BindRequest) -> None:
        placer, node = self._placer, asked.node
        if self._live.settings.extender.shadow or not any(binds(profile.spec) for profile in placer.profiles.values()):
            return await self._create_binding(asked)
        pod = await self._pod(asked)
        profile = placer.profile_for(pod)
        if profile is None or pod.node_name:
            return await self._create_binding(asked)

        self._reserve(profile, pod, node)
        try:
            # A little longer than the limit, so that a plugin that waits for all of it can give its own reason.
            async with asyncio.timeout(LONGEST_PERMIT + 2):
                for plugin in profile.at["permit"]:
                    await _call(profile, plugin, "permit", pod, node)
        except (Refuse, TimeoutError) as error:
            # A gang that is not complete is no fault of the node.
            self._placer.failed_before.forget(pod)
            raise Refuse(str(error) or f"the pod got no permit in {LONGEST_PERMIT}s") from None
        for plugin in profile.at["preBind"]:
            await _call(profile, plugin, "preBind", pod, node)
        if not await self._bound_by_plugin(profile, pod, node):
            await self._create_binding(asked)
        for plugin in profile.at["postBind"]:
            await _call(profile, plugin, "postBind", pod, node)
        return None

    async def _pod(self, asked: BindRequest) -> Pod:
        """The request names the pod without carrying it."""
        if not await self._comes_true(lambda: self._sync.synced and asked.pod_uid in self._cluster.pods):
            raise Refuse("loadaware does not know the pod" if self._sync.synced else "loadaware is still starting")
        pod = self._cluster.pods[asked.pod_uid]
        if (pod.namespace, pod.name) != (asked.pod_namespace, asked.pod_name):
            raise Refuse("the UID is that of another pod")
        return pod

    async def _comes_true(self, condition: Callable[[], bool]) -> bool:
        return await until(condition, self._sync.nodes.changes, self._sync.pods.changes, timeout=WATCH_LAG_SECONDS)

    def _reserve(self, profile: Profile, pod: Pod, node: str) -> None:
        """The scheduler may have overruled our pick, or not asked for one."""
        cluster = self._cluster
        row = int(cluster.rows.find([node])[0])
        if cluster.row_of.get(pod.uid) != row and cluster.decide(pod, row, profile.estimate(pod)):
            profile.notify("reserve", pod, node)

    async def _bound_by_plugin(self, profile: Profile, pod: Pod, node: str) -> bool:
        pods = self._cluster.pods
        for plugin in profile.at["bind"]:
            result = await _call(profile, plugin, "bind", pod, node)
            # The scheduler never retries a pod that it was told is bound, so a plugin's word is not enough.
            if result is True and await self._comes_true(lambda: pod.uid not in pods or bool(pods[pod.uid].node_name)):
                return True
            if result is not None:
                profile.guarded(plugin, _expect_skip, result)
        return False

    async def _create_binding(self, asked: BindRequest) -> None:
        path = f"/api/v1/namespaces/{asked.pod_namespace}/pods/{asked.pod_name}/binding"
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": asked.pod_name, "uid": asked.pod_uid},
            "target": {"kind": "Node", "name": asked.node},
        }
        # The rest of a gang is being bound at this moment, so a passing fault is worth a few more tries.
        async for attempt in stamina.retry_context(on=_is_transient, attempts=4, timeout=10):
            with attempt:
                await self._kube.request("POST", path, body=binding)


async def _call(profile: Profile, plugin: Plugin[Any], point: str, pod: Pod, node: str) -> object:
    """None if the plugin failed."""
    try:
        async with asyncio.timeout(None if point == "permit" else HOOK_SECONDS):
            return await getattr(plugin, POINTS[point])(pod, node)
    except Exception as error:
        if isinstance(error, Refuse) and point != "postBind":
            raise Refuse(f"{plugin.name}: {error}") from None
        profile.report_failure(plugin)
        return None


def _expect_skip(result: object) -> None:
    if result is not False:
        raise ValueError("bind must return False, or bind the pod and return True")


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, KubeError) and (error.status in (0, 429) or error.status >= 500)
