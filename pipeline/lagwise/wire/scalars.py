"""Reads one value of an event. A `ValueError` says why it is invalid."""

import math
from datetime import datetime

from lagwise.config.schema import MAX_TEXT_BYTES, Source
from lagwise.durations import UNITS_MS, format_instant, instant_ms

FUTURE_MS = UNITS_MS["h"]
EARLIEST_MS = instant_ms(datetime(1, 1, 2))
NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Read in too small a unit, a time of this century falls in early 1970, but not in its first days.
# Small numbers are left alone: logs that count from 0 are real.
TOO_EARLY_MS = range(10**9, 4 * 10**9)


def absence(field: str) -> str:
    return f"`{field}` is missing or empty"


def as_text(field: str, value: object, required: bool = True) -> bytes:
    if value is None or value == "":
        if required:
            raise ValueError(absence(field))
        return b""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"`{field}` must be a string or an integer, not {value!r:.40}")
    text = str(value).encode()
    if len(text) > MAX_TEXT_BYTES or 0 in text:
        raise ValueError(f"`{field}` must take at most {MAX_TEXT_BYTES} bytes, none of them NUL")
    return text


def as_number(field: str, value: object, missing: float | None, limit: float) -> float:
    if value is None:
        if missing is None:
            raise ValueError(f"`{field}` is missing")
        return missing
    if not isinstance(value, int | float) or not abs(value) <= limit:
        raise ValueError(f"`{field}` must be a finite number within ±{limit:g}, not {value!r:.40}")
    return value


def as_time(value: object, source: Source, latest_ms: int, now_ms: int | None) -> int:
    if isinstance(value, str):
        ts = _parse_time(value, source.time_format)
    elif isinstance(value, int | float) and abs(value) < 1e30:
        ts = _in_ms(value, source.time_unit)
        suspect = ts > latest_ms or (now_ms is not None and ts in TOO_EARLY_MS)
        if suspect and (unit := likely_unit(value, latest_ms)):
            raise ValueError(
                f"`ts` {value} is not a recent time in {source.time_unit}: "
                f'it looks like {unit}, so set time_unit = "{unit}"'
            )
    else:
        raise ValueError(f"`ts` must be a number or an ISO 8601 time, not {value!r:.40}")
    if ts > latest_ms:
        raise ValueError(f"`ts` {value!r} is over an hour in the future: check the sender's clock")
    if ts < EARLIEST_MS:
        raise ValueError(f"`ts` {value!r} is before {format_instant(EARLIEST_MS)}")
    return ts


def _parse_time(text: str, time_format: str | None) -> int:
    try:
        if time_format:
            return instant_ms(datetime.strptime(text, time_format))
        return instant_ms(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        wanted = f"in the form {time_format}" if time_format else "ISO 8601: set time_format"
        raise ValueError(f"`ts` {text!r:.40} is not {wanted}") from None


def _in_ms(value: float, unit: str) -> int:
    if isinstance(value, int):
        return value * NS_PER_UNIT[unit] // 10**6
    # To the microsecond first, or 1700000000.001 s would fall just short of its millisecond.
    return math.floor(round(value * (NS_PER_UNIT[unit] / 10**6), 3))


def likely_unit(value: float, latest_ms: int) -> str | None:
    """The unit that puts a number between 2001 and `latest_ms`."""
    fitting = (u for u in NS_PER_UNIT if 10**12 <= _in_ms(value, u) <= min(latest_ms, 4 * 10**12))
    return next(fitting, None)
