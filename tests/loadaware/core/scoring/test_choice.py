"""Preferences decide among safe nodes, and the reply makes the scheduler agree."""

from collections import Counter

import numpy as np
import pytest

from loadaware.core.scoring.choice import Stage
from loadaware.core.scoring.explain import explain
from loadaware.core.scoring.stock import HOSTNAME, ZONE, StockScorers
from loadaware.daemon.extender.reply import host_scores
from tests.support.objects import pod
from tests.support.preferences import CANDIDATE_FOR_DELETION, PREFERRED, apart_from, near, preferring, spread_over
from tests.support.workloads import peak, remember, run
from tests.support.world import World, as_pod, only

PACK = {"profiles": [{"pluginConfig": [{"name": "OverloadRisk", "args": {"mode": "pack"}}]}]}
SPREADERS = {
    "default": {},
    **{name: only(name) for name in ("TargetLoadPacking", "LoadVariationRiskBalancing", "LowRiskOverCommitment")},
    "LoadAwareScheduling": only("LoadAwareScheduling"),
}
each_profile = pytest.mark.parametrize("config", [*SPREADERS.values(), PACK], ids=[*SPREADERS, "pack"])
WEB = {"labels": {"app": "web"}, "owner": ("ReplicaSet", "web")}


def zones(config, loads, per_zone=2, **fields):
    world = World(config)
    for zone, load in zip("abc", loads, strict=True):
        for index in range(per_zone):
            world.add_node(f"{zone}{index}", (load, 0.2), labels={ZONE: zone}, **fields)
    return world


def replicas(world, count, cpu="250m", **fields):
    return [world.place(world.add_pod(f"web-{index}", cpu=cpu, **WEB | fields)) for index in range(count)]


def decide(world, manifest):
    return world.decide(as_pod(manifest))


def reply(world, decision, **changes):
    settings = world.config.settings.extender.model_copy(update=changes)
    scores = host_scores(decision, sorted(world.cluster.nodes), settings)
    return Counter({each.host: each.score for each in scores})


@each_profile
@pytest.mark.parametrize("fields", [{}, spread_over(ZONE, "web"), apart_from("web")], ids=["default", "own", "anti"])
def test_six_replicas_spread_over_one_idle_zone_and_two_busy_ones(config, fields):
    assert Counter(node[0] for node in replicas(zones(config, (0.03, 0.55, 0.55)), 6, **fields)) == dict.fromkeys(
        "abc", 2
    )


def test_each_node_that_lost_names_the_stage_where_it_did():
    world, ssd = World(only("OverloadRisk")), {"disk": "ssd"}
    world.add_node("hot", (0.9, 0.1), labels=ssd)
    world.add_node("leaving", (0.1, 0.1), labels=ssd, taints=[CANDIDATE_FOR_DELETION])
    world.add_node("plain", (0.1, 0.1))
    world.add_node("busier", (0.4, 0.1), labels=ssd)
    world.add_node("best", (0.3, 0.1), labels=ssd)
    names = ["unheard-of", "hot", "leaving", "plain", "busier", "best"]

    decision = world.decide(as_pod(pod("p", **preferring("disk", "ssd"))), names)

    assert decision.node == "best"
    assert list(map(decision.choice.lost_at, range(5))) == list(Stage)


def test_a_guess_at_start_ups_overrules_no_spread():
    placed = replicas(zones({}, (0.03, 0.55, 0.55), per_zone=1), 12, limits={"cpu": "4"})
    assert Counter(placed) == {"a0": 4, "b0": 4, "c0": 4}


def test_load_decides_what_the_spread_leaves_open():
    world = zones({}, (0.5, 0.5, 0.5), per_zone=3)
    for name, load in (("a2", 0.3), ("b1", 0.1), ("c0", 0.2)):
        world.measure(name, cpu=load)
    assert replicas(world, 3) == ["b1", "c0", "a2"]


def test_load_first_gives_up_the_spread_and_says_so():
    world = zones({"extender": {"loadFirst": True}}, (0.03, 0.55, 0.55))
    assert {node[0] for node in replicas(world, 3, **spread_over(ZONE, "web") | {"cpu": "100m"})} == {"a"}
    overruled = decide(world, pod("p", **WEB)).overruled
    assert (overruled.preferences, overruled.reason) == (("PodTopologySpread",), "loadFirst is set")


@each_profile
@pytest.mark.parametrize("load", [0.79, 0.95])
async def test_a_preference_gives_way_to_a_risk_of_overload_and_explain_says_so(config, load):
    world = World(config)
    world.add_node("plain", (0.3, 0.2))
    world.add_node("wanted", (load, 0.2), labels={"disk": "ssd"})
    manifest = pod("p", limits={"cpu": "100m"}, **preferring("disk", "ssd"))
    if load < 0.8 and config not in ({}, PACK):
        world.measure("wanted", cpu={"mean": 0.7, "std": 0.2})

    explained = await explain(world.placer, world.profile, as_pod(manifest))

    assert explained.pick == "plain"
    assert str(explained.overruled_by_load).startswith("load overruled NodeAffinity, which favoured wanted: ")
    assert explained.nodes[1].rejected or explained.nodes[1].set_aside == "at risk of overload"
    assert reply(world, decide(world, manifest))["wanted"] <= 1


@pytest.mark.parametrize(("cores", "expected"), [(4, "wanted"), (6, "plain")])
def test_a_preference_gives_way_to_a_peak_that_is_hours_away(cores, expected):
    world = World()
    world.add_node("plain", (0.1, 0.1))
    world.add_node("wanted", (0.1, 0.1), labels={"disk": "ssd"})
    remember(world, nightly=peak(10, cores))
    run(world, "nightly", "wanted")
    assert world.place(world.add_pod("p", **preferring("disk", "ssd"))) == expected


def test_an_overruling_by_the_filter_verb_is_noted_too():
    world, decisions = zones({}, (0.95, 0.2, 0.2)), []
    world.placer.on_decision.append(decisions.append)
    wanting = world.add_pod("p", **preferring(ZONE, "a"))
    world.decide(wanting)
    assert decisions[0].overruled.reason == "Overload: CPU would be above 80%"


@each_profile
@pytest.mark.parametrize(
    "taint",
    [
        CANDIDATE_FOR_DELETION,
        {"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"},
        {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"},
        {"key": "karpenter.sh/disruption", "value": "disrupting", "effect": "NoSchedule"},
    ],
    ids=lambda taint: taint["key"],
)
def test_leaving_nodes_get_pods_only_when_no_other_is_safe(config, taint):
    world, tolerant = zones(config, (0.55, 0.55, 0.55), per_zone=1), {"tolerations": [{"operator": "Exists"}]}
    world.add_node("leaving", (0.02, 0.05), labels={ZONE: "a"}, taints=[taint])
    assert "leaving" not in replicas(world, 6, "100m", **tolerant)

    for name in ("a0", "b0", "c0"):
        world.measure(name, cpu=0.9)
    decision = decide(world, pod("p", **tolerant))
    assert (decision.node, decision.overruled.preferences) == ("leaving", ("LeavingNode",))


def test_pack_packs_under_the_default_spread_but_not_all_into_one_zone_or_node():
    in_zones = replicas(zones(PACK, (0.1, 0.1, 0.1), per_zone=4), 18)
    assert Counter(in_zones) == {"a0": 6, "b0": 6, "c0": 6}

    world = World(PACK)
    for index in range(10):
        world.add_node(f"n{index}", (0.1, 0.1))
    assert len(set(replicas(world, 12))) == 2


def test_pack_spreads_replicas_over_the_nodes_that_stay_anyway():
    world = World(PACK)
    for index in range(6):
        world.add_node(f"n{index}", (0.1 * (6 - index), 0.1))
        if index < 3:
            world.add_pod(f"resident{index}", cpu=4, node=f"n{index}", running_since=world.now - 7200)
    assert Counter(replicas(world, 6, "100m")) == {"n0": 2, "n1": 2, "n2": 2}


def test_a_packing_target_above_the_usual_threshold_is_kept():
    world = World(only("TargetLoadPacking", {"targetUtilization": 90}))
    world.add_node("full", (0.85, 0.2))
    world.add_node("idle", (0.1, 0.2))
    assert world.place(world.add_pod("p")) == "full"


def test_other_workloads_pods_are_foreseen_in_both_directions():
    world = zones({}, (0.03, 0.55, 0.55))
    world.add_pod("cache", node="b1", labels={"app": "cache"})
    world.add_pod("admirer", node="c1", labels={"app": "admirer"}, **near("db"))
    world.add_pod("old-revision", node="a0", labels={"app": "api"})

    assert world.place(world.add_pod("p", **near("cache"))) == "b1"
    assert world.place(world.add_pod("db", labels={"app": "db"})) == "c1"
    assert world.place(world.add_pod("api", labels={"app": "api"}, **spread_over(ZONE, "api")))[0] != "a"


@pytest.mark.parametrize("config", [{}, only("TargetLoadPacking"), PACK], ids=["default", "TargetLoadPacking", "pack"])
@pytest.mark.parametrize("extender", [{}, {"scale": 10}, {"shortlist": 2}, {"loadFirst": True}], ids=str)
def test_on_random_clusters_the_schedulers_sum_names_our_pick(config, extender):
    random, world = np.random.default_rng(1), World(config | {"extender": extender})
    names = [f"n{index:02}" for index in range(15)]
    for name in names:
        taints = [CANDIDATE_FOR_DELETION] * (random.random() < 0.2)
        world.add_node(name, (random.uniform(0, 0.9), 0.2), labels={ZONE: str(random.integers(3))}, taints=taints)
    wishes = [{}, {}, spread_over(HOSTNAME, "web"), apart_from("web"), preferring(ZONE, "1")]
    stock = StockScorers(world.cluster, world.placer.feasibility.topology)

    for index in range(60):
        decision = decide(world, pod(f"p{index}", **WEB, **wishes[random.integers(len(wishes))]))
        scores, scale = reply(world, decision), world.config.settings.extender.scale
        world.cluster.withdraw(decision.pod.uid)
        points = stock.points(decision.pod, decision.offered, world.profile.spec.stock_weights)
        sums = sum(points.values(), np.array([scores[name] * 1000 / scale for name in names]))
        assert [names[each] for each in np.flatnonzero(sums == sums.max())] == [decision.node]
        world.place(decision.pod)


@pytest.mark.parametrize("shortlist", [20, 2])
def test_in_the_reply_a_small_preference_bridges_safe_nodes_and_all_together_reach_no_unsafe_one(shortlist):
    weighty = {"score": {"enabled": [{"name": "NodeAffinity", "weight": 20}, {"name": "OverloadRisk"}]}}
    config = {"kind": "KubeSchedulerConfiguration", "profiles": [{"plugins": weighty}]}
    world = World(config)
    for index, load in enumerate([*np.linspace(0, 0.65, 12), 0.79, 0.99]):
        world.add_node(f"n{index:02}", (load, 0.2))

    scores = reply(world, decide(world, pod("p")), shortlist=shortlist)

    behind = [10 * (scores["n00"] - scores[name]) for name in sorted(world.cluster.nodes)]
    assert behind == sorted(behind)
    assert 10 <= behind[1] < behind[11] <= 30
    assert behind[12] > 100 * (3 + 20 + 2 + 2)


def test_a_node_that_is_no_candidate_changes_no_score():
    world = zones({}, (0.1, 0.4, 0.7), per_zone=1)
    before = world.scores(as_pod(pod("p")))
    world.add_node("giant", (0, 0), cpu=10**6, memory="1Pi", taints=[{"key": "x", "effect": "NoSchedule"}])
    assert before.items() <= world.scores(as_pod(pod("p"))).items()
    assert before["a0"] > before["b0"] + 15 > before["c0"] + 30


@pytest.mark.parametrize("terms", [40, 12_000])
def test_too_many_preferred_terms_are_left_to_the_scheduler(terms):
    world, manifest = zones({}, (0.1, 0.4, 0.4)), pod("p", **preferring(ZONE, "b"))
    manifest["spec"]["affinity"]["nodeAffinity"][PREFERRED] *= terms
    decision = decide(world, manifest)
    assert not decision.choice.preferences.points.any()
    assert min(reply(world, decision).values()) >= 97
