"""Plays the scheduler, the kubelets and the metrics source around the real scoring core."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Final

import numpy as np
from msgspec import structs

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.base.errors import ConfigError, nearest
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Pod
from loadaware.core.cluster.usage import Usage
from loadaware.core.scoring.spec import ProfileSpec
from loadaware.sim import objects
from loadaware.sim.replay.descheduler import Descheduler
from loadaware.sim.replay.figures import Outcome, Stay, measure
from loadaware.sim.replay.policies import Policy
from loadaware.sim.replay.relief import Relief
from loadaware.sim.replay.scenario import NO_NODE, Scenario
from loadaware.sim.scheduler import SimulatedScheduler
from loadaware.sim.world import World
from watcher.snapshot import CPU, MEMORY
from watcher.windows import Windows

_SCRAPE_SECONDS: Final = 60
_POOL: Final = "loadaware.io/pool"
_CONTROLLERS: Final = {"Deployment": "ReplicaSet", "CronJob": "Job"}
# 1.49 cores are 1490.0000000002 millicores.
_SLACK: Final = 1e-6


def profile_of(policy: Policy) -> ProfileSpec:
    specs = {spec.name: spec for spec in policy.config.profiles}
    name = policy.profile or next(iter(specs), "")
    if name not in specs:
        raise ConfigError(f"the configuration has no profile {name}".rstrip() + nearest(name, specs))
    return specs[name]


class Simulation(World):
    """Only `_measure` and `_usage_of` read the scenario's usage, and only that of steps that have ended."""

    def __init__(
        self,
        scenario: Scenario,
        policy: Policy,
        *,
        seed: int = 0,
        spread: bool | None = None,
        most_candidates: int | None = None,
    ) -> None:
        """With `spread`, kube-scheduler's default preference for spreading replicas counts too.

        It does by default in a scenario with zones.
        """
        self.scenario = scenario
        self.policy = policy
        self.step = 0
        spec = profile_of(policy)
        spec = spec if (scenario.has_zones if spread is None else spread) else replace(spec, stock_weights={})
        super().__init__(replace(policy.config, profiles=[spec]), scenario.time_of(0))
        self.profile = self.placer.profiles[spec.scheduler_name]
        plugins = self.profile.plugins.values()
        self._reads_history = any(plugin.needs_history for plugin in plugins)
        # The extender gives ties to the least loaded node.
        self._reads_load = not policy.in_scheduler or any(plugin.needs_metrics for plugin in plugins)
        self._scheduler = SimulatedScheduler(self.placer, seed, most_candidates=most_candidates)
        self._relief = self._evicting()

        self._names: list[str] = scenario.node_name.tolist()
        for index in range(scenario.nodes):
            self.set_node(_node_manifest(scenario, index))
        self._rows = self.cluster.rows.find(self._names)
        self._index_of = {name: index for index, name in enumerate(self._names)}
        scheduler = spec.scheduler_name or DEFAULT_SCHEDULER
        self._templates = [_pod_template(scenario, row, scheduler) for row in range(len(scenario.cpu))]
        self._workloads, self._workload_of = np.unique(scenario.workload_name, return_inverse=True)

        self._windows = Windows(self._names, retention=policy.config.retention, max_gap=2 * _SCRAPE_SECONDS)
        self._windows.set_smoothing(CPU, scenario.step_seconds)
        self._last_cpu = np.zeros(scenario.nodes)

        # A stay's index is its pod's UID. Replacements for evicted pods come after the scenario's own pods.
        self.stays: list[Stay] = []
        self._ending: dict[int, list[int]] = defaultdict(list)
        self.unplaced = 0
        # By pod: where it runs now.
        self.node_of = np.full(scenario.pods, NO_NODE)
        # When each pod's start-up ends.
        self._started_by = np.zeros(scenario.pods)

    def run(self, on_step: Callable[[], None] = lambda: None) -> Outcome:
        scenario = self.scenario
        self.stays = [Stay(pod, NO_NODE, 0, 0) for pod in range(scenario.pods)]
        arrivals = np.searchsorted(scenario.pod_start, np.arange(scenario.steps + 1)).tolist()
        for step in range(scenario.steps):
            self.step, self.now = step, scenario.time_of(step)
            if step and (self._relief or self._reads_load):
                self._measure()
                # Nothing reads the result in a step in which no pod comes or goes.
                if self._relief or step in self._ending or arrivals[step] < arrivals[step + 1]:
                    self._publish()
            for uid in self._ending.pop(step, ()):
                self._stop(uid)
            if self._relief:
                self._relief.run_pass(self._usage_of, self._replace)
            for pod in sorted(range(arrivals[step], arrivals[step + 1]), key=self._is_free):
                self._start(pod, pod)
            on_step()
        return measure(self.policy.name, self.policy.title, scenario, self.stays, tuple(self._notes()))

    def _evicting(self) -> Relief | Descheduler | None:
        settings, threshold, allowed = (
            self.policy.config.settings,
            self.policy.evict_threshold,
            self.policy.evictions_allowed,
        )
        if threshold is None:
            return None
        if allowed is None:
            return Relief(self.placer, settings, threshold)
        return Descheduler(self.placer, threshold, settings.evict_after, [*map(self.scenario.time_of, allowed)])

    def _notes(self) -> Iterator[str]:
        for name, count in self.profile.failures.items():
            yield f"{self.policy.title}: the plugin {name} failed {count:,} times, and was left out each time."
        if isinstance(self._relief, Relief) and self._relief.results:
            results = ", ".join(f"{count:,} {kind}" for kind, count in self._relief.results.most_common())
            yield f"After evictions, the warm-up's included: {results}."

    def _measure(self) -> None:
        scenario, now = self.scenario, self.now
        running = np.flatnonzero(self.node_of != NO_NODE)
        nodes, workloads = self.node_of[running], scenario.pod_workload[running]
        cpu, memory = (use[workloads, self.step - 1].astype(np.float64) for use in (scenario.cpu, scenario.mem))
        left = self._started_by[running] - (now - scenario.step_seconds)
        cpu += np.maximum(scenario.startup_cpu[workloads] - cpu, 0) * np.clip(left / scenario.step_seconds, 0, 1)

        # No machine reports more than all of itself.
        cpu_share = np.minimum(np.bincount(nodes, cpu, scenario.nodes) / scenario.node_cpu, 1)
        memory_share = np.minimum(np.bincount(nodes, memory, scenario.nodes) / scenario.node_mem, 1)
        for ago in range(scenario.step_seconds - _SCRAPE_SECONDS, -1, -_SCRAPE_SECONDS):
            # CPU is a rate over one step, so it ramps from the last step's level to this one's.
            rate = cpu_share + (self._last_cpu - cpu_share) * (ago / scenario.step_seconds)
            self._windows.append(now - ago, {CPU: rate, MEMORY: memory_share})
        self._last_cpu = cpu_share

        if self._reads_history:
            self._learn(self._workload_of[workloads], cpu * 1000, memory)
            self._learn_startups(running[(left >= 0) & (left < scenario.step_seconds)])

    def _publish(self) -> None:
        if self._reads_history:
            self.placer.context.history.refresh()
        self.cluster.set_load(self._windows.snapshot(self.now))

    def _learn(self, workloads: IntArray, millicores: FloatArray, memory: FloatArray) -> None:
        """Feed the history with what each pod used in the step that has just ended."""
        running, which, pods = np.unique(workloads, return_inverse=True, return_counts=True)
        means = (np.bincount(which, use) / pods for use in (millicores, memory))
        self.placer.context.history.observe(self.now, self._workloads[running].tolist(), *means)

    def _learn_startups(self, pods: IntArray) -> None:
        """Those of these pods have just ended. Where a scenario gives none, its pods are seen to start quietly."""
        scenario, history = self.scenario, self.placer.context.history
        rows = scenario.pod_workload[pods]
        # The first step's pods were running already.
        for row in np.unique(rows[(scenario.pod_start[pods] > 0) | (scenario.startup_seconds[rows] == 0)]).tolist():
            cores, seconds = float(scenario.startup_cpu[row]), float(scenario.startup_seconds[row])
            history.observe_startup(self.now, str(scenario.workload_name[row]), cores * 1000 * (seconds > 0), seconds)

    def _usage_of(self, pod: Pod) -> Usage | None:
        scenario, stay = self.scenario, self.stays[int(pod.uid)]
        if stay.start == self.step:
            return None
        # A pod that has left shows its last sample.
        at = scenario.pod_workload[stay.pod], min(self.step, stay.end) - 1
        return Usage(float(scenario.cpu[at]) * 1000, float(scenario.mem[at]))

    def _is_free(self, pod: int) -> bool:
        """A recording begins with its pods where they were, as it would if the policy were switched on then."""
        scenario = self.scenario
        fixed = scenario.pod_start[pod] == 0 or scenario.workload_pinned[scenario.pod_workload[pod]]
        return bool(not fixed or scenario.pod_node[pod] == NO_NODE)

    def _start(self, uid: int, pod: int) -> None:
        scenario, now = self.scenario, self.now
        template = self._templates[scenario.pod_workload[pod]]
        pending = structs.replace(template, uid=str(uid), name=f"{template.name}-{uid}", created_at=now)
        self.cluster.set_pod(pending)
        node, pinned = int(scenario.pod_node[pod]), scenario.workload_pinned[scenario.pod_workload[pod]]
        if uid != pod or self._is_free(pod) or not len(self._scheduler.feasible(pending, self._rows[[node]])):
            own = self.policy.in_scheduler
            name = None if pinned else self._scheduler.schedule(pending, self.profile, self._rows, as_own_plugins=own)
            node = NO_NODE if name is None else self._index_of[name]

        self.stays[uid] = Stay(pod, node, self.step, int(scenario.pod_end[pod]))
        self.node_of[pod] = node
        if node == NO_NODE:
            self.unplaced += 1
            self.cluster.delete_pod(pending.uid)
            return
        self._ending[self.stays[uid].end].append(uid)
        self._started_by[pod] = now + (scenario.startup_seconds[scenario.pod_workload[pod]] if self.step else 0)
        self.run_on(pending, self._names[node])

    def _stop(self, uid: int) -> None:
        self.cluster.delete_pod(str(uid))
        self.node_of[self.stays[uid].pod] = NO_NODE

    def _replace(self, victim: Pod) -> None:
        uid = int(victim.uid)
        stay = self.stays[uid]
        self._stop(uid)
        self._ending[stay.end].remove(uid)
        self.stays[uid] = stay._replace(end=self.step)
        self.stays.append(stay)
        self._start(len(self.stays) - 1, stay.pod)


def _node_manifest(scenario: Scenario, index: int) -> objects.Manifest:
    cpu, memory = f"{math.floor(scenario.node_cpu[index] * 1000 + _SLACK)}m", math.floor(scenario.node_mem[index])
    places = ((objects.ZONE, scenario.node_zone[index]), (_POOL, scenario.node_pool[index]))
    labels = {key: str(value) for key, value in places if value}
    return objects.node(str(scenario.node_name[index]), cpu, memory, pods=scenario.node_pods[index], labels=labels)


def _pod_template(scenario: Scenario, row: int, scheduler: str) -> Pod:
    workload = str(scenario.workload_name[row])
    namespace, kind, name = workload.split("/")
    controller = "DaemonSet" if scenario.workload_pinned[row] else _CONTROLLERS.get(kind, kind)
    owner = {"apiVersion": "", "kind": controller, "metadata": {"name": name, "uid": workload}}
    limits = _quantities(scenario.cpu_limit[row], scenario.mem_limit[row])
    # An absent request would be filled from the limit, so 0 is written out.
    requests = dict.fromkeys(limits, "0") | _quantities(scenario.cpu_request[row], scenario.mem_request[row])
    manifest = objects.pod(
        name,
        requests.get(CPU),
        requests.get(MEMORY),
        limits=limits,
        namespace=namespace,
        scheduler=scheduler,
        labels={"app": name},
        owner=None if controller == "Pod" else owner,
        nodeSelector={_POOL: pool} if (pool := str(scenario.workload_pool[row])) else None,
    )
    return structs.replace(objects.as_pod(manifest), workload=workload, history_key=workload)


def _quantities(cores: float, size: float) -> dict[str, str]:
    amounts = ((CPU, math.ceil(cores * 1000 - _SLACK), "m"), (MEMORY, math.ceil(size), ""))
    return {resource: f"{amount}{unit}" for resource, amount, unit in amounts if amount}
