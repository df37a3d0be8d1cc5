"""Returns waiting pods to the default scheduler. `schedulerName` cannot be edited, so the pods must be replaced."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import Final, Literal
from urllib.parse import quote

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.paging import list_objects
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Owner
from loadaware.daemon.steering.registration import REGISTRATIONS, Registration
from loadaware.daemon.steering.rules import STEER_LABEL
from loadaware.daemon.steering.second_scheduler import Lease

# The controllers that are known to make a deleted pod again, and their collections.
_REPLACE_PODS: Final = {
    "ReplicaSet": "/apis/apps/v1/namespaces/{}/replicasets",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "ReplicationController": "/api/v1/namespaces/{}/replicationcontrollers",
}
# The Job controller counts a deleted pod against `backoffLimit` only if the pod has this finalizer.
_JOB_FINALIZER: Final = "batch.kubernetes.io/job-tracking"
# On the chart's MutatingWebhookConfiguration: the path of the second scheduler's Lease.
_LEASE_ANNOTATION: Final = "loadaware.io/scheduler-lease"
_MERGE_PATCH: Final = "application/merge-patch+json"
_ATTEMPTS: Final = 3

Action = Literal["deleted", "would delete", "left", "failed"]


class WaitingPod(msgspec.Struct):
    pod: str
    controller: str | None
    action: Action
    reason: str


class _Metadata(wire.Metadata):
    finalizers: tuple[str, ...] = ()


class _Pod(wire.Wire):
    metadata: _Metadata
    spec: wire.PodSpec

    @property
    def owner(self) -> Owner | None:
        controllers = (owner for owner in self.metadata.owner_references or () if owner.controller)
        return next((Owner(owner.kind, owner.name, owner.uid) for owner in controllers), None)


class _ControllerSpec(wire.Wire):
    template: wire.PodObject = msgspec.field(default_factory=wire.PodObject)


class _Controller(wire.Object):
    spec: _ControllerSpec = msgspec.field(default_factory=_ControllerSpec)


async def back_out(
    kube: KubeApi, schedulers: Sequence[str], namespace: str | None, *, dry_run: bool
) -> AsyncIterator[WaitingPod]:
    """Raises KubeError if the pods cannot be listed. One that fails after that does not stop the others."""
    collection = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
    by_owner = defaultdict[tuple[str, Owner | None], list[_Pod]](list)
    for name in dict.fromkeys(schedulers):
        waiting = {"fieldSelector": f"spec.schedulerName={name},spec.nodeName=,status.phase=Pending"}
        async for pod in list_objects(kube, collection, _Pod, waiting):
            if not pod.metadata.deletion_timestamp:
                by_owner[pod.metadata.namespace, pod.owner].append(pod)
    for (pods_namespace, owner), pods in by_owner.items():
        try:
            obstacle = await _why_not_replaced(kube, pods_namespace, owner, schedulers)
            if not obstacle and await _is_still_steered(kube, pods_namespace):
                obstacle = f"its namespace is still steered: label it {STEER_LABEL}=false first"
        except (KubeError, ValueError) as error:
            for pod in pods:
                yield _outcome(pod, "failed", str(error))
            continue
        for pod in pods:
            if obstacle:
                yield _outcome(pod, "left", obstacle)
            elif outcome := await _delete_while_unbound(kube, pod, dry_run=dry_run):
                yield outcome


async def _why_not_replaced(kube: KubeApi, namespace: str, owner: Owner | None, schedulers: Sequence[str]) -> str:
    if owner is None:
        return "it has no controller: create it again without schedulerName"
    if (collection := _REPLACE_PODS.get(owner.kind)) is None:
        return f"a {owner.kind} may not make it again: delete it yourself if yours does"
    try:
        reply = await kube.request("GET", f"{collection.format(namespace)}/{quote(owner.name, safe='')}")
    except KubeError as error:
        if error.status not in (400, 404):
            raise
        reply = b"{}"
    controller = decode(reply, _Controller)
    if controller.metadata.uid != owner.uid or controller.metadata.deletion_timestamp:
        return f"its controller is gone, or is not Kubernetes' own {owner.kind}"
    if controller.spec.template.spec.scheduler_name in schedulers:
        return "its replacement would wait too: take schedulerName out of the workload's template"
    return ""


async def _is_still_steered(kube: KubeApi, namespace: str) -> bool:
    """Whether a webhook would send the replacements straight back to a second scheduler."""
    labels = decode(await kube.request("GET", f"/api/v1/namespaces/{namespace}"), wire.Object).metadata.labels or {}
    try:
        ours = {"labelSelector": "app.kubernetes.io/name=loadaware"}
        async for registration in list_objects(kube, REGISTRATIONS, Registration, ours):
            lease = (registration.metadata.annotations or {}).get(_LEASE_ANNOTATION)
            if registration.covers(labels) and not (lease and await _has_lapsed(kube, lease)):
                return True
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        # A team may read its own namespace and no more.
        return labels.get(STEER_LABEL) == "true"
    return False


async def _has_lapsed(kube: KubeApi, lease_path: str) -> bool:
    """The webhook stops steering half a term after the last renewal. The API server's clock judges, not ours."""
    reply, now = await kube.get_dated(lease_path, timeout=30, max_bytes=2**20)
    term = decode(reply, Lease).spec
    if not (term.holder_identity and term.renew_time):
        return True
    renewed = datetime.fromisoformat(term.renew_time).timestamp()
    return now is not None and now - renewed > term.lease_duration_seconds / 2


async def _delete_while_unbound(kube: KubeApi, listed: _Pod, *, dry_run: bool) -> WaitingPod | None:
    """None if it has been bound or has gone in the meantime."""
    path, pod = f"/api/v1/namespaces/{listed.metadata.namespace}/pods/{listed.metadata.name}", listed
    try:
        for _ in range(_ATTEMPTS):
            try:
                await _delete(kube, path, pod.metadata, dry_run=dry_run)
                return _outcome(pod, "would delete" if dry_run else "deleted", "its controller makes a new one")
            except KubeError as error:
                if error.status != 409:
                    raise
            pod = decode(await kube.request("GET", path), _Pod)
            if pod.spec.node_name or (pod.metadata.uid, pod.owner) != (listed.metadata.uid, listed.owner):
                return None
    except KubeError as error:
        return None if error.status == 404 else _outcome(pod, "failed", str(error))
    return _outcome(pod, "failed", "it keeps changing: run this again")


async def _delete(kube: KubeApi, path: str, metadata: _Metadata, *, dry_run: bool) -> None:
    # A binding changes the version, so this fails with 409 for a pod that has got a node.
    unchanged = {"uid": metadata.uid, "resourceVersion": metadata.resource_version}
    of_job = _JOB_FINALIZER in metadata.finalizers
    # A Job's pod gets a dry run first, so that one which we may not delete keeps its finalizer.
    options = {"preconditions": unchanged, "dryRun": ["All"] if dry_run or of_job else []}
    await kube.request("DELETE", path, body=options)
    if of_job and not dry_run:
        await _hide_from_job(kube, path, metadata)
        # Its Job would no longer see it finish, so it must go even if it is bound this instant.
        await kube.request("DELETE", path, body={"preconditions": {"uid": metadata.uid}})


async def _hide_from_job(kube: KubeApi, path: str, metadata: _Metadata) -> None:
    others = [finalizer for finalizer in metadata.finalizers if finalizer != _JOB_FINALIZER]
    patch = {"metadata": {"resourceVersion": metadata.resource_version, "finalizers": others}}
    try:
        await kube.request("PATCH", path, body=patch, content_type=_MERGE_PATCH)
    except KubeError as error:
        if error.status != 403:
            raise
        # A person may patch pods. The chart's accounts, like any scheduler's, may only patch their status.
        await kube.request("PATCH", f"{path}/status", body=patch, content_type=_MERGE_PATCH)


def _outcome(pod: _Pod, action: Action, reason: str) -> WaitingPod:
    owner = pod.owner
    name = f"{pod.metadata.namespace}/{pod.metadata.name}"
    return WaitingPod(name, f"{owner.kind}/{owner.name}" if owner else None, action, reason)
