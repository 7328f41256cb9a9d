"""The format of everything that lagwise stores or sends to itself.

One byte gives the format version and msgpack follows. An array is extension type 1: the length
of a header (two bytes, big-endian), the header (msgpack: numpy type and shape), then its bytes.
"""

from functools import cache, lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from lagwise.errors import StoredStateError
from lagwise.rows import Array

FORMAT = 1
_ARRAY = 1


def encode(value: object) -> bytes:
    buffer = bytearray([FORMAT])
    _encoder.encode_into(value, buffer, 1)
    return bytes(buffer)


def decode(raw: bytes, expected: Any) -> Any:
    """Arrays come back as read-only views of `raw`."""
    check_format(raw)
    try:
        return _decoder(expected).decode(memoryview(raw)[1:])
    except (ValueError, TypeError, RecursionError) as error:
        raise StoredStateError(f"an internal record is damaged: {error}") from error


def check_format(raw: bytes) -> None:
    if raw[:1] != bytes([FORMAT]):
        raise StoredStateError(
            f"an internal record has format {raw[0] if raw else None}, and this release reads "
            f"format {FORMAT}: upgrade lagwise, and let nothing else write to its internal topics"
        )


def _pack(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise NotImplementedError(f"cannot store {type(value)}")
    header = msgspec.msgpack.encode((_describe(value.dtype), value.shape))
    body = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return msgspec.msgpack.Ext(_ARRAY, b"".join((len(header).to_bytes(2), header, body)))


def _unpack(code: int, data: memoryview) -> Array:
    if code != _ARRAY:
        raise ValueError(f"unknown extension type {code}")
    start = 2 + int.from_bytes(data[:2])
    description, shape = _header.decode(data[2:start])
    return np.frombuffer(data[start:], _dtype(bytes(description))).reshape(shape)


@lru_cache(maxsize=1024)
def _dtype(description: bytes) -> np.dtype[Any]:
    return descr_to_dtype(msgspec.msgpack.decode(description))


@cache
def _decoder(expected: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(expected, ext_hook=_unpack, dec_hook=lambda _, value: value)


_describe = lru_cache(maxsize=1024)(dtype_to_descr)
_header = msgspec.msgpack.Decoder(tuple[msgspec.Raw, list[int]])
_encoder = msgspec.msgpack.Encoder(enc_hook=_pack)
