"""Events as numpy records: the one shape they have in batches, in the ledger and on disk."""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

MICROS = 1_000_000  # money is counted in integer millionths
NO_ARM = 0xFFFF  # pads a slate that is shorter than `slate_size`
OTHER_ARMS = "(other)"  # stands for logged arms beyond the limit
NEVER_MS = 2**62
# The identity of a retract is that of its conversion with this bit flipped.
RETRACTION = np.uint64(2**63)


class Bucket(IntEnum):
    LEARNING = 0
    DEPLOYMENT = 1
    RANDOM = 2


class Feedback(IntEnum):
    CONVERT = 0
    ABANDON = 1
    RETRACT = 2
    PAYOUT = 3


def records(**columns: Array) -> Array:
    """Zips columns into packed records. A 2-D column becomes a field of vectors."""
    fields = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    rows = np.empty(len(next(iter(columns.values()))), fields)
    for name, column in columns.items():
        rows[name] = column
    return rows


def opaque(rows: Array) -> Array:
    """The records as plain bytes, which numpy copies whole and not field by field."""
    return rows.view(f"V{rows.itemsize}")


def copied(rows: Array) -> Array:
    """`rows.copy()`, several times faster for records."""
    return opaque(rows).copy().view(rows.dtype)


def select(rows: Array, mask: Array) -> Array:
    """`rows[mask]`, several times faster for records; `rows` itself if the mask keeps all."""
    return rows if mask.all() else rows.take(mask.nonzero()[0], axis=0)


def concatenate(pieces: Sequence[Array]) -> Array:
    """Joins records whose text fields may differ in width."""
    if len(pieces) == 1:
        return pieces[0]
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    return np.concatenate([opaque(piece.astype(dtype, copy=False)) for piece in pieces]).view(dtype)


def narrowed(rows: Array) -> Array:
    """Cuts each field of varying width to what its values need, so that one long id costs only
    its neighbours, and the same rows are always stored alike."""
    fields = []
    for name in rows.dtype.names or ():
        dtype = rows.dtype[name]
        if dtype.kind == "S":
            dtype = np.dtype(f"S{np.strings.str_len(rows[name]).max(initial=1)}")
        elif name == "version":
            dtype = integer_type(rows[name])
        fields.append((name, dtype))
    return rows.astype(fields, copy=False)


def integer_type(column: Array) -> np.dtype[Any]:
    return np.dtype(np.int32 if np.abs(column).max(initial=0) < 2**31 else np.int64)


def hashes(values: Sequence[bytes] | Array) -> Array:
    """The stable hash that picks an event's shard and indexes it there, for a whole column.

    Each eight bytes are scrambled by their position and summed. Zeros add nothing, so a text's
    padding does not matter.
    """
    column = np.asarray(values, "S") if isinstance(values, Sequence) else values
    count = -(-column.itemsize // 8)
    padded = np.asarray(column.view(f"S{column.itemsize}"), f"S{8 * count}", order="C")
    words = padded.view("<u8").reshape(len(column), count).T.copy()
    words *= _SALTS[:count, None]
    return _scramble(_scramble(words).sum(axis=0))


def _scramble(words: Array) -> Array:
    """SplitMix64's output function, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> shift
        words *= np.uint64(factor)
    words ^= words >> 31
    return words


_SALTS = _scramble(np.arange(1, 2**13 + 1, dtype=np.uint64)) | 1


def number_column(values: Sequence[Any], code: Literal["d", "q"] = "d") -> Array:
    """Floats or integers. Unlike numpy, it raises `TypeError` for text and nulls, and is quick."""
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)
    except struct.error as error:
        raise TypeError(error) from None


def expand_ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """For every position in every range: which range it is in, and the position."""
    lengths = stops - starts
    which = np.arange(len(starts)).repeat(lengths)
    return which, np.arange(len(which)) + (stops - lengths.cumsum())[which]
