"""Why a node is hot, and why a pod is where it is."""

import math
import re
from unittest.mock import AsyncMock

import msgspec
import pytest

from loadaware.cli.client import DaemonError
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.usage import Usage
from loadaware.core.nodescore.objects import NodeScoreObject
from loadaware.core.nodescore.status import Pools
from loadaware.daemon.web.decision_log import DecisionLog
from loadaware.daemon.web.node_account import Amount, node_account
from loadaware.eviction.report import Report
from loadaware.usage.meter import PodMeter
from tests.support import objects
from tests.support.simulation import bare_cluster, daemon_on, run_command
from tests.support.world import World, as_pod

GIB = 2**30
MEASURED = {"default/small": Usage(500, GIB), "default/big": Usage(5000, GIB)}


def account(world, usage):
    pools = Pools(world.placer, Mirror(NodeScoreObject))
    pools.objects.set(msgspec.convert(objects.node_score(cpu={"weight": 1, "evictThreshold": 0.85}), NodeScoreObject))
    pools.refresh(300)
    return node_account(world.cluster, pools, Report("off", True), "a", usage, [])


@pytest.fixture
def world():
    world = World()
    world.add_node("a", (0.9, 0.25))
    for name in ("small", "big"):
        world.add_pod(name, cpu="1", node="a", running_since=world.now - 7200)
    return world


def test_a_nodes_load_is_divided_among_its_pods_and_the_rest(world):
    world.add_pod("new", cpu="2", memory="1Gi", node="a")
    found = account(world, MEASURED)
    assert [(each.pod, each.used.cpu_cores, each.stage) for each in found.pods] == [
        ("default/big", 5, "running"),
        ("default/small", 0.5, "running"),
        ("default/new", None, "starting"),
    ]
    # 90% of 8 cores less 5.5, and a quarter of 32 GiB less 2.
    assert (found.unexplained, found.expected) == (Amount(1.7, 6 * GIB), Amount(2, GIB))
    assert found.thresholds == {"cpu": 0.85, "mem": 0.85}
    assert found.summary.endswith("big uses most: 5 cores for a request of 1. No pod explains 21% of the node's CPU.")


def test_what_is_not_measured_is_not_guessed(world):
    assert account(world, {}).unexplained == Amount(None, None)
    assert "1 running pods" in account(world, {"default/big": Usage(5000, math.nan)}).notes[0]
    world.advance(600, resample=False)
    stale = account(world, MEASURED)
    assert stale.summary == "Cannot tell: the newest sample is 600s old. It showed CPU 90% and memory 25%."
    assert stale.used == stale.unexplained == Amount(None, None)


SOFT = [{"key": "spot", "effect": "PreferNoSchedule"}]
LEAVING = [{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}]


@pytest.mark.parametrize(
    ("use", "taints", "reason"),
    [
        ((0.1, 0.4), [], r"a \(CPU 10%, memory 10%\) had the highest score of 2 nodes, .* before b \(CPU 40%"),
        ((0.1, 0.4), SOFT, r"We picked b .* a .* scored higher, .* but it has a PreferNoSchedule taint"),
        ((0.1, 0.4), LEAVING, r"We picked b .* a .* scored higher, .* but an autoscaler means to remove it"),
        ((0.1, 0.95), SOFT, r"a .* was the only node left\. Here load overruled TaintToleration, which favoured b"),
        ((0.9, 0.95), [], r"Every node was overloaded, and a "),
    ],
)
def test_each_decision_has_its_reason(use, taints, reason):
    world = World()
    world.add_node("a", (use[0], 0.1), taints=taints)
    world.add_node("b", (use[1], 0.1))
    log = DecisionLog(world.config, world.placer, "replica")
    world.placer.on_decision.append(log.note_decision)
    world.place(as_pod(objects.pod("p")))
    assert re.match(reason, log.record(log.entries["default/p"]).reason)


async def test_a_source_that_does_not_answer_in_time_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(PodMeter, "measure", AsyncMock(side_effect=TimeoutError))
    async with daemon_on(bare_cluster([(0.2, 0.1)])) as daemon:
        await daemon.put_pod(objects.pod("p", node="node-01", running_since=1))
        notes = (await daemon.get("/api/v1/nodes/node-01/explain"))["notes"]
    assert notes == ["Cannot tell what the pods use: the source is too slow."]


async def test_the_command_explains_a_node_or_a_pod_in_a_namespace_called_node():
    async with daemon_on(bare_cluster([(0.2, 0.1), (0.6, 0.1)])) as daemon:
        await daemon.ask(objects.pod("p", cpu="2", namespace="node"))
        of_node = await run_command("explain", "node/node-01", "--url", daemon.url)
        assert "CPU 20% and memory 10% are in use" in of_node and "To arrive:    2.00 cores" in of_node
        assert re.search(r"node/p +binding +- +2.00", of_node)
        assert "Why:       node-01 (CPU 20%" in await run_command("explain", "node/p", "--url", daemon.url)
        with pytest.raises(DaemonError, match="there is no node named none"):
            await run_command("explain", "node/none", "--url", daemon.url)
