"""A memory-bound cluster in which some workloads leak. `replay_eviction` runs it.

A scenario file has one course of use for each workload, while a leak starts anew with each pod. So this is a small
simulation of its own, around the same placer and the same eviction passes as replay.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from loadaware.core.cluster.usage import Usage
from loadaware.sim import objects
from loadaware.sim.objects import GIB
from loadaware.sim.replay.relief import Relief
from loadaware.sim.world import World
from watcher.snapshot import CPU, MEMORY
from watcher.windows import Windows

NODES, CORES, ALLOCATABLE, CAPACITY = 20, 16, 56 * GIB, 64 * GIB
WORKLOADS, REPLICAS, LEAKING = 40, 6, 3
# Of all allocatable memory, what the pods use before anything has leaked.
FILL = 0.65
STEP, STEPS = 120, 720
MILLICORES = 200


@dataclass(frozen=True)
class Workload:
    name: str
    memory: float
    request: float
    # Bytes a second.
    leak: float


def draw_workloads(random):
    """Half of the steady workloads keep to their requests, and half use up to twice as much."""
    sizes = random.lognormal(0, 0.6, WORKLOADS)
    sizes *= FILL * NODES * ALLOCATABLE / (REPLICAS * sizes.sum())
    for n, size in enumerate(sizes):
        request = size * (random.uniform(1.1, 1.3) if n % 2 else random.uniform(0.5, 0.9))
        yield Workload(f"app-{n}", size, request, random.uniform(0.5, 3) * GIB / 3600 if n < LEAKING else 0)


class LeakingCluster(World):
    def __init__(self, config, seed, threshold):
        """With a `threshold` of None, nothing is evicted."""
        super().__init__(config, 1_800_000_000.0)
        self.counts = Counter()
        self._random = np.random.default_rng(seed)
        self._relief = threshold and Relief(self.placer, config.settings, threshold)
        self._names = [f"node-{n}" for n in range(NODES)]
        self._windows = Windows(self._names, retention=config.retention, max_gap=2 * STEP)
        # By UID.
        self._workloads, self._usage = {}, {}
        for name in self._names:
            manifest = objects.node(name, CORES, ALLOCATABLE)
            manifest["status"]["capacity"]["memory"] = str(CAPACITY)
            self.set_node(manifest)
        for workload in list(draw_workloads(self._random)) * REPLICAS:
            self._start(workload)

    def run(self):
        ran_out = set()
        for _ in range(STEPS):
            self.now += STEP
            for name, used in zip(self._names, self._measure(), strict=True):
                if used > ALLOCATABLE:
                    ran_out.add(name)
                    self._kill_on(name)
            if self._relief:
                self._relief.run_pass(lambda pod: self._usage.get(pod.uid), self._evict)
        return dict(self.counts, nodes_out_of_memory=len(ran_out))

    def _measure(self):
        pods, by_workload = list(self.cluster.pods.values()), {}
        memory, cpu = dict.fromkeys(self._names, 0.0), dict.fromkeys(self._names, 0.0)
        for pod, noise in zip(pods, self._random.normal(1, 0.01, len(pods)), strict=True):
            workload = self._workloads[pod.uid]
            size = workload.memory * noise + workload.leak * (self.now - pod.started_at)
            self._usage[pod.uid] = Usage(MILLICORES, size)
            by_workload.setdefault(pod.workload, []).append(size)
            memory[pod.node_name] += size
            cpu[pod.node_name] += MILLICORES / 1000 / CORES
        history, means = self.placer.context.history, np.array([np.mean(sizes) for sizes in by_workload.values()])
        history.observe(self.now, list(by_workload), np.full(len(means), MILLICORES), means)
        history.refresh()
        self._windows.append(self.now, {CPU: [*cpu.values()], MEMORY: np.array([*memory.values()]) / CAPACITY})
        self.cluster.set_load(self._windows.snapshot(self.now))
        return memory.values()

    def _above_request(self, pod):
        return self._usage.get(pod.uid, Usage(0, 0)).memory - self._workloads[pod.uid].request

    def _kill_on(self, node):
        """As the kubelet does among pods of one priority."""
        self.counts["kills"] += 1
        self._restart(max(self.cluster.pods_on[self.cluster.rows.index[node]].values(), key=self._above_request))

    def _evict(self, pod):
        if self._above_request(pod) <= 0:
            self.counts["within_request"] += 1
        else:
            self.counts["leaking" if self._workloads[pod.uid].leak else "steady"] += 1
        self._restart(pod)

    def _restart(self, pod):
        self.cluster.delete_pod(pod.uid)
        self._start(self._workloads[pod.uid])

    def _start(self, workload):
        uid = str(len(self._workloads))
        owner = {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {"name": workload.name, "uid": workload.name},
        }
        manifest = objects.pod(f"{workload.name}-{uid}", f"{MILLICORES}m", int(workload.request), owner=owner)
        pod = structs.replace(objects.as_pod(manifest), uid=uid, created_at=self.now)
        self._workloads[uid] = workload
        self.cluster.set_pod(pod)
        self.run_on(pod, self.placer.pick(pod, self.placer.profile_named(None)).node)
