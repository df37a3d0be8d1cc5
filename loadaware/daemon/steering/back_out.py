"""Returns waiting pods to the default scheduler. `schedulerName` cannot be edited, so the pods must be replaced."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Final, Literal
from urllib.parse import quote

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.base.kube.errors import KubeError
from loadaware.base.kube.paging import list_objects
from loadaware.core.cluster import wire

# The controllers that are known to make a deleted pod again, and their collections.
_REPLACE_PODS: Final = {
    ("apps/v1", "ReplicaSet"): "/apis/apps/v1/namespaces/{}/replicasets",
    ("apps/v1", "StatefulSet"): "/apis/apps/v1/namespaces/{}/statefulsets",
    ("batch/v1", "Job"): "/apis/batch/v1/namespaces/{}/jobs",
    ("v1", "ReplicationController"): "/api/v1/namespaces/{}/replicationcontrollers",
}
_ATTEMPTS: Final = 3

Action = Literal["deleted", "would delete", "left", "failed"]


class WaitingPod(msgspec.Struct):
    pod: str
    controller: str | None
    action: Action
    reason: str


class _Owner(msgspec.Struct, rename="camel", frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class _Metadata(wire.Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    owner_references: tuple[_Owner, ...] = ()


class _PodSpec(msgspec.Struct, rename="camel", frozen=True):
    node_name: str = ""
    scheduler_name: str = ""


class _Pod(wire.Wire):
    metadata: _Metadata
    spec: _PodSpec

    @property
    def owner(self) -> _Owner | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)


class _Template(msgspec.Struct, rename="camel", frozen=True):
    spec: _PodSpec = _PodSpec()


class _ControllerSpec(wire.Wire):
    template: _Template = _Template()
    # Of a Job.
    backoff_limit: int = 0
    backoff_limit_per_index: int | None = None
    pod_failure_policy: object = None


class _ControllerStatus(msgspec.Struct, rename="camel", frozen=True):
    failed: int = 0


class _Controller(wire.Wire):
    metadata: _Metadata
    spec: _ControllerSpec
    status: _ControllerStatus = _ControllerStatus()


async def back_out(kube: KubeApi, schedulers: Sequence[str], *, dry_run: bool) -> AsyncIterator[WaitingPod]:
    """Raises KubeError if the pods cannot be listed. One that fails after that does not stop the others."""
    by_owner = defaultdict[tuple[str, _Owner | None], list[_Pod]](list)
    for name in dict.fromkeys(schedulers):
        waiting = {"fieldSelector": f"spec.schedulerName={name},spec.nodeName=,status.phase=Pending"}
        async for pod in list_objects(kube, "/api/v1/pods", _Pod, waiting):
            if not pod.metadata.deletion_timestamp:
                by_owner[pod.metadata.namespace, pod.owner].append(pod)
    for (namespace, owner), pods in by_owner.items():
        try:
            obstacle = await _why_not_replaced(kube, namespace, owner, len(pods), schedulers)
        except KubeError as error:
            for pod in pods:
                yield _outcome(pod, "failed", str(error))
            continue
        for pod in pods:
            if obstacle:
                yield _outcome(pod, "left", obstacle)
            elif outcome := await _delete_while_unbound(kube, pod, dry_run=dry_run):
                yield outcome


async def _why_not_replaced(
    kube: KubeApi, namespace: str, owner: _Owner | None, waiting: int, schedulers: Sequence[str]
) -> str:
    if owner is None:
        return "it has no controller: create it again without schedulerName"
    if (collection := _REPLACE_PODS.get((owner.api_version, owner.kind))) is None:
        return f"a {owner.kind} may not make it again: delete it yourself if yours does"
    try:
        reply = await kube.request("GET", f"{collection.format(namespace)}/{quote(owner.name, safe='')}")
        controller = decode(reply, _Controller)
    except KubeError as error:
        if error.status not in (400, 404):
            raise
        controller = None
    except ValueError:
        controller = None
    if not controller or controller.metadata.uid != owner.uid or controller.metadata.deletion_timestamp:
        return "its controller is gone"
    spec = controller.spec
    if spec.template.spec.scheduler_name in schedulers:
        return "its replacement would wait too: take schedulerName out of the workload's template"
    has_own_rules = spec.pod_failure_policy or spec.backoff_limit_per_index is not None
    if owner.kind == "Job" and (has_own_rules or controller.status.failed + waiting > spec.backoff_limit):
        return "a deleted pod counts as failed, which could fail the Job: suspend and resume the Job"
    return ""


async def _delete_while_unbound(kube: KubeApi, pod: _Pod, *, dry_run: bool) -> WaitingPod | None:
    """None if it has been bound or has gone in the meantime."""
    path = f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.metadata.name}"
    # A binding changes the version, so no pod that has a node is ever deleted.
    preconditions = {"uid": pod.metadata.uid, "resourceVersion": pod.metadata.resource_version}
    try:
        for _ in range(_ATTEMPTS):
            try:
                options = {"preconditions": preconditions, "dryRun": ["All"] if dry_run else []}
                await kube.request("DELETE", path, body=options)
                return _outcome(pod, "would delete" if dry_run else "deleted", "its controller makes a new one")
            except KubeError as error:
                if error.status != 409:
                    raise
            now = decode(await kube.request("GET", path), _Pod)
            if now.spec.node_name or (now.metadata.uid, now.owner) != (pod.metadata.uid, pod.owner):
                return None
            preconditions["resourceVersion"] = now.metadata.resource_version
    except KubeError as error:
        return None if error.status == 404 else _outcome(pod, "failed", str(error))
    return _outcome(pod, "failed", "it keeps changing: run this again")


def _outcome(pod: _Pod, action: Action, reason: str) -> WaitingPod:
    owner = pod.owner
    name = f"{pod.metadata.namespace}/{pod.metadata.name}"
    return WaitingPod(name, f"{owner.kind}/{owner.name}" if owner else None, action, reason)
