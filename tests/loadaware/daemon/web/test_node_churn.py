"""Under an autoscaler nodes come and go all day, and no route may fail in between."""

import re
import time
from random import Random

import pytest

from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.status import status_of
from loadaware.sim.demo.api_server import Target
from loadaware.sim.demo.cluster import SimulatedCluster
from tests.support import objects
from tests.support.simulation import bare_cluster, daemon_on, until

ROUTES = ("status", "nodes", "capacity", "evictions", "findings", "decisions")


def delete(api):
    api.delete(Target("/api/v1/nodes", "", "node-03"))


def lose_size(api):
    api.put("/api/v1/nodes", objects.node("node-03", 0, "0"))


@pytest.mark.parametrize("change", [delete, lose_size])
async def test_a_node_whose_load_outlives_its_size_spoils_no_figure(change):
    cluster = bare_cluster([(0.2, 0.2), (0.2, 0.2), (0.6, 0.6)])
    # With no second poll, the pool goes on naming the node.
    async with daemon_on(cluster, {"pollInterval": "300s", "staleAfter": "900s"}) as daemon:
        state = daemon.parts.cluster
        await daemon.put_pod(objects.pod("stays"), "node-03")
        pool, node = daemon.parts.pools.current["default"], Nodes.named(state, ["node-03"])
        use = Nodes.named(state, ["node-01"]).utilization("cpu").item()
        change(cluster.api)
        await until(lambda: not node.allocatable("cpu").item())
        daemon.parts.pools.current["default"] = pool

        async with daemon.session.get(f"{daemon.url}/metrics") as reply:
            text = await reply.text()
        for figure in ("mean", "max"):
            (value,) = re.findall(rf'_pool_{figure}_use_ratio{{pool="default",resource="cpu"}} (\S+)', text)
            assert float(value) == pytest.approx(use)
        assert not re.findall(r"loadaware_pool_\S+ NaN", text)
        for route in ROUTES:
            await daemon.get(f"/api/v1/{route}")
        assert ("node-03" in status_of(pool, state, {"cpu": "1"}).resource_node_score) == (change is lose_size)


@pytest.mark.parametrize("config", [{"eviction": {"mode": "enforce"}}, {"observe": {"enabled": True}}])
async def test_while_nodes_go_and_return_nothing_fails(config, caplog):
    random, cluster = Random(0), SimulatedCluster(12, scrape_interval=1)
    await cluster.populate(hot_since=time.time() - 400)
    async with daemon_on(cluster, config) as daemon:
        for step in range(30):
            name = random.choice(cluster.names)
            if name in daemon.parts.cluster.nodes and random.random() < 0.4:
                cluster.api.delete(Target("/api/v1/nodes", "", name))
                await until(lambda: name not in daemon.parts.cluster.nodes)  # noqa: B023
            else:
                cores = random.choice([0, 16, 16])
                cluster.api.put("/api/v1/nodes", objects.node(name, cores, f"{4 * cores}Gi"))
            pod = objects.pod(f"p{step}")
            if "observe" not in config:
                await daemon.ask(pod, random.choice(["filter", "prioritize"]))
            await daemon.put_pod(pod, random.choice(cluster.names))

            async with daemon.session.get(f"{daemon.url}/metrics") as reply:
                assert "loadaware_pool_nodes" in await reply.text()
            for route in (*ROUTES, f"nodes/{name}", f"nodes/{name}/explain", f"decisions/default/p{step}"):
                assert (await daemon.call(f"/api/v1/{route}"))[0] < 500, route
            assert (await daemon.call("/api/v1/explain", {"pod": objects.pod("question")}))[0] < 500
    assert not [record for record in caplog.records if record.exc_info]
