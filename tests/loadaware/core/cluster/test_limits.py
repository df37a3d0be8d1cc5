import gc
import random
import tracemalloc

import msgspec
import pytest

from loadaware.core.cluster import state, wire
from loadaware.core.cluster.limits import TooLarge
from loadaware.core.cluster.matching import parse_selector
from loadaware.core.cluster.mirror import PodStore
from loadaware.core.cluster.view import Nodes
from loadaware.core.feasibility import pod_rules
from loadaware.eviction.disruption_budgets import BudgetObject, Budgets
from tests.support import extremes, objects
from tests.support.policies import enabling, priority_class, show
from tests.support.world import World, as_pod


def kept_bytes(work):
    """What `work` leaves allocated, once a first round has filled what is filled only once."""
    work("warm")
    tracemalloc.start()
    try:
        work("kept")
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", extremes.POD_SIZES)
def test_a_pod_is_judged_up_to_each_limit_and_past_it_still_counts_on_its_node(make):
    world, most = World(), extremes.POD_SIZES[make][0]
    world.add_node("n")
    assert as_pod(make(most, "within")).incomplete == ""
    manifest = make(most + most // 16 + 2, "past")
    manifest["spec"]["nodeName"] = "n"
    world.cluster.set_pod(pod := as_pod(manifest))
    assert "and the limit is" in pod.incomplete
    assert len(msgspec.json.encode(pod)) < 5000
    assert Nodes.all(world.cluster).pod_count().tolist() == [1]
    assert pod.incomplete in world.placer.feasibility.check(pod, Nodes.all(world.cluster)).unchecked[0]


def test_a_pod_with_too_many_resource_names_keeps_its_real_requests():
    limits = dict.fromkeys(extremes.names(100, "x.io/none"), "0") | {"x.io/gpu": "2"}
    requests = as_pod(objects.pod("p", "3", None, limits=limits)).demand.requests
    assert requests == {"cpu": 3000, "x.io/gpu": 2}


@pytest.mark.parametrize("vast", ["10E", "1e400", "1e9999999", "9" * 200])
def test_vast_quantities_are_clamped_and_leave_the_sums_exact(vast):
    world = World()
    world.add_node("n", memory=vast, reserved=False)
    world.add_pod("small", cpu="101m", memory="1001", node="n")
    pod = world.add_pod("vast", cpu=vast, memory=vast, node="n")
    nodes = Nodes.all(world.cluster)
    assert (pod.incomplete, pod.demand.requests["memory"], *nodes.capacity("memory")) == ("", 2**63, 2**63)
    assert nodes.requested("cpu")[0] >= 2**63
    world.cluster.delete_pod(pod.uid)
    assert (*nodes.requested("cpu"), *nodes.requested("memory"), *nodes.limits("cpu")) == (101, 1001, 101)


def test_sums_of_rare_resources_stay_right_however_many_are_read():
    world, chance, pods = World(), random.Random(1), {}
    resources = extremes.names(50, "x.io/r")
    for name in "ab":
        world.add_node(name)
    for number in range(400):
        if pods and chance.random() < 0.4:
            world.cluster.delete_pod(pods.pop(chance.choice(list(pods))).uid)
        else:
            limits = {chance.choice(resources): str(chance.randint(0, 9))}
            pods[number] = world.add_pod(f"p{number}", limits=limits, node=chance.choice("ab"))
        resource = chance.choice(resources)
        sums = [
            sum(each.demand.requests.get(resource, 0) for each in pods.values() if each.node_name == n) for n in "ab"
        ]
        assert Nodes.all(world.cluster).requested(resource).tolist() == sums


def test_past_rollouts_and_made_up_resources_leave_nothing_behind():
    world = World()
    world.add_node("n")

    def churn(tag):
        for name in extremes.names(100, tag):
            own = {"labels": {"pod-template-hash": name}, "owner": ("ReplicaSet", name), "nodeSelector": {"a": name}}
            pod = world.add_pod(name, limits={f"x.io/{name}": "1"}, node="n", **own)
            world.cluster.delete_pod(pod.uid)
        world.placer.context.history.refresh()

    world.add_pod("stays", node="n")
    assert kept_bytes(churn) < 20_000


def test_derived_columns_are_bounded_by_the_size_of_their_keys():
    world = World()
    world.add_node("n")

    def derive(tag):
        for name in extremes.names(200, tag):
            world.cluster.derive(name + "x" * 60_000, lambda _: 0)

    assert kept_bytes(derive) < 1.5 * 2**20


def test_pods_on_made_up_nodes_take_few_rows_and_count_if_the_node_comes(monkeypatch):
    monkeypatch.setattr(state, "_MOST_UNKNOWN_NODES", 3)
    world = World()
    pods = [world.add_pod(name, node=name) for name in extremes.names(20, "n")]
    assert len(world.cluster.rows.index) == 3
    world.cluster.delete_pod(pods[18].uid)
    for name in ("n-0", "n-18", "n-19"):
        world.add_node(name)
    assert Nodes.all(world.cluster).pod_count().tolist() == [1, 0, 1]


def test_a_check_reads_few_of_another_namespaces_anti_affinity_terms(monkeypatch):
    world, read = World(), []
    world.add_node("n")
    for tag in extremes.names(40, "hostile"):
        manifest = extremes.anti_affinity(16, tag)
        manifest["spec"]["nodeName"], manifest["metadata"]["namespace"] = "n", "tenant"
        world.cluster.set_pod(as_pod(manifest))
    monkeypatch.setattr(pod_rules, "selects", lambda *arguments: bool(read.append(arguments)))
    fit = world.placer.feasibility.check(as_pod(objects.pod("p")), Nodes.all(world.cluster))
    assert (len(read), fit.unchecked, fit.feasible.tolist()) == (256, [], [True])


@pytest.mark.parametrize("cpu", ["2", "lots"])
def test_an_unreadable_pod_counts_on_its_node_and_can_be_preempted(cpu):
    world = World(enabling("PreemptionToleration"))
    plugin = world.profile.plugins["PreemptionToleration"]
    show(plugin.classes, priority_class("c", 10, 50, 60))
    world.add_node("n")
    manifest = objects.pod("p", cpu, node="n", priorityClassName="c") | {"status": 5}
    PodStore(world.cluster).set_unreadable(wire.Metadata("p", "default", "u"), msgspec.json.encode(manifest))
    victim, preemptor = world.cluster.pods["u"], as_pod(objects.pod("q", priority=20))
    assert victim.incomplete
    assert Nodes.all(world.cluster).requested("cpu").tolist() == [2000 if cpu == "2" else 0]
    assert [list(plugin.preempt(preemptor, {"n": [victim]}, world.now + age)) for age in (59, 60)] == [["n"], []]


def test_an_unreadable_budget_allows_no_eviction_in_its_namespace():
    budgets, metadata = Budgets(), {"name": "b", "namespace": "default"}
    spec = {"selector": {"matchExpressions": extremes.expressions(129, "k")}}
    budget = msgspec.convert({"metadata": metadata, "spec": spec, "status": {"disruptionsAllowed": 5}}, BudgetObject)
    with pytest.raises(TooLarge):
        budgets.set(budget)
    budgets.set_unreadable(budget.metadata, b"{}")
    assert [each.allowed for each in budgets.covering(as_pod(objects.pod("p")))] == [0]
    assert budgets.covering(as_pod(objects.pod("p", namespace="other"))) == []


def test_a_selector_in_an_annotation_is_limited_too():
    with pytest.raises(ValueError, match="the limit is 128"):
        parse_selector(",".join(extremes.names(129, "key")))
