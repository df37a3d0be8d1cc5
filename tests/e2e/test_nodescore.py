"""NodeScore objects on a real API server, fed by a real Prometheus."""

import time
from datetime import datetime
from types import SimpleNamespace

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from loadaware.base.kube.client import KubeApi
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.nodescore.objects import NodeScoreObject, collection_path
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.nodescore_writer import NodeScoreWriter
from tests.support.objects import RESERVED, node, node_score
from tests.support.waiting import wait_for
from tests.support.world import World

RESOURCE = {"weight": 1, "evictThreshold": 0.9}
DEFAULT = {"cpu": {"weight": 1, "evictThreshold": 0.8}, "mem": {"weight": 1, "evictThreshold": 0.85}}


def status(control_plane, name="default"):
    return (control_plane.get("NodeScore", name) or {}).get("status", {})


def wait_for_field(control_plane, field, expected, name="default"):
    def matches():
        assert status(control_plane, name).get(field) == expected
        return True

    wait_for(matches)


def test_the_status_follows_the_formulas_the_spec_and_the_nodes(control_plane, prometheus, exporter, start_daemon):
    control_plane.create_all(
        [node(name, 10, "10Gi", reserved=False) for name in ("a", "b", "deleted", "silent", "never-seen")]
    )
    for name, cpu, mem in (("a", 0.2, 0.4), ("b", 0.7, 0.1), ("deleted", 0.5, 0.5), ("silent", 0.5, 0.5)):
        exporter.set(name, cpu, mem)
    prometheus.wait_for_scrape()
    score = {"disabled": [{"name": "*"}], "enabled": [{"name": "TargetLoadPacking"}]}
    config = {"profiles": [{"plugins": {"score": score}}], "nodeScore": {"referencePod": {"cpu": 1}, "heartbeat": "1s"}}
    start_daemon("--stale-after", "8s", config=config)

    wait_for_field(control_plane, "resourceNodeScore", {"a": 70, "b": 60, "deleted": 50, "silent": 50})
    assert control_plane.get("NodeScore", "default")["spec"] == DEFAULT
    # With the reference pod's core they are at 30, 80 and 60% against a target of 40.
    wait_for_field(control_plane, "schedulerNodeScore", {"a": 85, "b": 13, "deleted": 27, "silent": 27})
    first = status(control_plane)["updateTime"]
    assert -1 < time.time() - datetime.fromisoformat(first).timestamp() < 60
    wait_for(lambda: status(control_plane)["updateTime"] > first, what="a heartbeat")

    control_plane.delete("Node", "deleted")
    exporter.remove("silent")
    control_plane.patch("NodeScore", "default", {"spec": {"cpu": {"weight": 3}, "mem": None}})
    wait_for_field(control_plane, "resourceNodeScore", {"a": 75, "b": 45})
    assert set(status(control_plane)["schedulerNodeScore"]) == {"a", "b"}

    control_plane.delete("NodeScore", "default")
    wait_for_field(control_plane, "resourceNodeScore", {"a": 70, "b": 60})


def test_pools_stand_alone_and_flags_have_hysteresis(control_plane, prometheus, exporter, start_daemon):
    def use(name, cpu, memory):
        exporter.set(name, cpu / RESERVED["cpu"], memory / RESERVED["memory"])

    control_plane.create_all([node("db", labels={"pool": "db"}), node("web", labels={"pool": "web"})])
    pool = {"loadaware.io/node-selector": "pool in (db, cache)"}
    control_plane.create(node_score("db", annotations=pool, cpu={"weight": 1, "evictThreshold": 0.7}))
    control_plane.create(node_score("all", cpu=RESOURCE, mem=RESOURCE))
    control_plane.create(node_score("typo", annotations={"loadaware.io/node-selector": "pool in db"}))
    use("db", 0.8, 1.03)
    use("web", 0.8, 0.2)
    prometheus.wait_for_scrape()
    daemon = start_daemon("--evict-after", "2s")

    wait_for_field(control_plane, "nodeNeedEvict", {"cpu": {"db": 0.8}, "mem": {}}, "db")
    wait_for_field(control_plane, "nodeNeedEvict", {"cpu": {}, "mem": {"db": 1.03}}, "all")
    assert set(status(control_plane, "db")["resourceNodeScore"]) == {"db"}
    assert control_plane.get("NodeScore", "default") is None
    assert not status(control_plane, "typo").get("resourceNodeScore")
    wait_for(lambda: "'pool in db' is not a label requirement" in daemon.log())

    use("db", 0.67, 1.03)
    wait_for_field(control_plane, "nodeNeedEvict", {"cpu": {"db": 0.67}, "mem": {}}, "db")
    use("db", 0.64, 1.03)
    wait_for_field(control_plane, "nodeNeedEvict", {"cpu": {}, "mem": {}}, "db")


@pytest.mark.parametrize("writer", ["loadaware", "kubectl-create"])
async def test_the_default_of_an_earlier_release_is_upgraded_unless_a_user_wrote_it(control_plane, writer):
    kube, earlier = await KubeApi.connect(control_plane.kubeconfig), node_score(cpu=RESOURCE, mem=RESOURCE)
    # Our own client gives its name unasked.
    query = "" if writer == "loadaware" else f"?fieldManager={writer}"
    await kube.request("POST", collection_path("default") + query, body=earlier)
    world, leader = World(), SimpleNamespace(holds_lease=True)
    pools = Pools(world.placer, Mirror(NodeScoreObject))
    pools.objects.set(msgspec.convert(control_plane.get("NodeScore", "default"), NodeScoreObject))
    pools.refresh(300)
    job = NodeScoreWriter(world.config, world.cluster, pools, None, None, leader, kube, "default", CollectorRegistry())
    assert await job._keep_default() is None
    await kube.close()
    assert control_plane.get("NodeScore", "default")["spec"] == (DEFAULT if writer == "loadaware" else earlier["spec"])


def test_without_the_crd_the_daemon_says_how_to_install_it_and_serves(
    control_plane, prometheus, exporter, start_daemon
):
    control_plane.delete_crd()
    control_plane.create(node("a", reserved=False))
    exporter.set("a", 0.5, 0.5)
    prometheus.wait_for_scrape()
    daemon = start_daemon()

    daemon.wait_until_fresh(1)
    wait_for(lambda: "kubectl apply -f deploy/crd.yaml" in daemon.log())
    assert daemon.metric("loadaware_watch_up", resource="nodescores") == 0

    control_plane.install_crd()
    wait_for_field(control_plane, "resourceNodeScore", {"a": 50})
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.log()
