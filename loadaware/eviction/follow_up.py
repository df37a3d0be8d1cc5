"""Follows each eviction to its end: did the pod go, did its replacement start, and did the node cool?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Literal

from loadaware.core.cluster.load import RESOURCES
from loadaware.core.history.model import History
from loadaware.eviction.hot_nodes import Heat, nodes_named
from loadaware.eviction.ledger import LONGEST_BACKOFF, Eviction, Ledger
from loadaware.eviction.payoff import PayoffReview
from loadaware.eviction.settings import HOUR, EvictionSettings

# The API server gives up on a request after a minute, so an eviction that has not shown by now never will.
DOUBT_SECONDS: Final = 120.0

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
        for each in ledger.evictions:
            self._follow_victim(each)
            if each.state == "requested" and self.now - each.at > DOUBT_SECONDS:
                notices.append(Notice("abandoned", each, f"the eviction of {each.pod} did not take place"))
                continue
            notices += [*self._follow_replacement(each), *self._follow_node(each)]
            each.avoided = each.awaited or self.now - each.at < self.settings.avoid_for
            if self.now - (each.gone_at or each.at) < (HOUR if each.gone_at else LONGEST_BACKOFF):
                kept.append(each)
        self._payoff.run()
        ledger.evictions = kept
        # Strikes are remembered for a day after their pause, so that the next one is longer.
        ledger.backoffs = {
            workload: each
            for workload, each in ledger.backoffs.items()
            if self.now < each.until + (LONGEST_BACKOFF if each.strikes else 0)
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
            recent = self.now - (eviction.replaced_at or self.now) < self.settings.bounce_window
            if not eviction.bounced and (pod.node_name == eviction.node or (recent and pod.node_name in self.heat.hot)):
                eviction.bounced = True
                how = "came back to" if pod.node_name == eviction.node else "is on the hot node"
                yield self._strike("bounced", eviction, f"the replacement of {eviction.pod} {how} {pod.node_name}")
        if eviction.awaited and self.now - eviction.at > self.settings.replacement_timeout:
            eviction.overdue = True
            # With no such pod, the workload was most likely scaled down.
            unplaced = (self.cluster.pods[uid] for uid in self.cluster.pods.keys() - self.cluster.row_of.keys())
            eviction.waiting = next((each.uid for each in unplaced if each.workload == eviction.workload), "")
            timeout = self.settings.replacement_timeout
            yield self._strike("unreplaced", eviction, f"no replacement of {eviction.pod} was ready in {timeout:g}s")

    def _follow_node(self, eviction: Eviction) -> Iterator[Notice]:
        cluster = self.cluster
        if eviction.state != "settling":
            return
        if eviction.node not in cluster.nodes:
            eviction.state = "unknown"
            return
        node = nodes_named(cluster, eviction.node)
        lag = max(self.settings.cooldown, *(cluster.load.signals[resource].smoothing for resource in RESOURCES))
        if not node.fresh()[0] or self.now - node.sample_age()[0] < eviction.gone_at + lag:
            return
        eviction.state = "still-hot" if node.hot().item() else "cooled"
        eviction.cooled_anyway = eviction.state == "cooled" and self._payoff.was_needless(eviction)
        kind: EvictionOutcome = "cooled-anyway" if eviction.cooled_anyway else eviction.state
        levels = ", ".join(f"{resource} {node.utilization(resource).item():.0%}" for resource in RESOURCES)
        yield Notice(kind, eviction, f"{eviction.node} {_VERDICTS[kind]} the eviction of {eviction.pod}: {levels}")

    def _strike(self, kind: EvictionOutcome, eviction: Eviction, message: str) -> Notice:
        self.ledger.strike(eviction.workload, message, self.now, self.settings.backoff)
        return Notice(kind, eviction, f"{message}, so {eviction.workload} is backed off")
