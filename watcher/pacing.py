"""Long loops share the event loop with the scheduler's requests, so they run in short slices."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Final, TypeVar

T = TypeVar("T")

# A thread would do worse: it gives up the GIL only every 5 ms, and takes it back at each of the loop's system calls.
_SLICE_SECONDS: Final = 0.0003


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for other tasks after every 0.3 ms of work on them."""
    pause_at = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE_SECONDS
