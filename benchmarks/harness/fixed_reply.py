"""A yardstick for the extender: the daemon's server and decoder, answering `filter` with any one of the nodes."""

import asyncio
import random
import sys

import msgspec
import uvloop
from aiohttp import web

from loadaware.base.http import json_reply
from loadaware.base.serving import listening
from loadaware.daemon.extender.protocol import Candidates, FilterReply


async def serve(port):
    decode = msgspec.json.Decoder(Candidates).decode

    async def any_node(request):
        names = decode(await request.read()).node_names
        return json_reply(FilterReply([random.choice(names)]))

    async def ready(_):
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/extender/filter", any_node), web.get("/ready", ready)])
    async with listening(app, "127.0.0.1", port):
        await asyncio.Future()


def main():
    uvloop.run(serve(int(sys.argv[1])))
