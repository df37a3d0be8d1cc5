"""Node metrics from Splunk Observability Cloud (SignalFx)."""

import json
import math
from typing import Any, Final

import msgspec

from loadaware.base.pacing import paced
from watcher.providers.base import Answer, Request, Series, Span, decode, node_names
from watcher.providers.http import QueryProvider, SourceHttp
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

DEFAULT_ADDRESS: Final = "https://api.signalfx.com"

# The OpenTelemetry collector's dimensions, then the Smart Agent's.
_NODE_DIMENSIONS: Final = ("k8s.node.name", "kubernetes_node", "host.name", "host")
_CLUSTER_DIMENSIONS: Final = ("k8s.cluster.name", "cluster", "kubernetes_cluster")
_METRICS: Final = {CPU: "cpu.utilization", MEMORY: "memory.utilization"}
_MOST_SERIES: Final = 10_000
_AUTH_FIX: Final = (
    "Check that the token has the API scope, and that metricProvider.address is that of its realm, such as "
    "https://api.eu0.signalfx.com: a token is valid in one realm only, and the default address is us0's."
)


class _Window(msgspec.Struct):
    data: dict[str, msgspec.Raw] | None
    errors: list[Any] | None = None


class _Description(msgspec.Struct, gc=False):
    id: str = ""
    # Not all are text: `sf_metric` is null.
    dimensions: dict[str, Any] | None = None


class _Page(msgspec.Struct):
    results: list[msgspec.Raw] | None
    count: int | None = None


# Data comes by series id only. For each id: what it says about its node, and its cluster.
_Directory = dict[str, tuple[tuple[str, ...], str]]


class SignalFxProvider(QueryProvider):
    name = "SignalFx"

    def __init__(self, settings: ProviderSettings) -> None:
        http = SourceHttp(settings, DEFAULT_ADDRESS, token_header="X-SF-Token", auth_fix=_AUTH_FIX)
        super().__init__(settings, http, default_unit="percent")
        self._node_dimensions = (settings.node_label,) if settings.node_label else _NODE_DIMENSIONS
        self._cluster_dimensions = (settings.cluster_label,) if settings.cluster_label else _CLUSTER_DIMENSIONS
        self._directories: dict[str, _Directory] = {signal: {} for signal in self.signals}
        # For each signal, the queries to try. The one that last gave data comes first.
        self._queries = {signal: self._built_in(metric) for signal, metric in _METRICS.items()}
        self._queries |= {signal: [text] for signal, (text, _) in self._own_queries.items()}

    def _built_in(self, metric: str) -> list[str]:
        settings = self._settings
        queries = [f'sf_metric:"{metric}"']
        if settings.cluster_name:
            name = json.dumps(settings.cluster_name, ensure_ascii=False)
            queries = [f"{queries[0]} AND {dimension}:{name}" for dimension in self._cluster_dimensions]
        if settings.host_suffix:
            hosts = (settings.node_label,) if settings.node_label else ("host.name", "host")
            queries = [f"{query} AND {host}:*{settings.host_suffix}" for query in queries for host in hosts]
        return queries

    async def _read(self, signal: str, request: Request) -> Answer:
        queries = self._queries[signal]
        settled = request.backfill and self._directories[signal]
        for query in queries[:1] if settled else queries:
            answer = await self._run(signal, query, request.spans[signal])
            if answer.series or answer.partial:
                self._queries[signal] = [query, *(other for other in queries if other != query)]
                return answer
        return Answer([], ", then ".join(queries))

    async def _run(self, signal: str, query: str, span: Span) -> Answer:
        # At the finest resolution each point is one report of the agent, at its own time.
        params = {"startMs": int(span.start * 1000), "endMs": math.ceil(span.end * 1000), "resolution": 1000}
        window = decode(await self._http.fetch("/v1/timeserieswindow", {"query": query, **params}), _Window)
        data, directory = window.data or {}, self._directories[signal]
        # A new series may be listed only some time after its first data, so we ask again until it is.
        if data.keys() - directory.keys():
            directory = self._directories[signal] = await self._look_up(query)
        unknown = data.keys() - directory.keys()

        series = []
        _, divisor = self._own_queries.get(signal, (query, 100))
        async for series_id, raw in paced(data.items()):
            points = [
                (at, value)
                for at, value in decode(raw, list[tuple[float, float | None]], strict=False)
                if value is not None
            ]
            if points and series_id in directory:
                names, cluster = directory[series_id]
                series.append(Series(names, [at / 1000 for at, _ in points], [v / divisor for _, v in points], cluster))
        partial = ""
        if window.errors:
            partial = self._http.redact(str(window.errors))
        elif len(data) >= _MOST_SERIES:
            partial = f"SignalFx gives at most {_MOST_SERIES} series; narrow the query with clusterName"
        elif unknown and not series:
            partial = f"SignalFx does not list the dimensions of {len(unknown)} series"
        return Answer(series, query, partial=partial)

    async def _look_up(self, query: str) -> _Directory:
        known = {}
        offset, count = 0, 1
        while offset < min(count, _MOST_SERIES):
            # All at once if the server allows, since `offset` is not in this call's specification.
            params = {"limit": _MOST_SERIES - offset, "offset": offset}
            page = decode(await self._http.fetch("/v2/metrictimeseries", {"query": query, **params}), _Page)
            if not page.results:
                break
            async for raw in paced(page.results):
                item = decode(raw, _Description)
                dimensions = {key: value for key, value in (item.dimensions or {}).items() if isinstance(value, str)}
                names = node_names(dimensions, self._node_dimensions, self._settings.host_suffix)
                known[item.id] = (names, next(iter(node_names(dimensions, self._cluster_dimensions)), ""))
            offset, count = offset + len(page.results), page.count or 0
        return known
