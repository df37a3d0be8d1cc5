"""Whether a scheduler is calling, judged by what becomes of the pods that it should be asking about."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from loadaware.base.findings import Finding, listing
from loadaware.core.cluster.records import Pod
from loadaware.core.scoring.placer import Placer

# A pod or two may well name their node, or fit on only one, and then no scheduler asks for scores.
_ENOUGH_BYPASSED: Final = 3
# Kubernetes gives times in whole seconds, by another machine's clock.
_CLOCK_SLACK: Final = 2.0
_WIRING: Final = "`loadaware scheduler-config --url URL{}` prints"


class UnaskedPods:
    """While no scheduler calls, from `since` to `now`: counts the pods that wait, and those placed without us."""

    def __init__(self, placer: Placer, since: float, now: float, patience: float) -> None:
        self._placer = placer
        self._since = since
        self._waiting_since = now - patience
        self._patience = patience
        # By scheduler name.
        self._waiting, self._bypassed = Counter[str](), Counter[str]()

    def add(self, pod: Pod) -> None:
        if not pod.node_name:
            # A pod with a refusal has been looked at by a scheduler, and fits nowhere.
            untouched = not (pod.refusal or pod.gated or pod.terminating or pod.uid in self._placer.cluster.decided_at)
            if untouched and pod.created_at < self._waiting_since and self._placer.profile_for(pod):
                self._waiting[pod.scheduler_name] += 1
        elif pod.scheduled_at > self._since + _CLOCK_SLACK and _had_a_choice(pod):
            # A profile for any name says nothing of which schedulers are meant to call.
            profile = self._placer.profiles.get(pod.scheduler_name)
            if profile and profile.at["score"]:
                self._bypassed[pod.scheduler_name] += 1

    def findings(self) -> Iterator[Finding]:
        if self._waiting:
            names = [name for name, _ in self._waiting.most_common()]
            yield Finding(
                "scheduler",
                False,
                f"pods have waited over {self._patience:g}s for the scheduler {listing(names)}, "
                f"and no scheduler is calling us ({self._waiting.total()} pending)",
                "Check the pods' schedulerName, and that a scheduler of that name runs and holds its Lease. "
                f"{_WIRING.format(f' --scheduler-name {listing(names[:1])}')} its configuration.",
                "waiting",
            )
        if names := [name for name, count in self._bypassed.items() if count >= _ENOUGH_BYPASSED]:
            yield Finding(
                "scheduler",
                False,
                f"the scheduler {listing(names)} places pods without calling us ({self._bypassed.total()} so far)",
                f"Give it the configuration that {_WIRING.format('')}, and check in its log that it reaches that URL.",
                "bypassed",
            )


def never_called() -> Finding:
    fix = f"To steer placement, run a scheduler with the configuration that {_WIRING.format('')}, and create a pod."
    return Finding("scheduler", True, "no scheduler has called yet", fix)


def _had_a_choice(pod: Pod) -> bool:
    constraints = pod.constraints
    pinned = constraints.node_selector or pod.claims or constraints.affinity
    return not pinned and not (pod.owner and pod.owner.kind in ("DaemonSet", "Node"))
