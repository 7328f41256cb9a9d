"""The site that simulated users visit. They cannot tell whether it runs in-process or on Kafka.

Time is counted in steps from 0, and a step lasts one millisecond of event time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from lagwise.config.schema import Config, Kind
from lagwise.durations import parse_instant
from lagwise.errors import UsageError
from lagwise.local import LocalPipeline
from lagwise.policies import policy_for
from lagwise.policies.choosing import Snapshot
from lagwise.rows import NEVER_MS, Array
from lagwise.wire.columns import Columns
from lagwise_sim.pending import Pending

LOCAL_START_MS = parse_instant("2025-01-01")
Question = TypeVar("Question")
Answer = TypeVar("Answer")
Recorder: TypeAlias = Callable[[Kind, Columns], None]


class Desk(ABC, Generic[Question, Answer]):
    """One kind of decision, made for many users at once, in each of the two ways."""

    @abstractmethod
    def from_snapshot(self, site: "LocalSite", question: Question) -> Answer:
        """Decides by `site.snapshot` and `site.rng`, and calls `site.log`."""

    @abstractmethod
    def through_client(self, site: "Site", client: Any, question: Question) -> Answer:
        """Calls a `lagwise.Client` for each user, after `site.at(step)` has set its clock."""


class Site(ABC):
    """Serves the config's one experiment."""

    def __init__(self, config: Config, start_ms: int) -> None:
        ((self.name, self.experiment),) = config.experiments.items()
        self.policy: Any = policy_for(self.experiment)
        self.start_ms = self.now_ms = start_ms
        self._pending: dict[Kind, Pending] = {"conversions": Pending(), "payouts": Pending()}

    @abstractmethod
    def ask(self, desk: Desk[Question, Answer], question: Question) -> Answer: ...

    def at(self, step: int) -> None:
        """Sets the clock that a client reads."""
        self.now_ms = self.start_ms + int(step)

    def convert(self, steps: Array, impression_ids: Array, **fields: Any) -> None:
        """Sends conversions when their steps come. A field is a column, or one value for all."""
        self._schedule("conversions", steps, impression_ids, fields)

    def pay(self, steps: Array, impression_ids: Array, amount: Any, **fields: Any) -> None:
        self._schedule("payouts", steps, impression_ids, fields | {"amount": amount})

    def advance(self, step: int) -> None:
        """Everything before this step has happened."""
        self._send_due(self.start_ms + step)

    @abstractmethod
    def finish(self) -> dict[str, Any]:
        """Sends all the feedback that is still to come, and returns the report."""

    @abstractmethod
    def _send(self, kind: Kind, events: Columns) -> None: ...

    def _send_due(self, before_ms: int = NEVER_MS) -> None:
        for kind, pending in self._pending.items():
            for events in pending.take(before_ms):
                self._send(kind, events)

    def _schedule(self, kind: Kind, steps: Array, ids: Array, fields: dict[str, Any]) -> None:
        columns = {name: np.broadcast_to(value, len(steps)) for name, value in fields.items()}
        self._pending[kind].add({"impression_id": ids, "ts": self.start_ms + steps, **columns})


class LocalSite(Site):
    """The production join and publisher in this process, with a snapshot at every `advance`."""

    snapshot: Snapshot

    def __init__(self, config: Config, seed: int, recorder: Recorder | None = None) -> None:
        super().__init__(config, LOCAL_START_MS)
        self.pipeline = LocalPipeline(config, seed)
        self.rng = np.random.default_rng([seed, 1])
        self.recording, self._recorder = recorder is not None, recorder
        self._issued = 0
        self._last_ms = self.start_ms
        self.advance(0)

    def ask(self, desk: Desk[Question, Answer], question: Question) -> Answer:
        return desk.from_snapshot(self, question)

    def log(self, steps: Array, **columns: Any) -> Array:
        """Logs impressions at once. Returns their ids, which it makes if no `id` is given."""
        count = len(steps)
        ids = np.arange(self._issued, self._issued + count)
        self._issued += count
        version = np.full(count, self.snapshot.version)
        events = {"id": ids, "ts": self.start_ms + steps, "version": version} | columns
        if count:
            self._send("impressions", events)
        return np.asarray(events["id"])

    def advance(self, step: int) -> None:
        super().advance(step)
        self.pipeline.advance(self.start_ms + step)
        self.snapshot = self.pipeline.publish()[self.name]

    def finish(self) -> dict[str, Any]:
        self._send_due()
        self.pipeline.finish(self._last_ms)
        return self.pipeline.report()

    def _send(self, kind: Kind, events: Columns) -> None:
        self._last_ms = max(self._last_ms, int(np.max(events["ts"])))
        for reject in self.pipeline.feed(kind, events).rejects:
            if reject.verdict == "invalid":
                raise UsageError(f"the scenario's {kind} are invalid: {reject.reason}")
        if self._recorder:
            self._recorder(kind, events)
