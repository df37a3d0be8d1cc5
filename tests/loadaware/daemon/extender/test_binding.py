"""The bind and preempt verbs over HTTP. The API server is a stand-in, so that it can be made to fail."""

import asyncio
from contextlib import AsyncExitStack

import msgspec
import numpy as np
import pytest
import stamina
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from loadaware.base.kube.errors import KubeError
from loadaware.config.loader import config_from
from loadaware.core.cluster import wire
from loadaware.core.scoring.plugin import POINTS
from loadaware.daemon.extender import binding
from loadaware.daemon.plugin_tasks import PluginTasks
from loadaware.daemon.wiring import Daemon
from loadaware.plugin import Plugin, Refuse
from loadaware.sim.demo.cluster import SimulatedCluster
from tests.support import objects
from tests.support.policies import enabling, register
from tests.support.world import as_pod

POD = objects.pod("p")
BIND = {"PodName": "p", "PodNamespace": "default", "PodUID": "uid-default-p", "Node": "a"}
PROPOSAL = {node: {"Pods": [{"UID": f"on-{node}"}], "NumPDBViolations": 1} for node in "ab"}


class Served:
    namespace = "default"

    def __init__(self, config):
        self.bindings, self.faults = [], []
        self.parts = parts = Daemon(config_from(config), self, SimulatedCluster(1, 15).metrics)
        self.profile = parts.placer.profile_named(None)
        for name in "ab":
            parts.sync.nodes.set(msgspec.convert(objects.node(name), wire.NodeObject))
        parts.cluster.set_pod(as_pod(POD))
        parts.sync.nodes.synced = parts.sync.pods.synced = True
        app = web.Application()
        for job in parts.jobs:
            app.add_routes([*job.extender_routes(), *job.routes()])
        self.client = TestClient(TestServer(app))

    async def request(self, method, path, *, body, **_):
        if self.faults:
            raise self.faults.pop()
        assert (method, path) == ("POST", "/api/v1/namespaces/default/pods/p/binding")
        self.bindings.append((body["metadata"]["uid"], body["target"]["name"]))

    async def get_dated(self, path, **_):
        """`plan` lists the namespace's LimitRanges and quotas."""
        return b'{"metadata": {}, "items": []}', None

    async def call(self, verb, body):
        reply = await self.client.post(f"/extender/{verb}", json=body)
        assert reply.status == 200
        return await reply.json()

    async def bind(self, **changes):
        return (await self.call("bind", BIND | changes))["Error"]

    async def preempt(self, pod=POD):
        return (await self.call("preempt", {"Pod": pod, "NodeNameToMetaVictims": PROPOSAL}))["NodeNameToMetaVictims"]

    def count(self, name, outcome):
        return self.parts.registry.get_sample_value(f"loadaware_{name}_total", {"outcome": outcome})


@pytest.fixture
async def serve(monkeypatch):
    monkeypatch.setattr(binding, "WATCH_LAG_SECONDS", 0.05)
    async with AsyncExitStack() as stack:
        stack.enter_context(stamina.set_testing(True, attempts=9, cap=True))

        async def start(*plugins, config=None):
            register(monkeypatch, *plugins)
            served = Served(config or enabling(*(each.__name__ for each in plugins), "ExtenderBinder"))
            await stack.enter_async_context(served.client)
            return served

        yield start


def plugin(name="Mine", **methods):
    return type(name, (Plugin,), methods)


async def fail(*_):
    raise RuntimeError("broken")


async def refuse(*_):
    raise Refuse("not now")


def returning(value):
    async def hook(*_):
        return value

    return hook


async def test_all_fourteen_points_run_in_their_order(serve):
    calls = []

    def recorder(method):
        def record(self, pod, *_):
            calls.append(method)
            if pod.name == "refused" and method == "pre_filter":
                raise Refuse("no")
            if method in ("permit", "pre_bind", "bind", "post_bind"):
                return returning(False)()
            return () if method == "filter" else None

        return record

    config = enabling("Mine", "DynamicAssigner") | {"percentageOfClustersToTolerate": 100}
    served = await serve(plugin(**{method: recorder(method) for method in POINTS.values()}), config=config)
    assert (await served.call("filter", {"Pod": POD, "NodeNames": ["a", "b"]}))["NodeNames"] == ["a"]
    assert await served.bind() == ""
    await served.call("filter", {"Pod": objects.pod("refused"), "NodeNames": ["a", "b"]})
    assert (await served.client.post("/api/v1/plan", json={"pod": POD})).status == 200
    assert calls == [
        *("pre_filter", "filter", "pre_score", "score", "reserve", "permit", "pre_bind", "bind", "post_bind"),
        *("pre_filter", "post_filter"),
        # A plan finds the next replica's node, and then divides them all.
        *("pre_filter", "filter", "pre_filter", "filter", "pre_score", "score"),
        *("pre_predict", "predict", "pre_score", "score", "pre_assign", "assign"),
    ]
    assert served.bindings == [("uid-default-p", "a")]
    assert not served.profile.failures


@pytest.mark.parametrize("config", [{"profiles": [{}]}, {"profiles": [{"schedulerName": "other"}]}])
async def test_with_no_such_plugin_or_no_profile_both_verbs_do_as_the_scheduler_would(serve, config):
    served = await serve(config=config)
    assert await served.bind(PodUID="unseen") == ""
    assert served.bindings == [("unseen", "a")]
    assert await served.preempt() == PROPOSAL


async def test_shadow_mode_runs_no_hook(serve):
    config = enabling("Mine", "ExtenderBinder") | {"extender": {"shadow": True}}
    served = await serve(plugin(permit=refuse, preempt=lambda *_: ["a"]), config=config)
    assert (await served.bind(), await served.preempt()) == ("", PROPOSAL)


@pytest.mark.parametrize("method", ["permit", "pre_bind", "bind"])
async def test_a_refusal_binds_nothing_and_unreserves(serve, method):
    events = []
    notes = {name: lambda _, pod, node, name=name: events.append((name, node)) for name in ("reserve", "unreserve")}
    served = await serve(plugin(**{method: refuse}, **notes))
    await served.call("prioritize", {"Pod": POD, "NodeNames": ["b"]})
    assert await served.bind() == "Mine: not now"
    assert events == [("reserve", "b"), ("unreserve", "b"), ("reserve", "a"), ("unreserve", "a")]
    assert (served.bindings, len(served.parts.cluster.holds), served.count("binds", "refused")) == ([], 0, 1)


@pytest.mark.parametrize(
    ("method", "hook"),
    [
        *((method, fail) for method in ("permit", "pre_bind", "bind", "post_bind")),
        ("permit", lambda *_: "not a coroutine"),
        ("pre_bind", lambda *_: asyncio.Future()),
        ("bind", returning(True)),
        ("bind", returning(np.ones(2))),
        ("post_bind", refuse),
        ("__init__", lambda *_: 1 / 0),
        ("reserve", lambda *_: 1 / 0),
        ("confine", lambda *_: "anywhere"),
    ],
)
async def test_a_broken_plugin_is_counted_logged_and_left_out(serve, monkeypatch, caplog, method, hook):
    monkeypatch.setattr(binding, "HOOK_SECONDS", 0.05)
    served = await serve(plugin(**{"score": lambda *_: None, method: hook}))
    await served.call("prioritize", {"Pod": POD, "NodeNames": ["a", "b"]})
    assert await served.bind() == ""
    assert served.bindings == [("uid-default-p", "a")]
    assert served.profile.failures == {"Mine": 1}
    assert "plugin Mine of profile default failed" in caplog.text


async def test_a_background_task_that_raises_stops_nothing(serve):
    served = await serve(plugin(run=fail, score=lambda *_: None))
    tasks = asyncio.create_task(next(job for job in served.parts.jobs if isinstance(job, PluginTasks)).run())
    while not served.profile.failures:
        await asyncio.sleep(0.01)
    assert await served.bind() == ""
    assert tasks.cancel()


async def test_a_bind_plugin_can_bind_in_our_place(serve):
    async def bind(self, pod, node):
        self.context.cluster.set_pod(as_pod(objects.pod("p", node=node)))
        return True

    served = await serve(plugin(bind=bind), plugin("Later", bind=fail))
    assert (await served.bind(), served.bindings, served.profile.failures) == ("", [], {})


async def test_a_pod_that_we_cannot_judge_is_not_bound(serve):
    served = await serve()
    assert await served.bind(PodUID="unseen") == "loadaware does not know the pod"
    assert await served.bind(PodName="another") == "the UID is that of another pod"
    served.parts.sync.pods.synced = False
    assert await served.bind() == "loadaware is still starting"
    assert served.bindings == []


async def test_only_passing_faults_of_the_api_server_are_retried(serve):
    served = await serve()
    served.faults = [KubeError("forbidden", status=403)]
    assert "cannot create the Binding: HTTP 403" in await served.bind()
    assert (len(served.parts.cluster.holds), served.count("binds", "failed")) == (0, 1)
    served.faults = [KubeError("down", status=status) for status in (0, 429, 503)]
    assert await served.bind() == ""
    assert len(served.bindings) == 1


async def test_a_veto_drops_nodes_in_both_request_forms(serve):
    served = await serve(plugin(score=lambda *_: None, preempt=lambda *_: ["a"]))
    assert await served.preempt() == {"b": PROPOSAL["b"]}
    whole = {node: {"Pods": [{"metadata": {"uid": f"on-{node}"}}], "NumPDBViolations": 1} for node in "ab"}
    reply = await served.call("preempt", {"Pod": POD, "NodeNameToVictims": whole, "NodeNameToMetaVictims": None})
    assert reply == {"NodeNameToMetaVictims": {"b": PROPOSAL["b"]}}
    assert served.count("preemption_reviews", "narrowed") == 2


@pytest.mark.parametrize("answer", [lambda *_: 1 / 0, lambda *_: 7, lambda *_: ["a", "unheard"]])
async def test_a_broken_veto_is_left_out(serve, answer):
    served = await serve(plugin(score=lambda *_: None, preempt=answer))
    assert (await served.preempt(), served.profile.failures) == (PROPOSAL, {"Mine": 1})


async def test_bad_requests(serve):
    served = await serve(config={"extender": {"maxRequestBytes": 2**16}})
    odd_names = [BIND | {"PodName": "p/eviction?"}, BIND | {"PodNamespace": ".."}, BIND | {"PodUID": ""}]
    for path in ("/extender/bind", "/extender/preempt", "/api/v1/plan"):
        for body in (b"", b"{", b"[]", b"{}", b"\xff", *map(msgspec.json.encode, odd_names)):
            assert (await served.client.post(path, data=body)).status == 400, (path, body)
    for path in ("/extender/bind", "/extender/preempt"):
        assert (await served.client.post(path, data=b" " * (2**16 + 1))).status == 413
    assert (served.bindings, served.count("binds", "malformed")) == ([], 9)
    for asked, status in [({"replicas": -1}, 400), ({"by": "unheard"}, 422), ({"profile": "unheard"}, 404)]:
        assert (await served.client.post("/api/v1/plan", json={"pod": POD, **asked})).status == status
