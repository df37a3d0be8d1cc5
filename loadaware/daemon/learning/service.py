"""Keeps this replica's history current. The leader learns from the source, and the others learn from the leader."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Final

from aiohttp import web

from loadaware.base.changes import until
from loadaware.base.findings import Finding
from loadaware.base.kube.lease import Leadership
from loadaware.core.history.checkpoint import Progress
from loadaware.daemon.job import Job
from loadaware.daemon.learning.checkpoints import SAVE_EVERY, Checkpoints
from loadaware.daemon.learning.learner import Learner
from loadaware.daemon.live_config import LiveConfig
from loadaware.daemon.watching.sync import ClusterSync

log = logging.getLogger(__name__)

# How often a replica looks at its role, and a follower asks whether the leader has anything new.
_TICK_SECONDS: Final = 2.0
# Neither readiness nor a stop waits longer for the checkpoint. A pod has 30 s to stop.
_PATIENCE_SECONDS: Final = 10.0


class HistoryService(Job):
    def __init__(
        self, live: LiveConfig, sync: ClusterSync, leadership: Leadership, learner: Learner, checkpoints: Checkpoints
    ) -> None:
        self._live, self._sync, self._leadership = live, sync, leadership
        self._learner, self._checkpoints = learner, checkpoints
        self._settings = live.settings.history
        self._leading_since: float | None = None
        self._next_round = self._pause = 0.0

    def routes(self) -> Iterable[web.RouteDef]:
        return self._checkpoints.routes()

    def findings(self) -> Iterable[Finding]:
        return [*self._learner.findings(), *self._checkpoints.findings()]

    async def run(self) -> None:
        await until(lambda: self._settings.enabled and self._live.config.needs_history, self._live.changes)
        # Pods that are waiting at a restart must not be placed by their requests.
        with self._sync.delaying_readiness(), self._outliving_bugs(), suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._take(await self._checkpoints.load())
        await self._sync.until_ready()
        try:
            while True:
                with self._outliving_bugs():
                    await (self._lead() if self._reads_source() else self._follow())
                await asyncio.sleep(min(_TICK_SECONDS, self._live.settings.poll_interval, self._settings.interval))
        finally:
            if self._leadership.holds_lease:
                self._note_change()
                with self._outliving_bugs(), suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        await self._checkpoints.save(stopping=True)

    @contextmanager
    def _outliving_bugs(self) -> Iterator[None]:
        """Scheduling goes on without history, so no fault in learning or in a checkpoint may stop the daemon."""
        try:
            yield
        except Exception as error:
            if self._learner.report_bug(error):
                log.exception("a round of learning failed")

    def _reads_source(self) -> bool:
        """While the Lease cannot be used nobody leads, so every replica has to."""
        return self._leadership.holds_lease or not all(finding.ok for finding in self._leadership.findings())

    async def _follow(self) -> None:
        self._leading_since = None
        self._learner.stand_down()
        if progress := await self._checkpoints.follow():
            await self._take(progress)
            await self._learner.telemetry.publish_namespaces()

    async def _lead(self) -> None:
        learner, first_pause = self._learner, self._live.settings.poll_interval
        if self._leading_since is None:
            await self._take(await self._checkpoints.load())
            self._leading_since = self._next_round = time.monotonic()
            # Rounds begin close together, so that a daemon with no past to read soon knows the present.
            self._pause = self._settings.interval if learner.backlog.progress().read_until else first_pause

        if (began := time.monotonic()) >= self._next_round:
            self._pause = min(self._pause, self._settings.interval)
            self._next_round, self._pause = began + self._pause, 2 * self._pause
            was_failing = learner.is_failing
            if await learner.read_present():
                self._note_change()
                await learner.read_past(lambda: time.monotonic() < self._next_round and self._reads_source())
                self._note_change()
            elif not was_failing:
                self._next_round, self._pause = began + first_pause, 2 * first_pause

        # The next checkpoint is half an hour away, so this one waits until the past has been read.
        is_complete = not learner.backlog.reads or time.monotonic() - self._leading_since > SAVE_EVERY
        if is_complete and self._leadership.holds_lease:
            await self._take(await self._checkpoints.save())

    def _note_change(self) -> None:
        if self._learner.history.periods.slot_of:
            self._checkpoints.note_change(self._learner.backlog.progress())

    async def _take(self, progress: Progress | None) -> None:
        if progress:
            self._learner.backlog.resume(progress)
            await self._learner.refresh()
