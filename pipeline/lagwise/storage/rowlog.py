"""An append-only log of records with `ts` and `due` fields, mostly on disk.

Rows are numbered from 0 and grouped into segments of a fixed count. A full segment is stored once,
at the next checkpoint, and dropped whole when its newest row has expired. The newest rows also stay
in memory; older ones are read back by the page.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from msgspec import Struct

from lagwise.rows import NEVER_MS, Array, concatenate, narrowed, select
from lagwise.storage.blobs import Role, Store, make_blob, read_blobs
from lagwise.storage.index import Index
from lagwise.storage.recent import RecentRows
from lagwise.wire.parts import MAX_RECORD_BYTES

SEGMENT_ROWS = 4096
PAGE_ROWS = 64
SEGMENTS_AT_ONCE = 16
SWEPT_SEGMENTS_KEPT = 6


class Segment(Struct, array_like=True, gc=False):
    newest_ms: int = -NEVER_MS
    next_due_ms: int = NEVER_MS  # the first `due` that no sweep has passed
    filled_at: int = 0  # the log offset of its last row: the same for every writer
    keys: tuple[bytes, ...] = ()
    layout: int = 0  # its record type, in `layouts`


class SavedLog(Struct):
    size: int
    swept_ms: int
    segments: dict[int, Segment]
    layouts: list[Array]
    tail: Array | None  # the rows after the last full segment; None until there is a record type


class RowLog:
    def __init__(self, store: Store, indexes: Iterable[Index[Any]]) -> None:
        self.size = 0
        self.swept_ms = -NEVER_MS
        self._store = store
        self._indexes = list(indexes)
        self._segments: dict[int, Segment] = {}
        self._live = np.zeros(0, np.int64)  # the keys of `_segments`, for searching
        self._layouts: list[np.dtype[np.void]] = []
        self._recent = RecentRows(SEGMENT_ROWS)
        self._saved_size = self._stored_size = 0
        self._half_swept: dict[int, Array] = {}  # the next sweeps will want these again

    def __len__(self) -> int:
        return len(self._segments) * SEGMENT_ROWS - -self.size % SEGMENT_ROWS

    @property
    def cached_bytes(self) -> int:
        return self._recent.size_bytes

    @property
    def unsaved_bytes(self) -> int:
        return (self.size - self._saved_size) * self._recent.row_bytes

    @property
    def newest_ms(self) -> int:
        return max((segment.newest_ms for segment in self._segments.values()), default=-NEVER_MS)

    def append(self, rows: Array, offset: int, keep_from_ms: int = -NEVER_MS) -> Array:
        """Returns the rows' numbers. None expires sooner than a row stamped `keep_from_ms`."""
        first = self.size
        self._recent.append(rows, self._stored_size)
        self.size += len(rows)
        for number in range(first // SEGMENT_ROWS, (self.size - 1) // SEGMENT_ROWS + 1):
            if number not in self._segments:
                self._segments[number] = Segment()
                self._live = np.append(self._live, number)
            start = number * SEGMENT_ROWS - first
            piece, segment = rows[max(start, 0) : start + SEGMENT_ROWS], self._segments[number]
            segment.newest_ms = max(segment.newest_ms, keep_from_ms, int(piece["ts"].max()))
            segment.next_due_ms = min(segment.next_due_ms, self._next_due(piece["due"]))
            segment.filled_at = offset
        for index in self._indexes:
            index.add(rows, first)
        return np.arange(first, self.size)

    def holds(self, numbers: Array) -> Array:
        """Which of these rows have not been dropped. An index may still name those that have."""
        if not len(self._live):
            return np.zeros(len(numbers), bool)
        segments = numbers // SEGMENT_ROWS
        held: Array = self._live.take(self._live.searchsorted(segments), mode="clip") == segments
        return held

    def take(self, numbers: Array) -> Array:
        cached = numbers >= self._recent.first
        rows = self._recent.take(select(numbers, cached))
        if len(rows) == len(numbers):
            return rows
        stored = (~cached).nonzero()[0]
        stored = stored[numbers[stored].argsort()]
        rows = concatenate([rows, *self._read_rows(numbers[stored])])
        return rows.take(np.concatenate([cached.nonzero()[0], stored]).argsort())

    def sweep(self, until_ms: int) -> Iterator[tuple[Array, Array]]:
        """Numbers and rows that have fallen due since the last sweep: `due < until_ms`."""
        since_ms = self.swept_ms
        if until_ms <= since_ms:
            return
        self.swept_ms = until_ms
        due = [number for number, s in self._segments.items() if s.next_due_ms < until_ms]
        for start in range(0, len(due), SEGMENTS_AT_ONCE):
            numbers, pieces = [], []
            for number in due[start : start + SEGMENTS_AT_ONCE]:
                rows, segment = self._read_segment(number), self._segments[number]
                times = rows["due"].copy()
                segment.next_due_ms = self._next_due(times)
                self._half_swept.pop(number, None)
                if segment.next_due_ms < NEVER_MS and number * SEGMENT_ROWS < self._recent.first:
                    self._half_swept[number] = rows
                    if len(self._half_swept) > SWEPT_SEGMENTS_KEPT:
                        del self._half_swept[next(iter(self._half_swept))]
                places = ((since_ms <= times) & (times < until_ms)).nonzero()[0]
                numbers.append(number * SEGMENT_ROWS + places)
                pieces.append(rows.take(places))
            yield np.concatenate(numbers), concatenate(pieces)

    def scan(self) -> Iterator[tuple[Array, Array]]:
        """Numbers and rows of all that is held."""
        for start in range(0, len(self._live), SEGMENTS_AT_ONCE):
            segments = self._live[start : start + SEGMENTS_AT_ONCE]
            rows = concatenate([self._read_segment(number) for number in segments.tolist()])
            numbers = segments[:, None] * SEGMENT_ROWS + np.arange(SEGMENT_ROWS)
            yield numbers.ravel()[: len(rows)], rows

    def drop_before(self, ts_ms: int) -> bool:
        """Drops the full segments whose rows are all older, and swept. Says if there were any."""
        expired = [
            number
            for number, segment in self._segments.items()
            if segment.newest_ms < ts_ms
            and segment.next_due_ms == NEVER_MS
            and number < self.size // SEGMENT_ROWS
        ]
        if not expired:
            return False
        for number in expired:
            del self._segments[number]
        self._live = np.fromiter(self._segments, np.int64)
        self._recent.forget_before(
            int(self._live[0]) * SEGMENT_ROWS if self._segments else self.size
        )
        for index in self._indexes:
            if len(index) > 1.25 * len(self):
                index.purge(self.holds)
        return True

    def save(self) -> tuple[SavedLog, dict[bytes, bytes]]:
        """The state, and the blobs of segments that have filled since the last call."""
        blobs: dict[bytes, bytes] = {}
        self._saved_size, full = self.size, self.size // SEGMENT_ROWS
        for number, segment in self._segments.items():
            if number < full and not segment.keys:
                blobs |= self._seal(segment, narrowed(self._read_segment(number)))
        tail = self._read_segment(full) if self.size else None
        layouts = [np.zeros(0, layout) for layout in self._layouts]
        return SavedLog(self.size, self.swept_ms, self._segments, layouts, tail), blobs

    def blob_keys(self) -> Iterator[bytes]:
        return (key for segment in self._segments.values() for key in segment.keys)

    def load(self, saved: SavedLog) -> None:
        self.size, self.swept_ms, self._segments = saved.size, saved.swept_ms, saved.segments
        self._saved_size, self._live = self.size, np.fromiter(self._segments, np.int64)
        self._layouts = [empty.dtype for empty in saved.layouts]
        self._recent = RecentRows(SEGMENT_ROWS, self.size - self.size % SEGMENT_ROWS)
        if saved.tail is not None:
            self._recent.append(saved.tail)
        for numbers, rows in self.scan():
            breaks = (np.diff(numbers) != 1).nonzero()[0] + 1
            for start, piece in zip((0, *breaks), np.split(rows, breaks), strict=True):
                for index in self._indexes:
                    index.add(piece, int(numbers[start]))

    def stored(self) -> None:
        """The blobs that `save` gave last are now in the store."""
        self._stored_size = self._saved_size

    def evictable(self) -> Iterator[tuple[int, int, int]]:
        """The cached segments that are stored too: each one's newest time, its number, and its
        size in bytes."""
        for number in range(self._recent.first // SEGMENT_ROWS, self._stored_size // SEGMENT_ROWS):
            newest_ms = self._segments[number].newest_ms if number in self._segments else -NEVER_MS
            yield newest_ms, number, self._recent.segment(number).nbytes

    def evict(self, segment: int) -> None:
        """Frees the cached segments up to this one."""
        self._recent.forget_before((segment + 1) * SEGMENT_ROWS)

    def _next_due(self, times: Array) -> int:
        return int(select(times, times >= self.swept_ms).min(initial=NEVER_MS))

    def _seal(self, segment: Segment, rows: Array) -> dict[bytes, bytes]:
        if rows.dtype not in self._layouts:
            self._layouts.append(rows.dtype)
        page_bytes, data = PAGE_ROWS * rows.itemsize, rows.view(np.uint8).data
        step = _pages_per_blob(rows.dtype) * page_bytes
        blobs = [
            make_blob(segment.filled_at, Role.SEGMENT, data[start : start + step], page_bytes)
            for start in range(0, len(data), step)
        ]
        segment.keys = tuple(key for key, _ in blobs)
        segment.layout = self._layouts.index(rows.dtype)
        return dict(blobs)

    def _read_segment(self, number: int) -> Array:
        if number * SEGMENT_ROWS >= self._recent.first:
            return self._recent.segment(number)
        if number in self._half_swept:
            return self._half_swept[number]
        segment = self._segments[number]
        return np.frombuffer(read_blobs(self._store, segment.keys), self._layouts[segment.layout])

    def _read_rows(self, numbers: Array) -> Iterator[Array]:
        """Stored rows, given in rising order. Each page is read once."""
        pages, page_of_row = np.unique(numbers // PAGE_ROWS, return_inverse=True)
        places = page_of_row * PAGE_ROWS + numbers % PAGE_ROWS
        located = [divmod(page, SEGMENT_ROWS // PAGE_ROWS) for page in pages.tolist()]
        done = 0
        for layout, alike in groupby(located, key=lambda page: self._segments[page[0]].layout):
            dtype = self._layouts[layout]
            step = _pages_per_blob(dtype)
            wanted = [(self._segments[number].keys[p // step], p % step) for number, p in alike]
            for start in range(0, len(wanted), 256):
                rows = np.frombuffer(
                    b"".join(self._store.pages(wanted[start : start + 256])), dtype
                )
                low, high = places.searchsorted([done, done + len(rows)])
                yield rows.take(places[low:high] - done)
                done += len(rows)


def evict_oldest(logs: Sequence[RowLog], allowed_bytes: int) -> None:
    """Holds the logs' caches to one budget."""
    if (excess := sum(log.cached_bytes for log in logs) - allowed_bytes) <= 0:
        return
    last: dict[int, int] = {}
    segments = [(*each, place) for place, log in enumerate(logs) for each in log.evictable()]
    for _, number, size, place in sorted(segments):
        if excess > 0:
            excess, last[place] = excess - size, max(number, last.get(place, 0))
    for place, number in last.items():
        logs[place].evict(number)


def _pages_per_blob(dtype: np.dtype[np.void]) -> int:
    return MAX_RECORD_BYTES // (PAGE_ROWS * dtype.itemsize)
