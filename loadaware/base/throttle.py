"""Keeps costly replies from stalling the event loop."""

import asyncio
from collections.abc import Iterable
from itertools import islice
from time import perf_counter
from typing import Final

import msgspec

from loadaware.base.http import too_many_requests
from loadaware.base.pacing import paced

_MOST_WAITING: Final = 8
# After each costly reply its route rests this many times as long, so it takes at most a tenth of the event loop.
_REST_FACTOR: Final = 9
# On a busy loop a reply that pauses takes far longer than its own work, and must not be made to rest for all of that.
_LONGEST_REST: Final = 2.0
_ITEMS_PER_SLICE: Final = 200


class Throttle:
    """For replies over all nodes: one at a time, with rests between, so that they cannot stall scheduling."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._started = 0.0

    async def __aenter__(self) -> None:
        if self._waiting >= _MOST_WAITING:
            raise too_many_requests()
        self._waiting += 1
        try:
            await self._turn.acquire()
        finally:
            self._waiting -= 1
        self._started = perf_counter()

    async def __aexit__(self, *_: object) -> None:
        rest = min((perf_counter() - self._started) * _REST_FACTOR, _LONGEST_REST)
        asyncio.get_running_loop().call_later(rest, self._turn.release)


async def encode_in_slices(items: Iterable[object]) -> msgspec.Raw:
    """A JSON array, made with turns for other tasks."""
    remaining = iter(items)
    slices = iter(lambda: list(islice(remaining, _ITEMS_PER_SLICE)), [])
    return msgspec.Raw(b"[%b]" % b",".join([msgspec.json.encode(part)[1:-1] async for part in paced(slices)]))
