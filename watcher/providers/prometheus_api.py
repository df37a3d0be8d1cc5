"""Queries to Prometheus and its relatives, for the watcher and for anything else that reads them."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Any, Final

import msgspec
import numpy as np
import requests
from prometheus_api_client import PrometheusConnect
from urllib3.util import Retry

from loadaware.base.arrays import FloatArray
from loadaware.base.clock import http_date
from loadaware.base.pacing import batches
from watcher.providers import promql
from watcher.providers.base import SourceError, decode, unexpected
from watcher.providers.http import SourceHttp, too_large
from watcher.settings import ProviderSettings

DEFAULT_ADDRESS: Final = "http://prometheus-k8s:9090"
# For queries over many pods. Half of the two minutes at which Prometheus gives up by itself.
LONG_TIMEOUT: Final = 60.0

# Parsed, a value takes far more memory than on the wire. This much of `maxReplyBytes` is counted for each.
_BYTES_PER_VALUE: Final = 64
# In the year 5138. Some way past it, dates can no longer be written.
_END_OF_TIME: Final = 1e11


class LabelledSeries(msgspec.Struct, frozen=True, gc=False):
    """`times` are evaluation times, except for a range selector such as `up[5m]`, which gives the samples' own."""

    labels: dict[str, str]
    times: FloatArray
    values: FloatArray


@dataclass(frozen=True)
class Result:
    series: list[LabelledSeries]
    # Why series may be missing. Empty unless `allow_partial` was set.
    partial: str = ""
    # The server's clock, from the Date header.
    date: float | None = None


class _Point(msgspec.Struct, array_like=True, gc=False):
    time: float
    value: str | float


class _Item(msgspec.Struct, gc=False):
    metric: dict[str, str] = {}
    value: _Point | None = None
    values: tuple[_Point, ...] = ()


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Envelope(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


def aligned(time: float, step: float) -> float:
    """The last multiple of `step` up to `time`, in the whole milliseconds that servers count in."""
    milliseconds = round(step * 1000)
    return round(time * 1000) // milliseconds * milliseconds / 1000


class PrometheusClient:
    """Every failure is a SourceError. Nothing is retried here: `SourceError.transient` says when that may help.

    Only Prometheus' own parameters are sent, since Google's service refuses any other.
    """

    def __init__(self, settings: ProviderSettings) -> None:
        self.cluster_label = settings.cluster_label or "cluster"
        self._cluster_name = settings.cluster_name
        self.http = SourceHttp(settings, DEFAULT_ADDRESS)
        self._api = PrometheusConnect(self.http.address, session=self.http, retry=Retry(0, read=False))
        self._most_values = settings.max_reply_bytes // _BYTES_PER_VALUE
        # The library returns only the series. A hook notes the rest of the reply, for the thread that asked.
        self._noted = threading.local()
        self.http.hooks["response"].append(self._note)

    def in_cluster(self, query: str) -> str:
        """The query, with every selector narrowed to the configured cluster if there is one."""
        return promql.with_matcher(query, self.cluster_label, self._cluster_name) if self._cluster_name else query

    async def series(
        self, query: str, end: float, start: float | None = None, step: float = 0.0, timeout: float = LONG_TIMEOUT
    ) -> list[LabelledSeries]:
        """The configured cluster's series from `start` to `end`, or at `end` alone."""
        start = end if start is None else start
        return (await self.query_range(self.in_cluster(query), start, end, step, timeout=timeout)).series

    async def now(self) -> float:
        """The server's clock, else ours."""
        return await self.clock() or time.time()

    async def clock(self, *, timeout: float | None = None) -> float | None:
        """When the server evaluates a query. A proxy that serves only some has just its Date header, if that."""
        try:
            result = await self.query("vector(1)", timeout=timeout, allow_partial=True)
        except SourceError as error:
            if error.not_served:
                return None
            raise
        # A labelled series is no answer to this query, and its time may be that of an old sample.
        times = [float(series.times[0]) for series in result.series if len(series.times) and not series.labels]
        return times[0] if times and 0 < times[0] < _END_OF_TIME else result.date

    async def query(
        self, query: str, *, time: float | None = None, timeout: float | None = None, allow_partial: bool = False
    ) -> Result:
        params = {} if time is None else {"time": f"{time:.3f}"}
        return await self._ask(lambda seconds: self._api.custom_query(query, params, seconds), timeout, allow_partial)

    async def query_range(
        self, query: str, start: float, end: float, step: float, timeout: float | None = None
    ) -> Result:
        """Values at the multiples of `step`, from `aligned(start)` to `aligned(end)`, or at `end` if it is `start`.

        Query front ends move the ends there, for their caches, so we ask for what every server gives alike.
        Prometheus refuses more than 11,000 steps.
        """
        if start == end:
            return await self.query(query, time=end, timeout=timeout)
        start, end = aligned(start, step), aligned(end, step)
        # The library rounds its own arguments to whole seconds; these take their place.
        params = {"start": f"{start:.3f}", "end": f"{end:.3f}"}
        first, last = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        return await self._ask(
            lambda seconds: self._api.custom_query_range(query, first, last, f"{step:.3f}", params, seconds), timeout
        )

    async def close(self) -> None:
        self.http.close()

    async def _ask(self, send: Callable[[float], Any], timeout: float | None, allow_partial: bool = False) -> Result:
        def ask(seconds: float) -> tuple[Any, str, float | None]:
            return send(seconds), self._noted.partial, self._noted.date

        series = []
        try:
            items, partial, date = await self.http.call(ask, timeout)
            if partial and not allow_partial:
                raise SourceError(
                    f"the answer is partial: {partial}", fix="Repair the source's stores.", transient=True
                )
            async for batch in batches(msgspec.convert(items or [], list[Any])):
                series += _series(msgspec.convert(batch, list[_Item]))
        except (ValueError, RecursionError) as error:
            raise unexpected(self.http.redact(str(error))) from None
        return Result(series, partial, date)

    def _note(self, response: requests.Response, **_: Any) -> None:
        envelope = decode(response.content, _Envelope)
        redact = self.http.redact
        if envelope.status != "success" or envelope.data is None:
            raise SourceError(f"the query failed: {redact(envelope.error) or 'no reason given'}", check="query")
        if envelope.data.result_type not in ("vector", "matrix"):
            raise SourceError(
                f"the query gives a {redact(envelope.data.result_type)}, not series",
                check="query",
                fix="Make the query give one series for each node.",
            )
        # Remarks on the query's style say nothing about missing data.
        warnings = [warning for warning in envelope.warnings or () if not warning.startswith("PromQL ")]
        self._noted.partial = redact("; ".join(warnings)) or ("isPartial is set" if envelope.is_partial else "")
        self._noted.date = http_date(response.headers.get("Date", ""))
        if response.content.count(b",") > self._most_values:
            raise too_large(f"has more than {self._most_values} values")


def _series(items: list[_Item]) -> list[LabelledSeries]:
    runs = [(item.value,) if item.value else item.values for item in items]
    times = np.array([point.time for run in runs for point in run])
    try:
        values = np.array([float(point.value) for run in runs for point in run])
    except ValueError:
        raise SourceError("the reply has a sample whose value is not a number") from None
    places = pairwise(accumulate(map(len, runs), initial=0))
    return [LabelledSeries(item.metric, times[a:b], values[a:b]) for item, (a, b) in zip(items, places, strict=True)]
