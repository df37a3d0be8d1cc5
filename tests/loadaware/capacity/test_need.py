from collections import Counter

import numpy as np
import pytest

from loadaware.capacity.need import PATIENCE, Sizing
from loadaware.capacity.survey import Survey
from loadaware.core.cluster.placeholder import PLACEHOLDER_LABEL
from loadaware.core.cluster.view import Nodes
from tests.support.world import START, World

GIB, HOUR, DAY = 2**30, 3600, 86400
MIDNIGHT = START - START % DAY


class Pool(World):
    """Nodes of 8 cores and 32 GiB. Pods get what they want until their node is full, and then each a like share."""

    def __init__(self, cores=(8,) * 6, history=True, patience=PATIENCE):
        super().__init__(smoothing=0)
        self.now, self.history, self.learns, self.patience = MIDNIGHT, self.placer.context.history, history, patience
        # By workload: the cores and GiB that one pod wants.
        self.wants = {}
        for size in cores:
            self.grow(size)
        self.restart()

    def restart(self):
        self.sizing = Sizing(Survey(self.history), self.patience)

    def grow(self, cores=8):
        self.add_node(f"n{len(self.cluster.nodes)}", cpu=cores, memory=f"{4 * cores}Gi")

    def deploy(self, name, replicas, cores, gib=0.1, request="300m", kind="ReplicaSet", **fields):
        """Its pods take the nodes in turn. Deploying it again spreads them anew."""
        self.wants[f"default/{kind}/{name}"] = (cores, gib)
        nodes = list(self.cluster.nodes)
        for number in range(replicas):
            where = {"node": nodes[number % len(nodes)], "running_since": self.now - DAY}
            self.add_pod(f"{name}-{number}", cpu=request, owner=(kind, name), **where, **fields)

    def want(self, name, cores, gib=0.1):
        self.wants[f"default/ReplicaSet/{name}"] = (cores, gib)

    def learn(self, after):
        """A sample for the history alone, which is quicker than a whole pass."""
        self.now += after
        self.history.observe(self.now, list(self.wants), *(np.array([*self.wants.values()]) * [1000, GIB]).T)

    def need(self, after=300):
        self.now += after
        used = {workload: [] for workload in self.wants}
        for name, node in self.cluster.nodes.items():
            pods = [pod.workload for pod in self.cluster.pods_on.get(self.cluster.rows.index[name], {}).values()]
            cores, wanted = node.allocatable["cpu"] / 1000, sorted(self.wants[pod][0] for pod in pods)
            shares = [(cores - sum(wanted[:first])) / (len(pods) - first) for first in range(len(pods))]
            most = max(shares, default=0) if sum(wanted) > cores else np.inf
            for pod in pods:
                used[pod].append((min(self.wants[pod][0], most) * 1000, self.wants[pod][1] * GIB))
            memory = sum(self.wants[pod][1] for pod in pods) * GIB / node.allocatable["memory"]
            self.measure(name, cpu=min(sum(wanted) / cores, 1), memory=min(memory, 1))
        if self.learns and used:
            self.history.observe(self.now, list(used), *np.array([np.mean(pods, axis=0) for pods in used.values()]).T)
            self.history.refresh()
        return self.sizing.need(Nodes.all(self.cluster))

    def run(self, seconds, step=900):
        return [self.need(step).nodes for _ in range(int(seconds // step))]


def web(**options):
    """Six nodes at 56%."""
    pool = Pool(**options)
    pool.deploy("web", 30, 0.9)
    return pool


@pytest.mark.parametrize("history", [False, True])
def test_the_first_answer_follows_the_load_and_not_the_requests(history):
    need = web(history=history).need()
    assert (need.nodes, need.by_requests, need.resource, need.node_size) == (5, 2, "cpu", (8000, 32 * GIB))


@pytest.mark.parametrize("history", [False, True])
def test_memory_counts_in_full_however_little_is_requested(history):
    pool = Pool(history=history)
    pool.deploy("cache", 30, 0.1, gib=5.5)
    assert set(pool.run(2 * HOUR, 300)) == {7}
    assert pool.need().resource == "memory"


def test_a_pools_own_threshold_is_the_one_to_stay_under():
    pool = web()
    pool.cluster.thresholds.set("cpu", np.full(len(pool.cluster.pod_count.values), 0.6))
    assert pool.need().nodes == 7


def test_without_fresh_metrics_from_most_nodes_there_is_no_answer():
    pool = web()
    pool.need()
    pool.advance(HOUR, resample=False)
    assert pool.sizing.need(Nodes.all(pool.cluster)) is None
    assert Pool(cores=()).need() is None


def test_daemon_sets_and_placeholders_alone_need_no_node():
    pool = Pool()
    pool.deploy("agent", 6, 1, kind="DaemonSet")
    pool.deploy("floor", 6, 0.001, request=None, memory=None, labels={PLACEHOLDER_LABEL: "pool"})
    need = pool.need()
    assert (need.nodes, need.by_requests) == (0, 0)


@pytest.mark.parametrize("nodes", [5, 20])
def test_daemon_sets_take_their_share_of_each_node_however_many_there_are(nodes):
    pool = Pool(cores=[8] * nodes)
    pool.deploy("web", 30, 0.9)
    pool.deploy("agent", nodes, 1.5, request="1", kind="DaemonSet")
    assert pool.need().nodes == 7


def test_with_mixed_sizes_the_smallest_nodes_must_do():
    pool = Pool(cores=[4] * 6 + [64])
    pool.deploy("web", 14, 0.9)
    assert pool.need().nodes == 5
    pool.restart()
    assert pool.sizing.need(Nodes.all(pool.cluster), (32_000, 128 * GIB)).nodes == 1


@pytest.mark.parametrize("history", [False, True])
def test_a_saturated_pool_grows_at_once_and_until_its_pods_are_served(history):
    pool = web(cores=[8] * 2, history=history)
    sizes = []
    for _ in range(3):
        for _ in range(pool.need().nodes - len(pool.cluster.nodes)):
            pool.grow()
        pool.deploy("web", 30, 0.9)
        sizes.append(len(pool.cluster.nodes))
    assert sizes[0] == 4
    assert 5 <= sizes[-1] <= 6


def test_large_pods_leave_part_of_each_node_unused():
    pool = Pool(cores=[8] * 12)
    pool.deploy("big", 12, 3.3, request="2")
    # Two of them would make a node hot. By their sum alone, 7 nodes would do.
    assert pool.need().nodes == 9


def test_a_bursty_pool_gets_more_room_than_a_steady_one_of_the_same_load_and_a_spiky_one_still_more():
    def needed(burst_steps):
        pool = Pool(cores=[32] * 8)
        for app in range(4):
            pool.deploy(f"app{app}", 16, 2, request="1")
        for step in range(48):
            for app in range(4):
                pool.want(f"app{app}", (8 if step // burst_steps % 4 == app else 0) if burst_steps else 2)
            pool.learn(300)
        return pool.need().nodes

    assert needed(0) < needed(12) < needed(1)


def test_it_rises_at_once_and_falls_slowly():
    pool = Pool(cores=[32] * 8)
    pool.deploy("web", 80, 0.5, request="1")
    low = pool.run(4 * HOUR, 300)[-1]
    pool.want("web", 2.5)
    assert (low, high := pool.need().nodes) == (2, 9)
    pool.want("web", 0.5)
    later = pool.run(22 * HOUR)
    assert set(later[:11]) == {high}
    assert set(later[13:]) == {4}
    # The same time of the next day is provided for, once.
    assert max(pool.run(6 * HOUR)) == high
    assert pool.run(3 * DAY, HOUR)[-1] == low


def test_a_small_fall_in_load_drains_less_than_a_tenth_of_the_nodes_a_day():
    pool = Pool(cores=[8] * 40)
    pool.deploy("web", 240, 0.9)
    before = pool.need().nodes
    pool.want("web", 0.75)
    assert 0.9 * before < pool.run(DAY, 2 * HOUR)[-1] < before


def test_a_short_patience_shortens_every_fall():
    pool = web(patience=5)
    pool.want("web", 1.8)
    assert pool.need(1).nodes >= 10
    pool.want("web", 0.9)
    assert 5 <= pool.run(45, 1)[-1] <= 7


@pytest.mark.parametrize("restarts", [False, True])
def test_nodes_are_there_before_the_daily_peak_even_after_a_restart(restarts):
    pool = web(history=False)
    needs = {}
    for step in range(1, 37 * 12):
        pool.want("web", 1.2 if 12 <= step / 12 % 24 < 16 else 0.24)
        pool.learn(300)
        if step == 30 * 12 and restarts:
            pool.restart()
        if step % 6 == 0:
            pool.history.refresh()
            needs[step / 12] = pool.need(0).nodes
    assert needs[11.5] <= 2 and needs[33] <= 3
    assert needs[12] == needs[35.5] == needs[36] == 7


def test_after_a_restart_the_days_peak_still_keeps_its_nodes():
    pool = web()
    for step in range(300):
        pool.want("web", 1.2 if 144 <= step < 192 else 0.8)
        pool.learn(300)
    assert pool.need().nodes == 7


def follow(pool, deploy, passes=12):
    """Give the pool the nodes that it asks for, and spread the pods over them."""
    for _ in range(passes):
        for _ in range(pool.need().nodes - len(pool.cluster.nodes)):
            pool.grow()
        pool.deploy("web", 30, 0.9)
        deploy()
    return len(pool.cluster.nodes)


@pytest.mark.parametrize(
    ("replicas", "history", "most"), [(1, True, 6), (1, False, 7), (12, True, 11), (12, False, 23)]
)
def test_pods_that_burn_whatever_they_get_buy_a_bounded_number_of_nodes(replicas, history, most):
    pool = web(history=history)

    def burn():
        pool.deploy("miner", replicas, 1000, request="100m")

    burn()
    assert follow(pool, burn) == follow(pool, burn) <= most


def test_a_daemon_set_that_burns_buys_no_node():
    pool = web()

    def burn():
        pool.deploy("agent", len(pool.cluster.nodes), 1000, request="100m", kind="DaemonSet")

    burn()
    assert follow(pool, burn) == 6


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(("priority", "buys"), [(-11, False), (-10, True)])
def test_expendable_pods_buy_no_node(history, priority, buys):
    pool = web(history=history)
    pool.deploy("batch", 12, 1.5, gib=12, request="1", priority=priority)
    need = pool.need()
    assert (need.nodes > 5, need.by_requests > 2) == (buys, buys)


@pytest.mark.parametrize("gib_an_hour", [0.5, 2])
def test_a_leak_buys_no_node_however_often_it_starts_again(gib_an_hour):
    pool, needs = web(), Counter()
    for step in range(2 * int(60 / gib_an_hour)):
        pool.want("web", 0.9, gib=1 + step * gib_an_hour / 12 % 5)
        needs[pool.need().nodes] += 1
    assert list(needs) == [5]


def test_memory_that_grows_and_then_rests_is_no_leak():
    pool = web()
    for step in range(12):
        pool.want("web", 0.9, gib=1 + step * 0.45)
        pool.need()
    assert pool.run(HOUR, 300)[-1] == 8


def test_pods_that_request_much_on_nodes_without_metrics_yet_buy_no_more():
    pool = Pool()
    pool.deploy("web", 30, 0.1)
    pool.need()
    for number in range(6, 11):
        pool.grow()
        pool.add_pod(f"job-{number}", cpu="7", node=f"n{number}", running_since=pool.now)
    assert pool.sizing.need(Nodes.all(pool.cluster)).nodes <= 6


def test_a_clock_that_is_set_back_keeps_no_peak_for_ever():
    pool = web(patience=60)
    pool.want("web", 1.5)
    high = pool.need().nodes
    pool.now -= 10 * DAY
    pool.want("web", 0.3)
    assert pool.run(HOUR, 300)[-1] == 2 < high


def test_preparing_in_steps_gives_the_same_survey_though_pods_come_and_go():
    pool = Pool(cores=[8] * 20)
    pool.deploy("web", 400, 0.2)
    pool.need()
    survey, nodes = Survey(pool.history), Nodes.all(pool.cluster)
    for step, _ in enumerate(survey.prepare(nodes)):
        pool.cluster.delete_pod(f"uid-default-web-{step}")
    assert step >= 2
    np.testing.assert_array_equal(survey.of(nodes), Survey(pool.history).of(nodes))
