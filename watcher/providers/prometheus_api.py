"""Queries to Prometheus and its relatives, for the watcher and for anything else that reads them."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import Final

import msgspec
import numpy as np
from prometheus_api_client import PrometheusConnect
from urllib3.util import Retry

from watcher.providers import promql
from watcher.providers.base import SourceError
from watcher.providers.decoding import LongList, decode
from watcher.providers.http import Reply, SourceHttp
from watcher.settings import ProviderSettings
from watcher.snapshot import FloatArray

DEFAULT_ADDRESS: Final = "http://prometheus-k8s:9090"

# Thanos and VictoriaMetrics should fail rather than answer in part, and the latter must not move our time steps.
# Each server ignores what is meant for another, and `params` in the settings overrides these.
_PARAMS: Final = {"partial_response": "false", "deny_partial_response": "1", "nocache": "1"}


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
    result: list[msgspec.Raw] | None = None


class _Envelope(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class PrometheusClient:
    """Every failure is a SourceError. Nothing is retried here: `SourceError.transient` says when that may help."""

    def __init__(self, settings: ProviderSettings) -> None:
        self.cluster_label = settings.cluster_label or "cluster"
        self._cluster_name = settings.cluster_name
        self._http = SourceHttp(settings, DEFAULT_ADDRESS)
        self._api = PrometheusConnect(self._http.address, session=self._http.session, retry=Retry(0, read=False))

    def in_cluster(self, query: str) -> str:
        """The query, with every selector narrowed to the configured cluster if there is one."""
        return promql.with_matcher(query, self.cluster_label, self._cluster_name) if self._cluster_name else query

    async def now(self) -> float:
        """The server's clock, else ours."""
        return await self.clock() or time.time()

    async def clock(self, *, timeout: float | None = None) -> float | None:
        """When the server evaluates a query. A proxy that serves only some has just its Date header, if that."""
        try:
            result = await self.query("vector(1)", timeout=timeout, allow_partial=True)
        except SourceError as error:
            if error.check == "query" or error.status in (403, 404):
                return None
            raise
        # A labelled series is no answer to this query, and its time may be that of an old sample.
        times = [float(series.times[0]) for series in result.series if len(series.times) and not series.labels]
        return times[0] if times else result.date

    async def query(
        self, query: str, *, time: float | None = None, timeout: float | None = None, allow_partial: bool = False
    ) -> Result:
        params = _PARAMS if time is None else {**_PARAMS, "time": f"{time:.3f}"}
        reply = await self._http.call(lambda seconds: self._api.custom_query(query, params, seconds), timeout)
        return await self._parse(reply, allow_partial)

    async def query_range(
        self,
        query: str,
        start: float,
        end: float,
        step: float,
        *,
        timeout: float | None = None,
        allow_partial: bool = False,
    ) -> Result:
        """Both ends are included. Prometheus refuses more than 11,000 steps."""
        # The library rounds its own arguments to whole seconds; these take their place.
        params = {**_PARAMS, "start": f"{start:.3f}", "end": f"{end:.3f}"}
        first, last = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
        reply = await self._http.call(
            lambda seconds: self._api.custom_query_range(query, first, last, f"{step:.3f}", params, seconds), timeout
        )
        return await self._parse(reply, allow_partial)

    async def close(self) -> None:
        self._http.close()

    async def _parse(self, reply: Reply, allow_partial: bool) -> Result:
        parts = await LongList.cut(reply.body, "metric")
        envelope = decode(parts.outline, _Envelope)
        redact = self._http.session.redact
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
        partial = redact("; ".join(warnings)) or ("isPartial is set" if envelope.is_partial else "")
        if partial and not allow_partial:
            raise SourceError(f"the answer is partial: {partial}", fix="Repair the source's stores.", transient=True)
        series = []
        async for items in parts.items(envelope.data.result or [], _Item):
            series += _series(items)
        return Result(series, partial, reply.date)


def _series(items: list[_Item]) -> list[LabelledSeries]:
    runs = [(item.value,) if item.value else item.values for item in items]
    times = np.array([point.time for run in runs for point in run])
    try:
        values = np.array([float(point.value) for run in runs for point in run])
    except ValueError:
        raise SourceError("the reply has a sample whose value is not a number") from None
    places = pairwise(accumulate(map(len, runs), initial=0))
    return [LabelledSeries(item.metric, times[a:b], values[a:b]) for item, (a, b) in zip(items, places, strict=True)]
