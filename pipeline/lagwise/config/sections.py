"""Turns a table of plain values into a `Section`, or says which key is wrong and why."""

import difflib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from lagwise.config.schema import Section, Source
from lagwise.durations import parse_duration
from lagwise.errors import UsageError

S = TypeVar("S", bound=Section)

# Reflection is slow, and a policy's options are built again for every snapshot.
_fields, _type_info = cache(msgspec.structs.fields), cache(inspect.type_info)


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(names[:30])}" if names else "there are none to choose from"


def build(section: type[S], table: object, path: str = "") -> S:
    if not isinstance(table, dict):
        raise UsageError(f"{path} must be a table, written [{path}]")
    fields = {field.name.removesuffix("_ms"): field for field in _fields(section)}
    values = {}
    for key, value in table.items():
        where = f"{path}.{key}".lstrip(".")
        if section is Source and key in ("fields", "where") and isinstance(value, dict):
            value = dict(_dotted(value))
        if key not in fields:
            raise UsageError(f"unknown key {where}: {suggest(key, fields)}")
        values[fields[key].name] = _read(fields[key], value, where)
    if missing := [key for key, field in fields.items() if field.required and key not in table]:
        raise UsageError(f"{path} needs {', '.join(missing)}")
    return section(**values)


def _dotted(table: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """TOML makes a table of `context.age = ...`, where a name with a dot is meant."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{above}{key}.")
        else:
            yield above + key, value


def _read(field: msgspec.structs.FieldInfo, value: Any, where: str) -> Any:
    value = _prepare(_type_info(field.type), value, where)
    try:
        if field.name.endswith("_ms") and value != "auto":
            value = parse_duration(value)
        # Not strict, as the environment gives numbers as text.
        return msgspec.convert(value, field.type, strict=False)
    except (msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{where}: {_explain(field, error)}") from None


def _prepare(expected: inspect.Type, value: Any, where: str) -> Any:
    """Builds nested sections, and reads integers as the names that they stand for."""
    match expected, value:
        case inspect.StructType(cls=section), _ if issubclass(section, Section):
            return build(section, value, where)
        case inspect.UnionType(types=(first, inspect.NoneType())), _:
            return _prepare(first, value, where)
        case inspect.DictType(value_type=inner), dict():
            return {key: _prepare(inner, item, f"{where}.{key}") for key, item in value.items()}
        case inspect.VarTupleType(item_type=inspect.StrType()), list():
            return [str(item) if type(item) is int else item for item in value]
    return value


def _explain(field: msgspec.structs.FieldInfo, error: Exception) -> str:
    expected = inspect.type_info(field.type)
    if isinstance(expected, inspect.LiteralType):
        return f"must be one of {', '.join(map(repr, expected.values))}"
    if "matching regex" in str(error):
        return "a name takes up to 100 letters, digits, dots, dashes and underscores"
    return str(error)
