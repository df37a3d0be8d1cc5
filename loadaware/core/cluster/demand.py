"""What a pod asks for, by Kubernetes' own rule. CPU is in millicores, everything else in whole units."""

import math
from collections.abc import Iterable, Mapping
from typing import Final, Literal

import msgspec

from loadaware.base.kube.quantity import parse_quantity
from loadaware.core.cluster import wire
from loadaware.core.cluster.amounts import COMMON_RESOURCES
from loadaware.core.cluster.limits import MOST_QUANTITIES, MOST_RESOURCES, TooLarge, at_most
from loadaware.core.cluster.sharing import Shared
from watcher.snapshot import CPU, MEMORY

Amounts = Mapping[str, float]

# What the stock scheduler assumes of a container that requests nothing.
STAND_INS: Final[Amounts] = {CPU: 100.0, MEMORY: 200.0 * 2**20}


class Container(msgspec.Struct, frozen=True, gc=False):
    kind: Literal["app", "init", "sidecar"]
    requests: Amounts
    limits: Amounts


class Demand(msgspec.Struct, frozen=True, weakref=True):
    """Effective totals. A resource that the pod does not name has no entry."""

    requests: Amounts
    limits: Amounts
    # The CPU and memory limits that bind the whole pod. One on a sidecar or init container alone leaves the app free.
    ceilings: Amounts
    # CPU and memory requests with stand-ins for the containers that have none.
    nonzero: Amounts
    # The same as the stock scheduler sizes a pod that it is placing. They differ only beside pod-level requests, where
    # a pod that is on a node gets a stand-in only for a resource that it requests nowhere.
    nonzero_incoming: Amounts
    # Init containers in their order, then app containers.
    containers: tuple[Container, ...]
    overhead: Amounts
    # The pod's own `spec.resources`, if it names CPU.
    pod_level: Container | None
    qos: Literal["Guaranteed", "Burstable", "BestEffort"]
    # Which limit the pod is past. It then has one container, with the totals of its chief resources.
    excess: str = ""


class _Inputs(wire.Wire):
    init: list[tuple[str, wire.Resources | None, str | None]]
    app: list[tuple[str, wire.Resources | None]]
    overhead: wire.Quantities | None
    pod_level: wire.Resources | None
    # By container name: the requests that the kubelet has applied and those it has admitted.
    actual: dict[str, tuple[wire.Quantities | None, wire.Quantities | None]]
    # The same two for the whole pod, if it has pod-level requests.
    actual_pod_level: list[wire.Quantities]
    resize_infeasible: bool


def parse_amounts(quantities: wire.Quantities | None) -> dict[str, float]:
    amounts = {}
    for resource, text in (quantities or {}).items():
        value = parse_quantity(str(text))
        if value < 0:
            raise ValueError(f"the quantity of {resource} is negative: {text!s:.64}")
        amounts[resource] = float(math.ceil(value * 1000 if resource == CPU else value))
    return amounts


def demand_of(spec: wire.PodSpec, status: wire.PodStatus) -> Demand:
    """Replicas get the very same object, which saves both time and memory."""
    infeasible = any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in status.conditions or ()
    )
    statuses = (status.container_statuses or []) + (status.init_container_statuses or [])
    actual = {
        reported.name: (reported.resources.requests, reported.allocated_resources)
        for reported in statuses
        if reported.resources
    }
    # Unless it is being resized, a pod that runs has the demand of one that waits.
    for container in (*(spec.containers or ()), *(spec.init_containers or ())) if actual and not infeasible else ():
        requests = container.resources.requests if container.resources else None
        if actual.get(container.name) in ((requests, requests), (requests, None)):
            del actual[container.name]
    of_pod = (status.resources and status.resources.requests, status.allocated_resources)
    inputs = _Inputs(
        [(container.name, container.resources, container.restart_policy) for container in spec.init_containers or ()],
        [(container.name, container.resources) for container in spec.containers or ()],
        spec.overhead,
        spec.resources,
        actual,
        [requests for requests in of_pod if requests] if spec.resources and spec.resources.requests else [],
        infeasible,
    )
    return _compute(msgspec.json.encode(inputs))


@Shared
def _compute(encoded: bytes) -> Demand:
    inputs = msgspec.json.decode(encoded, type=_Inputs)
    containers = (
        *(
            _container("sidecar" if policy == "Always" else "init", name, resources, inputs)
            for name, resources, policy in inputs.init
        ),
        *(_container("app", name, resources, inputs) for name, resources in inputs.app),
    )
    overhead = parse_amounts(inputs.overhead)
    pod_level = inputs.pod_level or wire.Resources()
    pod_requests, pod_limits = parse_amounts(pod_level.requests), parse_amounts(pod_level.limits)
    if inputs.actual_pod_level:
        pod_requests = _while_resizing(pod_requests, overhead, inputs)

    requests = _peak((container.kind, container.requests) for container in containers) | pod_requests
    limits = _peak((container.kind, container.limits) for container in containers) | pod_limits

    def padded(stand_ins: Amounts) -> Amounts:
        totals = _peak((container.kind, {**stand_ins, **container.requests}) for container in containers) | pod_requests
        return {name: totals.get(name, 0.0) + overhead.get(name, 0.0) for name in STAND_INS}

    nonzero = padded({name: amount for name, amount in STAND_INS.items() if not (pod_requests and name in requests)})
    sized: list[tuple[Amounts, Amounts]] = [(container.requests, container.limits) for container in containers]
    limits = _sum(limits, {name: amount for name, amount in overhead.items() if name in limits})
    lasting = [container.limits for container in containers if container.kind != "init"]
    ceilings: Amounts = {
        name: limits[name]
        for name in (CPU, MEMORY)
        if name in limits and (name in pod_limits or all(bounds.get(name) for bounds in lasting))
    }
    demand = Demand(
        requests=_sum(requests, overhead),
        limits=limits,
        ceilings=limits if ceilings == limits else ceilings,
        nonzero=nonzero,
        nonzero_incoming=padded(STAND_INS) if pod_requests else nonzero,
        containers=containers,
        overhead=overhead,
        pod_level=Container("app", pod_requests, pod_limits) if CPU in pod_requests or CPU in pod_limits else None,
        qos=_qos([(pod_requests, pod_limits)] if pod_requests or pod_limits else sized),
    )
    try:
        names = demand.requests.keys() | demand.limits.keys()
        at_most(MOST_RESOURCES, len(names), "resource names")
        quantities = sum(1 + len(container.requests) + len(container.limits) for container in containers)
        at_most(MOST_QUANTITIES, quantities, "containers, requests and limits")
    except TooLarge as excess:
        return _abridged(demand, str(excess))
    return demand


def _while_resizing(requests: Amounts, overhead: Amounts, inputs: _Inputs) -> dict[str, float]:
    """Pod-level requests: the largest of what is asked for, admitted and applied, unless the first can never be."""
    largest = dict.fromkeys(requests, 0.0) if inputs.resize_infeasible else requests
    for reported in map(parse_amounts, inputs.actual_pod_level):
        largest = _max(largest, {name: reported.get(name, 0.0) - overhead.get(name, 0.0) for name in requests})
    return dict(largest)


def _abridged(demand: Demand, excess: str) -> Demand:
    names = [*COMMON_RESOURCES, *(name for name, amount in demand.requests.items() if amount)][:MOST_RESOURCES]
    requests, limits, overhead = (
        {name: amounts[name] for name in names if name in amounts}
        for amounts in (demand.requests, demand.limits, demand.overhead)
    )
    containers = (Container("app", requests, limits),)
    return msgspec.structs.replace(
        demand,
        requests=requests,
        limits=limits,
        overhead=overhead,
        containers=containers,
        pod_level=None,
        excess=excess,
    )


def _container(
    kind: Literal["app", "init", "sidecar"], name: str, resources: wire.Resources | None, inputs: _Inputs
) -> Container:
    resources = resources or wire.Resources()
    limits = parse_amounts(resources.limits)
    # The API server fills absent requests from limits; a pod read from a file has not been through it.
    requests = limits | parse_amounts(resources.requests)
    if kind != "init" and name in inputs.actual:
        applied, admitted = map(parse_amounts, inputs.actual[name])
        requests = _max({} if inputs.resize_infeasible else requests, _max(applied, admitted))
    return Container(kind, requests, limits)


def _peak(containers: Iterable[tuple[str, Amounts]]) -> dict[str, float]:
    """The most that is needed at once: sidecars run beside every container listed after them."""
    lasting: dict[str, float] = {}
    peak: dict[str, float] = {}
    for kind, amounts in containers:
        for name, amount in amounts.items():
            needed = lasting.get(name, 0.0) + amount
            if kind == "init":
                peak[name] = max(peak.get(name, 0.0), needed)
            else:
                lasting[name] = needed
    return _max(lasting, peak)


def _qos(parts: list[tuple[Amounts, Amounts]]) -> Literal["Guaranteed", "Burstable", "BestEffort"]:
    pairs = [(requests.get(name, 0), limits.get(name, 0)) for requests, limits in parts for name in (CPU, MEMORY)]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(0 < request == limit for request, limit in pairs) else "Burstable"


def _sum(first: Amounts, second: Amounts) -> dict[str, float]:
    return {name: first.get(name, 0.0) + second.get(name, 0.0) for name in {**first, **second}}


def _max(first: Amounts, second: Amounts) -> dict[str, float]:
    return {name: max(first.get(name, 0.0), second.get(name, 0.0)) for name in {**first, **second}}
