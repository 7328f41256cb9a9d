import asyncio
import random
from unittest.mock import Mock, call

import aiokafka.conn
import pytest
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.produce import ProduceRequest

from lagwise.worker.frames import Frames, LeanConnection, framed


@pytest.mark.parametrize("seed", range(20))
def test_frames_come_whole_wherever_the_stream_is_cut(seed):
    dice, delivered = random.Random(seed), []
    sent = [dice.randbytes(dice.choice([0, 1, 4, 5, 3000])) for _ in range(30)]
    stream = b"".join(len(frame).to_bytes(4) + frame for frame in sent)
    frames = Frames(asyncio.Protocol(), delivered.append)
    while stream:
        room = frames.get_buffer(-1)
        count = min(len(room), dice.choice([1, 3, 5000]))
        room[:count], stream = stream[:count], stream[count:]
        frames.buffer_updated(count)
    assert delivered == sent


def test_all_but_data_reaches_the_replaced_protocol():
    frames = Frames(replaced := Mock(asyncio.Protocol), print)
    frames.pause_writing()
    frames.resume_writing()
    frames.eof_received()
    frames.connection_lost(None)
    writing = [call.pause_writing(), call.resume_writing()]
    assert replaced.mock_calls == [*writing, call.eof_received(), call.connection_lost(None)]


def test_a_lost_connection_leaves_no_view_of_its_buffer():
    frames = Frames(asyncio.Protocol(), print)
    room = frames.get_buffer(-1)
    frames.connection_lost(ConnectionResetError())
    with pytest.raises(ValueError, match="released"):
        len(room)


@pytest.mark.parametrize("version", range(8))
def test_a_produce_request_has_the_bytes_that_aiokafka_gives_it(version):
    topics = [("a", [(0, b"first"), (3, bytearray(b"second"))]), ("é", [(1, b"")])]
    struct = ProduceRequest(None, -1, 500, topics).prepare({0: (0, version)})
    header = struct.build_request_header(7, "lagwise")
    message = header.encode() + struct.encode()
    assert framed(header, struct) == len(message).to_bytes(4) + message


@pytest.mark.parametrize(
    "answer", [b"", b"\0\0", b"\0\0\0\x09half", b"\xff\xff\xff\xff", b"\0\0\0\x01?"]
)
def test_a_cut_or_garbled_answer_fails_the_request_at_once(answer, monkeypatch):
    monkeypatch.setattr(aiokafka.conn, "AIOKafkaConnection", LeanConnection)

    async def reply(reader, writer):
        await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        writer.write(answer)
        writer.close()

    async def connect():
        async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
            await aiokafka.conn.create_conn(*server.sockets[0].getsockname())

    with pytest.raises(KafkaConnectionError):
        asyncio.run(connect())
