"""The yardstick of `extender_latency`: the daemon's server and decoder, with a reply that is already encoded."""

import asyncio
import sys

import msgspec
import uvloop
from aiohttp import web

from loadaware.base.serving import listening
from loadaware.daemon.extender.protocol import Candidates


async def serve(port, reply):
    decode = msgspec.json.Decoder(Candidates).decode

    async def prioritize(request):
        decode(await request.read())
        return web.Response(body=reply, content_type="application/json")

    async def ready(_):
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/extender/prioritize", prioritize), web.get("/ready", ready)])
    async with listening(app, "127.0.0.1", port):
        await asyncio.Future()


def main():
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2].encode()))
