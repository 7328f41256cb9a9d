"""The row log at its real sizes, on RocksDB."""

import numpy as np
import pytest

from lagwise.errors import StoredStateError
from lagwise.rows import records
from lagwise.storage import index
from lagwise.storage.blobs import Role, make_blob
from lagwise.storage.index import HashIndex
from lagwise.storage.memory import MemoryStore
from lagwise.storage.rocks import RocksStore
from lagwise.storage.rowlog import SEGMENT_ROWS, RowLog, SavedLog, evict_oldest
from lagwise.wire import codec
from lagwise.wire.parts import MAX_RECORD_BYTES


def rows_from(rng, first, count, id_bytes=8, features=2):
    numbers = np.arange(first, first + count)
    return records(
        key=rng.integers(2**64, size=count, dtype=np.uint64),
        ts=numbers,
        due=numbers + 10,
        id=np.strings.zfill(numbers.astype("S8"), id_bytes),
        x=rng.random((count, features), np.float32),
    )


def reopened(log, store):
    saved, blobs = log.save()
    assert all(len(blob) <= MAX_RECORD_BYTES + 5 for blob in blobs.values())
    store.write(blobs)
    ids = HashIndex("key")
    other = RowLog(store, [ids])
    other.load(codec.decode(codec.encode(saved), SavedLog))
    return other, ids


@pytest.mark.parametrize("features", [0, 120], ids=["narrow", "several blobs a segment"])
def test_rows_come_back_from_memory_and_from_disk(tmp_path, monkeypatch, features):
    monkeypatch.setattr(index, "ROW_BITS", 13)
    monkeypatch.setattr(index, "ROW_MASK", np.uint64(2**13 - 1))
    rng, store = np.random.default_rng(0), RocksStore(tmp_path)
    log, written = RowLog(store, []), []
    for step, id_bytes in enumerate([8, 200, 8, 8, 30, 8, 8]):
        written.append(rows_from(rng, log.size, 3001, id_bytes, features))
        log.append(written[-1], offset=step)
        store.write(log.save()[1])
        log.stored()
        evict_oldest([log], log.cached_bytes // 10)
    everything = np.concatenate(written)
    restored, ids = reopened(log, store)
    numbers = rng.integers(len(everything), size=2000)
    for each in (log, restored):
        np.testing.assert_array_equal(each.take(numbers), everything[numbers])
    which, found = ids.find(everything["key"][numbers])
    np.testing.assert_array_equal(found[which.argsort()], numbers)


def test_one_far_future_row_keeps_only_its_own_segment(tmp_path):
    rng, store, ids = np.random.default_rng(0), RocksStore(tmp_path), HashIndex("key")
    log, rows = RowLog(store, [ids]), rows_from(rng, 0, 10 * SEGMENT_ROWS)
    rows["ts"][5] = rows["due"][5] = 10**15
    log.append(rows, offset=0)
    assert sum(len(numbers) for numbers, _ in log.sweep(10**9)) == len(rows) - 1
    assert log.drop_before(10**9)
    restored, _ = reopened(log, store)
    assert len(restored) == len(ids) == SEGMENT_ROWS
    assert [numbers.tolist() for numbers, _ in restored.sweep(10**16)] == [[5]]


def test_a_trickle_piles_up_no_runs():
    rng, ids = np.random.default_rng(0), HashIndex("key")
    for number, row in enumerate(rows_from(rng, 0, 10_000).reshape(-1, 1)):
        ids.add(row, number)
    assert len(ids.runs) <= 4


def test_a_lost_segment_is_noticed(tmp_path):
    store = RocksStore(tmp_path)
    log = RowLog(store, [])
    log.append(rows_from(np.random.default_rng(0), 0, 2 * SEGMENT_ROWS), offset=0)
    store.write(log.save()[1], offset=7)
    store.write({next(log.blob_keys()): None})
    store.close()
    store = RocksStore(tmp_path)
    assert (store.offset, len(store.keys())) == (7, 1)
    with pytest.raises(StoredStateError, match="missing or damaged"):
        reopened(log, store)


def test_a_log_that_expired_whole_before_its_first_checkpoint_opens_again(tmp_path):
    rng, store = np.random.default_rng(0), RocksStore(tmp_path)
    log = RowLog(store, [])
    log.append(rows_from(rng, 0, SEGMENT_ROWS), offset=1)
    list(log.sweep(10**6))
    assert log.drop_before(10**6)
    restored = RowLog(store, [])
    restored.load(codec.decode(codec.encode(log.save()[0]), SavedLog))
    rows = rows_from(rng, SEGMENT_ROWS, 3)
    assert (restored.take(restored.append(rows, offset=2)) == rows).all()


def test_deleted_blobs_leave_the_disk(tmp_path):
    store, rng, held = RocksStore(tmp_path), np.random.default_rng(0), []
    for offset in range(100):
        held.append(make_blob(offset, Role.SEGMENT, rng.bytes(400_000), 2000))
        store.write(dict(held[-1:]) | {key: None for key, _ in held[:-3]})
        del held[:-3]
    assert sum(path.stat().st_size for path in tmp_path.glob("*.blob")) < 12 * 400_000
    assert all(store.get(key) == value for key, value in held)


def test_a_long_id_does_not_swell_the_cache():
    store = MemoryStore()
    log, rows = RowLog(store, []), rows_from(np.random.default_rng(0), 0, 10 * SEGMENT_ROWS)
    log.append(rows, offset=0)
    store.write(log.save()[1])
    log.stored()
    before = log.cached_bytes
    wide = [(name, "S250" if name == "id" else rows.dtype[name]) for name in rows.dtype.names]
    log.append(rows[:1].astype(wide), offset=1)
    assert log.cached_bytes < 2 * before
    assert (log.take(np.arange(len(rows)))["id"] == rows["id"]).all()
