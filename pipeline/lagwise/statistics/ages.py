"""Sums by the age of the impression, in space that grows with the logarithm of the horizon.

Time is cut into aligned buckets whose widths are powers of two, wider as they get older. The cuts
depend only on the clock, and each is one of the cuts of any earlier clock or lies beyond it. So a
table is the same whenever, and in whatever order, its rows came.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np

from lagwise.rows import NEVER_MS, Array, select
from lagwise.statistics.base import Outcomes, Statistic, Sums, padded

# Of rows to be counted. `at` is when each happened, and `sign` says whether it is being undone.
Columns: TypeAlias = dict[str, Array]
BACKLOG_BYTES = 2**21


def bucket_ends(now_ms: int, horizon_ms: int, per_octave: int, finest_ms: int = 1) -> Array:
    """Ascending. The first bucket holds all that is past the horizon, the last ends with `now_ms`.

    >>> bucket_ends(100, horizon_ms=15, per_octave=2).tolist()
    [80, 84, 88, 92, 94, 96, 97, 98, 99, 100, 101]
    """
    finest = finest_ms.bit_length() - 1
    ends = [now_ms + 1]
    for level in range(finest, max((horizon_ms // per_octave).bit_length(), finest + 1)):
        width = 1 << level
        stop = ((now_ms + 1) // (2 * width) - per_octave) * 2 * width
        ends += range((ends[-1] - 1) // width * width, stop - 1, -width)
    return np.array(ends[::-1])


class Backlog:
    """Rows that wait to be counted in bulk, once the clock has reached them."""

    def __init__(self) -> None:
        self.chunks: list[Columns] = []
        self.bytes = 0

    def add(self, rows: Columns) -> None:
        self.chunks.append(rows)
        self.bytes += sum(column.nbytes for column in rows.values())

    def take(self, until_ms: int) -> Columns | None:
        if not self.chunks:
            return None
        chunks, self.chunks, self.bytes = self.chunks, [], 0
        rows = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        reached = rows["at"] <= until_ms
        if not reached.all():
            self.add({name: select(column, ~reached) for name, column in rows.items()})
        return {name: select(rows[name], reached) for name in rows} if reached.any() else None

    def relief_ms(self) -> int:
        """How far to count ahead of the clock so as to have room again."""
        if self.bytes <= BACKLOG_BYTES // 2:
            return -NEVER_MS
        times = np.concatenate([chunk["at"] for chunk in self.chunks])
        place = len(times) - 1 - len(times) * (BACKLOG_BYTES // 4) // self.bytes
        return int(np.partition(times, place)[place])


class Aging(Statistic, ABC):
    """Counts an impression, or its first conversion, only once the clock has reached it: up to
    there the feeds are complete, so that no conversion means none has happened.

    When too much is ahead of the clock, as while a file is read, the earliest of it is counted
    anyway. That is exact again as soon as the clock gets there.
    """

    def __init__(
        self, horizon_ms: int, per_octave: int, finest_ms: int, **shapes: tuple[int, ...]
    ) -> None:
        """`shapes` are those of the tables, after their axes of bucket and arm."""
        super().__init__()
        self.spacing = horizon_ms, per_octave, finest_ms
        self.clock_ms = self.shown_ms = self.converted_ms = -NEVER_MS
        self.impressions, self.conversions = Backlog(), Backlog()
        self.ends = bucket_ends(-NEVER_MS, *self.spacing)
        # Running totals: `table[j]` sums the rows whose `ts` is before `ends[j]`.
        self.tables = {
            name: np.zeros((len(self.ends), 0, *shape)) for name, shape in shapes.items()
        }

    @abstractmethod
    def count_shown(self, rows: Columns) -> None: ...

    @abstractmethod
    def count_converted(self, rows: Columns) -> None: ...

    @abstractmethod
    def summarise(self) -> Sums:
        """The summary, with all that the clock has reached counted."""

    def kept(self, rows: Array) -> Columns:
        """Copies of the fields that counting needs."""
        return {"arm": rows["arm"].copy()}

    def shown(self, rows: Array, sign: int) -> None:
        signs = np.full(len(rows), sign, np.int8)
        self._hold(self.impressions, self.kept(rows) | {"at": rows["ts"].copy(), "sign": signs})

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        if len(converted := (outcomes.delay_ms >= 0).nonzero()[0]):
            rows = outcomes.rows.take(converted)
            more = {
                "ts": rows["ts"].copy(),
                "at": rows["ts"] + outcomes.delay_ms[converted],
                "score": outcomes.eventual_score[converted],
                "sign": np.full(len(rows), sign, np.int8),
            }
            self._hold(self.conversions, self.kept(rows) | more)

    def advance(self, now_ms: int) -> None:
        self.clock_ms = max(self.clock_ms, now_ms)

    def summary(self, now_ms: int) -> Sums:
        reached = self if now_ms <= self.clock_ms else deepcopy(self)
        reached.advance(now_ms)
        reached._count()
        return reached.summarise()

    def save(self) -> Any:
        self._count()
        clocks = [self.clock_ms, self.shown_ms, self.converted_ms]
        return [self.sums, self.tables, clocks, self.impressions.chunks, self.conversions.chunks]

    def load(self, saved: Any) -> None:
        sums, tables, (self.clock_ms, self.shown_ms, self.converted_ms), *backlogs = saved
        super().load(sums)
        self.tables = {name: table.copy() for name, table in tables.items()}
        self.ends = bucket_ends(self.shown_ms, *self.spacing)
        self.impressions, self.conversions = Backlog(), Backlog()
        for backlog, chunks in zip((self.impressions, self.conversions), backlogs, strict=True):
            for chunk in chunks:
                backlog.add(chunk)

    def early(self) -> Iterator[Columns]:
        """The conversions that are ahead of the clock, of impressions that are not."""
        for rows in self.conversions.chunks:
            if (counted := rows["ts"] <= self.converted_ms).any():
                yield {name: select(column, counted) for name, column in rows.items()}

    def cells(self, name: str, ts: Array, arms: Array) -> Array:
        """Each row's place in the table, with its axes of bucket and arm made one."""
        table = self.tables[name] = padded(self.tables[name], (0, int(arms.max()) + 1))
        return np.asarray(self.ends.searchsorted(ts, side="right") * table.shape[1] + arms)

    def accumulate(self, name: str, by_cell: Array) -> None:
        """Uses up `by_cell`, which may be as large as all the rest of the state."""
        by_bucket = by_cell.reshape(self.tables[name].shape)
        self.tables[name] += by_bucket.cumsum(axis=0, out=by_bucket)

    def at_least(self, table: Array, ages_ms: Array) -> Array:
        """(arms, ages, ...): sums of the rows at least that old. A bucket's rows spread evenly."""
        ends_ms = self.ends - (self.converted_ms + 1)
        places = np.interp(-ages_ms, ends_ms, np.arange(len(ends_ms)))
        below = np.minimum(places.astype(np.intp), len(ends_ms) - 2)
        shares = (places - below).reshape(-1, *[1] * (table.ndim - 1))
        older = table.take(below, axis=0)
        return np.asarray(older + shares * (table.take(below + 1, axis=0) - older)).swapaxes(0, 1)

    def _hold(self, backlog: Backlog, rows: Columns) -> None:
        backlog.add(rows)
        if backlog.bytes > BACKLOG_BYTES or len(backlog.chunks) > 1000:
            self._count()
            self.shown_ms = max(self.shown_ms, self.impressions.relief_ms())
            self.converted_ms = max(self.converted_ms, self.conversions.relief_ms())
            self._count()

    def _count(self) -> None:
        self.converted_ms = max(self.converted_ms, self.clock_ms)
        self.shown_ms = max(self.shown_ms, self.converted_ms)
        if self.shown_ms >= self.ends[-1]:
            ends = bucket_ends(self.shown_ms, *self.spacing)
            places = self.ends.searchsorted(ends)
            self.tables = {name: t.take(places, 0, mode="clip") for name, t in self.tables.items()}
            self.ends = ends
        if rows := self.impressions.take(self.shown_ms):
            self.count_shown(rows)
        if rows := self.conversions.take(self.converted_ms):
            self.count_converted(rows)
