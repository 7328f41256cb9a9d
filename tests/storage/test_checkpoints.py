import asyncio

from lagwise.storage.checkpoints import Checkpoints, Saved
from lagwise.storage.memory import MemoryStore


class Changelog:
    def __init__(self):
        self.appends = []

    async def append(self, changes):
        self.appends.append(dict(changes))
        return []


def replayed(*appends):
    store = MemoryStore()
    for changes in appends:
        store.write(changes)
    return store


def written(store, state):
    changelog = Changelog()
    asyncio.run(Checkpoints(store, changelog).write(7, Saved(state, {}, set())))
    return changelog.appends


def test_a_rival_s_checkpoint_at_the_same_offset_is_left_whole():
    """A restored shard may spell the same state in other bytes, as its text fields are narrower."""
    for old, new in ((b"wide", b"narrow"), (b"narrow", b"wide")):
        parts, manifest, _ = written(MemoryStore(), old)
        # The old owner is paused before its manifest, and wakes after the new one's checkpoint.
        store = replayed(parts, *written(replayed(parts), new), manifest)
        assert Checkpoints(store, Changelog()).latest() in [(7, old), (7, new)]


def test_a_local_write_that_is_cut_short_leaves_one_checkpoint_whole():
    old = written(MemoryStore(), b"old")
    store, writes = replayed(*old), []
    store.write = lambda changes, offset: writes.extend(changes.items())
    asyncio.run(Checkpoints(store, Changelog()).write(9, Saved(b"new", {}, set())))
    cuts = (replayed(*old, dict(writes[:count])) for count in range(len(writes) + 1))
    assert {Checkpoints(cut, Changelog()).latest() for cut in cuts} == {(7, b"old"), (9, b"new")}
