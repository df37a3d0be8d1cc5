"""Reads from kube-state-metrics what pods asked for, which are autoscaled, and where nodes stand."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Final

from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.workload import name_prefix, without_generated
from loadaware.core.history.owners import history_key_by_names
from loadaware.sim.replay.record_containers import ContainerSpec
from loadaware.sim.replay.recording import PodKey, Shape
from loadaware.usage.queries import owners
from watcher.providers.prometheus_api import LabelledSeries

# Evaluates a query at the end of the span that is being read.
Ask = Callable[[str], Awaitable[list[LabelledSeries]]]

_POD: Final = "namespace, pod, uid"
_AMOUNTS: Final = [(kind, resource) for kind in ("requests", "limits") for resource in RESOURCES]
_QOS_CLASSES: Final = {name.lower(): name for name in ("Guaranteed", "Burstable", "BestEffort")}
# Best first.
_ZONE_LABELS: Final = ("label_topology_kubernetes_io_zone", "label_failure_domain_beta_kubernetes_io_zone")
_POOL_LABELS: Final = (
    "label_karpenter_sh_nodepool",
    "label_eks_amazonaws_com_nodegroup",
    "label_cloud_google_com_gke_nodepool",
    "label_kubernetes_azure_com_agentpool",
    "label_node_kubernetes_io_instance_type",
)
# kube-state-metrics exports node labels only when told to, but these clouds name the zone in a node's provider ID.
_ZONE_IN_PROVIDER_ID: Final = re.compile(r"(?:aws|gce)://[^/]*/([^/]+)/[^/]+")


def labels_of(series: LabelledSeries, *names: str) -> tuple[str, ...]:
    """In lower case, since Azure's Prometheus keeps none."""
    return tuple(series.labels.get(name, "").lower() for name in names)


async def read_shapes(ask: Ask, seconds: int, step: int) -> Callable[[PodKey], Shape]:
    """Of the pods that were there in the last `seconds`."""
    amounts = defaultdict[tuple[str, ...], dict[str, list[float]]](dict)
    sidecars = f'last_over_time(kube_pod_init_container_info{{restart_policy=~"(?i)always"}}[{seconds}s])'
    for kind in ("requests", "limits"):
        app, init = (
            f'last_over_time(kube_pod_{each}_resource_{kind}{{resource=~"cpu|memory"}}[{seconds}s])'
            for each in ("container", "init_container")
        )
        lasting = f"{app} or {init} and on (namespace, pod, container) {sidecars}"
        for series in await ask(f"max by ({_POD}, container, resource) ({lasting})"):
            *pod, container, resource = labels_of(series, "namespace", "pod", "uid", "container", "resource")
            own = amounts[tuple(pod)].setdefault(container, [0.0] * len(_AMOUNTS))
            own[_AMOUNTS.index((kind, resource))] = float(series.values[0])

    classes = await ask(f"group by ({_POD}, qos_class) (last_over_time(kube_pod_status_qos_class[{seconds}s]) == 1)")
    qos = {labels_of(each, "namespace", "pod", "uid"): labels_of(each, "qos_class")[0] for each in classes}
    # Advice on requests must name the controller, so our label counts only for pods that have none.
    workloads = {}
    for series in await ask(f"last_over_time(({owners(label_first=False)})[{seconds}s:{min(step, 60)}s])"):
        namespace, name, owner = labels_of(series, "namespace", "pod", "owner_name")
        workloads[namespace, name] = history_key_by_names(
            namespace, series.labels["owner_kind"], owner, name_prefix(name)
        )

    def shape_of(pod: PodKey) -> Shape:
        # Not every set-up keeps the uid label on these series.
        key, without_uid = pod[:3], (pod.namespace, pod.name, "")
        own = amounts.get(key) or amounts.get(without_uid, {})
        containers = tuple(ContainerSpec(name, *sizes) for name, sizes in sorted(own.items()))
        cpu, memory, cpu_limit, memory_limit = (sum(each[index] for each in own.values()) for index in range(4))
        workload = workloads.get(pod[:2]) or f"{pod.namespace}/Pod/{without_generated(pod.name)}"
        qos_class = _QOS_CLASSES.get(qos.get(key) or qos.get(without_uid, ""), "")
        return Shape(workload, cpu, memory, cpu_limit, memory_limit, containers, qos_class)

    return shape_of


async def read_autoscaled(ask: Ask, seconds: int) -> set[tuple[str, ...]]:
    """The namespace, name and resource of each workload that an HPA scales on its utilisation of that resource."""
    prefix, hpa = "kube_horizontalpodautoscaler", ("namespace", "horizontalpodautoscaler")
    described = await ask(f"last_over_time({prefix}_info[{seconds}s])")
    target_of = {labels_of(each, *hpa): labels_of(each, "scaletargetref_name")[0] for each in described}
    metrics = f'{prefix}_spec_target_metric{{metric_target_type="utilization",metric_name=~"cpu|memory"}}'
    found = (labels_of(each, *hpa, "metric_name") for each in await ask(f"last_over_time({metrics}[{seconds}s])"))
    # Older releases have no series that names the target, and an HPA is mostly named after it.
    return {(namespace, target_of.get((namespace, name)) or name, resource) for namespace, name, resource in found}


async def read_places(ask: Ask, seconds: int, on_nodes: str) -> dict[str, tuple[str, str]]:
    """Zone and pool by node, or "" for either."""
    places = {}
    for series in await ask(f"group by (node, provider_id) (last_over_time(kube_node_info{{{on_nodes}}}[{seconds}s]))"):
        node, provider_id = labels_of(series, "node", "provider_id")
        if match := _ZONE_IN_PROVIDER_ID.fullmatch(provider_id):
            places[node] = (match[1], "")
    wanted = ", ".join(("node", *_ZONE_LABELS, *_POOL_LABELS))
    for series in await ask(f"group by ({wanted}) (last_over_time(kube_node_labels{{{on_nodes}}}[{seconds}s]))"):
        zone, pool = (next(filter(None, labels_of(series, *each)), "") for each in (_ZONE_LABELS, _POOL_LABELS))
        known = places.get(node := labels_of(series, "node")[0], ("", ""))
        places[node] = (zone or known[0], pool or known[1])
    return places
