"""The committed records in a fetch, as one list of values and one array of offsets."""

import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from lagwise.errors import LagwiseError
from lagwise.rows import Array

# From Kafka's "Record Batch": base offset, length of the rest, and format; then, in format 2, the
# checksum of all that follows it, and the count of records.
_START = struct.Struct(">qi4xb")
_FORMAT_2 = struct.Struct(">17xI36xi")
_LENGTH_END, _CHECKSUM_END = 12, 21


def committed(
    data: bytes, aborted: list[tuple[int, int]], offset: int
) -> tuple[Array, list[bytes | None], int]:
    """The offsets and values from `offset` on, and the offset after them. `aborted` has the
    producer and first offset of each transaction that was."""
    offsets, next_offset = [np.zeros(0, np.int64)], offset
    values: list[bytes | None] = []
    aborted, aborting = sorted(aborted, key=lambda pair: -pair[1]), set()
    for batch, first, count in _batches(data):
        while aborted and aborted[-1][1] < batch.next_offset:
            aborting.add(aborted.pop()[0])
        if batch.is_control_batch:
            if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif batch.is_transactional and batch.producer_id in aborting:
            pass
        elif first >= offset and first + count == batch.next_offset:
            offsets.append(np.arange(first, batch.next_offset))
            values += [record.value for record in batch]
        else:  # compacted, or partly read before
            records = [record for record in batch if record.offset >= offset]
            offsets.append(np.array([record.offset for record in records], np.int64))
            values += [record.value for record in records]
        next_offset = max(next_offset, batch.next_offset)
    return np.concatenate(offsets), values, next_offset


def _batches(data: bytes) -> Iterator[tuple[Any, int, int]]:
    """Each whole batch, with its first offset and count of records (0 in the older formats)."""
    start = 0
    while start + _START.size <= len(data):
        first, length, form = _START.unpack_from(data, start)
        if (end := start + _LENGTH_END + length) > len(data):
            return  # a fetch may end halfway through one
        if form == 2:
            view = np.frombuffer(data, np.uint8)[start:end]
            batch = DefaultRecordBatch(view.data)
            # aiokafka's own check is done in software, and takes several times as long.
            checksum, count = _FORMAT_2.unpack_from(data, start)
            sound = checksum == google_crc32c.value(view[_CHECKSUM_END:])
        else:
            batch, count = MemoryRecords(data[start:end]).next_batch(), 0
            sound = batch.validate_crc()
        if not sound:
            raise LagwiseError(f"the record batch at offset {first} fails its checksum")
        yield batch, first, count
        start = end
