"""The values of many records, left where they lie in one buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from lagwise.rows import Array


@dataclass(frozen=True, eq=False)
class Values(Sequence[bytes | None]):
    """A size of -1 is a record with no value, as in Kafka."""

    data: bytes
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, values: Sequence[bytes | None]) -> "Values":
        if isinstance(values, Values):
            return values
        sizes = np.array([-1 if value is None else len(value) for value in values], np.int64)
        taken = sizes.clip(0)
        return cls(b"".join(filter(None, values)), taken.cumsum() - taken, sizes)

    @classmethod
    def joined(cls, pieces: Sequence["Values"]) -> "Values":
        bases = np.cumsum([0, *(len(piece.data) for piece in pieces)])
        return cls(
            b"".join(piece.data for piece in pieces),
            np.concatenate(
                [piece.starts + base for piece, base in zip(pieces, bases, strict=False)]
            ),
            np.concatenate([piece.sizes for piece in pieces]),
        )

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, place: int) -> bytes | None: ...

    @overload
    def __getitem__(self, place: slice) -> "Values": ...

    def __getitem__(self, place: int | slice) -> "bytes | Values | None":
        start, size = self.starts[place], self.sizes[place]
        if isinstance(place, slice):
            return Values(self.data, start, size)
        return None if size < 0 else self.data[start : start + size]

    def __iter__(self) -> Iterator[bytes | None]:
        data, spans = (
            self.data,
            zip(self.starts.tolist(), (self.starts + self.sizes).tolist(), strict=True),
        )
        return iter([data[start:end] if start <= end else None for start, end in spans])
