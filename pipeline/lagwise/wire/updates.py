"""The messages in `NAME.updates`: all that the publisher ever learns from."""

from typing import Literal, TypeAlias

from msgspec import Struct

from lagwise.config.schema import Experiment, Join
from lagwise.rows import Array


class Message(Struct, frozen=True, tag=True):
    pass


class LedgerSums(Struct, frozen=True):
    experiment: str
    generation: int
    layout: str
    arms: list[str]
    sums: dict[str, Array]
    restarted: bool = False


class ShardReport(Message, frozen=True):
    """Totals since the beginning, never increments: losing or repeating one does no harm."""

    shard: int
    offset: int
    stamp_ms: int
    now_ms: int  # its closing clock
    newest_ms: int  # its latest impression
    verdicts: dict[str, int]
    ledgers: list[LedgerSums]
    lags: dict[str, int]  # records not yet read, by source partition
    remembered: int  # impressions in its ledgers
    floor_ms: int  # it has forgotten the impressions that are more than a horizon older
    positions: dict[str, int]  # where reading would start again, by source partition


class Configure(Message, frozen=True):
    """A worker has started with this config."""

    stamp_ms: int
    shards: int
    join: Join
    experiments: dict[str, Experiment]


class Tick(Message, frozen=True):
    """Time to fit. Its offset is the version of what comes of it, and seeds the draws."""

    stamp_ms: int
    sender: str = ""


class Command(Message, frozen=True, kw_only=True):
    """An operator's. It is kept in the history, with what came of it."""

    stamp_ms: int
    author: str
    note: str = ""


class SetWindow(Command, frozen=True):
    experiment: str
    window_ms: int | Literal["auto"] | None  # None goes back to the config's


class Freeze(Command, frozen=True):
    experiment: str


class Resume(Command, frozen=True):
    experiment: str


class Rollback(Command, frozen=True):
    """Serves, frozen, the last kept snapshot that is at or before both bounds."""

    experiment: str
    version: int | None = None
    before_ms: int | None = None


class Rebuild(Command, frozen=True):
    """Takes the impressions of a time range out of the statistics; None puts all ranges back."""

    experiment: str
    without: tuple[int, int] | None
    feedback_too: bool = False  # also every impression that could have feedback in the range


class Reread(Command, frozen=True):
    """Forgets the offsets of these source partitions, and reads them from their start."""

    partitions: list[str]


ExperimentCommand: TypeAlias = SetWindow | Freeze | Resume | Rollback | Rebuild
Update: TypeAlias = ShardReport | Configure | Tick | ExperimentCommand | Reread
