"""Whose pod it is. There are two answers, and both read "namespace/Kind/name".

- The *workload* is the controller that replaces the pod. Stored eviction ledgers hold these names.
- The *history key* is shared by all pods whose past predicts this one's use, across releases and runs. For a Deployment
  it is the workload. For the Jobs `migrate-7xk2q` and `migrate-hjklm`, which are two workloads, it is `Job/migrate`.

Of a pod that has gone, Prometheus knows only names. So a history key follows from names wherever it can.
"""

import re
import sys
from typing import Final

from loadaware.core.cluster import wire

WORKLOAD_LABEL: Final = "loadaware.io/workload"
# Captures a pod's name without its random or ordinal suffix. The API server cuts the prefix of a generated name at 58
# characters, dash or not. Prometheus evaluates this pattern too.
PREFIX_PATTERN: Final = "(.{58}).{5}|(.+?)(?:-[a-z0-9]{5}|-[0-9]+)?"
_PREFIX: Final = re.compile(PREFIX_PATTERN, re.DOTALL)
# A CronJob names each Job after itself and the scheduled time in minutes.
_CRON_SUFFIX: Final = re.compile(r"-\d{8,}$")
_COUNTER: Final = re.compile(r"-\d+$")
# A UUID; a time or a hash; or the suffix of `generateName`, which has no vowels so that it never spells a word.
_GENERATED: Final = re.compile(
    r"-(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=[a-f]*\d)[0-9a-f]{6,}|[0-9bcdfghjklmnpqrstvwxz]{5})(?=-|$)"
)
# Their names are chosen by people, and last.
_LASTING_KINDS: Final = ("Deployment", "CronJob", "StatefulSet", "DaemonSet", "ReplicaSet", "Node")
# Their pods do different work, and are named after it: a workflow's steps, Spark's driver and executors.
_KINDS_WITH_ROLES: Final = ("Workflow", "SparkApplication")
# Argo Rollouts' ReplicaSets have the names that a Deployment's would, so the two share a history.
_REVISION_LABELS: Final = ("pod-template-hash", "rollouts-pod-template-hash")


def workload_of(pod: wire.Metadata) -> str:
    kind, name = _controller(pod) or ("Pod", pod.name)
    return _named(pod.namespace or "default", *_parent(kind, name, (pod.labels or {}).get("pod-template-hash")))


def history_key_of(pod: wire.Metadata) -> str:
    namespace, labels = pod.namespace or "default", pod.labels or {}
    if chosen := labels.get(WORKLOAD_LABEL):
        return labelled_key(namespace, chosen)
    if controller := _controller(pod):
        revision = labels.get(_REVISION_LABELS[0]) or labels.get(_REVISION_LABELS[1])
        prefix = "" if controller[0] in _LASTING_KINDS else name_prefix(pod.name)
        return controlled_key(namespace, *controller, prefix, revision)
    return _named(namespace, "Pod", without_generated(pod.name))


def labelled_key(namespace: str, label: str) -> str:
    # Azure's Prometheus does not keep the case of label values.
    return _named(namespace, "Workload", label.lower())


def controlled_key(namespace: str, kind: str, name: str, prefix: str, revision: str | None) -> str:
    """`kind` and `name` are the controller's, and `revision` the hash that ends the name of a ReplicaSet."""
    kind, name = _parent(kind, name, revision)
    if kind == "ReplicationController" and _COUNTER.search(name):
        kind, name = "DeploymentConfig", _COUNTER.sub("", name)
    elif kind == "Pod" or (kind in _KINDS_WITH_ROLES and prefix.startswith(name)):
        name = family_name(prefix)
    elif kind == "Job":
        name = family_name(name)
    elif kind not in _LASTING_KINDS:
        name = without_generated(name)
    return _named(namespace, kind, name)


def name_prefix(pod_name: str) -> str:
    match = _PREFIX.fullmatch(pod_name)
    return match[1] or match[2] if match else pod_name


def without_generated(name: str) -> str:
    return _GENERATED.sub("", name)


def family_name(name: str) -> str:
    """What the names of all runs of one thing share."""
    return _COUNTER.sub("", without_generated(name))


def _controller(pod: wire.Metadata) -> tuple[str, str] | None:
    return next(((owner.kind, owner.name) for owner in pod.owner_references or () if owner.controller), None)


def _parent(kind: str, name: str, revision: str | None) -> tuple[str, str]:
    """The Deployment of a ReplicaSet, or the CronJob of a Job, where the name shows one."""
    if kind == "ReplicaSet" and name.endswith(f"-{revision}"):
        return "Deployment", name.removesuffix(f"-{revision}")
    if kind == "Job" and _CRON_SUFFIX.search(name):
        return "CronJob", _CRON_SUFFIX.sub("", name)
    return kind, name


def _named(namespace: str, kind: str, name: str) -> str:
    return sys.intern(f"{namespace}/{kind}/{name}")
