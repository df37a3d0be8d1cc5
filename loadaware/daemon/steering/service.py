"""Decides which new pods are steered, and tells why others are not."""

import asyncio
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Final, Literal

from prometheus_client import CollectorRegistry, Gauge

from loadaware.base.findings import Finding, listing
from loadaware.base.kube.client import KubeApi
from loadaware.base.kube.errors import KubeError
from loadaware.base.pacing import paced
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Pod
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.steering.certificate import WebhookCertificate
from loadaware.daemon.steering.rules import (
    STEER_LABEL,
    STEERED_ANNOTATION,
    SYSTEM_NAMESPACES,
    Versions,
    is_exempt,
    understands,
    why_unplaceable,
)
from loadaware.daemon.steering.second_scheduler import SecondScheduler
from loadaware.plugins.policies.coscheduling_groups import LABELS as POD_GROUP_LABELS

# The control plane is upgraded under us, and nothing announces it.
_VERSION_SECONDS: Final = 10.0
_LIST_SECONDS: Final = 5.0

Result = Literal["steered", "exempt", "unplaceable", "scheduler_down"]


class Steering(Job):
    def __init__(
        self,
        live: LiveConfig,
        placer: Placer,
        scheduler: SecondScheduler,
        certificate: WebhookCertificate,
        kube: KubeApi,
        registry: CollectorRegistry,
    ) -> None:
        self._settings, self._placer, self._related = live.settings, placer, placer.feasibility.related
        self._scheduler, self._certificate, self._kube = scheduler, certificate, kube
        self.steer_to = live.settings.webhook.steer_to
        self._versions: Versions | None = None
        # By UID.
        self._unbound: dict[str, Pod] = {}
        if live.settings.second_scheduler.lease_name:
            placer.cluster.on_unbound.append(self._note_unbound)
            count = Gauge("loadaware_waiting_pods", "Pods that wait for our scheduler to try them", registry=registry)
            count.set_function(lambda: len(self._waiting()))
            age = Gauge("loadaware_waiting_pods_oldest_seconds", "The age of the oldest of them", registry=registry)
            age.set_function(lambda: max([0, *(placer.cluster.clock() - pod.created_at for pod in self._waiting())]))

    async def run(self) -> None:
        while scheduler_version := self._settings.second_scheduler.version:
            # The watches report an API server that cannot be reached.
            with suppress(KubeError, ValueError):
                self._versions = await Versions.read(self._kube, scheduler_version)
            await asyncio.sleep(_VERSION_SECONDS)
        await asyncio.Future()

    def findings(self) -> Iterable[Finding]:
        return [self._versions.finding()] if self._versions else []

    def decide(self, pod: Pod, fields: Set[str]) -> Result:
        """For a new pod of a namespace that the webhook covers, with these fields in its `spec`."""
        if not _is_open_to_us(pod):
            return "exempt"
        if self._why_unplaceable(pod) or not understands(self._versions, fields):
            return "unplaceable"
        return "steered" if self._scheduler.leading else "scheduler_down"

    def steers_gang_member(self, pod: Pod) -> bool:
        """Even while our scheduler is down, since a member that the default scheduler got would start alone."""
        return _is_open_to_us(pod) and self.has_coscheduling(self.steer_to)

    def has_coscheduling(self, scheduler_name: str) -> bool:
        profiles = self._placer.profiles
        profile = profiles.get(scheduler_name) or (profiles.get(None) if scheduler_name == self.steer_to else None)
        return profile is not None and "Coscheduling" in profile.plugins

    def next_scheduler(self, pod: Pod) -> str:
        """The scheduler that a replacement of this pod would get now."""
        named = DEFAULT_SCHEDULER if STEERED_ANNOTATION in pod.annotations else pod.scheduler_name
        if named != DEFAULT_SCHEDULER or not self._settings.webhook.listen:
            return named
        labels = self._related.namespace_labels(pod.namespace)
        covered = labels is not None and self._covers(pod.namespace, labels)
        steered = covered and not (self._why_stopped() or is_exempt(pod) or self._why_left(pod))
        return self.steer_to if steered else named

    async def check_namespaces(self) -> list[Finding]:
        """Each namespace that asks to be steered and is not. Only `doctor` asks: a tenant must not set off alerts."""
        namespaces, findings = self._related.namespaces, []
        namespaces.wanted.set()
        await self._related.until_listed(_LIST_SECONDS)
        newest, with_steered_pods = await self._newest_pods()
        for name, namespace in sorted(namespaces.items.items()):
            labels = namespace.metadata.labels or {}
            label, covered = labels.get(STEER_LABEL), self._covers(name, labels)
            if label == "false" or (label is None and not covered):
                continue
            if not self._settings.webhook.listen:
                ok, why, fix = True, "no webhook runs", "To steer it, install with mode: scheduler."
            elif not covered and label != "true":
                ok, why, fix = False, f"its label {STEER_LABEL} is {label!r}", "Set the label to true."
            elif not covered:
                ok, why = False, "it is one of the cluster's own, or in steering.excludedNamespaces"
                fix = "Take the label off, or the namespace out of that list."
            elif why := self._why_stopped():
                ok, fix = False, "See the findings of the scheduler check."
            elif (pod := newest.get(name)) and not self.is_ours(pod) and (why := self._why_left(pod)):
                ok, why = label is None or name in with_steered_pods, f"for the newest, {pod.name}, {why}"
                fix = f"If that is as it should be, label such pods or the namespace {STEER_LABEL}=false."
            else:
                continue
            findings.append(Finding("steering", ok, f"new pods of the namespace {name} are not steered: {why}", fix))
        return findings

    async def _newest_pods(self) -> tuple[dict[str, Pod], set[str]]:
        """By namespace, the newest pod that tells how its pods fare. Also the namespaces that have a pod of ours."""
        newest, with_steered_pods = dict[str, Pod](), set[str]()
        async for pod in paced(list(self._placer.cluster.pods.values())):
            if self.is_ours(pod):
                with_steered_pods.add(pod.namespace)
            # One that was left for no reason is older than the label, and tells nothing.
            elif is_exempt(pod) or not self._why_left(pod):
                continue
            if pod.created_at >= newest.get(pod.namespace, pod).created_at:
                newest[pod.namespace] = pod
        return newest, with_steered_pods

    def _covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return self._certificate.registration.covers(labels) and not namespace.startswith(SYSTEM_NAMESPACES)

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler_name == self.steer_to or pod.scheduler_name in self._placer.profiles

    def _why_stopped(self) -> str:
        """Why no pod at all is steered now."""
        if self._versions and not self._versions.usable:
            return "the second scheduler's version is too far from the API server's"
        return "" if self._scheduler.leading else "no second scheduler leads"

    def _why_left(self, pod: Pod) -> str:
        """As far as the record of an existing pod shows."""
        if pod.scheduler_name != DEFAULT_SCHEDULER and not self.is_ours(pod):
            return f"its template or another webhook has chosen the scheduler {listing([pod.scheduler_name])}"
        if pod.demand.pod_level and not understands(self._versions, {"resources"}):
            return "it has pod-level resources, which the second scheduler's version may ignore"
        return self._why_unplaceable(pod)

    def _why_unplaceable(self, pod: Pod) -> str:
        if any(label in pod.labels for label in POD_GROUP_LABELS) and not self.has_coscheduling(self.steer_to):
            return "it is in a PodGroup, and our profile has no Coscheduling"
        return why_unplaceable(pod)

    def _note_unbound(self, pod: Pod, waits: bool) -> None:
        if waits and self.is_ours(pod) and not (pod.gated or pod.terminating):
            self._unbound[pod.uid] = pod
        else:
            self._unbound.pop(pod.uid, None)

    def _waiting(self) -> list[Pod]:
        """A pod that fits nowhere waits for room and not for us, as long as a scheduler is there to try it again."""
        leading = self._scheduler.leading
        return [pod for pod in self._unbound.values() if not (pod.refusal and leading)]


def _is_open_to_us(pod: Pod) -> bool:
    # Defaults are filled in before admission, so a pod that names the default scheduler looks like any other.
    return pod.scheduler_name == DEFAULT_SCHEDULER and not (pod.node_name or is_exempt(pod))
