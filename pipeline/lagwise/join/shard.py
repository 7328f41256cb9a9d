"""A shard: a pure function of its partition of `NAME.routed`.

Any two workers that have applied the same records hold the same state. That is why lagwise needs
no transactions or fences: the offset is the version.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from lagwise.join import rejects
from lagwise.join.clock import Clock
from lagwise.join.ledger import Ledger, SavedLedger
from lagwise.join.relearning import relearn
from lagwise.join.transitions import Join, Labelled, Output
from lagwise.join.verdicts import Verdicts
from lagwise.plan import Plan
from lagwise.rows import NEVER_MS, Array, copied
from lagwise.statistics.base import layout
from lagwise.storage.blobs import Store
from lagwise.storage.checkpoints import Saved
from lagwise.storage.rowlog import RowLog, SavedLog, evict_oldest
from lagwise.storage.rowset import RowSet
from lagwise.wire import codec
from lagwise.wire.batch import OFFSET_BITS, OFFSET_MASK, Batch
from lagwise.wire.updates import LedgerSums, ShardReport

# For the newest rows of all of a deployment's shards. Feedback mostly comes for those.
CACHE_BYTES = 160 * 2**20


class SavedShard(Struct):
    plan: Plan | None
    clock: Clock
    sources: list[str]
    marks: list[int]
    newest_ms: int
    verdicts: Verdicts
    closed_ms: int
    floor_ms: int
    ledgers: list[SavedLedger]
    feedback: SavedLog
    waiting: dict[int, Array]
    disowned: dict[int, Array]


class Shard:
    def __init__(self, store: Store, by_user: bool) -> None:
        self.store = store
        self.join = Join(store, by_user)
        self.clock = Clock()
        self.plan: Plan | None = None
        self.marks: list[int] = []  # the highest offset applied, for each of `join.sources`
        self.newest_ms = -NEVER_MS

    @property
    def unsaved_bytes(self) -> int:
        return sum(log.unsaved_bytes for log in self._logs())

    def apply(self, offset: int, batch: Batch) -> Output:
        join = self.join
        if batch.plan:
            self._follow(batch.plan)
        codes = np.array([self._source_code(source) for source in batch.sources], np.int64)
        if batch.ordered:
            batch = self._unseen(batch, codes)

        def own(origins: Array) -> Array:
            """From places in the batch's list of sources to places in the shard's."""
            recoded: Array = codes[origins >> OFFSET_BITS] << OFFSET_BITS | origins & OFFSET_MASK
            return recoded

        for bad in batch.invalid:
            join.verdicts.add(bad.kind, "invalid", 1)
            join.output.rejects.append(rejects.invalid(batch.sources, bad))
        if blocks := [replace(block, origins=own(block.origins)) for block in batch.impressions]:
            join.add_impressions(blocks, offset)
            self.newest_ms = max(self.newest_ms, *(int(b.rows["ts"].max()) for b in blocks))
        if batch.feedback is not None:
            rows = copied(batch.feedback)
            rows["origin"] = own(rows["origin"])
            join.add_feedback(rows, offset, self.clock.stream_ms)
        if batch.progress:
            self.clock.observe(batch.progress, batch.stamp_ms)
        return self._keep_time()

    def advance(self, now_ms: int, expire: bool = True) -> Output:
        """Sets the clocks by hand, for a driver that knows that nothing earlier will come."""
        self.clock.closing.now_ms = max(self.clock.closing_ms, now_ms)
        if expire:
            self.clock.stream.now_ms = max(self.clock.stream_ms, now_ms)
        return self._keep_time()

    def finish(self, as_of_ms: int) -> Output:
        """The input has ended: what still waits is unmatched."""
        self.join.give_up_waiting(NEVER_MS)
        return self.advance(as_of_ms, expire=False)

    def labelled(self) -> Iterator[Labelled]:
        """The present outcome of every remembered impression."""
        for ledger in self.join.memory.ledgers.values():
            for held in self.join.scan(ledger):
                yield Labelled(ledger, self.join.outcomes_of(held, every=True))

    def report(self, shard: int, offset: int, stamp_ms: int) -> ShardReport:
        """Everything summed so far. `offset` is that of the next record to apply."""
        now_ms = self.clock.closing_ms
        ledgers = [
            LedgerSums(
                ledger.name,
                ledger.plan.model.generation,
                layout(ledger.learning.statistics, ledger.learning.excluded),
                list(ledger.arms),
                ledger.sums(now_ms),
                ledger.restarted,
            )
            for ledger in self.join.memory.ledgers.values()
        ]
        sources = [p for s in self.clock.expected if (p := self.clock.positions.get(s))]
        remembered = sum(len(ledger.log) for ledger in self.join.memory.ledgers.values())
        return ShardReport(
            *(shard, offset, stamp_ms, now_ms, self.newest_ms, self.join.verdicts.counts, ledgers),
            lags={position.source: position.lag for position in sources},
            remembered=remembered,
            floor_ms=self.join.memory.floor_ms,
            positions={position.source: position.safe_offset for position in sources},
        )

    def save(self) -> Saved:
        join = self.join
        feedback, blobs = join.memory.feedback.save()
        ledgers = []
        for ledger in join.memory.ledgers.values():
            saved, more = ledger.save()
            ledgers.append(saved)
            blobs |= more
        state = SavedShard(
            self.plan,
            self.clock,
            join.sources,
            self.marks,
            self.newest_ms,
            join.verdicts,
            join.closed_ms,
            join.memory.floor_ms,
            ledgers,
            feedback,
            join.waiting.save(),
            join.disowned.save(),
        )
        needed = {key for log in self._logs() for key in log.blob_keys()}
        return Saved(codec.encode(state, compressed=True), blobs, needed)

    def load(self, state: bytes) -> None:
        saved: SavedShard = codec.decode(state, SavedShard, compressed=True)
        join = self.join
        self.clock, self.marks, self.newest_ms = saved.clock, saved.marks, saved.newest_ms
        join.sources, join.verdicts, join.closed_ms = saved.sources, saved.verdicts, saved.closed_ms
        join.waiting, join.disowned = RowSet(saved.waiting), RowSet(saved.disowned)
        join.memory.floor_ms = saved.floor_ms
        join.memory.feedback.load(saved.feedback)
        for each in saved.ledgers:
            ledger = Ledger.load(each, self.store, join.by_user)
            join.memory.ledgers[each.name, each.plan.model.generation] = ledger
        if saved.plan:
            self._adopt(saved.plan)

    def stored(self) -> None:
        """What `save` gave is now in the store, so memory may let go of it."""
        for log in self._logs():
            log.stored()

    def _logs(self) -> list[RowLog]:
        memory = self.join.memory
        return [memory.feedback, *(ledger.log for ledger in memory.ledgers.values())]

    def _keep_time(self) -> Output:
        self.join.close(self.clock.closing_ms)
        if self.plan and self.clock.stream_ms > -NEVER_MS:
            self.join.expire(self.clock.stream_ms - self.plan.join.grace_ms)
        evict_oldest(self._logs(), CACHE_BYTES // (self.plan.shards if self.plan else 1))
        output, self.join.output = self.join.output, Output()
        return output

    def _follow(self, plan: Plan) -> None:
        """An intake that lags may bring an older plan: its ledgers exist, but do not learn."""
        ledgers = self.join.memory.ledgers
        if self.plan is None or plan.version > self.plan.version:
            self._adopt(plan)
        for name, wanted in plan.experiments.items():
            ledger = ledgers.get((name, wanted.model.generation))
            if ledger is None:
                ledger = Ledger(name, wanted, self.store, self.join.by_user)
                ledger.start_at(self.join.closed_ms)
                ledgers[name, wanted.model.generation] = ledger
            elif plan is self.plan and wanted != ledger.plan:
                relearn(self.join, ledger, wanted)
        newest = dict(sorted(ledgers))
        for (name, generation), ledger in ledgers.items():
            if generation < newest[name]:
                ledger.retire()

    def _adopt(self, plan: Plan) -> None:
        self.plan = plan
        self.join.skew_ms, self.join.labelling = plan.join.skew_ms, plan.join.outcomes

    def _source_code(self, source: str) -> int:
        if source not in self.join.sources:
            self.join.sources.append(source)
            self.marks.append(-1)
        return self.join.sources.index(source)

    def _unseen(self, batch: Batch, codes: Array) -> Batch:
        """Drops what an intake has sent before. Those are not duplicates: they are one event."""
        marks, origins = np.array(self.marks, np.int64)[codes], batch.origins()

        def unseen(origins: Array) -> Array:
            return np.asarray(origins & OFFSET_MASK > marks[origins >> OFFSET_BITS])

        if not unseen(origins).all():
            batch = batch.where(unseen)
        np.maximum.at(marks, origins >> OFFSET_BITS, origins & OFFSET_MASK)
        for code, mark in zip(codes.tolist(), marks.tolist(), strict=True):
            self.marks[code] = max(self.marks[code], mark)  # a source may be listed twice
        return batch
