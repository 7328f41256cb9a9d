"""Records in formats other than msgpack and JSON. Each becomes a map, and is then read like one."""

import os
from collections.abc import Callable
from decimal import Decimal
from pkgutil import resolve_name
from typing import Any

import msgspec

from lagwise.config.schema import Source
from lagwise.errors import LagwiseError, UsageError

MSGPACK_MAPS = {*range(0x80, 0x90), 0xDE}

# fastavro reads this at import. By default, four bytes may stand for ten million records.
os.environ.setdefault("FASTAVRO_MAX_ZERO_BYTE_ITEMS", "100000")


def transcoder(source: Source) -> Callable[[bytes], bytes]:
    """From a record to msgpack. It raises `ValueError` for a bad record, and `LagwiseError` when
    the fault is not the record's, so that the worker stops and loses nothing."""
    read = _own(source.decoder) if source.decoder else _registered(source)
    encode = msgspec.msgpack.Encoder(decimal_format="number").encode

    def transcode(record: bytes) -> bytes:
        if source.registry and record and record[0] in MSGPACK_MAPS:
            return record  # history, from `lagwise replay --backfill`
        try:
            return encode(msgspec.to_builtins(read(bytes(record)), builtin_types=(Decimal,)))
        except (LagwiseError, MemoryError):
            raise
        except (OSError, ImportError) as error:
            raise LagwiseError(
                f"the decoder failed ({type(error).__name__}: {error}). Nothing is lost: "
                "start again once that is put right"
            ) from error
        except Exception as error:  # decoders raise all sorts for a bad record
            raise ValueError(f"{type(error).__name__}: {error!s:.200}") from None

    return transcode


def _own(name: str) -> Callable[[bytes], Any]:
    try:
        read: Callable[[bytes], Any] = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"cannot load the decoder {name!r} ({error}): write it as module:function, "
            "and install the module or add its folder to PYTHONPATH"
        ) from None
    if not callable(read):
        raise UsageError(f"the decoder {name!r} must be a function from bytes to a dict")
    return read


def _registered(source: Source) -> Callable[[bytes], Any]:
    try:
        from lagwise.formats.registry import Registry

        if source.format == "avro":
            from lagwise.formats.avro import avro_reader

            return Registry(source, avro_reader).read
        from lagwise.formats.protobuf import protobuf_reader

        return Registry(source, protobuf_reader).read
    except ImportError:
        raise UsageError(
            f'format = "{source.format}" needs more packages: in the source folder, '
            'pip install ".[registry]"'
        ) from None
