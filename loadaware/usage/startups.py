"""Finds pods that have started, and reads closely what a few of them used."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import Final

import numpy as np

from loadaware.base.pacing import paced
from loadaware.core.cluster.workload import name_prefix
from loadaware.core.history.owners import Census
from loadaware.core.history.startups import Startups, burst_in
from loadaware.usage import queries
from loadaware.usage.pieces import Piece
from watcher.providers.prometheus_api import LabelledSeries, PrometheusClient
from watcher.snapshot import CPU

# Starts are looked for this many seconds apart, among the pods that are up to `WATCHED` seconds old by then.
STEP: Final = 300
WATCHED: Final = 900
_FINE_STEP: Final = 30


async def read_startups(
    client: PrometheusClient, piece: Piece, census: Census, known: Startups, by_cgroup: bool
) -> AsyncIterator[tuple[float, str, float, float]]:
    """Time, workload, millicores and seconds, newest first, of the starts that `known` wants. Raises SourceError."""
    started = defaultdict[float, dict[str, tuple[str, str]]](dict)
    async for series in paced(await piece.ask(client, queries.started(STEP, WATCHED, piece.matcher, by_cgroup))):
        namespace, name = pod = queries.pod_of(series.labels)
        if key := census.key(namespace, name_prefix(name)):
            for time in series.times.tolist():
                started[time][key] = pod

    for time in sorted(started, reverse=True):
        wanted = {pod: key for key, pod in started[time].items() if known.wants(time, key)}
        async for pod, millicores, seconds in read_bursts(client.series, wanted, time - WATCHED, time, by_cgroup):
            yield time, wanted[pod], millicores, seconds


async def read_bursts(
    ask: Callable[..., Awaitable[list[LabelledSeries]]],
    pods: Collection[tuple[str, str]],
    start: float,
    end: float,
    by_cgroup: bool = False,
) -> AsyncIterator[tuple[tuple[str, str], float, float]]:
    """Pod, millicores and seconds, for pods that started in this span. `ask` is like `PrometheusClient.series`."""
    for matcher in queries.matchers_for("pod", (name for _, name in pods)):
        query = (queries.cgroup_use if by_cgroup else queries.pod_use)(CPU, STEP, matcher, latest=True)
        for series in await ask(query, end, start, _FINE_STEP):
            cores = series.values[np.isfinite(series.values) & (series.values >= 0)]
            if (pod := queries.pod_of(series.labels)) in pods and len(cores):
                yield pod, *burst_in(cores * 1000, _FINE_STEP)
