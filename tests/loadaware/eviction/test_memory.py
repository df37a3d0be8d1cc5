"""Who pays when a node's memory is hot."""

import numpy as np
import pytest

from loadaware.eviction.protection import EVICT
from tests.support.eviction import GIB, HotWorld


def full_node(pods, memory=0.9, elsewhere=0.1, **fields):
    """`pods` has the GiB that each uses and requests, of a node's 100. `fields` are by pod."""
    world = HotWorld(0.85, hot=0.1, b=0.1, c=0.1)
    for node, share in (("hot", memory), ("b", elsewhere), ("c", elsewhere)):
        world.measure(node, memory=share)
    for name, (used, requested) in pods.items():
        world.run(name, "hot", 0.01, used / 100, memory=f"{requested}Gi", **fields.get(name, {}))
    return world


def grow(world, name, sizes, every=60):
    """The pod holds each of these GiB in turn, and the node follows. Gives the moves that were planned on the way."""
    (pod,) = (pod for pod in world.cluster.pods.values() if pod.name == name)
    moves = []
    for size in sizes:
        world.advance(every)
        world.usage[pod.uid] = world.usage[pod.uid]._replace(memory=size * GIB)
        on_node = (pod.uid for pod in world.cluster.pods.values() if pod.node_name == "hot")
        world.measure("hot", memory=sum(world.usage[uid].memory for uid in on_node) / (100 * GIB))
        moves += world.plan().moves
    return moves


def test_the_pod_above_its_request_goes_and_not_the_one_within_it():
    world = full_node({"greedy": (32, 2), "honest": (8, 10)}, greedy={"priority": 100})
    assert world.reasons() == {"greedy": "hot node", "honest": "within its request"}


def test_a_pod_within_its_request_stays_even_if_nothing_else_can_go():
    world = full_node({"greedy": (32, 2), "honest": (8, 8)}, greedy={"owner": None})
    assert world.reasons() == {"greedy": "no owner", "honest": "within its request"}


def test_a_pod_within_its_memory_request_may_still_go_for_cpu():
    world = full_node({"greedy": (1, 0.5)})
    world.measure("hot", cpu=0.9)
    world.run("cruncher", "hot", 0.2, 0.01, memory="2Gi")
    assert list(world.moves()) == ["cruncher"]


@pytest.mark.parametrize(("priority", "victim"), [(0, "far-above"), (1, "just-above")])
def test_victims_go_by_priority_and_then_by_how_far_they_are_above_their_request(priority, victim):
    world = full_node({"just-above": (30, 29), "far-above": (10, 1)}, **{"far-above": {"priority": priority}})
    assert [move.pod.name for move in grow(world, "far-above", [60] * 4)[-1:]] == [victim]


STEADY = {f"steady-{n}": (4, 3) for n in range(6)}


@pytest.mark.parametrize("elsewhere", [0.4, 0.9], ids=["no room for it as it is", "all nodes are hot"])
def test_a_leak_is_named_and_restarted_as_a_fresh_start(elsewhere):
    world = full_node({"leaker": (5, 5)} | STEADY, 0.3, elsewhere, leaker={"age": 0})
    moves = grow(world, "leaker", np.linspace(6, 70, 65))
    assert {move.pod.name for move in moves} == {"leaker"}
    (node,) = (node for node in world.plan().nodes if node.name == "hot")
    assert (node.pods[0].reason, list(node.leaks)) == ("memory leak", ["default/leaker"])
    assert moves[-1].arriving.memory == pytest.approx(5 * GIB)

    (victim,) = world.evict()
    world.start(world.successor(victim), "hot")
    assert (world.review(), world.moves()) == ([], {})


@pytest.mark.parametrize("keeps_it", [{"labels": {EVICT: "false"}}, {"owner": None}])
def test_nothing_is_evicted_around_a_leak_that_must_stay(keeps_it):
    world = full_node({"leaker": (5, 5)} | STEADY, 0.3, leaker=keeps_it)
    assert grow(world, "leaker", np.linspace(6, 70, 65)) == []
    assert {world.reasons()[name] for name in STEADY} == {"neighbour leaks"}


def test_after_a_restart_neighbours_wait_until_a_large_pod_has_shown_that_it_is_steady():
    world = full_node({"large": (64, 5)} | STEADY, elsewhere=0.4)
    assert grow(world, "large", [64] * 3) == []
    assert world.reasons()["steady-0"] == "possible leak"
    assert [move.pod.name for move in grow(world, "large", [64])] == ["steady-0"]


def test_a_repeated_sample_does_not_make_a_leak_look_steady():
    world = full_node({"leaker": (64, 5)} | STEADY, elsewhere=0.4)
    assert {move.pod.name for move in grow(world, "leaker", [64, 64, 65, 65, 66, 66, 67, 67])} == {"leaker"}


@pytest.mark.parametrize(
    ("sizes", "every", "leaks"),
    [
        (np.linspace(62, 66, 300), 600, True),
        (np.r_[[62] * 200, np.linspace(62, 70, 10)], 60, True),
        (np.repeat(np.linspace(62, 70, 10), 3), 60, True),
        ([62] * 10 + [70] * 2, 60, False),
        ([62] * 10 + [70] * 10, 60, False),
        ([62, 64, 66, 68, 70] * 5 + [62, 64, 66, 68], 60, False),
        (np.r_[np.linspace(62, 70, 10), [70] * 10], 60, False),
        (66 + np.random.default_rng(0).normal(0, 0.5, 100), 60, False),
    ],
    ids=["over days", "after hours of calm", "in stairs", "a step", "an old step", "sawtooth", "warmed up", "noise"],
)
def test_a_leak_is_told_by_its_growth(sizes, every, leaks):
    world = full_node({"p": (62, 5), "rest": (24, 24)}, p={"owner": None})
    grow(world, "p", sizes, every)
    assert bool(world.plan().leaks) == leaks
