"""Node metrics from Prometheus, or a service with its API."""

import math
import re
import time
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from loadaware.base.findings import Finding
from loadaware.base.pacing import batches, paced
from watcher.join import host_of
from watcher.providers import node_exporter, promql
from watcher.providers.base import Answer, Reading, Request, Series, SourceError, Span, node_names
from watcher.providers.http import QueryProvider
from watcher.providers.prometheus_api import LabelledSeries, PrometheusClient
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

NODE_LABELS: Final = ("node", "nodename", "kubernetes_node", "k8s_node_name", "instance")

_BUILT_IN: Final = {
    CPU: (*node_exporter.CPU_RULES, node_exporter.RAW_CPU),
    MEMORY: (node_exporter.MEMORY_RULE, node_exporter.RAW_MEMORY),
}
# How often to look again for recording rules, and at the scrape interval.
_REDISCOVER_SECONDS: Final = 300.0
# The raw series of a whole large cluster may be more than the source can read at each poll.
_MOST_RAW_INSTANCES: Final = 500
_CLOCKS_PER_NAME: Final = 8


@dataclass(frozen=True)
class _Query:
    text: str
    # Queries for the time of each node's newest sample, best first. None are needed for a plain selector.
    sample_times: tuple[str, ...]
    smoothing: float
    divisor: int = 1
    # A guess, to be worked out again at the next poll.
    tentative: bool = False


class PrometheusProvider(QueryProvider):
    name = "Prometheus"

    def __init__(self, settings: ProviderSettings) -> None:
        self._client = PrometheusClient(settings)
        super().__init__(settings, self._client.http)
        # Azure's service may answer in another case than it was asked in.
        named = settings.node_label
        self._labels = tuple(dict.fromkeys((named, named.lower()))) if named else NODE_LABELS
        self._by = (
            f"by ({', '.join(map(promql.label_name, dict.fromkeys((*self._labels, self._client.cluster_label))))})"
        )
        self._discovered: dict[str, tuple[_Query, float]] = {}
        # The scrape interval of the raw CPU series and the query over them, if there are any; and when to look again.
        self._raw_cpu: tuple[float | None, _Query] | None = None
        self._raw_cpu_expires = 0.0
        self._configured = {
            signal: replace(self._prepare(text), divisor=divisor)
            for signal, (text, divisor) in self._own_queries.items()
        }

    async def read(self, request: Request) -> Reading:
        """A poll first asks for the server's time, and ends its spans there."""
        deadline = time.monotonic() + request.timeout
        timeout = min(request.timeout, self._settings.timeout)
        now = None if request.backfill else await self._client.clock(timeout=timeout)
        if now is not None:
            spans = {signal: Span(now - (span.end - span.start), now) for signal, span in request.spans.items()}
            request = replace(request, spans=spans)
        reading = await super().read(replace(request, timeout=deadline - time.monotonic()))
        return Reading(reading.answers, now)

    async def cpu_above(self, share: float, start: float, end: float, step: float, timeout: float) -> list[Series]:
        """The past steps at which nodes used at least this share of their CPU. None until a poll has found a query."""
        if not (query := self._configured.get(CPU) or self._discovered.get(CPU, (None,))[0]):
            return []
        above = f"({query.text}\n) >= {share * query.divisor}"
        found = (await self._client.query_range(above, start, end, step, timeout=timeout)).series
        suffix = self._settings.host_suffix
        return [
            Series(node_names(series.labels, self._labels, suffix), series.times, series.values) for series in found
        ]

    async def diagnose(self) -> list[Finding]:
        queries = {signal: query for signal, (query, _) in self._discovered.items()} | self._configured
        if CPU not in queries and self._settings.rate_range:
            queries[CPU] = await self._built_in(node_exporter.RAW_CPU)
        findings = [await self._check_range(signal, query) for signal, query in queries.items()]
        return [finding for finding in findings if finding]

    def _prepare(self, text: str, *, clock: str | None = None) -> _Query:
        text = self._client.in_cluster(text.strip())
        smoothing = promql.smoothing(text)
        if promql.is_selector(text):
            return _Query(text, (), smoothing)
        if self._settings.queries.sample_time and not clock:
            return _Query(text, (self._client.in_cluster(self._settings.queries.sample_time),), smoothing)
        # A rate outlives its exporter, and a series that is joined in only for its labels must not vouch for it.
        choices = [[self._client.in_cluster(clock)]] if clock else [promql.needed_ranges(text), promql.selectors(text)]
        times = [" or ".join(f"max {self._by} (timestamp({selector}))" for selector in inputs) for inputs in choices]
        return _Query(text, tuple(dict.fromkeys(filter(None, times))) or ("vector(time())",), smoothing)

    async def _read(self, signal: str, request: Request) -> Answer:
        """Use the user's query, else the built-in one that worked last time, else the first that gives anything."""
        span = request.spans[signal]
        if signal in self._configured:
            return await self._run(self._configured[signal], span, request)
        known, expires = self._discovered.get(signal, (None, 0.0))
        if known and (request.backfill or time.monotonic() < expires):
            answer = await self._run(known, span, request)
            if answer.series or answer.partial or request.backfill:
                return answer
        tried = []
        for source in _BUILT_IN[signal]:
            query = await self._built_in(source)
            answer = await self._run(query, span, request)
            if answer.series:
                lasts = 0 if query.tentative or request.backfill else _REDISCOVER_SECONDS
                self._discovered[signal] = (query, time.monotonic() + lasts)
                return answer
            if answer.partial:
                return answer
            tried.append(query.text)
        return Answer([], ", then ".join(tried))

    async def _built_in(self, source: str) -> _Query:
        if source == node_exporter.RAW_MEMORY:
            return self._prepare(node_exporter.memory(self._by), clock=source)
        return (await self._find_raw_cpu())[1] if source == node_exporter.RAW_CPU else self._prepare(source)

    async def _find_raw_cpu(self) -> tuple[float | None, _Query]:
        """The scrape interval of the raw CPU series, if they have one yet, and the query that suits them."""
        interval = await self._scrape_interval(self._client.in_cluster(node_exporter.SCRAPES))
        seconds = self._settings.rate_range or (node_exporter.range_for(interval) if interval else 300.0)
        text = node_exporter.cpu(self._by, seconds)
        busy_modes = self._client.in_cluster(node_exporter.BUSY_MODES)
        if interval and not (await self._client.query(busy_modes, allow_partial=True)).series:
            text = node_exporter.cpu_from_idle(self._by, seconds, interval)
        return interval, replace(self._prepare(text, clock=node_exporter.SCRAPES), tentative=interval is None)

    async def _scrape_interval(self, selector: str) -> float | None:
        """The usual spacing of the samples of a long-lived series, if there is one with two samples."""
        fullest = await self._client.query(f"topk(1, count_over_time({selector}[15m]))", allow_partial=True)
        for series in fullest.series[:1]:
            for label in (*self._labels, "cpu"):
                if label in series.labels:
                    selector = promql.with_matcher(selector, label, series.labels[label])
            samples = await self._client.query(f"{selector}[15m]", allow_partial=True)
            times = max((series.times for series in samples.series), key=len, default=np.empty(0))
            if len(times) > 1 and (interval := float(np.median(np.diff(times[-11:])))) > 0:
                return interval
        return None

    async def _check_range(self, signal: str, query: _Query) -> Finding | None:
        inputs, ranges = promql.selectors(query.text), promql.ranges(query.text)
        if signal not in self._configured:
            ranges = ranges[:1]
        try:
            interval = await self._scrape_interval(inputs[0]) if inputs else None
        except SourceError:
            # The polls report a query that is broken, and the other signals still deserve their check.
            return None
        if interval is None:
            return None
        seen = f"{signal}: samples arrive every {interval:.3g}s"
        if not ranges:
            return Finding("scrape-interval", True, seen)
        seen += f", and the query's range is {promql.duration(min(ranges))}"
        if min(ranges) >= 2 * round(interval, 1):
            return Finding("scrape-interval", True, seen)
        where = "in the query" if signal in self._configured else "as metricProvider.rateRange"
        needed = promql.duration(node_exporter.range_for(interval))
        fix = f"Set a range of at least {needed} {where}, or scrape more often."
        return Finding(
            "scrape-interval", False, f"{seen}, too short to hold the two samples that a rate needs", fix, signal
        )

    async def _run(self, query: _Query, span: Span, request: Request) -> Answer:
        partial = ""
        try:
            if not query.sample_times:
                # What came of a partial answer is sound here, since nothing is summed over series.
                raw = f"{query.text}[{math.ceil(span.end - span.start)}s]"
                result = await self._client.query(raw, time=span.end, allow_partial=True)
                found, partial = result.series, result.partial
                if found and query.text.partition("{")[0] in node_exporter.CPU_RULES:
                    found = await self._corrected(found, span, request)
            else:
                found = await self._evaluate(query, span, request)
        except SourceError as error:
            if error.check == "query":
                error.args = (f"{query.text}: {error}",)
            raise
        series = [
            Series(
                node_names(item.labels, self._labels, self._settings.host_suffix),
                item.times,
                item.values if query.divisor == 1 else item.values / query.divisor,
                item.labels.get(self._client.cluster_label, ""),
            )
            async for batch in batches(found)
            for item in batch
            if len(item.times)
        ]
        return Answer(series, query.text, query.smoothing, partial)

    async def _corrected(self, ruled: list[LabelledSeries], span: Span, request: Request) -> list[LabelledSeries]:
        """A CPU rule's series, with the raw counters' in place of those whose rate is over a partly filled range."""
        if self._raw_cpu is None or time.monotonic() >= self._raw_cpu_expires:
            try:
                self._raw_cpu = await self._find_raw_cpu()
            except SourceError as error:
                if not error.not_served:
                    raise
                self._raw_cpu = (None, self._prepare(node_exporter.RAW_CPU))
            self._raw_cpu_expires = time.monotonic() + _REDISCOVER_SECONDS
        interval, raw = self._raw_cpu
        if interval is None:
            return ruled
        # At the rule's newest evaluation, and not now: a managed service takes a while to show its newest samples.
        lasts = [item.times[-1] async for batch in batches(ruled) for item in batch if len(item.times)]
        newest = min(max([span.start, *lasts]), span.end)
        check = node_exporter.misread_by_rules(newest - span.start, max(request.step, interval), interval)
        wrong = await self._client.query(self._client.in_cluster(check), time=newest, allow_partial=True)
        if not (instances := {_instance(item) async for item in paced(wrong.series)} - {""}):
            return ruled
        pattern = "|".join(map(re.escape, sorted(instances)[:_MOST_RAW_INSTANCES]))
        text, *times = (
            promql.with_matcher(text, "instance", f"(?i){pattern}", "=~") for text in (raw.text, *raw.sample_times)
        )
        right = await self._evaluate(replace(raw, text=text, sample_times=tuple(times)), span, request)
        return right + [item async for batch in batches(ruled) for item in batch if _instance(item) not in instances]

    async def _evaluate(self, query: _Query, span: Span, request: Request) -> list[LabelledSeries]:
        """Evaluate an expression, and date each point by the newest sample behind it.

        Prometheus dates a point by when it was evaluated, and goes on giving points for minutes after a node dies.
        """
        start, end, step = span.start, span.end, max(round(request.step), 1)
        if not request.backfill:
            # A range ends at a multiple of its step. Of the steps that will do, this one leaves out the least.
            step = min(range(step, step // 2, -1), key=lambda divisor: int(end) % divisor)
        for sample_time in query.sample_times:
            # Times first: a scrape that lands between the two queries then makes a value look older, never newer.
            clocks = (await self._client.query_range(sample_time, start, end, step)).series
            points = (await self._client.query_range(query.text, start, end, step)).series if clocks else []
            if not points:
                return []
            dated = await self._dated(points, clocks)
            if dated:
                return dated
        raise SourceError(
            f"its series share none of the labels {', '.join(self._labels)} with those it is computed from, "
            "so their nodes and ages are unknown",
            check="query",
            fix="Keep the node's label in the result, or set metricProvider.nodeLabel or queries.sampleTime.",
        )

    async def _dated(self, points: list[LabelledSeries], clocks: list[LabelledSeries]) -> list[LabelledSeries]:
        """The series that share a node label with a clock, with the clock's values as their times."""
        by_name: dict[str, tuple[LabelledSeries, ...]] = {}
        async for clock in paced(clocks):
            for name in self._names(clock):
                by_name[name] = (*by_name.get(name, ())[: _CLOCKS_PER_NAME - 1], clock)
        dated = []
        async for item in paced(points):
            candidates = next((by_name[name] for name in self._names(item) if name in by_name), ())
            if not candidates:
                continue
            # Where a node has several, use those whose labels do not contradict the point's.
            fitting = [c for c in candidates if all(item.labels.get(k, v) == v for k, v in c.labels.items())]
            times = np.full(len(item.times), -np.inf)
            for clock in fitting or candidates[:1]:
                if len(clock.times):
                    at = np.minimum(clock.times.searchsorted(item.times), len(clock.times) - 1)
                    times = np.fmax(times, np.where(clock.times[at] == item.times, clock.values[at], -np.inf))
            known = times > -np.inf
            dated.append(LabelledSeries(item.labels, times[known], item.values[known]))
        return dated

    def _names(self, series: LabelledSeries) -> list[str]:
        """The values of the node labels, then the same without their ports."""
        names = [series.labels[label] for label in self._labels if label in series.labels]
        return list(dict.fromkeys((*names, *map(host_of, names))))


def _instance(series: LabelledSeries) -> str:
    return series.labels.get("instance", "").lower()
