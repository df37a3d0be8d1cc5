import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from loadaware.core.cluster.holds import Estimate, Relief
from loadaware.core.cluster.view import Nodes
from tests.support.workloads import GIB, peak, remember, replica, run
from tests.support.world import World

WORKLOADS = ("steady", "spiky", "unknown")


def two_nodes(config=None):
    world = World(config)
    world.add_node("a", (0.5, 0.5))
    world.add_node("b", (0.5, 0.5))
    return world, remember(world, steady=(2, 4), spiky=peak(3, 4))


def used(world):
    return Nodes.all(world.cluster).used("cpu")[0]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(WORKLOADS), st.integers(0, 2), st.sampled_from("ab-")), max_size=30))
def test_sums_kept_as_pods_come_and_go_equal_sums_made_anew(events):
    world, history = two_nodes()
    for name, number, node in events:
        if node == "-":
            world.cluster.delete_pod(replica(name, number).uid)
        else:
            run(world, name, node, number)
    kept = history.node_sums.values.copy()
    history.refresh()
    scale = np.abs(kept).max(axis=(0, 2), keepdims=True) + 1
    assert history.node_sums.values / scale == pytest.approx(kept / scale, rel=1e-3, abs=1e-6)


def test_pods_may_come_and_go_in_the_middle_of_a_refresh():
    world, history = two_nodes()
    leaving = [run(world, "steady", "a", number) for number in range(400)]
    last_on_its_node = run(world, "steady", "b", 400)
    history.observe(world.now + 1, ["default/StatefulSet/steady"], np.array([3000.0]), np.array([GIB]))
    for step, _ in enumerate(history.refresh_in_steps()):
        world.cluster.delete_pod(leaving.pop().uid)
        run(world, "spiky", "a", step)
        if step:
            world.cluster.delete_pod(last_on_its_node.uid)
    assert step
    interrupted = history.node_sums.values.copy()
    history.refresh()
    assert history.node_sums.values == pytest.approx(interrupted, rel=1e-3)


def test_each_resource_falls_back_to_its_request_alone():
    world, history = two_nodes()
    history.observe(world.now, ["default/StatefulSet/half"], np.array([700.0]), np.array([np.nan]))
    history.refresh()
    assert history.estimate(replica("half", memory="1Gi")) == Estimate(700, GIB, "history")
    assert history.estimate(replica("unknown", cpu="2", memory="1Gi")) == Estimate(2000, GIB, "requests")


def test_with_history_off_nothing_is_learned():
    _, history = two_nodes({"history": {"enabled": False}})
    assert history.estimate(replica("steady")).source == "requests"


def test_a_pod_that_leaves_is_subtracted_until_metrics_show_it():
    world, _ = two_nodes()
    world.cluster.delete_pod(run(world, "steady", "a").uid)
    assert used(world) == 2000
    world.advance(1500)
    assert (used(world), len(world.cluster.holds)) == (4000, 0)


def test_a_pod_that_only_changes_is_not_subtracted():
    world, _ = two_nodes()
    world.cluster.set_pod(structs.replace(run(world, "steady", "a"), terminating=True))
    assert used(world) == 4000


def test_a_pod_without_history_or_that_never_ran_is_not_subtracted():
    world, _ = two_nodes()
    world.cluster.delete_pod(run(world, "unknown", "a", cpu="2").uid)
    world.cluster.set_pod(pending := replica("steady", node="a"))
    world.cluster.delete_pod(pending.uid)
    assert used(world) == 4000


def test_an_evicted_pod_is_subtracted_once():
    world, _ = two_nodes()
    victim, row = run(world, "steady", "a"), world.cluster.rows.index["a"]
    world.cluster.holds.add(Relief(victim.uid), row, Estimate(-1500, 0, "eviction"), requests=(0, 0))
    world.cluster.set_pod(structs.replace(victim, terminating=True))
    world.cluster.delete_pod(victim.uid)
    assert used(world) == 2500


def test_a_member_is_sized_by_its_own_past_and_a_new_one_by_its_peers():
    world, history = two_nodes()
    history.observe_members(world.now, ["default/steady-2"], np.array([np.nan]), np.array([20.0 * GIB]))
    history.refresh()
    assert [history.estimate(replica("steady", n))[:2] for n in (2, 3)] == [(2000, 20 * GIB), (2000, 4 * GIB)]
    assert history.basis(replica("steady", 2)).startswith("history of the pod default/steady-2")


def test_a_pod_that_is_given_the_label_keeps_its_controllers_past_until_it_has_its_own():
    world, history = two_nodes()
    labelled = replica("steady", labels={"loadaware.io/workload": "shop"})
    assert history.estimate(labelled).cpu == 2000
    history.observe(world.now, ["default/Workload/shop"], np.array([700.0]), np.array([GIB]))
    history.refresh()
    assert history.estimate(labelled).cpu == 700


@pytest.mark.parametrize("seed", range(10))
def test_load_with_holds_is_true_while_pods_come_and_go_at_any_age(seed):
    """The node reports a five-minute rate, as Prometheus' rules do."""
    random, world = np.random.default_rng(seed), World()
    world.add_node("a", (0.0, 0.1), cpu=64)
    remember(world, web=1)
    running, past = [], [0] * 20
    for number in range(60):
        if running and random.random() < 0.45:
            world.cluster.delete_pod(running.pop(random.integers(len(running))).uid)
        else:
            running.append(replica("web", number, node="a", running_since=world.now))
            world.cluster.set_pod(running[-1])
        assert used(world) == pytest.approx(len(running) * 1000, abs=1)
        past.append(len(running))
        world.now += 15
        world.measure("a", cpu=np.mean(past[-20:]) / 64, memory=0.1)
