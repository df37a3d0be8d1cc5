"""Lets a task sleep until a condition holds, without polling it."""

import asyncio
from collections.abc import Callable


class Changes:
    """Its owner announces whenever its state has changed. That costs next to nothing while nobody waits."""

    def __init__(self) -> None:
        self.waiters: set[asyncio.Event] = set()
        self._count = 0

    def announce(self) -> None:
        self._count += 1
        for waiter in self.waiters:
            waiter.set()

    async def next(self) -> None:
        """Wait for the next announcement."""
        seen = self._count
        await until(lambda: self._count > seen, self)


async def until(condition: Callable[[], object], *sources: Changes, timeout: float | None = None) -> bool:
    """Look at `condition` again after each change in `sources`. False if the time ran out."""
    changed = asyncio.Event()
    for source in sources:
        source.waiters.add(changed)
    try:
        async with asyncio.timeout(timeout):
            while not condition():
                await changed.wait()
                changed.clear()
    except TimeoutError:
        return False
    finally:
        for source in sources:
            source.waiters.discard(changed)
    return True
