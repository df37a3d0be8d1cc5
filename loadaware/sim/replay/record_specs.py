"""Reads from kube-state-metrics which pods there were, what they asked for, and where nodes stand."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from loadaware.core.cluster.placeholder import PLACEHOLDER_PREFIX
from loadaware.core.cluster.workload import name_prefix, without_generated
from loadaware.core.history.owners import history_key_by_names
from loadaware.sim.replay.record_source import Source, labels_of
from loadaware.sim.replay.scenario import Resources
from loadaware.usage.queries import owners

POD_KEY: Final = ("namespace", "pod", "uid", "node")
_POD: Final = "namespace, pod, uid"
# In the order of `Resources`.
_AMOUNTS: Final = (("request", "cpu"), ("request", "memory"), ("limit", "cpu"), ("limit", "memory"))
_POD_CGROUP_LIMIT: Final = 'container_spec_memory_limit_bytes{container="",image="",pod!=""}'
_QOS_CLASSES: Final = {name.lower(): name for name in ("Guaranteed", "Burstable", "BestEffort")}
# The owner of a static pod is its node.
_PINNED_KINDS: Final = ("DaemonSet", "Node")
# The kernel rounds a memory limit to whole pages.
_ROUNDING: Final = 1e-3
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


class PodKey(NamedTuple):
    """A StatefulSet reuses names, and the UID may have been dropped from the series."""

    namespace: str
    name: str
    uid: str
    node: str


ByName = tuple[tuple[str, Resources], ...]


class Shape(NamedTuple):
    """Pods of one shape share a row of the scenario, so a workload whose requests changed has several."""

    workload: str
    # Only those that ask for something have series. Sidecars count here, if the series say which they are.
    containers: ByName = ()
    init_containers: ByName = ()
    # The whole pod's amounts, where its containers' do not explain them.
    pod_level: Resources = Resources()
    qos: str = ""

    @property
    def pinned(self) -> bool:
        return self.workload.split("/")[1] in _PINNED_KINDS


@dataclass
class Specs:
    pods: dict[PodKey, Shape] = field(default_factory=dict)
    # Each maps to itself, so that replicas share one object.
    shapes: dict[Shape, Shape] = field(default_factory=dict)
    # By workload: the kind and name of its pods' controllers.
    controllers: dict[str, set[tuple[str, ...]]] = field(default_factory=lambda: defaultdict(set))
    # By node: zone and pool, or "" for either.
    places: dict[str, tuple[str, str]] = field(default_factory=dict)

    async def read(self, source: Source, end: int, seconds: int, on_nodes: str) -> dict[PodKey, Shape]:
        """Gives the new pods. Read the newest span first, so that a pod resized in place has its present size."""
        self.places = await _read_places(source, end, seconds, on_nodes) | self.places
        # A finished Job's pod stays listed until it is deleted.
        found = await source.ask(f"{seen_within(seconds, on_nodes)} unless on ({_POD}) {finished(seconds)}", end)
        listed = (PodKey(*map(sys.intern, labels_of(series, *POD_KEY))) for series in found)
        new = [pod for pod in listed if pod not in self.pods]
        if not new:
            return {}
        apps, inits, whole = await _read_resources(source, end, seconds)
        found = await source.ask(
            f"group by ({_POD}, qos_class) ({_last('kube_pod_status_qos_class', seconds)} == 1)", end
        )
        classes = {labels_of(series, *POD_KEY[:3]): labels_of(series, "qos_class")[0] for series in found}
        workloads = await self._read_workloads(source, end, seconds)
        for pod in new:
            # Not every set-up keeps the uid label on these series.
            key, without_uid = pod[:3], (pod.namespace, pod.name, "")
            app, init, total = (
                tuple(sorted((amounts.get(key) or amounts.get(without_uid, {})).items()))
                for amounts in (apps, inits, whole)
            )
            if pod.name.startswith(PLACEHOLDER_PREFIX) and not any(any(asked[:2]) for _, asked in app):
                continue
            workload = workloads.get(pod[:2]) or f"{pod.namespace}/Pod/{without_generated(pod.name)}"
            qos = _QOS_CLASSES.get(classes.get(key) or classes.get(without_uid, ""), "")
            shape = Shape(workload, app, init, _pod_level(app, init, total[0][1]) if total else Resources(), qos)
            self.pods[pod] = self.shapes.setdefault(shape, shape)
        return {pod: self.pods[pod] for pod in new if pod in self.pods}

    async def _read_workloads(self, source: Source, end: int, seconds: int) -> dict[tuple[str, str], str]:
        workloads = {}
        # Advice on requests must name the controller, so our label counts only for pods that have none.
        for series in await source.ask(f"last_over_time(({owners(label_first=False)})[{seconds}s:60s])", end):
            namespace, name, kind, owner = labels_of(series, "namespace", "pod", "owner_kind", "owner_name")
            workload = history_key_by_names(namespace, series.labels["owner_kind"], owner, name_prefix(name))
            workloads[namespace, name] = workload
            self.controllers[workload].add((kind, owner))
        return workloads


def seen_within(seconds: int, on_nodes: str) -> str:
    return f"group by ({', '.join(POD_KEY)}) ({_last(f'kube_pod_info{{{on_nodes}}}', seconds)})"


def finished(ago: int) -> str:
    offset = f" offset {ago}s" if ago else ""
    return f'(kube_pod_status_phase{{phase=~"(?i)succeeded|failed"}}{offset} == 1)'


def _last(selector: str, seconds: int) -> str:
    return f"last_over_time({selector}[{seconds}s])"


async def _read_resources(source: Source, end: int, seconds: int) -> list[dict[tuple[str, ...], dict[str, Resources]]]:
    """By pod, then container: those of app containers and sidecars, of init containers, and of the whole pod."""
    apps, inits, whole = (defaultdict[tuple[str, ...], dict[str, Resources]](dict) for _ in range(3))
    found = await source.ask(_last('kube_pod_init_container_info{restart_policy=~"(?i)always"}', seconds), end)
    sidecars = {labels_of(series, "namespace", "pod", "container") for series in found}
    for name, (side, resource) in zip(Resources._fields, _AMOUNTS, strict=True):
        # kube-scheduler exports the last, which alone knows of pod-level resources.
        for into, metric in (
            (apps, "container_resource_{}s"),
            (inits, "init_container_resource_{}s"),
            (whole, "resource_{}"),
        ):
            selector = f'kube_pod_{metric.format(side)}{{resource="{resource}"}}'
            # A restart of the exporter leaves an older series behind, perhaps from before a resize.
            query = " or ".join(
                f"max by ({_POD}, container) ({values})" for values in (selector, _last(selector, seconds))
            )
            if into is whole and name == "mem_limit":
                # Managed clusters seldom show the scheduler's series, but the pod's own cgroup has its limit too.
                query = f"max by (namespace, pod) ({query} or {_last(_POD_CGROUP_LIMIT, seconds)}) > 0"
            for series in await source.ask(query, end):
                namespace, pod, uid, container = labels_of(series, *POD_KEY[:3], "container")
                own = (apps if into is inits and (namespace, pod, container) in sidecars else into)[namespace, pod, uid]
                own[container] = own.get(container, Resources())._replace(**{name: series.values.item(0)})
    return [apps, inits, whole]


def _pod_level(apps: ByName, inits: ByName, total: Resources) -> Resources:
    def differs(index: int) -> bool:
        summed = sum(resources[index] for _, resources in apps)
        explained = (summed, max((summed, *(resources[index] for _, resources in inits))))
        return all(abs(total[index] - amount) > _ROUNDING * total[index] for amount in explained)

    return Resources(*(amount if differs(index) else 0.0 for index, amount in enumerate(total)))


async def _read_places(source: Source, end: int, seconds: int, on_nodes: str) -> dict[str, tuple[str, str]]:
    places = {}
    info, labelled = (_last(f"kube_node_{name}{{{on_nodes}}}", seconds) for name in ("info", "labels"))
    for series in await source.ask(f"group by (node, provider_id) ({info})", end):
        node, provider_id = labels_of(series, "node", "provider_id")
        if match := _ZONE_IN_PROVIDER_ID.fullmatch(provider_id):
            places[node] = (match[1], "")
    for series in await source.ask(f"group by ({', '.join(('node', *_ZONE_LABELS, *_POOL_LABELS))}) ({labelled})", end):
        zone, pool = (next(filter(None, labels_of(series, *names)), "") for names in (_ZONE_LABELS, _POOL_LABELS))
        known = places.get(node := labels_of(series, "node")[0], ("", ""))
        places[node] = (zone or known[0], pool or known[1])
    return places
