"""Checks of what the chart sets up around the daemon: its replicas, second scheduler, webhook and monitoring."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final

import msgspec

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.paging import list_objects
from loadaware.config.model import Configuration
from loadaware.config.steering import WebhookSettings
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import selects
from loadaware.core.cluster.placeholder import is_placeholder
from loadaware.core.cluster.records import Pod
from loadaware.daemon.steering.rules import Versions
from loadaware.daemon.steering.webhook import PROBE_LABEL

_MONITORING: Final = "/apis/monitoring.coreos.com/v1"
# For each kind: its collection, the prefix of its selectors in a Prometheus, and our chart's value for its labels.
_SELECTED: Final = {
    "ServiceMonitor": ("servicemonitors", "serviceMonitor", "serviceMonitor.labels"),
    "PrometheusRule": ("prometheusrules", "rule", "alerts.labels"),
}


class _Prometheus(wire.Object):
    spec: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)

    def selector(self, key: str) -> wire.LabelSelector | None:
        return msgspec.json.decode(self.spec.get(key, b"null"), type=wire.LabelSelector | None)


async def check_chart(kube: KubeApi, settings: Configuration, namespace: str) -> list[Finding]:
    """Raises KubeError, or ValueError for a malformed reply."""
    findings = await _check_monitoring(kube, namespace)
    if settings.second_scheduler.version:
        findings.append((await Versions.read(kube, settings.second_scheduler.version)).finding())
    if settings.webhook.listen:
        findings.append(await _check_webhook(kube, settings.webhook, namespace))
    return findings


def check_replicas(pods: Iterable[Pod], namespace: str) -> Iterator[Finding]:
    """A standby whose daemon is dead harms nothing until it is needed, so no other check would notice."""
    for pod in pods:
        ours = pod.namespace == namespace and pod.labels.get("app.kubernetes.io/name") == "loadaware"
        runs = pod.owner and pod.owner.kind == "ReplicaSet" and pod.phase == "Running" and not pod.terminating
        if ours and runs and not pod.ready and not is_placeholder(pod):
            message = f"the replica {pod.name} is not Ready: its daemon or its scheduler is dead, hung or starting"
            yield Finding("daemon", False, message, f"Run: kubectl -n {namespace} describe pod {pod.name}")


async def _check_webhook(kube: KubeApi, settings: WebhookSettings, namespace: str) -> Finding:
    """A webhook that fails open fails in silence, so have the API server call it."""
    probe = {"metadata": {"generateName": "loadaware-probe-", "labels": {PROBE_LABEL: "asked"}}}
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    stored = decode(await kube.request("POST", leases, params={"dryRun": "All"}, body=probe), wire.Object)
    if (stored.metadata.labels or {}).get(PROBE_LABEL) == "answered":
        return Finding("webhook", True, "the API server reaches the webhook")
    fix = (
        f"Check that a replica is Ready, that the control plane's firewall lets it reach our pods on {settings.listen}"
        ", and that a certificate of your own names the Service and has its CA in ca.crt."
    )
    return Finding("webhook", False, "the API server gets no answer from the webhook, so no namespace is steered", fix)


async def _check_monitoring(kube: KubeApi, namespace: str) -> list[Finding]:
    """Finds nothing without prometheus-operator, or without the right to read its objects."""
    findings: list[Finding] = []
    for kind, (collection, _, _) in _SELECTED.items():
        with suppress(KubeError, ValueError):
            path, label = f"{_MONITORING}/namespaces/{namespace}/{collection}", "app.kubernetes.io/name=loadaware"
            async for ours in list_objects(kube, path, wire.Object, {"labelSelector": label}):
                home = decode(await kube.request("GET", f"/api/v1/namespaces/{namespace}"), wire.Object)
                servers = [server async for server in list_objects(kube, f"{_MONITORING}/prometheuses", _Prometheus)]
                findings.append(_selection(kind, ours.metadata, home.metadata, servers))
    return findings


def _selection(kind: str, ours: wire.Metadata, home: wire.Metadata, servers: list[_Prometheus]) -> Finding:
    if not servers:
        fix = f"Check that whatever reads {kind}s in this cluster selects it."
        return Finding("monitoring", True, f"there is no Prometheus object to select the {kind} {ours.name}", fix)
    fixes = []
    for server in servers:
        name = f"{server.metadata.namespace}/{server.metadata.name}"
        if not (changes := list(_changes_to_select(kind, ours, home, server))):
            return Finding("monitoring", True, f"the Prometheus {name} selects the {kind} {ours.name}")
        fixes.append(f"For {name}, {' and '.join(changes)}.")
    return Finding("monitoring", False, f"no Prometheus selects the {kind} {ours.name}", " ".join(fixes))


def _changes_to_select(kind: str, ours: wire.Metadata, home: wire.Metadata, server: _Prometheus) -> Iterator[str]:
    _, prefix, value = _SELECTED[kind]
    selector, namespaces = server.selector(f"{prefix}Selector"), server.selector(f"{prefix}NamespaceSelector")
    if not selects(selector, ours.labels or {}):
        if selector and selector.match_labels and not selector.match_expressions:
            yield f"set the value {value} to {msgspec.json.encode(selector.match_labels).decode()}"
        else:
            yield f"make the value {value} match its {prefix}Selector"
    # With no selector, a Prometheus looks in its own namespace.
    if not (server.metadata.namespace == home.name if namespaces is None else selects(namespaces, home.labels or {})):
        yield f"make its {prefix}NamespaceSelector match the namespace {home.name}"
