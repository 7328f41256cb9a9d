"""Several shards and a publisher, joined by the real wire format but by no broker."""

import asyncio

import numpy as np

from lagwise.config.schema import Source
from lagwise.join.shard import Shard
from lagwise.publishing.publisher import Publisher
from lagwise.storage.checkpoints import Checkpoints
from lagwise.storage.memory import MemoryStore
from lagwise.wire import codec
from lagwise.wire.batch import Batch
from lagwise.wire.updates import Configure, Tick, Update
from lagwise.wire.validation import BatchBuilder
from tests.streams import columns


class NoChangelog:
    async def append(self, changes):
        return []


class Sharded:
    def __init__(self, config, shards):
        self.by_user = config.join.key == "user"
        self.shards = [Shard(MemoryStore(), self.by_user) for _ in range(shards)]
        self.publisher, self.offset, self.rejects = Publisher(lead_ms=0), 0, []
        self.configure(config)

    def configure(self, config):
        self.send(Configure(0, len(self.shards), config.join, config.experiments))

    def send(self, update):
        self.offset += 1
        self.publisher.apply(self.offset, codec.decode(codec.encode(update), Update))
        self.builder = BatchBuilder(self.publisher.state.plan)
        self.route(Batch(0, plan=self.publisher.state.plan))

    def feed(self, **events):
        for kind, chunk in events.items():
            origins = np.arange(len(chunk)) + self.offset
            self.offset += len(chunk)
            self.builder.add(kind, columns(chunk), origins, Source(), None)
        self.route(self.builder.take(0, ["events/0"]))

    def route(self, batch):
        for shard, part in zip(self.shards, batch.by_shard(len(self.shards)), strict=True):
            self.offset += 1
            message = codec.encode(part)
            self.rejects += shard.apply(self.offset, codec.decode(message, Batch)).rejects

    def advance(self, now_ms, expire=True):
        for shard in self.shards:
            self.rejects += shard.advance(now_ms, expire).rejects

    def finish(self, as_of_ms):
        for shard in self.shards:
            self.rejects += shard.finish(as_of_ms).rejects

    def restart(self, number):
        store = self.shards[number].store
        checkpoints = Checkpoints(store, NoChangelog())
        self.offset += 1
        asyncio.run(checkpoints.write(self.offset, self.shards[number].save()))
        self.shards[number] = Shard(store, self.by_user)
        self.shards[number].load(Checkpoints(store, NoChangelog()).latest()[1])

    def report(self):
        for number, shard in enumerate(self.shards):
            self.send(shard.report(number, self.offset, 0))
        self.send(Tick(0))
        return self.publisher.report()
