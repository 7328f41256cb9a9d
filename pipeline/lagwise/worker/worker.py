"""One worker, from its start to a signal or its first failure."""

import asyncio
import logging
import time
import uuid
from collections.abc import Coroutine, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lagwise.config.schema import Config
from lagwise.durations import wall_ms
from lagwise.runtime.logs import Logs, Partition, Sources
from lagwise.runtime.sending import send_update
from lagwise.runtime.tenure import Tenure
from lagwise.storage.blobs import Store
from lagwise.wire import codec
from lagwise.wire.topics import Topics
from lagwise.wire.updates import Configure
from lagwise.worker.app import App
from lagwise.worker.bulletin import Bulletin
from lagwise.worker.memory import tune_memory
from lagwise.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

LEAVE_S = 5


class Worker:
    """The Faust app's owner, and each tenure's host."""

    wall_ms = staticmethod(wall_ms)
    cpu_s = staticmethod(time.thread_time)

    def __init__(self, config: Config, logs: Logs, sources: Sources, cache: Path) -> None:
        self.config, self.logs, self.sources = config, logs, sources
        self.bulletin = Bulletin(config)
        self.watchdog = Watchdog(config.kafka, self._signs_of_life)
        self.tenure: Tenure | None = None
        self._tenure_task: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[BaseException | None] = asyncio.Future()
        self._app = App(config, cache, self)

    @property
    def ready(self) -> bool:
        return self.tenure is not None and self.tenure.ready

    async def run(self) -> None:
        """Returns after `stop`, or raises the first failure. No checkpoint is taken either way:
        the next owner replays the little that has come since the last."""
        self.spawn(self._start())
        self.spawn(self.bulletin.follow())
        self.spawn(self.watchdog.run())
        failure = await self._ended
        for task in self._tasks:
            task.cancel()
        # Leaving the group spares the other workers the session timeout.
        await asyncio.wait([asyncio.create_task(self._leave())], timeout=LEAVE_S)
        if failure:
            raise failure
        for table in self._app.tables_by_log.values():
            table.blobs.close()

    def stop(self) -> None:
        self._end(None)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs a task whose failure is the worker's."""

        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.fail(error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    def fail(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        self._end(error)

    def recovered(self) -> None:
        if not self._ended.done():
            self._drop_tenure()
            self.tenure = Tenure(self, uuid.uuid4().hex)
            self._tenure_task = self.spawn(self.tenure.run(self._app.assigned_logs()))

    async def revoked(self) -> None:
        """Every partition is restored afresh after a rebalance, kept or not: another worker may
        have owned it in between."""
        if self._drop_tenure():
            log.info("rebalancing")

    async def receive(self, partition: Partition, offset: int, record: bytes) -> None:
        if self.tenure:
            await self.tenure.receive(partition, offset, record)

    def store(self, log: Partition) -> Store:
        return self._app.tables_by_log[log.topic].blobs.partition(log.number)

    async def seek(self, log: Partition, offset: int) -> None:
        await self._app.seek(log, offset)

    async def _start(self) -> None:
        config = self.config
        message = Configure(wall_ms(), config.kafka.shards, config.join, config.experiments)
        await send_update(self.logs, Topics.of(config.name), codec.encode(message))
        self._app.finalize()
        await self._app.start()
        tune_memory()

    async def _leave(self) -> None:
        with suppress(Exception):
            await self._app.leave_group()

    def _end(self, failure: BaseException | None) -> None:
        self._drop_tenure()
        if not self._ended.done():
            self._ended.set_result(failure)

    def _drop_tenure(self) -> Tenure | None:
        tenure, self.tenure = self.tenure, None
        if tenure and self._tenure_task:
            tenure.runners.clear()
            self._tenure_task.cancel()
        return tenure

    def _signs_of_life(self) -> dict[str, Hashable]:
        if self.tenure is None:
            tables = self._app.tables_by_log.values()
            return {"recovery": (self._app.rebalancing_count, *(t.blobs.recovered for t in tables))}
        return dict(self.tenure.signs_of_life())
