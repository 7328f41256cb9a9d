"""The newest rows of a log, in memory.

Each segment takes a slot of one array, so any mix of rows is a single `take`, and a slot that is
freed is used again with nothing moved.
"""

import numpy as np

from lagwise.rows import Array, narrowed, opaque

# A pool that is large anyway gets room never to move again. A small one does not, as numpy has
# large arrays backed by huge pages.
HUGE_PAGE_BYTES = 2 * 2**20
SPARE_BYTES = 128 * 2**20


class RecentRows:
    def __init__(self, segment_rows: int, first: int = 0) -> None:
        """Holds the rows numbered from `first`, which starts a segment, up to `end`."""
        self.first = self.end = first
        self._segment_rows = segment_rows
        self._pool: Array = np.zeros(0)
        self._slots = np.zeros(0, np.int64)  # where each segment starts in the pool
        self._free: list[int] = []

    @property
    def row_bytes(self) -> int:
        return self._pool.itemsize

    @property
    def size_bytes(self) -> int:
        return (self.end - self.first) * self.row_bytes

    def append(self, rows: Array, stored: int = 0) -> None:
        """Rows before `stored` may be freed, so that wider ones take no more memory."""
        dtype = rows.dtype
        if self._pool.dtype.names and dtype != self._pool.dtype:
            dtype = np.result_type(dtype, self._pool.dtype)
            self._free_before(min(stored, self.end - self.size_bytes // dtype.itemsize))
        needed = self.end - self.first + len(rows)
        if dtype != self._pool.dtype or needed > len(self._pool):
            self._move(dtype, needed)
        left = opaque(rows.astype(dtype, copy=False))
        while len(left):
            if not (used := self.end % self._segment_rows):
                fresh = len(self._slots) * self._segment_rows
                self._slots = np.append(self._slots, self._free.pop() if self._free else fresh)
            piece, left = left[: self._segment_rows - used], left[self._segment_rows - used :]
            opaque(self._pool)[self._slots[-1] + used :][: len(piece)] = piece
            self.end += len(piece)

    def take(self, numbers: Array) -> Array:
        segments, places = np.divmod(numbers - self.first, self._segment_rows)
        return self._pool.take(self._slots.take(segments) + places)

    def segment(self, number: int) -> Array:
        """A view, good until the next change."""
        start = number * self._segment_rows
        if start == self.end:
            return self._pool[:0]
        slot = self._slots[(start - self.first) // self._segment_rows]
        return self._pool[slot : slot + min(self._segment_rows, self.end - start)]

    def forget_before(self, number: int) -> None:
        """Frees the segments that end by this row."""
        if not self._free_before(number):
            return
        dtype = self._pool.dtype
        # A long id widens every row, so look at whether the last such has gone.
        if (held := self._segments()) and narrowed(held[-1]).dtype != dtype:
            dtype = np.result_type(*{narrowed(rows).dtype for rows in held})
        if dtype != self._pool.dtype or len(self._free) > len(self._slots):
            self._move(dtype, self.end - self.first)

    def _free_before(self, number: int) -> int:
        count = max((number - self.first) // self._segment_rows, 0)
        self._free += self._slots[:count].tolist()
        self._slots, self.first = self._slots[count:], self.first + count * self._segment_rows
        return count

    def _segments(self) -> list[Array]:
        first = self.first // self._segment_rows
        return [self.segment(first + place) for place in range(len(self._slots))]

    def _move(self, dtype: np.dtype[np.void], rows: int) -> None:
        """To a new pool. Its spare slots take no memory until they are written."""
        held, size = self._segments(), self._segment_rows
        spare = rows
        if rows * dtype.itemsize > HUGE_PAGE_BYTES:
            spare = max(rows, min(31 * rows, SPARE_BYTES // dtype.itemsize))
        self._pool = np.empty(((rows + spare) // size + 1) * size, dtype)
        self._slots, self._free = np.arange(len(held)) * size, []
        for slot, segment in zip(self._slots, held, strict=True):
            moved = opaque(segment.astype(dtype, copy=False))
            opaque(self._pool)[slot : slot + len(moved)] = moved
