"""Protobuf messages, read by the registry's descriptors, so that no generated code is needed."""

from base64 import b64decode
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass

from lagwise.formats.registry import Reader

# Files that a registry takes for granted, and the packages that have them.
BUILT_IN = {"google/": "google.", "confluent/": "confluent_kafka.schema_registry.confluent."}
AS_IN_JSON = ("google/protobuf/timestamp.proto", "google/protobuf/struct.proto")
# An empty message takes two bytes, and stands for a zero in every one of its fields.
MAX_FIELDS = 100_000


def protobuf_reader(schemas: list[tuple[str, str]]) -> Reader:
    pool = DescriptorPool()
    for name, text in schemas:
        file = FileDescriptorProto.FromString(b64decode(text))
        file.name = name or "event.proto"
        _add(pool, file)
    messages = [
        pool.FindMessageTypeByName(f"{file.package}.{each.name}".lstrip("."))
        for each in file.message_type
    ]

    def read(body: BytesIO, places: list[int]) -> Any:
        descriptor = messages[places[0]]
        for place in places[1:]:
            descriptor = descriptor.nested_types[place]
        return _Expansion().plain(GetMessageClass(descriptor).FromString(body.read()))

    return read


def _add(pool: DescriptorPool, file: FileDescriptorProto) -> None:
    with suppress(KeyError):
        pool.FindFileByName(file.name)
        return
    for name in file.dependency:
        for folder, package in BUILT_IN.items():
            if name.startswith(folder):
                module = name.removeprefix(folder).removesuffix(".proto").replace("/", ".")
                with suppress(ImportError):
                    built_in = import_module(f"{package}{module}_pb2").DESCRIPTOR
                    _add(pool, FileDescriptorProto.FromString(built_in.serialized_pb))
    pool.Add(file)


class _Expansion:
    """One message as plain values. Unlike Protobuf's own JSON, it keeps 64-bit integers as
    numbers, and keeps zeros."""

    def __init__(self) -> None:
        self._fields = 0

    def plain(self, message: Any) -> Any:
        descriptor = message.DESCRIPTOR
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            return message.value
        if descriptor.file.name in AS_IN_JSON:
            return MessageToDict(message)
        self._fields += len(descriptor.fields)
        if self._fields > MAX_FIELDS:
            raise ValueError(f"its messages have over {MAX_FIELDS:,} fields in all")
        return {
            field.name: self._field(field, getattr(message, field.name))
            for field in descriptor.fields
            if not field.has_presence or message.HasField(field.name)
        }

    def _field(self, field: Any, value: Any) -> Any:
        if not field.is_repeated:
            return self._value(field, value)
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = field.message_type.fields_by_name["value"]
            return {str(key): self._value(inner, value[key]) for key in value}
        return [self._value(field, each) for each in value] or None

    def _value(self, field: Any, value: Any) -> Any:
        if field.message_type:
            return self.plain(value)
        if field.enum_type and (member := field.enum_type.values_by_number.get(value)):
            return member.name
        return value
