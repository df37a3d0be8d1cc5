"""The reply of `GET /api/v1/evictions`. Use is in shares of allocatable, and times are Unix seconds."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from loadaware.base.settings import Mode
from loadaware.core.nodescore.status import Pool
from loadaware.eviction.hot_nodes import Stop
from loadaware.eviction.ledger import Ledger, State
from watcher.snapshot import CPU


class PodRow(msgspec.Struct, gc=False):
    pod: str
    workload: str
    cpu: float | None
    mem: float | None
    action: Literal["evict", "stay"]
    reason: str
    detail: str
    destination: str | None


class NodePlan(msgspec.Struct):
    name: str
    pool: str
    use: dict[str, float]
    thresholds: dict[str, float]
    after: dict[str, float]
    relieved: bool
    summary: str
    pods: list[PodRow]
    # Whether it is left alone because no move is worth a restart.
    spared: bool = False
    # By pod: how its memory has grown.
    leaks: dict[str, str] = {}


class EvictionRow(msgspec.Struct, rename="camel"):
    time: float
    pod: str
    workload: str
    node: str
    destination: str
    landed_on: str | None
    state: State
    cooled_anyway: bool = False
    # Seconds of heat in the hour after it: what history expected it to save, and what it has saved so far.
    expected: float | None = None
    saved: float | None = None


class BackoffRow(msgspec.Struct):
    workload: str
    until: float
    reason: str


class PayoffRow(msgspec.Struct):
    """Means, in seconds of heat, over the latest evictions that were followed for a whole hour."""

    evictions: int
    saved: float
    cost: float


class Report(msgspec.Struct):
    mode: Mode
    leader: bool
    # Of the last pass; 0 before the first.
    time: float = 0.0
    stopped: list[Stop] = []
    warnings: list[str] = []
    nodes: list[NodePlan] = []
    recent: list[EvictionRow] = []
    backoffs: list[BackoffRow] = []
    # Flagged nodes whose turn comes in a later pass.
    queued: list[str] = []
    payoff: PayoffRow | None = None

    def about(self, node: str) -> str:
        """What eviction will do about one node, in a sentence."""
        if self.mode == "off":
            return "Eviction is off."
        if not self.time:
            return "Eviction has made no plan yet."
        if row := next((plan for plan in self.nodes if plan.name == node), None):
            moves = "".join(f"; {pod.pod} to {pod.destination}" for pod in row.pods if pod.destination)
            dry_run = " This is a dry run, so nothing is evicted." if moves and self.mode == "dry-run" else ""
            return f"{row.summary[0].upper()}{row.summary[1:]}{moves}.{dry_run}"
        if node in self.queued:
            return "It is flagged, and waits its turn behind other hot nodes."
        if self.stopped:
            return f"It is not flagged. Eviction is stopped: {self.stopped[0].message}."
        return "It is not flagged, so nothing is evicted from it."


def recent_rows(ledger: Ledger) -> list[EvictionRow]:
    return [
        EvictionRow(
            eviction.at,
            eviction.pod,
            eviction.workload,
            eviction.node,
            eviction.destination,
            eviction.landed_on or None,
            eviction.state,
            eviction.cooled_anyway,
            eviction.expected,
            eviction.saved if eviction.checks else None,
        )
        for eviction in reversed(ledger.evictions)
    ]


def backoff_rows(ledger: Ledger, now: float) -> list[BackoffRow]:
    return [
        BackoffRow(name, backoff.until, backoff.reason)
        for name, backoff in ledger.backoffs.items()
        if backoff.until > now
    ]


def payoff_row(ledger: Ledger) -> PayoffRow | None:
    return PayoffRow(len(ledger.payoffs), *map(round, ledger.mean_payoff)) if ledger.payoffs else None


def mismatches(pool: Pool) -> Iterator[str]:
    """Where placement fills nodes beyond the point at which eviction empties them."""
    if pool.profile is None:
        return
    for resource, threshold in pool.thresholds.items():
        if (admitted := pool.profile.admits_up_to(resource, threshold)) > threshold + 1e-6:
            yield (
                f"NodeScore {pool.name} evicts above {threshold:.0%} {resource}, "
                f"but profile {pool.profile.name} admits pods up to {admitted:.0%}"
            )


def as_in_node_score(shares: Mapping[str, float]) -> dict[str, float]:
    return {"cpu" if resource == CPU else "mem": round(value, 4) for resource, value in shares.items()}
