"""Records that start with the id of their schema in a Confluent-compatible schema registry."""

from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.schema_registry.error import SchemaRegistryError

from lagwise.config.schema import Source
from lagwise.config.security import secret_in
from lagwise.errors import LagwiseError, UsageError

PASSWORD_VARIABLE = "LAGWISE_REGISTRY_PASSWORD"
NO_SUCH_SCHEMA = 40403
# Short, as the worker does nothing else meanwhile. It happens once for each schema.
PATIENCE = {"timeout": 3, "max.retries": 2, "retries.wait.ms": 200, "retries.max.wait.ms": 500}

# Takes what follows the id, and for Protobuf the place of the message in its file.
Reader = Callable[[BytesIO, list[int]], Any]
# Takes the names and texts of a schema's references, each after its own, and last the schema's.
Compile = Callable[[list[tuple[str, str]]], Reader]


class Registry:
    def __init__(self, source: Source, compile_reader: Compile) -> None:
        self._source, self._compile = source, compile_reader
        self._type = source.format.upper()
        self._form = "serialized" if source.format == "protobuf" else None
        self._readers: dict[object, Reader] = {}
        settings: dict[str, Any] = {"url": source.registry, **PATIENCE}
        if source.registry_username:
            settings["basic.auth.user.info"] = f"{source.registry_username}:{_password(source)}"
        if source.registry_ca_file:
            settings["ssl.ca.location"] = str(Path(source.registry_ca_file).expanduser())
        try:
            self._client = SchemaRegistryClient(settings)
        except (OSError, ValueError) as error:
            raise UsageError(f"check registry and registry_ca_file: {error}") from None

    def read(self, record: bytes) -> Any:
        if len(record) < 5 or record[0] > 1:
            raise ValueError("it does not start with the id of a schema")
        named = SchemaId(self._type)
        body = named.from_bytes(BytesIO(record))
        if (key := named.guid or named.id) not in self._readers:
            self._readers[key] = self._fetch(named)
        return self._readers[key](body, named.message_indexes or [0])

    def _fetch(self, named: SchemaId) -> Reader:
        """Only a registry that answers can make a record invalid."""
        what = f"schema {named.guid or named.id}"
        try:
            if named.id is None:
                schema = self._client.get_schema_by_guid(str(named.guid), self._form)
            else:
                schema = self._client.get_schema(named.id, fmt=self._form)
            if (found := schema.schema_type or "AVRO") == self._type:
                return self._compile([*self._references(schema, set()), ("", _text(schema))])
        except Exception as error:  # the client passes on its HTTP library's errors
            if isinstance(error, SchemaRegistryError) and error.error_code == NO_SUCH_SCHEMA:
                raise ValueError(f"the registry has no {what}") from None
            raise LagwiseError(
                f"cannot get {what} from the registry at {self._source.registry} "
                f"({type(error).__name__}: {error!s:.200}). Nothing is lost: check the registry "
                "and its login, then start again"
            ) from None
        raise ValueError(f"{what} is {found.lower()}, not {self._source.format}")

    def _references(self, schema: Schema, seen: set[str]) -> Iterator[tuple[str, str]]:
        for reference in schema.references or ():
            name, subject, version = reference.name, reference.subject, reference.version
            if name and subject and version and name not in seen:
                seen.add(name)
                inner = self._client.get_version(subject, version, True, self._form).schema
                yield from self._references(inner, seen)
                yield name, _text(inner)


def _text(schema: Schema) -> str:
    return schema.schema_str or ""


def _password(source: Source) -> str:
    key = "registry_password_file"
    if password := secret_in(PASSWORD_VARIABLE, source.registry_password_file, key):
        return password
    raise UsageError(f"registry_username needs {PASSWORD_VARIABLE}, or {key}")
