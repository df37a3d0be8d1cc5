"""The order in which the daemon starts and stops."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from loadaware.daemon.job import Job
from loadaware.daemon.listeners import plan_listeners, serve_routes, serves_extender, webhook_address
from loadaware.daemon.wiring import Daemon

log = logging.getLogger(__name__)


async def run_daemon(daemon: Daemon) -> None:
    """Serve until cancelled. Probes answer first and stop last; no work outlives this call."""
    config, settings, jobs = daemon.live.config, daemon.live.settings, daemon.jobs
    async with AsyncExitStack() as stack:
        stack.push_async_callback(daemon.watcher.close)
        stack.push_async_callback(daemon.meter.close)
        for note in config.notes:
            log.info("%s", note)
        if not config.reads_metrics:
            log.info(
                "no metrics source is named and no plugin reads load, so nothing is polled and no NodeScore written"
            )
        if settings.observe.enabled:
            log.info("observing: the extender is not served and no pod is changed; see `loadaware observed`")
        elif not serves_extender(settings):
            log.info("the extender is not served: --listen is not loopback and there is no --extender-listen")
        for listener in plan_listeners(settings):
            routes = [route for job in jobs for route in job.routes() if listener.public_routes]
            routes += [route for job in jobs for route in job.extender_routes() if listener.extender_routes]
            tls = daemon.extender_certificate.context if listener.tls else None
            serving = serve_routes(listener, routes, daemon.readers, settings.extender.max_request_bytes, tls)
            await stack.enter_async_context(serving)
            log.info("serving %s on %s", "the status page" if listener.public_routes else "the extender", listener.url)
        if address := webhook_address(settings):
            await stack.enter_async_context(daemon.webhook.serving(*address, daemon.webhook_certificate.context))
            log.info("serving the webhook on %s", settings.webhook.listen)
        # Modules and jobs live as long as the process, and a full collection over them would stall the extender.
        gc.collect()
        gc.freeze()
        # Polls and lists make many thousands of records and next to no cycles, so collections can be rare.
        gc.set_threshold(5000, 10, 50)
        # The lease is given up only after the work that it guards has stopped.
        async with asyncio.TaskGroup() as outer:
            outer.create_task(_for_ever("leadership", daemon.leadership.run), name="leadership")
            async with asyncio.TaskGroup() as work:
                work.create_task(daemon.problems.run(), name="problems")
                for job in jobs:
                    if type(job).run is not Job.run:
                        work.create_task(_for_ever(type(job).__name__, job.run), name=type(job).__name__)


async def _for_ever(name: str, run: Callable[[], Awaitable[None]]) -> None:
    """A task group ignores a clean return, and a dead task must not hide behind a healthy server."""
    await run()
    raise RuntimeError(f"{name} has stopped")
