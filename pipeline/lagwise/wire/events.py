"""Users' Kafka records, decoded into columns. A bad record never affects its neighbours."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from lagwise.config.schema import Kind, Source
from lagwise.rows import Array
from lagwise.wire.layout import LEAST_RECORDS, Records
from lagwise.wire.mapping import FEATURE, FIELDS, Path, choices, field_paths, readings
from lagwise.wire.paths import Field, FieldColumns, column_at, is_checked, struct_for
from lagwise.wire.values import Values

MAX_EVENT_BYTES = 64 * 1024

_UNREADABLE = (ValueError, TypeError, RecursionError, OverflowError, msgspec.MsgspecError)


class Decoded(NamedTuple):
    columns: Mapping[str, Any]
    places: Array  # of the records that became events
    failures: dict[int, str]  # the reason, by place; records that `where` leaves out are in neither


class EventDecoder:
    def __init__(self, kind: Kind, source: Source, logged: Iterable[str] = ()) -> None:
        """`logged` names the extra fields that the experiments' policies read."""
        types = dict.fromkeys(logged, Any) | FIELDS[kind]
        paths = {name: readings(path) for name, path in field_paths(kind, source, types).items()}
        self._where = [(readings(path), _spellings(each)) for path, each in source.where.items()]
        filtered = {path: Any for ways, _ in self._where for path in ways}
        leaves = filtered | {
            path: types.get(name, Any) for name, ways in paths.items() for path in ways
        }
        self._fields = {
            name: Field(
                ways, checked=all(is_checked(p, types.get(name, Any), leaves) for p in ways)
            )
            for name, ways in paths.items()
        }
        self._format = "input for the decoder" if source.decoder else source.format
        self.in_place = self._format == "msgpack" and not self._where and _are_plain(self._fields)
        self._leaves = leaves
        self._transcode = None
        if source.decoder or source.format not in ("msgpack", "json"):
            from lagwise.formats import transcoder

            self._transcode = transcoder(source)
        self._decode = self._decoder(leaves)
        self._decode_filtered = self._decoder(filtered)

    def decode(self, values: Sequence[bytes | None]) -> Decoded:
        values, places = Values.of(values), np.arange(len(values))
        if len(values) >= LEAST_RECORDS and (columns := self._read_in_place(values)) is not None:
            return Decoded(columns, places, {})
        events, failures = self._events(values)
        if failures:
            places = np.delete(places, list(failures))
        if self._where:
            failures = {p: why for p, why in failures.items() if self._may_be_wanted(values[p])}
            if not (wanted := self._wanted(events)).all():
                events, places = list(compress(events, wanted.tolist())), places[wanted]
        return Decoded(FieldColumns(events, self._fields), places, failures)

    def _read_in_place(self, values: Values) -> dict[str, Any] | None:
        """The columns, if all the records are sound and share a layout."""
        sizes = values.sizes
        if not self.in_place or not 0 < sizes.min() <= sizes.max() <= MAX_EVENT_BYTES:
            return None
        try:
            records = Records(values)
            self._decode(records.fullest)
            found = records.columns(self._leaves)
        except (*_UNREADABLE, IndexError):
            return None
        ways = [(name, p) for name, field in self._fields.items() for p in field.ways if p in found]
        columns = {name: found[path] for name, path in ways}
        return columns if len(columns) == len(ways) else None

    def _events(self, records: Values) -> tuple[list[Any], dict[int, str]]:
        events: list[Any] = []
        failures: dict[int, str] = {}
        values: list[Any] = list(records)
        for place in (records.sizes > MAX_EVENT_BYTES).nonzero()[0].tolist():
            values[place] = len(values[place])
        decoding = map(self._decode, values)
        while len(events) + len(failures) < len(values):
            try:
                # `extend` keeps what came before an error, and `map` goes on after it.
                events.extend(decoding)
            except _UNREADABLE as error:
                place = len(events) + len(failures)
                failures[place] = self._reason(values[place], error)
        return events, failures

    def _reason(self, value: bytes | int | None, error: Exception) -> str:
        if value is None:
            return "the record has no value"
        if isinstance(value, int):
            return f"the record takes {value} bytes; the limit is {MAX_EVENT_BYTES}"
        if self._format == "msgpack" and value.lstrip().startswith(b"{"):
            return 'this looks like JSON: set format = "json"'
        if not self._transcode and value.startswith(b"\0\0"):
            return 'this looks like Avro or Protobuf: set format, and registry = "URL"'
        if self._format == "json" and value[:1] and 0x80 < value[0] < 0x90:
            return 'this looks like msgpack: set format = "msgpack"'
        if isinstance(error, msgspec.ValidationError):
            return f"a field has the wrong type: {error}"
        return f"not valid {self._format}: {error}"

    def _wanted(self, events: list[Any]) -> Array:
        wanted = np.ones(len(events), bool)
        for ways, allowed in self._where:
            column = column_at(events, ways)
            if column.count(allowed[0]) < len(column):
                wanted &= np.fromiter(map(allowed.__contains__, column), bool, len(column))
        return wanted

    def _may_be_wanted(self, value: Any) -> bool:
        try:
            if value is None or len(value) > MAX_EVENT_BYTES:
                return True
            return bool(self._wanted([self._decode_filtered(value)])[0])
        except _UNREADABLE:
            return True

    def _decoder(self, leaves: dict[Path, Any]) -> Callable[[bytes], Any]:
        library = msgspec.json if self._format == "json" else msgspec.msgpack
        decode: Callable[[bytes], Any] = library.Decoder(struct_for(leaves)).decode
        if not (transcode := self._transcode):
            return decode
        return lambda value: decode(value if isinstance(value, int | None) else transcode(value))


def _are_plain(fields: dict[str, Field]) -> bool:
    """Whether each is one value, found by keys alone."""
    return all(
        checked and not name.startswith(FEATURE) and not any(map(str.isdecimal, chain(*ways)))
        for name, (ways, checked) in fields.items()
    )


def _spellings(wanted: Any) -> list[Any]:
    """`7` and `"7"` are the same."""
    allowed = choices(wanted)
    numbers = [int(each) for each in allowed if re.fullmatch(r"0|[1-9][0-9]{0,18}", str(each))]
    return [*allowed, *numbers, *map(str, numbers)]
