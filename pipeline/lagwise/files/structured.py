"""JSON and Parquet, whose values have types."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from lagwise.errors import UsageError
from lagwise.files.database import Database, summary
from lagwise.files.tables import Place, Shape, Table, count_lines, pointer
from lagwise.wire.events import MAX_EVENT_BYTES
from lagwise.wire.mapping import FEATURE, MAX_DEPTH, split_path

SAMPLE_LINES = 1000
MAX_DOCUMENT_BYTES = 256 << 20
EXACT_BITS = {"DOUBLE": 53, "FLOAT": 24}
FILLER = b'""\n'  # takes the place of an empty line, which DuckDB would not count
# What a JSON value may be for each shape of field, as on Kafka.
JSON_TYPES = {
    "text": ("a string or an integer", "'VARCHAR', 'BIGINT', 'UBIGINT', 'NULL'"),
    "number": ("a number", "'DOUBLE', 'BIGINT', 'UBIGINT', 'NULL'"),
}


class JsonLines(Table):
    """Its columns are the paths seen in the first lines; any other path may still come later."""

    complete = rounds_ids = False

    def __init__(self, database: Database, name: str, path: Path) -> None:
        super().__init__(database, name, path)
        # DuckDB ends a line only at a line feed. Latin-1 passes every byte through.
        with path.open(encoding="latin-1") as lines:
            if lines.readline(MAX_EVENT_BYTES) and lines.newlines == "\r":
                lines.seek(0)
                self._rewrite(line.encode("latin-1") for line in lines)
        self._paths = self._sample()
        if not self._paths and self._split_document():
            self._paths = self._sample()
        if not self._paths:
            raise UsageError(f"{name} is not JSON Lines in UTF-8, with an object on each line")
        self.names = [".".join(keys) for keys in self._paths]

    def find_later(self, name: str) -> Place:
        self._paths.append(split_path(name))
        return Place(len(self._paths) - 1)

    def load(self, wanted: Mapping[str, Place], types: Mapping[str, tuple[str, Shape]]) -> None:
        try:
            if self._read(wanted, types) != count_lines(self.path):
                with self.path.open("rb") as lines:
                    self._rewrite(line if line.strip() else FILLER for line in lines)
                self._read(wanted, types)
        except duckdb.InvalidInputException as error:
            raise UsageError(f"{self.name} is not JSON Lines: {summary(error)}") from None

    def _read(self, wanted: Mapping[str, Place], types: Mapping[str, tuple[str, Shape]]) -> int:
        bind = self.database.bind
        paths = bind([pointer(self._paths[column] + keys) for column, keys in wanted.values()])
        picked, mistyped = [], []
        for place, name in enumerate(wanted, 1):
            picked.append(f"found[{place}] AS {name}")
            field, shape = types[name]
            if shape in JSON_TYPES:
                words, allowed = JSON_TYPES[shape]
                if field == "reward" or field.startswith(FEATURE):
                    allowed += ", 'BOOLEAN'"
                # DuckDB takes an integer of over 64 bits for a double, but keeps its digits.
                integer = f"kinds[{place}] = 'DOUBLE' AND found[{place}] ~ '-?[0-9]+'"
                reason = bind(f"`{field}` must be {words}, not ")
                mistyped.append(
                    f"WHEN kinds[{place}] NOT IN ({allowed}) AND NOT ({integer}) THEN {reason} || "
                    f"if(kinds[{place}] = 'VARCHAR', 'the string ', '') || left(found[{place}], 40)"
                )
        (rows,) = self.database.row(f"""
            CREATE OR REPLACE TABLE raw AS SELECT {", ".join(picked)},
                CASE WHEN json IS NULL THEN 'the line is not valid JSON'
                     WHEN NOT prefix(json, '{{') THEN 'the line is not a JSON object'
                     WHEN strlen(json) > {MAX_EVENT_BYTES} THEN 'the line takes over 64 KiB'
                     {" ".join(mistyped)} END AS problem,
                json::VARCHAR IS DISTINCT FROM '""' AS wanted
            FROM (SELECT json, json_extract_string(json, {paths}) AS found,
                    json_type(json, {paths}) AS kinds
                FROM read_ndjson_objects({bind(str(self.path))}, ignore_errors = true,
                    compression = 'uncompressed', hive_partitioning = false))""")
        return int(rows)

    def _sample(self) -> list[tuple[str, ...]]:
        paths: dict[tuple[str, ...], None] = {}
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            lines = iter(lambda: file.readline(MAX_EVENT_BYTES), "")
            for line in islice(lines, SAMPLE_LINES):
                if line.strip() in ("[", "[{", "{"):
                    return []
                with suppress(msgspec.DecodeError, RecursionError):
                    paths |= dict.fromkeys(_paths_in(msgspec.json.decode(line)))
        return list(paths)

    def _split_document(self) -> bool:
        """Turns one JSON list of events into lines, so that an event's place is its line."""
        if self.path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise UsageError(f"{self.name} is one JSON value of over 256 MiB: use JSON Lines")
        try:
            text = self.path.read_text(encoding="utf-8-sig")
            events = msgspec.json.decode(text, type=list[msgspec.Raw])
        except (ValueError, RecursionError):
            return False
        self._rewrite(msgspec.json.format(event, indent=-1) + b"\n" for event in events)
        return True

    def _rewrite(self, lines: Iterator[bytes]) -> None:
        tidy = self.path.with_suffix(".tidy")
        with tidy.open("wb") as file:
            file.writelines(lines)
        tidy.replace(self.path)


class Parquet(Table):
    def __init__(self, database: Database, name: str, path: Path) -> None:
        super().__init__(database, name, path)
        self._source = f"read_parquet({database.bind(str(path))}, hive_partitioning = false)"
        described = self._run(f"SELECT * FROM {self._source} LIMIT 0").description
        self.names = [column[0] for column in described]
        self._types = [str(column[1]) for column in described]

    def load(self, wanted: Mapping[str, Place], types: Mapping[str, tuple[str, Shape]]) -> None:
        picked = [f"{self._text(at, types[name][1])} AS {name}" for name, at in wanted.items()]
        cells = ", ".join(f"c{column}" for column in range(len(self.names)))
        self._run(f"""
            CREATE OR REPLACE TABLE raw AS
            SELECT {", ".join(picked)}, NULL::VARCHAR AS problem, true AS wanted
            FROM {self._source} AS file({cells})""")

    def _text(self, place: Place, shape: str) -> str:
        cell, stored = f"c{place.column}", self._types[place.column]
        if stored.endswith("]") or stored.startswith(("STRUCT", "MAP")):
            cell = f"to_json({cell})"
        if place.keys:
            return self._inside(cell, place.keys)
        if stored == "BLOB":
            return f"coalesce(try(decode({cell})), lower(hex({cell})))"
        if shape == "text" and stored in EXACT_BITS:
            # pandas stores integers as floats as soon as one of them is missing.
            return f"""CASE WHEN abs({cell}) >= 2 ** {EXACT_BITS[stored]} THEN printf('%e', {cell})
                WHEN {cell} = floor({cell}) THEN {cell}::BIGINT::VARCHAR
                ELSE {cell}::VARCHAR END"""
        return f"{cell}::VARCHAR"

    def _run(self, query: str) -> duckdb.DuckDBPyConnection:
        try:
            return self.database.run(query)
        except duckdb.Error as error:
            reason = summary(error).replace(str(self.path), self.name)
            raise UsageError(f"{self.name} is damaged Parquet: {reason}") from None


def _paths_in(value: Any, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict) and len(above) < MAX_DEPTH:
        for key, inner in value.items():
            yield (*above, key)
            yield from _paths_in(inner, (*above, key))
