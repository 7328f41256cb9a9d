"""The format of everything that lagwise stores or sends to itself.

One byte gives the format version and msgpack follows. An array is extension type 1: the length
of a header (two bytes, big-endian), the header (msgpack: numpy type and shape), then its bytes.

Shards' reports and checkpoints are mostly zeros, and ask to be `compressed`. Their larger arrays
are extension type 2: the same header, then the bytes as one LZ4 block. Other readers refuse it.
"""

import math
from functools import cache, lru_cache, partial
from typing import Any

import cramjam
import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from lagwise.errors import StoredStateError
from lagwise.rows import Array

FORMAT = 1
_ARRAY, _COMPRESSED_ARRAY = 1, 2
# Smaller arrays gain nothing. Larger ones stay as they are, so that a reader can refuse them.
COMPRESSED_BYTES = range(2**10, 2**28)


def encode(value: object, compressed: bool = False) -> bytes:
    buffer = bytearray([FORMAT])
    _encoder(compressed).encode_into(value, buffer, 1)
    return bytes(buffer)


def decode(raw: bytes, expected: Any, compressed: bool = False) -> Any:
    """Arrays come back read-only: views of `raw`, unless they had to be expanded."""
    check_format(raw)
    try:
        return _decoder(expected, compressed).decode(memoryview(raw)[1:])
    except (ValueError, TypeError, RecursionError, cramjam.DecompressionError) as error:
        raise StoredStateError(f"an internal record is damaged: {error}") from error


def check_format(raw: bytes) -> None:
    if raw[:1] != bytes([FORMAT]):
        raise StoredStateError(
            f"an internal record has format {raw[0] if raw else None}, and this release reads "
            f"format {FORMAT}: upgrade lagwise, and let nothing else write to its internal topics"
        )


def _pack(value: object, compressed: bool = False) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise NotImplementedError(f"cannot store {type(value)}")
    header = msgspec.msgpack.encode((_describe(value.dtype), value.shape))
    code, body = _ARRAY, np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    if compressed and len(body) in COMPRESSED_BYTES:
        code, body = _COMPRESSED_ARRAY, memoryview(cramjam.lz4.compress_block(body))
    return msgspec.msgpack.Ext(code, b"".join((len(header).to_bytes(2), header, body)))


def _unpack(compressed: bool, code: int, data: memoryview) -> Array:
    if code != _ARRAY and not (compressed and code == _COMPRESSED_ARRAY):
        raise ValueError(f"unknown extension type {code}")
    start = 2 + int.from_bytes(data[:2])
    description, shape = _header.decode(data[2:start])
    body, dtype = data[start:], _dtype(bytes(description))
    if code == _COMPRESSED_ARRAY:
        body = _expanded(body, math.prod(shape) * dtype.itemsize)
    return np.frombuffer(body, dtype).reshape(shape)


def _expanded(block: memoryview, size_bytes: int) -> memoryview:
    if size_bytes not in COMPRESSED_BYTES:
        raise ValueError(f"a compressed array cannot have {size_bytes} bytes")
    room = np.empty(size_bytes, np.uint8).data
    return room[: cramjam.lz4.decompress_block_into(block, room)].toreadonly()


@lru_cache(maxsize=1024)
def _dtype(description: bytes) -> np.dtype[Any]:
    return descr_to_dtype(msgspec.msgpack.decode(description))


@cache
def _encoder(compressed: bool) -> msgspec.msgpack.Encoder:
    return msgspec.msgpack.Encoder(enc_hook=partial(_pack, compressed=compressed))


@cache
def _decoder(expected: Any, compressed: bool) -> msgspec.msgpack.Decoder[Any]:
    unpack = partial(_unpack, compressed)
    return msgspec.msgpack.Decoder(expected, ext_hook=unpack, dec_hook=lambda _, value: value)


_describe = lru_cache(maxsize=1024)(dtype_to_descr)
_header = msgspec.msgpack.Decoder(tuple[msgspec.Raw, list[int]])
