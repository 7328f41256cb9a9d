"""Record batches to produce. aiokafka's own builder works out the checksum in software, which on
batches of events costs as much as decoding them."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache

import google_crc32c
import numpy as np
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.util import encode_varint

from lagwise.runtime.logs import Record
from lagwise.wire.parts import MAX_RECORD_BYTES

# Kafka's "Record Batch", format 2. Up to the checksum: base offset, length, leader epoch, format.
_OPENING = struct.Struct(">qiibI")
# Attributes, last offset, first and last time, producer id and epoch, sequence, count.
_CHECKED = struct.Struct(">hiqqqhii")
_UNCOUNTED_BYTES = 12  # the length leaves out itself and the base offset


class Packed(BatchBuilder):  # type: ignore[misc]
    """A full batch, in the form that `AIOKafkaProducer.send_batch` takes."""

    def __init__(self, pieces: list[bytes], count: int, stamp_ms: int) -> None:
        self._batch = bytearray().join([bytes(_OPENING.size + _CHECKED.size), *pieces])
        self._relative_offset, self._closed = count, True
        self._stamp_ms, self._producer = stamp_ms, (-1, -1, 0)

    def _set_producer_state(self, producer_id: int, epoch: int, sequence: int) -> None:
        self._producer = producer_id, epoch, sequence

    def _build(self) -> bytearray:
        count, times = self.record_count(), (self._stamp_ms, self._stamp_ms)
        _CHECKED.pack_into(self._batch, _OPENING.size, 0, count - 1, *times, *self._producer, count)
        checksum = google_crc32c.value(np.frombuffer(self._batch, np.uint8, offset=_OPENING.size))
        _OPENING.pack_into(self._batch, 0, 0, self.size() - _UNCOUNTED_BYTES, -1, 2, checksum)
        return self._batch

    def size(self) -> int:
        return len(self._batch)


def pack(records: Sequence[Record], stamp_ms: int) -> Iterator[Packed]:
    """In batches that fit Kafka's default limit, as sent one by one each would cost a future."""
    pieces: list[bytes] = []
    count = size = 0
    for key, value in records:
        key_length, key = _varint(-1 if key is None else len(key)), key or b""
        value_length, value = _varint(-1 if value is None else len(value)), value or b""
        if count and size + len(value) > MAX_RECORD_BYTES:
            yield Packed(pieces, count, stamp_ms)
            pieces, count, size = [], 0, 0
        # No attributes, the batch's time, its offset; and after the value, no headers.
        head = b"\0\0%b%b%b%b" % (_varint(count), key_length, key, value_length)
        length = len(head) + len(value) + 1
        pieces += _varint(length), head, value, b"\0"
        count, size = count + 1, size + length + 3
    if count:
        yield Packed(pieces, count, stamp_ms)


@lru_cache(maxsize=2**14)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)
