"""Turns what was fetched from users' topics into one batch."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from lagwise.config.schema import KINDS, Config, Kind
from lagwise.plan import Plan
from lagwise.rows import Array
from lagwise.runtime.logs import Fetched
from lagwise.wire.batch import OFFSET_BITS
from lagwise.wire.events import EventDecoder
from lagwise.wire.validation import BatchBuilder
from lagwise.wire.values import Values

# As Python objects, this many events stay in the CPU's cache until they are columns; read in place,
# twice as many. Each experiment in a chunk is checked apart, so with several the chunks are longer.
CHUNK_EVENTS = 2048
MAX_CHUNK_EVENTS = 16 * CHUNK_EVENTS
# Decoded, a record can take ninety times its bytes, so a chunk of larger ones is halved.
MEAN_EVENT_BYTES = 512
EXCERPT_BYTES = 4096


class Router:
    def __init__(self, config: Config, plan: Plan) -> None:
        self.config = config
        self.builder = BatchBuilder(plan)
        logged = sorted({name for p in self.builder.policies.values() for name in p.logged})
        self._decoders = {
            kind: EventDecoder(kind, config.source(kind), logged if kind == "impressions" else ())
            for kind in KINDS
        }
        scale = max(len(plan.experiments) // 4, 1) * (1 + self._decoders["impressions"].in_place)
        self._chunk = min(CHUNK_EVENTS * scale, MAX_CHUNK_EVENTS)

    def add(
        self, fetched: Sequence[Fetched], now_ms: int, first_code: int = 0
    ) -> list[tuple[Kind, Array, Array]]:
        """Gives the builder every record; the pieces' sources have codes from `first_code` on.
        Returns the origins and times of the valid events."""
        seen = []
        coded = enumerate(fetched, first_code)
        for (topic, _), group in groupby(coded, key=lambda pair: self._company(pair[1])):
            if not (pieces := [(code, piece) for code, piece in group if piece.values]):
                continue
            values = Values.joined([Values.of(piece.values) for _, piece in pieces])
            origins = np.concatenate(
                [piece.offsets | code << OFFSET_BITS for code, piece in pieces]
            )
            size = math.ceil(len(values) / math.ceil(len(values) / self._chunk))
            for start in range(0, len(values), size):
                chunk = slice(start, start + size)
                seen += self._add(topic, values[chunk], origins[chunk], now_ms)
        return seen

    def _company(self, piece: Fetched) -> tuple[str, int | None]:
        """A topic's small pieces are decoded together. A large one is not worth the copy."""
        topic, number = piece.partition
        return topic, number if len(piece.values) >= self._chunk else None

    def _add(
        self, topic: str, values: Values, origins: Array, now_ms: int
    ) -> list[tuple[Kind, Array, Array]]:
        half = len(values) // 2
        if half and values.sizes.sum() > self._chunk * MEAN_EVENT_BYTES:
            first = self._add(topic, values[:half], origins[:half], now_ms)
            return first + self._add(topic, values[half:], origins[half:], now_ms)
        seen = []
        refused: dict[int, tuple[Kind, str]] = {}
        taken = np.zeros(len(values), bool)
        for kind in (kind for kind in KINDS if topic in self.config.topics(kind)):
            columns, places, failures = self._decoders[kind].decode(values)
            taken[places] = True
            refused = {place: (kind, reason) for place, reason in failures.items()} | refused

            def excerpt(row: int, places: Array = places) -> bytes:
                return _excerpt(values[places[row]])

            source = self.config.source(kind)
            seen.append(
                (kind, *self.builder.add(kind, columns, origins[places], source, now_ms, excerpt))
            )
        # In a topic of several kinds, a record that none can read is still only one record.
        for place, (kind, reason) in sorted(refused.items()):
            if not taken[place]:
                self.builder.refuse(kind, reason, int(origins[place]), _excerpt(values[place]))
        return seen


def _excerpt(value: bytes | None) -> bytes:
    return (value or b"")[:EXCERPT_BYTES]
