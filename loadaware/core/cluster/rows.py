"""Gives each node name a row that stays put, so that everything known about nodes can live in arrays."""

from collections.abc import Sequence
from typing import Any, Final
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike, NDArray

from loadaware.base.arrays import IntArray

# Stands for any node that we have not heard of: it has no size, pods or load.
BLANK_ROW: Final = 0
_HASH_MASK: Final = 2**17 - 1


class Column:
    """One value, or one small array, per row. Read `values` anew each time: it is replaced when rows are added."""

    def __init__(self, length: int, shape: tuple[int, ...], dtype: DTypeLike, fill: float) -> None:
        self.fill = fill
        self.values: NDArray[Any] = np.full((length, *shape), fill, dtype)

    def grow(self, length: int) -> None:
        old = self.values
        self.values = np.full((length, *old.shape[1:]), self.fill, old.dtype)
        self.values[: len(old)] = old


class Table:
    """Columns that grow together. Row 0 is never given out."""

    def __init__(self) -> None:
        self._length = 64
        self._end = 1
        self._free: list[int] = []
        self._columns: WeakSet[Column] = WeakSet()

    def column(self, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float64, fill: float = 0) -> Column:
        """A column that follows the rows for as long as its owner keeps it. A freed row goes back to `fill`."""
        column = Column(self._length, shape, dtype, fill)
        self._columns.add(column)
        return column

    def columns(self) -> list[Column]:
        return list(self._columns)

    def add_row(self) -> int:
        if self._free:
            return self._free.pop()
        self._end += 1
        if self._end > self._length:
            self._length += self._length // 2
            for column in self._columns:
                column.grow(self._length)
        return self._end - 1

    def free(self, row: int) -> None:
        self._free.append(row)
        for column in self._columns:
            column.values[row] = column.fill


class Rows(Table):
    """A row for each node's name."""

    def __init__(self) -> None:
        super().__init__()
        self.index: dict[str, int] = {}
        self.names: list[str] = [""]
        # Counts changes to any row's pods or holds, and notes each row's last.
        self.changes = 0
        self.changed_at = self.column(dtype=np.int64)
        # In a large heap, hundreds of lookups in `index` each miss the CPU's caches several times. These arrays answer
        # for all but the few names whose hashes end alike. Whole hashes are keyed and 64 bits long, and do not collide.
        self._by_hash = np.zeros(_HASH_MASK + 1, np.int32)
        # No hash is -1, while 0 is that of the empty name.
        self._hashes = self.column(dtype=np.int64, fill=-1)

    def find(self, names: Sequence[str]) -> IntArray:
        """The blank row for a name that has none."""
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        rows = self._by_hash.take(hashes & _HASH_MASK).astype(np.intp)
        for position in (self._hashes.values.take(rows) != hashes).nonzero()[0].tolist():
            rows[position] = self.index.get(names[position], BLANK_ROW)
        return rows

    def touch(self, row: int) -> None:
        self.changes += 1
        self.changed_at.values[row] = self.changes

    def claim(self, name: str) -> int:
        row = self.index.get(name)
        if row is None:
            row = self.index[name] = self.add_row()
            self.names[row : row + 1] = [name]
            self._by_hash[hash(name) & _HASH_MASK], self._hashes.values[row] = row, hash(name)
        return row

    def free(self, row: int) -> None:
        del self.index[self.names[row]]
        self.names[row] = ""
        super().free(row)
        self.touch(row)
