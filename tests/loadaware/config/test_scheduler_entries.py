"""`scheduler-config` asks for the verbs that the enabled plugins need, and no others."""

import pytest
import yaml
from typer.testing import CliRunner

from loadaware.base.errors import ConfigError
from loadaware.cli import build_app
from loadaware.config.loader import config_from
from loadaware.config.scheduler_config import ClientTls, scheduler_config
from tests.support.policies import enabling

GANGS = {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}}
STRICT = {"profiles": [{"pluginConfig": [{"name": "Overload", "args": {"strict": True}}]}]}


def generate(document, name=None):
    return scheduler_config(config_from(document), "http://127.0.0.1:2020", name, ClientTls())


def upstream(*profiles, **keys):
    return {"kind": "KubeSchedulerConfiguration", "profiles": list(profiles), **keys}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ({}, [("filter", True)]),
        ({"kind": "SchedulerConfiguration"}, [("filter", True)]),
        (enabling("WorkloadPolicy"), [("filter", True)]),
        (enabling("PreemptionToleration"), [("preempt", False)]),
        (enabling("Coscheduling"), [("filter preempt", True), ("bind", False)]),
        (enabling("ExtenderBinder"), [("bind", False)]),
        (
            enabling("Coscheduling", "PreemptionToleration", "OverloadRisk"),
            [("filter", True), ("preempt", False), ("bind", False)],
        ),
        (enabling("Coscheduling", "PreemptionToleration") | {"extender": {"shadow": True}}, [("prioritize", True)]),
    ],
)
def test_verbs_and_whether_they_may_be_skipped(document, expected):
    entries = generate(document)["extenders"]
    verbs = [(" ".join(each[key] for key in each if key.endswith("Verb")), each["ignorable"]) for each in entries]
    assert verbs == expected


def test_a_second_scheduler_that_yields_has_its_preemptions_reviewed():
    assert generate({}, "second")["extenders"][0]["preemptVerb"] == "preempt"
    assert "preemptVerb" not in generate({"extender": {"yieldToDefaultScheduler": False}}, "second")["extenders"][0]


def test_binding_is_limited_to_marked_pods_unless_the_scheduler_is_there_for_it():
    def scope(*arguments):
        return generate(*arguments)["extenders"][-1].get("managedResources")

    marked = [{"name": "loadaware.io/bind", "ignoredByScheduler": True}]
    assert scope(enabling("Coscheduling")) == marked
    assert scope(enabling("Coscheduling"), "gangs") is None
    assert scope(upstream({"schedulerName": "gangs", "plugins": GANGS}, {"schedulerName": "plain"})) == marked
    fit = {"name": "NodeResourcesFit", "args": {"ignoredResources": ["x.io/y"]}}
    assert not scope(upstream({"plugins": GANGS, "pluginConfig": [fit]}))[0]["ignoredByScheduler"]


def test_only_one_extender_may_bind():
    with pytest.raises(ConfigError, match="only one extender may bind"):
        generate(upstream({"plugins": GANGS}, extenders=[{"urlPrefix": "http://127.0.0.1:1", "bindVerb": "bind"}]))


@pytest.mark.parametrize("document", [{}, {"kind": "SchedulerConfiguration"}])
def test_the_schedulers_own_plugins_stay_on(document):
    assert generate(document)["profiles"] == [{"schedulerName": "default-scheduler"}]


def test_the_sample_of_nodes_is_never_set_in_a_profile_since_1_25_refuses_that(tmp_path):
    assert generate(STRICT)["percentageOfNodesToScore"] == 100
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(STRICT))
    words = ["scheduler-config", "--url=http://127.0.0.1:1", f"--config={path}", "--percentage-of-nodes-to-score=5"]
    printed = yaml.safe_load(CliRunner().invoke(build_app(words[:1]), words).stdout)
    assert printed["percentageOfNodesToScore"] == 5
    assert printed["profiles"] == generate(STRICT)["profiles"] == [{"schedulerName": "default-scheduler"}]


def test_ours_is_the_last_extender_and_an_earlier_entry_of_ours_is_no_foreign_one():
    other = {"urlPrefix": "http://127.0.0.1:1", "filterVerb": "filter"}
    earlier = generate({"extender": {"shadow": True}})["extenders"][0]
    document = upstream({"plugins": {"score": {"enabled": [{"name": "OverloadRisk"}]}}}, extenders=[earlier, other])
    assert [entry["urlPrefix"] for entry in generate(document)["extenders"]] == [
        other["urlPrefix"],
        earlier["urlPrefix"],
    ]
    assert not config_from(document).profiles[0].unknown_preference


def test_the_stock_plugins_that_upstream_replaces_come_back():
    [profile] = generate(upstream(*enabling("PreemptionToleration", "Coscheduling")["profiles"]))["profiles"]
    enabled = {each["name"] for each in profile["plugins"]["multiPoint"]["enabled"]}
    assert enabled == {"PrioritySort", "DefaultBinder", "DefaultPreemption"}
    assert profile["pluginConfig"] == [{"name": "DefaultPreemption", "args": {"minCandidateNodesPercentage": 100}}]
