from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pytest

from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import NodeScoreObject, NodeScoreStatus
from loadaware.core.nodescore.status import Pools, status_of
from loadaware.daemon.nodescore_writer import _is_due
from tests.support import objects
from tests.support.objects import node_score, timestamp
from tests.support.world import START, World, only

CPU_AT_80 = {"weight": 1, "evictThreshold": 0.8}


class Lowest:
    def __init__(self, values, resource="cpu"):
        self._values = np.array(values, float) / objects.RESERVED[resource]

    def lowest(self, _seconds, nodes):
        return self._values[nodes]


def status(world, manifest, lowest_cpu=None):
    if lowest_cpu:
        snapshot = world.cluster.load.snapshot
        cpu = replace(snapshot.signals["cpu"], samples=Lowest(lowest_cpu))
        world.cluster.set_load(replace(snapshot, signals=snapshot.signals | {"cpu": cpu}))
    pools = Pools(world.placer, Mirror(NodeScoreObject))
    pools.objects.set(msgspec.convert(manifest, NodeScoreObject))
    pools.refresh(300)
    return status_of(pools.current["default"], world.cluster, {"cpu": "1"}), pools.current["default"]


def test_scores_use_the_mean_round_halves_up_and_count_holds_only_for_the_scheduler():
    world = World(only("TargetLoadPacking"))
    world.add_node("older", (0.5, 0.25), cpu=10, reserved=False)
    world.advance(20, resample=False)
    world.add_node("spiking", ({"latest": 1.0, "mean": 0.1}, 0.1), cpu=10, reserved=False)
    world.add_node("cpu-only", cpu=10)
    world.measure("cpu-only", cpu=0.1)
    world.add_pod("held", cpu=1, limits={"cpu": "1"}, node="spiking")

    found, _ = status(world, node_score())

    assert found.resource_node_score == {"older": 63, "spiking": 90}
    assert found.scheduler_node_score == {"older": 27, "spiking": 85}
    assert found.update_time.timestamp() == world.now - 20


def test_a_node_is_flagged_only_if_every_sample_was_above_and_a_restart_keeps_the_hysteresis():
    world = World()
    for name, cpu in (("sustained", 0.9), ("spike", 0.99), ("unwatched", 0.9), ("cooling", 0.76), ("cooled", 0.75)):
        world.add_node(name, (cpu, 0.99))
    flags = {"cpu": {"cooling": 0.9, "cooled": 0.9, "deleted": 0.9}}
    stored = {"status": {"nodeNeedEvict": flags, "updateTime": timestamp(world.now - 180)}}

    found, _ = status(world, node_score(cpu=CPU_AT_80) | stored, lowest_cpu=[0.81, 0.8, np.nan, 0.7, 0.7])

    assert (found.node_need_evict.cpu, found.node_need_evict.mem) == ({"sustained": 0.9, "cooling": 0.76}, {})


@pytest.mark.parametrize("dated", ["2020-01-01T00:00:00Z", "2099-01-01T00:00:00Z", timestamp(START - 181), None])
def test_a_stored_flag_that_is_not_recent_counts_for_nothing(dated):
    world = World()
    world.add_node("a", (0.95, 0.1))
    stored = {"nodeNeedEvict": {"cpu": {"a": 0.95}}} | ({"updateTime": dated} if dated else {})

    assert status(world, node_score(cpu=CPU_AT_80) | {"status": stored}, lowest_cpu=[np.nan])[1].flagged == {"cpu": {}}


def test_a_pool_is_scored_by_the_profile_that_it_names():
    packing = only("TargetLoadPacking")["profiles"][0] | {"schedulerName": "pack"}
    world = World({"profiles": [{"schedulerName": "first"}, packing]})
    world.add_node("a", (0.1, 0.1), cpu=10, reserved=False)

    assert status(world, node_score(annotations={"loadaware.io/profile": "pack"}))[0].scheduler_node_score == {"a": 70}
    found, pool = status(world, node_score(annotations={"loadaware.io/profile": "pak"}))
    assert (found, pool.problem) == (NodeScoreStatus(), "loadaware.io/profile: there is no profile named 'pak'")


@pytest.mark.parametrize(
    ("everyone", "pools", "expected"),
    [
        (None, [], (0.8, 0.8)),
        (0.7, [0.9], (0.9, 0.7)),
        (0.9, [0.7], (0.7, 0.9)),
        (0.9, [0.6, 0.7], (0.7, 0.9)),
        (0.7, [None], (0.7, 0.7)),
        (0.7, [None, 0.6], (0.6, 0.7)),
        (None, [0.6, None], (0.6, 0.8)),
    ],
)
def test_each_node_gets_the_threshold_of_its_pools_or_else_of_the_default(everyone, pools, expected):
    def manifest(name, threshold, annotations=None):
        spec = {"cpu": {"weight": 1, "evictThreshold": threshold}} if threshold else {}
        return msgspec.convert(node_score(name, annotations=annotations, **spec), NodeScoreObject)

    world = World()
    world.add_node("in", labels={"pool": "batch"})
    world.add_node("out")
    found = Pools(world.placer, Mirror(NodeScoreObject))
    if everyone:
        found.objects.set(manifest("default", everyone))
    found.objects.set(manifest("typo", 0.5, {"loadaware.io/node-selector": "pool in batch"}))
    for n, threshold in enumerate(pools):
        found.objects.set(manifest(f"p{n}", threshold, {"loadaware.io/node-selector": "pool=batch"}))
    nodes, changes = Nodes.all(world.cluster), world.cluster.rows.changes
    found.refresh(300)
    assert (tuple(nodes.threshold("cpu")), tuple(nodes.threshold("memory"))) == (expected, (0.85, 0.85))
    # Only such a change makes the scorer forget what it has kept for a node.
    assert list(nodes.take(world.cluster.rows.changed_at) > changes) == [threshold != 0.8 for threshold in expected]


def test_memory_that_is_past_allocatable_is_flagged_and_has_nothing_free():
    world = World()
    world.add_node("small", (0.5, 1.03))
    snapshot = world.cluster.load.snapshot
    memory = replace(snapshot.signals["memory"], samples=Lowest([0.91], "memory"))
    world.cluster.set_load(replace(snapshot, signals=snapshot.signals | {"memory": memory}))

    found, _ = status(world, node_score(mem={"weight": 1, "evictThreshold": 0.9}))

    assert (found.node_need_evict.mem, found.resource_node_score) == ({"small": 1.03}, {"small": 25})


@pytest.mark.parametrize(("score", "later", "due"), [(50, 0, False), (50, 29, False), (50, 30, True), (51, 0, True)])
def test_a_status_is_written_on_change_and_at_the_heartbeat(score, later, due):
    then = datetime(2026, 1, 1, tzinfo=UTC)
    stored = NodeScoreStatus({"a": 50}, update_time=then)
    assert _is_due(stored, NodeScoreStatus({"a": score}, update_time=then + timedelta(seconds=later)), 30) is due
