"""Decisions, including the placement faults that users of other load-aware schedulers have reported."""

from collections import Counter

import numpy as np
import pytest

from loadaware.config.model import ExtenderSettings
from loadaware.core.scoring.explain import explain
from loadaware.daemon.extender.reply import host_scores
from tests.support.objects import pod
from tests.support.plugin_world import set_threshold
from tests.support.preferences import preferring
from tests.support.workloads import remember, replica
from tests.support.world import World, as_pod, only

SPREADING = pytest.mark.parametrize("config", [{}, only("LoadVariationRiskBalancing")], ids=["default", "LVRB"])


def overload(**args):
    return {"profiles": [{"pluginConfig": [{"name": "Overload", "args": args}]}]}


def reply(world, manifest, names=None, **settings):
    names = names or sorted(world.cluster.nodes)
    decision = world.decide(as_pod(manifest), names)
    return {each.host: each.score for each in host_scores(decision, names, ExtenderSettings(**settings))}


@SPREADING
def test_a_burst_with_delayed_bindings_ends_level(config):
    world, loads = World(config), {"a": 0.1, "b": 0.2, "c": 0.3}
    for name, load in loads.items():
        world.add_node(name, (load, 0.05), cpu=16, memory="64Gi")

    counts = Counter(world.place(world.add_pod(f"p{index}", cpu=1, limits={"cpu": "1"})) for index in range(12))

    cores = [loads[name] * 16 + counts[name] for name in loads]
    assert max(cores) - min(cores) <= 1


@SPREADING
def test_a_new_node_is_neither_shunned_nor_flooded(config):
    world = World(config)
    for index in range(4):
        world.add_node(f"old{index}", (0.25, 0.05), cpu=16, memory="64Gi")
    world.add_node("new", cpu=16, memory="64Gi")

    counts = Counter(world.place(world.add_pod(f"p{index}", cpu=1, limits={"cpu": "1"})) for index in range(14))

    assert 5 <= counts["new"] <= 7


def test_the_filter_counts_the_first_pod_against_the_second():
    world = World(overload(usageThresholds={"cpu": 65}))
    world.add_node("busy", (0.6, 0.1), cpu=10)
    world.add_node("free", (0.1, 0.1), cpu=10)
    first, second = (world.add_pod(name, cpu="400m", limits={"cpu": "400m"}) for name in ("first", "second"))

    assert world.rejections(first) == {}
    world.place(first, ["busy"])
    assert world.rejections(second) == {"busy": "CPU would be above 65%"}


def test_the_filter_sees_a_spike_that_the_mean_hides_and_lets_daemon_sets_in():
    world = World()
    world.add_node("calm", (0.3, 0.3))
    for name, resource in (("cpu-spike", "cpu"), ("memory-spike", "memory")):
        world.add_node(name, (0.2, 0.2))
        world.measure(name, **{resource: {"latest": 0.9, "mean": 0.22}})

    assert set(world.rejections(as_pod(pod("p")))) == {"cpu-spike", "memory-spike"}
    assert world.rejections(as_pod(pod("agent", owner=("DaemonSet", "agent")))) == {}


@pytest.mark.parametrize(
    ("args", "rejected"),
    [
        ({}, {"cautious": "CPU would be above 60%", "full": "memory would be above 85%"}),
        ({"cpu": 75}, {"lenient": "CPU would be above 75%", "full": "memory would be above 85%"}),
    ],
)
def test_the_filter_follows_each_nodes_threshold_unless_the_profile_names_its_own(args, rejected):
    world = World(overload(usageThresholds=args))
    for name, use in {"cautious": (0.65, 0.1), "lenient": (0.85, 0.1), "full": (0.1, 0.87), "free": (0, 0)}.items():
        world.add_node(name, use)
    set_threshold(world, "cautious", "cpu", 0.6)
    set_threshold(world, "lenient", "cpu", 0.95)
    assert world.rejections(as_pod(pod("p"))) == rejected


def test_an_extra_signal_can_carry_a_threshold():
    signals = {"pressure": {"query": "psi", "overloadThreshold": 0.2}}
    world = World({"metricProvider": {"address": "http://127.0.0.1:1", "signals": signals}})
    for name in ("stalling", "fine", "unmeasured"):
        world.add_node(name, (0.1, 0.1))
    world.measure("stalling", pressure=0.3)
    world.measure("fine", pressure=0.1)
    assert world.rejections(as_pod(pod("p"))) == {"stalling": "pressure is above 0.2"}


@pytest.mark.parametrize(("strict", "expected"), [(False, "less-hot"), (True, None)])
def test_when_every_node_is_hot(strict, expected):
    world = World(overload(strict=strict))
    world.add_node("hot", (0.5, 0.99))
    world.add_node("less-hot", (0.85, 0.5))
    assert world.place(as_pod(pod("p"))) == expected
    assert len(world.cluster.holds) == (expected is not None)


@pytest.mark.parametrize(
    "config",
    [{}, only("TargetLoadPacking"), only("LoadVariationRiskBalancing"), {"extender": {"loadFirst": True}}],
    ids=["default", "TargetLoadPacking", "LVRB", "loadFirst"],
)
def test_no_pod_goes_where_its_memory_would_pass_allocatable_while_another_node_has_room(config):
    random = np.random.default_rng(1)
    for _ in range(40):
        world, memory = World(config), random.uniform(0.6, 1.0, 4)
        for index, share in enumerate(memory):
            # The nodes with the least memory left have the most CPU left, and the pod prefers them.
            world.add_node(
                f"n{index}", (random.uniform(3.2, 3.5) - 3 * share, share), labels={"full": str(share > 0.75)}
            )
        picked = world.place(as_pod(pod("p", memory="8Gi", **preferring("full", "True"))))
        assert memory[int(picked[1:])] <= max(0.75, memory.min())


def test_memory_that_history_knows_counts_although_the_profile_estimates_from_requests():
    scorers = {
        "disabled": [{"name": "*"}],
        "enabled": [{"name": "TargetLoadPacking", "weight": 99}, {"name": "OverloadRisk"}],
    }
    world = World({"profiles": [{"plugins": {"score": scorers}}]})
    world.add_node("tight", (0.3, 0.8))
    world.add_node("roomy-but-hot", (0.9, 0.1))
    remember(world, cache=(0.1, 7))
    assert world.place(replica("cache", memory="128Mi")) == "roomy-but-hot"


async def test_a_huge_limit_still_ranks_nodes_and_explain_names_the_estimate():
    world = World()
    for name, load in (("a", 0.6), ("b", 0.1), ("c", 0.35)):
        world.add_node(name, (load, 0.1), cpu=8)

    explained = await explain(world.placer, world.profile, as_pod(pod("p", "100m", limits={"cpu": "8"})))

    assert [(node.name, node.rejected) for node in explained.nodes] == [("b", None), ("c", None), ("a", None)]
    assert explained.nodes[0].score > explained.nodes[1].score > explained.nodes[2].score
    assert "request" in explained.estimate.source
    assert len(world.cluster.holds) == 0


@pytest.mark.parametrize("scale", [100, 10])
@pytest.mark.parametrize("config", [{}, only("TargetLoadPacking"), only("LoadVariationRiskBalancing")])
def test_with_no_metrics_every_node_gets_an_integer_in_range_and_one_is_top(config, scale):
    world = World(config)
    for name in "abc":
        world.add_node(name)
    for index in range(20):
        world.add_pod(f"recent{index}", cpu=1, node="a")

    scores = reply(world, pod("p"), ["a", "b", "c", "c", "unheard-of"], scale=scale)

    assert list(scores) == ["a", "b", "c", "unheard-of"]
    assert all(type(score) is int and 0 <= score <= scale for score in scores.values())
    assert list(scores.values()).count(scale) == 1
    assert not world.profile.failures


def test_nodes_that_we_have_not_heard_of_all_score_alike():
    assert reply(World(), pod("p"), ["x", "y"]) == {"x": 0, "y": 0}


def test_a_long_reply_lists_the_best_and_the_unsafe_and_leaves_the_rest_in_reach_of_any_preference():
    world = World(only("LoadVariationRiskBalancing"))
    for index, load in enumerate(np.linspace(0.0, 0.8, 40)):
        world.add_node(f"n{index:02}", (load, 0))

    assert reply(world, pod("p"), shortlist=5) == {"n00": 3, "n01": 2, "n02": 1, "n03": 1, "n04": 1, "n39": -96}


def test_we_pick_the_node_that_anti_affinity_between_replicas_will_favour():
    world = World(only("TargetLoadPacking", {"targetUtilization": 70}))
    for name in "abc":
        world.add_node(name, (0.2, 0.1), cpu=32)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}

    def burst(prefix, **fields):
        return {world.place(world.add_pod(f"{prefix}{index}", cpu="500m", **fields)) for index in range(3)}

    assert len(burst("packed")) == 1
    assert len(burst("apart", labels={"app": "web"}, affinity={"podAntiAffinity": apart})) == 3


def test_a_reload_keeps_unchanged_profiles_and_every_hold():
    world = World({"profiles": [{"schedulerName": "kept"}, {"schedulerName": "dropped"}]})
    world.add_node("a", (0.1, 0.1))
    world.place(as_pod(pod("p")))

    world.placer.set_profiles(World({"profiles": [{"schedulerName": "kept"}]}).config.profiles)

    assert list(world.placer.profiles.values()) == [world.profile]
    assert world.placer.profile_for(as_pod(pod("q", scheduler="dropped"))) is None
    assert len(world.cluster.holds) == 1


@pytest.mark.parametrize(("plugin", "cpu"), [("Overload", 80), ("LoadAwareScheduling", 0)])
def test_a_reload_applies_a_threshold_that_was_left_out_before(plugin, cpu):
    world = World(only(plugin, points=("filter",)))
    world.add_node("a", (0.7, 0.1))
    set_threshold(world, "a", "cpu", 0.6)
    world.add_node("cool", (0.1, 0.1))
    assert list(world.rejections(as_pod(pod("p")))) == ["a"]

    world.placer.set_profiles(World(only(plugin, {"usageThresholds": {"cpu": cpu}}, ("filter",))).config.profiles)
    world.profile = world.placer.profile_named(None)

    assert not world.rejections(as_pod(pod("p")))


def test_a_plugin_that_cannot_read_a_new_node_fails_alone():
    world = World()
    world.add_node("a", (0.1, 0.1), labels={"rank": "1"})
    world.profile.plugins["OverloadRisk"].score = lambda _, nodes: nodes.derive("rank", lambda n: int(n.labels["rank"]))
    assert world.scores(as_pod(pod("p"))) == {"a": 1}

    world.add_node("b", (0.1, 0.1))
    assert world.scores(as_pod(pod("p"))) == {"a": 0, "b": 0}
    assert world.profile.failures == {"OverloadRisk": 1}

    world.add_node("b", labels={"rank": "2"})
    assert world.scores(as_pod(pod("p"))) == {"a": 1, "b": 2}


def test_a_filter_that_cannot_give_its_threshold_counts_at_the_nodes_own():
    profile = World().profile
    profile.plugins["Overload"].usage_threshold = lambda _: 1 / 0
    assert profile.admits_up_to("cpu", 0.7) == 0.7
    assert profile.failures == {"Overload": 1}


def test_a_node_may_go_between_a_proposal_and_its_commit():
    world = World()
    world.add_node("a", (0.1, 0.1))
    world.add_node("b", (0.5, 0.5))
    world.cluster.delete_node(world.placer.propose(world.add_pod("p"), world.profile, world.cluster.all_rows())[1].node)
    world.add_node("takes-the-row")
    world.placer.commit()
    assert not world.cluster.row_of


def test_the_default_profile_answers_to_both_of_its_names():
    assert World().placer.profile_named("default-scheduler").name == "default"
    assert World({"kind": "SchedulerConfiguration"}).placer.profile_named("default").name == "default-scheduler"
