import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.daemon.extender.reply import host_scores
from tests.support import objects
from tests.support.policies import POLICY_LABEL, enabling, reasons, show, workload_policy
from tests.support.world import World, as_pod

LABELS = {"app": "web", POLICY_LABEL: "web"}
# Upstream's score leaves 0-100 there, which fails the pod. A domain past its quota should attract no more.
DELIBERATE_FIXES = {
    "Preferred Fill, past quota: out of range upstream": 0,
    "Preferred Balance, past quota: out of range upstream": 0,
}


def make_world(policy, zones="aab"):
    world = World(enabling("LeafNodeWorkloadPolicy"))
    for number, zone in enumerate(zones):
        world.add_node(f"{zone}{number}", labels={"zone": zone})
    world.policies = world.profile.plugins["WorkloadPolicy"].policies
    show(world.policies, policy)
    return world


def web(name="p", **fields):
    return as_pod(objects.pod(name, **{"labels": LABELS} | fields))


def judge(kind, method, count, desired):
    world = make_world(workload_policy({"a": desired}, kind, method), "aa")
    for number in range(count):
        world.add_pod(f"old{number}", labels=LABELS, node="a1")
    assert not world.profile.failures
    return "a0" not in world.rejections(web()), world.scores(web())["a0"]


def test_reference_vectors(shared_data):
    cases = json.loads((shared_data / "vectors/plugins.json").read_text())["suites"]["workload-policy"]["cases"]
    assert DELIBERATE_FIXES.keys() < {case["name"] for case in cases}
    for case in cases:
        expected = case["expected"]["passesFilter"], DELIBERATE_FIXES.get(case["name"], case["expected"]["score"])
        got = judge(case["allocationType"], case["allocationMethod"], case["count"], case["desired"])
        assert got == expected, case["name"]


@pytest.mark.parametrize(
    ("kind", "method", "count", "desired", "expected"),
    [
        ("Required", "Balance", 1, 4, (True, 75)),
        ("Required", "Fill", 2, 7, (True, 28)),
        ("Required", "Fill", 2, 2, (False, 0)),
        ("Required", "Balance", 0, 0, (False, 0)),
        ("Preferred", "Fill", 2, 2, (True, 100)),
        ("Preferred", "Fill", 5, 4, (True, 0)),
        ("Preferred", "Balance", 5, 4, (True, 0)),
        ("Preferred", "Balance", 0, 0, (True, 0)),
    ],
)
def test_formula(kind, method, count, desired, expected):
    assert judge(kind, method, count, desired) == expected


def test_who_is_rejected_and_why():
    world = make_world(workload_policy({"a": 1}, "Preferred"), "ab")
    world.add_node("bare")
    assert world.rejections(web()) == {
        "b1": "the policy does not list the node's zone",
        "bare": "the node has no label zone",
    }
    assert "missing" in world.rejections(web(namespace="other"))["a0"]
    assert "does not match" in world.rejections(web(labels={POLICY_LABEL: "web"}))["a0"]
    for exempt in (web(labels={}), web(owner=("DaemonSet", "d"))):
        assert world.rejections(exempt) == {}
        assert set(world.scores(exempt).values()) == {0}


async def test_counts_follow_the_whole_selector_the_namespace_and_changes():
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "api"]}]}
    world = make_world(workload_policy({"a": 4}, selector=selector), "a")
    world.add_pod("api", labels={"app": "api"}, node="a0")
    world.add_pod("db", labels={"app": "db"}, node="a0")
    world.add_pod("foreign", labels=LABELS, node="a0", namespace="other")
    assert world.scores(web()) == {"a0": 75}

    manifest = objects.pod("second", labels=LABELS, node="a0")
    world.cluster.set_pod(as_pod(manifest))
    assert await reasons(world, web()) == {"WorkloadPolicy": "zone=a has 2 of 4 replicas"}
    manifest["metadata"]["deletionTimestamp"] = objects.timestamp()
    world.cluster.set_pod(as_pod(manifest))
    assert world.scores(web()) == {"a0": 75}
    show(world.policies, workload_policy({"a": 4}))
    assert world.scores(web()) == {"a0": 100}


@settings(max_examples=25)
@given(st.lists(st.integers(0, 4), min_size=3, max_size=3), st.sampled_from(["Fill", "Balance"]))
def test_a_burst_with_nothing_bound_ends_exactly_at_its_quotas(replicas, method):
    quotas = dict(zip("abc", replicas, strict=True))
    world = make_world(workload_policy(quotas, method=method), "aabcc")
    picked = [world.place(web(f"p{number}")) for number in range(sum(replicas) + 2)]
    assert picked[-2:] == [None, None]
    assert Counter(node[0] for node in picked[:-2]) == Counter(quotas)


@pytest.mark.parametrize(("kind", "other_zone"), [("Required", 0), ("Preferred", 99)])
def test_the_scheduler_cannot_move_a_required_pod_to_another_domain(kind, other_zone):
    world, names = make_world(workload_policy({"a": 2, "b": 2}, kind)), ["a0", "a1", "b2"]
    decision = world.decide(web(), names)
    reply = {each.host: each.score for each in host_scores(decision, names, world.config.settings.extender)}
    assert reply == {"a0": 100, "a1": 99, "b2": other_zone}


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["a0", "a1", "b2"]), max_size=6),
    st.fixed_dictionaries({"a": st.integers(0, 3), "b": st.integers(0, 3)}),
    st.sampled_from(["Required", "Preferred"]),
    st.sampled_from(["Fill", "Balance"]),
    st.permutations(["a0", "a1", "b2", "c3"]),
)
def test_scores_stay_in_range_and_ignore_the_order_of_nodes(residents, quotas, kind, method, order):
    world = make_world(workload_policy(quotas, kind, method), "aabc")
    for number, node in enumerate(residents):
        world.add_pod(f"old{number}", labels=LABELS, node=node)
    scores = world.profile.plugins["WorkloadPolicy"].score(web(), world.placer.view(web(), world.profile, order))
    assert all(0 <= score <= 100 for score in scores)
    assert dict(zip(order, scores, strict=True)) == world.scores(web())
