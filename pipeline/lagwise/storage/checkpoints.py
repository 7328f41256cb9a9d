"""The order in which a checkpoint is written, and how one is found again.

1. Blobs: new ledger segments, and the rest of the state in parts.
2. Once the broker has them all, a manifest that lists the parts. The highest manifest is the state.
3. Once the broker has that, tombstones for what this manifest no longer needs. Only keys created
   before it: any other may be part of another writer's checkpoint on its way.
4. Last, the local store, in the same order. It therefore never holds what the changelog lacks.

A crash between any two steps leaves the previous checkpoint whole, and at worst some orphans,
which the next writer sweeps up in step 3.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from lagwise.storage.blobs import Role, Store, created_at, has_role, make_blob, read_blobs
from lagwise.wire import codec
from lagwise.wire.parts import MAX_RECORD_BYTES


class Saved(NamedTuple):
    state: bytes
    new_blobs: Mapping[bytes, bytes]
    needed: set[bytes]  # the keys of every blob that the state refers to


class Changelog(Protocol):
    async def append(self, changes: Mapping[bytes, bytes | None]) -> list[int]:
        """Returns the records' offsets once the broker has all of them, or raises."""


class Checkpoints:
    def __init__(self, store: Store, changelog: Changelog) -> None:
        self._store, self._changelog = store, changelog
        self._copied_to = -1 if store.offset is None else store.offset
        self._keys = set(store.keys())

    def latest(self) -> tuple[int, bytes] | None:
        """The log offset to go on from, and the state there."""
        manifest = max((key for key in self._keys if has_role(key, Role.MANIFEST)), default=None)
        if manifest is None:
            return None
        parts: list[bytes] = codec.decode(read_blobs(self._store, [manifest]), list[bytes])
        return created_at(manifest), read_blobs(self._store, parts)

    async def write(self, offset: int, saved: Saved) -> None:
        """Saves the state that holds before the record at `offset`."""
        state, size = memoryview(saved.state), MAX_RECORD_BYTES
        parts = [
            make_blob(offset, Role.STATE, state[start : start + size], size)
            for start in range(0, len(state), size)
        ]
        blobs = {**saved.new_blobs, **dict(parts)}
        listing = codec.encode([key for key, _ in parts])
        manifest = dict([make_blob(offset, Role.MANIFEST, listing, size)])
        needed = saved.needed | blobs.keys() | manifest.keys()
        unneeded = dict.fromkeys(sorted(k for k in self._keys - needed if created_at(k) < offset))

        offsets = await self._changelog.append(blobs)
        offsets += await self._changelog.append(manifest)
        offsets += await self._changelog.append(unneeded)
        # Past a gap lie another writer's records, which the next recovery must still fetch.
        for written in offsets:
            if written == self._copied_to + 1:
                self._copied_to = written
        copied_to = None if self._copied_to < 0 else self._copied_to
        self._store.write({**blobs, **manifest, **unneeded}, copied_to)
        self._keys = (self._keys | needed) - unneeded.keys()
