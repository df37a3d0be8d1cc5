"""Node metrics from Datadog."""

import math
from typing import Any, Final

import msgspec
import numpy as np

from loadaware.base.pacing import paced
from watcher.providers.base import Answer, Request, Series, SourceError, decode, node_names
from watcher.providers.http import QueryProvider, SourceHttp
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

DEFAULT_ADDRESS: Final = "https://api.datadoghq.com"

# The Agent reports every 15 seconds, and this is the nearest bucket that always holds a report.
_INTERVAL_MS: Final = 20_000
_AUTH_FIX: Final = (
    "Check metricProvider's token (the API key) and appKey (with timeseries_query), and that address is the site "
    "of your account, such as datadoghq.eu: keys are valid on one site only."
)


class _Group(msgspec.Struct, gc=False):
    group_tags: list[str] | None = None


class _Attributes(msgspec.Struct):
    series: list[_Group] | None = None
    times: list[float] | None = None
    values: list[msgspec.Raw] | None = None


class _Data(msgspec.Struct):
    attributes: _Attributes = msgspec.field(default_factory=_Attributes)


class _Envelope(msgspec.Struct):
    data: _Data | None = None
    # One text, a list of them, or a list of objects.
    errors: Any = None


class DatadogProvider(QueryProvider):
    name = "Datadog"

    def __init__(self, settings: ProviderSettings) -> None:
        http = SourceHttp(
            settings,
            DEFAULT_ADDRESS,
            token_header="DD-API-KEY",
            app_key_header="DD-APPLICATION-KEY",
            auth_fix=_AUTH_FIX,
        )
        super().__init__(settings, http)
        self._tag = settings.node_label or "host"
        filters = []
        self._suffixes = [settings.host_suffix]
        if settings.host_suffix:
            filters.append(f"{self._tag}:*{settings.host_suffix}")
        if settings.cluster_name:
            filters.append(f"{settings.cluster_label or 'cluster_name'}:{settings.cluster_name}")
            # The Agent names a host `<node>-<cluster>` when it knows the cluster.
            self._suffixes.append(f"-{settings.cluster_name}")
        scope = f"{{{','.join(filters) or '*'}}} by {{{self._tag}}}"
        # For each signal: the query, what to divide its values by, and whether they give what is free and not in use.
        self._queries = {
            CPU: (f"avg:system.cpu.idle{scope}", 100, True),
            MEMORY: (f"avg:system.mem.pct_usable{scope}", 1, True),
            **{signal: (text, divisor, False) for signal, (text, divisor) in self._own_queries.items()},
        }

    async def _read(self, signal: str, request: Request) -> Answer:
        (query, divisor, gives_free), span = self._queries[signal], request.spans[signal]
        attributes = {
            "from": int(span.start * 1000) // _INTERVAL_MS * _INTERVAL_MS,
            "to": math.ceil(span.end * 1000),
            "interval": _INTERVAL_MS,
            "queries": [{"data_source": "metrics", "name": "a", "query": query}],
        }
        body = {"data": {"type": "timeseries_request", "attributes": attributes}}
        envelope = decode(await self._http.fetch("/api/v2/query/timeseries", json=body), _Envelope)
        errors = self._http.redact(str(envelope.errors or ""))
        if envelope.data is None or (errors and not envelope.data.attributes.series):
            raise SourceError(
                f"{query}: {errors or 'the reply has no data'}",
                check="query",
                fix="Correct the query in metricProvider.queries or metricProvider.signals.",
            )
        table = envelope.data.attributes
        groups, rows = table.series or [], table.values or []
        if len(groups) != len(rows):
            raise SourceError("the reply has not one row of values for each series")
        times = np.array(table.times or []) / 1000
        series = []
        async for group, raw in paced(zip(groups, rows, strict=True)):
            values = np.array(decode(raw, list[float | None]), np.float64) / divisor
            if len(values) != len(times):
                raise SourceError("the reply has not one value for each time")
            present = ~np.isnan(values)
            if present.any():
                tags = dict(tag.partition(":")[::2] for tag in group.group_tags or ())
                names = node_names(tags, (self._tag,), *self._suffixes)
                series.append(Series(names, times[present], (1 - values if gives_free else values)[present]))
        return Answer(series, query, partial=errors, provisional=True)
