"""What eviction must remember across restarts and replicas. Times are Unix seconds on the API server's clock."""

from statistics import fmean
from typing import Annotated, Final, Literal, NamedTuple

import msgspec

from loadaware.core.cluster.usage import Usage

VERSION: Final = 1
LONGEST_BACKOFF: Final = 86400.0
_MOST_BACKOFFS: Final = 300

State = Literal["requested", "terminating", "settling", "cooled", "still-hot", "unknown"]
_Amount = Annotated[float, msgspec.Meta(ge=0)]
_Ceiling = Annotated[float, msgspec.Meta(gt=0)]


class Eviction(msgspec.Struct, rename="camel", omit_defaults=True, kw_only=True):
    uid: str
    pod: str
    workload: str
    owner: str
    node: str
    destination: str
    at: float
    cpu: _Amount
    memory: _Amount
    # The shares of CPU and memory that the replacement should not take a node beyond.
    ceilings: tuple[_Ceiling, _Ceiling]
    # The creation time of the owner's newest pod before the eviction. A newer pod is the replacement.
    newest_sibling: float
    state: State = "requested"
    gone_at: float = 0.0
    avoided: bool = True
    replacement: str = ""
    landed_on: str = ""
    replaced_at: float = 0.0
    overdue: bool = False
    # The UID of a pod of the workload that had no node when the replacement fell overdue.
    waiting: str = ""
    bounced: bool = False
    # The source's shares of CPU and memory when the move was planned.
    use: tuple[float, float] = (0.0, 0.0)
    # The name of the victim's history, if that is not `workload`, and what it said that one pod used then.
    lineage: str = ""
    workload_cpu: _Amount | None = None
    # Seconds of heat: what the move has to save (0 for memory, which is not weighed), should save, and has saved.
    cost: _Amount = 0.0
    expected: float | None = None
    saved: float = 0.0
    checks: Annotated[int, msgspec.Meta(ge=0)] = 0
    cooled_anyway: bool = False
    # What the source needed relief for. Empty in a ledger of an earlier release.
    resource: str = ""
    # Whether the source's pods were starved of CPU. `cpu` and `use` are then what was wanted, and not what was shown.
    starved: bool = False
    # If the pod leaked: the bytes that it needs after its restart.
    fresh_memory: _Amount | None = None
    # Whether an admission webhook took the eviction over, as KubeVirt's does to migrate a virtual machine.
    handed_over: bool = False

    @property
    def namespace(self) -> str:
        return self.pod.partition("/")[0]

    @property
    def usage(self) -> Usage:
        return Usage(self.cpu, self.memory)

    @property
    def arriving(self) -> Usage:
        """What the replacement will use."""
        return Usage(self.cpu, self.fresh_memory or self.memory)

    @property
    def disrupts(self) -> bool:
        """Whether the victim is still to go, or its replacement to start."""
        return self.awaited or not self.gone_at

    @property
    def settled(self) -> bool:
        """Whether the node's metrics have had time to show the relief."""
        return self.state not in ("requested", "terminating", "settling")

    @property
    def awaited(self) -> bool:
        """Whether a replacement is still expected to start."""
        return not self.replaced_at and not self.overdue


class Backoff(msgspec.Struct):
    until: float
    reason: str
    strikes: Annotated[int, msgspec.Meta(ge=0)] = 0


class Payoff(NamedTuple):
    saved: float
    cost: float


class Ledger(msgspec.Struct):
    version: int = VERSION
    # Counts writes, so that a watch that lags behind our own write is not believed.
    serial: int = 0
    evictions: list[Eviction] = []
    # By workload, or by `node_key`.
    backoffs: dict[str, Backoff] = {}
    # Of the latest evictions that were followed for a whole hour.
    payoffs: list[Payoff] = []
    # Of all evictions for CPU, since they did not pay.
    pause: Backoff | None = None

    @property
    def mean_payoff(self) -> Payoff:
        return Payoff(*map(fmean, zip(*self.payoffs, strict=True))) if self.payoffs else Payoff(0.0, 0.0)

    def strike(self, workload: str, reason: str, now: float, first_pause: float) -> None:
        """Leave the workload alone, for twice as long as the last time.

        Nothing is evicted during a pause, so a strike within one is for the same moves, and only starts it again.
        """
        old = self.backoffs.get(workload, Backoff(0.0, ""))
        strikes = max(old.strikes, 1) if old.until > now else old.strikes + 1
        pause = min(first_pause * 2 ** min(strikes - 1, 30), LONGEST_BACKOFF)
        self._back_off(workload, Backoff(max(now + pause, old.until), reason, strikes))

    def postpone(self, workload: str, reason: str, until: float) -> None:
        """As `strike`, for what is not the workload's fault."""
        old = self.backoffs.get(workload, Backoff(0.0, ""))
        if until > old.until:
            self._back_off(workload, Backoff(until, reason, old.strikes))

    def _back_off(self, workload: str, backoff: Backoff) -> None:
        self.backoffs[workload] = backoff
        if len(self.backoffs) > _MOST_BACKOFFS:
            del self.backoffs[min(self.backoffs, key=lambda name: self.backoffs[name].until)]


def node_key(node: str, resource: str) -> str:
    """For a node's back-off. No workload is named so, since a namespace has no capitals."""
    return f"Node/{node}/{resource}"


class _Versioned(msgspec.Struct):
    version: int


def decode_ledger(text: str) -> Ledger:
    """Raises ValueError for anything but a ledger of our version."""
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise ValueError(f"it has format version {version}, and this release reads version {VERSION}")
        return msgspec.json.decode(text, type=Ledger)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
