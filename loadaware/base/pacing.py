"""Long loops share the event loop with the scheduler's requests, so they run in short slices."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Final, TypeVar

T = TypeVar("T")

# A thread would do worse: it must take the GIL back from the loop at each of the loop's system calls.
_SLICE_SECONDS: Final = 0.0004
# A request takes several turns of the loop. So that it meets one slice at most, those of all tasks are this far apart.
_SPACING_SECONDS: Final = 0.0015
_GATHER_SECONDS: Final = 0.025
_URGENT_SECONDS: Final = 0.05
_BATCH: Final = 64

_urgent_until = 0.0
_next_turn = 0.0


def expect_urgent_calls() -> None:
    """For a moment, have long work rest between its slices."""
    global _urgent_until
    _urgent_until = time.perf_counter() + _URGENT_SECONDS


async def let_work_gather() -> None:
    """While urgent calls keep coming, wait a moment: small items cost less in a batch than one by one."""
    if time.perf_counter() < _urgent_until:
        await asyncio.sleep(_GATHER_SECONDS)


async def give_way() -> None:
    """Call between the slices of a long job."""
    global _next_turn
    now = time.perf_counter()
    _next_turn = max(_next_turn, now) + _SPACING_SECONDS if now < _urgent_until else now
    await asyncio.sleep(_next_turn - now)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for other tasks after each slice of work on them."""
    pause_at = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await give_way()
            pause_at = time.perf_counter() + _SLICE_SECONDS


def batches(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """For thousands of items that each take only a microsecond or two."""
    return paced(items[start : start + _BATCH] for start in range(0, len(items), _BATCH))
