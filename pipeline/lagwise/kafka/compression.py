"""Decompresses a record batch, up to a limit: a few kilobytes can stand for a gigabyte."""

from functools import cache

import cramjam
import numpy as np
from aiokafka.codec import snappy_decode

from lagwise.errors import LagwiseError
from lagwise.rows import Array

MAX_BATCH_BYTES = 32 * 2**20
# By the number in a batch's attributes.
_SNAPPY, _OTHERS = 2, {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}


def decompressed(compression: int, body: bytes | memoryview, offset: int) -> bytes | memoryview:
    if not compression:
        return body
    if compression == _SNAPPY:  # it cannot expand much over twenty times
        return bytes(snappy_decode(bytes(body)))
    try:
        return _scratch()[: _OTHERS[compression].decompress_into(body, _scratch())].tobytes()
    except cramjam.DecompressionError:
        raise LagwiseError(
            f"the record batch at offset {offset} is damaged, or expands past "
            f"{MAX_BATCH_BYTES >> 20} MiB. Have its producer send smaller batches; to go on "
            "without it, delete the records up to it and run `lagwise reread TOPIC --lost`"
        ) from None


@cache
def _scratch() -> Array:
    return np.empty(MAX_BATCH_BYTES, np.uint8)
