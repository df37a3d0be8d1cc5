import math
from collections import Counter

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.core.cluster.usage import Usage
from tests.support import objects
from tests.support.eviction import SIZE, HotWorld, score

NO_FILTER = {"profiles": [{"plugins": {"filter": {"disabled": [{"name": "*"}]}}}]}
UP_TO_80 = {"profiles": [{"pluginConfig": [{"name": "Overload", "args": {"usageThresholds": {"cpu": 80}}}]}]}


def ten_pods(world, node="hot", app="web"):
    return [world.run(f"{app}-{n}", node, 0.06, app=app) for n in range(10)]


def test_exactly_two_go_and_none_while_metrics_lag():
    world = HotWorld(hot=0.85, b=0.2, c=0.2)
    ten_pods(world)
    victims = world.evict()
    assert len(victims) == 2
    for victim in victims:
        world.start(world.successor(victim), "b")
    for _ in range(19):
        world.advance(15)
        (node,) = world.plan().nodes
        assert (node.after["cpu"], node.relieved) == (pytest.approx(0.73), True)
        assert world.moves() == {}


def test_a_pod_too_large_for_any_node_stays_and_so_do_its_small_neighbours():
    world = HotWorld(0.7, hot=0.77, b=0.0, c=0.0)
    world.run("giant", "hot", 0.75)
    world.run("small", "hot", 0.02)
    assert world.reasons() == {"giant": "no destination", "small": "not enough"}
    (node,) = world.plan().nodes
    assert node.pods[0].detail == "other nodes: the evicted pod's load would make it hot (2)"
    assert not node.relieved


def test_the_smallest_pod_that_clears_the_flag_goes():
    world = HotWorld(hot=0.85, b=0.1, c=0.2)
    for name, share in {"tiny": 0.02, "barely": 0.11, "right": 0.16, "large": 0.4}.items():
        world.run(name, "hot", share)
    assert world.reasons() == {"right": "hot node"} | dict.fromkeys(["tiny", "barely", "large"], "not needed")


@pytest.mark.parametrize(
    "importance",
    [
        {"priority": 10},
        {"limits": {"cpu": "100m", "memory": "128Mi"}},
        {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "5"}},
    ],
)
def test_the_less_important_pod_goes_although_it_is_larger(importance):
    world = HotWorld(hot=0.8, b=0.1, c=0.2)
    world.run("important", "hot", 0.11, **importance)
    world.run("lesser", "hot", 0.3, annotations={"controller.kubernetes.io/pod-deletion-cost": "junk"})
    assert list(world.moves()) == ["lesser"]


def test_unimportant_pods_that_would_not_help_are_spared():
    world = HotWorld(hot=0.85, b=0.1, c=0.2)
    world.run("idle", "hot", 0.001, priority=-10)
    world.run("busy", "hot", 0.2)
    assert list(world.moves()) == ["busy"]


def test_memory_is_relieved_by_the_pod_that_holds_it():
    world = HotWorld(hot=0.5, b=0.1, c=0.2)
    world.measure("hot", memory=0.9)
    world.run("cruncher", "hot", 0.4, 0.01)
    world.run("cache", "hot", 0.01, 0.3)
    assert list(world.moves()) == ["cache"]


def test_one_victim_serves_both_resources():
    world = HotWorld(hot=0.8, b=0.1, c=0.2)
    world.measure("hot", memory=0.8)
    world.run("both", "hot", 0.3, 0.3)
    world.run("cruncher", "hot", 0.11, 0.001)
    assert list(world.moves()) == ["both"]


def test_memory_that_nothing_can_cure_does_not_keep_the_pod_that_cures_cpu():
    world = HotWorld(hot=0.85, b=0.1, c=0.2)
    world.measure("hot", memory=0.9)
    world.run("cruncher", "hot", 0.2, 0.01)
    assert world.moves() == {"cruncher": "b"}
    assert not world.plan().nodes[0].relieved


def test_a_pod_without_a_figure_stays_and_a_missing_resource_is_estimated():
    world = HotWorld(hot=0.85, b=0.1, c=0.2)
    del world.usage[world.run("unmeasured", "hot", 0.3).uid]
    world.usage[world.run("half", "hot", 0.3).uid] = Usage(3000, math.nan)
    assert world.reasons() == {"unmeasured": "no usage data", "half": "hot node"}
    assert 0 < world.plan().moves[0].usage.memory < 2**30


def test_pods_that_are_leaving_or_have_left_count_as_relief():
    world = HotWorld(hot=0.9, b=0.1, c=0.2)
    world.run("bystander", "hot", 0.2)
    hog = world.run("hog", "hot", 0.5, owner=None)
    world.cluster.set_pod(msgspec.structs.replace(hog, terminating=True))
    assert world.moves() == {}
    world.cluster.delete_pod(hog.uid)
    world.advance(240)
    assert world.moves() == {}
    world.advance(60)
    assert list(world.moves()) == ["bystander"]


class TestDestinations:
    def test_earlier_victims_fill_a_destination(self):
        world = HotWorld(h1=0.9, h2=0.8, b=0.4, full1=0.7, full2=0.7)
        world.run("first", "h1", 0.25)
        world.run("second", "h2", 0.25)
        assert world.moves() == {"first": "b"}
        assert world.reasons()["second"] == "no destination"

    def test_so_do_victims_of_an_earlier_pass_before_and_after_they_land(self):
        world = HotWorld(h1=0.9, h2=0.8, b=0.4, full1=0.7, full2=0.7)
        world.run("first", "h1", 0.25)
        world.run("second", "h2", 0.25)
        (victim,) = world.evict()
        assert world.moves() == {}
        world.start(world.successor(victim), "b")
        assert world.moves() == {}

    @pytest.mark.parametrize("size", [{"cpu": "10", "pods": 1}, {"cpu": "10"}], ids=["pod count", "requests"])
    def test_earlier_victims_take_up_room(self, size):
        world = HotWorld(config=NO_FILTER, h1=0.9, h2=0.8, full1=0.7, full2=0.7)
        world.add_node("b", (0.0, 0.0), memory="100Gi", **size)
        for name, node in (("first", "h1"), ("second", "h2")):
            world.run(name, node, 0.2, requests="100m" if "pods" in size else "5500m")
        assert world.moves() == {"first": "b"}

    @pytest.mark.parametrize(
        ("node", "pod"),
        [
            ({"unschedulable": True}, {}),
            ({"ready": False}, {}),
            ({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, {}),
            ({}, {"nodeSelector": {"disk": "ssd"}}),
            ({"cpu": "8"}, {"requests": "9"}),
        ],
    )
    def test_a_node_that_the_scheduler_would_refuse_is_no_destination(self, node, pod):
        world = HotWorld(hot=0.85)
        world.add_node("b", (0.0, 0.0), **(SIZE | node))
        world.run("p", "hot", 0.2, **pod)
        assert world.reasons() == {"p": "no destination"}

    def test_tolerations_and_selectors_lead_to_the_node_that_matches(self):
        world = HotWorld(hot=0.85, idle=0.0)
        world.add_node("ssd", (0.4, 0.1), labels={"disk": "ssd"}, taints=[{"key": "k", "effect": "NoSchedule"}], **SIZE)
        world.run("p", "hot", 0.2, nodeSelector={"disk": "ssd"}, tolerations=[{"key": "k", "operator": "Exists"}])
        assert world.moves() == {"p": "ssd"}

    def test_room_is_a_share_of_allocatable(self):
        world = HotWorld(0.9, NO_FILTER, hot=0.95)
        small = objects.node("small", "10", "13.3Gi")
        small["status"]["capacity"]["memory"] = "16Gi"
        world.set_node(small)
        world.measure("small", cpu=0.1, memory=8.8 / 13.3)
        world.run("p", "hot", 0.2, 0.045)
        assert world.reasons() == {"p": "no destination"}

    def test_a_node_without_fresh_data_or_just_after_a_dip_is_no_destination(self):
        world = HotWorld(hot=0.85, dipped=0.1)
        world.measure("dipped", cpu={"latest": 0.1, "mean": 0.6})
        world.add_node("new", **SIZE)
        world.run("p", "hot", 0.2)
        detail = "other nodes: it has no fresh metrics (1); the evicted pod's load would make it hot (1)"
        assert world.plan().nodes[0].pods[0].detail == detail

    @pytest.mark.parametrize(("use", "requests"), [(0.2, "100m"), (0.05, "2")])
    def test_the_profiles_filter_has_a_veto_by_use_and_by_estimate(self, use, requests):
        world = HotWorld(0.95, UP_TO_80, hot=0.96, b=0.65)
        world.run("p", "hot", use, requests=requests)
        assert world.reasons() == {"p": "no destination"}

    @pytest.mark.parametrize(
        "coolest",
        [
            {"taints": [{"key": "soft", "effect": "PreferNoSchedule"}]},
            {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]},
            {"use": None},
            {"use": ({"latest": 0.0, "mean": 0.6}, 0.1)},
        ],
        ids=["soft taint", "leaving", "no metrics", "dipped"],
    )
    def test_the_plan_and_the_extender_name_the_same_node(self, coolest):
        world = HotWorld(hot=0.85, c=0.2)
        world.add_node("b", **(SIZE | {"use": (0.1, 0.1)} | coolest))
        world.run("p", "hot", 0.2, tolerations=[{"operator": "Exists", "effect": "NoSchedule"}])
        assert world.moves() == {"p": "c"}
        (victim,) = world.evict()
        assert world.place(world.successor(victim)) == "c"

    def test_a_node_that_is_leaving_is_no_destination_even_as_the_only_one(self):
        world = HotWorld(hot=0.85)
        soft = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}
        world.add_node("b", (0.0, 0.0), taints=[soft], **SIZE)
        world.run("p", "hot", 0.2)
        assert world.plan().nodes[0].pods[0].detail == "other nodes: an autoscaler means to remove it (1)"

    def test_the_filter_sees_earlier_victims_in_a_large_cluster_too(self):
        world = HotWorld(0.95, UP_TO_80, {"caps": {"perNode": 9}}, hot=1.0, b=0.765)
        for n in range(400):
            world.add_node(f"without-data-{n}", labels={"pool": "none"}, **SIZE)
        world.node_scores = [score(0.95, selector="!pool")]
        for n in range(6):
            world.run(f"p{n}", "hot", 0.01)
        # Five must go. The filter's 80% leaves room for three, however often it has been asked about such a pod.
        assert [world.moves() for _ in range(3)] == [{}] * 3

    @pytest.mark.parametrize("holder", ["victim", "resident"])
    @pytest.mark.parametrize(("key", "expected"), [("kubernetes.io/hostname", "z1-b"), ("zone", "z2")])
    def test_anti_affinity_holds_both_ways(self, holder, key, expected):
        def against(app):
            terms = [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]
            return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}

        world = HotWorld(hot=0.85)
        for name, zone, cpu in (("z1-a", "1", 0.0), ("z1-b", "1", 0.2), ("z2", "2", 0.45)):
            world.add_node(name, (cpu, 0.1), labels={"zone": zone}, **SIZE)
        world.run("victim", "hot", 0.2, **(against("resident") if holder == "victim" else {}))
        world.run("resident", "z1-a", 0.0, **(against("victim") if holder == "resident" else {}))
        assert world.moves() == {"victim": expected}


class TestCaps:
    def test_a_node_that_needs_three_gives_two_now_and_one_after_the_cooldown(self):
        world = HotWorld(hot=0.9, b=0.1, c=0.1)
        for n in range(10):
            world.run(f"p{n}", "hot", 0.06)
        assert world.plan().nodes[0].summary == "2 to evict, and 1 later (node cap)"
        for victim in world.evict():
            world.start(world.successor(victim), "b")
        world.advance(285)
        assert world.moves() == {}
        world.advance(15)
        world.measure("hot", cpu=0.78)
        assert len(world.moves()) == 1

    @pytest.mark.parametrize(("replicas", "at_once"), [(2, 1), (3, 1), (4, 2), (29, 2), (30, 3)])
    def test_the_workload_cap_follows_its_size(self, replicas, at_once):
        world = HotWorld(settings={"caps": {"perNode": 99}}, hot=1.0, b=0.0, c=0.0)
        for n in range(replicas):
            world.run(f"web-{n}", "hot", max(0.26 / replicas, 0.03), app="web")
        assert len(world.moves()) == at_once

    @pytest.mark.parametrize(("cap", "reason"), [("perNamespace", "namespace cap"), ("perHour", "hourly cap")])
    def test_caps_across_nodes_serve_the_hottest_first(self, cap, reason):
        world = HotWorld(settings={"caps": {cap: 1}}, warm=0.8, hottest=0.9, b=0.0, c=0.0)
        world.run("p", "warm", 0.2)
        world.run("q", "hottest", 0.2)
        assert world.reasons() == {"q": "hot node", "p": reason}

    @pytest.mark.parametrize(("nodes", "evicted"), [(50, 30), (76, 38)])
    def test_the_default_hourly_cap_grows_with_the_cluster(self, nodes, evicted):
        use = {f"n{number}": 0.8 * (number < 40) for number in range(nodes)}
        world = HotWorld(settings={"caps": {"perNamespace": 99}}, **use)
        for name in list(use)[:40]:
            world.run(f"on-{name}", name, 0.1)
        assert Counter(world.reasons().values()) == {"hot node": evicted, "hourly cap": 40 - evicted}

    @pytest.mark.parametrize("cap", ["perHour", "perNodePerHour"])
    def test_hourly_caps_last_an_hour(self, cap):
        world = HotWorld(settings={"caps": {cap: 1}}, hot=0.8, b=0.0, c=0.0)
        ten_pods(world)
        (victim,) = world.evict()
        world.start(world.successor(victim), "b")
        world.review()
        world.measure("hot", cpu=0.74)
        world.advance(3599)
        world.review()
        world.measure("hot", cpu=0.8)
        assert world.moves() == {}
        world.advance(1)
        assert len(world.moves()) == 1

    def test_a_budget_passes_the_turn_to_another_workload(self):
        world = HotWorld(hot=0.85, b=0.0, c=0.0)
        ten_pods(world)
        world.run("other", "hot", 0.05, priority=5)
        world.add_budget("web", "web", 1)
        assert set(world.moves()) == {"web-0", "other"}
        world.add_budget("web", "web", 0)
        assert Counter(world.reasons().values()) == {"disruption budget": 10, "not enough": 1}
        world.evictor.budgets.delete("default/web")
        assert set(world.moves()) == {"web-0", "web-1"}

    def test_a_pod_under_two_budgets_stays(self):
        world = HotWorld(hot=0.85, b=0.0)
        world.run("p", "hot", 0.2)
        world.add_budget("one", "p", 1)
        world.add_budget("two", "p", 1)
        assert world.reasons() == {"p": "disruption budget"}


class TestPools:
    def world(self, *node_scores):
        world = HotWorld(b=0.1, c=0.1)
        world.add_node("hot", (0.85, 0.1), labels={"pool": "batch"}, **SIZE)
        world.add_node("idle", (0.1, 0.1), labels={"pool": "batch"}, **SIZE)
        world.run("p", "hot", 0.2)
        world.node_scores = node_scores
        return world

    @pytest.mark.parametrize(
        ("everyone", "pools", "evicts"),
        [(0.75, [0.9], False), (0.9, [0.75], True), (0.75, [0.75, 0.9], False), (0.9, [0.7, 0.8], True)],
    )
    def test_a_pool_beats_the_default_and_the_highest_pool_holds(self, everyone, pools, evicts):
        world = self.world(score(everyone), *(score(each, f"p{each}", "pool=batch") for each in pools))
        assert [node.thresholds for node in world.plan().nodes] == ([{"cpu": max(pools)}] if evicts else [])

    @pytest.mark.parametrize("left_out", [["cpu"], ["cpu", "mem"]])
    def test_a_resource_that_the_pool_leaves_out_is_left_to_the_default(self, left_out):
        batch = score(0.9, "batch", "pool=batch")
        for resource in left_out:
            del batch["spec"][resource]
        assert list(self.world(score(0.75), batch).moves()) == ["p"]
        everyone = score(0.75)
        del everyone["spec"]["cpu"]
        assert self.world(everyone, batch).moves() == {}

    def test_a_pool_with_no_thresholds_and_no_default_goes_by_those_of_hot(self):
        world = self.world(objects.node_score("batch", annotations={"loadaware.io/node-selector": "pool=batch"}))
        assert [(node.thresholds, node.summary) for node in world.plan().nodes] == [({"cpu": 0.8}, "1 to evict")]

    @pytest.mark.parametrize(
        ("selector", "cause"), [("pool in batch", "not a label requirement"), ("pool=bach", "matches no node")]
    )
    def test_a_typo_in_a_selector_is_named_and_the_default_holds(self, selector, cause):
        world = self.world(score(0.75), score(0.95, "batch", selector))
        assert (list(world.moves()), world.plan().stops) == (["p"], [])
        assert [cause in pool.warning for pool in world.pools()] == [False, True]

    @pytest.mark.parametrize(
        ("spare", "goes_on"),
        [
            ({"use": (0.3, 0.1)}, True),
            ({"use": (0.45, 0.1), "age": 60}, True),
            ({"use": (0.45, 0.1), "age": 3600}, False),
            ({"use": (0.1, 0.1), "unschedulable": True}, False),
            ({"use": (0.1, 0.1), "taints": [{"key": "control-plane", "effect": "NoSchedule"}]}, False),
        ],
        ids=["idle", "new", "neither", "cordoned", "tainted"],
    )
    def test_a_hot_pool_goes_on_while_it_has_a_spare_node(self, spare, goes_on):
        world = HotWorld(hot=0.85, b=0.8, c=0.8)
        world.run("p", "hot", 0.2)
        world.join("spare", **SIZE, **spare)
        plan = world.plan()
        assert (len(plan.moves), [stop.reason for stop in plan.stops]) == ((1, []) if goes_on else (0, ["pool-hot"]))

    def test_over_half_hot_stops_the_pool(self):
        world = self.world(score(0.75))
        world.measure("idle", cpu=0.45)
        world.measure("b", cpu=0.8)
        assert list(world.moves()) == ["p"]
        world.measure("c", cpu=0.8)
        plan = world.plan()
        assert world.reasons() == {"p": "stopped"}
        assert plan.stops[0].message.startswith("3 of 4 nodes in pool default are hot")

    def test_stale_metrics_stop_it_and_say_so(self):
        world = self.world(score(0.75))
        world.advance(121, resample=False)
        world.measure("hot", cpu=0.85, memory=0.1)
        plan = world.plan()
        assert (plan.moves, [stop.reason for stop in plan.stops]) == ([], ["stale-metrics"])


@settings(max_examples=40, deadline=None)
@given(st.lists(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 3)), max_size=6), min_size=2, max_size=6))
def test_any_plan_keeps_the_rules_and_leaves_no_trace(nodes):
    world = HotWorld(**{f"n{n}": min(sum(size for size, _ in pods) / 100, 1) for n, pods in enumerate(nodes)})
    for n, pods in enumerate(nodes):
        for m, (size, app) in enumerate(pods):
            world.run(f"p{n}-{m}", f"n{n}", size / 100, app=f"app{app}")

    def state():
        cluster = world.cluster
        columns = (cluster.holds.total, cluster.pod_count, cluster.requested["cpu"])
        return [each.values.tolist() for each in columns], dict(cluster.row_of), list(cluster.holds.by_key)

    before, plan = state(), world.plan()
    assert state() == before
    assert world.plan() == plan
    level = {f"n{n}": sum(size for size, _ in pods) for n, pods in enumerate(nodes)}
    for move in plan.moves:
        assert level[move.source] > 75 or move.starved_at > 0.75
        level[move.destination] += move.usage.cpu / 100
        level[move.source] -= move.usage.cpu / 100
        assert level[move.destination] <= 70.001
    assert max(Counter(move.source for move in plan.moves).values(), default=0) <= 2
    for key, gone in Counter(move.pod.sibling_key for move in plan.moves).items():
        assert gone < len(world.cluster.siblings[key])


@pytest.mark.parametrize(
    "first", [{"annotations": {"loadaware.io/startup-cpu": "4"}}, {"requests": "4"}], ids=["start-up", "request"]
)
def test_each_destination_allows_for_all_that_is_held_for_the_replacements_before_it(first):
    world = HotWorld(hot=0.9, warm=0.8, b=0.1, c=0.35)
    world.run("first", "hot", 0.16, **first)
    world.run("second", "warm", 0.06)
    planned = world.moves()
    assert planned == {"first": "b", "second": "c"}
    assert {victim.name: world.place(world.successor(victim)) for victim in world.evict()} == planned
