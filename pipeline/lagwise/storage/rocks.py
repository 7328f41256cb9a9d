"""A store in RocksDB. Each page of a blob has its own key, so one row costs one small read."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    WriteBatch,
    WriteOptions,
)

from lagwise.errors import CacheError
from lagwise.storage.blobs import HEADER_BYTES, page_size

# Two families of keys: b + blob key holds its header and page count, p + key + number a page.
_BLOB, _PAGE, _OFFSET = b"b", b"p", b"o"
RECLAIM_PAGES, RECLAIM_SHARE = 1000, 1 / 8
# Flushes are asked for, between writes: one that fell in the middle of a write would stall it.
FLUSH_BYTES, WRITE_BUFFER_BYTES = 8 * 2**20, 64 * 2**20
_BLOCK_CACHE = Cache(16 * 2**20)


def _options() -> Options:
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    table = BlockBasedOptions()
    table.set_block_cache(_BLOCK_CACHE)
    table.set_cache_index_and_filter_blocks(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(DBCompressionType.none())
    options.set_write_buffer_size(WRITE_BUFFER_BYTES)
    # Pages go to blob files, which compaction never rewrites: it only drops them once unused.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(512)
    # The tables hold only keys, so levels of the default size would be rewritten whole each time.
    options.set_max_bytes_for_level_base(2**20)
    options.set_target_file_size_base(2**19)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**18)
    options.set_max_manifest_file_size(2**20)
    return options


class RocksStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._deleted_pages = self._unflushed_bytes = 0
        try:
            self._db = Rdict(str(path), _options())
        except Exception:  # rocksdict raises nothing narrower
            shutil.rmtree(path, ignore_errors=True)
            with self._guard():
                self._db = Rdict(str(path), _options())
        # The changelog is the write-ahead log: a crash loses the latest blobs, and the offset too.
        self._unlogged = WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[method-assign, assignment]

    @property
    def offset(self) -> int | None:
        with self._guard():
            saved = self._db.get(_OFFSET)
        return None if saved is None else int(saved)

    def keys(self) -> Iterable[bytes]:
        with self._guard():
            cursor, keys = self._db.iter(), []
            cursor.seek(_BLOB)
            while cursor.valid() and (key := cursor.key()).startswith(_BLOB):
                keys.append(key[1:])
                cursor.next()
            cursor.status()
        return keys

    def get(self, key: bytes) -> bytes | None:
        with self._guard():
            head = self._db.get(_BLOB + key)
        if head is None:
            return None
        pages = self.pages([(key, page) for page in range(int.from_bytes(head[HEADER_BYTES:]))])
        return b"".join((head[:HEADER_BYTES], *pages))

    def pages(self, wanted: Sequence[tuple[bytes, int]]) -> list[bytes]:
        with self._guard():
            found: Any = self._db[[_page_key(key, page) for key, page in wanted]]
        pages: list[bytes] = found
        if not all(pages):
            raise CacheError(f"the cache in {self.path} has lost part of a ledger")
        return pages

    def write(self, changes: Mapping[bytes, bytes | None], offset: int | None = None) -> None:
        with self._guard():
            for key, value in changes.items():
                batch = self._deleting(key) if value is None else _putting(key, value)
                self._unflushed_bytes += batch.size_in_bytes()
                self._db.write(batch, self._unlogged)
            if offset is not None:
                self._db.put(_OFFSET, b"%d" % offset, self._unlogged)
            if self._unflushed_bytes > FLUSH_BYTES:
                self._db.flush(wait=False)
                self._unflushed_bytes = 0
            self._reclaim()

    def close(self) -> None:
        with self._guard():
            self._db.close()

    def _deleting(self, key: bytes) -> WriteBatch:
        batch = WriteBatch(raw_mode=True)
        if (head := self._db.get(_BLOB + key)) is not None:
            pages = int.from_bytes(head[HEADER_BYTES:])
            self._deleted_pages += pages
            batch.delete(_BLOB + key)
            for page in range(pages):
                batch.delete(_page_key(key, page))
        return batch

    def _reclaim(self) -> None:
        """Left to itself, RocksDB frees a blob file only long after its pages were deleted."""
        if self._deleted_pages >= RECLAIM_PAGES:
            keys = self._db.property_int_value("rocksdb.estimate-num-keys") or 0
            if self._deleted_pages >= keys * RECLAIM_SHARE:
                self._db.compact_range(None, None)
                self._deleted_pages = 0

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise CacheError(f"the cache in {self.path} cannot be used: {error}") from error


def _putting(key: bytes, value: bytes) -> WriteBatch:
    batch, size = WriteBatch(raw_mode=True), page_size(value)
    starts = range(HEADER_BYTES, len(value), size)
    batch.put(_BLOB + key, value[:HEADER_BYTES] + len(starts).to_bytes(2))
    for page, start in enumerate(starts):
        batch.put(_page_key(key, page), value[start : start + size])
    return batch


def _page_key(key: bytes, page: int) -> bytes:
    return _PAGE + key + page.to_bytes(2)
