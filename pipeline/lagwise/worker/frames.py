"""aiokafka's connection, for frames of megabytes.

Its own copies a record batch at each level of a produce request, eight times in all, and gathers
a response in a buffer that it then copies. That costs a busy worker a tenth of its time.
"""

import asyncio
import io
from collections.abc import Callable, Iterator
from typing import Any

import aiokafka.conn
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Array, Bytes, Int32, Schema
from aiokafka.util import wait_for

_LENGTH_BYTES = 4


def use_lean_connections() -> None:
    """For every client in this process, Faust's too: aiokafka takes no class for them."""
    aiokafka.conn.AIOKafkaConnection = LeanConnection


class LeanConnection(aiokafka.conn.AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        if not (isinstance(request, ProduceRequest) and expect_response and self._writer):
            return super().send(request, expect_response)
        struct, number = request.prepare(self._versions), self._next_correlation_id()
        self._writer.write(framed(struct.build_request_header(number, self._client_id), struct))
        answer = self._loop.create_future()
        self._requests.append((number, struct, answer))
        return wait_for(answer, self._request_timeout)

    def _create_reader_task(self) -> Any:
        """Called before the first request. The task is left only the connection's end to see."""
        self._writer.transport.set_protocol(Frames(self._protocol, self._handle_frame))
        return super()._create_reader_task()


class Frames(asyncio.BufferedProtocol):
    """Has the socket fill each frame in place. All but data goes to the protocol it replaces."""

    _room: memoryview  # the part of the frame, or of its length, that is still to come

    def __init__(self, replaced: asyncio.Protocol, deliver: Callable[[bytes], None]) -> None:
        self._replaced, self._deliver = replaced, deliver
        self._expect(_LENGTH_BYTES, is_length=True)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room

    def buffer_updated(self, nbytes: int) -> None:
        with self._room as filled:
            self._room = filled[nbytes:]
        while not self._room:
            self._room.release()  # with no view left, `getvalue` makes no copy
            data = self._buffer.getvalue()
            if self._is_length:
                self._expect(int.from_bytes(data, signed=True), is_length=False)
            else:
                self._expect(_LENGTH_BYTES, is_length=True)
                self._deliver(data)

    def eof_received(self) -> bool | None:
        return self._replaced.eof_received()

    def pause_writing(self) -> None:
        self._replaced.pause_writing()

    def resume_writing(self) -> None:
        self._replaced.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._room.release()  # from Python 3.13, collecting a buffer with a view prints an error
        self._replaced.connection_lost(exc)

    def _expect(self, size_bytes: int, is_length: bool) -> None:
        self._buffer, self._is_length = io.BytesIO(bytes(size_bytes)), is_length
        self._room = self._buffer.getbuffer()


def framed(*structs: Any) -> bytes:
    pieces = [
        piece
        for struct in structs
        for piece in _pieces(struct.SCHEMA, map(struct.get_item, struct.SCHEMA.names))
    ]
    return b"".join([Int32.encode(sum(map(len, pieces))), *pieces])


def _pieces(kind: Any, value: Any) -> Iterator[bytes]:
    if isinstance(kind, Schema):
        for field, inner in zip(kind.fields, value, strict=True):
            yield from _pieces(field, inner)
    elif isinstance(kind, Array):
        yield Int32.encode(len(value))
        for inner in value:
            yield from _pieces(kind.array_of, inner)
    elif kind is Bytes:
        yield from (Int32.encode(len(value)), value)
    else:
        yield kind.encode(value)
