"""Pacing for thousands of items that each take only a microsecond or two."""

from collections.abc import AsyncIterator, Sequence
from typing import Final, TypeVar

from watcher.pacing import paced

T = TypeVar("T")

_SIZE: Final = 64


def batches(items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    return paced(items[start : start + _SIZE] for start in range(0, len(items), _SIZE))


async def discard(items: list[T]) -> None:
    """Empty the list. Freeing a large reply's series all at once would hold the event loop for milliseconds."""
    async for _ in paced(range(0, len(items), _SIZE)):
        del items[-_SIZE:]
