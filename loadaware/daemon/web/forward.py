"""Calls to another replica, for answers that only one of them has."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Final

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from loadaware.base.kube.lease import Leadership
from loadaware.daemon.web.readers import REPLICA_HEADER, replica_headers

# What `ask_replica` raises.
NO_REPLY: Final = (aiohttp.ClientError, TimeoutError, ValueError)
_CONNECT_SECONDS: Final = 1.5
# A dead replica's address may have gone to a tenant's pod. Our largest reply, history's checkpoint, is half this.
_LARGEST_REPLY: Final = 16 * 2**20


async def ask_replica(
    leadership: Leadership,
    address: str,
    path: str,
    *,
    timeout: float,
    method: str = "GET",
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
) -> tuple[aiohttp.ClientResponse, bytes]:
    """The reply of the replica at HOST:PORT, and its body."""
    host, _, port = address.rpartition(":")
    # The chart advertises the pod's IP as it is, and a URL needs brackets around one of IPv6.
    host = f"[{host.strip('[]')}]" if ":" in host else host.strip("[]")
    async with aiohttp.request(
        method,
        f"http://{host}:{port}{path}",
        data=body or None,
        headers={**(headers or {}), **replica_headers(leadership, address)},
        timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS),
        allow_redirects=False,
    ) as reply:
        received = bytearray()
        async for chunk in reply.content.iter_any():
            received += chunk
            if len(received) > _LARGEST_REPLY:
                raise ValueError("the reply is too large")
    return reply, bytes(received)


def on_leader(leadership: Leadership, handler: Handler) -> Handler:
    """Has the leader answer, as it alone counts pods that are not bound yet. If it cannot, `handler` does."""

    async def handle(request: web.Request) -> web.StreamResponse:
        # While the Lease changes hands, two replicas may each take the other for the leader.
        if (address := leadership.leader_address) and REPLICA_HEADER not in request.headers:
            path, asked = str(request.rel_url), await request.read()
            with suppress(*NO_REPLY):
                reply, body = await ask_replica(
                    leadership, address, path, timeout=10, method=request.method, body=asked
                )
                kept = {name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers}
                return web.Response(status=reply.status, body=body, headers=kept)
        return await handler(request)

    return handle
