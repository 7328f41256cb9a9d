"""Reads many msgpack records at once, straight into columns.

A producer writes its events alike: the same keys in the same order, though some may be left out
and values differ in length. So the fullest record serves as a guide, and numpy steps through all
the others beside it. That makes no Python object for each field, which is most of the cost of
decoding. It refuses nothing: if one record does not fit, msgspec decodes them all.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from lagwise.rows import Array, records
from lagwise.wire.mapping import Path, Text
from lagwise.wire.values import Values

# With fewer records or more fields, msgspec is as quick.
LEAST_RECORDS = 256
MOST_FIELDS = 32

# The byte that starts a value. A short map, list or text adds its length to its own.
MAP, LIST, TEXT, NIL, TEXT_8, LIST_16 = 0x80, 0x90, 0xA0, 0xC0, 0xD9, 0xDC
_NUMBERS = {
    marker: np.dtype(f">{code}")
    for marker, code in enumerate(
        ("f4", "f8", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8"), 0xCA
    )
}


def _scalar_sizes() -> Array:
    """By first byte: a size, and how much each of the next two bytes adds. 0 is no scalar."""
    sizes = np.zeros((3, 256), np.int64)
    sizes[0, [*range(MAP), NIL, 0xC2, 0xC3, *range(0xE0, 256)]] = 1
    sizes[0, TEXT:NIL] = np.arange(1, 33)
    sizes[0, list(_NUMBERS)] = [1 + dtype.itemsize for dtype in _NUMBERS.values()]
    sizes[:, [0xC4, TEXT_8]] = [[2], [1], [0]]
    sizes[:, [0xC5, 0xDA]] = [[3], [256], [1]]
    return sizes


_SIZES = _scalar_sizes()


class Records:
    """`starts` and `ends` hold a place in `data` for each record."""

    def __init__(self, values: Values) -> None:
        first, last = values.starts[0], values.starts[-1] + values.sizes[-1]
        # A field that is left out is read from this nil.
        self._data = b"".join([memoryview(values.data)[first:last], bytes([NIL]), bytes(256)])
        self._bytes, self._nil = np.frombuffer(self._data, np.uint8), int(last - first)
        self._starts = values.starts - first
        self._ends = self._starts + values.sizes
        fullest = (self._bytes.take(self._starts) * 2.0**32 + values.sizes).argmax()
        self.fullest = values[int(fullest)] or b""
        self._found: dict[Path, tuple[Array, Array]] = {}
        self._matrices: dict[Path, Array] = {}

    def columns(self, wanted: Mapping[Path, Any]) -> dict[Path, list[Any] | Array]:
        """Those that any record has, checked against their types. Raises if one does not fit."""
        guide = msgspec.msgpack.decode(self.fullest)
        parents = {path[:depth] for path in wanted for depth in range(len(path))}
        _require((self._step_over(guide, (), self._starts, parents) == self._ends).all())
        return {path: self._column(path, wanted[path]) for path in wanted if path in self._found}

    def _step_over(self, guide: Any, path: Path, starts: Array, parents: set[Path]) -> Array:
        """Notes where each record has the value at `path`, and returns its ends."""
        _require(len(self._found) + len(path) <= MOST_FIELDS)
        _require(path not in parents or isinstance(guide, dict))
        if isinstance(guide, list) and (floats := float_lists(self._data, starts)):
            self._matrices[path], size = floats
            ends = starts + size
        elif isinstance(guide, dict | list):
            ends = self._step_through(guide, path, starts, parents)
        else:
            markers = self._bytes.take(starts)
            sizes = _SIZES[0].take(markers)
            _require(sizes.all())
            for place in (1, 2):
                if (weights := _SIZES[place].take(markers)).any():
                    sizes += weights * self._bytes.take(starts + place)
            ends = starts + sizes
        self._found[path] = starts, ends
        return ends

    def _step_through(self, guide: Any, path: Path, starts: Array, parents: set[Path]) -> Array:
        keyed, markers = isinstance(guide, dict), self._bytes.take(starts)
        left = np.where(markers == NIL, 0, markers - (MAP if keyed else LIST))
        _require((left <= min(len(guide), 15)).all())
        at = starts + 1
        children: dict[Any, Any] = guide if keyed else dict(enumerate(guide))
        for key, value in children.items():
            prefix = msgspec.msgpack.encode(key) if keyed else b""
            has = (left > 0) & self._begin_with(at, prefix)
            inner = np.where(has, at + len(prefix), self._nil)
            at = np.where(has, self._step_over(value, (*path, key), inner, parents), at)
            left -= has
        _require(not left.any())
        return at

    def _begin_with(self, starts: Array, prefix: bytes) -> Array | bool:
        _require(len(prefix) < 256)
        if not prefix:
            return True
        found = _gather(self._data, starts, f"S{len(prefix)}")
        return found.tobytes() == prefix * len(found) or np.asarray(found == prefix)

    def _column(self, path: Path, expected: Any) -> list[Any] | Array:
        starts, ends = self._found[path]
        if expected is Any and (table := self._table(path)) is not None:
            return table
        if (numbers := self._numbers(starts)) is not None:
            return numbers.astype(type(msgspec.convert(numbers[0].item(), expected)), copy=False)
        markers = self._bytes.take(starts)
        textual = (markers - TEXT <= NIL - TEXT) | (markers == TEXT_8)
        if expected in (Text, str | None) and textual.all():
            return self._texts(starts + 1 + (markers == TEXT_8), ends)
        pieces = map(self._data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        whole = b"".join([b"\xdd", len(starts).to_bytes(4), *pieces])
        return list(msgspec.msgpack.decode(whole, type=list[expected]))

    def _table(self, path: Path) -> Array | None:
        """Lists of floats as a matrix, or maps of numbers as records."""
        if path in self._matrices:
            return self._matrices[path]
        columns = {}
        for inner, (starts, _) in self._found.items():
            if inner and inner[:-1] == path:
                numbers = (
                    self._numbers(starts) if isinstance(inner[-1], str) and inner[-1] else None
                )
                if numbers is None:
                    return None
                columns[inner[-1]] = numbers
        return records(**columns) if columns else None

    def _numbers(self, starts: Array) -> Array | None:
        """If all are integers, or all are floats."""
        markers = self._bytes.take(starts)
        # A small integer is its own marker.
        if not (markers[0] in _NUMBERS or markers.view(np.int8)[0] >= -32):
            return None
        sized = np.bincount(markers, minlength=256)[MAP:0xE0].nonzero()[0] + MAP
        kinds = {_NUMBERS[marker].kind if marker in _NUMBERS else "" for marker in sized.tolist()}
        floats = kinds == {"f"} and (markers.view(np.int8) < -32).all()
        if not (floats or kinds <= {"i", "u"}):
            return None
        numbers = markers.view(np.int8).astype(np.float64 if floats else np.int64)
        for marker in sized.tolist():
            places = (markers == marker).nonzero()[0]
            found = _gather(self._data, starts[places] + 1, _NUMBERS[marker])
            if not floats and found.max() >= 2**63:
                return None
            numbers[places] = found
        return numbers

    def _texts(self, starts: Array, ends: Array) -> Array:
        """UTF-8, padded with NULs."""
        lengths = ends - starts
        width = int(lengths.max(initial=1))
        texts = _gather(self._data, starts, f"S{width}")
        letters = texts.view(np.uint8).reshape(-1, width)
        if lengths.min() < width:
            letters *= np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0)
        _require(np.count_nonzero(letters) == lengths.sum())
        if letters.max() > 127:
            texts.astype(f"S{width + 1}").tobytes().decode()
        return texts


def float_lists(data: bytes, starts: Array) -> tuple[Array, int] | None:
    """If equally long lists of floats begin at all these places: the matrix, and their size."""
    first = int(starts[0])
    head, width = 1, data[first] - LIST
    if data[first] == LIST_16:
        head, width = 3, int.from_bytes(data[first + 1 : first + 3])
    elif not 0 < width < 16:
        return None
    dtype = _NUMBERS.get(marker := data[first + head])
    if not width or dtype is None or dtype.kind != "f":
        return None
    size = head + width * (step := 1 + dtype.itemsize)
    if max(size * len(starts), size + starts.max()) > len(data):
        return None
    lists = _gather(data, starts, f"V{size}")
    heads = np.ndarray(len(lists), f"V{head}", lists, strides=size).tobytes()
    floats = np.ndarray((len(lists), width), dtype, lists, head + 1, (size, step))
    markers = np.ndarray(floats.shape, np.uint8, lists, head, floats.strides)
    if heads != heads[:head] * len(lists) or (markers.T.copy() != marker).any():
        return None
    return floats.astype(np.float64), size


def _gather(data: bytes, starts: Array, dtype: Any) -> Array:
    """The value that begins at each of these bytes."""
    count = len(data) - np.dtype(dtype).itemsize + 1
    return np.asarray(np.ndarray(count, dtype, data, strides=1)[starts])


def _require(holds: object) -> None:
    if not holds:
        raise ValueError("the records do not share a layout")
