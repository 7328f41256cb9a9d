"""The committed records in a fetch, found with no Python object for each.

The layouts are those of Kafka's "Message Format". Its varints are zigzag-coded, seven bits to a
byte, lowest first.
"""

import struct
from collections.abc import Iterator
from itertools import accumulate, repeat
from typing import NamedTuple

import google_crc32c
import numpy as np
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import decode_varint_py

from lagwise.errors import LagwiseError
from lagwise.kafka.compression import decompressed
from lagwise.rows import Array, number_column
from lagwise.wire.values import Values

# Base offset, length of the rest, and format; then the checksum of all that follows it, and the
# count of records.
_START = struct.Struct(">qi4xb")
_HEADER = struct.Struct(">17xI36xi")
_LENGTH_END, _CHECKSUM_END = 12, 21
# A record's size with its length, by its first two bytes; 0 if the length takes more than two.
_SIZES = [[1 + first // 2] * 256 for first in range(128)] + [
    [2 + low // 2 + 64 * high for high in range(128)] + [0] * 128 for low in range(128)
]


class _Batch(NamedTuple):
    header: DefaultRecordBatch
    first: int
    size: int  # in records
    start: int  # of its body, in the fetch
    body: bytes | memoryview


def committed(
    data: bytes, aborted: list[tuple[int, int]], offset: int, room_bytes: int
) -> tuple[Array, Values, int]:
    """The offsets and values from `offset` on, and the offset after them. `aborted` has the
    producer and first offset of each transaction that was. It stops once the batches, when
    decompressed, have filled the room."""
    kept, next_offset = [], offset
    aborted, aborting = sorted(aborted, key=lambda pair: -pair[1]), set()
    for batch in _batches(data):
        if room_bytes <= 0:
            break
        header = batch.header
        while aborted and aborted[-1][1] < header.next_offset:
            aborting.add(aborted.pop()[0])
        if header.is_control_batch:
            if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in header):
                aborting.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in aborting):
            body = decompressed(header.compression_type, batch.body, batch.first)
            kept.append(batch._replace(body=body))
            room_bytes -= len(body)
        next_offset = max(next_offset, header.next_offset)
    offsets, values = _records(data, kept)
    unread = slice(offsets.searchsorted(offset), None)
    return offsets[unread], values[unread], next_offset


def _batches(data: bytes) -> Iterator[_Batch]:
    start = 0
    while start + _START.size <= len(data):
        first, length, form = _START.unpack_from(data, start)
        if (end := start + _LENGTH_END + length) > len(data):
            return  # a fetch may end halfway through one
        if form != 2:
            raise LagwiseError(
                f"the records at offset {first} are in a format from before Kafka 0.11: "
                "copy them to a new topic"
            )
        whole = np.frombuffer(data, np.uint8, end - start, start)
        checksum, count = _HEADER.unpack_from(data, start)
        if checksum != google_crc32c.value(whole[_CHECKSUM_END:]):
            raise LagwiseError(f"the record batch at offset {first} fails its checksum")
        header, body = DefaultRecordBatch(whole.data), whole.data[_HEADER.size :]
        yield _Batch(header, first, count, start + _HEADER.size, body)
        start = end


def _records(data: bytes, batches: list[_Batch]) -> tuple[Array, Values]:
    counts = [batch.size for batch in batches]
    if not any(counts):
        return np.zeros(0, np.int64), Values.of([])
    body_starts = [batch.start for batch in batches]
    if any(batch.header.compression_type for batch in batches):
        data = b"".join(batch.body for batch in batches)
        body_starts = [0, *accumulate(len(batch.body) for batch in batches[:-1])]
    # Only the lengths must be read one after another.
    starts, sizes = [], _SIZES
    for body_start, count in zip(body_starts, counts, strict=True):
        at = body_start
        for _ in repeat(None, count):
            starts.append(at)
            at += sizes[data[at]][data[at + 1]] or _long_size(data, at)
    cursor = _Cursor(data, number_column(starts, "q").copy())
    cursor.skip()  # the length
    cursor.at += 1  # attributes
    cursor.skip()  # the time
    offsets = cursor.read() + np.repeat([batch.first for batch in batches], counts)
    key_sizes = cursor.read()
    cursor.at += key_sizes.clip(0)
    value_sizes = cursor.read()
    return offsets, Values(data, cursor.at, value_sizes)


def _long_size(data: bytes, start: int) -> int:
    length, taken = decode_varint_py(bytearray(data[start : start + 5]))
    return int(length + taken)


class _Cursor:
    """Reads the next varint of every record at once."""

    def __init__(self, data: bytes, starts: Array) -> None:
        self._bytes, self.at = np.frombuffer(data, np.uint8), starts

    def skip(self) -> None:
        while (more := self._bytes.take(self.at) > 127).any():
            self.at += more
        self.at += 1

    def read(self) -> Array:
        byte, shift = self._bytes.take(self.at), 0
        zigzag = (byte & 127).astype(np.int64)
        while (more := byte > 127).any():
            self.at += more
            byte, shift = self._bytes.take(self.at), shift + 7
            zigzag |= ((byte & 127) * more).astype(np.int64) << shift
        self.at += 1
        return zigzag >> 1 ^ -(zigzag & 1)
