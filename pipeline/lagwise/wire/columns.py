"""Checks the fields of many events at once, remembering what is wrong with each event."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import repeat
from operator import sub
from typing import Any, TypeAlias

import numpy as np

from lagwise.config.schema import MAX_TEXT_BYTES, Source
from lagwise.durations import EPOCH, instant_ms
from lagwise.rows import Array, hashes, number_column
from lagwise.wire.scalars import (
    EARLIEST_MS,
    FUTURE_MS,
    NS_PER_UNIT,
    TOO_EARLY_MS,
    absence,
    as_number,
    as_text,
    as_time,
)

# Events as a column for each field. None is a missing value, and a column may be left out.
# An array of bytes is text that is known to be UTF-8 with no NULs; one of records
# is maps of numbers.
Columns: TypeAlias = Mapping[str, Sequence[Any] | Array]
SLOT_BITS = 13


class Checker:
    """Each method returns a whole column, with a placeholder where it noted a problem."""

    def __init__(self, columns: Columns, count: int) -> None:
        self.columns, self.count = columns, count
        self.problems: dict[int, str] = {}

    def subset(self, places: Array) -> "Checker":
        """A checker of some of the events. Its problems are its own."""
        return Checker(_Subset(self.columns, places), len(places))

    def sound(self) -> Array:
        mask = np.ones(self.count, bool)
        mask[list(self.problems)] = False
        return mask

    def refuse(self, mask: Array, reason: str) -> None:
        for place in mask.nonzero()[0].tolist():
            self.problems.setdefault(place, reason)

    def each(
        self, values: Sequence[Any] | Array, read: Callable[[Any], Any], blank: Any
    ) -> list[Any]:
        """The slow way: `read` takes one value, and raises `ValueError` with the reason."""
        results = []
        for place, value in enumerate(values):
            try:
                results.append(read(value))
            except (ValueError, RecursionError) as error:
                deep = isinstance(error, RecursionError)
                self.problems.setdefault(place, "it is nested too deeply" if deep else str(error))
                results.append(blank)
        return results

    def values(self, field: str) -> list[Any]:
        column = self.columns.get(field)
        if column is None:
            return [None] * self.count
        if (texts := self._ready_texts(field)) is not None:
            return [text.decode() or None for text in texts.tolist()]
        if isinstance(column, np.ndarray) and (names := column.dtype.names):
            return [dict(zip(names, row, strict=True)) for row in column.tolist()]
        return column if isinstance(column, list) else np.asarray(column).tolist()

    def texts(self, field: str, required: bool = True) -> Array:
        """UTF-8, with integers spelled out; empty where an optional field is missing."""
        ready = self._ready_texts(field)
        if ready is not None and ready.itemsize <= MAX_TEXT_BYTES:
            self.refuse(required & (ready.view(np.uint8)[:: ready.itemsize] == 0), absence(field))
            return ready
        values = self.values(field)
        if not required and values.count(None) == self.count:
            return np.zeros(self.count, "S1")
        try:
            if isinstance(values[0], str):
                joined = "\0".join(values).encode()
            else:
                joined = b"\0".join(map(_plain_bytes, values))
            ends = (np.frombuffer(joined, np.uint8) == 0).nonzero()[0]
            lengths = np.diff(ends, prepend=-1, append=len(joined)) - 1
            if len(lengths) == self.count and 0 < lengths.min() <= lengths.max() <= MAX_TEXT_BYTES:
                if lengths.min() < (width := int(lengths.max())):
                    return np.array(joined.split(b"\0"), f"S{width}")
                return np.ndarray(self.count, f"S{width}", joined, strides=width + 1)
        except (TypeError, ValueError):
            pass
        return np.array(self.each(values, lambda value: as_text(field, value, required), b""), "S")

    def labels(self, field: str, required: bool = True) -> tuple[list[str], Array]:
        """A column with few distinct values: those, and each event's place among them."""
        if field not in self.columns:
            seen, places = [None], np.zeros(self.count, np.int64)
        elif (ready := self._ready_texts(field)) is not None:
            seen, places = _distinct_texts(ready)
        else:
            try:
                seen, places = _distinct(self.values(field))
            except TypeError:  # a list or a map, which `texts` refuses
                seen, places = _distinct_texts(self.texts(field, required))
        names: dict[str, int] = {}
        codes = []
        for place, value in enumerate(seen):
            try:
                name = as_text(field, value, required).decode()
            except ValueError as error:
                name = ""
                self.refuse(places == place, str(error))
            codes.append(names.setdefault(name, len(names)))
        return list(names), np.array(codes).take(places)

    def choice(self, field: str, known: dict[str, Any]) -> Array:
        names, codes = self.labels(field, required=False)
        chosen = np.array([known.get(name.lower(), 255) for name in names], np.uint8)[codes]
        self.refuse(chosen == 255, f"`{field}` must be one of {', '.join(filter(None, known))}")
        return chosen

    def numbers(self, field: str, missing: float | None, limit: float) -> Array:
        """Floats within ±`limit`. `missing` stands for an absent one; None requires the field."""
        column = self.columns.get(field)
        if column is None and missing is not None:
            return np.full(self.count, missing, np.float64)
        if not isinstance(column, np.ndarray) or column.dtype.kind not in "fiub":
            values = self.values(field)
            if missing is not None and values[0] is None and values.count(None) == self.count:
                return np.full(self.count, missing, np.float64)
            try:
                column = number_column(values)
            except (TypeError, OverflowError):
                column = None
        if column is not None and column.ndim == 1:
            floats = column.astype(np.float64, copy=False)
            if (np.abs(floats) <= limit).all():
                return floats
        read = self.each(self.values(field), lambda v: as_number(field, v, missing, limit), 0)
        return np.array(read, np.float64)

    def times(self, source: Source, now_ms: int | None) -> Array:
        """`ts` in milliseconds. With no `now_ms`, no time is too far ahead."""
        latest_ms = instant_ms(datetime.max) if now_ms is None else now_ms + FUTURE_MS
        if (ts := self._whole_times(source)) is not None:
            first, last = ts.min(), ts.max()
            suspect = (
                now_ms is not None and first < TOO_EARLY_MS.stop and last >= TOO_EARLY_MS.start
            )
            if first >= EARLIEST_MS and last <= latest_ms and not suspect:
                return ts
        read = self.each(self.values("ts"), lambda v: as_time(v, source, latest_ms, now_ms), 0)
        return np.array(read, np.int64)

    def _ready_texts(self, field: str) -> Array | None:
        column = self.columns.get(field)
        return column if isinstance(column, np.ndarray) and column.dtype.kind == "S" else None

    def _whole_times(self, source: Source) -> Array | None:
        column = self.columns.get("ts")
        if not isinstance(column, np.ndarray) or column.dtype != np.int64:
            try:
                column = number_column(self.values("ts"), "q")
            except (TypeError, OverflowError):
                return _written_times(self.values("ts"), source)
        if source.time_unit == "s":
            return np.asarray(column.clip(-(2**50), 2**50) * 1000)
        return column // (10**6 // NS_PER_UNIT[source.time_unit])


class _Subset(Mapping[str, Sequence[Any] | Array]):
    def __init__(self, columns: Columns, places: Array) -> None:
        self._columns, self._places = columns, places

    def __getitem__(self, field: str) -> Sequence[Any] | Array:
        column = self._columns[field]
        if isinstance(column, np.ndarray):
            return column[self._places]
        return list(map(column.__getitem__, self._places.tolist()))

    def __contains__(self, field: object) -> bool:
        return field in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def _written_times(values: list[Any], source: Source) -> Array | None:
    """Fractional seconds, or ISO 8601 times that all have a zone or all have none."""
    try:
        if isinstance(values[0], str) and not source.time_format:
            moments = list(map(datetime.fromisoformat, values))
            epoch = EPOCH if moments[0].tzinfo else EPOCH.replace(tzinfo=None)
            values = list(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))))
        elif source.time_unit != "s":
            return None
        seconds = number_column(values)
    except (TypeError, ValueError, OverflowError):
        return None
    # Up to here, a float holds every microsecond.
    if not (np.abs(seconds) < 4e9).all():
        return None
    return np.asarray(np.rint(seconds * 10**6).astype(np.int64) // 1000)


def _distinct(values: list[Any]) -> tuple[list[Any], Array]:
    """In the order of their first use, and each value's place among them."""
    seen: dict[Any, int] = defaultdict(itertools.count().__next__)
    first = seen[values[0]]
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        return list(seen), np.full(len(values), first)
    places = number_column(list(map(seen.__getitem__, values)), "q")
    return list(seen), places


def _distinct_texts(texts: Array) -> tuple[list[Any], Array]:
    if texts.tobytes() == texts[:1].tobytes() * len(texts):
        return [texts[0].decode()], np.zeros(len(texts), np.int64)
    # Each text finds the first with its slot in a table. Only those it misleads are sorted.
    places, slots = np.arange(len(texts)), (hashes(texts) >> 64 - SLOT_BITS).view(np.int64)
    table = np.full(2**SLOT_BITS, len(texts))
    np.minimum.at(table, slots, places)
    firsts = table.take(slots)
    if (found := texts.take(firsts)).tobytes() != texts.tobytes():
        misled = (found != texts).nonzero()[0]
        _, among, which = np.unique(texts[misled], return_index=True, return_inverse=True)
        firsts[misled] = misled[among][which]
    distinct = (firsts == places).nonzero()[0]
    places[distinct] = np.arange(len(distinct))
    return list(map(bytes.decode, texts[distinct].tolist())), places.take(firsts)


def _plain_bytes(value: object) -> bytes:
    if type(value) is not int:
        raise TypeError
    return b"%d" % value
