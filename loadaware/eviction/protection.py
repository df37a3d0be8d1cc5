"""Pods that stay because of what they are."""

import math
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import Final, NamedTuple

from loadaware.base.settings import parse_duration
from loadaware.core.cluster import wire
from loadaware.core.cluster.matching import parse_selector, selects, tolerates
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.placer import Placer
from loadaware.eviction.settings import EvictionSettings

HOT_TAINT: Final = wire.Taint("loadaware.io/hot", "true", "PreferNoSchedule")
# Ours, as a label or an annotation: "false" keeps the pod.
EVICT: Final = "loadaware.io/evict"
OPT_IN: Final = "descheduler.alpha.kubernetes.io/evict"
OPT_OUT: Final = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
DO_NOT_DISRUPT: Final = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT: Final = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES: Final = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
# Karpenter's name for it before v1beta1.
_DO_NOT_EVICT: Final = "karpenter.sh/do-not-evict"
# Istio and Linkerd inject these on disk, for sockets, certificates and a lock that each new sidecar makes again.
_MESH_VOLUMES: Final = frozenset(
    {"istio-data", "workload-socket", "credential-socket", "workload-certs", "linkerd-proxy-init-xtables-lock"}
)
_VOLCANO_GROUP: Final = "scheduling.k8s.io/group-name"
# Labels or annotations. A bound pod's record has only the annotations that cluster/records.py keeps.
_GANG_KEYS: Final = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "gang.scheduling.koordinator.sh/name",
    "kueue.x-k8s.io/pod-group-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    _VOLCANO_GROUP,
)


class Blocker(NamedTuple):
    """Why a pod is not evicted. `reason` is one of a fixed set."""

    reason: str
    detail: str = ""


def opted_in(pod: Pod) -> bool:
    return OPT_IN in pod.annotations


class Protection:
    def __init__(self, settings: EvictionSettings, placer: Placer, steers: Callable[[Pod], bool], now: float) -> None:
        self._settings = settings
        self._selector = parse_selector(settings.label_selector)
        self._namespace_selector = parse_selector(settings.namespace_selector)
        self._nodes = placer.cluster.nodes
        self._related = placer.feasibility.related
        self._steers = steers
        self._now = now

    def reason(self, pod: Pod) -> Blocker | None:
        return next(chain(self._by_kind(pod), self._by_selection(pod), self._by_marks(pod), self._by_state(pod)), None)

    def _by_kind(self, pod: Pod) -> Iterator[Blocker]:
        annotations = pod.annotations
        if pod.terminating:
            yield Blocker("terminating")
        if (
            "kubernetes.io/config.mirror" in annotations
            or annotations.get("kubernetes.io/config.source", "api") != "api"
        ):
            yield Blocker("static pod")
        if pod.owner is None:
            yield Blocker("no owner", "nothing would replace it")
        elif pod.owner.kind in ("DaemonSet", "Node", *self._settings.protected_owner_kinds):
            yield Blocker("protected owner", pod.owner.kind)
        if pod.priority >= self._settings.protected_priority:
            yield Blocker("protected priority", f"{pod.priority} {pod.priority_class}".strip())
        if pod.incomplete:
            yield Blocker("constraint not evaluated", pod.incomplete)
        yield from _gangs(pod)
        if pod.phase != "Running":
            yield Blocker("not running")

    def _by_selection(self, pod: Pod) -> Iterator[Blocker]:
        settings = self._settings
        included = not settings.namespaces or any(fnmatchcase(pod.namespace, glob) for glob in settings.namespaces)
        if not included or any(fnmatchcase(pod.namespace, glob) for glob in settings.excluded_namespaces):
            yield Blocker("namespace not selected")
        if settings.namespace_selector:
            labels = self._related.namespace_labels(pod.namespace)
            if labels is None:
                yield Blocker("namespace not selected", "namespaces are not listed, so their labels are unknown")
            elif not selects(self._namespace_selector, labels):
                yield Blocker("namespace not selected", settings.namespace_selector)
        if not selects(self._selector, pod.labels):
            yield Blocker("labels not selected", settings.label_selector)

    def _by_marks(self, pod: Pod) -> Iterator[Blocker]:
        """A mark to stay beats any mark to go."""
        annotations, node = pod.annotations, self._nodes.get(pod.node_name)
        if any(marks.get(EVICT, "true") != "true" for marks in (pod.labels, annotations)):
            yield Blocker("opted out", EVICT)
        if OPT_OUT in annotations:
            yield Blocker("opted out", OPT_OUT)
        for key in (DO_NOT_DISRUPT, _DO_NOT_EVICT):
            if self._now - pod.started_at < _protected_seconds(annotations.get(key, "false")):
                yield Blocker("opted out", key)
        if annotations.get(SAFE_TO_EVICT, "true") != "true":
            yield Blocker("opted out", SAFE_TO_EVICT)
        if node and node.annotations.get(DO_NOT_DISRUPT) == "true":
            yield Blocker("opted out", f"its node has {DO_NOT_DISRUPT}")

    def _by_state(self, pod: Pod) -> Iterator[Blocker]:
        settings, constraints = self._settings, pod.constraints
        if not (opted_in(pod) or pod.annotations.get(SAFE_TO_EVICT) == "true"):
            disposable = _MESH_VOLUMES.union(map(str.strip, pod.annotations.get(SAFE_VOLUMES, "").split(",")))
            kept = next((name for name in constraints.local_volumes or () if name not in disposable), None)
            if kept is not None and not settings.evict_local_storage:
                yield Blocker("local storage", f"the volume {kept} is on the node's disk")
            if pod.claims and not settings.evict_volume_claims:
                yield Blocker("volume claim", f"set evictVolumeClaims, or {OPT_IN} on the pod")
        if (age := self._now - pod.started_at) < settings.min_pod_age:
            yield Blocker("too young", f"started {max(age, 0):.0f}s ago; minPodAge is {settings.min_pod_age:g}s")
        if not self._steers(pod):
            if not settings.taint:
                yield Blocker("not steered", "its replacement's scheduler does not ask us, so it may come back")
            elif tolerates(pod.constraints.tolerations, HOT_TAINT):
                yield Blocker("not steered", f"it tolerates {HOT_TAINT.key}, so its replacement may come back")


def _protected_seconds(mark: str) -> float:
    """Karpenter takes `true` or a time from the pod's start. A misspelt mark was still meant to protect."""
    try:
        return -math.inf if mark == "false" else parse_duration(mark) if mark[-1:].isalpha() else math.inf
    except ValueError:
        return math.inf


def _gangs(pod: Pod) -> Iterator[Blocker]:
    if pod.scheduling_group:
        yield Blocker("gang member", f"the scheduling group {pod.scheduling_group}")
    for key in _GANG_KEYS:
        group = pod.labels.get(key) or pod.annotations.get(key)
        if key == _VOLCANO_GROUP and pod.owner and group == f"podgroup-{pod.owner.uid}":
            # Volcano makes this group for any workload. Its minimum size is set on the owner, which we do not watch.
            if not opted_in(pod):
                yield Blocker("gang member", f"Volcano groups it by its owner; if that is no gang, set {OPT_IN}")
        elif group:
            yield Blocker("gang member", f"{key}={group}")
