"""Whether a scheduler is calling, judged by what becomes of the pods that it should be asking about."""

from collections import Counter
from collections.abc import AsyncIterator
from typing import Final

from loadaware.base.findings import Finding, listing
from loadaware.base.pacing import paced
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.placer import Placer

# A pod or two may well name their node, or fit on only one, and then no scheduler asks for scores.
_ENOUGH_BYPASSED: Final = 3
# Kubernetes gives times in whole seconds, by another machine's clock.
_CLOCK_SLACK: Final = 2.0


async def check_silence(pods: list[Pod], placer: Placer, since: float, patience: float) -> AsyncIterator[Finding]:
    """No scheduler has called since that time. That is a fault if pods wait, or have been placed without us."""
    # By scheduler name.
    waiting, bypassed, overdue = Counter[str](), Counter[str](), placer.cluster.clock() - patience
    async for pod in paced(pods):
        if not pod.node_name:
            # A pod with a refusal has been looked at by a scheduler, and fits nowhere.
            untouched = not (pod.refusal or pod.gated or pod.terminating or pod.uid in placer.cluster.decided_at)
            if untouched and pod.created_at < overdue and placer.profile_for(pod):
                waiting[pod.scheduler_name] += 1
        elif pod.scheduled_at > since + _CLOCK_SLACK and _had_a_choice(pod):
            # A profile for any name says nothing of which schedulers are meant to call.
            profile = placer.profiles.get(pod.scheduler_name)
            if profile and profile.at["score"]:
                bypassed[pod.scheduler_name] += 1
    if names := [name for name, _ in waiting.most_common()]:
        message = f"pods have waited over {patience:g}s for the scheduler {listing(names)}"
        message += f", and no scheduler is calling us ({waiting.total()} pending)"
        fix = (
            "Check the pods' schedulerName, and that a scheduler of that name runs and holds its Lease. "
            f"`loadaware scheduler-config --url URL --scheduler-name {listing(names[:1])}` prints its configuration."
        )
        yield Finding("scheduler", False, message, fix, "waiting")
    if names := [name for name, count in bypassed.items() if count >= _ENOUGH_BYPASSED]:
        message = f"the scheduler {listing(names)} places pods without calling us ({bypassed.total()} so far)"
        fix = "Give it what `loadaware scheduler-config --url URL` prints, and see in its log that it reaches that URL."
        yield Finding("scheduler", False, message, fix, "bypassed")


def _had_a_choice(pod: Pod) -> bool:
    constraints = pod.constraints
    pinned = constraints.node_selector or pod.claims or constraints.affinity
    return not pinned and not (pod.owner and pod.owner.kind in ("DaemonSet", "Node"))
