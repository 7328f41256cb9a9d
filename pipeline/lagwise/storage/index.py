"""In-memory indexes of a row log: sorted runs, merged as they grow and rebuilt at restore."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from lagwise.rows import Array, expand_ranges, select

# A run stays inside one block of row numbers. That caps the cost of a merge, and leaves room for
# a 43-bit hash beside the row in a single word.
ROW_BITS = 21
ROW_MASK = np.uint64(2**ROW_BITS - 1)
SMALL_RUN = 2048  # always merged, so that a trickle of events piles up no runs
NO_ROWS = np.zeros(0, np.int64)


class Run:
    def __init__(self, base: int, entries: Array) -> None:
        self.base = base  # the first row number of its block
        self.entries = entries


R = TypeVar("R", bound=Run)


class Index(ABC, Generic[R]):
    def __init__(self, run: type[R]) -> None:
        self.runs: list[R] = []
        self._run = run

    def __len__(self) -> int:
        return sum(len(run.entries) for run in self.runs)

    @abstractmethod
    def _entries(self, rows: Array, places: Array) -> Array:
        """Sortable values that hold each row's key and its place in the block."""

    @abstractmethod
    def _places(self, entries: Array) -> Array: ...

    def add(self, rows: Array, first: int) -> None:
        """Indexes rows that are numbered from `first`."""
        while len(rows):
            place = first % 2**ROW_BITS
            count = min(len(rows), 2**ROW_BITS - place)
            entries = self._entries(rows[:count], np.arange(place, place + count, dtype=np.uint64))
            self._merge(first - place, entries, whole=place + count == 2**ROW_BITS)
            rows, first = rows[count:], first + count

    def _merge(self, base: int, entries: Array, whole: bool) -> None:
        pieces, size = [entries], len(entries)
        while self.runs and self.runs[-1].base == base:
            if not whole and len(self.runs[-1].entries) > max(2 * size, SMALL_RUN):
                break
            pieces.append(self.runs.pop().entries)
            size += len(pieces[-1])
        merged = np.concatenate(pieces)
        # Words sort fastest with SIMD; text with a merge of the sorted pieces.
        merged.sort(kind="stable" if merged.dtype.kind == "S" else None)
        self.runs.append(self._run(base, merged))

    def purge(self, live: Callable[[Array], Array]) -> None:
        for place, run in reversed(list(enumerate(self.runs))):
            if not (kept := live(run.base + self._places(run.entries))).any():
                del self.runs[place]
            elif not kept.all():
                self.runs[place] = self._run(run.base, select(run.entries, kept))

    def _rows(self, run: Run, starts: Array, stops: Array) -> tuple[Array, Array]:
        """The entries in these stretches: which stretch each is in, and its row number."""
        which, at = expand_ranges(starts, np.maximum(starts, stops))
        return which, run.base + self._places(run.entries[at])


class HashIndex(Index[Run]):
    """Rows by a 64-bit hash field, in 8 bytes a row and 2 to 4 more for a Bloom filter.

    Nearly every new id is one never seen; the filter says so from one word, without a search.
    """

    def __init__(self, field: str) -> None:
        super().__init__(Run)
        self.field = field
        self._filter = np.zeros(1024, np.uint64)
        self._filtered = 0

    def find(self, keys: Array) -> tuple[Array, Array]:
        """Candidates, to be checked against the rows: which key each is for, and its row number."""
        words, bits = self._probe(keys)
        maybe = (self._filter.take(words) & bits == bits).nonzero()[0]
        if not len(maybe):
            return NO_ROWS, NO_ROWS
        maybe = maybe[keys[maybe].argsort()]
        lows = keys[maybe] & ~ROW_MASK
        which, numbers = [NO_ROWS], [NO_ROWS]
        for run in self.runs:
            at = run.entries.searchsorted(lows)
            hits = (run.entries.take(at, mode="clip") ^ lows <= ROW_MASK).nonzero()[0]
            if len(hits):
                starts, wanted = at[hits], lows[hits]
                stops = starts + 1
                # Few keys have a second row, so only those are searched for again.
                more = run.entries.take(stops, mode="clip") ^ wanted <= ROW_MASK
                stops[more] = run.entries.searchsorted(wanted[more] | ROW_MASK, "right")
                among, found = self._rows(run, starts, stops)
                which.append(maybe[hits[among]])
                numbers.append(found)
        return np.concatenate(which), np.concatenate(numbers)

    def _entries(self, rows: Array, places: Array) -> Array:
        entries: Array = rows[self.field] & ~ROW_MASK | places
        return entries

    def _places(self, entries: Array) -> Array:
        return (entries & ROW_MASK).view(np.int64)

    def _merge(self, base: int, entries: Array, whole: bool) -> None:
        self._remember(entries)
        super()._merge(base, entries, whole)
        if self._filtered > 4 * len(self._filter):
            self._filter, self._filtered = np.zeros(max(1024, len(self) // 2), np.uint64), 0
            for run in self.runs:
                for start in range(0, len(run.entries), 2**15):  # pieces that fit the CPU's cache
                    self._remember(run.entries[start : start + 2**15])

    def _remember(self, keys: Array) -> None:
        words, bits = self._probe(keys)
        # Much quicker than `at`, but of two keys for one word it keeps only the last.
        self._filter[words] = self._filter.take(words) | bits
        lost = (self._filter.take(words) & bits != bits).nonzero()[0]
        np.bitwise_or.at(self._filter, words[lost], bits[lost])
        self._filtered += len(keys)

    def _probe(self, keys: Array) -> tuple[Array, Array]:
        words = ((keys >> 36) * np.uint64(len(self._filter)) >> 28).view(np.int64)
        return words, _BIT_PATTERNS.take((keys >> ROW_BITS & 2**15 - 1).view(np.int64))


def _bit_patterns() -> Array:
    """Up to five bits set in each of 2**15 words, scattered by a multiplicative hash."""
    scattered = np.arange(1, 2**15 + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = [np.uint64(1) << (scattered >> shift & 63) for shift in range(34, 64, 6)]
    return np.asarray(np.bitwise_or.reduce(bits))


_BIT_PATTERNS = _bit_patterns()
