"""Passes a request to another replica, for answers that only one of them has."""

from typing import Final

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from loadaware.base.kube.lease import Leadership
from loadaware.daemon.web.readers import replica_headers

_FORWARDED: Final = "X-Loadaware-Forwarded"
_TIMEOUT: Final = aiohttp.ClientTimeout(total=10, sock_connect=1)


async def _ask_replica(leadership: Leadership, address: str, request: web.Request) -> web.Response | None:
    """The reply of the replica at HOST:PORT. None if it gives none, or if the request came from a replica already."""
    if _FORWARDED in request.headers:
        return None
    host, _, port = address.rpartition(":")
    body, headers = await request.read(), {_FORWARDED: "1", **replica_headers(leadership, address)}
    try:
        url = request.url.with_scheme("http").with_host(host.strip("[]")).with_port(int(port))
        async with aiohttp.request(
            request.method, url, data=body or None, headers=headers, timeout=_TIMEOUT, allow_redirects=False
        ) as reply:
            kept = {name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers}
            return web.Response(status=reply.status, body=await reply.read(), headers=kept)
    except (aiohttp.ClientError, TimeoutError, ValueError):
        return None


def on_leader(leadership: Leadership, handler: Handler) -> Handler:
    """Has the leader answer, as it alone counts pods that are not bound yet. If it cannot, `handler` does."""

    async def handle(request: web.Request) -> web.StreamResponse:
        address = leadership.leader_address
        reply = await _ask_replica(leadership, address, request) if address else None
        return await handler(request) if reply is None else reply

    return handle
