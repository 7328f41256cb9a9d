"""Runs a pure function of one log partition, and checkpoints it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from lagwise.config.schema import Config
from lagwise.errors import InvariantError
from lagwise.runtime.logs import Logs, Partition
from lagwise.storage.blobs import Store
from lagwise.storage.checkpoints import Checkpoints, Saved
from lagwise.wire.parts import Assembler
from lagwise.wire.topics import Topics

# Replaying even an empty record takes about as long as this many bytes of events.
RECORD_COST_BYTES = 4096


@dataclass(frozen=True)
class _Changelog:
    logs: Logs
    partition: Partition

    async def append(self, changes: Mapping[bytes, bytes | None]) -> list[int]:
        return await self.logs.append(self.partition, list(changes.items()))


class Runner(ABC):
    """After any exception a runner's state is unknown: drop it, and restore another. Once a record
    has failed, every later record and checkpoint raises that failure again."""

    def __init__(
        self, config: Config, logs: Logs, store: Store, log: Partition, changelog: str
    ) -> None:
        self.config, self.logs, self.log = config, logs, log
        self.topics = Topics.of(config.name)
        self.next_offset = 0
        self._assembler = Assembler()  # part of the state
        partition = Partition(changelog, log.number)
        self._checkpoints = Checkpoints(store, _Changelog(logs, partition))
        self._checkpointed = self._state_bytes = 0
        # Shards fill at one pace. A head start keeps their checkpoints from all falling at once.
        self._unsaved_bytes = config.kafka.checkpoint_bytes * log.number // config.kafka.shards
        self.applying = asyncio.Lock()
        self._failure: BaseException | None = None  # of a record, which may be half applied

    @abstractmethod
    async def _apply(self, offset: int, message: bytes) -> None:
        """Changes the state with no `await` in between, and returns once its output is safe."""

    @abstractmethod
    def _save(self) -> Saved: ...

    @abstractmethod
    def _load(self, state: bytes) -> None: ...

    def restore(self) -> None:
        if latest := self._checkpoints.latest():
            self.next_offset, state = latest
            self._checkpointed, self._state_bytes = self.next_offset, len(state)
            self._load(state)

    @property
    def checkpoints_owed(self) -> float:
        """One is due from 1 on. However large the state, rewriting it stays a small share of the
        work."""
        return self._unsaved_bytes / max(self.config.kafka.checkpoint_bytes, 4 * self._state_bytes)

    async def consume(self, offset: int, record: bytes) -> None:
        async with self.applying:
            if self._failure:
                raise self._failure
            if offset != self.next_offset:
                raise InvariantError(f"{self.log} gave offset {offset}, not {self.next_offset}")
            self.next_offset += 1
            try:
                if (message := self._assembler.add(record)) is not None:
                    await self._apply(offset, message)
            except BaseException as failure:
                self._failure = failure
                raise
        self._unsaved_bytes += max(len(message or b""), RECORD_COST_BYTES)

    async def checkpoint(self) -> None:
        """One at a time. Records go on being applied while it is written."""
        async with self.applying:
            if self._failure:
                raise self._failure
            saved, offset, self._unsaved_bytes = self._save(), self.next_offset, 0
        await self._checkpoints.write(offset, saved)
        previous, self._checkpointed = self._checkpointed, offset
        self._state_bytes = len(saved.state)
        self._stored()
        # A worker that is restoring just now may have found only the previous checkpoint.
        await self.logs.trim(self.log, previous)

    def _stored(self) -> None:  # noqa: B027
        """The last checkpoint is now in the local store."""
