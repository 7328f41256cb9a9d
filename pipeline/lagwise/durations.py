"""Durations and instants as people write them. Inside lagwise both are integer milliseconds."""

import re
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from lagwise.errors import UsageError

UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
MAX_DURATION_MS = 200 * 365 * UNITS_MS["d"]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TERM = r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*"


def parse_duration(text: object) -> int:
    """
    >>> parse_duration("1h30m")
    5400000
    """
    spelled = str(text).strip().lower()
    if not re.fullmatch(f"(?:{_TERM})+", spelled):
        raise UsageError(
            f'{text!r} is not a duration: give a number and a unit (ms, s, m, h or d), as in "20m"'
        )
    total_ms = sum(float(count) * UNITS_MS[unit] for count, unit in re.findall(_TERM, spelled))
    if total_ms > MAX_DURATION_MS:
        raise UsageError(f"{text!r} is too long: the limit is 200 years")
    return round(total_ms)


def format_duration(duration_ms: float) -> str:
    """Rounded to two units, or to a tenth of a second.

    >>> [format_duration(ms) for ms in (0.25, 1234, 80_000, 7_199_000, -90_000_000)]
    ['0.2ms', '1.2s', '1m20s', '2h', '-1d1h']
    """
    if duration_ms < 0:
        return "-" + format_duration(-duration_ms)
    for large, small in pairwise("dhms"):
        if duration_ms >= UNITS_MS[large]:
            rounded_ms = round(duration_ms / UNITS_MS[small]) * UNITS_MS[small]
            whole, rest_ms = divmod(rounded_ms, UNITS_MS[large])
            return f"{whole}{large}" + f"{rest_ms // UNITS_MS[small]}{small}" * (rest_ms > 0)
    unit = "s" if duration_ms >= UNITS_MS["s"] else "ms"
    return f"{round(duration_ms / UNITS_MS[unit], 1):g}{unit}"


def instant_ms(moment: datetime) -> int:
    """A moment with no zone is UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)


def parse_instant(text: str) -> int:
    """ISO 8601, or milliseconds since 1970.

    >>> parse_instant("9" * 20)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    lagwise.errors.UsageError: '99999999999999999999' is not a time: ...
    """
    try:
        in_ms = len(text) > 8 and text.isdigit()
        ts_ms = int(text) if in_ms else instant_ms(datetime.fromisoformat(text))
        format_instant(ts_ms)  # it may be beyond any calendar
    except (ValueError, OverflowError):
        raise UsageError(f"{text!r} is not a time: write it as 2027-01-31T09:30:00Z") from None
    return ts_ms


def format_instant(ts_ms: int) -> str:
    moment = EPOCH + timedelta(milliseconds=ts_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def wall_ms() -> int:
    return time.time_ns() // 1_000_000
