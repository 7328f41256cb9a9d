"""Blobs: the immutable values that a checkpoint is made of.

A key is the log offset that created the blob (8 bytes, big-endian), a letter for its role, and the
XXH3-64 of the value. Two writers of one shard therefore never disagree about a key. A value is
the format version, a page size (4 bytes, big-endian), then the data; stores serve it by the page.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Protocol

from xxhash import xxh3_64_digest

from lagwise.errors import StoredStateError
from lagwise.wire import codec

KEY_BYTES = 17
HEADER_BYTES = 5


class Role(bytes, Enum):
    SEGMENT = b"r"
    STATE = b"s"
    MANIFEST = b"m"


class Store(Protocol):
    """One log's local copy of its changelog."""

    @property
    def offset(self) -> int | None:
        """The last offset up to which it has every record."""

    def keys(self) -> Iterable[bytes]: ...

    def get(self, key: bytes) -> bytes | None: ...

    def pages(self, wanted: Sequence[tuple[bytes, int]]) -> list[bytes]:
        """Pages by blob key and page number."""

    def write(self, changes: Mapping[bytes, bytes | None], offset: int | None = None) -> None:
        """In order: a crash may lose the last of them. None deletes; `offset` says how far the
        changelog is copied once all are written."""


def make_blob(
    offset: int, role: Role, data: bytes | memoryview, page_bytes: int
) -> tuple[bytes, bytes]:
    value = b"".join((bytes([codec.FORMAT]), page_bytes.to_bytes(4), data))
    return offset.to_bytes(8) + role + xxh3_64_digest(value), value


def created_at(key: bytes) -> int:
    return int.from_bytes(key[:8])


def has_role(key: bytes, role: Role) -> bool:
    return key[8:9] == role


def page_size(value: bytes) -> int:
    return int.from_bytes(value[1:HEADER_BYTES])


def read_blobs(store: Store, keys: Iterable[bytes]) -> bytes:
    """The data of these blobs, checked and joined."""
    pieces = []
    for key in keys:
        value = store.get(key)
        if value is None or xxh3_64_digest(value) != key[9:]:
            raise StoredStateError(f"checkpoint record {key.hex()} is missing or damaged")
        codec.check_format(value)
        pieces.append(memoryview(value)[HEADER_BYTES:])
    return b"".join(pieces)
