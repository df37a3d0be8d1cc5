"""The NUMA filter and strategies: cases worked by hand, and the arrays against one node at a time."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.objects import pod
from tests.support.plugin_world import PluginWorld
from tests.support.topologies import container, guaranteed_pod, topology, zones

NIC = "example.com/nic"
ALLOCATABLE = {"cpu": "64", "memory": "64Gi", "ephemeral-storage": "1Ti", "hugepages-2Mi": "1Gi", NIC: "8"}


def world_with(*topologies, strategy="LeastAllocated", resources=None):
    args = {"scoringStrategy": {"type": strategy, "resources": resources}}
    world = PluginWorld("NodeResourceTopologyMatch", args, ("filter", "score"))
    for each in topologies:
        world.set_topology(each)
        world.add_node_of(each["metadata"]["name"], ALLOCATABLE)
    return world


def pod_of(*containers, init=(), **fields):
    return pod("p", containers=list(containers), initContainers=list(init), **fields)


WITH_NIC = [{"cpu": 2, "memory": "8Gi", NIC: 1}, {"cpu": 8, "memory": "8Gi"}]
SIDECAR = container(3, name="sidecar", restartPolicy="Always")


@pytest.mark.parametrize(
    ("available", "scope", "incoming", "fits"),
    [
        (zones(2, 4), "container", pod_of(container(4)), True),
        (zones(3, 3), "container", pod_of(container(4)), False),
        (zones(3, 3), "container", pod_of(container(3), container(3)), True),
        (zones(3, 3), "pod", pod_of(container(3), container(3)), False),
        # The first container takes from the lowest zone, although the other order would fit.
        (zones(4, 2), "container", pod_of(container(2), container(4)), False),
        (zones(4, 2), "container", pod_of(container(4), container(2)), True),
        (zones(4, 0), "container", pod_of(container(4), init=[container(4), container(4)]), True),
        (zones(4, 0), "container", pod_of(container(1), init=[container(5)]), False),
        (zones(4, 0), "container", pod_of(container(2), init=[SIDECAR]), False),
        (zones(4, 4), "pod", pod_of(container(2), init=[SIDECAR]), False),
        (zones(4, 4), "pod", pod_of(container(4), overhead={"cpu": "100m"}), False),
        (zones(1, 1), "container", pod_of(container(4, guaranteed=False)), True),
        (WITH_NIC, "container", pod_of(container(2, others={NIC: "1"})), True),
        (WITH_NIC, "container", pod_of(container(4, others={NIC: "1"})), False),
        (WITH_NIC, "container", pod_of(container(4, others={NIC: "0"})), True),
        (WITH_NIC, "container", pod_of(container(4, guaranteed=False, others={NIC: "1"})), True),
        (WITH_NIC, "container", pod_of({"resources": {"limits": {NIC: "2"}}}), False),
        # Resources that no zone lists, and one that the node lacks.
        (zones(4), "container", pod_of(container(1, others={NIC: "1", "ephemeral-storage": "1Gi"})), True),
        (zones(4), "container", pod_of(container(1, others={"hugepages-2Mi": "2Mi"})), False),
        (zones(4), "container", pod_of(container(1, others={"example.com/other": "1"})), False),
        ([], "container", pod_of(container(1)), False),
        ([], "container", pod_of({"name": "best-effort"}), True),
    ],
)
def test_filter(available, scope, incoming, fits):
    assert ("n" not in world_with(topology("n", available, scope=scope)).rejections(incoming)) == fits


@pytest.mark.parametrize(
    ("old", "attributes", "reason"),
    [
        ([], {"policy": "restricted"}, None),
        ([], {"policy": None}, None),
        (["SingleNUMANodePodLevel"], {"policy": None, "scope": None}, "the pod"),
        (["SingleNUMANodePodLevel"], {"policy": "bogus", "scope": "container"}, "each container"),
        (["SingleNUMANodeContainerLevel"], {"policy": "none"}, None),
        (["RestrictedPodLevel"], {"scope": "bogus"}, "the pod"),
    ],
)
def test_attributes_override_the_old_policy_list(old, attributes, reason):
    world = world_with(topology("n", zones(1), **attributes) | {"topologyPolicies": old})
    assert world.rejections(guaranteed_pod("p", 2)).get("n") == (reason and f"no NUMA zone has room for {reason}")


def test_only_numa_zones_count_and_in_the_order_of_their_numbers():
    manifest = topology("n", zones(2, 4, 64, 64))
    changes = [{"name": "node-10"}, {"name": "node-9"}, {"type": "Socket"}, {"name": "numa-3"}]
    manifest["zones"] = [zone | change for zone, change in zip(manifest["zones"], changes, strict=True)]
    assert world_with(manifest).rejections(guaranteed_pod("p", 2, 4))
    assert not world_with(manifest).rejections(guaranteed_pod("p", 4, 2))


def test_topologies_and_nodes_come_and_go_in_any_order():
    world, incoming = world_with(topology("a", zones(1))), guaranteed_pod("p", 2)
    world.add_node("b")
    assert list(world.rejections(incoming)) == ["a"]
    world.cluster.delete_node("a")
    world.add_node("takes-the-row")
    world.set_topology(topology("b", zones(1, 1, 1)))
    assert list(world.rejections(incoming)) == ["b"]
    world.add_node("a")
    world.set_topology(topology("b", zones(1, 1, 2)))
    assert list(world.rejections(incoming)) == ["a"]
    world.plugin.cache.delete("a")
    world.set_topology(topology("takes-the-row", zones(1)))
    assert list(world.rejections(incoming)) == ["takes-the-row"]


def test_an_unusable_object_is_refused():
    with pytest.raises(ValueError, match="limit is 64"):
        world_with(topology("n", zones(*[1] * 65)))
    with pytest.raises(ValueError, match="not a quantity"):
        world_with(topology("n", zones("many")))


@pytest.mark.parametrize(
    ("strategy", "weight", "scope", "cores", "score"),
    [
        # Zones of 4 and 8 cores with 10Gi each; a container takes 1Gi. The lower zone score counts.
        ("LeastAllocated", 1, "container", [2], 70),
        ("LeastAllocated", 3, "container", [2], 60),
        ("LeastAllocated", 0, "container", ["1100m"], 70),
        ("LeastAllocated", 1, "container", [5], 45),
        ("LeastAllocated", 1, "container", [2, 1], 76),
        ("LeastAllocated", 1, "pod", [2, 1], 52),
        ("MostAllocated", 1, "container", [2], 17),
        ("MostAllocated", 1, "pod", [2, 2], 35),
        # The sample variance of 3/4 and 1/10 is 0.211. With 6 cores the small zone scores 0, and is passed over.
        ("BalancedAllocation", 1, "container", [3], 78),
        ("BalancedAllocation", 1, "container", [6], 78),
        ("BalancedAllocation", 1, "container", [9], 0),
    ],
)
def test_allocation_strategies(strategy, weight, scope, cores, score):
    topologies = topology("n", zones(4, 8, memory="10Gi"), scope=scope), topology("wider", zones(1, 1, 1))
    world = world_with(*topologies, strategy=strategy, resources=[{"name": "cpu", "weight": weight}])
    assert world.scores(guaranteed_pod("p", *cores))["n"] == score


def test_nodes_and_pods_that_are_not_scored():
    world = world_with(topology("loose", zones(4), policy="best-effort"), topology("n", zones(4, memory="2Gi")))
    world.add_node("plain")
    assert world.scores(guaranteed_pod("p", 2)) == {"loose": 0, "n": 50, "plain": 0}
    assert world.reasons(guaranteed_pod("p", 2)) == {
        "n": "LeastAllocated in the worst zone, for each container",
        "loose": "the topology policy is not single-numa-node",
        "plain": "no NodeResourceTopology",
    }
    assert world.scores(pod("burstable")) == {"loose": 100, "n": 100, "plain": 100}
    sized = {"cpu": "2", "memory": "1Gi"}
    assert world.scores(pod_of({"name": "app"}, resources={"requests": sized, "limits": sized}))["n"] == 50


TWO_SOCKETS = [[10, 12, 20, 20], [12, 10, 20, 20], [20, 20, 10, 12], [20, 20, 12, 10]]


@pytest.mark.parametrize(
    ("free", "attributes", "cores", "score", "reason"),
    [
        ((4, 4, 4, 4), {}, [4], 94, "zones needed: 1"),
        ((4, 0, 4, 4), {}, [8], 82, "zones needed: 2"),
        ((4, 0, 4, 0), {}, [8], 76, "zones needed: 2, not the closest ones"),
        ((4, 4, 4, 4), {}, [17], 0, "no set of zones has room"),
        ((4, 4, 4, 4), {}, [4, 4, 4], 94, "zones needed: 1"),
        ((4, 4, 4, 4), {"scope": "pod"}, [4, 4, 4], 70, "zones needed: 3"),
        # The first container leaves 0, 3, 4 and 0.
        ((4, 4, 4, 0), {}, [5, 7], 76, "zones needed: 2, not the closest ones"),
        ((4, 4, 4, 4), {"topologyManagerMaxNUMANodes": "16"}, [8], 91, "zones needed: 2"),
        ((4, 4, 4, 4), {"topologyManagerMaxNUMANodes": "1"}, [8], 82, "zones needed: 2"),
        ((4, 4, 4, 4), {"topologyManagerMaxNUMANodes": "2"}, [16], 0, "zones needed: 4"),
    ],
)
def test_least_numa_nodes(free, attributes, cores, score, reason):
    manifest = topology("n", zones(*free), policy="best-effort", costs=TWO_SOCKETS, **attributes)
    world, incoming = world_with(manifest, strategy="LeastNUMANodes"), guaranteed_pod("p", *cores)
    assert (world.scores(incoming)["n"], world.reasons(incoming)["n"]) == (score, reason)


def test_least_numa_nodes_bounds_its_search():
    world = world_with(topology("n", zones(*[1] * 64), policy="none"), strategy="LeastNUMANodes")
    assert world.scores(guaranteed_pod("p", 1)) == {"n": 94}
    assert world.scores(guaranteed_pod("p", 32)) == {"n": 0}


def plain_fits(free, cores):
    free = list(free)
    for wanted in cores:
        suitable = [zone for zone, amount in enumerate(free) if amount >= wanted]
        if not suitable:
            return False
        free[suitable[0]] -= wanted
    return True


def plain_least_numa_nodes(free, costs, cores):
    free, most, closest = list(free), 0, True

    def distance(chosen):
        return sum(costs[first][second] for first in chosen for second in chosen)

    for wanted in cores:
        sets = [each for size in range(len(free)) for each in combinations(range(len(free)), size + 1)]
        fitting = [each for each in sets if sum(free[zone] for zone in each) >= wanted]
        if not fitting:
            return 0
        chosen = min(fitting, key=lambda each: (len(each), distance(each)))
        most = max(most, len(chosen))
        closest &= distance(chosen) == min(distance(each) for each in sets if len(each) == len(chosen))
        for zone in chosen:
            free[zone], wanted = max(free[zone] - wanted, 0), max(wanted - free[zone], 0)
    return 100 - 12 * most + 6 * closest


@st.composite
def machines(draw):
    free = draw(st.lists(st.integers(0, 6), min_size=1, max_size=5))
    costs = [[draw(st.sampled_from([10, 12, 20])) for _ in free] for _ in free]
    return free, costs, draw(st.sampled_from(["container", "pod"]))


@settings(max_examples=60)
@given(st.lists(machines(), min_size=1, max_size=6), st.lists(st.integers(1, 7), min_size=1, max_size=3))
def test_arrays_agree_with_one_node_at_a_time(nodes, cores):
    manifests = [
        topology(f"n{index}", zones(*free), costs=costs, scope=scope)
        for index, (free, costs, scope) in enumerate(nodes)
    ]
    world, incoming = world_with(*manifests, strategy="LeastNUMANodes"), guaranteed_pod("p", *cores)
    rejected, scores = world.rejections(incoming), world.scores(incoming)
    for index, (free, costs, scope) in enumerate(nodes):
        wanted = [sum(cores)] if scope == "pod" else cores
        assert (f"n{index}" not in rejected) == plain_fits(free, wanted)
        assert scores[f"n{index}"] == plain_least_numa_nodes(free, costs, wanted)


@pytest.mark.parametrize("scope", ["pod", "container"])
@pytest.mark.parametrize("strategy", ["LeastAllocated", "MostAllocated", "BalancedAllocation", "LeastNUMANodes"])
def test_the_marker_of_a_gang_member_changes_no_score(strategy, scope):
    world = world_with(topology("n", zones(4, 8), scope=scope), strategy=strategy)
    marked = pod_of(container(2, others={"loadaware.io/bind": "0"}))
    assert world.scores(marked) == world.scores(pod_of(container(2))) != {"n": 0}
