"""The daemon's job, on the simulated API server. tests/e2e/test_capacity.py has the real one."""

import json

import pytest

from loadaware.base.kube.errors import KubeError
from loadaware.core.history.owners import Census
from loadaware.daemon.capacity.placeholders import deployment_name
from loadaware.sim.demo.api_server import Target
from tests.support.objects import node, node_score, pod
from tests.support.simulation import bare_cluster, daemon_on, run_command, until

DEPLOYMENTS = "/apis/apps/v1/deployments"
NODE_SCORES = "/apis/serverless.pingcap.com/v1alpha1/nodescores"
ENFORCE = {"capacity": {"mode": "enforce"}}


def set_pool(cluster, maximum, selector=""):
    annotations = {"loadaware.io/node-selector": selector} | ({"loadaware.io/max-nodes": maximum} if maximum else {})
    cluster.api.put(NODE_SCORES, node_score("general", namespace="loadaware", annotations=annotations))


@pytest.fixture
def cluster():
    """Four nodes that are nearly full."""
    cluster = bare_cluster([(0.95, 0.1)] * 4, scrape_interval=0.1)
    cluster.api.put("/api/v1/serviceaccounts", {"metadata": {"name": "loadaware-floor", "namespace": "loadaware"}})
    for name in cluster.names:
        for number in range(4):
            cluster.api.put("/api/v1/pods", pod(f"{name}-{number}", node=name, running_since=1))
    set_pool(cluster, "5")
    return cluster


async def held(daemon):
    """The Deployments, after a whole pass that began after this call."""
    for _ in range(2):
        await daemon.parts.capacity.reports.next()
    return json.loads(await daemon.cluster.api.request("GET", DEPLOYMENTS))["items"]


async def test_a_dry_run_says_what_it_would_hold_and_holds_nothing(cluster):
    async with daemon_on(cluster) as daemon:
        assert await held(daemon) == []
        (pool,) = (await daemon.get("/api/v1/capacity"))["pools"]
        assert pool.items() >= {"name": "general", "nodes": 4, "floor": 5, "limit": "maximum"}.items()
        printed = await run_command("capacity", "--url", daemon.url)
        assert f"general needs {pool['needed']} nodes" in printed and "maximum of 5" in printed and "dry run" in printed
        assert all(finding.ok for finding in daemon.parts.capacity.findings())
        assert daemon.parts.registry.get_sample_value("loadaware_capacity_max_nodes", {"pool": "general"}) == 5


async def test_the_floor_outlives_the_daemon_and_goes_when_capacity_is_turned_off(cluster):
    async with daemon_on(cluster, ENFORCE) as daemon:
        (first,) = await held(daemon)
        assert first["spec"]["replicas"] == 5 and first["metadata"]["ownerReferences"][0]["kind"] == "ServiceAccount"
        assert await held(daemon) == [first]
    cluster.metrics.level[:] = 0.05
    async with daemon_on(cluster, ENFORCE) as daemon:
        assert await held(daemon) == [first]
    another = {"leaderElection": {"enabled": True, "leaseName": "laptop"}}
    async with daemon_on(cluster, another) as daemon:
        await until(lambda: daemon.parts.leadership.holds_lease)
        assert await held(daemon) == [first]
    async with daemon_on(cluster, {"capacity": {"mode": False}}) as daemon:
        assert await held(daemon) == []
        assert "Capacity is off" in await run_command("capacity", "--url", daemon.url)


async def test_the_placeholders_follow_their_node_score(cluster):
    for name in cluster.names:
        cluster.api.put("/api/v1/nodes", node(name, labels={"pool": "a"}, taints=[{"key": "a", "effect": "NoExecute"}]))
    set_pool(cluster, "5", "pool=a")
    async with daemon_on(cluster, ENFORCE) as daemon:
        (deployment,) = await held(daemon)
        spec = deployment["spec"]["template"]["spec"]
        assert {"key": "a", "effect": "NoExecute"} in spec["tolerations"]
        assert '{"key": "pool", "operator": "In", "values": ["a"]}' in json.dumps(spec["affinity"])

        for typo in (("five", "pool=a"), ("5", "pool==(a")):
            set_pool(cluster, *typo)
            assert await held(daemon) == [deployment]
            assert daemon.parts.registry.get_sample_value("loadaware_capacity_faults") == 1
        set_pool(cluster, "3", "pool=a")
        assert (await held(daemon))[0]["spec"]["replicas"] == 3
        set_pool(cluster, None, "pool=a")
        assert await held(daemon) == []
        set_pool(cluster, "3", "pool=a")
        assert await held(daemon)
        cluster.api.delete(Target(NODE_SCORES, "loadaware", "general"))
        assert await held(daemon) == []


async def test_a_floor_that_cannot_be_held_is_a_fault_with_its_cause(cluster):
    def refuse(_):
        raise KubeError("deployments.apps is forbidden", status=403, reason="Forbidden")

    cluster.api.handlers["POST", DEPLOYMENTS] = refuse
    async with daemon_on(cluster, ENFORCE) as daemon:
        await held(daemon)
        report = daemon.parts.capacity.report
        assert report.pools[0].floor == 0 and "forbidden" in report.warnings[0]

        del cluster.api.handlers["POST", DEPLOYMENTS]
        (deployment,) = await held(daemon)
        assert daemon.parts.capacity.report.warnings == []
        failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}
        cluster.api.put(DEPLOYMENTS, deployment | {"status": {"conditions": [failure]}})
        await held(daemon)
        assert "exceeded quota" in daemon.parts.capacity.report.warnings[0]


async def test_a_node_with_no_pod_slot_left_gets_no_placeholder_which_would_buy_another(cluster):
    cluster.api.put("/api/v1/nodes", node("node-01", pods=4))
    async with daemon_on(cluster, ENFORCE) as daemon:
        (deployment,) = await held(daemon)
        assert (daemon.parts.capacity.report.pools[0].floor, deployment["spec"]["replicas"]) == (5, 4)


async def test_only_the_leader_writes(cluster):
    def unreachable(_):
        raise KubeError("no Lease to be had", status=503)

    cluster.api.handlers["GET", "/apis/coordination.k8s.io/v1/leases"] = unreachable
    async with daemon_on(cluster, ENFORCE | {"leaderElection": {"enabled": True}}) as daemon:
        assert await held(daemon) == [] and daemon.parts.capacity.report.pools[0].needed > 4


def test_long_names_stay_apart_and_within_a_labels_length():
    names = {deployment_name("a" * 30 + "." + "b" * 200 + end) for end in "xy"}
    assert len(names) == 2 and all(len(name) <= 63 and ".-" not in name for name in names)


async def test_a_placeholder_is_no_workload_but_a_pod_that_borrows_its_label_is(cluster):
    marked = {"labels": {"loadaware.io/placeholder": "general"}, "namespace": "loadaware", "running_since": 1}
    cluster.metrics.level[1:] = 0.1
    spec = {"weight": 1, "evictThreshold": 0.8}
    cluster.api.put(NODE_SCORES, node_score(namespace="loadaware", cpu=spec))
    async with daemon_on(cluster, {"evictAfter": "0.3s"}) as daemon:
        await daemon.put_pod(pod("loadaware-floor-general-7c9d5b6f4-bcdfg", 0, 0, **marked), "node-01")
        await daemon.put_pod(pod("impostor", **marked), "node-01")
        assert [node["pods"] for node in (await daemon.get("/api/v1/nodes"))["nodes"]] == [5, 4, 4, 4]
        await until(lambda: "impostor" in repr(daemon.parts.eviction.report))
        for path in ("/api/v1/evictions", "/api/v1/nodes/node-01/explain"):
            shown = json.dumps(await daemon.get(path))
            assert "impostor" in shown and "loadaware-floor" not in shown
    assert Census().key("loadaware", "loadaware-floor-general-7c9d5b6f4") is None
