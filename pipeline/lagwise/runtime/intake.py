"""Reads source partitions and sends each event to its shard, at least once.

It keeps nothing of its own. Every batch tells its shard how far the sources have been read, and
how much of that every shard has for certain; a new intake starts from there. Shards drop what
they have seen. The one thing that must never happen is a hole, so a shard's batches are sent one
at a time, and the first error is the end of the intake.
"""

import asyncio
from collections.abc import Callable, Collection

import numpy as np
from msgspec.structs import replace

from lagwise.config.schema import Config, Kind
from lagwise.join.clock import Clock
from lagwise.plan import Plan
from lagwise.rows import NEVER_MS, Array
from lagwise.runtime.logs import Fetched, Logs, Partition, Sources, recreated
from lagwise.runtime.reader import Newest, Reader, Recent, witness_of
from lagwise.runtime.routing import Router
from lagwise.wire.batch import OFFSET_BITS, Batch, Position, Progress
from lagwise.wire.parts import arrived_whole
from lagwise.wire.topics import Topics

SILENT_MS = 5000
# Applying a batch has a fixed cost for each experiment, so in a backlog one gathers several
# fetches, and more with many experiments.
BATCH_BYTES, BYTES_AN_EXPERIMENT, MOST_BATCH_BYTES = 6 * 2**20, 2**19, 18 * 2**20
MOST_FETCHES = 8


class Intake:
    def __init__(
        self,
        config: Config,
        logs: Logs,
        sources: Sources,
        shards: Collection[int],
        clock: Clock,
        wall_ms: Callable[[], int],
    ) -> None:
        """Reads the partitions that go with these shards. `clock` is one of theirs, caught up."""
        self._config, self._logs, self._sources = config, logs, sources
        self._shards, self._clock, self._wall_ms = shards, clock, wall_ms
        self._routed = Topics.of(config.name).routed
        self._router: Router | None = None
        self._readers: dict[Partition, Reader] = {}
        self._impressions, self._newest = Recent(), Newest()
        self._unanswered_ms: dict[Partition, int] = {}  # since when each has been asked in vain
        self.silent: list[Partition] = []  # sources that have been deleted, or have no leader
        self.sent: dict[int, int] = {}  # the last offset written, by shard

    @property
    def caught_up(self) -> bool:
        return not any(reader.lag for reader in self._readers.values())

    async def read(self, current_plan: Callable[[], Plan]) -> list[list[bytes]]:
        """The next batch, as each shard's records. It vouches for all that was read before, so it
        may be sent only once that has been."""
        partitions = await self._sources.partitions()
        names = {partition: _source_name(partition, current_plan()) for partition in partitions}
        await self._update_readers(names)
        fetched = await self._fetch()
        # Asked for anew: these events may be from after a change that came during the wait.
        plan, router = current_plan(), self._router
        if router is None or router.builder.plan.version != plan.version:
            router = Router(self._config, plan)
        news, self._router = router is not self._router, router
        read: list[Position] = []
        for more in reversed(range(MOST_FETCHES)):
            stamp_ms = self._wall_ms()
            read += self._route(router, fetched, len(read), stamp_ms)
            backlog = any(self._readers[piece.partition].flowing for piece in fetched)
            if not (more and backlog) or router.builder.size_bytes >= _full_bytes(plan):
                break
            fetched = await self._fetch()
            if current_plan().version != plan.version:
                break
        times = self._impressions.passed_ms, self._newest.ts_ms, self._newest.seen_ms
        progress = Progress(_overall(read), list(names.values()), *times)
        sources = [position.source for position in read]
        batch = router.builder.take(
            stamp_ms, sources, plan=plan if news else None, progress=progress
        )
        return [part.encoded() for part in batch.by_shard(self._config.kafka.shards)]

    async def send(self, by_shard: list[list[bytes]]) -> None:
        async with asyncio.TaskGroup() as group:
            for shard, records in enumerate(by_shard):
                group.create_task(self._send(shard, records))

    async def greet(self, shard: int) -> int:
        """Sends an empty batch, and returns its offset. Once past that, the shard has caught up."""
        await self._send(shard, Batch(self._wall_ms()).encoded())
        return self.sent[shard]

    async def _send(self, shard: int, records: list[bytes]) -> None:
        log = Partition(self._routed, shard)
        offsets: list[int] = []
        while not (offsets and arrived_whole(offsets)):
            offsets = await self._logs.append(log, [(None, record) for record in records])
        self.sent[shard] = offsets[-1]

    async def _fetch(self) -> list[Fetched]:
        wanted = self._wanted()
        fetched = sorted(await self._sources.fetch(wanted), key=lambda each: each.partition)
        self._note_silence(wanted.keys() - {piece.partition for piece in fetched}, self._wall_ms())
        return [piece for piece in fetched if piece.partition in self._readers]

    def _route(
        self, router: Router, fetched: list[Fetched], first_code: int, stamp_ms: int
    ) -> list[Position]:
        for kind, origins, times in router.add(fetched, stamp_ms, first_code):
            self._note_times(fetched, kind, (origins >> OFFSET_BITS) - first_code, times, stamp_ms)
        positions = [self._readers[piece.partition].advance(piece) for piece in fetched]
        if not self.caught_up:
            self._sources.prefetch(self._wanted())
        return positions

    async def _update_readers(self, names: dict[Partition, str]) -> None:
        for partition, source in names.items():
            reader = self._readers.get(partition)
            mine = partition.number % self._config.kafka.shards in self._shards
            if mine and (reader is None or reader.source != source):
                self._readers[partition] = await self._resume(partition, source)

    async def _resume(self, partition: Partition, source: str) -> Reader:
        """A topic that was made again and has since outgrown the old one shows in no offset, so
        the last record that was read must still be the same."""
        if (known := self._clock.positions.get(source)) is None:
            return Reader(source)
        if witness := known.witness:
            value = await self._sources.peek(partition, witness.offset)
            if value is not None and witness_of(witness.offset, value) != witness:
                raise recreated(partition, f"has another record at offset {witness.offset}")
        return Reader(source, known.safe_offset, witness)

    def _wanted(self) -> dict[Partition, int | None]:
        """The slowest first. In a backlog, feedback is not read ahead of the impressions: it would
        only wait. The slowest impressions are always read, so nothing can stop for good."""
        topics = self._config.topics("impressions")
        readers = sorted(self._readers.items(), key=lambda pair: pair[1].recent.passed_ms)
        busy = (
            r.recent.passed_ms
            for partition, r in readers
            if partition.topic in topics and r.flowing
        )
        limit_ms = next(busy, NEVER_MS)
        return {
            partition: reader.next_offset
            for partition, reader in readers
            if partition.topic in topics or reader.recent.passed_ms <= limit_ms
        }

    def _note_silence(self, unanswered: set[Partition], stamp_ms: int) -> None:
        self._unanswered_ms = {p: self._unanswered_ms.get(p, stamp_ms) for p in unanswered}
        self.silent = [p for p, at in self._unanswered_ms.items() if stamp_ms - at > SILENT_MS]

    def _note_times(
        self, fetched: list[Fetched], kind: Kind, pieces: Array, times: Array, stamp_ms: int
    ) -> None:
        """`pieces` says where in `fetched` each time is from."""
        edges, tails = pieces.searchsorted(np.arange(len(fetched) + 1)), []
        for place in np.diff(edges).nonzero()[0].tolist():
            own = times[edges[place] : edges[place + 1]]
            self._readers[fetched[place].partition].recent.add(own)
            tails.append(own[-3:])
        if kind == "impressions" and tails:
            self._impressions.add(times)
            # The partition fetched last need not hold the latest: a burst fills them in turn.
            self._newest.add(np.sort(np.concatenate(tails)), stamp_ms)


def _full_bytes(plan: Plan) -> int:
    return min(max(BYTES_AN_EXPERIMENT * len(plan.experiments), BATCH_BYTES), MOST_BATCH_BYTES)


def _overall(positions: list[Position]) -> list[Position]:
    """Each source's last, with only as much safe as was before its first."""
    firsts = {position.source: position for position in reversed(positions)}
    lasts = {position.source: position for position in positions}
    return [
        replace(last, safe_offset=firsts[source].safe_offset, witness=firsts[source].witness)
        for source, last in lasts.items()
    ]


def _source_name(partition: Partition, plan: Plan) -> str:
    epoch = plan.source_epochs.get(str(partition))
    return f"{partition}#{epoch}" if epoch else str(partition)
