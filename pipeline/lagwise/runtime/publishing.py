"""Runs the publisher: updates in; the plan, snapshots and the report out."""

import logging
from collections.abc import Callable

import msgspec
from msgspec import Struct

from lagwise.config.schema import Config
from lagwise.publishing.publisher import Publisher, PublisherState
from lagwise.publishing.timeline import Timeline, measure
from lagwise.runtime.logs import Logs, Partition
from lagwise.runtime.runner import Runner
from lagwise.runtime.sending import send_update
from lagwise.storage.blobs import Store
from lagwise.storage.checkpoints import Saved
from lagwise.wire import codec, parts
from lagwise.wire.parts import Assembler
from lagwise.wire.topics import PLAN, REPORT, TIMELINE, Topics, notice_key, snapshot_subject
from lagwise.wire.updates import Tick, Update

log = logging.getLogger(__name__)

TRIM_AFTER_BYTES = 2**20
TIMELINE_BYTES_PER_MS = 64
# A small record may cause a long fit. Charging for the time keeps a replay to a few seconds.
COST_BYTES_PER_S = 4 * 2**20


class SavedPublisher(Struct):
    state: PublisherState
    assembler: Assembler
    timeline: Timeline


class PublisherRunner(Runner):
    """It posts only for the ticks that it sent itself. Those lie at the end of the log, so neither
    a replay nor a worker that wakes from a long pause posts anything out of date."""

    def __init__(
        self, config: Config, logs: Logs, store: Store, token: str, cpu_s: Callable[[], float]
    ) -> None:
        topics = Topics.of(config.name)
        super().__init__(config, logs, store, Partition(topics.updates, 0), topics.publisher_state)
        self.publisher = Publisher(on_error=self._log_error)
        self._token = token
        self._logged_errors: set[tuple[str, type]] = set()
        self._cpu_s = cpu_s
        self._timeline, self._timeline_due_ms = Timeline(), 0
        self._logged_version: int | None = None
        self.news = True  # something has come since the last tick
        self.posted_bytes = 0
        self.fit_s = 0.0
        self._untrimmed_bytes: dict[str, int] = {}

    async def tick(self, stamp_ms: int) -> int:
        return await send_update(self.logs, self.topics, codec.encode(Tick(stamp_ms, self._token)))

    async def _apply(self, offset: int, message: bytes) -> None:
        started = self._cpu_s()
        update: Update = codec.decode(message, Update, compressed=True)
        self.publisher.apply(offset, update)
        if isinstance(update, Tick) and self._timeline.due(update.stamp_ms):
            self._timeline.add(update.stamp_ms, measure(self.publisher))
        self._unsaved_bytes += int((self._cpu_s() - started) * COST_BYTES_PER_S)
        self.news = not (isinstance(update, Tick) and update.sender == self._token)
        if not self.news and (plan := self.publisher.state.plan):
            snapshots = {
                notice_key(snapshot_subject(name), offset): codec.encode(snapshot)
                for name, snapshot in self.publisher.snapshots().items()
            }
            # The plan first: whoever has seen a report has seen the plan behind it.
            reports = {
                notice_key(PLAN, plan.version): codec.encode(plan),
                notice_key(REPORT, offset): msgspec.json.encode(self.publisher.report()),
            }
            self.fit_s = self._cpu_s() - started
            self.posted_bytes = await self._post(self.topics.policies, snapshots, offset)
            self.posted_bytes += await self._post(self.topics.reports, reports, offset)
            self._log_changes(offset)

    def _log_error(self, name: str, error: Exception) -> None:
        """Once, though it may come again at every tick."""
        if (name, type(error)) not in self._logged_errors:
            self._logged_errors.add((name, type(error)))
            log.error("%s has failed, and its last snapshot is still served", name, exc_info=error)

    def _log_changes(self, version: int) -> None:
        """Not those before this runner's first post: it has only replayed them."""
        for change in self.publisher.state.history:
            if self._logged_version is not None and change.version > self._logged_version:
                fields = {"change": msgspec.to_builtins(change)}
                log.info(
                    "%s: %s", change.experiment or "all", change.what, extra={"fields": fields}
                )
        self._logged_version = version

    async def _post(self, topic: str, notices: dict[bytes, bytes], version: int) -> int:
        """A post that trims has every subject, so all that came before it may go. Other posts
        leave out the timeline, which is large and changes seldom."""
        size = sum(map(len, notices.values()))
        self._untrimmed_bytes[topic] = self._untrimmed_bytes.get(topic, 0) + size
        trimming = self._untrimmed_bytes[topic] > max(TRIM_AFTER_BYTES, 2 * size)
        last_ms = self._timeline.last_ms
        if topic == self.topics.reports and (trimming or last_ms >= self._timeline_due_ms):
            timeline = codec.encode(self._timeline)
            notices = notices | {notice_key(TIMELINE, version): timeline}
            self._timeline_due_ms = last_ms + 1 + len(timeline) // TIMELINE_BYTES_PER_MS
            self._untrimmed_bytes[topic] += len(timeline)
        records = [(key, part) for key, notice in notices.items() for part in parts.split(notice)]
        offsets = await self.logs.append(Partition(topic, 0), records)
        if offsets and trimming:
            self._untrimmed_bytes[topic] = size
            await self.logs.trim(Partition(topic, 0), offsets[0])
        return size

    def _save(self) -> Saved:
        saved = SavedPublisher(self.publisher.state, self._assembler, self._timeline)
        return Saved(codec.encode(saved, compressed=True), {}, set())

    def _load(self, state: bytes) -> None:
        saved: SavedPublisher = codec.decode(state, SavedPublisher, compressed=True)
        self.publisher = Publisher(saved.state, on_error=self._log_error)
        self._assembler, self._timeline = saved.assembler, saved.timeline
