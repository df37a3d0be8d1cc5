"""Room is left to DaemonSets, and to the pods that the default scheduler is about to place."""

from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from loadaware.config.placer import allow_for_other_pods
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.yielding import BURST_GAP, BURST_PATIENCE, LONGEST_YIELD, REASON, RETRY_WITHIN
from tests.support.objects import node, pod, timestamp
from tests.support.world import World, as_pod

OURS = {"scheduler": "load-aware"}


@pytest.fixture
def world():
    world = World()
    allow_for_other_pods(world.placer).begin()
    return world


def join(world, name, **fields):
    manifest = node(name, **fields)
    manifest["metadata"]["creationTimestamp"] = timestamp(world.now)
    world.set_node(manifest)


def waiting(world, count, cpu=1, **fields):
    pods = [replace(as_pod(pod(f"theirs-{index}", cpu, **fields)), refusal="Unschedulable") for index in range(count)]
    for each in pods:
        world.cluster.set_pod(each)
    return pods


def admitted(world, count, names=("new",), **fields):
    pods = (world.add_pod(f"ours-{index}", cpu=1, **OURS | fields) for index in range(count))
    return sum(world.place(each, names) is not None for each in pods)


def test_our_pods_take_only_the_room_that_the_waiting_ones_leave_until_those_have_had_their_turn(world):
    waiting(world, 6)
    join(world, "new")
    assert admitted(world, 7) == 2
    assert world.rejections(as_pod(pod("p", 1, **OURS))) == {"new": REASON}
    assert world.rejections(as_pod(pod("default", "1m"))).get("new") != REASON

    world.advance(RETRY_WITHIN + 1)
    assert admitted(world, 7) == 7


@pytest.mark.parametrize("fields", [{"cpu": 9}, {"nodeSelector": {"gpu": "yes"}}, {"scheduler": "volcano"}])
def test_nothing_is_left_to_pods_that_will_not_come(world, fields):
    waiting(world, 7, **fields)
    join(world, "new")
    assert admitted(world, 7) == 7


def test_a_pod_yields_whichever_watch_is_behind(world):
    theirs = waiting(world, 7)
    assert admitted(world, 1) == 0
    join(world, "new", taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}])
    assert admitted(world, 1) == 0

    join(world, "new")
    for each in theirs:
        world.cluster.set_pod(replace(each, node_name="new", refusal=""))
    assert world.rejections(as_pod(pod("too-large-by-now", 2, **OURS))) == {"new": REASON}


def test_room_that_a_pod_frees_is_shared_too_but_no_pod_yields_for_ever(world):
    join(world, "new")
    world.advance(600)
    waiting(world, 8)
    waits = []
    for _ in range(10):
        world.cluster.delete_pod(world.add_pod("brief", node="new").uid)
        waits.append(not admitted(world, 1))
        world.advance(LONGEST_YIELD / 6 + 0.1)
    assert waits == [True] * 6 + [False] * 4


def test_a_pod_does_not_yield_the_room_that_it_preempted_for(world):
    join(world, "new")
    waiting(world, 1, cpu=8)
    preemptor = as_pod(pod("preemptor", 1, **OURS))
    assert world.rejections(preemptor) == {"new": REASON}
    assert world.rejections(replace(preemptor, nominated_node="new")) == {}


def old_nodes(world, cores, use=0.1):
    for name, cpu in cores.items():
        world.add_node(name, (use, 0.1), cpu=cpu)
    world.advance(600)


def contested(world):
    return {name for name, reason in world.rejections(as_pod(pod("ours", 1, **OURS))).items() if reason == REASON}


@pytest.mark.parametrize("owner", [None, ("DaemonSet", "agent")])
def test_a_pod_that_is_not_tried_yet_keeps_us_only_off_nodes_that_cannot_take_both(world, owner):
    old_nodes(world, {"too-small-for-it": 2, "either": 3, "both": 4})
    world.add_pod("theirs", cpu=3, owner=owner)
    assert contested(world) == {"either"}
    world.advance(RETRY_WITHIN + 1)
    assert contested(world) == set(), "the default scheduler must be down"


@pytest.mark.parametrize(("cores", "closed"), [(4, 20), (16, 0)])
def test_a_burst_closes_nodes_only_where_room_is_tight(world, cores, closed):
    old_nodes(world, {f"n{number}": cores for number in range(20)})
    for number in range(40):
        world.add_pod(f"theirs-{number}", cpu=1)
    assert len(contested(world)) == closed


def test_more_pods_are_expected_after_a_binding_but_a_steady_stream_delays_ours_only_briefly(world):
    old_nodes(world, {"new": 2, "elsewhere": 1000})

    def one_of_theirs_is_bound(name):
        world.add_pod(name, cpu=2)
        world.add_pod(name, cpu=2, node="elsewhere")

    one_of_theirs_is_bound("first")
    assert contested(world) == {"new"}
    world.advance(BURST_GAP + 0.1)
    assert contested(world) == set()

    began = world.now
    while one_of_theirs_is_bound(f"at-{world.now}") or not admitted(world, 1):
        world.advance(0.5)
        assert world.now - began < BURST_PATIENCE + 1
    assert world.now - began > BURST_PATIENCE


def test_a_pod_waits_for_a_cool_node_rather_than_go_to_a_hot_one_or_preempt(world):
    old_nodes(world, {"cool": 4})
    old_nodes(world, {"hot": 32}, use=0.95)
    world.add_pod("theirs", cpu=4)
    assert admitted(world, 1, names=["cool", "hot"]) == 0
    [plugin], ours = world.placer.extra_filters, as_pod(pod("ours-0", 1, **OURS))
    assert list(plugin.preempt(ours, {"full": []}, world.now)) == ["full"]
    assert list(plugin.preempt(ours, {"full": []}, world.now)) == [], "an attempt in which it did not yield"


def agents(world, nodes, name="agent", **fields):
    for each in nodes:
        world.add_pod(f"{name}-{each}", cpu=2, node=each, owner=("DaemonSet", name), running_since=1, **fields)


def used_cores(world, name):
    nodes = Nodes.all(world.cluster)
    return nodes.used("cpu")[nodes.names().index(name)] / 1000


def test_a_new_node_counts_the_daemon_sets_that_it_will_get_once(world):
    old = ["a", "b", "c"]
    for name in old:
        world.add_node(name, (0.3, 0.2), labels={"gpu": "yes"})
    agents(world, old)
    agents(world, old, "gpu-plugin", nodeSelector={"gpu": "yes"})
    agents(world, old[:1], "rare")

    join(world, "new")
    assert used_cores(world, "new") == 2
    assert admitted(world, 8, scheduler="default-scheduler") == 6

    agents(world, ["new"])
    assert used_cores(world, "new") == 8


def test_pods_that_call_one_owner_by_two_kinds_do_not_break_the_next_node(world):
    world.add_node("a")
    agents(world, ["a"])
    odd = [world.add_pod(kind.lower(), node="a", owner=(kind, "odd")) for kind in ("DaemonSet", "ReplicaSet")]
    for each in odd:
        world.cluster.delete_pod(each.uid)

    join(world, "new")
    assert used_cores(world, "new") == 2


def test_a_waiting_daemon_set_pod_counts_on_its_node_and_is_given_up_in_time(world):
    join(world, "new")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["new"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    for name, cpu in (("agent", 2), ("absurd", 1000)):
        world.add_pod(name, cpu=cpu, owner=("DaemonSet", name), affinity=affinity)
    assert used_cores(world, "new") == 2

    world.measure("new", cpu=0, memory=0)
    world.advance(1800)
    assert (used_cores(world, "new"), len(world.cluster.holds)) == (0, 0)


def test_other_pods_selectors_cost_no_more_in_all_than_one_pods_may(world, monkeypatch):
    world.add_node("a")
    agents(world, ["a"])
    for number in range(20):
        selector = {f"key-{number}-{each}": "yes" for each in range(100)}
        agents(world, ["a"], f"odd-{number}", nodeSelector=selector)
        world.cluster.set_pod(replace(as_pod(pod(f"odd-{number}", "1m", nodeSelector=selector)), refusal="No room"))
    waiting(world, 4)
    topology = world.placer.feasibility.topology
    monkeypatch.setattr(topology, "label", passes := Mock(wraps=topology.label))

    join(world, "new")
    assert (used_cores(world, "new"), passes.call_count) == (2, 100)
    assert (admitted(world, 7), passes.call_count) == (1, 200)
