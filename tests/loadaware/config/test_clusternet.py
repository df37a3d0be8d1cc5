import json

import numpy as np
import pytest

from loadaware.base.errors import ConfigError
from loadaware.config.loader import config_from
from loadaware.config.profiles import binds
from loadaware.core.scoring.sampling import Sampler
from loadaware.plugin import Plugin
from tests.support import objects
from tests.support.policies import register
from tests.support.world import World, as_pod


def load(**keys):
    return config_from({"apiVersion": "any/v1", "kind": "SchedulerConfiguration", **keys})


def lists(enabled=(), disabled=()):
    entries = [{"name": each} if isinstance(each, str) else {"name": each[0], "weight": each[1]} for each in enabled]
    return {"enabled": entries, "disabled": [{"name": name} for name in disabled]}


def spec(**plugins):
    return load(profiles=[{"plugins": plugins}]).profiles[0]


def test_defaults():
    config = load()
    [profile] = config.profiles
    assert (profile.scheduler_name, profile.percentage_to_score) == ("default-scheduler", 0)
    assert config.settings.percentage_of_clusters_to_tolerate == 10
    assert {point: names for point, names in profile.points.items() if names} == {
        "filter": ("TaintToleration",),
        "predict": ("Predictor",),
        "score": ("TaintToleration",),
        "preAssign": ("DynamicAssigner",),
        "assign": ("StaticAssigner", "DynamicAssigner"),
    }
    assert profile.weights == {"TaintToleration": 3}


def test_merge():
    replaced = spec(score=lists([("OverloadRisk", 2), ("TaintToleration", 7)], ["Unheard"]))
    assert list(replaced.weights.items()) == [("TaintToleration", 7), ("OverloadRisk", 2)]
    moved = spec(assign=lists(["StaticAssigner"], ["StaticAssigner"]))
    assert moved.points["assign"] == ("DynamicAssigner", "StaticAssigner")
    cleared = spec(filter=lists(["Overload"], ["*"]))
    assert (cleared.points["filter"], cleared.points["score"]) == (("Overload",), ("TaintToleration",))


def test_kube_scheduler_binds_with_or_without_default_binder():
    assert not binds(spec(bind=lists(["DefaultBinder"])))
    assert not binds(spec(bind=lists([], ["*"])))
    assert binds(spec(bind=lists(["ExtenderBinder"])))


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        ([{"plugins": {"filter": lists(["Taints"])}}], "unknown plugin Taints"),
        ([{"plugins": {"filter": lists(["Predictor"])}}], "Predictor does not run at filter"),
        ([{"plugins": {"permit": lists(["DefaultBinder"])}}], "DefaultBinder does not run at permit"),
        ([{"plugins": {"predict": lists(["Predictor"] * 2)}}], "enabled twice"),
        ([{"plugins": {"score": lists(["TaintToleration"])}}], "needs a weight"),
        ([{"plugins": {"score": lists([("TaintToleration", 0)])}}], "needs a weight"),
        ([{"pluginConfig": [{"name": "Predictor"}] * 2}], "configured twice"),
        ([{"schedulerName": "a"}, {}], r"profiles\[1\].schedulerName: required"),
        ([{"schedulerName": "default"}, {"schedulerName": "default-scheduler"}], "2 profiles have"),
        ([{"plugins": {"preBnd": {}}}], "did you mean preBind"),
    ],
)
def test_errors(profiles, message):
    with pytest.raises(ConfigError, match=message):
        load(profiles=profiles)


@pytest.mark.parametrize(
    ("point", "method"), [("permit", "permit"), ("preBind", "pre_bind"), ("postBind", "post_bind")]
)
def test_a_hook_that_needs_us_to_bind_is_refused_otherwise(monkeypatch, point, method):
    register(monkeypatch, type("Hook", (Plugin,), {method: lambda *_: None}))
    with pytest.raises(ConfigError, match=f"{point}: Hook can run here only when loadaware binds.*ExtenderBinder"):
        spec(**{point: lists(["Hook"])})
    assert spec(**{point: lists(["Hook"])}, bind=lists(["ExtenderBinder"])).points[point] == ("Hook",)


def test_percentages():
    profiles = [{"schedulerName": "a"}, {"schedulerName": "b", "percentageOfClustersToScore": 70}]
    config = load(percentageofclusterstoscore=30, percentageOfClustersToTolerate=150, profiles=profiles)
    assert [each.percentage_to_score for each in config.profiles] == [30, 70]
    assert config.notes == ["percentageOfClustersToTolerate: 150 is read as 100"]
    with pytest.raises(ConfigError, match="given twice"):
        load(percentageofclusterstoscore=30, percentageOfClustersToScore=30)
    with pytest.raises(ConfigError, match="percentageOfClustersToScore"):
        load(percentageOfClustersToScore="half")


def sampled(total, percentage):
    return Sampler().sample(np.ones(total, bool), percentage).sum()


def test_search_size_reference_vectors(shared_data):
    cases = json.loads((shared_data / "vectors/plugins.json").read_text())["suites"]["search-size"]["cases"]
    assert cases
    assert [sampled(case["total"], case["percentage"]) for case in cases] == [case["expected"] for case in cases]


@pytest.mark.parametrize(
    ("total", "percentage", "expected"), [(50, 1, 50), (200, 1, 100), (2500, 0, 750), (8000, 0, 400), (300, 50, 150)]
)
def test_search_size(total, percentage, expected):
    assert sampled(total, percentage) == expected


def test_each_pod_is_scored_on_the_next_sample_of_nodes():
    world, names = World({"kind": "SchedulerConfiguration"}), [f"n{number:03}" for number in range(150)]
    for name in names:
        world.add_node(name, taints=[{"key": "k", "effect": "NoSchedule"}] * (name < "n010"))
    first, second = (world.decide(as_pod(objects.pod(each)), names) for each in "pq")
    assert first.nodes.names() == names[10:110]
    assert second.nodes.names() == names[10:70] + names[110:]


def test_taint_toleration_scores_once():
    world = World({"kind": "SchedulerConfiguration"})
    for count in (0, 1, 3):
        world.add_node(f"soft{count}", taints=[{"key": f"k{n}", "effect": "PreferNoSchedule"} for n in range(count)])
    world.add_node("hard", taints=[{"key": "k", "effect": "NoExecute"}])
    plain, tolerant = as_pod(objects.pod("p")), as_pod(objects.pod("q", tolerations=[{"operator": "Exists"}]))
    assert world.scores(plain) == {"hard": 100, "soft0": 100, "soft1": 67, "soft3": 0}
    assert set(world.scores(tolerant).values()) == {100}
    assert (list(world.rejections(plain)), world.rejections(tolerant)) == (["hard"], {})
    decision = world.decide(plain, ["soft0", "soft1"])
    assert decision.choice.merit.tolist() == decision.scores.total.tolist()
