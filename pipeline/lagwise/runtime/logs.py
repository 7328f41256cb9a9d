"""What the runtime needs from a broker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from lagwise.errors import LagwiseError
from lagwise.rows import Array

Record = tuple[bytes | None, bytes | None]  # key and value


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


class Logs(Protocol):
    async def append(self, partition: Partition, records: Sequence[Record]) -> list[int]:
        """Returns the offsets once the broker has every record. After an error, any of them may
        be there: the caller must stop."""

    async def trim(self, partition: Partition, offset: int) -> None:
        """Deletes the records before `offset`, if it can."""


class Fetched(NamedTuple):
    """A stretch of a source partition: committed records only."""

    partition: Partition
    offsets: Array
    values: Sequence[bytes | None]
    next_offset: int
    end_offset: int  # of the partition, at some time after `asked_ms`
    asked_ms: int


class Sources(Protocol):
    async def partitions(self) -> list[Partition]:
        """Those of every source topic."""

    async def fetch(self, wanted: Mapping[Partition, int | None]) -> list[Fetched]:
        """Reads on from each offset, or from the start for None, waiting a moment if there is
        nothing. Those named first are served first; some may be left out of the answer."""

    def prefetch(self, wanted: Mapping[Partition, int | None]) -> None:
        """A hint of what the next `fetch` will want."""

    async def peek(self, partition: Partition, offset: int) -> bytes | None:
        """The value at an offset, if the partition has one there."""


def recreated(partition: Partition, evidence: str) -> LagwiseError:
    return LagwiseError(
        f"{partition} {evidence}: the topic was recreated or truncated. To read it from its start, "
        f"run `lagwise reread {partition.topic}` and start the workers again"
    )
