"""Which pods may be steered. When in doubt a pod stays as it was, since the default scheduler is never wrong for it.

The chart repeats most of these rules as the webhook's `matchConditions`, so that such pods never wait for us.
"""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Final

from loadaware.base.findings import Finding
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.decoding import decode
from loadaware.core.cluster import wire
from loadaware.core.cluster.records import Pod

STEER_LABEL: Final = "loadaware.io/steer"
# Tells a pod that we steered from one whose template names our scheduler.
STEERED_ANNOTATION: Final = "loadaware.io/steered"
# Reserved by Kubernetes, OpenShift and GKE. A label selector cannot match a prefix.
SYSTEM_NAMESPACES: Final = ("kube-", "openshift-", "gke-")
_SYSTEM_PRIORITIES: Final = ("system-cluster-critical", "system-node-critical")
# The first kube-scheduler that counts a pod's own `spec.resources` by default.
_POD_RESOURCES_SINCE: Final = 34
# From this release on, what a scheduler must know of a pod has come as new fields of `spec`, which we can see. Before
# it, features came inside old fields: sidecars, and options of spread constraints.
_FIELDS_TELL_SINCE: Final = 29
_LONG_KNOWN_FIELDS: Final = frozenset({
    "activeDeadlineSeconds", "affinity", "automountServiceAccountToken", "containers", "dnsConfig", "dnsPolicy",
    "enableServiceLinks", "hostAliases", "hostIPC", "hostNetwork", "hostPID", "hostUsers", "hostname",
    "imagePullSecrets", "initContainers", "nodeSelector", "os", "overhead", "preemptionPolicy", "priority",
    "priorityClassName", "readinessGates", "restartPolicy", "runtimeClassName", "schedulerName", "schedulingGates",
    "securityContext", "serviceAccount", "serviceAccountName", "setHostnameAsFQDN", "shareProcessNamespace",
    "subdomain", "terminationGracePeriodSeconds", "tolerations", "topologySpreadConstraints", "volumes",
})  # fmt: skip


def is_exempt(pod: Pod) -> bool:
    """Whether it has opted out, or must start even when nothing of ours works."""
    return (
        pod.labels.get(STEER_LABEL) == "false"
        or pod.labels.get("app.kubernetes.io/name") == "loadaware"
        or pod.namespace.startswith(SYSTEM_NAMESPACES)
        or pod.priority_class in _SYSTEM_PRIORITIES
        or pod.of_daemon_set
    )


def why_unplaceable(pod: Pod) -> str:
    """What our scheduler might get wrong about the pod, whatever its version. Empty if nothing."""
    if pod.scheduling_group:
        return "it is in one of Kubernetes' own gangs, which need a feature gate"
    if pod.constraints.resource_claims:
        return "it has a resource claim, and two schedulers could allocate one device twice"
    # Only the cluster's own scheduler is sure to have the extender, or the DRA feature gate, that stands behind one.
    if extended := [resource for resource in pod.demand.limits if "/" in resource]:
        return f"it asks for the extended resource {extended[0]}"
    if any(toleration.operator in ("Gt", "Lt") for toleration in pod.constraints.tolerations or ()):
        return "it has a Gt or Lt toleration, which needs a feature gate"
    return pod.incomplete


class _ServerVersion(wire.Wire):
    minor: str = ""
    emulation_minor: str = ""


@dataclass(frozen=True)
class Versions:
    """The minor versions of our scheduler and of the API server."""

    scheduler: int
    server: int

    @classmethod
    async def read(cls, kube: KubeApi, scheduler_version: str) -> "Versions":
        """Raises KubeError, or ValueError for a malformed reply."""
        server = decode(await kube.request("GET", "/version"), _ServerVersion)
        # Vendors write "30+".
        minor = re.sub(r"\D", "", server.emulation_minor or server.minor)
        return cls(int(scheduler_version.split(".")[1]), int(minor))

    @property
    def usable(self) -> bool:
        """Kubernetes allows a scheduler to be one minor behind the API server, and never ahead."""
        return self.scheduler == self.server or self.server - 1 == self.scheduler >= _FIELDS_TELL_SINCE

    def finding(self) -> Finding:
        message = f"the second scheduler is 1.{self.scheduler} and the API server is 1.{self.server}"
        if self.scheduler == self.server:
            return Finding("scheduler", True, message)
        which = "pods with newer fields, such as pod-level resources," if self.usable else "new pods"
        fix = f"Run `helm upgrade` against this cluster, or set scheduler.image.tag to a v1.{self.server} release."
        return Finding("scheduler", False, f"{message}, so {which} are not steered", fix, "version")


def understands(versions: Versions | None, fields: Set[str]) -> bool:
    """Whether our scheduler heeds all these fields of a pod's `spec`. It would ignore one in silence, and bind."""
    if versions is None or versions.scheduler != versions.server:
        return fields <= _LONG_KNOWN_FIELDS and (versions is None or versions.usable)
    return "resources" not in fields or versions.scheduler >= _POD_RESOURCES_SINCE
