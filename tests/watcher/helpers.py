"""Small tools shared by the watcher's tests."""

import asyncio
import math
import time
from contextlib import asynccontextmanager

from prometheus_client import generate_latest

from watcher.join import NodeIdentity
from watcher.poller import Watcher
from watcher.providers import Answer, Provider, Reading, Series, SourceError, make_provider
from watcher.settings import ProviderSettings
from watcher.snapshot import CPU, MEMORY

GIB = 2**30


def nodes(*names):
    return [NodeIdentity(name, (), 8000, 32 * GIB) for name in names]


@asynccontextmanager
async def watching(settings, known=None, *, kube=None, poll_interval=0.2, stale_after=120, **options):
    """A watcher on a real provider. `settings` is as in a configuration file."""
    provider = make_provider(ProviderSettings.model_validate(settings), kube)
    watcher = Watcher(provider, poll_interval=poll_interval, stale_after=stale_after, **options)
    if known is not None:
        watcher.set_nodes(known)
    try:
        yield watcher
    finally:
        await watcher.close()


async def poll_until(watcher, condition, timeout=60):
    deadline = time.monotonic() + timeout
    while True:
        await watcher.poll()
        if condition():
            return
        assert time.monotonic() < deadline, watcher.findings()
        await asyncio.sleep(0.1)


def by_node(watcher, array):
    return {name: float(v) for name, v in zip(watcher.snapshot.names, array, strict=True) if not math.isnan(v)}


def latest(watcher, signal=CPU):
    return by_node(watcher, watcher.snapshot.signals[signal].latest)


def ages(watcher, signal=CPU):
    return by_node(watcher, watcher.snapshot.time - watcher.snapshot.signals[signal].latest_time)


def mean(watcher, signal=CPU, window=900):
    return by_node(watcher, watcher.snapshot.signals[signal].mean[window])


def std(watcher, signal=CPU, window=900):
    return by_node(watcher, watcher.snapshot.signals[signal].std[window])


def faults(watcher, check=None):
    """The failed findings, each as its message and fix."""
    return [f"{f.message} | {f.fix}" for f in watcher.findings() if not f.ok and check in (None, f.check)]


def metric(watcher, name, **labels):
    return watcher.collector.get_sample_value(f"loadaware_{name}", labels)


def all_output(watcher):
    return f"{watcher.findings()} {generate_latest(watcher.collector)}"


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


class Source(Provider):
    """A source in memory, with a clock of its own."""

    name = "Test"

    def __init__(self, clock, signals=(CPU, MEMORY)):
        self.signals = signals
        self.clock = clock
        self.samples = {signal: {} for signal in signals}
        self.requests = []
        # Given the request, returns an error to raise, or nothing.
        self.fail = lambda request: None

    def add(self, names, cpu=None, memory=0.5, *, age=0, cluster="", **extra):
        key = ((names,) if isinstance(names, str) else names, cluster)
        for signal, value in {CPU: cpu, MEMORY: memory, **extra}.items():
            if value is not None:
                self.samples[signal].setdefault(key, []).append((self.clock() - age, value))

    async def read(self, request):
        self.requests.append(request)
        if error := self.fail(request):
            raise error
        answers = {}
        for signal, span in request.spans.items():
            start, end = span.start, span.end
            if not request.backfill:
                start, end = self.clock() - (end - start), math.inf
            series = [
                Series(names, *zip(*inside, strict=True), cluster)
                for (names, cluster), points in self.samples[signal].items()
                if (inside := [point for point in points if start < point[0] <= end])
            ]
            answers[signal] = Answer(series, f"the_{signal}_query")
        return Reading(answers, self.clock())


def unavailable(_request):
    return SourceError("HTTP 503: down", status=503)
