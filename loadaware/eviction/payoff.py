"""Whether evictions for CPU pay: for an hour, each relieved node is compared with itself, its victims added back."""

import math
from dataclasses import dataclass
from typing import Final

from loadaware.core.cluster.hot import above
from loadaware.core.cluster.view import Nodes
from loadaware.core.history.model import History
from loadaware.eviction.ledger import LONGEST_BACKOFF, Backoff, Eviction, Ledger, Payoff
from loadaware.eviction.settings import HOUR
from watcher.snapshot import CPU

# Each check changes the ledger, so there are few. One is made in the middle of each period.
_CHECKS: Final = 6
_PERIOD: Final = HOUR / _CHECKS
# Eviction pauses when this many moves in a row have saved less than this share of their cost. Single moves vary widely.
JUDGED_TOGETHER: Final = 20
_LEAST_RETURN: Final = 1 / 3
_FIRST_PAUSE: Final = 6 * HOUR


def workload_cpu(history: History, history_key: str) -> float | None:
    millicores = float(history.levels([history_key])[0, 0])
    return None if math.isnan(millicores) else round(millicores, 1)


@dataclass
class PayoffReview:
    """Lives for one pass, and changes the ledger in place."""

    history: History
    ledger: Ledger
    now: float

    def run(self) -> None:
        for eviction in self.ledger.evictions:
            due = eviction.checks < _CHECKS and self.now - eviction.gone_at >= (eviction.checks + 0.5) * _PERIOD
            if eviction.cost and eviction.gone_at and eviction.settled and due:
                self._check(eviction)

    def was_needless(self, eviction: Eviction) -> bool:
        """Whether a node that is cool now would be so with its victims too."""
        return bool(eviction.cost) and self._relief(eviction) == 0

    def _relief(self, eviction: Eviction) -> float | None:
        """The victims of one node share the credit."""
        victims = [other for other in self.ledger.evictions if other.node == eviction.node and other.gone_at]
        relief = self._difference(eviction.node, sum(map(self._millicores, victims)))
        return relief and relief / len(victims)

    def _check(self, eviction: Eviction) -> None:
        """A check stands for the periods that were missed before it, too."""
        if (relief := self._relief(eviction)) is None:
            return
        burden = self._difference(eviction.landed_on or eviction.destination, -self._millicores(eviction))
        checks = min(int((self.now - eviction.gone_at) / _PERIOD + 0.5), _CHECKS)
        eviction.saved += round((checks - eviction.checks) * _PERIOD * (relief + (burden or 0)))
        eviction.checks = checks
        if checks == _CHECKS:
            self._judge(Payoff(eviction.saved, eviction.cost))

    def _difference(self, name: str, millicores: float) -> int | None:
        """1 if the node would be hot with this much more and is not; -1 for the reverse. None without fresh data."""
        node = Nodes.named(self.history.cluster, [name])
        use, threshold = node.utilization(CPU), node.threshold(CPU)
        if math.isnan(use.item()):
            return None
        would_be_hot = above(use + millicores / node.allocatable(CPU), threshold).item()
        return int(would_be_hot) - int(above(use, threshold).item())

    def _millicores(self, eviction: Eviction) -> float:
        """What the victim would use now: it has risen or fallen with its workload."""
        then, now = eviction.workload_cpu, workload_cpu(self.history, eviction.lineage or eviction.workload)
        return eviction.cpu if then is None or now is None else max(eviction.cpu + now - then, 0.0)

    def _judge(self, payoff: Payoff) -> None:
        ledger = self.ledger
        if ledger.pause and self.now < ledger.pause.until:
            return
        ledger.payoffs = [*ledger.payoffs, payoff][-JUDGED_TOGETHER:]
        if len(ledger.payoffs) < JUDGED_TOGETHER:
            return
        saved, cost = ledger.mean_payoff
        if saved >= _LEAST_RETURN * cost:
            ledger.pause = None
            return
        strikes = ledger.pause.strikes if ledger.pause else 0
        reason = (
            f"the last {JUDGED_TOGETHER} evictions for CPU saved {round(saved / 60)} hot minutes each, "
            f"and a restart costs {cost / 60:.0f}"
        )
        pause = min(_FIRST_PAUSE * 2 ** min(strikes, 30), LONGEST_BACKOFF)
        ledger.pause, ledger.payoffs = Backoff(self.now + pause, reason, strikes + 1), []
