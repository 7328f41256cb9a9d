"""One argument at a time, by the worker's own rules: what it would reject is refused here."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from lagwise.config.schema import MAX_TEXT_BYTES, Source
from lagwise.durations import instant_ms
from lagwise.errors import UsageError
from lagwise.wire.scalars import FUTURE_MS, as_number, as_text, as_time

Id = str | int
Time = int | float | str | datetime
T = TypeVar("T")
_IN_MS = Source()


def text(field: str, value: Any) -> str:
    """An id, arm or user."""
    if type(value) is str and value.isascii() and 0 < len(value) <= MAX_TEXT_BYTES:  # noqa: SIM102
        if "\0" not in value:
            return value
    try:
        return as_text(field, _plain(value)).decode()
    except ValueError as error:
        raise UsageError(str(error)) from None


def number(field: str, value: Any, limit: float) -> float:
    try:
        return float(as_number(field, _plain(value), None, limit))
    except ValueError as error:
        raise UsageError(str(error)) from None


def time_ms(value: Time | None, now_ms: int) -> int:
    """Milliseconds since 1970, ISO 8601 or a `datetime` (UTC unless it has a zone); None is now."""
    if value is None:
        return now_ms
    try:
        given = instant_ms(value) if isinstance(value, datetime) else _plain(value)
        return as_time(given, _IN_MS, now_ms + FUTURE_MS, now_ms)
    except ValueError as error:
        # The worker's remedies are settings of a source, which do not apply to an argument.
        cause = str(error).partition(", so set")[0].removesuffix(": set time_format")
        raise UsageError(f"{cause}; `ts` takes milliseconds since 1970, or ISO 8601") from None


def each(read: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Reads a batch, and says which item is wrong."""
    results: list[T] = []
    try:
        results.extend(map(read, items))
    except UsageError as error:
        raise UsageError(f"item {len(results)}: {error}") from None
    return results


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value
