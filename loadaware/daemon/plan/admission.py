"""What the API server's admission would do to a planned pod: add to it, refuse it, or limit its replicas."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import quote

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.paging import list_objects
from loadaware.config.workloads import PodObject
from loadaware.core.cluster import wire
from loadaware.core.cluster.demand import Amounts, Demand, parse_amounts
from loadaware.core.cluster.records import Pod, pod_record
from watcher.snapshot import CPU, MEMORY

T = TypeVar("T", bound=wire.Object)


class _Range(wire.Wire):
    type: str = ""
    min: wire.Quantities | None = None
    max: wire.Quantities | None = None
    default: wire.Quantities | None = None
    default_request: wire.Quantities | None = None
    max_limit_request_ratio: wire.Quantities | None = None


class _Ranges(wire.Wire):
    limits: list[_Range] | None = None


class _LimitRange(wire.Object):
    spec: _Ranges = msgspec.field(default_factory=_Ranges)


class _Quota(wire.Wire):
    hard: wire.Quantities | None = None
    used: wire.Quantities | None = None
    scopes: list[str] | None = None
    scope_selector: wire.Present | None = None


class _ResourceQuota(wire.Object):
    spec: _Quota = msgspec.field(default_factory=_Quota)
    status: _Quota = msgspec.field(default_factory=_Quota)


class _Overhead(wire.Wire):
    pod_fixed: wire.Quantities | None = None


class _Scheduling(wire.Wire):
    node_selector: dict[str, str] | None = None
    tolerations: list[wire.Toleration] | None = None


class _RuntimeClass(wire.Object):
    overhead: _Overhead = msgspec.field(default_factory=_Overhead)
    scheduling: _Scheduling = msgspec.field(default_factory=_Scheduling)


@dataclass
class Admission:
    """What reading the cluster's rules has found so far."""

    kube: KubeApi
    # How many more pods the API server would accept, and why no more.
    most_pods: float = math.inf
    limited_by: str = ""
    notes: list[str] = field(default_factory=list)

    async def admit(self, pod: PodObject, running: Sequence[Pod]) -> Pod:
        """Changes `pod`. `running` are the replicas that exist."""
        in_namespace = f"/api/v1/namespaces/{quote(pod.metadata.namespace or 'default', safe='')}"
        if running:
            await self._add_injected(pod, f"{in_namespace}/pods", max(running, key=lambda replica: replica.created_at))
        await self._apply_runtime_class(pod)
        ranges = [
            (found.metadata.name, limits)
            for found in await self.read(f"{in_namespace}/limitranges", _LimitRange) or ()
            for limits in found.spec.limits or ()
        ]
        _apply_defaults(pod, [limits for _, limits in ranges if limits.type == "Container"])
        record = pod_record(pod)
        for name, limits in ranges:
            if why := next(_violations(limits, record.demand), ""):
                self._limit(0, f"the LimitRange {name} would refuse the pod: {why}")
        for quota in await self.read(f"{in_namespace}/resourcequotas", _ResourceQuota) or ():
            self._apply_quota(quota, record.demand)
        return record

    async def read(self, path: str, kind: type[T], name: str = "") -> list[T] | None:
        """None, with a note, if the daemon may not list them."""
        try:
            selector = {"fieldSelector": f"metadata.name={name}"} if name else None
            return [found async for found in list_objects(self.kube, path, kind, selector)]
        except KubeError as error:
            self.notes.append(f"fewer may fit, because {path.rpartition('/')[2]} cannot be read: {error}")
            return None

    def _limit(self, pods: float, why: str) -> None:
        if pods < self.most_pods:
            self.most_pods, self.limited_by = pods, why

    async def _add_injected(self, pod: PodObject, path: str, replica: Pod) -> None:
        """We cannot call the webhooks, but a running replica shows what they add, such as a mesh's proxy."""
        for running in await self.read(path, PodObject, replica.name) or ():
            own = {container.name for container in _containers(pod)}
            if not own <= {container.name for container in _containers(running)}:
                return
            apps, inits = (
                [container for container in containers or () if container.name not in own]
                for containers in (running.spec.containers, running.spec.init_containers)
            )
            pod.spec.containers = [*(pod.spec.containers or ()), *apps]
            pod.spec.init_containers = [*inits, *(pod.spec.init_containers or ())]
            # Managed clusters let a pod that asks for a GPU tolerate the taint of that name.
            devices = (rule for rule in running.spec.tolerations or () if rule.key in replica.demand.requests)
            pod.spec.tolerations = [*(pod.spec.tolerations or ()), *devices]
            if names := ", ".join(container.name for container in (*apps, *inits)):
                self.notes.append(f"counted as injected, since {replica.name} has them: {names}")

    async def _apply_runtime_class(self, pod: PodObject) -> None:
        spec, name = pod.spec, pod.spec.runtime_class_name
        found = await self.read("/apis/node.k8s.io/v1/runtimeclasses", _RuntimeClass, name) if name else None
        if found == []:
            self._limit(0, f"the API server would refuse the pod: there is no RuntimeClass {name}")
        for runtime in found or ():
            spec.overhead = runtime.overhead.pod_fixed
            spec.tolerations = [*(spec.tolerations or ()), *(runtime.scheduling.tolerations or ())]
            own, added = spec.node_selector or {}, runtime.scheduling.node_selector or {}
            if own | added != added | own:
                self._limit(0, f"the pod's nodeSelector conflicts with that of the RuntimeClass {name}")
            spec.node_selector = own | added

    def _apply_quota(self, quota: _ResourceQuota, demand: Demand) -> None:
        name = quota.metadata.name
        if quota.spec.scopes or quota.spec.scope_selector:
            self.notes.append(f"fewer may fit, because a plan does not check the scoped ResourceQuota {name}")
            return
        for key, hard in (quota.spec.hard or {}).items():
            side, resource = key.split(".", 1) if key.startswith(("requests.", "limits.")) else ("requests", key)
            asked = 1 if key in ("pods", "count/pods") else getattr(demand, side).get(resource, 0)
            unstated = not demand.pod_level and any(resource not in getattr(part, side) for part in demand.containers)
            if resource in (CPU, MEMORY) and unstated:
                self._limit(0, f"the ResourceQuota {name} would refuse the pod: every container must state {key}")
            elif asked:
                used = (quota.status.used or {}).get(key, 0)
                left = parse_amounts({resource: hard})[resource] - parse_amounts({resource: used})[resource]
                pods = max(left // asked, 0)
                self._limit(pods, f"the ResourceQuota {name} has {key} for {pods:.0f} more replicas")


def _containers(pod: PodObject) -> list[wire.Container]:
    return [*(pod.spec.containers or ()), *(pod.spec.init_containers or ())]


def _apply_defaults(pod: PodObject, ranges: list[_Range]) -> None:
    for container in _containers(pod) if ranges else ():
        own = container.resources or wire.Resources()
        # A container's own limit becomes its request before any LimitRange is asked.
        limits, requests = own.limits or {}, (own.limits or {}) | (own.requests or {})
        for defaults in ranges:
            limits, requests = (defaults.default or {}) | limits, (defaults.default_request or {}) | requests
        container.resources = wire.Resources(requests, limits)


def _violations(bounds: _Range, demand: Demand) -> Iterator[str]:
    sizes: dict[str, list[tuple[Amounts, Amounts]]] = {
        "Container": [(container.requests, container.limits) for container in demand.containers],
        "Pod": [(demand.requests, demand.limits)],
    }
    for requests, limits in sizes.get(bounds.type, ()):
        for resource, least in parse_amounts(bounds.min).items():
            if requests.get(resource, 0) < least:
                yield f"a {bounds.type.lower()} requests less {resource} than the minimum"
        for resource, most in parse_amounts(bounds.max).items():
            if limits.get(resource, math.inf) > most:
                yield f"a {bounds.type.lower()} has no {resource} limit within the maximum"
        for resource, ratio in (bounds.max_limit_request_ratio or {}).items():
            # Read as CPU, a quantity is in thousandths.
            if 1000 * limits.get(resource, math.inf) > parse_amounts({CPU: ratio})[CPU] * requests.get(resource, 0):
                yield f"a {bounds.type.lower()}'s {resource} limit is over maxLimitRequestRatio"
        for resource, limit in limits.items() if bounds.type == "Container" else ():
            if requests.get(resource, 0) > limit:
                yield f"a container requests more {resource} than its limit"
