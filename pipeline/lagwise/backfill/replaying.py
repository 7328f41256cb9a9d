"""One replay, from its checks to its last acknowledgement."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

from aiokafka.errors import KafkaError

from lagwise.backfill.guards import check_not_stale, check_seam
from lagwise.backfill.records import Translator
from lagwise.backfill.sending import Sender
from lagwise.config.loading import require_experiments
from lagwise.config.schema import KINDS, Config, Kind
from lagwise.durations import format_instant
from lagwise.errors import LagwiseError, UsageError
from lagwise.files.reading import EventFiles, Progress
from lagwise.kafka.connection import open_admin, open_producer
from lagwise.kafka.provisioning import Wanted, create_missing, own_topics
from lagwise.kafka.sampling import open_sampler

BATCH_BYTES = 1 << 19
CLOSING_S = 2
CAUSES = {asyncio.CancelledError: "interrupted", TimeoutError: "Kafka does not answer"}


@dataclass(frozen=True)
class Replay:
    config: Config
    speed: float | None = None  # as a multiple of real time; None is as fast as possible
    backfill: bool = False
    since_ms: int | None = None
    force: bool = False

    def __post_init__(self) -> None:
        require_experiments(self.config)
        if self.speed is not None and not self.speed > 0:
            raise UsageError("--speed must be above 0: 1 is real time, and 60 a minute a second")

    def topic(self, kind: Kind) -> str:
        topics = self.config.topics(kind)
        if self.backfill and len(topics) < 2:
            listed = f'["{topics[0]}", "{self.config.name}.history.{kind}"]'
            raise UsageError(
                f"--backfill needs a topic for history, last in [{kind}]: topic = {listed}"
            )
        topic = topics[-1 if self.backfill else 0]
        if topic in own_topics(self.config):
            raise UsageError(f"{topic} is one of lagwise's own topics: send events to another")
        return topic

    async def run(self, files: EventFiles, progress: Progress) -> dict[str, Any]:
        config = self.config
        topics = {kind: self.topic(kind) for kind in KINDS if files.staged.fields[kind]}
        translator = Translator(files, config, self.backfill)
        if not self.force:
            await self._check(files, topics)
        async with open_admin(config.kafka) as admin:
            wanted = dict.fromkeys(topics.values(), Wanted(config.kafka.shards, {}, {}))
            partitions = await create_missing(admin, config, wanted)
        stack = AsyncExitStack()
        try:
            opening = open_producer(config.kafka, max_batch_size=BATCH_BYTES)
            places = {kind: (topic, partitions[topic]) for kind, topic in topics.items()}
            sender = Sender(await stack.enter_async_context(opening), config, places, self.speed)
            await self._send(files, translator, sender, progress)
        finally:
            # After a failure, closing would wait for ever on what Kafka has not acknowledged.
            with suppress(TimeoutError):
                await asyncio.wait_for(stack.aclose(), CLOSING_S)
        return {
            "topics": topics,
            "sent": sender.sent,
            "invalid": translator.invalid,
            "after_as_of": sum(files.after_as_of.values()),
            "first_ms": max(files.first_ms, self.since_ms or files.first_ms),
            "last_ms": min(files.last_ms, files.as_of_ms),
            "rejects": translator.rejected.listed(),
        }

    async def _check(self, files: EventFiles, topics: dict[Kind, str]) -> None:
        async with open_sampler(self.config.kafka) as sampler:
            count, first_ms, _ = files.extent("impressions")
            if count:
                first_ms = max(first_ms, self.since_ms or first_ms)
                await check_not_stale(self.config, sampler, topics["impressions"], first_ms)
            for kind in topics if self.backfill else ():
                await check_seam(self.config, sampler, files, kind)

    async def _send(
        self, files: EventFiles, translator: Translator, sender: Sender, progress: Progress
    ) -> None:
        try:
            if self.since_ms is None:
                await sender.send(translator.notes())
            for batch in translator.batches(self.since_ms):
                await sender.send_in_steps(batch)
                progress("sending", sum(sender.sent.values()), files.count)
        except (KafkaError, TimeoutError, asyncio.CancelledError) as error:
            cause = CAUSES.get(type(error), type(error).__name__)
            reached_ms = sender.reached_ms
            resume = "" if reached_ms is None else f" with --since {format_instant(reached_ms)}"
            raise LagwiseError(f"the replay stopped ({cause}): run it again{resume}") from None
