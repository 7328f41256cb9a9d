"""Reads users' topics a record batch at a time.

aiokafka's consumer builds an eleven-field object for every record, which costs more than the whole
join, and does not say when it last saw a partition's end. So this sends the fetch requests itself,
through aiokafka's connections and record parser.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from operator import attrgetter

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest

from lagwise.config.schema import Kafka
from lagwise.durations import wall_ms
from lagwise.errors import LagwiseError
from lagwise.kafka.connection import open_consumer
from lagwise.kafka.records import committed
from lagwise.runtime.logs import Fetched, Partition, recreated

READ_COMMITTED = 1
MAX_WAIT_MS = 1500  # an idle worker routes, reports and fits once in this time
# A fetch may end in half a batch, which is wasted, and batches can take a megabyte.
PARTITION_BYTES = 4 * 2**20
FETCH_BYTES = 6 * 2**20
DECOMPRESSED_BYTES = 2 * FETCH_BYTES  # the rest is fetched again
METADATA_AGE_MS = 5000
RETRY_S = 0.2


class KafkaSources:
    def __init__(self, consumer: AIOKafkaConsumer, topics: Collection[str]) -> None:
        self._consumer, self._client, self._topics = consumer, consumer._client, sorted(topics)
        self._counts: dict[str, int] = {}
        self._asked: dict[int, tuple[dict[Partition, int], asyncio.Task[list[Fetched]]]] = {}
        self._starts: dict[Partition, int] = {}

    async def partitions(self) -> list[Partition]:
        while True:
            for topic in self._topics:
                # A broker that is starting may leave a topic out; the last count then stands.
                if numbers := self._client.cluster.partitions_for_topic(topic):
                    self._counts[topic] = len(numbers)
            if len(self._counts) == len(self._topics):
                return [Partition(t, n) for t in self._topics for n in range(self._counts[t])]
            await self._back_off()

    async def fetch(self, wanted: Mapping[Partition, int | None]) -> list[Fetched]:
        """One request stays open to each leader; the first answer ends the wait."""
        self._starts = {p: offset for p, offset in self._starts.items() if wanted.get(p, 0) is None}
        if unknown := [p for p, at in wanted.items() if at is None and p not in self._starts]:
            with suppress(errors.KafkaTimeoutError):
                starts = await self._consumer.beginning_offsets(
                    [TopicPartition(*p) for p in unknown]
                )
                self._starts |= {Partition(*p): offset for p, offset in starts.items()}
        offsets = self._request(wanted)
        if not self._asked:
            await asyncio.sleep(MAX_WAIT_MS / 1000)
            return []
        tasks = [task for _, task in self._asked.values()]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        answers: dict[Partition, Fetched] = {}
        for leader, (asked, task) in list(self._asked.items()):
            if task.done():
                del self._asked[leader]
                # After a change of leader, two requests may have been open for one partition.
                answers |= {
                    piece.partition: piece
                    for piece in task.result()
                    if asked[piece.partition] == offsets.get(piece.partition)
                }
        return list(answers.values())

    def prefetch(self, wanted: Mapping[Partition, int | None]) -> None:
        self._request(wanted)

    async def peek(self, partition: Partition, offset: int) -> bytes | None:
        request = FetchRequest(
            0, 1, 1, READ_COMMITTED, [(partition.topic, [(partition.number, offset, 1)])]
        )
        while True:
            with suppress(errors.KafkaError):
                if (leader := self._leader(partition)) is not None:
                    [(_, [(_, code, *_, data)])] = (await self._client.send(leader, request)).topics
                    if not errors.for_code(code).retriable:
                        offsets, values, _ = committed(data or b"", [], offset, 1)
                        return values[0] if values and offsets[0] == offset else None
            await self._back_off()

    def _request(self, wanted: Mapping[Partition, int | None]) -> dict[Partition, int]:
        """Asks each leader that has no request open. Returns the wanted offsets that are known."""
        offsets = {
            p: at for p, want in wanted.items() if (at := self._starts.get(p, want)) is not None
        }
        by_leader: dict[int, dict[Partition, int]] = {}
        for partition, offset in offsets.items():
            if (leader := self._leader(partition)) is None:
                self._client.force_metadata_update()
            elif leader not in self._asked:
                by_leader.setdefault(leader, {})[partition] = offset
        for leader, asked in by_leader.items():
            self._asked[leader] = asked, asyncio.create_task(self._ask(leader, asked))
        return offsets

    def _leader(self, partition: Partition) -> int | None:
        leader: int | None = self._client.cluster.leader_for_partition(TopicPartition(*partition))
        return None if leader == -1 else leader

    def cancel(self) -> None:
        for _, task in self._asked.values():
            task.cancel()

    async def _ask(self, leader: int, asked: dict[Partition, int]) -> list[Fetched]:
        topics = [
            (topic, [(p.number, asked[p], PARTITION_BYTES) for p in partitions])
            for topic, partitions in groupby(asked, key=attrgetter("topic"))
        ]
        request = FetchRequest(MAX_WAIT_MS, 1, FETCH_BYTES, READ_COMMITTED, topics)
        asked_ms = wall_ms()
        try:
            response = await self._client.send(leader, request)
        except errors.KafkaError:
            await self._back_off()
            return []
        fetched, failed, room_bytes = [], False, DECOMPRESSED_BYTES
        for topic, partitions in response.topics:
            for number, code, end_offset, _, _, aborted, *_, data in partitions:
                partition = Partition(topic, number)
                if code:
                    await self._check(partition, asked[partition], errors.for_code(code))
                    failed = True
                else:
                    try:
                        records = committed(
                            data or b"", aborted or [], asked[partition], room_bytes
                        )
                    except LagwiseError as error:
                        raise LagwiseError(f"{partition}: {error}") from None
                    room_bytes -= len(records[1].data)
                    fetched.append(Fetched(partition, *records, end_offset, asked_ms))
        if failed:
            await self._back_off()
        return fetched

    async def _check(
        self, partition: Partition, offset: int, error: type[errors.KafkaError]
    ) -> None:
        """Raises unless the trouble will pass. An offset is never reset silently."""
        if error is errors.OffsetOutOfRangeError and self._starts.pop(partition, None) is None:
            named = TopicPartition(*partition)
            start = (await self._consumer.beginning_offsets([named]))[named]
            end = (await self._consumer.end_offsets([named]))[named]
            topic = partition.topic
            if offset < start:
                raise LagwiseError(
                    f"{partition} lost {start - offset} unread records to retention. "
                    "Raise its retention; then, to go on without them, run "
                    f"`lagwise reread {topic} --lost` and start the workers again"
                )
            if offset > end:
                raise recreated(partition, f"ends at offset {end}, but was read up to {offset}")
        elif error is errors.TopicAuthorizationFailedError:
            raise LagwiseError(f"this Kafka user may not read {partition.topic}: grant it Read")

    async def _back_off(self) -> None:
        self._client.force_metadata_update()
        await asyncio.sleep(RETRY_S)


@asynccontextmanager
async def open_sources(kafka: Kafka, topics: Collection[str]) -> AsyncIterator[KafkaSources]:
    async with open_consumer(kafka, metadata_max_age_ms=METADATA_AGE_MS) as consumer:
        await consumer._client.set_topics(topics)
        sources = KafkaSources(consumer, topics)
        try:
            yield sources
        finally:
            sources.cancel()
