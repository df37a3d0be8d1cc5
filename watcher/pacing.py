"""Long loops share the event loop with the scheduler's requests, so they run in short slices."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Final, TypeVar

T = TypeVar("T")

# A thread would do worse: it must take the GIL back from the loop at each of the loop's system calls.
_SLICE_SECONDS: Final = 0.0003
# A request takes several turns of the loop, and each would otherwise wait for a slice of every long task.
_REST_SECONDS: Final = 0.001
_GATHER_SECONDS: Final = 0.025
_URGENT_SECONDS: Final = 0.05

_urgent_until = 0.0


def expect_urgent_calls() -> None:
    """For a moment, have long work rest between its slices."""
    global _urgent_until
    _urgent_until = time.perf_counter() + _URGENT_SECONDS


async def let_work_gather() -> None:
    """While urgent calls keep coming, wait a moment: small items cost less in a batch than one by one."""
    if time.perf_counter() < _urgent_until:
        await asyncio.sleep(_GATHER_SECONDS)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for other tasks after every 0.3 ms of work on them."""
    pause_at = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if (now := time.perf_counter()) > pause_at:
            await asyncio.sleep(_REST_SECONDS if now < _urgent_until else 0)
            pause_at = time.perf_counter() + _SLICE_SECONDS
