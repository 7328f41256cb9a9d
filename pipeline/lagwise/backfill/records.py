"""The rows of files as Kafka records, in the shape that the config's sources expect."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import defstruct
from msgspec.structs import replace

from lagwise.config.schema import KINDS, MAX_TEXT_BYTES, Config, Kind
from lagwise.errors import UsageError
from lagwise.files.reading import EventFiles, Events
from lagwise.files.rejected import Rejected
from lagwise.join import rejects
from lagwise.local import MILLISECONDS, LocalPipeline
from lagwise.rows import Array
from lagwise.wire.batch import Invalid
from lagwise.wire.outgoing import EventEncoder

BATCH_EVENTS = 1 << 16


class Records(NamedTuple):
    kind: Kind
    ts: Array
    keys: list[bytes]  # the impression's id, or the user: repeats of an event keep their order
    values: list[bytes]


class Translator:
    """A bad row is sent too, as a note of its file, line and fault that lacks every required
    field but `ts`. So the deployment counts it as invalid, as `lagwise join` does."""

    def __init__(self, files: EventFiles, config: Config, backfill: bool) -> None:
        self._files, self._config = files, config
        self._builder = LocalPipeline(config).builder
        self._encoders = {}
        for kind in (kind for kind in KINDS if files.staged.fields[kind]):
            source = config.source(kind)
            # Beside Avro or Protobuf, a worker also reads msgpack. Other readers would not.
            own = replace(source, format="msgpack") if backfill and source.registry else source
            self._encoders[kind] = EventEncoder(kind, own)
        self.rejected = Rejected()
        self.invalid = dict.fromkeys(KINDS, 0)

    def notes(self) -> Iterator[Records]:
        """For the rows that have no place in time."""
        for rows in self._files.unreadable():
            for kind in self._encoders:
                own = [Invalid(k, reason, origin, 0) for k, reason, origin in rows if k == kind]
                keys = [b"%d" % bad.origin for bad in own]
                yield Records(kind, np.zeros(len(own), np.int64), keys, self._notes(own))

    def batches(self, since_ms: int | None) -> Iterator[list[Records]]:
        for batch in self._files.batches(self._config, BATCH_EVENTS, since_ms):
            yield [self._records(events) for events in batch]

    def _records(self, events: Events) -> Records:
        kind, columns, origins = events
        self._builder.add(kind, columns, origins, MILLISECONDS, now_ms=None)
        faults = {bad.origin: bad for bad in self._builder.take(0, []).invalid}
        lists = {field: _plain(field, column) for field, column in columns.items()}
        row = defstruct("Row", [(f, Any, None) for f in lists], omit_defaults=True, gc=False)
        encode, values = self._encoders[kind].encode, []
        for origin, event in zip(origins.tolist(), map(row, *lists.values()), strict=True):
            try:
                values.append(b"" if origin in faults else encode(event))
            except UsageError as error:
                faults[origin] = Invalid(kind, str(error), origin, 0)
                values.append(b"")
        if notes := dict(zip(faults, self._notes(list(faults.values())), strict=True)):
            values = list(map(notes.get, origins.tolist(), values))
        named, blank = "id" if kind == "impressions" else "impression_id", [None] * len(values)
        owners = zip(lists.get(named, blank), lists.get("user", blank), strict=True)
        keys = [str(name or user).encode()[:MAX_TEXT_BYTES] for name, user in owners]
        return Records(kind, columns["ts"], keys, values)

    def _notes(self, faults: list[Invalid]) -> list[bytes]:
        listed = [rejects.invalid(self._files.sources, bad) for bad in faults]
        self.rejected.add(listed)
        for bad in faults:
            self.invalid[bad.kind] += 1
        return [
            self._encoders[each.kind].encode(
                {"ts": 0, "bad_row": f"{each.source}, line {each.offset}: {each.reason}"}
            )
            for each in listed
        ]


def _plain(field: str, column: Any) -> list[Any]:
    """Every number was read as a float, but a version must go as an integer."""
    values: list[Any] = column.tolist() if isinstance(column, np.ndarray) else column
    if field != "version":
        return values
    return [int(value) if value is not None and abs(value) < 2**63 else None for value in values]
