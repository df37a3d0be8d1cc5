"""A history as bytes, which outlive a replica. `daemon.learning.checkpoints` stores them and passes them on.

A checkpoint has eight parts, and a hash of its name gives each workload's part. Every part stands alone, and reading
one adds to a history without taking anything away. So parts of different ages, as a write that was cut short leaves
them, are still right.

Format 1 of a part, in MessagePack:

    {version, crc32, body}
    body   = {saved_at, progress, blocks}
    blocks = [zlib(_Use or _Starts), ...]    up to 64 workloads each, the largest first
"""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Final, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import msgpack

from loadaware.base.arrays import FloatArray
from loadaware.base.pacing import paced
from loadaware.core.cluster.load import RESOURCES
from loadaware.core.history.model import History
from loadaware.core.history.periods import LARGEST_AMOUNT, PEAK, Float32Array, Periods, Rows

VERSION: Final = 1
PARTS: Final = 8
# In base64, as the API server sends it, this is still under a Secret's 1 MiB.
PART_BYTES: Final = 750 * 1024

# Room for all of a part that is not a block, and for each block's length.
_HEADER_BYTES: Final = 512
_LENGTH_BYTES: Final = 5
# A block takes about a millisecond, which is as long as the extender may be kept waiting.
_NAMES_A_BLOCK: Final = 64
# A namespace, a kind and a name have 381 characters at most, but nothing checks those in an owner reference.
_LONGEST_NAME: Final = 512
# Several times what a block of 14 days unpacks to.
_LARGEST_BLOCK: Final = 2**21
# In millicores and bytes: a core counts as much as the 4 GiB that a common node has for each.
_UNIT_OF_SIZE: Final = np.array([1000, 4 * 2**30])

T = TypeVar("T")
Subject = Literal["use", "startups"]
_Amount = Annotated[float, msgspec.Meta(ge=0)]
_Table = Literal["workloads", "members"]


class Progress(msgspec.Struct, frozen=True):
    """What has been read from Prometheus: everything up to `read_until`, but for the spans in `unread`."""

    read_until: float = 0.0
    unread: dict[Subject, tuple[float, float]] = {}


class Part(msgspec.Struct):
    saved_at: float
    progress: Progress
    blocks: list[bytes]


class _Versioned(msgspec.Struct):
    """Every later format begins like this too."""

    version: int


class _Envelope(_Versioned):
    crc32: int
    body: bytes


class _Use(msgspec.Struct, tag="use"):
    table: _Table
    names: list[str]
    periods: list[int]
    # Count, mean, deviation, peak and root of the mean squared change: each by name, resource and period.
    statistics: bytes
    # `Rows.present`, as little-endian float64. It is exact, so an estimate is the same after a restart.
    present: bytes


class _Starts(msgspec.Struct, tag="starts"):
    by_name: dict[str, tuple[tuple[_Amount, _Amount, _Amount], ...]]


# Gives one block, with full detail or without.
_Encoder = Callable[[bool], bytes]


async def encode(history: History, progress: Progress) -> list[bytes]:
    """All the parts. In one that is too large, the smallest workloads lose their daily shape, and then their place."""
    now = history.cluster.clock()
    by_part: list[list[tuple[float, _Encoder]]] = [[] for _ in range(PARTS)]

    async def add(names: list[str], sizes: FloatArray, encoder: Callable[[list[str], bool], bytes]) -> None:
        filling = [list[str]() for _ in range(PARTS)]
        async for index in paced(np.argsort(-sizes, kind="stable").tolist()):
            if len(name := names[index]) > _LONGEST_NAME:
                continue
            number = zlib.crc32(name.encode()) % PARTS
            if len(filling[number]) % _NAMES_A_BLOCK == 0:
                filling[number] = []
                by_part[number].append((sizes[index], partial(encoder, filling[number])))
            filling[number].append(name)

    for table, periods in _tables(history).items():
        peaks = periods.summaries[list(periods.slot_of.values()), :, PEAK]
        await add(list(periods.slot_of), (peaks / _UNIT_OF_SIZE).sum(1), partial(_encode_use, table, periods, now))
    starts = dict(history.startups.seen)
    cores = np.array([seen[-1][1] async for seen in paced(starts.values())]) / _UNIT_OF_SIZE[0]
    await add(list(starts), cores, lambda names, _: _pack(_Starts({name: starts[name] for name in names})))

    parts = []
    for ranked in by_part:
        encoders = [encoder for _, encoder in sorted(ranked, key=lambda block: -block[0])]
        body = msgpack.encode(Part(now, progress, await _blocks_within(encoders, PART_BYTES - _HEADER_BYTES)))
        parts.append(msgpack.encode(_Envelope(VERSION, zlib.crc32(body), body)))
    return parts


async def restore(history: History, data: bytes) -> Part:
    """Add one part to the history, to show after the next refresh. Raises ValueError, which says why it is no use."""
    now, tables = history.cluster.clock(), _tables(history)
    if (version := _decode(data, _Versioned).version) != VERSION:
        raise ValueError(f"it has format {version}, of another release, and this one reads format {VERSION}")
    envelope = _decode(data, _Envelope)
    if zlib.crc32(envelope.body) != envelope.crc32:
        raise ValueError("it is damaged: its checksum is wrong")
    part = _decode(envelope.body, Part)
    if not now - part.saved_at <= history.settings.lookback:
        raise ValueError("it is older than history.lookback")
    async for packed in paced(part.blocks):
        try:
            block = msgpack.decode(zlib.decompressobj().decompress(packed, _LARGEST_BLOCK), type=_Use | _Starts)
            if isinstance(block, _Use):
                tables[block.table].merge(block.names, _decode_use(block), now)
            else:
                for name, seen in block.by_name.items():
                    history.startups.merge(name, seen)
        except (ValueError, OverflowError, zlib.error) as error:
            raise ValueError(f"it is damaged: {error}") from None
    return part


def _tables(history: History) -> dict[_Table, Periods]:
    return {"workloads": history.periods, "members": history.members}


def _decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgpack.decode(data, type=shape)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is damaged: {error}") from None


async def _blocks_within(encoders: Sequence[_Encoder], room: int) -> list[bytes]:
    def excess() -> int:
        return sum(map(len, blocks)) + _LENGTH_BYTES * len(blocks) - room

    blocks = [encoder(True) async for encoder in paced(encoders)]
    async for index in paced(reversed(range(len(blocks)))):
        if excess() > 0:
            blocks[index] = encoders[index](False)
    while blocks and excess() > 0:
        blocks.pop()
    return blocks


def _pack(block: _Use | _Starts) -> bytes:
    return zlib.compress(msgpack.encode(block), level=1)


def _encode_use(table: _Table, periods: Periods, now: float, names: list[str], detailed: bool) -> bytes:
    rows = periods.export(names, now)
    count, total, squares, peak, changes = rows.statistics
    sums, weight = np.stack([total, squares, changes]), count
    if not detailed:
        # Every period gets the figures of the whole lookback, and such runs compress to almost nothing.
        sums, weight = sums.sum(1, keepdims=True), count.sum(0, keepdims=True)
        # Periods expire oldest first, so the highest peak from each one on gives the same peak at any later time.
        peak = np.maximum.accumulate(peak[::-1])[::-1]
    mean, mean_square, mean_change = sums / np.maximum(weight, 1)
    # A deviation survives rounding. The difference of two rounded sums would not.
    deviation = np.sqrt(np.maximum(mean_square - mean * mean, 0))
    figures = np.stack(np.broadcast_arrays(count, mean, deviation, peak, np.sqrt(mean_change))) * (count > 0)

    # The upper half of a float32 is within 0.8% of it. Peaks are rounded up, and the rest to the nearest.
    bits = np.ascontiguousarray(figures.transpose(0, 2, 3, 1), np.float32).view(np.uint32)
    rounding = np.array([0x8000, 0x8000, 0x8000, 0xFFFF, 0x8000], np.uint32)[:, None, None, None]
    halves = ((bits + rounding) >> 16).astype("<u2")
    # All low bytes, and then all high ones, which differ little and compress well.
    statistics = halves.reshape(-1).view(np.uint8).reshape(-1, 2).T.tobytes()
    return _pack(_Use(table, names, rows.periods.tolist(), statistics, rows.present.astype("<f8").tobytes()))


def _decode_use(block: _Use) -> Rows:
    shape = (len(block.names), len(RESOURCES))
    low, high = np.frombuffer(block.statistics, np.uint8).reshape(2, 5, *shape, len(block.periods)).astype(np.uint32)
    figures: Float32Array = (high << 24 | low << 16).view(np.float32).transpose(0, 3, 1, 2)
    present = np.frombuffer(block.present, "<f8").reshape(5, *shape)
    # Rounding may have taken an amount just past the largest, and the recent sum adds up hundreds of them.
    for values, most in ((figures, 2 * LARGEST_AMOUNT), (present, 1e4 * LARGEST_AMOUNT)):
        if not ((values >= 0) & (values < most)).all():
            raise ValueError("an amount is out of range")
    count, mean, deviation, peak, change = figures
    sums = (count, count * mean, count * (mean * mean + deviation * deviation), peak, count * change * change)
    return Rows(np.array(block.periods, np.int64), np.stack(sums), present)
