"""Each pool's Deployment of placeholders. The floor is stored on it, and so outlives any daemon."""

import hashlib
from typing import Any, Final

import msgspec

from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.capacity.floor import Floor
from loadaware.capacity.pools import NodePool
from loadaware.core.cluster import wire
from loadaware.core.cluster.placeholder import PLACEHOLDER_LABEL, PLACEHOLDER_PREFIX
from loadaware.core.cluster.records import DEFAULT_SCHEDULER

# The placeholders run as this account, which has no rights, and it owns their Deployments. The chart makes it only for
# `capacity: enforce`, so the garbage collector cleans up after an upgrade or uninstall that leaves no daemon able to.
SERVICE_ACCOUNT: Final = "loadaware-floor"

_STATE: Final = "loadaware.io/floor"
_TEMPLATE_HASH: Final = "loadaware.io/template-hash"
_LEASE: Final = "loadaware.io/lease"
_LONGEST_KEY: Final = 40
_TIMEOUT: Final = 10.0


class _Spec(wire.Wire):
    replicas: int = 0


class _Status(wire.Wire):
    conditions: list[wire.Condition] | None = None


class Deployment(wire.Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def floor(self) -> Floor:
        try:
            return msgspec.json.decode((self.metadata.annotations or {}).get(_STATE, ""), type=Floor)
        except ValueError:
            # An annotation that someone has spoiled costs the memory of the last hour, and is written anew.
            return Floor(self.spec.replicas)

    @property
    def refusal(self) -> str:
        """Why its pods cannot be created: a quota, say, or an admission policy."""
        conditions = self.status.conditions or ()
        return next(
            (found.message for found in conditions if (found.type, found.status) == ("ReplicaFailure", "True")), ""
        )


class _List(wire.Wire):
    items: list[Deployment] | None = None


def deployment_name(pool: str) -> str:
    """A NodeScore's name can be too long for a label's value, or to stand in a pod's name."""
    if len(pool) > _LONGEST_KEY:
        pool = f"{pool[: _LONGEST_KEY - 9].rstrip('.-')}-{hashlib.sha256(pool.encode()).hexdigest()[:8]}"
    return PLACEHOLDER_PREFIX + pool


class Placeholders:
    """Methods raise KubeError. `lease` names the Lease of the daemons that hold these floors, if they have one."""

    def __init__(self, kube: KubeApi, namespace: str, lease: str) -> None:
        self._kube, self._namespace, self._lease = kube, namespace, lease
        self._path = f"/apis/apps/v1/namespaces/{namespace}/deployments"
        self._owner_path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{SERVICE_ACCOUNT}"

    async def read(self) -> dict[str, Deployment]:
        reply = await self._kube.request(
            "GET", self._path, params={"labelSelector": PLACEHOLDER_LABEL}, timeout=_TIMEOUT
        )
        names = ((found.metadata.name, found) for found in msgspec.json.decode(reply, type=_List).items or ())
        return {name: found for name, found in names if name.startswith(PLACEHOLDER_PREFIX)}

    def count_refused(self, pool: NodePool) -> int:
        """The pool's placeholders that the scheduler has found no node for."""
        key = f"{self._namespace}/{_labels(pool)[PLACEHOLDER_LABEL]}"
        pods = pool.nodes.cluster.by_label(PLACEHOLDER_LABEL).get(key, {}).values()
        return sum(1 for pod in pods if pod.refusal and not (pod.node_name or pod.terminating))

    def is_ours(self, stored: Deployment) -> bool:
        """A dry run on someone's laptop must not take away the floors of the daemon in the cluster."""
        return (stored.metadata.annotations or {}).get(_LEASE, "") == self._lease

    async def hold(self, pool: NodePool, floor: Floor, replicas: int, image: str, stored: Deployment | None) -> None:
        name, labels, template = deployment_name(pool.name), _labels(pool), pod_template(pool, floor, image)
        annotations = {
            _STATE: msgspec.json.encode(floor).decode(),
            _TEMPLATE_HASH: hashlib.sha256(msgspec.json.encode(template)).hexdigest()[:16],
            _LEASE: self._lease,
        }
        metadata: dict[str, Any] = {"name": name, "labels": labels, "annotations": annotations}
        spec = {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            # One pod more than the floor, even for a moment, would buy a node.
            "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "10%"}},
            "revisionHistoryLimit": 0,
            "template": template,
        }
        manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
        if stored is None:
            reply = await self._kube.request("GET", self._owner_path, timeout=_TIMEOUT)
            uid = msgspec.json.decode(reply, type=wire.Object).metadata.uid
            metadata["ownerReferences"] = [
                {"apiVersion": "v1", "kind": "ServiceAccount", "name": SERVICE_ACCOUNT, "uid": uid}
            ]
            await self._kube.request("POST", self._path, body=manifest, timeout=_TIMEOUT)
        elif stored.spec.replicas != replicas or not annotations.items() <= (stored.metadata.annotations or {}).items():
            # With the version, a leader that was paused cannot undo what its successor has written.
            metadata["resourceVersion"] = stored.metadata.resource_version
            await self._kube.request(
                "PATCH",
                f"{self._path}/{name}",
                body=manifest,
                content_type="application/merge-patch+json",
                timeout=_TIMEOUT,
            )

    async def remove(self, name: str) -> None:
        try:
            await self._kube.request("DELETE", f"{self._path}/{name}", timeout=_TIMEOUT)
        except KubeError as error:
            if error.status != 404:
                raise


def _labels(pool: NodePool) -> dict[str, str]:
    return {PLACEHOLDER_LABEL: deployment_name(pool.name).removeprefix(PLACEHOLDER_PREFIX)}


def pod_template(pool: NodePool, floor: Floor, image: str) -> dict[str, Any]:
    labels = _labels(pool)
    size = floor.node_size.requirements if floor.node_size else []
    terms = [wire.NodeTerm([*term, *size]) for term in pool.terms if term or size]
    container = {
        "name": "pause",
        "image": image,
        # Zeros, so that a full node has room for it. A LimitRange, and the scheduler's scores, would fill in blanks.
        "resources": {"requests": {"cpu": "0", "memory": "0"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    one_to_a_node = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        # While there are fewer nodes than this, the emptiest is taken to have no placeholder, so none may have two.
        # Anti-affinity would do the same, but the scheduler would check it for every other pod.
        "minDomains": 100_000,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": labels},
    }
    # A node that is short of memory turns away pods that request nothing, and its placeholder would buy another.
    tolerations = [wire.Toleration("node.kubernetes.io/memory-pressure", "Exists", effect="NoSchedule")]
    tolerations += [wire.Toleration(taint.key, value=taint.value, effect=taint.effect) for taint in pool.taints]
    return {
        "metadata": {
            "labels": labels | {"loadaware.io/steer": "false", "sidecar.istio.io/inject": "false"},
            "annotations": {"linkerd.io/inject": "disabled", "cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
        },
        "spec": {
            "schedulerName": DEFAULT_SCHEDULER,
            "serviceAccountName": SERVICE_ACCOUNT,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
            # No runAsUser: the pause image has a user of its own, and OpenShift assigns one.
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "affinity": wire.Affinity(wire.NodeAffinity(wire.NodeSelector(terms))) if terms else None,
            "tolerations": tolerations,
            "topologySpreadConstraints": [one_to_a_node],
            "containers": [container],
        },
    }
