"""Messages of any size, as records that fit Kafka's default limit."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from lagwise.errors import StoredStateError
from lagwise.wire import codec

MAX_RECORD_BYTES = 900_000
ABANDONED_AFTER_RECORDS = 1000


class Part(Struct, frozen=True, array_like=True):
    digest: int  # XXH3-64 of the whole message
    index: int
    count: int
    data: memoryview


def split(message: bytes) -> list[bytes]:
    digest, starts = xxh3_64_intdigest(message), range(0, len(message), MAX_RECORD_BYTES)
    view = memoryview(message)
    return [
        codec.encode(Part(digest, index, len(starts), view[start : start + MAX_RECORD_BYTES]))
        for index, start in enumerate(starts)
    ]


def arrived_whole(offsets: Sequence[int]) -> bool:
    """Whether parts at these offsets are close enough for an `Assembler` to wait for them."""
    return all(later - earlier <= ABANDONED_AFTER_RECORDS for earlier, later in pairwise(offsets))


class Assembler(Struct):
    """Puts messages together again, though several senders interleave theirs or die halfway."""

    records: int = 0
    # By digest: the count of records at its latest part, and its parts so far.
    unfinished: dict[int, tuple[int, dict[int, memoryview]]] = {}

    def add(self, record: bytes) -> bytes | None:
        """The message that this record completes, if any."""
        part: Part = codec.decode(record, Part)
        self.records += 1
        _, pieces = self.unfinished.pop(part.digest, (0, {}))
        pieces[part.index] = part.data
        for digest, (touched, _) in list(self.unfinished.items()):
            if touched < self.records - ABANDONED_AFTER_RECORDS:
                del self.unfinished[digest]
        if len(pieces) < part.count:
            self.unfinished[part.digest] = self.records, pieces
            return None
        message = b"".join(pieces[index] for index in sorted(pieces))
        if xxh3_64_intdigest(message) != part.digest:
            raise StoredStateError("an internal record is damaged: its checksum does not match")
        return message
