"""How one column of a file spells its times. Nothing that could mean two times is guessed."""

from itertools import product

import duckdb

from lagwise.durations import wall_ms
from lagwise.errors import UsageError
from lagwise.files.database import Database, summary
from lagwise.wire.scalars import EARLIEST_MS, FUTURE_MS, NS_PER_UNIT, TOO_EARLY_MS, likely_unit

CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
ZONED_CLOCKS = (" %H:%M:%S %z", " %H:%M:%S.%f %z", " %H:%M:%S%z", " %H:%M:%S %Z")
CLEAR_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%a, %d %b %Y", "%A, %B %d, %Y"),
    *(date.replace("M", m) for m in ("%b", "%B") for date in ("%d M %Y", "M %d, %Y", "M %d %Y")),
)
NUMERIC_DATE = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
# BST is Britain's time and Bangladesh's, CST Chicago's and China's.
ZONE_ABBREVIATION = r"(?i):\d\d[\d.]*\s*([AP]M\s+)?[A-Z]{2,3}T$"
# 1970 to 2036, as a spreadsheet counts days.
SERIAL_DAYS = (25_569, 50_000)
RECENT_MS = 10**11
# Fewer unreadable times than this may be bad rows, and not a wrong column or format.
ENOUGH_TO_TELL = 3


class TimeColumn:
    def __init__(self, database: Database, cell: str, label: str, first_line: int) -> None:
        """`label` names the file and the column, for messages."""
        self._database, self._cell, self._label = database, cell, label
        self._first_line, self._recent = first_line, True
        self._rows = f"raw WHERE wanted AND {cell} IS NOT NULL"

    def read(self, unit: str, time_format: str | None, unit_stated: bool) -> str:
        """SQL for the time in milliseconds, or NULL where there is none to be read."""
        cell, ways = self._cell, []
        if not time_format or "%Z" in time_format:
            self._refuse_zone_abbreviations()
        if time_format:
            ways.append(self._formatted(time_format))
        count, numbers, low, high = self._database.row(
            f"SELECT count(*), count(n), min(n), max(n) FROM "
            f"(SELECT try_cast({cell} AS DOUBLE) AS n FROM {self._rows} {self._unread(ways)})"
        )
        if numbers > count / 2:
            ways.append(self._numeric(unit, low, high))
            if unit == "ms" and not unit_stated:
                self._refuse_serial_days(count, low, high)
        elif numbers:
            ways.append(f"CASE WHEN length({cell}) > 9 THEN {_scaled(cell, unit)} END")
        if numbers < count:
            iso = _floored(f"try_cast({cell} AS TIMESTAMPTZ)")
            ways.append(rf"CASE WHEN regexp_matches({cell}, '^\d\d\d\d[-/]') THEN {iso} END")
            if self._example(ways):
                ways.append(self._spelled(ways, find_order=not time_format))
        ms = f"coalesce({', '.join(ways)})" if ways else "NULL::BIGINT"
        if numbers < count and count >= ENOUGH_TO_TELL and not self._first(f"AND {ms} IS NOT NULL"):
            raise self._refusal(
                self._example(ways),
                f"is not in the form {time_format}"
                if time_format
                else "is not a time in a known form: describe it, as in "
                "--time-format '%d/%m/%Y %H:%M', or map another column",
            )
        return ms

    def problem(self, shown: str, ms: str, required: bool) -> str:
        """Branches of a CASE that says what is wrong with a time that `read` gave as `ms`."""
        cell, early = self._cell, f"BETWEEN {TOO_EARLY_MS.start} AND {TOO_EARLY_MS.stop}"
        return f"""
            WHEN {required} AND {cell} IS NULL THEN '`ts` is missing'
            WHEN {ms} IS NULL AND {cell} IS NOT NULL THEN {shown} || ' is not a time'
            WHEN {ms} > {wall_ms() + FUTURE_MS}
                THEN {shown} || ' is over an hour in the future: check its unit and the clock'
            WHEN {self._recent} AND {ms} {early} AND try_cast({cell} AS DOUBLE) IS NOT NULL
                THEN {shown} || ' is in a coarser unit than the other rows'
            WHEN {ms} < {EARLIEST_MS} THEN {shown} || ' is before the year 1'"""

    def _formatted(self, time_format: str) -> str:
        parsed = _floored(f"try_strptime({self._cell}, {self._database.bind(time_format)})")
        try:
            self._database.run(f"SELECT {parsed} FROM raw LIMIT 1")
        except duckdb.Error as error:
            raise UsageError(f"the time format cannot be used: {summary(error)}") from None
        # %Y also takes a year of two digits, and puts it in the first century.
        return f"CASE WHEN {parsed} > -3e13 THEN {parsed} END"

    def _numeric(self, unit: str, low: float, high: float) -> str:
        cell, latest_ms = self._cell, wall_ms() + FUTURE_MS
        for digits, form in ((8, "%Y%m%d"), (14, "%Y%m%d%H%M%S")):
            if 19 * 10 ** (digits - 2) <= low and high < 21 * 10 ** (digits - 2):
                packed = f"epoch_ms(try_strptime({cell}, '{form}'))"
                if not self._example([packed]):
                    return packed
        number = f"try_cast({cell} AS DOUBLE)"
        (middle,) = self._database.row(
            f"SELECT quantile_disc(n, 0.5) FROM (SELECT {number} AS n FROM {self._rows} "
            f"AND isfinite({number}) LIMIT 10000)"
        )
        middle_ms = (middle or 0) * NS_PER_UNIT[unit] / 10**6
        from_zero = low * NS_PER_UNIT[unit] / 10**6 < middle_ms / 10
        too_early = middle_ms < TOO_EARLY_MS.stop and not from_zero
        if (too_early or middle_ms > latest_ms) and (likely := likely_unit(middle or 0, latest_ms)):
            raise self._refusal(
                self._first(f"AND {number} = {self._database.bind(middle)}"),
                f"is not a recent time in {unit}: it looks like {likely}, so add "
                f'--time-unit {likely}, or time_unit = "{likely}" in the config',
            )
        self._recent = middle_ms > RECENT_MS
        return _scaled(cell, unit)

    def _refuse_zone_abbreviations(self) -> None:
        cell, pattern = self._cell, self._database.bind(ZONE_ABBREVIATION)
        # Few cells end so, and the pattern is slow.
        ending = f"suffix({cell}, 'T') OR suffix({cell}, 't')"
        named = f"regexp_matches({cell}, {pattern}) AND NOT suffix(upper({cell}), 'GMT')"
        if example := self._first(f"AND CASE WHEN {ending} THEN {named} END"):
            raise self._refusal(
                example,
                "has a zone's abbreviation, which could mean several times: write an offset such "
                "as +01:00, or a name such as Europe/London",
            )

    def _refuse_serial_days(self, count: int, low: float, high: float) -> None:
        if SERIAL_DAYS[0] < low and high < SERIAL_DAYS[1]:
            example = self._first(f"AND try_cast({self._cell} AS DOUBLE) % 1 <> 0")
            if example or count > ENOUGH_TO_TELL:
                raise self._refusal(
                    example or self._first(""),
                    "looks like a spreadsheet's count of days: format it as a date there, "
                    "or add --time-unit ms",
                )

    def _spelled(self, ways: list[str], find_order: bool) -> str:
        """Times that are not ISO 8601."""
        dates = [*CLEAR_DATES, *(self._numeric_dates(ways) if find_order else ())]
        parsed = [
            _floored(f"try_strptime({self._cell}, {self._database.bind(forms)})")
            for clocks in (CLOCKS, ZONED_CLOCKS)
            if (forms := [date + clock for date, clock in product(dates, clocks)])
        ]
        year = rf"regexp_matches({self._cell}, '\d\d\d\d')"
        return f"CASE WHEN {year} THEN coalesce({', '.join(parsed)}) END"

    def _numeric_dates(self, ways: list[str]) -> list[str]:
        """Day first or month first, if the column itself shows which."""
        pattern = self._database.bind(NUMERIC_DATE)
        first, second, year = (
            f"try_cast(regexp_extract({self._cell}, {pattern}, {group}) AS INT)"
            for group in (1, 3, 4)
        )
        unread = self._unread(ways)
        if not (example := self._first(f"{unread} AND {first} IS NOT NULL")):
            return []
        if not self._first(f"{unread} AND {year} > 99"):
            raise self._refusal(
                example, "has a year of two digits: give its order, as in --time-format '%d/%m/%y'"
            )
        day_first = self._first(f"{unread} AND {first} BETWEEN 13 AND 31 AND {second} <= 12")
        month_first = self._first(f"{unread} AND {second} BETWEEN 13 AND 31 AND {first} <= 12")
        if day_first and month_first:
            raise self._refusal(
                day_first,
                f"has the day first, but {month_first[1]!r} on line "
                f"{month_first[0] + self._first_line} has the month first: correct one of them",
            )
        if not (day_first or month_first):
            mark = next(character for character in example[1] if not character.isdigit())
            clock = CLOCKS[min(example[1].count(":"), 2)]
            raise self._refusal(
                example,
                f"could have the day or the month first: add --time-format "
                f"'%d{mark}%m{mark}%Y{clock}' or --time-format '%m{mark}%d{mark}%Y{clock}'",
            )
        return [
            mark.join(("%d", "%m", "%Y") if day_first else ("%m", "%d", "%Y")) for mark in "/-."
        ]

    def _unread(self, ways: list[str]) -> str:
        return "".join(f" AND ({way}) IS NULL" for way in ways)

    def _example(self, ways: list[str]) -> tuple[int, str] | None:
        return self._first(self._unread(ways))

    def _first(self, condition: str) -> tuple[int, str] | None:
        row = self._database.row(
            f"SELECT rowid, {self._cell} FROM {self._rows} {condition} LIMIT 1"
        )
        return (row[0], row[1]) if row else None

    def _refusal(self, example: tuple[int, str] | None, reason: str) -> UsageError:
        row, text = example or (0, "")
        return UsageError(f"{self._label}, line {row + self._first_line}: {text!r:.50} {reason}")


def _floored(moment: str) -> str:
    """`epoch_ms` rounds, and the worker does not."""
    return f"(epoch_us({moment}) // 1000)"


def _scaled(cell: str, unit: str) -> str:
    """Exact, as a double cannot hold nanoseconds since 1970."""
    exact = f"try_cast(replace({cell}, ',', '.') AS DECIMAL(28, 6))"
    scaled = f"try_cast(floor({exact} * {NS_PER_UNIT[unit] / 10**6:.6f}) AS BIGINT)"
    if unit != "ms":
        return scaled
    return f"CASE WHEN contains({cell}, '.') THEN {scaled} ELSE try_cast({cell} AS BIGINT) END"
