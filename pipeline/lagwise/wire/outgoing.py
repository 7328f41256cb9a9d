"""Events written as a source describes them, so that `events.py` reads them back unchanged."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from lagwise.config.schema import Kind, Source
from lagwise.durations import EPOCH, instant_ms
from lagwise.errors import UsageError
from lagwise.wire.events import MAX_EVENT_BYTES
from lagwise.wire.mapping import FEATURE, FIELDS, choices, field_paths, split_path
from lagwise.wire.scalars import NS_PER_UNIT

# By lagwise's own field names, with `ts` in milliseconds.
Event = Mapping[str, Any] | msgspec.Struct
_split = lru_cache(maxsize=1024)(split_path)
_LIBRARIES = {"msgpack": msgspec.msgpack, "json": msgspec.json}


class EventEncoder:
    """
    >>> source = Source(format="json", time_unit="s", where={"is": "view"}, fields={"id": "r.id"})
    >>> EventEncoder("impressions", source).encode({"id": "i", "ts": 1500})
    b'{"is":"view","ts":1.5,"r":{"id":"i"}}'
    """

    def __init__(self, kind: Kind, source: Source) -> None:
        if source.decoder or source.format not in _LIBRARIES:
            raise UsageError(
                f"lagwise can read {kind} in {source.decoder or source.format}, but writes only "
                f"msgpack and json: give the sender a config whose [{kind}] has one of those"
            )
        self._kind, self._source = kind, source
        self._write: Callable[[Any], bytes] = (
            _LIBRARIES[source.format].Encoder(enc_hook=_plain).encode
        )
        self._allowed = {path: choices(wanted) for path, wanted in source.where.items()}
        # The source has no place for these: they are mapped to "", or their names hold others.
        self.unread = FIELDS[kind].keys() - field_paths(kind, source, FIELDS[kind]).keys()
        self._reshapes = bool(
            source.fields or source.where or source.time_format or source.time_unit != "ms"
        )

    def encode(self, event: Event) -> bytes:
        try:
            record = self._write(self._reshape(event) if self._reshapes else event)
        except (TypeError, OverflowError, UnicodeError, RecursionError) as error:
            raise UsageError(f"this event cannot be written: {error}") from None
        if len(record) > MAX_EVENT_BYTES:
            raise UsageError(
                f"this event takes {len(record)} bytes, and the limit is {MAX_EVENT_BYTES}: "
                "send shorter values"
            )
        return record

    def _reshape(self, event: Event) -> dict[str, Any]:
        if isinstance(event, msgspec.Struct):
            event = msgspec.structs.asdict(event)
        values = {
            name: value
            for name, value in event.items()
            if value is not None and name not in self.unread
        }
        values["ts"] = self._time(values["ts"])
        paths = self._source.fields
        if isinstance(context := values.get("context"), Mapping):
            apart = {name for name in context if FEATURE + name in paths}
            values |= {FEATURE + name: context[name] for name in apart}
            values["context"] = {name: v for name, v in context.items() if name not in apart}
        flat = {path: allowed[0] for path, allowed in self._allowed.items()}
        flat |= {name: value for name, value in values.items() if name not in paths}
        flat |= {paths[name]: value for name, value in values.items() if paths.get(name)}
        for path, allowed in self._allowed.items():
            if flat[path] not in allowed:
                raise UsageError(
                    f"`where` in [{self._kind}] would leave this event out: "
                    f"add {flat[path]!r} to the values of {path}"
                )
        return _nested(flat)

    def _time(self, ts_ms: int) -> int | float | str:
        """A time that `time_format` would round goes as a number, which is always read too."""
        if spelling := self._source.time_format:
            text = (EPOCH + timedelta(milliseconds=ts_ms)).strftime(spelling)
            if instant_ms(datetime.strptime(text, spelling)) == ts_ms:
                return text
        whole, rest = divmod(ts_ms * 10**6, unit_ns := NS_PER_UNIT[self._source.time_unit])
        return ts_ms * 10**6 / unit_ns if rest else whole


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, key = _split(path)
        inner = record
        for parent in parents:
            # Copied, as it may be one of the event's own values.
            below = inner.get(parent)
            inner[parent] = dict(below) if isinstance(below, dict) else {}
            inner = inner[parent]
        known = inner.get(key)
        inner[key] = known | value if isinstance(known, dict) and isinstance(value, dict) else value
    return record


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not a number, text, list or map")
