"""load-watcher's HTTP API, as its Go client reads it."""

import asyncio
import math
from collections.abc import Callable, Mapping
from typing import Final

import msgspec
import numpy as np
from aiohttp import web

from loadaware.base.http import json_reply
from loadaware.base.pacing import paced
from loadaware.base.settings import parse_duration
from watcher.poller import Watcher
from watcher.snapshot import CPU, MEMORY, WINDOWS, Snapshot

_TYPES: Final = {CPU: "CPU", MEMORY: "Memory"}


def _decimal(value: float) -> str:
    """The Go client misreads long fractions and refuses large exponents."""
    return f"{value:.6f}" if abs(value) < 1e9 else f"{value:.0f}"


def _string(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _metric_writer(
    snapshot: Snapshot, signal: str, kind: str, seconds: int, stale_after: float
) -> Callable[[int], str]:
    stats = snapshot.signals[signal]
    scale = 100 if signal in _TYPES else 1
    # To the Go client a missing node is unknown, while an old value is current and null is idle.
    usable = ((snapshot.time - stats.latest_time <= stale_after) & np.isfinite(stats.mean[seconds])).tolist()
    mean, std = (stats.mean[seconds] * scale).tolist(), np.nan_to_num(stats.std[seconds] * scale).tolist()
    latest, times = (stats.latest * scale).tolist(), stats.latest_time.tolist()
    start = f'{{"name":{_string(signal)},"type":{_string(kind)},"rollup":"{seconds // 60}m","operator"'
    smoothing = f"{stats.smoothing:.3f}"

    def write(row: int) -> str:
        if not usable[row]:
            return ""
        # The newest value is a field, not a `Latest` entry, which some Trimaran plugins would take for the mean.
        return (
            f'{start}:"AVG","value":{_decimal(mean[row])},"latest":{_decimal(latest[row])},"time":{times[row]:.3f},'
            f'"smoothing":{smoothing}}},{start}:"STD","value":{_decimal(std[row])}}}'
        )

    return write


async def _entries(watcher: Watcher, snapshot: Snapshot, seconds: int) -> dict[str, msgspec.Raw]:
    """By node, for those with fresh metrics."""
    types: Mapping[str, str] = {**watcher.provider.signal_types, **_TYPES}
    writers = [
        _metric_writer(snapshot, signal, types.get(signal, signal), seconds, watcher.stale_after)
        for signal in snapshot.signals
    ]
    entries = {}
    async for row, node in paced(enumerate(snapshot.names)):
        if metrics := ",".join(filter(None, [write(row) for write in writers])):
            entries[node] = msgspec.Raw(f'{{"metrics":[{metrics}],"tags":{{}},"metadata":{{"dataCenter":""}}}}')
    return entries


def routes(watcher: Watcher) -> list[web.RouteDef]:
    # By window. Every scheduler plugin asks, and the answer changes only with a poll.
    cache: dict[int, tuple[Snapshot, dict[str, msgspec.Raw]]] = {}
    encoding = asyncio.Lock()

    async def metrics(request: web.Request) -> web.Response:
        try:
            seconds = WINDOWS[WINDOWS.index(parse_duration(request.query.get("window") or "15m"))]
        except ValueError:
            return web.Response(status=400, text="window must be 5m, 10m or 15m\n")
        if not any(np.isfinite(stats.latest).any() for stats in watcher.snapshot.signals.values()):
            return web.Response(status=500)
        async with encoding:
            if seconds not in cache or cache[seconds][0] is not watcher.snapshot:
                cache[seconds] = watcher.snapshot, await _entries(watcher, watcher.snapshot, seconds)
        snapshot, entries = cache[seconds]
        if (host := request.query.get("host")) and host not in entries:
            return web.Response(status=404, text=f"no fresh metrics for host {host[:253]!r}\n")
        end = math.floor(snapshot.time)
        window = {"duration": f"{seconds // 60}m", "start": end - seconds, "end": end}
        data = {"NodeMetricsMap": {host: entries[host]} if host else entries}
        return json_reply({"timestamp": end, "window": window, "source": watcher.provider.name, "data": data})

    async def health(_: web.Request) -> web.Response:
        return web.Response(status=200 if watcher.healthy else 503)

    # The Go client appends /watcher to its address even when that ends in a slash.
    return [
        web.route("*", "/watcher", metrics),
        web.route("*", "//watcher", metrics),
        web.route("*", "/watcher/health", health),
    ]
