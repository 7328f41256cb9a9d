import cramjam
import msgspec
import numpy as np
import pytest

from lagwise.errors import StoredStateError
from lagwise.wire import codec

COUNTS = np.zeros((1000, 160))
COUNTS[::7, 3] = 1
ARRAYS = {
    "sparse": COUNTS,
    "strided": COUNTS.T,
    "noise": np.random.default_rng(0).random(5000),
    "records": np.ones(500, [("ts", "i8"), ("x", "f4", (3,))]),
    "small": np.arange(3),
    "empty": np.zeros((0, 160)),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_an_array_comes_back_the_same_and_read_only(name):
    array = codec.decode(codec.encode(ARRAYS[name], compressed=True), object, compressed=True)
    np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
    assert not array.flags.writeable


def test_zeros_take_little_room():
    assert len(codec.encode(COUNTS, compressed=True)) < COUNTS.nbytes / 100


def test_only_a_reader_that_asks_for_it_expands_anything():
    with pytest.raises(StoredStateError, match="unknown extension type 2"):
        codec.decode(codec.encode(COUNTS, compressed=True), object)


def test_an_array_past_the_limit_is_stored_as_it_is(monkeypatch):
    monkeypatch.setattr(codec, "COMPRESSED_BYTES", range(2**10, COUNTS.nbytes))
    assert codec.encode(COUNTS, compressed=True) == codec.encode(COUNTS)


@pytest.mark.parametrize(
    ("shape", "cut"),
    [([2**28], 0), ([2**62, 8], 0), ([-5000], 0), ([4999], 0), ([5001], 0), ([5000], 3)],
)
def test_a_block_that_does_not_fill_its_shape_is_damaged(shape, cut):
    header = msgspec.msgpack.encode(("|u1", shape))
    block = bytes(cramjam.lz4.compress_block(bytes(5000)))
    array = msgspec.msgpack.Ext(2, len(header).to_bytes(2) + header + block[: len(block) - cut])
    with pytest.raises(StoredStateError, match="damaged"):
        codec.decode(codec.encode(array), object, compressed=True)
