"""Makes kube-scheduler try a parked pod again. By itself it waits up to five minutes for the cluster to change."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Final

from loadaware.base.kube.errors import KubeError
from loadaware.core.cluster.records import Pod

log = logging.getLogger(__name__)

WAKE_ANNOTATION: Final = "loadaware.io/woken-at"

Request = Callable[..., Awaitable[bytes]]


async def wake(request: Request, pod: Pod) -> None:
    """Annotate the pod. Either right will do: to patch pods' status, which a scheduler's role has, or to patch pods."""
    try:
        await _patch(request, pod, f"{pod.path}/status", {})
    except KubeError as error:
        if error.status != 403:
            raise
        await _patch(request, pod, pod.path, {})


async def retry_preemption(request: Request, pod: Pod, node: str) -> None:
    """For a pod that the scheduler's own filters parked, after we vetoed its preemption.

    Up to 1.31 the annotation wakes it. Later schedulers wake it only for room that comes free, and from 1.33 a
    nomination that is taken back counts as that.
    """
    try:
        for nominated in (node, None):
            await _patch(request, pod, f"{pod.path}/status", {"nominatedNodeName": nominated})
    except KubeError as error:
        log.warning("cannot wake the preemptor %s, so it may wait up to 5 minutes: %s", pod.key, error)


def preemption_was_vetoed(pod: Pod) -> bool:
    """By what the scheduler says when an extender has struck out every node, or when we did not answer."""
    return "no candidate node for preemption" in pod.refusal or "/extender/preempt" in pod.refusal


async def _patch(request: Request, pod: Pod, path: str, status: dict[str, str | None]) -> None:
    patch = {"metadata": {"uid": pod.uid, "annotations": {WAKE_ANNOTATION: f"{time.time():.3f}"}}, "status": status}
    try:
        await request("PATCH", path, body=patch, content_type="application/merge-patch+json")
    except KubeError as error:
        # The pod is gone, or another has taken its name.
        if error.status not in (404, 409, 422):
            raise
