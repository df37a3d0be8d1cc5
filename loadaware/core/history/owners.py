"""Finds the history key of a Prometheus series, whose pod may be long gone."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Final

from loadaware.core.cluster.placeholder import PLACEHOLDER_PREFIX
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.workload import (
    WORKLOAD_LABEL,
    controlled_key,
    family_name,
    labelled_key,
    name_prefix,
    without_generated,
)

# Stands for the controller's kind where a pod's label names its history.
LABEL_KIND: Final = "Workload"
# The name of a pod that is numbered, as a StatefulSet's are. A random suffix has five characters.
MEMBER_PATTERN: Final = "(.+-[0-9]{1,4})"
_MEMBER: Final = re.compile(MEMBER_PATTERN)
# Kubernetes writes hashes without vowels. A word such as the last of "web-migrate" must not pass for one.
_TEMPLATE_HASH: Final = re.compile(r"[bcdfghjklmnpqrstvwxz]{6,10}|(?=.*\d)[a-z0-9]{5,10}")
_REAL_HASH: Final = re.compile(r"-[2456789bcdfghjklmnpqrstvwxz]{6,10}$")
# Stands for the kind of a workload that has no pod now, and whose pods' names do not show it.
_UNKNOWN_KIND: Final = "?"
# Azure's Prometheus may give label values in any case.
_KINDS: Final = {
    kind.lower(): kind
    for kind in (
        *("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "Node", "Pod"),
        *("Workflow", "SparkApplication", LABEL_KIND),
    )
}


def history_key_by_names(namespace: str, kind: str, name: str, prefix: str) -> str:
    """Of a pod whose name has this prefix, and whose controller has this kind and name."""
    namespace, name = namespace.lower(), name.lower()
    kind = _KINDS.get(kind.lower()) or (_UNKNOWN_KIND if kind.islower() or kind.isupper() else kind)
    if kind == LABEL_KIND:
        return labelled_key(namespace, name)
    suffix = name.rpartition("-")[2]
    key = controlled_key(namespace, kind, name, prefix, suffix if _TEMPLATE_HASH.fullmatch(suffix) else None)
    return without_kind(key) if kind == _UNKNOWN_KIND else key


def _key_by_prefix(namespace: str, prefix: str) -> str:
    """Only the pods of CronJobs and Deployments show their kind in their names."""
    may_be_a_run = without_generated(prefix) != prefix and not _REAL_HASH.search(prefix)
    for kind in ("Job",) if may_be_a_run else ("Job", "ReplicaSet"):
        key = history_key_by_names(namespace, kind, prefix, prefix)
        if not key.startswith(f"{namespace}/{kind}/"):
            return key
    return without_kind(f"{namespace}//{prefix}")


def without_kind(key: str) -> str:
    """The name under which history was filed if the workload had no pod when it was read."""
    return f"{key.partition('/')[0]}/{_UNKNOWN_KIND}/{family_name(key.rpartition('/')[2])}"


class Census:
    """An index of the pods that exist. They tell what names cannot, such as whether `db-0` is a StatefulSet's."""

    def __init__(self) -> None:
        self.pods_in: Counter[str] = Counter()
        self.replicas: Counter[str] = Counter()
        # By "namespace/name": the numbered pods.
        self.members: dict[str, Pod] = {}
        # One pod of each workload.
        self.examples: dict[str, Pod] = {}
        self._by_owner: dict[tuple[str, str, str, str], str] = {}
        # These give None where pods of several workloads match.
        self._by_prefix: dict[tuple[str, str], str | None] = {}
        # By the key that names alone would suggest for an earlier release or run.
        self._by_guess: dict[str, str | None] = {}

    def add(self, pod: Pod) -> None:
        self.pods_in[pod.namespace] += 1
        self.replicas[pod.history_key] += 1
        if _MEMBER.fullmatch(pod.name):
            self.members[pod.key] = pod
        self.note(pod)

    def note(self, pod: Pod) -> None:
        """Learn its names without counting it."""
        self.examples[pod.history_key] = pod
        prefix, owner = name_prefix(pod.name), pod.owner
        if owner:
            self._by_owner[pod.namespace, owner.kind.lower(), owner.name, prefix] = pod.history_key
        if self._by_prefix.get((pod.namespace, prefix)) == pod.history_key:
            return
        self._by_prefix[pod.namespace, prefix] = None if (pod.namespace, prefix) in self._by_prefix else pod.history_key
        guesses = [_key_by_prefix(pod.namespace, prefix)]
        if owner and WORKLOAD_LABEL in pod.labels:
            guesses.append(history_key_by_names(pod.namespace, owner.kind, owner.name, prefix))
        for guess in guesses:
            if self._by_guess.setdefault(guess, pod.history_key) != pod.history_key:
                self._by_guess[guess] = None

    def key_of_series(self, labels: Mapping[str, str]) -> str | None:
        namespace, prefix, name = (labels.get(label, "").lower() for label in ("namespace", "prefix", "owner_name"))
        return self.key(namespace, prefix, labels.get("owner_kind", ""), name)

    def key(self, namespace: str, prefix: str, kind: str = "", name: str = "") -> str | None:
        """`kind` and `name` are the controller's, if that is known. None for a placeholder, or if in doubt."""
        if prefix.startswith(PLACEHOLDER_PREFIX):
            return None
        if kind:
            if known := self._by_owner.get((namespace, kind.lower(), name, prefix)):
                return known
            guess = history_key_by_names(namespace, kind, name, prefix)
        elif (namespace, prefix) in self._by_prefix:
            return self._by_prefix[namespace, prefix]
        else:
            guess = _key_by_prefix(namespace, prefix)
        return guess if guess in self.examples else self._by_guess.get(guess) or guess
