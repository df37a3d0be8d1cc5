"""Plays the scheduler, the kubelets and the metrics source around the real scoring core."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Final

import numpy as np
from msgspec import structs

from loadaware.base.arrays import FloatArray, IntArray
from loadaware.base.errors import ConfigError, nearest
from loadaware.capacity.floor import Floor
from loadaware.capacity.planner import Planner
from loadaware.capacity.pools import NodePool
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Pod
from loadaware.core.cluster.usage import Usage
from loadaware.core.scoring.spec import ProfileSpec
from loadaware.sim import objects
from loadaware.sim.replay.autoscaler import Autoscaler, AutoscalerModel
from loadaware.sim.replay.descheduler import Descheduler
from loadaware.sim.replay.figures import Outcome, Stay, measure
from loadaware.sim.replay.fleet import POOL_LABEL, SLACK, Fleet
from loadaware.sim.replay.policies import Policy
from loadaware.sim.replay.relief import Relief
from loadaware.sim.replay.scenario import NO_NODE, Scenario
from loadaware.sim.scheduler import SimulatedScheduler
from loadaware.sim.world import World
from watcher.snapshot import CPU, MEMORY
from watcher.windows import Windows

_SCRAPE_SECONDS: Final = 60
_CONTROLLERS: Final = {"Deployment": "ReplicaSet", "CronJob": "Job"}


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
        autoscaler: Autoscaler = Autoscaler.none,
    ) -> None:
        """With `spread`, kube-scheduler's default preference for spreading replicas counts too.

        It does by default in a scenario with zones.
        """
        self.scenario = scenario
        self.policy = policy
        self.step = 0
        spec = profile_of(policy)
        if not (scenario.has_zones if spread is None else spread):
            # cluster-autoscaler's soft taint keeps pods off a node that it means to remove.
            kept = {"TaintToleration"} if autoscaler is Autoscaler.cluster_autoscaler else set()
            spec = replace(
                spec, stock_weights={name: weight for name, weight in spec.stock_weights.items() if name in kept}
            )
        super().__init__(replace(policy.config, profiles=[spec]), scenario.time_of(0))
        self.profile = self.placer.profiles[spec.scheduler_name]
        plugins = self.profile.plugins.values()
        self._reads_history = policy.holds_floor or any(plugin.needs_history for plugin in plugins)
        # The extender gives ties to the least loaded node.
        self._reads_load = (
            not policy.in_scheduler or policy.holds_floor or any(plugin.needs_metrics for plugin in plugins)
        )
        self._scheduler = SimulatedScheduler(self.placer, seed)
        self._relief = self._evicting()

        self.fleet = Fleet(scenario, self.cluster)
        self._rows = self.fleet.nodes().rows
        scheduler = spec.scheduler_name or DEFAULT_SCHEDULER
        self._templates = [_pod_template(scenario, row, scheduler) for row in range(len(scenario.cpu))]
        self._workloads, self._workload_of = np.unique(scenario.workload_name, return_inverse=True)
        self._autoscaler = None
        if autoscaler is not Autoscaler.none:
            self._autoscaler = AutoscalerModel(autoscaler, self.fleet, self._templates)
        self._planner = Planner(self.placer.context.history, policy.config.settings.capacity.fall_after)
        self._floors = dict.fromkeys(scenario.node_pool.tolist() if policy.holds_floor else (), Floor())

        self._windows = Windows(retention=policy.config.retention, max_gap=2 * _SCRAPE_SECONDS)
        self._windows.set_smoothing(CPU, scenario.step_seconds)
        self._last_cpu: dict[int, float] = {}

        # A stay's index is its pod's UID. Replacements, and the DaemonSet pods of added nodes, come after the
        # scenario's own pods.
        self.stays = [Stay(pod, NO_NODE, 0, 0) for pod in range(scenario.pods)]
        self._running: dict[int, Stay] = {}
        self._ending: dict[int, list[int]] = defaultdict(list)
        # Only with an autoscaler is a pod that found no node tried again.
        self._waiting: list[int] = []
        self._eviction_steps: list[int] = []
        self.unplaced = 0

    def run(self, on_step: Callable[[], None] = lambda: None) -> Outcome:
        scenario = self.scenario
        arrivals = np.searchsorted(scenario.pod_start, np.arange(scenario.steps + 1)).tolist()
        for step in range(scenario.steps):
            self.step, self.now = step, scenario.time_of(step)
            if step and (self._relief or self._reads_load):
                self._measure()
                # Nothing else reads the result in a step in which no pod comes or goes.
                if self._relief or self._autoscaler or step in self._ending or arrivals[step] < arrivals[step + 1]:
                    self._publish()
            for uid in self._ending.pop(step, ()):
                self._stop(uid)
            self._add_nodes()
            self._retry_waiting()
            if self._relief:
                self._relief.run_pass(self._usage_of, self._evict)
            for pod in sorted(range(arrivals[step], arrivals[step + 1]), key=self._is_free):
                self._arrive(pod)
            if self._autoscaler:
                self._autoscale(self._autoscaler)
            on_step()
        outcome = measure(
            self.policy.name, self.policy.title, scenario, self.stays, self.fleet.lives, self._eviction_steps
        )
        return replace(outcome, notes=tuple(self._notes()))

    def _evicting(self) -> Relief | Descheduler | None:
        settings, threshold, allowed = self.config.settings, self.policy.evict_threshold, self.policy.evictions_allowed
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

    def _running_now(self) -> IntArray:
        """The fields of the running pods' stays, each as a row."""
        return np.fromiter(chain.from_iterable(self._running.values()), np.intp).reshape(-1, len(Stay._fields)).T

    def _measure(self) -> None:
        scenario, fleet, now = self.scenario, self.fleet, self.now
        pods, nodes, starts, _ = self._running_now()
        workloads = scenario.pod_workload[pods]
        cpu, memory = (use[workloads, self.step - 1].astype(np.float64) for use in (scenario.cpu, scenario.mem))
        # Of each pod's start-up, when the last step began. The first step's pods were running already.
        left = scenario.startup_seconds[workloads] * (starts > 0) - (self.step - 1 - starts) * scenario.step_seconds
        cpu += np.maximum(scenario.startup_cpu[workloads] - cpu, 0) * np.clip(left / scenario.step_seconds, 0, 1)

        ready = list(fleet.ready)
        likes = [fleet.lives[node].like for node in ready]
        # No machine reports more than all of itself.
        cpu_share = np.minimum(np.bincount(nodes, cpu, len(fleet.lives))[ready] / scenario.node_cpu[likes], 1)
        memory_share = np.minimum(np.bincount(nodes, memory, len(fleet.lives))[ready] / scenario.node_mem[likes], 1)
        last_cpu = np.array([self._last_cpu.get(node, 0.0) for node in ready])
        self._windows.set_names(fleet.ready.values())
        for ago in range(scenario.step_seconds - _SCRAPE_SECONDS, -1, -_SCRAPE_SECONDS):
            # CPU is a rate over one step, so it ramps from the last step's level to this one's.
            rate = cpu_share + (last_cpu - cpu_share) * (ago / scenario.step_seconds)
            self._windows.append(now - ago, {CPU: rate, MEMORY: memory_share})
        self._last_cpu = dict(zip(ready, cpu_share.tolist(), strict=True))

        if self._reads_history:
            self._learn(self._workload_of[workloads], cpu * 1000, memory)
            seen_starting = (starts > 0) | (scenario.startup_seconds[workloads] == 0)
            self._learn_startups(workloads[seen_starting & (left >= 0) & (left < scenario.step_seconds)])

    def _publish(self) -> None:
        if self._reads_history:
            self.placer.context.history.refresh()
        self.cluster.set_load(self._windows.snapshot(self.now))

    def _learn(self, workloads: IntArray, millicores: FloatArray, memory: FloatArray) -> None:
        """Feed the history with what each pod used in the step that has just ended."""
        running, which, pods = np.unique(workloads, return_inverse=True, return_counts=True)
        means = (np.bincount(which, use) / pods for use in (millicores, memory))
        self.placer.context.history.observe(self.now, self._workloads[running].tolist(), *means)

    def _learn_startups(self, workloads: IntArray) -> None:
        """Pods of these have just ended theirs. Where a scenario gives none, its pods are seen to start quietly."""
        scenario, history = self.scenario, self.placer.context.history
        for row in np.unique(workloads).tolist():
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

    def _arrive(self, pod: int) -> None:
        scenario, fleet = self.scenario, self.fleet
        recorded = int(scenario.pod_node[pod])
        if not scenario.workload_pinned[scenario.pod_workload[pod]]:
            self._start(pod, None if self._is_free(pod) else recorded)
            return
        # Where its node was removed, the pod is not missed.
        self.stays[pod] = Stay(pod, recorded, self.step, self.step)
        for node in fleet.ready if self._autoscaler else [recorded]:
            if fleet.lives[node].like == recorded:
                self._start(pod if node == recorded else self._new_uid(pod), node)

    def _new_uid(self, pod: int) -> int:
        self.stays.append(Stay(pod, NO_NODE, 0, 0))
        return len(self.stays) - 1

    def _start(self, uid: int, node: int | None = None) -> None:
        """On `node` if it fits there, or else where the scheduler puts it."""
        scenario, fleet, pod = self.scenario, self.fleet, self.stays[uid].pod
        template = self._templates[scenario.pod_workload[pod]]
        pending = structs.replace(template, uid=str(uid), name=f"{template.name}-{uid}", created_at=self.now)
        self.cluster.set_pod(pending)
        name = None if node is None else fleet.ready[node]
        if name is None or not len(self._scheduler.feasible(pending, self.cluster.rows.find([name]))):
            own, pinned = self.policy.in_scheduler, pending.of_daemon_set
            name = None if pinned else self._scheduler.schedule(pending, self.profile, self._rows, as_own_plugins=own)

        stay = Stay(pod, NO_NODE if name is None else fleet.number_of[name], self.step, int(scenario.pod_end[pod]))
        self.stays[uid] = stay
        if name is not None:
            self._running[uid] = stay
            self._ending[stay.end].append(uid)
            self.run_on(pending, name)
            return
        self.cluster.delete_pod(pending.uid)
        if self._autoscaler and not pending.of_daemon_set:
            self._waiting.append(uid)
        else:
            self.unplaced += 1

    def _stop(self, uid: int) -> None:
        self.cluster.delete_pod(str(uid))
        del self._running[uid]

    def _interrupt(self, victim: Pod) -> int:
        """Stop the pod before its time, and return which of the scenario's it is."""
        uid = int(victim.uid)
        stay = self.stays[uid]
        self._stop(uid)
        self._ending[stay.end].remove(uid)
        self.stays[uid] = stay._replace(end=self.step)
        return stay.pod

    def _evict(self, victim: Pod) -> None:
        self._eviction_steps.append(self.step)
        self._start(self._new_uid(self._interrupt(victim)))

    def _retry_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for uid in waiting:
            if self.stays[uid].end > self.step:
                self._start(uid)

    def _add_nodes(self) -> None:
        if nodes := self.fleet.arrivals(self.step):
            self._rows = self.fleet.nodes().rows
        for node in nodes:
            for pod in self.fleet.pinned_pods(self.fleet.lives[node].like, self.step):
                if self.scenario.pod_start[pod] < self.step:
                    self._start(self._new_uid(pod), node)

    def _remove_nodes(self, nodes: list[int]) -> None:
        drained = []
        for node in nodes:
            for victim in list(self.cluster.pods_on_node(self.fleet.ready[node])):
                pod = self._interrupt(victim)
                drained += [pod] * (not victim.of_daemon_set)
            self.fleet.remove(node, self.step)
        self._rows = self.fleet.nodes().rows
        for pod in drained:
            self._start(self._new_uid(pod))

    def _autoscale(self, autoscaler: AutoscalerModel) -> None:
        for pool, floor in self._floors.items():
            sized = NodePool(pool, self.fleet.nodes(pool), maximum=autoscaler.most_nodes)
            self._floors[pool] = self._planner.plan(sized, floor).floor
        floors = {pool: floor.nodes for pool, floor in self._floors.items()}
        autoscaler.run_pass(self.step, self._waiting_pods(), floors, self._remove_nodes)

    def _waiting_pods(self) -> list[Pod]:
        return [self._templates[self.scenario.pod_workload[self.stays[uid].pod]] for uid in self._waiting]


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
        nodeSelector={POOL_LABEL: pool} if (pool := str(scenario.workload_pool[row])) else None,
    )
    return structs.replace(objects.as_pod(manifest), workload=workload, history_key=workload)


def _quantities(cores: float, size: float) -> dict[str, str]:
    amounts = ((CPU, math.ceil(cores * 1000 - SLACK), "m"), (MEMORY, math.ceil(size), ""))
    return {resource: f"{amount}{unit}" for resource, amount, unit in amounts if amount}
