"""What cannot be judged. tests/e2e/test_feasibility.py compares all the rest with the real scheduler."""

import msgspec
import pytest

from loadaware.core.feasibility.pod_rules import NEGATIVE_NAMESPACES
from tests.support import objects
from tests.support.random_cluster import HOST, REQUIRED
from tests.support.world import World, as_pod

CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
CSI = {"csi": {"driver": "d", "volumeHandle": "h"}}


@pytest.fixture
def world():
    world = World()
    world.add_node("a")
    world.add_node("b")
    world.related = world.placer.feasibility.related
    return world


def listed(mirror, *items):
    for item in items:
        mirror.set(msgspec.convert(item, mirror.kind))
    mirror.synced = True


def check(world, **fields):
    fit = world.placer.pick(as_pod(objects.pod("p", **fields)), world.profile).fit
    return fit.nodes.subset(fit.feasible).names(), fit.unchecked


def away_from(namespaces):
    term = {"topologyKey": HOST, "labelSelector": {}, "namespaceSelector": namespaces}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def test_common_pods_ask_for_no_other_kind(world):
    world.add_pod("rival", node="a", namespace="other")
    assert check(world, affinity=away_from({}), limits={"loadaware.io/bind": "1"}) == (["b"], [])
    assert not any(each.wanted.is_set() for each in world.related.all)


def test_another_pods_namespace_selector_is_judged_only_while_the_watch_is_up(world):
    world.add_pod("rival", node="a", namespace="other", affinity=away_from({"matchLabels": {"team": "x"}}))
    unknown = (["a", "b"], ["namespace selectors (namespaces are not listed)"])
    assert check(world) == unknown
    listed(world.related.namespaces, {"metadata": {"name": "default", "labels": {"team": "x"}}})
    assert check(world) == (["b"], [])
    world.related.namespaces.problem = "HTTP 403"
    assert check(world) == unknown


def test_a_negative_namespace_selector_is_named_only_where_schedulers_disagree(world):
    listed(world.related.namespaces, {"metadata": {"name": "ours", "labels": {"team": "x"}}})
    others = away_from({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["x"]}]})
    world.add_pod("stranger", node="a", namespace="theirs")
    assert check(world, affinity=others) == (["b"], [])
    world.add_pod("friend", node="b", namespace="ours")
    assert check(world, affinity=others) == ([], [NEGATIVE_NAMESPACES])


@pytest.mark.parametrize(
    ("fields", "volume", "unchecked"),
    [
        (CLAIM, None, "volume claims that are missing or not bound"),
        ({"volumes": [{"name": "v", "ephemeral": {}}]}, CSI, "volume claims that are missing or not bound"),
        (CLAIM, CSI, "attach limits (CSINodes are not listed)"),
        (CLAIM, {"awsElasticBlockStore": {}}, "the limits of disks that are not CSI volumes"),
        ({"volumes": [{"name": "v", "iscsi": {}}]}, None, "the limits of disks that are not CSI volumes"),
        ({"resourceClaims": [{"name": "gpu"}]}, None, "resource claims"),
    ],
)
def test_what_is_left_out_is_named(world, fields, volume, unchecked):
    listed(world.related.claims, {"metadata": {"namespace": "default", "name": "data"}, "spec": {"volumeName": "pv"}})
    listed(world.related.volumes, *[{"metadata": {"name": "pv"}, "spec": volume}] * bool(volume))
    assert check(world, **fields) == (["a", "b"], [unchecked])


def test_attach_limits_follow_the_csi_nodes(world):
    def csi_node(name, **counts):
        drivers = [{"name": driver, "allocatable": {"count": count}} for driver, count in counts.items()]
        return {"metadata": {"name": name}, "spec": {"drivers": drivers}}

    listed(world.related.claims, {"metadata": {"namespace": "default", "name": "data"}, "spec": {"volumeName": "pv"}})
    listed(world.related.volumes, {"metadata": {"name": "pv"}, "spec": CSI})
    listed(world.related.csi_nodes, csi_node("a", other=1, d=0), csi_node("b", other=0, d=None))
    assert check(world, **CLAIM) == (["b"], [])
    listed(world.related.csi_nodes, csi_node("a", d=1), csi_node("b", d=0))
    assert check(world, **CLAIM) == (["a"], [])
    world.related.csi_nodes.delete("b")
    assert check(world, **CLAIM) == (["a", "b"], [])
