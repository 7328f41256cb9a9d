"""A worker's time with one assignment of partitions, from their recovery to the next rebalance."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol

from lagwise.config.schema import Config
from lagwise.errors import LagwiseError
from lagwise.plan import Plan
from lagwise.runtime.intake import Intake
from lagwise.runtime.joining import ShardRunner
from lagwise.runtime.logs import Logs, Partition, Sources
from lagwise.runtime.publishing import PublisherRunner
from lagwise.runtime.runner import Runner
from lagwise.runtime.sending import send_update
from lagwise.storage.blobs import Store
from lagwise.wire import codec
from lagwise.wire.topics import Topics
from lagwise.wire.updates import Tick

log = logging.getLogger(__name__)

# Each hop gathers for this long, so that a trickle does not cost a record for every event.
PACE_S = 0.1
# Reporting and fitting each slow down to stay within a share of the core: the larger one, if the
# smaller would leave longer gaps than FRESH_S.
OVERHEAD_SHARE, MOST_OVERHEAD_SHARE = 0.03, 0.1
FRESH_S = 0.25
BACKLOG_RESTS = 3  # while catching up, speed matters more than a fresh report
REPORT_BYTES_PER_S = 8 * 2**20
NOTICE_BYTES_PER_S = 2 * 2**20  # every client reads these
QUIET_TICK_S = 3.0
AHEAD_RECORDS = 4  # of an intake over its own shards
MOST_CHECKPOINTS_OWED = 2
SEEK_AGAIN_S = 1.0


class Plans(Protocol):
    @property
    def plan(self) -> Plan: ...

    async def reach(self, version: int) -> None:
        """Waits until the publisher has acted on `NAME.updates` up to this offset."""


class Host(Protocol):
    """The worker around a tenure."""

    config: Config
    logs: Logs
    sources: Sources

    @property
    def bulletin(self) -> Plans: ...

    def store(self, log: Partition) -> Store:
        """The local copy of the changelog that goes with a log."""

    async def seek(self, log: Partition, offset: int) -> None:
        """Asks for the log's records from here on, to be given to `Tenure.receive`."""

    def wall_ms(self) -> int: ...

    def cpu_s(self) -> float: ...


class Tenure:
    def __init__(self, host: Host, token: str) -> None:
        """`token` tells this tenure's ticks from any other's."""
        self.host, self.token = host, token
        self.topics = Topics.of(host.config.name)
        self.runners: dict[Partition, Runner] = {}
        self.ready = False  # restored, and reading the sources
        self._intake: Intake | None = None  # once it is reading
        self._applied = asyncio.Condition()
        self._sought_at: dict[Partition, float] = {}
        self._now_s = asyncio.get_running_loop().time

    async def run(self, assigned: Iterable[Partition]) -> None:
        started = self._now_s()
        runners = [await self._restore(partition) for partition in sorted(assigned)]
        names = ", ".join(map(str, self.runners)) or "nothing: this worker is a spare"
        log.info("restored in %.1f s: %s", self._now_s() - started, names)
        shards = [runner for runner in runners if isinstance(runner, ShardRunner)]
        self.ready = not shards
        async with asyncio.TaskGroup() as group:
            for runner in runners:
                group.create_task(self._checkpoint(runner))
                if isinstance(runner, PublisherRunner):
                    group.create_task(self._tick(runner))
            if shards:
                group.create_task(self._report(shards))
                group.create_task(self._take_in(shards))

    async def receive(self, partition: Partition, offset: int, record: bytes) -> None:
        """Faust may repeat records, or drop some, around a rebalance or a seek."""
        runner = self.runners.get(partition)
        if runner is None or offset < runner.next_offset:
            return
        if offset > runner.next_offset:
            await self._seek(runner)
            return
        await runner.consume(offset, record)
        await self._announce()
        # What is not checkpointed stays in memory.
        while runner.checkpoints_owed >= MOST_CHECKPOINTS_OWED and self.runners:
            await self._until(lambda: runner.checkpoints_owed < MOST_CHECKPOINTS_OWED, SEEK_AGAIN_S)

    def signs_of_life(self) -> dict[str, int]:
        """For each part, a number that rises while it works. Other workers keep the runners
        moving, so the intake has its own: how much of what it sent them they have applied."""
        signs = {str(log): runner.next_offset for log, runner in self.runners.items()}
        if intake := self._intake:
            shards = (each for each in self.runners.values() if isinstance(each, ShardRunner))
            signs["the intake"] = sum(min(s.next_offset, intake.sent[s.log.number]) for s in shards)
            signs |= dict.fromkeys(map(str, intake.silent), 0)
        return signs

    async def _restore(self, partition: Partition) -> Runner:
        host, store = self.host, self.host.store(partition)
        runner: Runner
        if partition.topic == self.topics.routed:
            runner = ShardRunner(host.config, host.logs, store, partition.number)
        else:
            runner = PublisherRunner(host.config, host.logs, store, self.token, host.cpu_s)
        runner.restore()
        self.runners[partition] = runner
        await self._seek(runner)
        return runner

    async def _take_in(self, shards: list[ShardRunner]) -> None:
        host, numbers = self.host, [runner.log.number for runner in shards]
        clock = shards[0].shard.clock
        intake = Intake(host.config, host.logs, host.sources, numbers, clock, host.wall_ms)
        for runner in shards:
            await self._catch_up(runner, partial(intake.greet, runner.log.number))
        # Start by the plan as of now, which has heard every config and command given so far.
        asked = await send_update(host.logs, self.topics, codec.encode(Tick(host.wall_ms())))
        await host.bulletin.reach(asked)
        self.ready, self._intake = True, intake
        # One batch is read while the broker takes the last.
        routed: asyncio.Queue[list[list[bytes]]] = asyncio.Queue(1)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._send(intake, routed, shards))
            while True:
                started = self._now_s()
                await routed.put(await intake.read(lambda: host.bulletin.plan))
                if intake.caught_up:
                    await asyncio.sleep(started + PACE_S - self._now_s())

    async def _send(
        self, intake: Intake, routed: asyncio.Queue[list[list[bytes]]], shards: list[ShardRunner]
    ) -> None:
        while True:
            await intake.send(await routed.get())
            for runner in shards:
                await self._reach(runner, intake.sent[runner.log.number] - AHEAD_RECORDS)

    async def _report(self, shards: list[ShardRunner]) -> None:
        def unreported() -> list[ShardRunner]:
            return [runner for runner in shards if runner.next_offset > runner.reported_offset]

        while True:
            await self._until(lambda: bool(unreported()))
            await asyncio.sleep(PACE_S / 5)  # for the other shards' parts of the same fetch
            started = self.host.cpu_s()
            reports = [runner.report(self.host.wall_ms()) for runner in unreported()]
            cpu_s, size_bytes = self.host.cpu_s() - started, sum(map(len, reports))
            await send_update(self.host.logs, self.topics, *reports)
            for _ in range(BACKLOG_RESTS):
                await _rest(cpu_s, size_bytes / REPORT_BYTES_PER_S)
                if self._intake is None or self._intake.caught_up:
                    break

    async def _checkpoint(self, runner: Runner) -> None:
        while True:
            await self._until(lambda: runner.checkpoints_owed >= 1)
            await runner.checkpoint()
            await self._announce()

    async def _tick(self, publisher: PublisherRunner) -> None:
        while True:
            await self._catch_up(publisher, lambda: publisher.tick(self.host.wall_ms()))
            await _rest(publisher.fit_s, publisher.posted_bytes / NOTICE_BYTES_PER_S)
            await self._until(lambda: publisher.news, QUIET_TICK_S)

    async def _catch_up(self, runner: Runner, append: Callable[[], Awaitable[int]]) -> None:
        """Appends to the runner's log, and waits for the runner to get there."""
        reached = runner.next_offset
        if (offset := await append()) < reached:
            raise LagwiseError(
                f"{runner.log} ends before its checkpoint, so it was deleted or truncated: restore "
                "it, or start a new deployment under another `name`"
            )
        await self._reach(runner, offset)

    async def _reach(self, runner: Runner, offset: int) -> None:
        while runner.next_offset <= offset:
            before = runner.next_offset
            await self._until(lambda: runner.next_offset > offset, 2 * SEEK_AGAIN_S)
            # If the last record was dropped, no later one comes to show the gap.
            if runner.next_offset == before and not runner.applying.locked():
                await self._seek(runner)

    async def _seek(self, runner: Runner) -> None:
        """An offset that is gone means that the shard has moved on under another owner. A
        rebalance will say so; failing that, the watchdog ends this worker."""
        if self._now_s() >= self._sought_at.get(runner.log, -SEEK_AGAIN_S) + SEEK_AGAIN_S:
            self._sought_at[runner.log] = self._now_s()
            await self.host.seek(runner.log, runner.next_offset)

    async def _announce(self) -> None:
        async with self._applied:
            self._applied.notify_all()

    async def _until(self, condition: Callable[[], bool], timeout_s: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s), self._applied:
                await self._applied.wait_for(condition)


async def _rest(cpu_s: float, at_least_s: float) -> None:
    thrifty_s = min(cpu_s / OVERHEAD_SHARE, max(FRESH_S, cpu_s / MOST_OVERHEAD_SHARE))
    await asyncio.sleep(max(PACE_S * 0.8, thrifty_s, at_least_s))
