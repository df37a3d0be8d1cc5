"""The decision log, as `loadaware explain NAMESPACE/POD` and its route show it."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.cli.client import DaemonError
from loadaware.daemon.web.decision_log import DecisionLog
from loadaware.sim.demo.api_server import Target
from tests.support import objects
from tests.support.preferences import CANDIDATE_FOR_DELETION, preferring
from tests.support.process import free_port
from tests.support.simulation import bare_cluster, daemon_on, run_command, until
from tests.support.world import World, only

LOADS = [(0.1, 0.2), (0.3, 0.2), (0.9, 0.2)]
PACKING = {
    "profiles": [
        {
            "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "TargetLoadPacking"}]}},
            "pluginConfig": [{"name": "Overload", "args": {"strict": True}}],
        }
    ]
}


def pod(name, **fields):
    return objects.pod(name, cpu="400m", limits={"cpu": "400m"}, **fields)


def logged(world):
    log = DecisionLog(world.config, world.placer, "here")
    world.placer.on_decision.append(log.note_decision)
    world.cluster.on_outcome.append(log.note_outcome)
    return log


def explain(daemon, name, *flags):
    return run_command("explain", f"default/{name}", "--url", daemon.url, *flags)


async def test_a_decision_has_what_the_plugins_saw_and_where_the_pod_landed():
    async with daemon_on(bare_cluster(LOADS), PACKING) as daemon:
        await daemon.ask(pod("first"))
        await daemon.ask(pod("second"))
        decision = json.loads(await explain(daemon, "second", "-o", "json"))["decision"]
        # 30% measured, 5% held for the first pod and 5% for this one reach the target of 40. 15% scores 62.5.
        assert decision["estimate"]["cpuCores"] == 0.4 and decision["estimate"]["source"] == "limits"
        pick, runner_up = decision["pick"], decision["runnerUp"]
        assert (pick["name"], pick["cpu"], pick["heldCpuCores"], pick["state"]) == ("node-02", 0.3, 0.4, "fresh")
        assert 0 <= pick["sampleAge"] < 120
        assert runner_up["name"] == "node-01" and runner_up["plugins"]["TargetLoadPacking"] in (62, 63)
        assert decision["rejected"] == {"Overload: CPU would be above 80%": 1}
        assert (decision["scored"], decision["outcome"], decision["landedOn"]) == (2, "pending", None)

        await daemon.put_pod(pod("first"), "node-02")
        await daemon.put_pod(pod("second"), "node-03")
        assert "bound to node-02, which we picked" in await explain(daemon, "first")
        assert "bound to node-03: the scheduler overruled us" in await explain(daemon, "second")

        daemon.cluster.api.delete(Target("/api/v1/pods", "default", "second"))
        await until(lambda: len(daemon.parts.cluster.pods) == 1)
        text = await explain(daemon, "second")
        assert "bound to node-03" in text and "has since finished or been deleted" in text

        namesake = pod("second")
        namesake["metadata"]["uid"] = "another"
        await daemon.put_pod(namesake, "node-01")
        assert "an earlier pod of the same name" in await explain(daemon, "second")


async def test_a_refusal_is_logged_with_its_reason_and_a_later_binding_shows():
    async with daemon_on(bare_cluster([(0.9, 0.2)] * 2), PACKING) as daemon:
        for _ in range(3):
            await daemon.ask(pod("p"), "filter")
        text = await explain(daemon, "p")
        assert "left the pod no node" in text and "attempt 3" in text and "2 rejected by Overload" in text
        await daemon.put_pod(pod("p"), "node-01")
        assert (await daemon.get("/api/v1/decisions"))["decisions"][0]["landedOn"] == "node-01"


async def test_in_shadow_mode_the_answer_says_that_we_only_observed():
    async with daemon_on(bare_cluster(LOADS), PACKING | {"extender": {"shadow": True}}) as daemon:
        await daemon.ask(pod("p"))
        await daemon.put_pod(pod("p"), "node-03")
        text = await explain(daemon, "p")
    assert "we only observed. The scheduler chose node-03, and we would have picked node-02" in text
    assert "overruled" not in text


async def test_a_pod_that_is_not_in_the_log_gets_the_reason():
    config = {"profiles": [{"schedulerName": "ours"}], "telemetry": {"decisionLogSize": 2}}
    async with daemon_on(bare_cluster(LOADS), config) as daemon:
        await daemon.put_pod(pod("foreign"))
        await daemon.put_pod(pod("foreign-and-bound"), "node-02")
        await daemon.put_pod(pod("waiting", scheduler="ours"))
        old = pod("old", scheduler="ours", node="node-01")
        old["metadata"]["creationTimestamp"] = objects.timestamp(1_000_000)
        await daemon.put_pod(old)
        for name in ("a", "b", "c"):
            await daemon.ask(pod(name, scheduler="ours"))
        reasons = {
            "absent": "no unfinished pod of that name",
            "foreign": "No profile serves its schedulerName, default-scheduler",
            "foreign-and-bound": "The pod is on node-02. No profile serves",
            "waiting": "The pod is pending",
            "old": "before the log begins .* keeps 2 pods",
        }
        for name, reason in reasons.items():
            with pytest.raises(DaemonError, match=reason):
                await explain(daemon, name)

        async def listed(query):
            return [each["pod"] for each in (await daemon.get(f"/api/v1/decisions?{query}"))["decisions"]]

        assert await listed("") == ["default/c", "default/b"]
        assert await listed("limit=1") == ["default/c"]
        assert await listed("search=t/b") == ["default/b"]
        for query in ("limit=0", "limit=many", "limit=501"):
            status, text = await daemon.call(f"/api/v1/decisions?{query}")
            assert status == 400 and "limit" in text


async def test_any_replica_gives_the_newest_decision_and_names_one_that_does_not_answer(monkeypatch):
    async with daemon_on(bare_cluster(LOADS), PACKING) as old, daemon_on(bare_cluster(LOADS), PACKING) as new:
        gone = f"127.0.0.1:{free_port()}"
        peers = {old.parts.leadership: [new.parts.live.settings.listen, gone]}
        peers[new.parts.leadership] = [old.parts.live.settings.listen]
        monkeypatch.setattr(type(old.parts.leadership), "peer_addresses", property(lambda self: peers[self]))
        await old.ask(pod("early"))
        await old.ask(pod("retried"), names=["node-01", "node-03"])
        await new.ask(pod("retried"))
        for daemon in (old, new):
            await daemon.put_pod(pod("retried"), "node-02")
        for daemon in (old, new):
            assert "bound to node-02, which we picked" in await explain(daemon, "retried")
        assert "we picked node-02" in await explain(new, "early")
        assert [each["pod"] for each in (await new.get("/api/v1/decisions"))["decisions"]] == [
            "default/retried",
            "default/early",
        ]
        with pytest.raises(DaemonError, match=f"The replica at {gone} did not answer"):
            await explain(old, "unknown")


def test_a_node_without_fresh_data_is_logged_as_such():
    world = World(only("TargetLoadPacking"))
    log = logged(world)
    world.add_node("stale", (0.1, 0.1))
    world.add_node("new")
    world.advance(200, resample=False)
    world.place(world.add_pod("p"))
    record = log.record(log.entries["default/p"])
    seen = {each.name: (each.state, each.sample_age, each.cpu) for each in (record.pick, record.runner_up)}
    assert seen == {"stale": ("stale", 200, 0.1), "new": ("unknown", None, None)}


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 7), st.sampled_from(["ask", "bind", "delete"])), max_size=30))
def test_the_log_is_bounded_and_agrees_with_the_cluster(steps):
    world = World(only("TargetLoadPacking") | {"telemetry": {"decisionLogSize": 3}})
    log = logged(world)
    for name, use in zip("abc", LOADS, strict=True):
        world.add_node(name, use)
    for number, action in steps:
        uid = f"uid-default-p{number}"
        if (known := world.cluster.pods.get(uid)) and known.node_name:
            continue
        if action == "ask":
            picked = world.place(world.add_pod(f"p{number}"))
            assert log.entries[f"default/p{number}"].pick.name == picked
        elif action == "bind":
            world.add_pod(f"p{number}", node="b")
        else:
            world.cluster.delete_pod(uid)
    assert len(log.entries) <= 3
    for record in map(log.record, log.entries.values()):
        known = world.cluster.pods.get(record.uid)
        if known and known.node_name:
            assert record.outcome == ("followed" if record.pick.name == "b" else "overruled")
        else:
            assert record.outcome == ("pending" if known else "withdrawn")


def test_the_reason_says_that_the_cooler_node_already_runs_a_replica():
    world = World()
    log = logged(world)
    world.add_node("cool", (0.1, 0.1))
    world.add_node("warm", (0.4, 0.1))
    for name in ("web-0", "web-1"):
        world.place(world.add_pod(name, owner=("ReplicaSet", "web")))
    reason = log.record(log.entries["default/web-1"]).reason
    assert reason.startswith("We picked warm (CPU 40%, memory 10%). cool (CPU 10%, memory 10%) scored higher, ")
    assert reason.endswith(", but it already runs a replica of this workload.")


def test_every_node_that_a_reason_names_is_in_the_table():
    random, world = np.random.default_rng(1), World()
    log, reasons = logged(world), []
    for index in range(12):
        taints = [CANDIDATE_FOR_DELETION] * (index == 0)
        world.add_node(f"n{index:02}", (index / 12, 0.2), cpu=32, labels={"disk": str(index // 2)}, taints=taints)
    for index in range(80):
        if index == 40:
            world.cluster.delete_node("n00")
        wish = random.choice([{}, preferring("disk", str(random.integers(6)))])
        world.place(world.add_pod(f"p{index}", cpu="50m", owner=("ReplicaSet", f"w{index % 9}"), **wish))
        record = log.record(log.entries[f"default/p{index}"])
        table = [node.name for node in (record.pick, record.runner_up, record.favoured) if node]
        assert sorted(table) == sorted(set(re.findall(r"n\d\d", record.reason)))
        assert ("highest score" in record.reason) == (record.pick.score >= record.runner_up.score)
        reasons.append(record.reason)
    for words in ("means to remove it", "load overruled", "node affinity prefers"):
        assert any(words in reason for reason in reasons), words
