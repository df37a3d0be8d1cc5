"""The loop that polls a metrics source and publishes snapshots."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Final

import numpy as np
import stamina

from loadaware.base.clock import TOLERANCE, RemoteClock
from loadaware.base.findings import CHECKS, Finding
from watcher.health import clock_finding, signal_findings
from watcher.join import NodeIdentity
from watcher.providers.base import Answer, Provider, Request, SourceError, Span, too_slow
from watcher.snapshot import Snapshot
from watcher.store import SampleStore
from watcher.telemetry import Telemetry

log = logging.getLogger(__name__)

# However short the poll interval, a source gets this long to answer.
_SHORTEST_BUDGET: Final = 5.0
_SHORTEST_LOOKBACK: Final = 30.0
_ATTEMPTS: Final = 3
_DIAGNOSE_SECONDS: Final = 300.0

Answers = dict[str, Answer | SourceError]


class _Unanswered(Exception):
    """Some signal failed in a way that another attempt may cure."""


class Watcher:
    def __init__(
        self,
        provider: Provider,
        *,
        poll_interval: float,
        stale_after: float,
        retention: float = 900,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.provider = provider
        self.stale_after = stale_after
        self.polled = asyncio.Event()
        self._poll_interval = poll_interval
        self._budget = max(0.9 * poll_interval, _SHORTEST_BUDGET)
        self._clock = clock
        self._retention = retention
        self._clock_lead = clock() - time.monotonic()
        self._start_afresh()
        self._telemetry = Telemetry(provider.signals)
        self.collector = self._telemetry.registry
        self.snapshot = self._store.snapshot(clock(), 0.0)
        self._subscribers: list[Callable[[Snapshot], None]] = []
        self._nodes: Mapping[str, NodeIdentity] | None = None
        # For each signal, the time before which the source asked not to be called, and how it said so.
        self._throttled: dict[str, tuple[float, SourceError]] = {}
        self._findings: list[Finding] = []
        self._deeper_findings: list[Finding] = []

    def subscribe(self, callback: Callable[[Snapshot], None]) -> None:
        """Call back after every poll, whether or not it succeeded."""
        self._subscribers.append(callback)

    def set_nodes(self, nodes: Iterable[NodeIdentity]) -> None:
        """Name the cluster's nodes. It takes effect at the next poll."""
        self._nodes = {node.name: node for node in nodes}

    @property
    def healthy(self) -> bool:
        """Whether the last poll read CPU and memory, and each is fresh for some node."""
        oldest = self._clock() - self.stale_after
        return all(
            not feed.error and (self.snapshot.signals[signal].latest_time >= oldest).any()
            for signal, feed in self._store.feeds.items()
            if feed.is_share
        )

    def findings(self) -> list[Finding]:
        """The checks as of the last poll, both passed and failed."""
        return list(self._findings)

    async def diagnose(self) -> list[Finding]:
        """Poll now, and add the checks that need queries of their own."""
        await self.poll()
        await self._look_deeper()
        return self.findings()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_polling(), name="poller")
            tasks.create_task(self._keep_diagnosing(), name="metrics checks")

    async def close(self) -> None:
        await self.provider.close()

    async def poll(self) -> None:
        """Read what is new, then as much missing history as fits in the poll. A source's faults become findings."""
        started = time.monotonic()
        self._telemetry.polls.inc()
        lead_before, self._clock_lead = self._clock_lead, self._clock() - started
        # Old samples would pass for fresh. A step forward needs no care: it only makes them look older.
        if self._clock_lead < lead_before - TOLERANCE:
            log.warning("the clock was set back, so the windows are read again")
            self._start_afresh()
        if self._nodes is not None and self._nodes != self._store.nodes:
            await self._store.set_nodes(self._nodes)
        await self._read_live(started + self._budget)
        await self._backfill(started + self._budget)
        await self._store.forget_silent(self._clock() - self._source_clock.offset)
        self.snapshot = await asyncio.to_thread(self._store.snapshot, self._clock(), self._source_clock.offset)
        self._assess()
        for callback in self._subscribers:
            callback(self.snapshot)
        self._telemetry.duration.observe(time.monotonic() - started)
        self.polled.set()

    async def _keep_polling(self) -> None:
        while True:
            due = time.monotonic() + self._poll_interval
            await self.poll()
            await asyncio.sleep(due - time.monotonic())

    async def _keep_diagnosing(self) -> None:
        await self.polled.wait()
        while True:
            await self._look_deeper()
            await asyncio.sleep(_DIAGNOSE_SECONDS)

    def _start_afresh(self) -> None:
        lookback = max(self.stale_after, 2 * self._poll_interval, _SHORTEST_LOOKBACK)
        self._store = SampleStore(
            self.provider.signals, retention=self._retention, stale_after=self.stale_after, lookback=lookback
        )
        self._source_clock = RemoteClock()

    async def _read_live(self, deadline: float) -> None:
        store, clock = self._store, self._source_clock
        asked_at = self._clock() - clock.offset
        spans = {name: feed.live_span(asked_at, store.windows.newest(name)) for name, feed in store.feeds.items()}
        first_offset = clock.offset
        answers: Answers = {}
        pending = dict(spans)
        with suppress(_Unanswered):
            async for attempt in stamina.retry_context(
                _Unanswered,
                attempts=_ATTEMPTS,
                timeout=self._poll_interval / 2,
                wait_initial=self._poll_interval / 50,
                wait_jitter=self._poll_interval / 25,
                wait_max=self._poll_interval / 5,
            ):
                with attempt:
                    if attempt.num > 1:
                        self._telemetry.retries.inc()
                    answers |= await self._ask(pending, deadline)
                    pending = {name: spans[name] for name, answer in answers.items() if _worth_retrying(answer)}
                    if pending and time.monotonic() < deadline - self._budget / 3:
                        raise _Unanswered

        for signal, answer in answers.items():
            feed = store.feeds[signal]
            if isinstance(answer, SourceError):
                feed.error = answer
                self._telemetry.failures.labels(signal).inc()
                continue
            feed.error = None
            moved = first_offset - clock.offset
            span = Span(spans[signal].start + moved, spans[signal].end + moved)
            newest_allowed = self._clock() - clock.offset + TOLERANCE
            dropped = await store.take_live(feed, answer, span, clock, newest_allowed)
            for reason, count in dropped.items():
                self._telemetry.dropped.labels(signal, reason).inc(count)
            if feed.outcome and feed.outcome.highest > -math.inf:
                self._telemetry.last_success.labels(signal).set(self._clock())

    async def _backfill(self, deadline: float) -> None:
        feeds = self._store.feeds
        if not self.provider.has_history:
            for feed in feeds.values():
                feed.gaps.clear()
        able = {
            name for name, feed in feeds.items() if not feed.error and not (feed.outcome and feed.outcome.wrong_unit)
        }
        while time.monotonic() < deadline - self._budget / 5:
            nodes = len(self._store.windows.names)
            spans = {name: feed.next_chunk(nodes) for name, feed in feeds.items() if feed.gaps and name in able}
            if not spans:
                return
            for signal, answer in (await self._ask(spans, deadline, backfill=True)).items():
                if isinstance(answer, Answer) and not answer.partial:
                    await self._store.take_history(feeds[signal], answer, spans[signal], self._source_clock)
                else:
                    why = answer.partial if isinstance(answer, Answer) else answer
                    log.debug("%s: history must wait: %s", signal, why)
                    self._telemetry.backfill_failures.labels(signal).inc()
                    feeds[signal].chunk_failed()
                    able.remove(signal)

    async def _ask(self, spans: Mapping[str, Span], deadline: float, *, backfill: bool = False) -> Answers:
        sent = self._clock()
        self._throttled = {name: pause for name, pause in self._throttled.items() if pause[0] > time.monotonic()}
        answers: Answers = {name: self._throttled[name][1] for name in spans if name in self._throttled}
        spans = {name: span for name, span in spans.items() if name not in answers}
        if not spans:
            return answers
        timeout = max(deadline - time.monotonic(), 0.1)
        request = Request(spans, min(max(self._poll_interval, 1), 60), timeout, backfill, self._store.nodes)
        try:
            # The provider keeps to the timeout for each signal. This is for one that does not.
            async with asyncio.timeout(timeout + 0.05 * self._budget):
                reading = await self.provider.read(request)
            received = self._clock()
            told = None if backfill else reading.source_time
            if told is not None and not self._source_clock.agrees(told, sent, received):
                jump = told - (received - self._source_clock.offset)
                fix = "Run NTP on both machines, and let no proxy cache the source's replies."
                raise SourceError(f"ignoring a reply dated {jump:+.0f}s from the time due", check="clock", fix=fix)
            fresh = {name: reading.answers[name] for name in spans}
        except SourceError as error:
            fresh = dict.fromkeys(spans, error.with_traceback(None))
        except TimeoutError:
            fresh = dict.fromkeys(spans, too_slow(timeout))
        except Exception as error:  # A reply that nobody foresaw must not end the polling.
            log.debug("the provider failed", exc_info=True)
            fix = "Run with --log-level debug, and report this as a bug."
            fresh = dict.fromkeys(spans, SourceError(f"reading the source raised {type(error).__name__}", fix=fix))
        for name, answer in fresh.items():
            if isinstance(answer, SourceError) and answer.retry_after:
                self._throttled[name] = (time.monotonic() + answer.retry_after, answer)
        return answers | fresh

    async def _look_deeper(self) -> None:
        try:
            async with asyncio.timeout(2 * self._budget):
                self._deeper_findings = await self.provider.diagnose()
        except Exception:  # If the source is at fault the polls say so already, and they must go on.
            log.debug("the deeper checks could not run", exc_info=True)
        self._assess()

    def _assess(self) -> None:
        feeds, telemetry = self._store.feeds, self._telemetry
        findings = []
        errors = [feed.error for feed in feeds.values() if feed.error]
        if len(errors) < len(feeds) or any(error.check == "query" for error in errors):
            passed = {"source": f"{self.provider.name} answers", "auth": f"{self.provider.name} accepts our requests"}
            findings += [Finding(c, True, text) for c, text in passed.items() if all(e.check != c for e in errors)]
        if len(errors) < len(feeds):
            findings.append(clock_finding(self._source_clock.offset))
        for signal, feed in feeds.items():
            findings += [
                replace(found, subject=signal) for found in signal_findings(feed, self.snapshot, self.stale_after)
            ]
            telemetry.unmatched_nodes.labels(signal).set(int(np.isnan(self.snapshot.signals[signal].latest).sum()))
            if feed.outcome:
                telemetry.unmatched_series.labels(signal).set(len(feed.outcome.unmatched) + len(feed.outcome.ambiguous))
        self._findings = findings + self._deeper_findings
        for check in CHECKS:
            telemetry.failing.labels(check).set(any(found.check == check and not found.ok for found in self._findings))


def _worth_retrying(answer: Answer | SourceError) -> bool:
    """Whether to try again within this poll. Asking again at once only prolongs throttling."""
    return isinstance(answer, SourceError) and answer.transient and answer.status != 429 and not answer.retry_after
