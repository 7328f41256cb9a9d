"""Appends to and trims the deployment's own topics."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.errors import KafkaError, KafkaTimeoutError

from lagwise.config.schema import Kafka
from lagwise.durations import wall_ms
from lagwise.errors import LagwiseError
from lagwise.kafka.connection import open_admin, open_producer
from lagwise.kafka.packing import Packed, pack
from lagwise.runtime.logs import Partition, Record

log = logging.getLogger(__name__)


class KafkaLogs:
    def __init__(self, producer: AIOKafkaProducer, admin: AIOKafkaAdminClient) -> None:
        self._producer, self._admin = producer, admin
        self._trims: dict[Partition, asyncio.Task[None]] = {}

    async def append(self, partition: Partition, records: Sequence[Record]) -> list[int]:
        try:
            batches = [
                (b.record_count(), await self._send(partition, b)) for b in pack(records, wall_ms())
            ]
            answers = await asyncio.gather(*(sent for _, sent in batches))
        except KafkaError as error:
            raise LagwiseError(
                f"Kafka refused a write to {partition.topic} ({type(error).__name__}): "
                "check the topic's settings and this user's rights, then start again"
            ) from error
        firsts = zip(answers, batches, strict=True)
        return [first.offset + n for first, (count, _) in firsts for n in range(count)]

    async def trim(self, partition: Partition, offset: int) -> None:
        """In the background: the next trim makes up for one that fails."""
        running = self._trims.get(partition)
        if offset and (running is None or running.done()):
            self._trims[partition] = asyncio.create_task(self._trim(partition, offset))

    async def _send(self, partition: Partition, batch: Packed) -> "asyncio.Future[Any]":
        topic, number = partition
        while True:
            # This timeout means that the batch was not queued: the broker is away.
            with suppress(KafkaTimeoutError):
                sent: asyncio.Future[Any] = await self._producer.send_batch(
                    batch, topic, partition=number
                )
                return sent

    async def _trim(self, partition: Partition, offset: int) -> None:
        try:
            await self._admin.delete_records({TopicPartition(*partition): RecordsToDelete(offset)})
        except (KafkaError, OSError) as error:
            log.warning("could not trim %s: %s", partition, type(error).__name__)


@asynccontextmanager
async def open_logs(kafka: Kafka) -> AsyncIterator[KafkaLogs]:
    async with (
        open_producer(kafka) as producer,
        open_admin(kafka) as admin,
    ):
        yield KafkaLogs(producer, admin)
