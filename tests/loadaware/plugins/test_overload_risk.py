import asyncio
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadaware.base.errors import ConfigError
from loadaware.core.cluster.view import Nodes
from loadaware.core.scoring.explain import explain
from tests.support import objects
from tests.support.plugin_world import set_threshold
from tests.support.workloads import GIB, peak, remember, replica, run
from tests.support.world import World, as_pod, only

# What the stock scheduler's soft preferences can be worth.
PREFERENCES = 20


def cluster(*cpu_use, args=None, config=None, **fields):
    world = World(only("OverloadRisk", args) if config is None else config)
    for name, use in zip("abcdefgh", cpu_use, strict=False):
        world.add_node(name, None if use is None else (use, 0.1), **fields)
    return world


def pod(name="new", **fields):
    return as_pod(objects.pod(name, **fields))


def burst(world, count, **fields):
    return Counter(world.place(world.add_pod(f"burst-{number}", **fields)) for number in range(count))


@pytest.mark.parametrize(
    "fields",
    [{}, {"limits": {"cpu": "8"}}, {"cpu": "0", "memory": "0"}, {"cpu": "1m"}, {"cpu": "4"}, {"memory": "16Gi"}],
    ids=str,
)
def test_without_history_any_pod_ranks_nodes_by_load(fields):
    scores = list(cluster(0.0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 1.0).scores(pod(**fields)).values())
    assert scores == sorted(set(scores), reverse=True)


def test_like_nodes_score_alike_and_a_riskier_one_clearly_lower():
    scores = cluster(0.20, 0.22, 0.60, 0.95).scores(pod(cpu="500m"))
    assert 0 < scores["a"] - scores["b"] < 3
    assert scores["b"] - scores["c"] > PREFERENCES
    assert scores["c"] - scores["d"] > PREFERENCES


@pytest.mark.parametrize("limits", [{}, {"cpu": "1"}, {"cpu": "2"}], ids=str)
@pytest.mark.parametrize("owner", [None, ("ReplicaSet", "web")])
def test_a_burst_ends_level(limits, owner):
    # 72.5%, 70% and 67.5%.
    assert burst(cluster(0.1, 0.2, 0.3, config={}), 12, cpu="1", limits=limits, owner=owner) == {"a": 5, "b": 4, "c": 3}


def test_nodes_of_different_sizes_fill_to_the_same_share():
    world = cluster(0.1)
    world.add_node("large", (0.1, 0.1), cpu="32", memory="128Gi")
    assert burst(world, 40, cpu="500m", limits={"cpu": "500m"}) == {"a": 8, "large": 32}


@pytest.mark.parametrize("with_history", [False, True])
@pytest.mark.parametrize(("requested", "used"), [((0.2, 0.6), (0.6, 0.2)), ((0.1, 0.9), (0.5, 0.1))])
def test_use_counts_for_more_than_requests(with_history, requested, used):
    world = cluster(*used)
    if with_history:
        remember(world, a=8 * used[0], b=8 * used[1])
    for node, share in zip("ab", requested, strict=True):
        run(world, node, node, cpu=f"{8000 * share:.0f}m")
    scores = world.scores(pod(cpu="500m"))
    assert scores["b"] > scores["a"] + 10


def test_a_node_without_fresh_data_is_neither_shunned_nor_flooded():
    assert burst(cluster(0.25, 0.25, None), 8, cpu="1") == {"a": 2, "b": 2, "c": 4}


def test_history_still_counts_on_a_node_without_fresh_data():
    world = cluster(0.3, None)
    remember(world, hungry=6)
    run(world, "hungry", "b", cpu="100m")
    assert world.place(pod()) == "a"


def test_a_node_that_we_have_not_heard_of_comes_last():
    assert cluster(0.9).place(pod(), ["stranger", "a"]) == "a"


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_peaks_that_coincide_are_kept_apart(resource):
    def use(start):
        return peak(start, 4) if resource == "cpu" else (0.1, peak(start, 16, low=1))

    world = cluster(0.1, 0.1)
    remember(world, shop=use(4), search=use(4), backup=use(16), reports=use(16))
    run(world, "shop", "a")
    run(world, "backup", "b")
    assert world.place(replica("search")) == "b"
    assert world.place(replica("reports")) == "a"


def test_a_node_that_is_quiet_now_loses_if_it_will_be_busy():
    world = cluster(0.05, 0.3)
    remember(world, nightly=peak(6, 7), steady=2.4, web=1)
    run(world, "nightly", "a")
    run(world, "steady", "b")
    assert world.place(replica("web")) == "b"


def test_replicas_that_burst_are_spread_even_against_load():
    world = cluster(0.2, 0.22)
    spiky = peak(5, 3, hours=0.25)
    remember(world, web=spiky, twin=spiky)
    run(world, "web", "a")
    run(world, "twin", "b")
    scores = world.scores(replica("web", 1))
    assert scores["b"] > scores["a"]


def test_load_that_no_pod_explains_counts():
    world = cluster(0.7, 0.25)
    remember(world, small=0.5, large=2)
    run(world, "small", "a")
    run(world, "large", "b")
    scores = world.scores(pod())
    assert scores["b"] > scores["a"] + PREFERENCES


def test_a_pod_that_has_left_stops_counting_before_metrics_show_it():
    world = cluster(0.8, 0.3)
    remember(world, big=6)
    world.cluster.delete_pod(run(world, "big", "a").uid)
    assert world.place(replica("big", 1)) == "a"


async def test_holds_use_the_history_and_explain_names_it():
    world = cluster(0.1)
    remember(world, web=(2.5, 3))
    web = replica("web", cpu="100m")
    explained = await explain(world.placer, world.profile, web)
    assert explained.estimate.source == "history"
    assert "history of default/StatefulSet/web (8 hours)" in explained.nodes[0].reasons["OverloadRisk"]
    assert (await explain(world.placer, world.profile, pod())).estimate.source == "requests"
    world.place(web)
    assert world.cluster.holds.by_key[web.uid].estimate == (2500, 3 * GIB, "history", None)


def test_small_pods_leave_the_last_room_for_a_large_one():
    world = cluster(*[0.3] * 7, 0.25)
    for node in "abcdefgh":
        for number in range(3):
            run(world, f"large-{node}", node, number, cpu="2")
    assert len(burst(world, 14, cpu="500m")) == 7
    assert sorted(Nodes.all(world.cluster).requested("cpu")) == [6000, *[7000] * 7]


def test_no_room_is_kept_for_a_large_pod_that_has_gone():
    world, small = cluster(*[0.3] * 6), replica("small", cpu="500m")
    for node, pods in zip("abcdef", [12, *[13] * 5], strict=True):
        for number in range(pods):
            run(world, f"resident-{node}", node, number, cpu="500m")
    before = world.scores(small)

    large = world.add_pod("large", cpu=7, node="elsewhere")
    assert world.scores(small)["a"] < before["a"] / 2

    world.cluster.delete_pod(large.uid)
    assert world.scores(small)["a"] == before["a"]


@pytest.mark.parametrize(("args", "follows"), [({}, True), ({"threshold": 80}, False)])
def test_overload_is_what_the_nodes_threshold_says_unless_the_profile_names_its_own(args, follows):
    world = World(only("OverloadRisk", args))
    for name in "ab":
        world.add_node(name, (0.65, 0.1))
    set_threshold(world, "a", "cpu", 0.6)
    new = replica("web")

    assert world.profile.at_risk(new, world.placer.view(new, world.profile)).tolist() == [follows, False]
    assert (world.scores(new)["a"] < world.scores(new)["b"]) == follows


def test_a_large_cluster_scores_the_same_with_what_it_keeps_between_pods():
    world = cluster()
    for number in range(400):
        world.set_node(objects.node(f"node-{number}"))
    world.measure("node-0", cpu=0.4, memory=0.2)
    remember(world, web=peak(3, 2), db=(1, 4))
    names = sorted(world.cluster.nodes)[:3]
    for number in range(12):
        new = replica(("web", "db")[number % 2], number)
        anew = world.scores(new)
        assert world.decide(new, names).scores.total == pytest.approx([anew[n] for n in names])


def test_pack_fills_one_node_to_the_budget_before_the_next():
    def pods_by_node(budget):
        world = cluster(0.0, 0.0, 0.0, 0.0, args={"mode": "pack", "riskBudget": budget})
        return list(burst(world, 25, cpu="500m", limits={"cpu": "500m"}).values())

    # 12 pods take 75% of a node, and 13 take 81%.
    assert pods_by_node(0.05) == [12, 12, 1]
    assert pods_by_node(0.005) == [10, 10, 5]


def test_pack_leaves_slack_for_replicas_without_history_that_may_exceed_their_request():
    world = cluster(0.0, 0.0, 0.0, 0.0, args={"mode": "pack"})
    assert max(burst(world, 11, cpu="500m", limits={"cpu": "4"}).values()) <= 5


def test_pack_takes_the_least_risky_node_when_all_are_over_budget():
    assert cluster(0.95, 0.8, 0.9, args={"mode": "pack"}).place(pod()) == "b"


def test_pack_shares_a_node_only_between_peaks_that_do_not_coincide():
    world = cluster(0.03, 0.0, args={"mode": "pack"})
    remember(world, shop=peak(4, 3.5), search=peak(4, 3.5), backup=peak(16, 3.5))
    run(world, "shop", "a")
    same, other = world.scores(replica("search")), world.scores(replica("backup"))
    assert same["b"] > same["a"]
    assert other["a"] > other["b"]


@pytest.mark.parametrize("args", [{"mode": "tight"}, {"riskBudget": 5}, {"threshold": 0.8}], ids=str)
def test_bad_arguments_are_named(args):
    with pytest.raises(ConfigError, match=next(iter(args))):
        cluster(args=args)


@settings(max_examples=40)
@given(
    mode=st.sampled_from(["spread", "pack"]),
    uses=st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=4),
    node_cpu=st.sampled_from(["0", "1m", "2", "1000"]),
    request=st.sampled_from(["0", "1m", "1", "1000000", "8Ei"]),
    memory=st.sampled_from(["0", "1", "1Gi", "4Ei"]),
    past=st.sampled_from([0, 1e-9, 1, 1e6]),
)
def test_extreme_sizes_never_fail_the_plugin(mode, uses, node_cpu, request, memory, past):
    world = cluster(*uses, args={"mode": mode}, cpu=node_cpu)
    remember(world, web=past)
    run(world, "web", "a", cpu=request, memory=memory)
    for name in ("web", "new"):
        asyncio.run(explain(world.placer, world.profile, replica(name, 1, cpu=request, memory=memory)))
    assert not world.profile.failures
