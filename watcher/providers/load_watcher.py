"""Node metrics from another load-watcher, which gives summaries and not samples."""

import math
import re
from dataclasses import dataclass
from typing import Final

import msgspec

from loadaware.base.pacing import paced
from watcher.providers.base import Answer, Provider, Reading, Request, Series, decode, node_names
from watcher.providers.http import SourceHttp
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY, WINDOWS

# The Go load-watcher writes these bare, which is not JSON.
_NOT_A_NUMBER: Final = re.compile(rb'"value":\s*(?:NaN|[+-]?Inf)')
_TYPES: Final = {CPU: "CPU", MEMORY: "Memory"}


class _Metric(msgspec.Struct, gc=False):
    type: str = ""
    name: str = ""
    operator: str = ""
    value: float | None = None
    # Only a loadaware watcher adds these.
    latest: float | None = None
    time: float | None = None
    smoothing: float = 0.0


class _Node(msgspec.Struct, gc=False):
    metrics: list[_Metric] | None = None


class _Data(msgspec.Struct):
    nodes: dict[str, msgspec.Raw] | None = msgspec.field(name="NodeMetricsMap")


class _Window(msgspec.Struct):
    end: float


class _Envelope(msgspec.Struct):
    window: _Window
    data: _Data


@dataclass(frozen=True)
class _Report:
    end: float
    # For each signal and node: the entry with the mean, and the deviation.
    summaries: dict[str, dict[str, tuple[_Metric, float]]]


class LoadWatcherProvider(Provider):
    name = "LoadWatcher"
    has_history = False

    def __init__(self, settings: ProviderSettings) -> None:
        self.signals = (CPU, MEMORY, *settings.signals)
        self.signal_types = settings.signal_types
        self._settings = settings
        self._http = SourceHttp(settings)

    async def read(self, request: Request) -> Reading:
        longest = await self._fetch(None)
        reports = [longest] * len(WINDOWS)
        if any(mean.latest is not None for nodes in longest.summaries.values() for mean, _ in nodes.values()):
            reports[:-1] = [await self._fetch(seconds) for seconds in WINDOWS[:-1]]
        return Reading({signal: await self._answer(signal, reports) for signal in request.spans}, self._http.date)

    async def close(self) -> None:
        self._http.close()

    async def _fetch(self, window: int | None) -> _Report:
        body = await self._http.fetch("/watcher", {"window": f"{window // 60}m"} if window else None)
        envelope = decode(_NOT_A_NUMBER.sub(b'"value":null', body), _Envelope)
        summaries: dict[str, dict[str, tuple[_Metric, float]]] = {signal: {} for signal in self.signals}
        async for node, raw in paced((envelope.data.nodes or {}).items()):
            metrics = decode(raw, _Node).metrics or []
            for signal, nodes in summaries.items():
                if signal in _TYPES:
                    entries = {metric.operator: metric for metric in metrics if metric.type == _TYPES[signal]}
                else:
                    name = self._settings.signals[signal].query
                    entries = {metric.operator: metric for metric in metrics if metric.name == name}
                if mean := entries.get("AVG") or entries.get("Latest") or entries.get(""):
                    # Trimaran too takes a missing deviation as 0.
                    nodes[node] = (mean, max(entries.get("STD", _Metric()).value or 0.0, 0.0))
        return _Report(envelope.window.end, summaries)

    async def _answer(self, signal: str, reports: list[_Report]) -> Answer:
        divisor = 100 if signal in _TYPES else 1
        series, smoothing = [], 0.0
        async for node, fallback in paced(reports[-1].summaries[signal].items()):
            entries = [report.summaries[signal].get(node, fallback) for report in reports]
            summary = tuple((_number(mean.value) / divisor, deviation / divisor) for mean, deviation in entries)
            metric = fallback[0]
            if metric.latest is None:
                latest = summary[-1][0]
                smoothing = max(smoothing, WINDOWS[-1] if metric.operator == "AVG" else 0)
            else:
                latest = metric.latest / divisor
                smoothing = max(smoothing, metric.smoothing)
            names = node_names({"": node}, ("",), self._settings.host_suffix)
            series.append(Series(names, [metric.time or reports[-1].end], [latest], summary=summary))
        wanted = f"type {_TYPES[signal]}" if signal in _TYPES else f"name {self._settings.signals[signal].query}"
        return Answer(series, f"{self._http.address}/watcher, {wanted}", smoothing, provisional=True)


def _number(value: float | None) -> float:
    return math.nan if value is None else value
