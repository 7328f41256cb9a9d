"""Decodes only the wanted paths of a record, and takes them out as columns."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from lagwise.rows import Array
from lagwise.wire.layout import LIST_16, float_lists
from lagwise.wire.mapping import FEATURE, Path, contexts

_SCALARS = {str, int, float, type(None)}


class Field(NamedTuple):
    ways: list[Path]  # where it may be; the first that has a value counts
    checked: bool


class FieldColumns(Mapping[str, list[Any] | Array]):
    """Takes a field out of the events only when it is asked for."""

    def __init__(self, events: list[Any], fields: dict[str, Field]) -> None:
        self._events, self._fields = events, fields
        self._taken: dict[str, list[Any] | Array] = {}

    def __getitem__(self, field: str) -> list[Any] | Array:
        if field not in self._taken:
            self._taken[field] = self._contexts() if field == "context" else self._take(field)
        return self._taken[field]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def _contexts(self) -> list[Any] | Array:
        names = [name for name in self._fields if name.startswith(FEATURE)]
        if not names:
            return _matrix_if_floats(self._take("context"))
        whole = self._take("context") if "context" in self._fields else None
        return contexts({name.removeprefix(FEATURE): self._take(name) for name in names}, whole)

    def _take(self, field: str) -> list[Any]:
        ways, checked = self._fields[field]
        column = column_at(self._events, ways)
        if checked or set(map(type, column)) <= _SCALARS:
            return column
        return [value if type(value) in _SCALARS else _Misfit(value) for value in column]


def _matrix_if_floats(contexts: list[Any]) -> list[Any] | Array:
    """Packing lists is the quickest way to get them into numpy."""
    if not contexts or type(contexts[0]) is not list:
        return contexts
    try:
        packed = msgspec.msgpack.encode(contexts)
    except (OverflowError, RecursionError):
        return contexts
    head = {LIST_16: 3, LIST_16 + 1: 5}.get(packed[0], 1)
    size, rest = divmod(len(packed) - head, len(contexts))
    floats = None if rest else float_lists(packed, np.arange(head, len(packed), size))
    return floats[0] if floats and floats[1] == size else contexts


class _Misfit:
    """A list, a map or a boolean, in a form that validation can refuse like any wrong value."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        return repr(self._value)


def is_checked(path: Path, expected: Any, leaves: dict[Path, Any]) -> bool:
    """Whether decoding will have refused a value of the wrong type."""
    inside = any(path[:depth] in leaves for depth in range(1, len(path)))
    above = any(len(other) > len(path) and other[: len(path)] == path for other in leaves)
    listed = any(map(str.isdecimal, chain.from_iterable(p[1:] for p in leaves if p[0] == path[0])))
    return expected is Any or (leaves[path] == expected and not (inside or above or listed))


def struct_for(leaves: dict[Path, Any]) -> type[msgspec.Struct]:
    """A type that decodes only these paths, and skips the rest of an event."""
    branches: dict[str, dict[Path, Any]] = {}
    for (key, *rest), expected in leaves.items():
        branches.setdefault(key, {})[tuple(rest)] = expected
    types = {_attribute(key): _branch(below) for key, below in branches.items()}
    fields = [(name, each, None) for name, each in types.items()]
    keys = {_attribute(key): key for key in branches}
    return msgspec.defstruct("Event", fields, rename=keys, gc=False)


def _branch(below: dict[Path, Any]) -> Any:
    if list(below) == [()]:
        return below[()]
    # A field in its own right, or perhaps a list, is decoded whole.
    whole = any(not path or path[0].isdecimal() for path in below)
    return Any if whole else struct_for(below) | None


def _attribute(key: str) -> str:
    return sys.intern(f"_{key.encode().hex()}")


def column_at(events: list[Any], ways: list[Path]) -> list[Any]:
    column = _follow(events, ways[0])
    if len(ways) > 1 and not all(column) and None in column:
        other = _follow(events, ways[1])
        return [b if a is None else a for a, b in zip(column, other, strict=True)]
    return column


def _follow(events: list[Any], path: Path) -> list[Any]:
    try:
        return _taker(path)(events)
    except AttributeError:
        # A parent is absent, or was decoded whole.
        for key in path:
            events = list(map(partial(_child, key, _attribute(key)), events))
        return events


@cache
def _taker(path: Path) -> Callable[[list[Any]], list[Any]]:
    """Spelled out, as the interpreter reads a slot three times faster than `attrgetter` does. The
    text is ours: `_attribute` gives only hexadecimal digits."""
    attributes = ".".join(map(_attribute, path))
    take: Callable[[list[Any]], list[Any]] = eval(
        f"lambda events: [e.{attributes} for e in events]"
    )
    return take


def _child(key: str, attribute: str, parent: Any) -> Any:
    if isinstance(parent, dict):
        return parent.get(key)
    if isinstance(parent, list):
        return parent[int(key)] if key.isdecimal() and int(key) < len(parent) else None
    return getattr(parent, attribute, None)
