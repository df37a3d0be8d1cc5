"""Finds the pod in a manifest: a Pod, or the template of a workload as its controller would create it."""

from datetime import date
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec

from loadaware.base.errors import ConfigError, nearest
from loadaware.base.findings import listing
from loadaware.config.documents import objects_in, read_documents
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import pod_record

_BUILT_IN: Final = (
    "Pod",
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
    "CronJob",
)
_BUILT_IN_GROUPS: Final = ("", "apps", "batch")
# Only Kubernetes 1.35 had this key, so the library's schema lacks it.
_RETIRED_KEYS: Final = ("workloadRef",)
# The DaemonSet controller tolerates these, so that a node's agents run on it whatever its state.
_DAEMON_TAINTS: Final = ("unschedulable", "disk-pressure", "memory-pressure", "pid-pressure")


class PodSpec(wire.PodSpec):
    runtime_class_name: str = ""


class PodObject(wire.PodObject):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)


class ClaimSpec(wire.Wire):
    # None for the default class, and "" for none.
    storage_class_name: str | None = None
    resources: wire.Resources = msgspec.field(default_factory=wire.Resources)


class ClaimTemplate(wire.Object):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)


class Ordinals(wire.Wire):
    start: wire.Int32 = 0


class StatefulSet(wire.Wire):
    """The keys of its `spec` that give each replica disks of its own."""

    volume_claim_templates: list[ClaimTemplate] = msgspec.field(default_factory=list)
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)
    pod_management_policy: str = "OrderedReady"


class Workload(NamedTuple):
    pod: PodObject
    # None for a DaemonSet, which wants one on each of its nodes.
    replicas: int | None
    stateful_set: StatefulSet | None = None


class _Spec(wire.Wire):
    template: PodObject | None = None
    job_template: "_Manifest | None" = None
    replicas: int | None = None
    parallelism: int | None = None
    completions: int | None = None


class _Manifest(wire.Object):
    kind: str = ""
    spec: _Spec = msgspec.field(default_factory=_Spec)


def read_workload(path: Path) -> Workload:
    """Other objects in the file, such as a Service, are passed over."""
    try:
        objects = objects_in(read_documents(path))
        workloads = [workload for document in objects if (workload := _workload(document))]
        if len(workloads) != 1:
            kinds = listing([repr(document.get("kind", "Pod")) for document in objects])
            raise ConfigError(f"expected one Pod or workload with a pod template, found {len(workloads)} in [{kinds}]")
        if not workloads[0].pod.spec.containers:
            raise ConfigError("the pod has no containers")
        pod_record(workloads[0].pod)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    return workloads[0]


def _workload(document: dict[str, Any]) -> Workload | None:
    kind, group = document.get("kind", "Pod"), str(document.get("apiVersion", "")).rpartition("/")[0]
    if kind in _BUILT_IN and group in _BUILT_IN_GROUPS:
        document = _as_decoded(document, f"V1{kind}", "")
    elif (custom := _custom_workload(document)) is None:
        return None
    elif "apiVersion" in document and group in _BUILT_IN_GROUPS:
        raise ConfigError(f"{document['apiVersion']} has no kind {kind}{nearest(str(kind), _BUILT_IN)}")
    else:
        document = custom
    if kind == "Pod":
        return Workload(msgspec.convert(document, PodObject), 1)

    manifest = msgspec.convert(document, _Manifest)
    spec = manifest.spec.job_template.spec if manifest.spec.job_template else manifest.spec
    if (pod := spec.template) is None:
        return None
    owner = manifest.metadata
    pod.metadata.name, pod.metadata.namespace = owner.name, owner.namespace
    pod.metadata.owner_references = [wire.OwnerReference(manifest.kind, owner.name, owner.uid, controller=True)]
    if kind == "DaemonSet":
        taints = [*_DAEMON_TAINTS, *["network-unavailable"] * pod.spec.host_network]
        added = [wire.Toleration(f"node.kubernetes.io/{taint}", "Exists", effect="NoSchedule") for taint in taints]
        pod.spec.tolerations = [*(pod.spec.tolerations or ()), *added]
        return Workload(pod, None)
    replicas = next(count for count in (spec.replicas, spec.parallelism, 1) if count is not None)
    if replicas < 0:
        raise ConfigError(f"it asks for {replicas} replicas")
    replicas = replicas if spec.completions is None else min(replicas, spec.completions)
    return Workload(pod, replicas, msgspec.convert(document["spec"], StatefulSet) if kind == "StatefulSet" else None)


def _custom_workload(document: dict[str, Any]) -> dict[str, Any] | None:
    """Such as Argo's Rollout. Its own keys are unknown to us, so only its template is checked in full."""
    spec = document.get("spec")
    template = spec.get("template") if isinstance(spec, dict) else None
    if not (isinstance(spec, dict) and isinstance(template, dict) and "containers" in str(template.get("spec"))):
        return None
    for key in spec:
        if key != "replicas" and str(key).lower() in ("replicas", "replica"):
            raise ConfigError(f"spec.{key} is not a known key; did you mean replicas?")
    template = _as_decoded(template, "V1PodTemplateSpec", "spec.template.")
    metadata = _as_decoded(document.get("metadata") or {}, "V1ObjectMeta", "metadata.")
    return document | {"metadata": metadata, "spec": spec | {"template": template}}


def _as_decoded(value: Any, type_name: str, path: str) -> Any:
    """What the API server makes of a value: unknown keys are refused, and null is the zero value.

    The `kubernetes` library supplies the schema. A value of the wrong type is left for msgspec to name.
    """
    # The daemon imports this module too, and should not pay for the library's classes.
    from kubernetes.client import models

    if type_name.startswith("List[") and isinstance(value, list):
        return [_as_decoded(item, type_name[5:-1], f"{path[:-1]}[{index}].") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if path.endswith((".requests.", ".limits.")):
        return {resource: amount for resource, amount in value.items() if amount is not None}
    if type_name == "Dict[str, str]":
        return {key: str(text or "") if isinstance(text, date | None) else text for key, text in value.items()}
    if not type_name.startswith("V1"):
        return value
    model = getattr(models, type_name)
    types = {model.attribute_map[name]: inner for name, inner in model.openapi_types.items()}
    for key in value:
        if key not in types and key not in _RETIRED_KEYS:
            raise ConfigError(f"{path}{key} is not a known key{nearest(str(key), types)}")
    given = ((key, item) for key, item in value.items() if item is not None)
    return {key: _as_decoded(item, types.get(key, ""), f"{path}{key}.") for key, item in given}
