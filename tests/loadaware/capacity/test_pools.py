import random

import msgspec
import pytest

from loadaware.capacity.node_size import size_to_demand
from loadaware.capacity.pools import MAX_NODES, find_pools
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import selects
from loadaware.core.cluster.view import Nodes
from loadaware.core.nodescore.objects import NODE_SELECTOR, NodeScoreObject
from tests.support.objects import node_score, present
from tests.support.world import World


def world_of(**labels_by_node):
    world = World()
    for name, labels in labels_by_node.items():
        world.add_node(name, labels=labels)
    return world


def pools_of(world, **scores):
    """Each NodeScore is given as (selector, maximum)."""
    annotations = {name: present(**{NODE_SELECTOR: text, MAX_NODES: most}) for name, (text, most) in scores.items()}
    sources = [
        msgspec.convert(node_score(name, annotations=given), NodeScoreObject) for name, given in annotations.items()
    ]
    return {pool.name: pool for pool in find_pools(sources, Nodes.all(world.cluster))}


def members(pools):
    return {name: "".join(pool.nodes.names()) for name, pool in pools.items()}


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


def test_nodes_outside_every_pool_are_reported_by_node_group():
    eks, gke = "eks.amazonaws.com/nodegroup", "cloud.google.com/gke-nodepool"
    world = world_of(a={eks: "web"}, b={eks: "web", "ssd": "1"}, c={gke: "batch"}, d={})
    assert members(pools_of(world, default=(None, None))) == {"batch": "c", "default": "d", "web": "ab"}
    assert members(pools_of(world, web=("ssd", None)))["web (other nodes)"] == "a"


def test_the_narrower_pool_gets_a_shared_node_but_only_if_it_holds_a_floor():
    world = world_of(a={"os": "linux"}, b={"os": "linux", "pool": "web"}, c={})
    pools = pools_of(world, all=(None, "9"), linux=("os=linux", "9"), web=("pool=web", "9"))
    assert members(pools) == {"all": "c", "linux": "a", "web": "b"}
    assert members(pools_of(world, all=(None, "9"), web=("pool=web", None))) == {"all": "abc", "web": "b"}


def test_placeholders_fit_exactly_the_nodes_of_their_pool_and_no_node_is_in_two():
    draw = random.Random(0)
    clauses = ["x=1", "x!=2", "y", "!z", "z>1", "y<2", "x in (0,2)", "z notin (0,1)"]
    labels = {f"n{n}": {key: str(draw.randint(0, 2)) for key in "xyz" if draw.random() < 0.8} for n in range(40)}
    world = world_of(**labels)
    for _ in range(100):
        scores = {name: (",".join(draw.sample(clauses, draw.randint(1, 2))), "9") for name in "pq"}
        pools = pools_of(world, **scores, r=(None, "9")).values()
        assert sorted(name for pool in pools for name in pool.nodes.names()) == sorted(labels)
        for pool in pools:
            terms = [wire.LabelSelector(match_expressions=term) for term in pool.terms]
            assert {name for name in labels if any(selects(term, labels[name]) for term in terms)} == {
                *pool.nodes.names()
            }


def test_a_pools_taints_are_the_lasting_ones_on_most_of_its_nodes():
    world = World()
    passing = ["node.kubernetes.io/unreachable", "ToBeDeletedByClusterAutoscaler", "node.cilium.io/agent-not-ready"]
    for name, key in zip("abc", passing, strict=True):
        world.add_node(
            name, labels={"pool": "batch"}, taints=[taint("batch"), taint(key), taint("soft", "PreferNoSchedule")]
        )
    world.add_node("g", labels={"pool": "batch"}, taints=[taint("batch"), taint("gpu")])
    world.add_node("u")
    pool = pools_of(world, batch=("pool=batch", "9"))["batch"]
    assert pool.taints == (wire.Taint("batch", effect="NoSchedule"),) and pool.nodes.names() == ["a", "b", "c"]
    pool = pools_of(world, all=(None, "9"))["all"]
    assert pool.taints == () and pool.nodes.names() == ["u"]


@pytest.mark.parametrize("text", ["", "many", "-1", "4.5", "1e3", "٤", "65001", "9" * 5000])
def test_a_bad_maximum_is_named_and_the_pool_keeps_its_nodes(text):
    pools = pools_of(world_of(a={"web": "1"}, b={}), web=("web", text), all=(None, "9"))
    assert MAX_NODES in pools["web"].problem and members(pools) == {"all": "b", "web": "a"}


def test_two_floors_for_all_nodes_are_one_too_many():
    pools = pools_of(world_of(a={}), one=(None, "9"), two=(None, "9"))
    assert not pools["one"].problem and "one has all nodes" in pools["two"].problem


def add_karpenter_node(world, name, cores, sized=True):
    labels = {"karpenter.sh/nodepool": "general", "node.kubernetes.io/instance-type": f"m.{cores}"}
    sizes = {"karpenter.k8s.aws/instance-cpu": str(cores), "karpenter.k8s.aws/instance-memory": str(cores * 4096)}
    world.add_node(name, cpu=cores, memory=f"{cores * 4}Gi", labels=labels | (sizes if sized else {}))


def test_karpenter_is_asked_for_the_middle_size_and_larger_nodes_do_not_raise_it():
    world = world_of(plain={})
    assert size_to_demand(Nodes.all(world.cluster), None) is None
    for name, cores in {"a": 2, "b": 8, "c": 16}.items():
        add_karpenter_node(world, name, cores)
    nodes = Nodes.all(world.cluster)
    size = size_to_demand(nodes, None)
    assert [(found.operator, found.values) for found in size.requirements] == [("Gt", ["7"]), ("Gt", ["32767"])]
    assert size.cpu == 8000 and nodes.subset(size.met_by(nodes)).names() == ["b", "c"]
    for name in "def":
        add_karpenter_node(world, name, 64)
    assert size_to_demand(Nodes.all(world.cluster), size) == size


def test_without_size_labels_karpenter_is_asked_for_the_instance_type():
    world = World()
    add_karpenter_node(world, "a", 8, sized=False)
    size = size_to_demand(Nodes.all(world.cluster), None)
    assert size.requirements == [wire.Requirement("node.kubernetes.io/instance-type", "In", ["m.8"])]
