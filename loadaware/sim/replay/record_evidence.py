"""What advice on requests must know besides use: autoscalers of pods, LimitRanges, kills, throttling, missed peaks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from loadaware.sim.replay.record_source import Source, labels_of
from loadaware.sim.replay.record_specs import Specs
from loadaware.sim.replay.scenario import Doubt, Resources
from loadaware.usage.queries import CPU_SECONDS, WORKING_SET

_CONTAINER: Final = ("namespace", "pod", "container")
_BY_CONTAINER: Final = f"by ({', '.join(_CONTAINER)})"
# An allow-list may keep any one of these. Only the first names the target.
_HPA_SERIES: Final = (
    "info",
    "spec_max_replicas",
    "spec_min_replicas",
    "status_current_replicas",
    "status_desired_replicas",
    "spec_target_metric",
)
# Before and since kube-state-metrics 2.9, which exports them only as custom resources.
_VPA_PREFIXES: Final = ("kube_verticalpodautoscaler", "kube_customresource_verticalpodautoscaler")
_VPA_SERIES: Final = (
    "spec_updatepolicy_updatemode",
    *(f"status_recommendation_containerrecommendations_{bound}" for bound in ("target", "target_cpu", "lowerbound")),
)
# An autoscaler that names one of these reaches only that object's own pods.
_PLAIN_KINDS: Final = ("deployment", "statefulset", "daemonset", "replicaset", "replicationcontroller")
_NEVER_SCALED: Final = ("DaemonSet", "Node")
# The share of its CPU periods. Nearly every container with a limit is throttled now and then, far below this.
_THROTTLED: Final = 0.05
# One change may be by hand.
_RESCALINGS: Final = 2

# A workload, and one of its containers.
Container = tuple[str, str]
# A namespace, a kind in lower case, and a name.
Object = tuple[str, ...]


class Evidence:
    def __init__(self) -> None:
        self.has_limits = False
        self.oom_kills = Counter[Container]()
        self._doubts = defaultdict[Container, set[Doubt]](set)
        # The kernel's high-water mark of memory, and the most that a scrape saw. Both include the page cache.
        self._high_water, self._most_seen = (defaultdict[Container, float](float) for _ in range(2))
        # What each autoscaler of pods acts on; kind and name are "" if the series do not say.
        self._targets: dict[Object, Object] = {}
        self._on_utilization: set[Object] = set()
        self._owners = defaultdict[Object, set[Object]](set)
        self._rescalings = Counter[Object]()
        # By namespace, type, resource and constraint.
        self._ranges: dict[tuple[str, ...], float] = {}

    @property
    def has_autoscalers(self) -> bool:
        return bool(self._targets)

    async def read(self, source: Source, end: int, seconds: int, workload_of: Mapping[tuple[str, str], str]) -> None:
        """`workload_of` is by a pod's namespace and name."""
        self.has_limits = self.has_limits or await source.has("kube_pod_container_resource_limits", end, seconds)
        await self._read_containers(source, end, seconds, workload_of)
        await self._read_autoscalers(source, end, f"[{seconds}s]")
        ranges = f'last_over_time(kube_limitrange{{resource=~"cpu|memory"}}[{seconds}s])'
        # Several LimitRanges all apply, so the tightest counts.
        for series in await source.ask(ranges, end):
            key, amount = labels_of(series, "namespace", "type", "resource", "constraint"), series.values.item(0)
            self._ranges[key] = (max if key[3] == "min" else min)(amount, self._ranges.get(key, amount))

    def doubts(self, container: Container) -> set[Doubt]:
        return self._doubts.get(container, set())

    def unseen_memory(self, container: Container) -> float:
        """How far its memory rose between scrapes, beyond the highest that one saw."""
        return max(self._high_water.get(container, 0) - self._most_seen.get(container, math.inf), 0)

    def autoscaled(self, specs: Specs, workloads: Iterable[str]) -> dict[str, set[str]]:
        """The workloads that an autoscaler may reach, each with the resources whose utilisation one follows."""
        # By namespace and name, then by kind: the workloads that an object is, or owns through any chain.
        owned = defaultdict[Object, dict[str, set[str]]](lambda: defaultdict(set))
        in_namespace = defaultdict[str, list[str]](list)
        for workload in workloads:
            namespace, kind, name = workload.split("/")
            in_namespace[namespace].append(workload)
            chain = [(namespace, *owner) for owner in ((kind.lower(), name), *specs.controllers.get(workload, ()))]
            for link in chain:
                owned[namespace, link[2]][link[1]].add(workload)
                chain += self._owners.get(link, set()) - set(chain)

        reached: dict[str, set[str]] = {}
        rescaled = {target: target for target, count in self._rescalings.items() if count >= _RESCALINGS}
        for scaler, (namespace, kind, name) in (rescaled | self._targets).items():
            by_kind = owned.get((namespace, name), {})
            found = set[str]().union(*by_kind.values())
            followed = {resource for resource in ("cpu", "memory") if (*scaler, resource) in self._on_utilization}
            for workload in found:
                reached.setdefault(workload, set()).update(followed)
            if kind not in by_kind:
                # An operator's resource may own anything here. A plain one's pods at least begin with its name.
                prefix = name if kind in _PLAIN_KINDS else ""
                for workload in in_namespace[namespace] if namespace else workloads:
                    _, own_kind, own_name = workload.split("/")
                    if own_kind not in _NEVER_SCALED and own_name.startswith(prefix):
                        reached.setdefault(workload, set())
        return reached

    def bounds(self, namespace: str, resource: str, containers: Sequence[Resources]) -> list[tuple[float, float]]:
        """For each container of a pod: the least request and the most limit that LimitRanges allow, or 0 for any.

        A bound on the whole pod is shared out, so that it holds whatever each container gets.
        """
        index = resource == "memory"
        requests, limits = ([container[index + offset] for container in containers] for offset in (0, 2))

        def least(kind: str, limit: float) -> float:
            ratio = self._ranges.get((namespace, kind, resource, "maxlimitrequestratio")) or math.inf
            return max(self._ranges.get((namespace, kind, resource, "min"), 0), limit / ratio)

        most, pod_most = (
            self._ranges.get((namespace, kind, resource, "max"), math.inf) for kind in ("container", "pod")
        )
        found = []
        for request, limit in zip(requests, limits, strict=True):
            share = request / sum(requests) if any(requests) else 1 / len(requests)
            ceiling = min(most, limit + max(pod_most - sum(limits), 0) / len(limits))
            floor = max(least("container", limit), share * least("pod", sum(limits)))
            found.append((floor, ceiling if ceiling < math.inf else 0))
        return found

    async def _read_containers(
        self, source: Source, end: int, seconds: int, workload_of: Mapping[tuple[str, str], str]
    ) -> None:
        span = f"[{seconds}s]"

        async def by_container(query: str) -> list[tuple[Container, float]]:
            named = ((labels_of(series, *_CONTAINER), series.values.item(0)) for series in await source.ask(query, end))
            return [((workload_of[key[0], key[1]], key[2]), value) for key, value in named if key[:2] in workload_of]

        def status(function: str, *names: str) -> str:
            """A sidecar is an init container."""
            kinds = ("container", "init_container")
            selectors = (f"kube_pod_{kind}_status_{name}" for kind in kinds for name in names)
            return (
                f"({' or '.join(f'max {_BY_CONTAINER} ({function}({selector}{span})) > 0' for selector in selectors)})"
            )

        def reason(pattern: str) -> str:
            matcher = f'{{reason=~"(?i){pattern}"}}'
            return status("max_over_time", f"last_terminated_reason{matcher}", f"terminated_reason{matcher}")

        def cadvisor(function: str, name: str) -> str:
            return f'{function}({name}{{container!="",container!="POD"}}{span})'

        restarts, killed = status("changes", "restarts_total"), reason("oomkilled")
        # The reason stays until the container next ends. The kernel also counts kills of child processes.
        for container, count in await by_container(f"{restarts} and {killed}"):
            self.oom_kills[container] += int(count)
        events = f"max {_BY_CONTAINER} ({cadvisor('max_over_time', 'container_oom_events_total')}) > 0"
        for container, _ in await by_container(f"{killed} or {events}"):
            self.oom_kills[container] = max(self.oom_kills[container], 1)

        if not await source.has("kube_pod_container_status_restarts_total", end, seconds):
            # Each life of a container has an `id` of its own, or at least a counter that begins again.
            lives = (
                f"count {_BY_CONTAINER} (group by ({', '.join(_CONTAINER)}, id) ({cadvisor('resets', CPU_SECONDS)}))"
            )
            restarts = f"({lives} > 1 or max {_BY_CONTAINER} ({cadvisor('resets', CPU_SECONDS)}) > 0)"
        throttled, periods = (
            f"max {_BY_CONTAINER} ({cadvisor('increase', f'container_cpu_cfs_{name}_total')})"
            for name in ("throttled_periods", "periods")
        )
        for doubt, query in (
            (Doubt.restarted, f"{restarts} unless {reason('completed|oomkilled')}"),
            (Doubt.throttled, f"{throttled} / {periods} > {_THROTTLED}"),
        ):
            for container, _ in await by_container(query):
                self._doubts[container].add(doubt)

        high_water, usage, working_set = (
            f"max {_BY_CONTAINER} ({cadvisor('max_over_time', name)})"
            for name in ("container_memory_max_usage_bytes", "container_memory_usage_bytes", WORKING_SET)
        )
        if marks := await by_container(f"{high_water} > 0"):
            for highest, found in (
                (self._high_water, marks),
                (self._most_seen, await by_container(f"{usage} or {working_set}")),
            ):
                for container, amount in found:
                    highest[container] = max(highest[container], amount)

    async def _read_autoscalers(self, source: Source, end: int, span: str) -> None:
        async def rows(selector: str, *labels: str) -> list[tuple[str, ...]]:
            found = await source.ask(f"group by ({', '.join(labels)}) (last_over_time({selector}{span}))", end)
            return [labels_of(series, *labels) for series in found]

        prefix, hpa = "kube_horizontalpodautoscaler", ("namespace", "horizontalpodautoscaler")
        for name in _HPA_SERIES:
            for namespace, scaler, *target in await rows(
                f"{prefix}_{name}", *hpa, "scaletargetref_kind", "scaletargetref_name"
            ):
                if all(target):
                    self._targets[namespace, scaler] = (namespace, *target)
                self._targets.setdefault((namespace, scaler), (namespace, "", ""))
        metrics = f'{prefix}_spec_target_metric{{metric_target_type=~"(?i)utilization"}}'
        self._on_utilization.update(await rows(metrics, *hpa, "metric_name"))

        vpa = ("namespace", "target_kind", "target_name")
        for prefix in _VPA_PREFIXES:
            off = f'{prefix}_{_VPA_SERIES[0]}{{update_mode=~"(?i)off"}} == 1'
            advisory = {labels_of(series, *vpa) for series in await source.ask(off, end)}
            for name in _VPA_SERIES:
                self._targets |= {
                    target: target for target in await rows(f"{prefix}_{name}", *vpa) if target not in advisory
                }

        for kind in ("replicaset", "replicationcontroller", "deployment") if self._targets else ():
            # A ReplicaSet that a Deployment owns is known by its name already.
            selector = f'kube_{kind}_owner{{owner_kind!~"(?i)|<none>|deployment"}}'
            for namespace, name, *owner in await rows(selector, "namespace", kind, "owner_kind", "owner_name"):
                self._owners[namespace, kind, name].add((namespace, *owner))
        # Whatever keeps changing the replicas is an autoscaler, even if it has no series of its own.
        for kind, name in (
            ("deployment", "kube_deployment_spec_replicas"),
            ("statefulset", "kube_statefulset_replicas"),
        ):
            for series in await source.ask(f"max by (namespace, {kind}) (changes({name}{span})) > 0", end):
                namespace, scaled = labels_of(series, "namespace", kind)
                self._rescalings[namespace, kind, scaled] += int(series.values[0])
