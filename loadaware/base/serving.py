"""What any of our long-running commands needs: logs, an address to listen on, and a clean stop."""

import asyncio
import logging
import os
import resource
import signal
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from enum import StrEnum
from typing import Any, Final, cast
from urllib.parse import urlsplit

import stamina.instrumentation
import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError

from loadaware.base.connections import Connections
from loadaware.base.errors import ConfigError

log = logging.getLogger(__name__)

_EVERYWHERE: Final = "0.0.0.0"
_BACKLOG: Final = 1024
_MOST_HEADERS: Final = 64


class LogFormat(StrEnum):
    text = "text"
    json = "json"


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def _json_formatter() -> logging.Formatter:
    # Here, so that other commands do not wait for it to load.
    from structlog import processors, stdlib

    return stdlib.ProcessorFormatter(
        processors=[
            processors.TimeStamper(fmt="iso", key="time"),
            stdlib.add_log_level,
            stdlib.add_logger_name,
            stdlib.ExtraAdder(),
            stdlib.ProcessorFormatter.remove_processors_meta,
            processors.format_exc_info,
            processors.EventRenamer("message"),
            processors.JSONRenderer(),
        ]
    )


def set_up_logging(log_format: str | None = None, level: str | None = None) -> None:
    """Log to standard error. In JSON, whatever a record has as `extra` becomes a field."""
    handler = logging.StreamHandler()
    readable = logging.Formatter("%(asctime)s %(levelname)-7s %(name)s: %(message)s")
    handler.setFormatter(_json_formatter() if log_format == LogFormat.json else readable)
    threshold = logging.getLevelNamesMapping()[(level or LogLevel.info).upper()]
    # Libraries stay at warnings and above, since their debug lines hold URLs and credentials.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    for package in ("watcher", "loadaware"):
        logging.getLogger(package).setLevel(threshold)
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    # Retries are counted, and their causes reported once, by the code that makes them.
    stamina.instrumentation.set_on_retry_hooks([])


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not HTTP, with which any client could fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def parse_address(text: str, key: str) -> tuple[str, int]:
    """Split `HOST:PORT` or `[IPV6]:PORT`. As in Go, `:PORT` means every interface. `key` names the setting."""
    text = text.strip()
    try:
        url = urlsplit(f"//{text}")
        if url.port is not None and url.netloc == text and "@" not in text:
            return url.hostname or _EVERYWHERE, url.port
    except ValueError:
        pass
    raise ConfigError(f"{key}: {text!r} is not HOST:PORT, such as 127.0.0.1:2020")


@asynccontextmanager
async def listening(
    app: web.Application,
    host: str,
    port: int,
    *,
    ssl_context: ssl.SSLContext | None = None,
    trusted_prefix: str | None = "/",
) -> AsyncIterator[int]:
    """Serve `app` for the length of the block, and give the port. Paths without the prefix are public, and limited."""
    async with AsyncExitStack() as stack:
        sockets = [stack.enter_context(bound) for bound in await _bind(host, port)]
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=2, handler_cancellation=True, max_headers=_MOST_HEADERS
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        server = cast(web.Server, runner.server)
        connections = Connections(server.request_handler, trusted_prefix, ssl_context)
        server.request_handler = connections.handle
        jobs = [connections.expire(), *(connections.accept(listener, server) for listener in sockets)]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield sockets[0].getsockname()[1]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _bind(host: str, port: int) -> list[socket.socket]:
    try:
        # As in Go, every interface takes in IPv6, the only way in to some clusters' pods.
        idle = await asyncio.get_running_loop().create_server(
            asyncio.Protocol, None if host == _EVERYWHERE else host, port, start_serving=False
        )
        with closing(idle):
            sockets = [socket.socket(fileno=os.dup(bound.fileno())) for bound in idle.sockets]
        for listener in sockets:
            listener.setblocking(False)
            listener.listen(_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise OSError(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None
    return sockets


def run_until_stopped(main: Coroutine[Any, Any, None]) -> None:
    """Run `main` on uvloop. SIGTERM or SIGINT cancels it, so that its `finally` blocks run, and this then returns."""

    async def supervise() -> None:
        task = asyncio.create_task(main)

        def stop(received: signal.Signals) -> None:
            log.info("stopping on %s", received.name)
            task.cancel()

        for name in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(name, stop, name)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    # As Go programs do. Each held member of a gang takes a connection.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # Blocking HTTP clients run in threads, which by default keep the loop waiting for 5 ms at a time.
    sys.setswitchinterval(0.0005)
    uvloop.run(supervise())
