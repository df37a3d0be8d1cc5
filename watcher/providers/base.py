"""What a metrics provider is. Providers only translate; joining, cleaning, retries and windows are shared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Protocol, TypeVar

import msgspec

from loadaware.base.arrays import FloatArray
from loadaware.base.findings import Finding
from watcher.join import NodeIdentity

T = TypeVar("T")

# Far more than a host and a port take. Names outlive their reply, so a longer one is cut.
_LONGEST_NAME: Final = 512


class SourceError(Exception):
    """A fault of the metrics source, or of the way to it. The message is safe to log."""

    def __init__(
        self,
        message: str,
        *,
        check: str = "source",
        fix: str = "",
        status: int = 0,
        transient: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.check = check
        self.fix = fix or "Check that the metrics source is healthy, and that metricProvider.address is its base URL."
        self.status = status
        self.transient = transient
        self.retry_after = retry_after

    @property
    def not_served(self) -> bool:
        """Whether the source turns this request away, as a proxy does that allows only certain queries."""
        return self.check == "query" or self.status in (403, 404)


@dataclass(frozen=True)
class Span:
    """Unix seconds on the source's clock, as far as we know it. Samples from outside the span do no harm."""

    start: float
    end: float


@dataclass(frozen=True)
class Request:
    spans: Mapping[str, Span]
    # The spacing of samples to aim for, where the source lets us choose.
    step: float = 15.0
    timeout: float = 10.0
    # True when reading the past. Otherwise every span ends now.
    backfill: bool = False
    # The cluster's nodes by name, if they are known.
    nodes: Mapping[str, NodeIdentity] | None = None


class Series(msgspec.Struct, frozen=True, gc=False):
    """Samples with their true times. CPU and memory are shares, 0-1."""

    # Everything the series says about its node, best first: names, addresses, host:port.
    names: tuple[str, ...]
    times: Sequence[float] | FloatArray
    values: Sequence[float] | FloatArray
    cluster: str = ""
    # From a source that gives only summaries: (mean, deviation) for each of WINDOWS.
    summary: tuple[tuple[float, float], ...] | None = None


@dataclass(frozen=True)
class Answer:
    """What the source has for one signal."""

    series: list[Series]
    query: str = ""
    # Seconds that the source itself averages over.
    smoothing: float = 0.0
    # Why some series may be missing, if the source said so.
    partial: str = ""
    # The newest sample may change under the same time, as does a bucket that is still filling.
    provisional: bool = False


@dataclass(frozen=True)
class Reading:
    answers: Mapping[str, Answer | SourceError]
    # The source's own clock while it answered, if it tells.
    source_time: float | None = None


class Provider(Protocol):
    """Subclass it to inherit the defaults; then only `name`, `signals` and `read` are needed."""

    name: str
    signals: tuple[str, ...]
    has_history: bool = True
    # The load-watcher type of an extra signal, where it is not the signal's name.
    signal_types: Mapping[str, str] = {}

    async def read(self, request: Request) -> Reading:
        """Answer for each signal in `request.spans`. Raise SourceError for a fault that hits them all."""

    async def diagnose(self) -> list[Finding]:
        """Checks particular to this source, beyond those that every poll makes."""
        return []

    async def close(self) -> None:
        return


def too_slow(seconds: float) -> SourceError:
    return SourceError(
        f"the metrics source did not answer within {seconds:.3g}s",
        fix="Check the source's load, use cheaper queries, or raise metricProvider.timeout and --poll-interval.",
        transient=True,
    )


def unexpected(detail: str) -> SourceError:
    return SourceError(f"the reply is not the JSON that this provider expects: {detail[:300]}", transient=True)


def decode(body: bytes | msgspec.Raw, shape: type[T], *, strict: bool = True) -> T:
    """Unless `strict`, a number may be quoted, which is how Java writes NaN."""
    try:
        return msgspec.json.decode(body, type=shape, strict=strict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unexpected(str(error)) from None


def node_names(labels: Mapping[str, str], keys: Iterable[str], *suffixes: str) -> tuple[str, ...]:
    """The values of the labels that may name a node; each first without a suffix that it has, then whole."""
    names = [name for key in keys if (name := labels.get(key, "")[:_LONGEST_NAME])]
    if len(names) == 1 and not any(suffixes):
        return (names[0],)
    bare = [name.removesuffix(suffix) for suffix in suffixes if suffix for name in names if name.endswith(suffix)]
    return tuple(dict.fromkeys((*filter(None, bare), *names)))
