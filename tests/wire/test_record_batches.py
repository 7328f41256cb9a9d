"""Our reader and writer of Kafka's record batches, each against aiokafka's."""

import random
import struct

import google_crc32c
import pytest
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from lagwise.errors import LagwiseError
from lagwise.kafka.compression import MAX_BATCH_BYTES
from lagwise.kafka.packing import pack
from lagwise.kafka.records import committed

SIZES = [None, 0, 1, 50, 63, 64, 200, 8170, 8192, 70_000]
TRANSACTIONAL, CONTROL = 0x10, 0x20


def some_bytes(rng):
    return None if (size := rng.choice(SIZES)) is None else rng.randbytes(size)


def batch_at(first, records, compression=0):
    builder = DefaultRecordBatchBuilder(2, compression, 0, -1, -1, 0, 10**8)
    for delta, ts, key, value, headers in records:
        builder.append(delta, ts, key, value, headers)
    return first.to_bytes(8) + bytes(builder.build())[8:]


@pytest.mark.parametrize("seed", range(40))
def test_reading_finds_what_aiokafka_finds(seed):
    rng, batches, first = random.Random(seed), [], 2**40
    for _ in range(rng.randrange(1, 5)):
        deltas = sorted(rng.sample(range(20_000), rng.randrange(1, 20)))  # as after compaction
        headers = rng.choice([[], [("trace", b"\x80" * 70), ("none", None)]])
        records = [
            (delta, rng.choice([0, 5, 2**41]), some_bytes(rng), some_bytes(rng), headers)
            for delta in deltas
        ]
        batches.append(batch_at(first, records, compression=rng.randrange(5)))
        first += deltas[-1] + 1
    expected = [(r.offset, r.value) for batch in batches for r in DefaultRecordBatch(batch)]
    expected = expected[rng.randrange(len(expected)) :]
    cut_short = batches[0][: rng.randrange(len(batches[0]))]
    offsets, values, next_offset = committed(
        b"".join(batches) + cut_short, [], expected[0][0], 10**9
    )
    assert list(zip(offsets.tolist(), values, strict=True)) == expected
    assert (values[-1], next_offset) == (expected[-1][1], first)


def altered(batch, flags=0, producer=-1, emptied=False):
    """As a transaction would have written it, or as compaction leaves it with no records."""
    batch = bytearray(batch[:57] + bytes(4) if emptied else batch)
    batch[22] = (0 if emptied else batch[22]) | flags
    struct.pack_into(">q", batch, 43, producer)
    struct.pack_into(">i", batch, 8, len(batch) - 12)
    struct.pack_into(">I", batch, 17, google_crc32c.value(bytes(batch[21:])))
    return bytes(batch)


@pytest.mark.parametrize("seed", range(40))
def test_a_fetch_may_mix_plain_compressed_aborted_and_empty_batches(seed):
    rng, data, first, aborted, expected = random.Random(seed), b"", 0, [], []
    for _ in range(rng.randrange(1, 9)):
        values = [some_bytes(rng) for _ in range(rng.randrange(1, 4))]
        records = [(delta, 0, None, value, []) for delta, value in enumerate(values)]
        batch = batch_at(first, records, compression=rng.choice([0, rng.randrange(5) * (seed % 2)]))
        fate = rng.choice(["plain", "emptied", "committed", "aborted"])
        if fate in ("plain", "committed"):
            expected += enumerate(values, first)
        elif fate == "aborted":
            aborted.append((7, first))
        first += len(values)
        if fate in ("plain", "emptied"):
            data += altered(batch, emptied=fate == "emptied")
        else:
            marker = batch_at(first, [(0, 0, (fate == "committed").to_bytes(4), bytes(6), [])])
            data += altered(batch, TRANSACTIONAL, 7) + altered(marker, TRANSACTIONAL | CONTROL, 7)
            first += 1
    offsets, values, next_offset = committed(data, aborted, 0, 10**9)
    assert (list(zip(offsets.tolist(), values, strict=True)), next_offset) == (expected, first)


def test_damaged_and_ancient_batches_are_named():
    batch = batch_at(7, [(0, 0, None, b"value", [])])
    with pytest.raises(LagwiseError, match="offset 7 fails its checksum"):
        committed(batch[:-2] + b"E\0", [], 0, 1)
    with pytest.raises(LagwiseError, match=r"before Kafka 0\.11"):
        committed(batch[:16] + b"\1" + batch[17:], [], 0, 1)


def test_reading_stops_when_the_room_is_full():
    data = b"".join(batch_at(n, [(0, 0, None, bytes(1000), [])], compression=4) for n in range(9))
    offsets, _, next_offset = committed(data, [], 0, room_bytes=2500)
    assert (offsets.tolist(), next_offset) == ([0, 1, 2], 3)


@pytest.mark.parametrize("compression", [1, 3, 4])
def test_a_batch_that_expands_past_the_limit_is_refused(compression):
    batch = batch_at(7, [(0, 0, None, bytes(MAX_BATCH_BYTES), [])], compression)
    with pytest.raises(LagwiseError, match=r"offset 7 .* 32 MiB"):
        committed(batch, [], 0, 1)


@pytest.mark.parametrize("seed", range(5))
def test_aiokafka_reads_what_we_pack(seed):
    rng = random.Random(seed)
    records, found = [(some_bytes(rng), some_bytes(rng)) for _ in range(300)], []
    for packed in pack(records, stamp_ms=1234):
        packed._set_producer_state(9, 2, len(found))
        batch = DefaultRecordBatch(raw := packed._build())
        assert batch.validate_crc()
        assert len(raw) == packed.size() < 10**6
        assert (batch.producer_id, batch.base_sequence) == (9, len(found))
        read = list(batch)
        assert [(r.offset, r.timestamp) for r in read] == [(n, 1234) for n in range(len(read))]
        found += [(record.key, record.value) for record in read]
    assert found == records
