"""`filter` answers with our pick, or with several nodes where the scheduler knows better."""

import msgspec
import pytest

from loadaware.core.scoring.handover import handover
from loadaware.sim.objects import as_node
from tests.support import objects
from tests.support.objects import pod
from tests.support.preferences import PREFERRED, near, preferring, service, spread_over
from tests.support.simulation import bare_cluster, daemon_on, until
from tests.support.world import World, as_pod, only

LOADS = {"cool": (0.1, 0.2), "warm": (0.5, 0.2), "risky": (0.785, 0.2), "hot": (0.9, 0.2)}
SAFE = ["cool", "warm"]
RISK = {"score": {"enabled": [{"name": "OverloadRisk"}]}}
SCORING_EXTENDER = {"urlPrefix": "http://127.0.0.1:1/extender", "prioritizeVerb": "prioritize", "weight": 1}


def cluster(config=None):
    world = World(config)
    for name, use in LOADS.items():
        world.add_node(name, use)
    return world


def answer(world, manifest):
    _, decision = world.placer.propose(as_pod(manifest), world.profile, world.cluster.rows.find(list(LOADS)))
    several = handover(decision, world.placer.feasibility.related.services)
    world.placer.commit()
    return decision.offered.subset(several.nodes).names() if several else [decision.node]


def upstream(*plugin_config, **keys):
    return {
        "kind": "KubeSchedulerConfiguration",
        "profiles": [{"plugins": RISK, "pluginConfig": plugin_config}],
        **keys,
    }


def with_image(manifest, image):
    manifest["spec"]["containers"][0]["image"] = image
    return manifest


def store_image(world, node, name, size):
    manifest = objects.node(node)
    manifest["status"]["images"] = [{"names": [f"{name}@sha256:0", name], "sizeBytes": size}]
    world.cluster.set_node(as_node(manifest))


@pytest.mark.parametrize(
    ("config", "fields", "expected"),
    [
        ({}, {}, ["cool"]),
        ({}, spread_over("zone", "web") | near("cache", namespaces=["other"]), ["cool"]),
        ({}, near("cache", namespaceSelector={}), SAFE),
        ({}, {"resourceClaims": [{"name": "gpu"}]}, SAFE),
        ({"extender": {"foresee": False}}, {}, SAFE),
        ({"extender": {"loadFirst": True}}, near("cache", namespaceSelector={}), ["cool"]),
        (upstream(extenders=[SCORING_EXTENDER]), {}, SAFE),
        (upstream(extenders=[{"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}]), {}, ["cool"]),
        (upstream({"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": 50}}), {}, SAFE),
        (upstream({"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": 1}}), {}, ["cool"]),
        (only("Overload", points=["filter"]), {}, [*SAFE, "risky"]),
        ({"kind": "SchedulerConfiguration"}, {}, list(LOADS)),
    ],
)
def test_which_nodes_the_scheduler_gets(config, fields, expected):
    assert answer(cluster(config), pod("p", **fields)) == expected


def test_preferences_that_would_take_too_long_to_work_out_are_the_schedulers():
    world, wordy = cluster(), pod("wordy", **preferring("disk", "ssd"))
    wordy["spec"]["affinity"]["nodeAffinity"][PREFERRED] *= 40
    assert answer(world, wordy) == SAFE

    for index in range(257):
        world.add_pod(f"r{index}", cpu=0, memory=0, node="elsewhere", labels={"index": str(index)})
    assert answer(world, pod("plain")) == ["cool"]
    assert answer(world, pod("spread", **spread_over("zone", "web"))) == SAFE


@pytest.mark.parametrize("scope", [{"namespaces": ["default"]}, {"namespaceSelector": {}}])
def test_a_pod_that_another_namespace_is_drawn_to_is_the_schedulers(scope):
    world = cluster()
    admirer = world.add_pod("admirer", namespace="other", node="warm", **near("db", **scope))
    assert answer(world, pod("db", labels={"app": "db"})) == SAFE
    assert answer(world, pod("web", labels={"app": "web"})) == ["cool"]
    world.cluster.delete_pod(admirer.uid)
    assert answer(world, pod("db", labels={"app": "db"})) == ["cool"]


@pytest.mark.parametrize(
    ("holders", "size", "expected"),
    [(["warm"], 2e9, SAFE), (["warm"], 1e8, ["cool"]), (["cool", "warm"], 2e9, ["cool"]), (["hot"], 2e9, ["cool"])],
)
def test_a_large_image_that_another_safe_node_has(holders, size, expected):
    world = cluster()
    version = world.cluster.node_version
    for name in holders:
        store_image(world, name, "registry:5000/model:latest", int(size))
    assert world.cluster.node_version == version
    assert answer(world, with_image(pod("p"), "registry:5000/model")) == expected
    assert answer(world, with_image(pod("p"), "registry:5000/model:2")) == ["cool"]

    for name in holders:
        world.cluster.delete_node(name)
    assert not world.cluster.nodes_with_image


def test_while_the_metrics_are_down_the_scheduler_gets_every_node():
    world = cluster()
    world.add_pod("large", cpu=7, node="hot")
    world.advance(600, resample=False)
    assert answer(world, pod("p")) == list(LOADS)
    world.measure("hot", cpu=0.9, memory=0.2)
    assert len(answer(world, pod("p"))) == 1


async def test_over_http_one_node_or_several_and_another_after_a_failure():
    async with daemon_on(bare_cluster([(0.1, 0.2), (0.3, 0.2), (0.9, 0.2)])) as daemon:

        async def nodes_for(manifest, names=None):
            return (await daemon.ask(manifest, "filter", names))["NodeNames"]

        assert await daemon.ask(pod("p"), "filter") == {
            "NodeNames": ["node-01"],
            "Nodes": None,
            "FailedNodes": {},
            "FailedAndUnresolvableNodes": {"node-03": "Overload: CPU would be above 80%"},
            "Error": "",
        }
        failed = pod("p")
        failed["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "SchedulerError"}]
        daemon.cluster.api.put("/api/v1/pods", failed)
        await until(lambda: daemon.parts.cluster.pods[failed["metadata"]["uid"]].refusal)
        attempts = [(await nodes_for(failed))[0] for _ in range(5)]
        assert attempts == ["node-02", "node-01", "node-02", "node-03", "node-03"]
        assert await nodes_for(failed, ["node-01"]) == ["node-01"]
        assert await nodes_for(pod("q"), ["unheard-of", "another"]) == ["unheard-of", "another"]

        far = pod("far", **near("cache", namespaceSelector={}))
        assert await nodes_for(far) == ["node-01", "node-02"]
        # A scheduler that was wired by an earlier release goes on to ask for scores.
        scores = await daemon.ask(far, "prioritize", ["node-01", "node-02"])
        assert [score["Host"] for score in scores] == ["node-01", "node-02"] and scores[0]["Score"] == 100
        decision = (await daemon.get("/api/v1/decisions/default/far"))["decision"]
        assert decision["attempts"] == 1
        assert "We let the scheduler choose, because the pod's affinity has a namespace selector." in decision["reason"]


def test_only_pods_that_share_a_service_and_have_no_spreading_controller_are_the_schedulers():
    world, web = cluster(), {"labels": {"app": "web"}}
    services = world.placer.feasibility.related.services
    services.set(msgspec.convert(service("web"), services.kind))

    assert answer(world, pod("first", **web)) == ["cool"]
    assert answer(world, pod("second", **web)) == SAFE
    assert answer(world, pod("replica", owner=("ReplicaSet", "web"), **web)) == ["cool"]
    assert answer(world, pod("other", labels={"app": "db"})) == ["cool"]
    services.delete("default/web")
    assert answer(world, pod("third", **web)) == ["cool"]
