"""Follows each eviction to its end: did the pod go, did its replacement start, and did the node cool?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal

from loadaware.core.cluster.hot import above
from loadaware.core.cluster.leaving import is_leaving
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.cluster.records import Pod
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History
from loadaware.eviction.hot_nodes import Heat
from loadaware.eviction.ledger import LONGEST_BACKOFF, Eviction, Ledger, node_key
from loadaware.eviction.payoff import PayoffReview
from loadaware.eviction.settings import HOUR, EvictionSettings
from watcher.snapshot import CPU

# The API server gives up on a request after a minute, so an eviction that has not shown by now never will.
_DOUBT_SECONDS: Final = 120.0
# A move was futile if its node is still hot, and fell by less than this share of what the victim used.
_LEAST_EFFECT: Final = 0.5

EvictionOutcome = Literal["cooled", "cooled-anyway", "still-hot", "bounced", "unreplaced", "abandoned"]
_VERDICTS: Final = {
    "cooled": "has cooled after",
    "cooled-anyway": "would have cooled without",
    "still-hot": "is still hot after",
}


@dataclass(frozen=True)
class Notice:
    kind: EvictionOutcome
    eviction: Eviction
    message: str


@dataclass
class FollowUp:
    """Lives for one pass, and changes the ledger in place."""

    history: History
    settings: EvictionSettings
    ledger: Ledger
    heat: Heat
    now: float

    def __post_init__(self) -> None:
        self.cluster = self.history.cluster
        self._payoff = PayoffReview(self.history, self.ledger, self.now)

    def run(self) -> list[Notice]:
        ledger, notices, kept = self.ledger, [], []
        for eviction in ledger.evictions:
            self._follow_victim(eviction)
            patience = self.settings.replacement_timeout if eviction.handed_over else _DOUBT_SECONDS
            if eviction.state == "requested" and self.now - eviction.at > patience:
                message = f"the eviction of {eviction.pod} did not take place"
                notices.append((self._strike if eviction.handed_over else Notice)("abandoned", eviction, message))
                continue
            notices += [*self._follow_replacement(eviction), *self._follow_node(eviction)]
            recent = eviction.awaited or self.now - eviction.at < self.settings.avoid_for
            # Once a leak has gone, its node has as much room as any.
            eviction.avoided = recent and eviction.fresh_memory is None
            if self.now - (eviction.gone_at or eviction.at) < (HOUR if eviction.gone_at else LONGEST_BACKOFF):
                kept.append(eviction)
        self._payoff.run()
        ledger.evictions = kept
        # Strikes are remembered for a day after their pause, so that the next one is longer.
        ledger.backoffs = {
            key: backoff
            for key, backoff in ledger.backoffs.items()
            if self.now < backoff.until + (LONGEST_BACKOFF if backoff.strikes else 0)
        }
        return notices

    def _follow_victim(self, eviction: Eviction) -> None:
        victim = self.cluster.pods.get(eviction.uid)
        if victim is None and not eviction.gone_at:
            eviction.state, eviction.gone_at = "settling", self.now
        elif victim and victim.terminating and eviction.state == "requested":
            eviction.state = "terminating"

    def _follow_replacement(self, eviction: Eviction) -> Iterator[Notice]:
        pod = self.cluster.pods.get(eviction.replacement or eviction.waiting)
        if pod and pod.node_name:
            eviction.landed_on = pod.node_name
            if pod.phase == "Running" and pod.ready and not eviction.replaced_at:
                eviction.replaced_at = self.now
        if not eviction.bounced and (how := self._bounce(eviction, pod)):
            eviction.bounced = True
            yield self._strike("bounced", eviction, f"the replacement of {eviction.pod} {how} {eviction.landed_on}")
        if eviction.awaited and self.now - eviction.at > self.settings.replacement_timeout:
            eviction.overdue = True
            # With no such pod, the workload was most likely scaled down.
            unplaced = (self.cluster.pods[uid] for uid in self.cluster.pods.keys() - self.cluster.row_of.keys())
            eviction.waiting = next((pod.uid for pod in unplaced if pod.workload == eviction.workload), "")
            timeout = self.settings.replacement_timeout
            yield self._strike("unreplaced", eviction, f"no replacement of {eviction.pod} was ready in {timeout:g}s")

    def _bounce(self, eviction: Eviction, replacement: Pod | None) -> str:
        """How the move was undone, if it was."""
        landed_on = eviction.landed_on
        if not landed_on or eviction.fresh_memory is not None:
            return ""
        if replacement is None:
            # An autoscaler that packs the pods back would otherwise take turns with us at restarting them.
            node = self.cluster.nodes.get(landed_on)
            return "was drained from" if node is None or is_leaving(node) else ""
        if landed_on == eviction.node:
            return "came back to"
        recent = self.now - (eviction.replaced_at or self.now) < self.settings.bounce_window
        return "is on the hot node" if recent and landed_on in self.heat.hot else ""

    def _follow_node(self, eviction: Eviction) -> Iterator[Notice]:
        cluster = self.cluster
        if eviction.state != "settling":
            return
        if eviction.node not in cluster.nodes:
            eviction.state = "unknown"
            return
        node = Nodes.named(cluster, [eviction.node])
        lag = max(self.settings.cooldown, *(cluster.load.signals[resource].smoothing for resource in RESOURCES))
        if not node.fresh()[0] or self.now - node.sample_age()[0] < eviction.gone_at + lag:
            return
        eviction.state = "still-hot" if node.hot().item() else "cooled"
        eviction.cooled_anyway = eviction.state == "cooled" and self._payoff.was_needless(eviction)
        kind: EvictionOutcome = "cooled-anyway" if eviction.cooled_anyway else eviction.state
        levels = ", ".join(f"{resource} {node.utilization(resource).item():.0%}" for resource in RESOURCES)
        message = f"{eviction.node} {_VERDICTS[kind]} the eviction of {eviction.pod}: {levels}"
        key = node_key(eviction.node, eviction.resource)
        resting = key in self.ledger.backoffs and self.ledger.backoffs[key].until > self.now
        if _was_futile(eviction, node) and not resting:
            self.ledger.strike(key, message, self.now, self.settings.backoff)
            message += f", so its {eviction.resource} is left alone for a while"
        yield Notice(kind, eviction, message)

    def _strike(self, kind: EvictionOutcome, eviction: Eviction, message: str) -> Notice:
        self.ledger.strike(eviction.workload, message, self.now, self.settings.backoff)
        return Notice(kind, eviction, f"{message}, so {eviction.workload} is backed off")


def _was_futile(eviction: Eviction, node: Nodes) -> bool:
    """Whether what stayed took up the room. A starved node is meant to: its pods get what they were waiting for."""
    if eviction.resource not in RESOURCES or eviction.starved:
        return False
    resource, use = eviction.resource, node.utilization(eviction.resource)
    fall = (eviction.use[RESOURCES.index(resource)] - use) * node.allocatable(resource)
    # CPU that has risen by far is new load: no pod was short of CPU, so none was waiting for the room.
    change = abs(fall) if resource == CPU else fall
    return bool(above(use, node.threshold(resource)) & (change < _LEAST_EFFECT * eviction.usage.of(resource)))
