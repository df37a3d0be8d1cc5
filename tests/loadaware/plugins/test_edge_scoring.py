import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from loadaware.daemon.diagnosis.plugins import plugin_findings, probe_plugins
from tests.support.objects import pod
from tests.support.plugin_world import PluginWorld
from tests.support.preferences import preferring
from tests.support.process import free_port


def reply(cpu=(0.25, 0.25), mem=(0.125, 0.125)):
    return json.dumps({"cpu": {"current": cpu[0], "future": cpu[1]}, "mem": {"current": mem[0], "future": mem[1]}})


def world_with(ports, **args):
    targets = [{"nodeName": name, "ip": "127.0.0.1", "port": str(port)} for name, port in ports.items()]
    world = PluginWorld("EdgeScoring", {"targets": targets} | args)
    for name in ports:
        world.add_node(name, cpu=8, memory="8Gi", reserved=False)
    return world


@pytest.mark.parametrize(
    ("body", "labels", "score"),
    [
        # Half of each load, and the pod's 1/4 and 1/8: 1 - (0.125 + 0.25) / 2 - (0.0625 + 0.125) / 2.
        (reply(), {}, 71),
        (reply(), {"cpu-request": "0.5", "mem-request": "0"}, 65),
        (reply(), {"cpu-request": "nan", "mem-request": "some"}, 71),
        (reply(), {"cpu-request": "2"}, 0),
        # 0.7 of the present and 0.3 of the forecast.
        (reply(cpu=(1, 0), mem=(0, 0.5)), {}, 60),
        (reply(cpu=(1.02, -0.01), mem=(0, 0.5)), {}, 60),
        (reply(cpu=(0, 0.3), mem=(0, 0.5)), {}, 0),
    ],
)
def test_scores(body, labels, score):
    world = world_with({"n": 1})
    world.plugin.targets.record(0, body.encode())
    assert world.scores(pod("p", "2", "1Gi", labels=labels)) == {"n": score}


def test_a_node_without_a_fresh_report_is_scored_from_requests_and_last_if_it_has_a_target():
    world, incoming = world_with({"n": 1}), pod("p", "2", "1Gi")
    world.add_node("unlisted", cpu=8, memory="8Gi", reserved=False)
    world.set_pod(pod("resident", "3", "3Gi", node="n", running_since=1))
    world.plugin.targets.record(0, reply().encode())
    assert world.scores(incoming) == {"n": 71, "unlisted": 81}
    world.advance(31)
    assert world.scores(incoming) == pytest.approx({"n": 62 / 101, "unlisted": 81})
    assert world.reasons(incoming)["unlisted"] == "no target; assuming load 0%, forecast 0%"


@pytest.mark.parametrize(("cpu", "expected"), [((0.7, 0.3), "a"), ((0.9, 0.3), "b"), ((0.1, 0.9), "b"), (None, "b")])
def test_a_preference_wins_unless_the_node_is_hot_too_busy_or_silent(cpu, expected):
    world = world_with({"a": 1, "b": 1})
    world.plugin.targets.record(1, reply((0, 0), (0, 0)).encode())
    if cpu:
        world.plugin.targets.record(0, reply(cpu).encode())
    assert world.place(pod("p", **preferring("kubernetes.io/hostname", "a"))) == expected


def test_a_burst_is_counted_before_the_targets_report_it():
    world = world_with({"a": 1, "b": 1})
    world.plugin.targets.record(0, reply((0, 0), (0, 0)).encode())
    world.plugin.targets.record(1, reply().encode())
    assert [world.place(pod(f"p{index}", "1", "1Gi")) for index in range(3)] == ["a", "a", "b"]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def serving(handler):
    async def handle(_):
        result = handler()
        return await result if asyncio.iscoroutine(result) else result

    app = web.Application()
    app.router.add_get("/metrics", handle)
    return TestServer(app, host="127.0.0.1")


async def test_faults_keep_the_last_report_and_are_named():
    answer = {"text": reply()}
    async with serving(lambda: web.Response(**answer)) as server:
        world = world_with({"n": server.port}, pollInterval="10ms", timeout="1m")
        task, problems = asyncio.create_task(world.plugin.run(None)), world.plugin.targets.problems
        await until(lambda: not problems[0])
        for fault, named in [
            ({"status": 503, "text": reply((0, 0))}, "HTTP 503"),
            ({"status": 302, "headers": {"Location": "/metrics"}}, "HTTP 302"),
            ({"text": "<html>"}, "malformed"),
            ({"text": '{"cpu": {"current": 0, "future": 0}}'}, "missing required field `mem`"),
            ({"text": reply((45, 50))}, "<= 1.5"),
            ({"text": " " * 100_000}, "larger than 64 KiB"),
        ]:
            answer = fault
            await until(lambda named=named: named in problems[0])
            assert world.reasons(pod("p")) == {"n": "load 19%, forecast 19%"}
        assert not list(plugin_findings(world.placer))
        world.advance(31)
        assert "n: the reply is larger" in next(plugin_findings(world.placer)).message
        assert world.reasons(pod("p"))["n"].startswith("the reply is larger")
        answer = {"text": reply((0.5, 0.5), (0.5, 0.5))}
        await until(lambda: world.reasons(pod("p"))["n"] == "load 50%, forecast 50% (too busy)")
        task.cancel()


@pytest.mark.parametrize(("timeout", "problem"), [("1h", "not polled yet"), ("500ms", "no reply within 0.5s")])
async def test_dead_targets_delay_no_other(timeout, problem):
    release = asyncio.Event()

    async def hang():
        await release.wait()
        return web.Response()

    async with serving(hang) as hung, serving(lambda: web.Response(text=reply())) as live:
        ports = {"hung": hung.port, "closed": free_port(), "live": live.port}
        world = world_with(ports, pollInterval="10ms", timeout=timeout)
        task = asyncio.create_task(world.plugin.run(None))
        await until(lambda: world.plugin.targets.problems[:3] == [problem, "no reply (ClientConnectorError)", ""])
        assert world.scores(pod("p", "2", "1Gi")) == pytest.approx({"hung": 81 / 101, "closed": 81 / 101, "live": 71})
        task.cancel()
        release.set()


async def test_a_broken_target_loses_to_a_healthy_one_and_doctor_names_it():
    async with (
        serving(lambda: web.Response(text="<html>")) as broken,
        serving(lambda: web.Response(text=reply())) as good,
    ):
        world = world_with({"broken": broken.port, "good": good.port}, timeout="1m")
        [finding] = await probe_plugins(world.placer)
    assert not finding.ok
    assert "no report from broken," in finding.message
    assert world.place(pod("p")) == "good"
