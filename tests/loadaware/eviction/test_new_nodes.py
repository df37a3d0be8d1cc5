"""A pool that has outgrown its nodes gets more, and the load has to reach them. All settings are the defaults."""

from collections import Counter, deque

import numpy as np
import pytest

from loadaware.core.cluster.hot import DEFAULT_THRESHOLDS
from loadaware.core.cluster.mirror import Mirror
from loadaware.core.cluster.usage import Usage
from loadaware.core.nodescore.objects import NodeScoreObject, spec_with
from loadaware.core.nodescore.status import Pools
from tests.support.eviction import GIB, HotWorld
from tests.support.objects import RESERVED
from watcher.windows import Windows

POLL = 15
CAPACITY = 8
SIZE = {"cpu": f"{CAPACITY / RESERVED['cpu']:.3f}", "memory": "32Gi"}


class GrowingPool(HotWorld):
    """30 pods that share their nodes' cores as the kernel would. A replacement is ready one poll after it is placed."""

    def __init__(self, nodes, smoothing, workloads=1):
        super().__init__()
        self.wants, self.evicted, self.most_at_once = 0.9, 0, 0
        self._names = [f"n{n}" for n in range(12)]
        self._windows = Windows(self._names)
        self._windows.set_smoothing("cpu", smoothing)
        # What each node and each pod got at the last polls. Sources give the mean.
        self._by_node, self._by_pod = deque(maxlen=smoothing // POLL or 1), deque(maxlen=300 // POLL)
        self._starting = []
        self._pools = Pools(self.placer, Mirror(NodeScoreObject))
        self._pools.objects.set(NodeScoreObject(spec=spec_with(DEFAULT_THRESHOLDS)))
        self.grow_to(nodes, age=86400)
        for n in range(30):
            self.run(f"p{n}", f"n{n % nodes}", 0, app=f"web-{n // (30 // workloads)}", requests="300m")

    def grow_to(self, count, age=0):
        for name in self._names[len(self.cluster.nodes) : count]:
            self.join(name, age=age, **SIZE)

    def spread(self):
        counts = Counter(pod.node_name for pod in self.cluster.pods.values())
        return sorted((counts[name] for name in self.cluster.nodes), reverse=True)

    def pools(self):
        self._pools.refresh(300)
        return self._pools.current.values()

    def wait(self, seconds):
        for _ in range(seconds // POLL):
            self.now += POLL
            self._sample()
            while self._starting:
                self.start(*self._starting.pop())
            for victim in self.evict():
                self.evicted += 1
                self._starting.append((successor := self.successor(victim), self.place(successor)))
            self.most_at_once = max(self.most_at_once, len(self._starting))

    def _sample(self):
        pods = [pod for pod in self.cluster.pods.values() if pod.node_name]
        counts = Counter(pod.node_name for pod in pods)
        self._by_pod.append({pod.uid: min(self.wants, CAPACITY / counts[pod.node_name]) for pod in pods})
        self._by_node.append([min(counts[name] * self.wants / CAPACITY, 1) for name in self._names])
        for pod in pods:
            self.usage[pod.uid] = Usage(1000 * np.mean([poll.get(pod.uid, 0) for poll in self._by_pod]), GIB / 16)
        self._windows.append(self.now, {"cpu": np.mean(self._by_node, axis=0), "memory": np.full(12, 0.1)})
        self.cluster.set_load(self._windows.snapshot(self.now))


@pytest.mark.parametrize(("smoothing", "delay", "workloads"), [(0, 15, 1), (0, 15, 10), (300, 240, 1), (300, 600, 10)])
@pytest.mark.parametrize(("nodes", "expected"), [(10, [3] * 10), (8, [4] * 6 + [3] * 2)])
def test_doubled_load_is_spread_within_five_minutes_of_the_new_nodes(nodes, expected, smoothing, delay, workloads):
    pool = GrowingPool(6, smoothing, workloads)
    pool.wait(300)
    pool.wants = 1.8
    pool.wait(delay)
    assert pool.evicted == 0
    pool.grow_to(nodes)
    pool.wait(300)
    assert pool.spread() == expected
    pool.wait(360)
    assert (pool.evicted, pool.spread()) == (3 * (nodes - 6), expected)
    assert pool.most_at_once <= max(3, workloads)


def test_two_nodes_that_are_asked_for_171_percent_shed_all_that_their_hourly_cap_allows():
    pool = GrowingPool(2, 300)
    pool.wait(600)
    pool.grow_to(5)
    pool.wait(300)
    assert pool.spread() == [9, 9, 4, 4, 4]


def test_a_spike_is_waited_out_in_a_pool_that_has_not_grown():
    pool = GrowingPool(6, 0)
    pool.grow_to(12, age=86400)
    pool.wait(60)
    pool.wants = 1.8
    pool.wait(285)
    assert pool.evicted == 0
    pool.wait(300)
    assert max(pool.spread()) == 3


@pytest.mark.parametrize(("past", "cores"), [([], 1.15), ([0.15] * 30, 1.5)], ids=["guessed", "from history"])
def test_a_pod_from_a_saturated_node_is_given_room_for_what_it_wants(past, cores):
    world = HotWorld(hot=1.0, b=0.1, c=0.1)
    for n in range(10):
        world.run(f"web-{n}", "hot", 0.1, app="web")
    world.remember("web", past)
    assert [move.usage.cpu for move in world.plan().moves] == pytest.approx([cores * 1000] * 2, rel=0.03)


def test_a_pod_that_burns_whatever_it_gets_does_not_drive_out_all_its_neighbours():
    world = HotWorld(hot=1.0, b=0.1, c=0.1)
    world.run("burner", "hot", 0.58, owner=None)
    for n in range(6):
        world.run(f"p{n}", "hot", 0.07)
    evicted = 0
    for _ in range(30):
        for victim in world.evict():
            world.start(world.successor(victim), "b")
            evicted += 1
        world.advance(60)
    assert evicted == 2
