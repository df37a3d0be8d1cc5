"""The three scorers that read only requests and sizes, on cases worked by hand."""

import pytest

from tests.support.objects import pod
from tests.support.plugin_world import PluginWorld
from tests.support.topologies import container
from tests.support.world import World, as_pod, only

GPU = "example.com/gpu"
THREE = [{"name": "cpu"}, {"name": "memory"}, {"name": GPU}]


def sized_nodes(args):
    world = PluginWorld("NodeResourcesAllocatable", args)
    for name, cpu, memory in [("small", 2, "6000Mi"), ("medium", 4, "8000Mi"), ("large", 16, "4000Mi")]:
        world.add_node(name, cpu=cpu, memory=memory)
    return world


@pytest.mark.parametrize(
    ("args", "scores"),
    [
        # A millicore counts as a mebibyte, so the sizes are 8,000, 12,000 and 20,000.
        ({}, (100, 66, 0)),
        ({"mode": "Most"}, (0, 33, 100)),
        ({"mode": "Most", "resources": [{"name": "memory", "weight": 2**62}]}, (50, 100, 0)),
        ({"resources": [{"name": GPU, "weight": 1}]}, (0, 0, 0)),
    ],
)
def test_allocatable(args, scores):
    assert sized_nodes(args).scores(pod("p")) == dict(zip(("small", "medium", "large"), scores, strict=True))


def test_allocatable_follows_nodes_and_shuns_one_that_it_has_not_heard_of():
    world = sized_nodes({})
    assert world.place(pod("p"), ["stranger", "medium", "large"]) == "medium"
    world.add_node("large", cpu=1, memory="1000Mi")
    assert world.place(pod("q")) == "large"


def one_node(plugin, args):
    """Of 10 cores, 10Gi and 4 GPUs, a resident pod takes 2, 1Gi and 1."""
    world = PluginWorld(plugin, args)
    world.add_node_of("n", {"cpu": "10", "memory": "10Gi", GPU: "4"})
    world.set_pod(pod("resident", containers=[container(2, others={GPU: "1"})], node="n"))
    return world


def ratio(*points):
    shape = [{"utilization": utilization, "score": score} for utilization, score in points]
    return {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": {"shape": shape}}


@pytest.mark.parametrize(
    ("strategy", "incoming", "score"),
    [
        # With the pod, CPU is at 55% and memory at 20%.
        (None, container("3500m"), 62),
        ({"type": "MostAllocated"}, container("3500m"), 37),
        ({"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 4}, THREE[1]]}, container("3500m"), 48),
        ({"type": "MostAllocated", "resources": THREE}, container("3500m"), 37),
        ({"type": "MostAllocated", "resources": THREE}, container("3500m", others={GPU: "2"}), 50),
        (ratio((0, 0), (100, 10)), container("3500m"), 38),
        # 100 - trunc(83.3) for CPU, and level before the first point for memory: 58.5.
        (ratio((30, 10), (60, 0)), container("3500m"), 59),
        # CPU scores 0 and drops out of the mean.
        (ratio((0, 10), (50, 0)), container("3500m"), 60),
        ({"type": "LeastAllocated"}, container(9), 40),
        ({"type": "MostAllocated"}, container(9), 60),
        # Stand-ins of 100m and 200Mi give 21% and 11%.
        ({"type": "MostAllocated"}, {"name": "app"}, 16),
    ],
)
def test_fit(strategy, incoming, score):
    world = one_node("NodeResourcesFit", {"scoringStrategy": strategy})
    assert world.scores(pod("p", containers=[incoming])) == {"n": score}


def test_fit_counts_pod_level_requests_and_pods_that_are_not_bound_yet():
    world = one_node("NodeResourcesFit", {})
    incoming = pod("p", None, "1Gi", resources={"requests": {"cpu": "4"}})
    assert world.reasons(incoming) == {"n": "requests would be cpu 60%, memory 20%"}
    world.place(pod("earlier", "1", "1Gi"))
    assert world.scores(incoming) == {"n": 50}


@pytest.mark.parametrize(
    ("resources", "incoming", "score"),
    [
        (None, container(3, "4Gi"), 100),
        # Half the gap between 55% and 20%.
        (None, container("3500m"), 82),
        (None, container(20), 60),
        (THREE, container("3500m"), 82),
        # The deviation of 0.3, 0.3 and 0.75 is 0.212.
        (THREE, container(1, "2Gi", others={GPU: "2"}), 78),
        (THREE[:1], container(1), 100),
        (None, {"name": "app"}, 0),
    ],
)
def test_balanced_allocation(resources, incoming, score):
    world = one_node("NodeResourcesBalancedAllocation", {"resources": resources})
    assert world.scores(pod("p", containers=[incoming])) == {"n": score}


@pytest.mark.parametrize(("version", "evens", "skews"), [(None, 100, 62), ("v1.35.2", 100, 62), ("1.36", 87, 68)])
def test_from_1_36_balanced_allocation_scores_the_change_that_the_pod_makes(version, evens, skews):
    # Half of the CPU and none of the memory is requested, a balance of 75.
    world = World(only("NodeResourcesBalancedAllocation") | {"secondScheduler": {"version": version}})
    world.add_node("n", cpu=8, memory="8Gi")
    world.add_pod("there", cpu=4, memory=None, node="n")
    # 50 + (50 + 100 - 75) / 2, and 50 + (50 + 62 - 75) / 2
    assert world.scores(as_pod(pod("p", cpu=None, memory="4Gi"))) == {"n": evens}
    assert world.scores(as_pod(pod("p", cpu=2, memory=None))) == {"n": skews}
