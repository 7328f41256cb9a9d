"""How a text file spells its numbers: `1,234.5` or `1.234,5`. The file as a whole must show it."""

from collections.abc import Sequence

from lagwise.errors import UsageError
from lagwise.files.database import Database

# Spaces and apostrophes between thousands, and a currency sign, say nothing about the value.
ORNAMENTS = r"[\s\x{a0}\x{202f}'’$€£¥]"  # noqa: RUF001
EITHER = r"^[-+]?[1-9]\d?\d?[.,]\d\d\d$"
PATTERNS = {
    ".": r"^[-+]?([1-9]\d?\d?(,\d\d\d)+|\d*)(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?([1-9]\d?\d?(\.\d\d\d)+|\d*)(,\d*)?([eE][-+]?\d+)?$",
}
TRUTHS = "WHEN 'true' THEN 1 WHEN 'false' THEN 0 WHEN 'yes' THEN 1 WHEN 'no' THEN 0"


def decimal_mark(
    database: Database, cells: Sequence[str], name: str, first_line: int, doubt_points: bool
) -> str:
    """With `doubt_points`, as where semicolons part the cells, even `1.234` needs evidence."""
    marked = " UNION ALL ".join(
        f"SELECT rowid AS row, {_bare(database, cell)} AS text FROM raw WHERE wanted AND "
        f"(contains({cell}, ',') OR contains({cell}, '.'))"
        for cell in cells
    )
    commas = " OR ".join(f"contains({cell}, ',')" for cell in cells)
    if not cells or not (doubt_points or database.row(f"FROM raw WHERE {commas} LIMIT 1")):
        return "."
    either = f"regexp_matches(text, {database.bind(EITHER)})"

    def example(condition: str) -> tuple[object, ...]:
        found = f"SELECT row + {first_line}, text FROM ({marked}) WHERE {condition} LIMIT 1"
        return database.row(found)

    point, comma = (
        example(f"NOT {either} AND regexp_matches(text, {database.bind(PATTERNS[mark])})")
        for mark in ".,"
    )
    if point and comma:
        raise UsageError(
            f"{name} has a decimal point on line {point[0]} ({point[1]}) and a decimal comma on "
            f"line {comma[0]} ({comma[1]}): correct one, or choose with --decimal"
        )
    if not (point or comma) and (unclear := example(either)):
        raise UsageError(
            f"{name}, line {unclear[0]}: {unclear[1]} could be thousands or a decimal fraction: "
            "name the decimal mark with --decimal . or --decimal ,"
        )
    return "," if comma else "."


def number(database: Database, cell: str, mark: str) -> str:
    """SQL for the cell's value, or NULL if it has none."""
    bare, thousands = _bare(database, cell), "." if mark == "," else ","
    digits = f"replace(replace({bare}, '{thousands}', ''), ',', '.')"
    spelled = f"""CASE WHEN regexp_matches({bare}, {database.bind(PATTERNS[mark])})
        THEN try_cast({digits} AS DOUBLE) / if(suffix({cell}, '%'), 100, 1)
        ELSE CASE lower({cell}) {TRUTHS} END END"""
    if mark == ",":
        return spelled
    # Not `coalesce`: DuckDB would lift the repeated patterns out of it, and run them on every row.
    cast = f"try_cast({cell} AS DOUBLE)"
    return f"CASE WHEN {cast} IS NOT NULL THEN {cast} ELSE {spelled} END"


def _bare(database: Database, cell: str) -> str:
    signed = rf"regexp_replace(replace({cell}, chr(8722), '-'), '^\((.*)\)$|^(.+)-$', '-\1\2')"
    return f"regexp_replace({signed}, {database.bind(ORNAMENTS + '|%$')}, '', 'g')"
