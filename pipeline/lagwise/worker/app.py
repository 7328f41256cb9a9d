"""The Faust app: two agents, two tables, and the consumer group that shares them out."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import faust
from aiokafka.errors import IllegalStateError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, StreamT

from lagwise.config.schema import Config
from lagwise.runtime.logs import Partition
from lagwise.wire.topics import Topics
from lagwise.worker.credentials import faust_credentials
from lagwise.worker.tables import BlobTable

# Each record may be a megabyte.
QUEUE_RECORDS = 16
FETCH_WAIT_MS = 100


class Owner(Protocol):
    """What the app tells of its partitions."""

    def recovered(self) -> None:
        """The tables now hold the changelogs of the assigned partitions."""

    async def revoked(self) -> None: ...

    async def receive(self, partition: Partition, offset: int, record: bytes) -> None: ...

    def fail(self, error: BaseException) -> None: ...


class _NoOffsets(dict[TP, int | None]):
    def __missing__(self, partition: TP) -> None:
        return None

    def __setitem__(self, partition: TP, offset: int | None) -> None:
        pass

    def __delitem__(self, partition: TP) -> None:
        pass

    def update(self, *arguments: Any, **keywords: Any) -> None:
        pass


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_consumer(self, loop: Any) -> Any:
        """aiokafka leaves a partition out of a fetch while it has records of it in hand. If the
        others are quiet, that fetch blocks the next for its whole wait, in Faust 1.5 s."""
        consumer = super()._create_consumer(loop)
        consumer._fetch_max_wait_ms = FETCH_WAIT_MS
        return consumer


class _Consumer(driver.Consumer):
    """Positions come from checkpoints, and runners check every offset themselves."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        # Faust drops records below the last one it saw, even after a seek back to them.
        self._read_offset = _NoOffsets()

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> dict[TP, int]:
        return {}

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue blocks the fetcher, which is enough. Faust would also sleep for a second."""

    async def verify_all_partitions_active(self) -> None:
        """The watchdog does this, and acts on it."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = _Boot

    def __init__(self, config: Config, directory: Path, owner: Owner) -> None:
        session_s = config.kafka.session_timeout_ms / 1000
        super().__init__(
            config.name,
            broker=[f"kafka://{address}" for address in config.kafka.addresses],
            # Every record that it reads has a checksum of our own, far quicker than aiokafka's.
            broker_check_crcs=False,
            broker_client_id="lagwise",
            broker_credentials=faust_credentials(config.kafka),
            broker_session_timeout=session_s,
            broker_heartbeat_interval=min(session_s / 3, 1),
            broker_request_timeout=max(90, 2 * session_s),
            broker_commit_interval=3600,
            consumer_max_fetch_size=2 * 2**20,
            datadir=directory,
            stream_buffer_maxsize=QUEUE_RECORDS,
            stream_wait_empty=False,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.owner = owner
        self.transport = _Transport(self.conf.broker_consumer, self)
        topics, shards = Topics.of(config.name), config.kafka.shards
        self.tables_by_log = {
            topics.routed: BlobTable(self, topics.shard_state, shards, directory, owner.fail),
            topics.updates: BlobTable(self, topics.publisher_state, 1, directory, owner.fail),
        }
        for name, log in (("join", topics.routed), ("publish", topics.updates)):
            self.tables.add(self.tables_by_log[log])
            self.agent(self.topic(log, acks=False, value_serializer="raw"), name=name)(self._run)
        self.on_partitions_revoked.connect(self._revoked)

    def assigned_logs(self) -> list[Partition]:
        return [
            Partition(*tp) for tp in self.consumer.assignment() if tp.topic in self.tables_by_log
        ]

    async def seek(self, log: Partition, offset: int) -> None:
        with suppress(IllegalStateError):  # revoked just now
            await self.consumer.seek_wait({TP(*log): offset})

    async def _run(self, stream: StreamT[bytes]) -> None:
        async for event in stream.events():
            message = event.message
            try:
                partition = Partition(message.topic, message.partition)
                await self.owner.receive(partition, message.offset, message.value or b"")
            except Exception as error:  # Faust would restart the agent and skip the record
                self.owner.fail(error)

    async def _revoked(self, *arguments: Any, **keywords: Any) -> None:
        await self.owner.revoked()

    def on_rebalance_end(self) -> None:
        """Unlike `on_recover`, this is never called for a recovery that was cut short."""
        super().on_rebalance_end()
        self.owner.recovered()

    async def leave_group(self) -> None:
        thread = self.consumer._thread  # type: ignore[attr-defined]
        await thread.call_thread(thread._consumer._coordinator.close)

    async def crash(self, reason: BaseException) -> None:
        self.owner.fail(reason)
