import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadaware.core.cluster.leaving import leaving
from loadaware.core.cluster.matching import parse_selector, selects
from loadaware.core.cluster.view import Nodes
from tests.support.objects import pod
from tests.support.world import World, as_pod

LABELS = {"pool": "db", "example.com/cores": "32", "empty": ""}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("pool=db", True),
        (" pool == db , !gpu ", True),
        ("pool!=db", False),
        ("gpu!=yes", True),
        ("pool in (web, db),example.com/cores>16", True),
        ("pool notin (web,db)", False),
        ("example.com/cores<16", False),
        ("pool>1", False),
        ("empty=", True),
        ("pool,gpu", False),
    ],
)
def test_selectors(text, expected):
    assert selects(parse_selector(text), LABELS) is expected


@pytest.mark.parametrize("text", ["pool in db", "pool=db,", ",pool", "pool: db", "pool in (db", "=db", "a b", "a)"])
def test_a_malformed_selector_is_refused(text):
    with pytest.raises(ValueError, match="not a label requirement"):
        parse_selector(text)


@given(st.text("ab=!,() inot<>1\n", max_size=30))
def test_any_text_is_refused_or_read_whole(text):
    try:
        requirements = parse_selector(text).match_expressions
    except ValueError:
        return
    read = "".join(each.key + "".join(each.values or ()) for each in requirements)
    assert [letter for letter in read if letter in "ab1"] == [letter for letter in text if letter in "ab1"]


def required(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}}


GPU = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}
SLA = {"key": "sla", "value": "950", "effect": "NoSchedule"}
IS_N = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}


@pytest.mark.parametrize(
    ("node_fields", "pod_fields", "expected"),
    [
        ({}, {}, True),
        ({"unschedulable": True}, {}, False),
        ({"ready": False}, {}, False),
        ({}, {"nodeSelector": {"pool": "web"}}, False),
        ({}, {"affinity": required({}, IS_N)}, True),
        ({}, {"affinity": required({})}, False),
        ({"taints": [GPU]}, {}, False),
        ({"taints": [GPU]}, {"tolerations": [{"operator": "Exists"}]}, True),
        ({"taints": [GPU]}, {"tolerations": [GPU | {"value": "no"}]}, False),
        ({"taints": [SLA]}, {"tolerations": [SLA | {"operator": "Gt", "value": "99"}]}, True),
        ({"taints": [SLA]}, {"tolerations": [SLA | {"operator": "Gt"}]}, False),
        ({"taints": [SLA]}, {"tolerations": [SLA | {"operator": "Lt", "value": "1000"}]}, True),
        ({"taints": [SLA]}, {"tolerations": [SLA | {"operator": "Lt", "value": "1_000"}]}, False),
        ({"taints": [GPU]}, {"tolerations": [GPU | {"operator": "Gt"}]}, False),
        ({"taints": [GPU | {"effect": "PreferNoSchedule"}]}, {}, True),
    ],
)
def test_admission(node_fields, pod_fields, expected):
    world = World()
    world.add_node("n", labels=LABELS, **node_fields)
    fit = world.placer.feasibility.check(as_pod(pod("p", **pod_fields)), Nodes.all(world.cluster))
    assert fit.feasible.tolist() == [expected]


@pytest.mark.parametrize(
    ("key", "effect"), [("defrag-candidate", "NoSchedule"), ("defrag-soft-candidate", "PreferNoSchedule")]
)
def test_a_node_that_gke_defragments_is_leaving(key, effect):
    world = World()
    world.add_node("marked", taints=[{"key": f"autoscaling.gke.io/{key}", "value": "1800000000", "effect": effect}])
    world.add_node("other", taints=[GPU])
    assert leaving(Nodes.all(world.cluster)).tolist() == [True, False]
