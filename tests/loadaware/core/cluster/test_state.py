"""Holds, and the sums that the cluster keeps."""

from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadaware.core.cluster.holds import unseen_share
from loadaware.core.cluster.rows import _HASH_MASK, BLANK_ROW, Rows
from loadaware.core.cluster.view import Nodes
from tests.support import objects
from tests.support.objects import pod
from tests.support.world import World, as_pod, only


@pytest.fixture
def world():
    world = World(only("LoadVariationRiskBalancing"))
    world.add_node("a", (0.1, 0.1), cpu=10)
    world.add_node("b", (0.5, 0.1), cpu=10)
    return world


def held(world, window=0):
    nodes = Nodes.all(world.cluster)
    return dict(zip(nodes.names(), nodes.held("cpu", window).round(1).tolist(), strict=True))


def unschedulable(name, message):
    manifest = pod(name, 1)
    manifest["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
    return as_pod(manifest)


def test_a_hold_follows_the_pod_waits_for_its_containers_and_then_fades(world):
    assert world.place(world.add_pod("p", cpu=1)) == "a"
    world.advance(600)
    assert held(world) == {"a": 1000, "b": 0}

    world.add_pod("p", cpu=1, node="b")
    world.advance(3000)
    assert held(world) == {"a": 0, "b": 1000}

    world.add_pod("p", cpu=1, node="b", running_since=world.now)
    world.advance(150)
    # Half-way up a five-minute rate, whose area so far is 37.5 s of the pod.
    assert [held(world, window)["b"] for window in (0, 300, 900)] == [500, 875, 958.3]
    world.advance(450)
    assert [held(world, window)["b"] for window in (0, 300, 900)] == [0, 0, 500]
    world.advance(601)
    assert len(world.cluster.holds) == 0


def test_a_hold_fades_by_the_samples_time_and_not_by_the_clock(world):
    world.add_pod("p", cpu=1, node="a", running_since=world.now)
    world.advance(100, resample=False)
    assert held(world)["a"] == 1000


def test_pods_that_ran_before_we_started_are_not_counted_twice(world):
    world.add_pod("old", cpu=1, node="a", running_since=world.now - 7200)
    assert len(world.cluster.holds) == 0
    assert Nodes.all(world.cluster).requested("cpu").tolist() == [1000, 0]


def test_a_new_nodes_short_windows_do_not_count_a_pod_twice():
    """The node is 100 s old and the pod 80 s, so every mean shows four fifths of the pod already."""
    world = World(smoothing=0)
    manifest = objects.node("new")
    manifest["metadata"]["creationTimestamp"] = objects.timestamp(world.now - 100)
    world.set_node(manifest)
    world.add_pod("p", cpu="1", node="new", running_since=world.now - 80)
    world.measure("new", cpu=0.1, memory=0.1)
    nodes = Nodes.all(world.cluster)
    assert [nodes.held("cpu", window).item() for window in (0, 300, 900)] == pytest.approx([0, 200, 200], abs=1)


def test_asking_again_moves_the_hold_and_does_not_add_one(world):
    new = world.add_pod("p", cpu=1)
    world.place(new)
    world.place(new, ["b"])
    assert held(world) == {"a": 0, "b": 1000}


def test_a_late_question_about_a_bound_pod_moves_nothing(world):
    world.add_pod("p", cpu=1, node="b")
    world.place(as_pod(pod("p", 1)))
    assert held(world) == {"a": 0, "b": 1000}


def test_only_a_new_refusal_ends_a_hold(world):
    world.place(unschedulable("p", "first attempt"))
    world.cluster.set_pod(unschedulable("p", "first attempt"))
    assert held(world)["a"] == 1000
    world.cluster.set_pod(unschedulable("p", "second attempt"))
    assert held(world)["a"] == 0


@pytest.mark.parametrize(("watched", "seconds"), [(False, 121), (True, 901)])
def test_a_decision_that_comes_to_nothing_expires(world, watched, seconds):
    world.place(world.add_pod("p", cpu=1) if watched else as_pod(pod("p", 1)))
    world.advance(seconds - 2)
    assert held(world)["a"] == 1000
    world.advance(2)
    assert held(world)["a"] == 0


def test_a_node_without_fresh_data_is_judged_by_requests_and_never_as_idle(world):
    world.add_node("new", cpu=10)
    world.add_pod("resident", cpu=7, node="a", running_since=0)
    world.add_pod("no-requests", cpu=None, node="new")
    world.advance(121, resample=False)
    world.measure("b", cpu=0.5, memory=0.1)
    nodes = Nodes.all(world.cluster)
    assert nodes.states() == ["stale", "fresh", "unknown"]
    assert nodes.used("cpu").tolist() == [7000, 5000, 100]


def test_after_the_clock_steps_back_no_sample_is_fresh(world):
    world.now -= 3600
    assert Nodes.all(world.cluster).states() == ["stale", "stale"]


@given(st.floats(-100, 2000), st.sampled_from([0.0, 60.0, 300.0]), st.sampled_from([300.0, 600.0, 900.0]))
def test_the_fade_is_what_a_window_over_a_smoothed_step_leaves_out(age, smoothing, span):
    moments = np.linspace(age - span, age, 20_001)
    shown = np.clip(moments / (smoothing or 1e-9), 0, 1).mean()
    assert unseen_share(np.array(age), np.array(smoothing), np.array(span)) == pytest.approx(1 - shown, abs=1e-3)


STEPS = st.tuples(
    st.sampled_from(["node", "lose node", "pending", "decide", "bind", "run", "resize", "delete", "wait"]),
    st.sampled_from("xyz"),
    st.sampled_from("pqrs"),
)


@given(st.lists(STEPS, max_size=40))
def test_after_any_churn_the_sums_are_right_and_at_the_end_nothing_is_left(steps):
    world = World(only("TargetLoadPacking"))
    cluster, bound = world.cluster, {}
    for step, node, name in steps:
        fields = {"cpu": 2 if step == "resize" else 1, "owner": ("ReplicaSet", "web")}
        if step == "node":
            world.add_node(node, (0.2, 0.2))
        elif step == "lose node":
            cluster.delete_node(node)
        elif step == "pending" and name not in bound:
            world.add_pod(name, **fields)
        elif step == "decide":
            world.place(as_pod(pod(name, **fields)), [node])
        elif step in ("bind", "run", "resize"):
            since = None if step == "bind" else world.now
            world.add_pod(name, node=bound.setdefault(name, node), running_since=since, **fields)
        elif step == "delete":
            bound.pop(name, None)
            cluster.delete_pod(f"uid-default-{name}")
        elif step == "wait":
            world.advance(200)

        siblings = cluster.sibling_rows(as_pod(pod("any", **fields))).tolist()
        for row in range(len(cluster.rows.names)):
            pods = cluster.pods_on.get(row, {}).values()
            holds = [cluster.holds.counted(hold) for hold in cluster.holds.by_key.values() if hold.row == row]
            assert cluster.requested["cpu"].values[row] == sum(each.demand.requests["cpu"] for each in pods)
            assert siblings.count(row) == cluster.pod_count.values[row] == len(pods)
            assert np.allclose(cluster.holds.total.values[row], sum(holds), atol=1e-3)
        assert all(cluster.rows.names[cluster.row_of[f"uid-default-{name}"]] == node for name, node in bound.items())

    for node in "xyz":
        cluster.delete_node(node)
    for name in "pqrs":
        cluster.delete_pod(f"uid-default-{name}")
    leftovers = (
        cluster.pods,
        cluster.row_of,
        cluster.pods_on,
        cluster.siblings,
        cluster.decided_at,
        cluster.rows.index,
    )
    assert not any(leftovers)
    assert len(cluster.holds) == 0


def test_rows_are_reused_and_derived_columns_follow_their_nodes():
    world = World()
    for index in range(200):
        world.add_node(f"n{index}", cpu=index + 1)
    cores = world.cluster.derive("cores", lambda node: node.allocatable["cpu"] / 1000)
    for index in range(200):
        world.cluster.delete_node(f"n{index}")
        world.add_node(f"m{index:03}", cpu=index + 2)
    assert len(world.cluster.rows.names) == 201
    assert Nodes.all(world.cluster).take(cores).tolist() == list(range(2, 202))


def test_every_name_finds_its_row_also_when_hashes_end_alike():
    rows, names = Rows(), [f"n{index}" for index in range(5000)]
    for name in names:
        rows.claim(name)
    for name in names[::3]:
        rows.free(rows.index[name])
    asked = [*names, "", "unknown"]
    assert rows.find(asked).tolist() == [rows.index.get(name, BLANK_ROW) for name in asked]


def test_the_empty_name_does_not_find_a_freed_row():
    twin = next(name for name in map(str, count()) if hash(name) & _HASH_MASK == hash(""))
    rows = Rows()
    rows.free(rows.claim(twin))
    assert rows.find(["", twin]).tolist() == [BLANK_ROW, BLANK_ROW]
