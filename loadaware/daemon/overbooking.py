"""Counts and names the pods that a kubelet fails for lack of room, because both schedulers gave that room away."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Final

from cachetools import TTLCache
from prometheus_client import CollectorRegistry

from loadaware.base.findings import Finding, listing
from loadaware.core.cluster import wire
from loadaware.core.cluster.mirror import Store
from loadaware.core.cluster.records import DEFAULT_SCHEDULER, Pod
from loadaware.core.scoring.placer import Placer
from loadaware.daemon.job import Job
from loadaware.daemon.labelled import counters
from loadaware.daemon.watching.watches import Watches

log = logging.getLogger(__name__)

# The main watch of pods cannot tell: it is shown a pod that fails as deleted, in its last state before that.
_FAILED: Final = {"fieldSelector": "status.phase=Failed"}
_REPORT_SECONDS: Final = 3600
_MOST_REPORTED: Final = 100
_FIX: Final = "Their controllers replace such pods. If it recurs, add nodes, or steer all namespaces that share these"


class Overbooking(Store[wire.PodObject], Job):
    """Of the failed pods, it keeps only the UIDs of those that lacked room, so that each counts once."""

    def __init__(self, placer: Placer, watches: Watches, registry: CollectorRegistry, *, expected: bool) -> None:
        """Unless a second scheduler is `expected`, the watch begins when we first place a pod for one."""
        super().__init__(wire.PodObject)
        self._placer, self._cluster, self._watches = placer, placer.cluster, watches
        self._started_at = int(self._cluster.clock())
        self._seen: set[str] = set()
        # By UID: its name and node.
        self._recent: TTLCache[str, str] = TTLCache(_MOST_REPORTED, _REPORT_SECONDS)
        meaning = "Pods that a kubelet failed for lack of room: steered ones, and others on a node with a steered pod"
        self._counters = counters(registry, "loadaware_overbooked_pods", meaning, "steered", ("true", "false"))
        self._wanted = asyncio.Event()
        if expected:
            self._wanted.set()
        else:
            placer.cluster.on_outcome.append(self._note_outcome)

    def _note_outcome(self, pod: Pod, _: str) -> None:
        if pod.scheduler_name != DEFAULT_SCHEDULER:
            self._wanted.set()

    async def run(self) -> None:
        await self._wanted.wait()
        await self._watches.watch("/api/v1/pods", self, _FAILED)

    def findings(self) -> Iterable[Finding]:
        if names := list(self._recent.values()):
            # Only a note: the pods are replaced by now, and the metric has an alert of its own.
            message = f"in the last hour a kubelet had no room for {listing(names[::-1])}"
            yield Finding("scheduler", True, message, _FIX, "overbooked")

    def key(self, metadata: wire.Metadata) -> str:
        return metadata.uid

    def known(self) -> Iterable[str]:
        return self._seen

    def set(self, item: wire.PodObject) -> None:
        metadata, node = item.metadata, item.spec.node_name
        # The kubelet's reasons are OutOfcpu, OutOfmemory, OutOfpods, and so on for any resource.
        if not (item.status and item.status.reason.startswith("OutOf")) or metadata.uid in self._seen:
            return
        self._seen.add(metadata.uid)
        created_at = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0
        if not self.synced and created_at < self._started_at:
            return
        steered = self._is_ours(item.spec.scheduler_name)
        if steered or any(self._is_ours(pod.scheduler_name) for pod in self._cluster.pods_on_node(node)):
            self._counters["true" if steered else "false"].inc()
            name = self._recent[metadata.uid] = f"{metadata.namespace}/{metadata.name} on {node}"
            log.warning("the kubelet had no room for %s: %s", name, listing([item.status.reason]))

    def delete(self, key: str) -> None:
        self._seen.discard(key)

    def _is_ours(self, scheduler_name: str) -> bool:
        profiles = self._placer.profiles
        return scheduler_name != DEFAULT_SCHEDULER and (scheduler_name in profiles or None in profiles)
