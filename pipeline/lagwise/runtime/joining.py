"""Runs one shard: batches in; rejects, outcomes and reports out."""

import logging

import msgspec

from lagwise.config.schema import Config
from lagwise.join.labels import outcome_records
from lagwise.join.rejects import Reject, place_of
from lagwise.join.shard import Shard
from lagwise.join.tracing import trace
from lagwise.runtime.logs import Logs, Partition, Record
from lagwise.runtime.runner import Runner
from lagwise.storage.blobs import Store
from lagwise.storage.checkpoints import Saved
from lagwise.wire import codec, parts
from lagwise.wire.batch import Batch, Inquiry
from lagwise.wire.topics import Topics, answer_subject, notice_key

log = logging.getLogger(__name__)


class ShardRunner(Runner):
    def __init__(self, config: Config, logs: Logs, store: Store, number: int) -> None:
        topics = Topics.of(config.name)
        super().__init__(config, logs, store, Partition(topics.routed, number), topics.shard_state)
        self.shard = Shard(store, by_user=config.join.key == "user")
        self.reported_offset = -1

    def report(self, stamp_ms: int) -> bytes:
        """The encoded sums, for `send_update`. They need not wait for a checkpoint."""
        self.reported_offset = self.next_offset
        report = self.shard.report(self.log.number, self.next_offset, stamp_ms)
        return codec.encode(report, compressed=True)

    def _stored(self) -> None:
        self.shard.stored()

    async def _apply(self, offset: int, message: bytes) -> None:
        batch: Batch = codec.decode(message, Batch)
        if batch.inquiry:
            await self._answer(offset, batch.inquiry)
            return
        output = self.shard.apply(offset, batch)
        # Beside a long id, rows take far more memory than they did in the message.
        self._unsaved_bytes = max(self._unsaved_bytes, self.shard.unsaved_bytes - len(message))
        if output.rejects:
            rejects = [_reject_record(reject) for reject in output.rejects]
            await self.logs.append(Partition(self.topics.rejects, 0), rejects)
        for labelled in output.labelled:
            partition = Partition(self.topics.outcomes, self.log.number)
            await self.logs.append(partition, outcome_records(labelled))

    async def _answer(self, offset: int, inquiry: Inquiry) -> None:
        try:
            story = msgspec.json.encode(trace(self.shard.join, inquiry.impression_id))
        except Exception:  # the question stays in the log, and would stop every later owner too
            log.exception("could not trace %r", inquiry.impression_id)
            return
        key = notice_key(answer_subject(inquiry.token, self.log.number), offset)
        records = [(key, part) for part in parts.split(story)]
        await self.logs.append(Partition(self.topics.reports, 0), records)

    def _save(self) -> Saved:
        saved = self.shard.save()
        return saved._replace(state=codec.encode((self._assembler, saved.state)))

    def _load(self, state: bytes) -> None:
        self._assembler, state = codec.decode(state, tuple[parts.Assembler, bytes])
        self.shard.load(state)


def _reject_record(reject: Reject) -> Record:
    """Keyed by its origin, so that a repeat after a crash can be told from a new one."""
    body = {
        "kind": reject.kind.removesuffix("s"),
        "verdict": reject.verdict,
        "reason": reject.reason,
        **place_of(reject.source, reject.offset),
        "event": reject.event,
        "value_base64": reject.excerpt or None,
    }
    return f"{reject.source}/{reject.offset}/{body['kind']}".encode(), msgspec.json.encode(body)
