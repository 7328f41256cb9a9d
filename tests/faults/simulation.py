"""Runs the production tenure, intake, shard, checkpoint and publisher code through faults.

A seed picks the events, the faults and every interleaving. After the faults comes a calm phase, in
which the totals must reach the oracle's.
"""

import asyncio
import copy
import random
from collections import defaultdict

import msgpack

from lagwise.config.loading import config_from
from lagwise.kafka.boards import Board
from lagwise.kafka.control import parse_report
from lagwise.plan import Plan
from lagwise.runtime.joining import ShardRunner
from lagwise.runtime.logs import Partition
from lagwise.runtime.sending import send_update
from lagwise.runtime.tenure import Tenure
from lagwise.storage import rowlog
from lagwise.storage.memory import MemoryStore
from lagwise.wire import codec
from lagwise.wire.batch import Batch
from lagwise.wire.topics import PLAN, REPORT, Topics
from lagwise.wire.updates import Configure
from tests.faults.world import Connection, CrashError, Log, SkippingLoop, wall_ms
from tests.oracle import comparable, expected_totals
from tests.streams import START_MS, edgy_stream, table

SPAN_MS = 30_000
GARBAGE = [b"\xc1", None, msgpack.packb({"id": 1.5})]


class Bulletin:
    def __init__(self, log):
        self.log, self.board, self.offset = log, Board(), 0

    def notice(self, subject):
        for _, key, value in self.log.read(self.offset):
            self.board.take(key, value)
        self.offset = self.log.end
        return self.board.notices.get(subject)

    @property
    def plan(self):
        return codec.decode(self.notice(PLAN), Plan)

    async def reach(self, version):
        while not self.notice(REPORT) or self.board.versions[REPORT] < version:
            await self.log.grown.wait()


class Worker:
    """Stands for Faust: it recovers tables, and delivers records with drops and repeats."""

    wall_ms, cpu_s = staticmethod(wall_ms), staticmethod(float)

    def __init__(self, world, assigned, disk):
        self.world, self.config, self.disk, self.rng = world, world.config, disk, world.rng
        self.logs = Connection(world.logs, world.sources, self.rng)
        self.sources = self.logs
        self.bulletin = Bulletin(world.logs[Partition(world.topics.reports, 0)])
        self.tenure = Tenure(self, token=str(self.rng.random()))
        self.positions, self.sought = {}, defaultdict(asyncio.Event)
        self.task = asyncio.create_task(self.run(assigned))

    async def run(self, assigned):
        try:
            async with asyncio.TaskGroup() as group:
                for log in assigned:
                    group.create_task(self.deliver(log))
                await self.tenure.run(assigned)
        except* CrashError:
            pass

    def store(self, log):
        topics, store = self.world.topics, self.disk.setdefault(log, MemoryStore())
        changelog = topics.shard_state if log.topic == topics.routed else topics.publisher_state
        start = 0 if store.offset is None else store.offset + 1
        for offset, key, value in self.world.logs[Partition(changelog, log.number)].read(start):
            store.write({key: value}, offset)
        return store

    async def seek(self, log, offset):
        self.positions[log] = offset
        self.sought[log].set()

    async def deliver(self, log):
        while True:
            self.sought[log].clear()
            records = self.world.logs[log].read(self.positions.get(log, 0))[:5]
            for offset, _, record in records:
                await self.logs.hesitate()
                if self.sought[log].is_set():
                    break
                self.positions[log] = offset + 1
                copies = (
                    self.rng.choice([0, 2]) if self.rng.random() < self.logs.crash_chance else 1
                )
                for _ in range(copies):
                    await self.tenure.receive(log, offset, record)
            if not records:
                events = self.world.logs[log].grown, self.sought[log]
                waits = [asyncio.create_task(event.wait()) for event in events]
                try:
                    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for wait in waits:
                        wait.cancel()


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        kafka = {"shards": rng.randint(1, 3), "checkpoint_bytes": rng.choice([1, 20_000, 60_000])}
        settings = table(rng.choice(["impression", "impression", "user"]), "2s", kafka=kafka)
        settings["experiments"]["home"]["policy"] = "random"
        self.config = config_from(settings)
        self.topics, self.logs = Topics.of(self.config.name), defaultdict(Log)
        self.stream = edgy_stream(rng, self.config, 100, SPAN_MS)
        self.sources = [
            Partition(self.config.topics(kind)[0], number)
            for kind in self.stream._fields
            for number in range(rng.randint(1, 3))
        ]
        self.workers, self.disks, self.garbage = [], [], 0

    async def run(self):
        config = self.config
        message = codec.encode(Configure(0, config.kafka.shards, config.join, config.experiments))
        await send_update(Connection(self.logs, [], self.rng), self.topics, message)
        producing = asyncio.create_task(self.produce())
        while not producing.done():
            self.misbehave()
            await asyncio.sleep(self.rng.choice([0.1, 1, 3, 8]))
        producing.result()
        self.rebalance(crash_chance=0, zombies=False)
        return await self.settle()

    async def produce(self):
        arrivals = [
            (event["ts"] + self.rng.randrange(1900), kind, msgpack.packb(event))
            for kind, events in self.stream._asdict().items()
            for event in events
        ]
        for at_ms, kind, value in sorted(arrivals):
            await asyncio.sleep((at_ms - wall_ms()) / 1000)
            partitions = [p for p in self.sources if p.topic in self.config.topics(kind)]
            self.logs[self.rng.choice(partitions)].append(None, value)
            if kind == "impressions" and self.rng.random() < 0.05:
                self.logs[self.rng.choice(partitions)].append(None, self.rng.choice(GARBAGE))
                self.garbage += 1

    def misbehave(self):
        rng = self.rng
        for partition, log in list(self.logs.items()):
            if partition.topic.endswith("-state") and rng.random() < 0.3:
                log.compact(rng.randint(0, log.end))
        for worker in self.workers:
            (worker.logs.awake.clear if rng.random() < 0.15 else worker.logs.awake.set)()
            if rng.random() < 0.3:
                self.disks.append(copy.deepcopy(worker.disk))
        if rng.random() < 0.7:
            self.rebalance(rng.choice([0, 0.003, 0.02]), zombies=True)

    def rebalance(self, crash_chance, zombies):
        """Zombies are the old owners that have not heard, and carry on."""
        rng, survivors = self.rng, []
        for worker in self.workers:
            if worker.task.done():
                worker.task.result()
            if zombies and not worker.task.done() and rng.random() < 0.3:
                survivors.append(worker)
            else:
                worker.task.cancel()
                self.disks.append(copy.deepcopy(worker.disk))
        logs = [Partition(self.topics.routed, n) for n in range(self.config.kafka.shards)]
        assigned = defaultdict(list)
        for log in (*logs, Partition(self.topics.updates, 0)):
            assigned[rng.randrange(2)].append(log)
        for own in assigned.values():
            disk = rng.choice([{}, *self.disks[-2:], rng.choice(self.disks or [{}])])
            survivors.append(Worker(self, own, copy.deepcopy(disk)))
            survivors[-1].logs.crash_chance = crash_chance
        self.workers = survivors

    async def settle(self):
        """The report, once everything is read and every window has closed."""
        bulletin = Bulletin(self.logs[Partition(self.topics.reports, 0)])
        total = sum(map(len, self.stream)) + self.garbage
        for _ in range(300):
            await asyncio.sleep(1)
            for worker in self.workers:
                assert not worker.task.done() or worker.task.result()
            if notice := bulletin.notice(REPORT):
                report = parse_report(notice)
                arms = [arm for e in report["experiments"].values() for arm in e["arms"].values()]
                read = sum(report[kind]["read"] for kind in self.stream._fields)
                if read >= total and not any(arm["open"] for arm in arms):
                    return report
        raise AssertionError("the calm phase never caught up")

    def check(self, report):
        expected = expected_totals(self.config, *self.stream)
        if self.garbage:
            expected["counts"]["impressions", "invalid"] = self.garbage
        assert comparable(report) == expected
        rejects = dict(self.logs[Partition(self.topics.rejects, 0)].records.values())
        assert sum(b'"invalid"' in value for value in rejects.values()) == self.garbage
        self.check_versions()

    def check_versions(self):
        """Two posts of one version say the same, and a later version never knows less."""
        board, read = Board(), {}
        for key, value in self.logs[Partition(self.topics.reports, 0)].records.values():
            board.versions.clear()
            if board.take(key, value) == REPORT:
                report = parse_report(board.notices[REPORT])
                counts = [report[kind]["read"] for kind in self.stream._fields]
                assert read.setdefault(board.versions[REPORT], counts) == counts
        in_order = [read[version] for version in sorted(read)]
        assert all(list(counts) == sorted(counts) for counts in zip(*in_order, strict=True))

    async def check_bounded(self):
        """After one more checkpoint, the changelog holds that checkpoint and nothing else, and the
        ledger little more than the last lifetime of a stream that has run for several."""
        await asyncio.sleep(15)
        for worker in self.workers:
            worker.task.cancel()
        await asyncio.sleep(1)
        for worker in self.workers:
            for log in worker.tenure.runners:
                if log.topic == self.topics.routed:
                    runner = ShardRunner(self.config, worker.logs, worker.store(log), log.number)
                    runner.restore()
                    for offset, _, record in self.logs[log].read(runner.next_offset):
                        await runner.consume(offset, record)
                    await runner.consume(runner.next_offset, *Batch(0).encoded())
                    await runner.checkpoint()
                    changelog = self.logs[Partition(self.topics.shard_state, log.number)]
                    changelog.compact(changelog.end)
                    stored = {key for key, _ in changelog.records.values()}
                    assert stored == set(runner.shard.store.keys())
                    assert len(stored - runner.shard.save().needed) == 2
                    memory = runner.shard.join.memory
                    assert memory.floor_ms > START_MS + SPAN_MS / 2
                    for ledger in memory.ledgers.values():
                        live = sum(len(held.rows) for held in runner.shard.join.scan(ledger))
                        assert len(ledger.log) <= live + 4 * rowlog.SEGMENT_ROWS


def simulate(seed):
    async def main():
        world = World(seed)
        world.check(await world.run())
        await world.check_bounded()

    try:
        with asyncio.Runner(loop_factory=SkippingLoop) as runner:
            runner.run(main())
    except Exception as error:
        error.add_note(f"to repeat: tests.faults.simulation.simulate({seed})")
        raise
