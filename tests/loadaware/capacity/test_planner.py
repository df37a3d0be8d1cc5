import numpy as np
import pytest

from loadaware.capacity.floor import Floor
from loadaware.capacity.need import Need
from loadaware.capacity.planner import Plan, Planner
from loadaware.capacity.pools import NodePool
from loadaware.capacity.reasons import Overuse, find_overuse, why
from loadaware.core.cluster.view import Nodes
from tests.support.world import World

PATIENCE = 600


class Pool(World):
    """Six nodes of 8 cores, and 30 pods that request 0.3 cores."""

    def __init__(self, cores, labels=None):
        super().__init__(smoothing=0)
        self.history = self.placer.context.history
        self.floor = Floor()
        self.restart()
        for node in range(6):
            self.add_node(f"n{node}", labels=labels)
        for number in range(30):
            where = {"node": f"n{number % 6}", "running_since": self.now - 86400}
            self.add_pod(f"search-{number}", cpu="300m", namespace="shop", owner=("ReplicaSet", "search"), **where)
        self.use(cores)

    def restart(self):
        self.planner = Planner(self.history, PATIENCE)

    def use(self, cores):
        self.cores = cores
        for node in range(6):
            self.measure(f"n{node}", cpu=5 * cores / 8, memory=0.1)

    def plan(self, maximum=40):
        self.history.observe(self.now, ["shop/ReplicaSet/search"], np.array([self.cores * 1e3]), np.array([2.0**27]))
        self.history.refresh()
        plan = self.planner.plan(NodePool("general", Nodes.all(self.cluster), maximum=maximum), self.floor)
        self.floor = plan.floor
        return plan

    def run(self, seconds, **options):
        """The floor after each minute."""
        floors = []
        for _ in range(seconds // 60):
            self.advance(60, **options)
            floors.append(self.plan().floor.nodes)
        return floors


def test_the_floor_covers_the_load_and_not_the_requests():
    plan = Pool(0.9).plan()
    assert 5 <= plan.floor.nodes == plan.need.nodes <= 7 and plan.need.by_requests == 2 and plan.present == 6
    assert Pool(0.9).plan(maximum=None).floor == Floor()


def test_a_restart_does_not_drop_the_floor_and_frequent_ones_do_not_keep_it_for_ever():
    pool = Pool(1.0)
    high = pool.run(120)[-1]
    pool.use(0.4)
    pool.restart()
    assert pool.run(300) == [high] * 5 and "needed lately" in why(pool.plan(), None)
    for _ in range(8):
        pool.restart()
        pool.run(300)
    assert pool.floor.nodes < high


@pytest.mark.parametrize("silent", [1, 6])
def test_stale_metrics_leave_the_floor(silent):
    pool = Pool(1.0)
    high = pool.run(120)[-1]
    for _ in range(40):
        pool.advance(60, resample=False)
        for node in range(silent, 6):
            pool.measure(f"n{node}", cpu=0.1, memory=0.1)
        plan = pool.plan()
    assert (plan.floor.nodes, plan.limit) == (high, "stale-metrics") and "metrics are stale" in why(plan, None)


def test_a_pool_that_has_lost_every_node_gets_time_to_get_them_back():
    pool = Pool(0.9)
    floor = pool.plan().floor.nodes
    for name in list(pool.cluster.nodes):
        pool.cluster.delete_node(name)
    floors = pool.run(2 * PATIENCE)
    assert floors[0] == floor and floors[-1] == 0


def test_only_nodes_that_take_pods_are_present():
    pool = Pool(0.9)
    pool.add_node("n0", unschedulable=True)
    pool.add_node("n1", ready=False)
    pool.add_node("n2", taints=[{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}])
    pool.add_node("n3", taints=[{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}])
    assert pool.plan().present == 3


def test_under_karpenter_smaller_nodes_do_not_count_towards_the_floor():
    labels = {"karpenter.sh/nodepool": "general", "node.kubernetes.io/instance-type": "large"}
    pool = Pool(0.9, labels)
    needed = pool.plan().need.nodes
    for name in "abcdefg":
        pool.add_node(name, (0, 0), cpu=1, labels=labels | {"node.kubernetes.io/instance-type": "tiny"})
    plan = pool.plan()
    assert (plan.present, plan.need.nodes) == (6, needed) and "nodes of 8 cores or more" in why(plan, None)


def test_the_workload_that_uses_more_than_it_requests_is_found():
    pool = Pool(0.9)
    pool.run(300)
    (overuse,) = filter(None, find_overuse(Nodes.all(pool.cluster), "cpu", pool.history))
    assert overuse == ("shop/ReplicaSet/search", "cpu", 30, 300, pytest.approx(900, rel=0.02))


@pytest.mark.parametrize(
    ("needed", "pods", "rest"),
    [
        (14, 28, " Three of the five are for shop/search, which requests 0.3 cores a pod and uses 0.9."),
        (14, 9, " One of the five is for shop/search, which requests 0.3 cores a pod and uses 0.9."),
        (10, 28, " The extra one is for shop/search, which requests 0.3 cores a pod and uses 0.9."),
        (14, 1, " The extra five are to keep CPU under its threshold."),
        (7, 28, ""),
    ],
)
def test_it_says_why(needed, pods, rest):
    need = Need(nodes=needed, by_requests=9, resource="cpu", node_size=(8000, 2**35), usable=5600)
    plan = Plan(NodePool("general", Nodes.all(World().cluster)), 9, need, Floor(), None)
    said = why(plan, Overuse("shop/Deployment/search", "cpu", pods, 300, 900))
    assert said == f"general needs {needed} nodes, where requests fill 9.{rest}"
