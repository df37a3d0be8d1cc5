"""Calls from one replica to another."""

import socket
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from loadaware.base.serving import listening
from loadaware.daemon.web import forward
from loadaware.daemon.web.forward import ask_replica, on_leader
from tests.support.learning import leadership


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def replica(name, role):
    async def answer(request):
        return web.Response(text=f"{name} {request.query.get('q', '')} {await request.text()}".strip())

    app = web.Application()
    app.router.add_route("*", "/ask", on_leader(role, answer))
    return app


@asynccontextmanager
async def follower_and_leader(leaders_role):
    async with (
        listening(replica("leader", leaders_role), "127.0.0.1", 0) as port,
        TestClient(TestServer(replica("follower", leadership(False, f"127.0.0.1:{port}")))) as client,
    ):
        yield client


async def test_the_leader_gets_the_query_and_the_body_and_passes_them_no_further():
    async with follower_and_leader(role := leadership()) as follower:
        role.leader_address = f"127.0.0.1:{follower.port}"
        reply = await follower.post("/ask", params={"q": "a&b%41"}, data="pod")
        assert await reply.text() == "leader a&b%41 pod"


async def test_a_reply_that_is_too_large_counts_as_none(monkeypatch):
    monkeypatch.setattr(forward, "_LARGEST_REPLY", 3)
    async with follower_and_leader(leadership()) as follower:
        assert await (await follower.get("/ask")).text() == "follower"


@pytest.mark.skipif(not has_ipv6(), reason="needs an IPv6 loopback address")
@pytest.mark.parametrize("host", ["::1", "[::1]"])
async def test_an_ipv6_address_needs_no_brackets(host):
    async with listening(replica("leader", leadership()), "::1", 0) as port:
        _, body = await ask_replica(leadership(), f"{host}:{port}", "/ask", timeout=30)
    assert body == b"leader"
