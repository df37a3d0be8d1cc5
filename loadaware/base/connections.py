"""Accepts connections so that no client can use up the files and memory that probes and the scheduler need."""

import asyncio
import logging
import resource
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from aiohttp import web

log = logging.getLogger(__name__)

HEADER_SECONDS: Final = 10.0
# From one request to the next, so it covers a body, a reply that is read slowly, and keep-alive.
REQUEST_SECONDS: Final = 120.0
# Connections that have not sent a whole header yet, and those that have. One more closes the oldest of its kind, so a
# probe always gets in.
MOST_SILENT: Final = 256
MOST_ACTIVE: Final = 128
_MOST_UNSENT_BYTES: Final = 32 * 2**20
# So that a flood of cheap requests takes no more than a tenth of the event loop.
_SPACING_SECONDS: Final = 0.001
_WARN_EVERY: Final = 60.0


@dataclass(slots=True)
class _Client:
    socket: socket.socket
    deadline: float


class Connections:
    """Those of one listener. A connection that has asked for a path with the trusted prefix is no longer limited."""

    def __init__(
        self,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        trusted_prefix: str | None,
        tls: ssl.SSLContext | None,
    ) -> None:
        self._trusted_prefix = trusted_prefix
        self._handle = handle
        self._tls = tls
        # Both are in the order of their deadlines.
        self._silent: dict[web.RequestHandler, _Client] = {}
        self._active: dict[web.RequestHandler, _Client] = {}
        self._next_turn = self._warn_at = 0.0

    async def accept(self, listener: socket.socket, server: web.Server) -> None:
        """The loop's own server would hide each connection until its TLS handshake is over."""
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as handshakes:
            while True:
                try:
                    accepted, _ = await loop.sock_accept(listener)
                except OSError as error:
                    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
                    self._warn(f"cannot accept a connection: {error}. The limit on open files is {limit}")
                    await asyncio.sleep(0.1)
                    continue
                handler = server()
                self._add(self._silent, MOST_SILENT, handler, _Client(accepted, time.monotonic() + HEADER_SECONDS))
                handshakes.create_task(self._connect(handler, accepted))
                # One connection for each turn of the loop, so that those before it are read in the meantime.
                await asyncio.sleep(0)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        handler = request.protocol
        client = self._silent.pop(handler, None) or self._active.pop(handler, None)
        if not (self._trusted_prefix and request.path.startswith(self._trusted_prefix)):
            now = time.monotonic()
            if client:
                client.deadline = now + REQUEST_SECONDS
                self._add(self._active, MOST_ACTIVE, handler, client)
            # Clients that hang up leave their turns unused, and must not push the others' far into the future.
            self._next_turn = min(max(self._next_turn + _SPACING_SECONDS, now), now + MOST_ACTIVE * _SPACING_SECONDS)
            await asyncio.sleep(self._next_turn - now)
            self._drop_slow_readers()
        try:
            return await self._handle(request)
        except web.HTTPException as refusal:
            # aiohttp would keep it in a reference cycle, and with its traceback the request's body, decoded and not.
            return web.Response(
                status=refusal.status, reason=refusal.reason, body=refusal.body, headers=refusal.headers
            )

    async def expire(self) -> None:
        while True:
            await asyncio.sleep(HEADER_SECONDS / 10)
            now = time.monotonic()
            for clients in (self._silent, self._active):
                for handler in [handler for handler, client in clients.items() if client.deadline < now]:
                    _disconnect(clients.pop(handler))
            self._drop_slow_readers()

    async def _connect(self, handler: web.RequestHandler, accepted: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: handler, accepted, ssl=self._tls)
        except OSError:
            self._silent.pop(handler, None)
            accepted.close()

    def _add(
        self, clients: dict[web.RequestHandler, _Client], most: int, handler: web.RequestHandler, client: _Client
    ) -> None:
        if len(clients) >= most:
            for closed in [known for known, other in clients.items() if other.socket.fileno() < 0]:
                del clients[closed]
        if len(clients) >= most:
            kind = "have sent no whole request" if clients is self._silent else "are open"
            self._warn(f"more than {most} connections {kind}, so the oldest are being closed")
            _disconnect(clients.pop(next(iter(clients))))
        clients[handler] = client

    def _drop_slow_readers(self) -> None:
        unsent = 0
        for handler in reversed(self._active):
            if handler.transport and (size := handler.transport.get_write_buffer_size()):
                if unsent > _MOST_UNSENT_BYTES:
                    self._warn("clients do not read their replies, so the oldest are being closed")
                    handler.transport.abort()
                unsent += size

    def _warn(self, message: str) -> None:
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY
            log.warning("%s", message)


def _disconnect(client: _Client) -> None:
    """The transport sees the end of the stream and closes, whatever it was waiting for."""
    with suppress(OSError):
        client.socket.shutdown(socket.SHUT_RDWR)
