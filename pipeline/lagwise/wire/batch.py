"""A batch: the one kind of message in `NAME.routed`, and all that a shard ever learns from."""

from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from lagwise.config.schema import Kind
from lagwise.plan import Plan
from lagwise.rows import NEVER_MS, Array, select
from lagwise.wire import codec, parts

# An event's origin is one integer: its source's place in `Batch.sources`, then its offset there.
OFFSET_BITS = 48
OFFSET_MASK = 2**OFFSET_BITS - 1


class Impressions(Struct, frozen=True):
    """Valid impressions of one experiment. `rows["arm"]` points into `arms`."""

    experiment: str
    generation: int
    arms: list[str]
    rows: Array
    origins: Array


class Invalid(Struct, frozen=True, array_like=True):
    kind: Kind
    reason: str
    origin: int
    # Where the event would have gone if valid: a second reading must reach the same shard.
    route: int
    excerpt: bytes = b""


class Witness(Struct, frozen=True, array_like=True):
    offset: int
    digest: int  # of the record's value


class Position(Struct, frozen=True, array_like=True):
    """How far one source partition has been read. A time that is not known is -NEVER_MS."""

    source: str
    next_offset: int  # all before it has been routed to this shard
    safe_offset: int  # all before it has been routed to every shard
    witness: Witness | None  # the last record before `safe_offset`
    passed_ms: int  # an event time that it has gone beyond
    ended_ms: int  # wall time at which it last had nothing more to give
    lag: int


class Progress(Struct, frozen=True):
    positions: list[Position]
    expected: list[str]  # every source partition, whoever reads it
    front_ms: int  # an impression time that no stray timestamp can have moved
    newest_ms: int  # a bolder one, good enough to close windows by
    newest_seen_ms: int = NEVER_MS  # the wall time at which that one was read, if earlier


class Inquiry(Struct, frozen=True):
    """`lagwise trace` asks for an impression's story. It changes no state."""

    impression_id: str
    token: str  # names the answer


class Batch(Struct, frozen=True, omit_defaults=True):
    stamp_ms: int
    sources: list[str] = []  # "topic/partition", or a file's name
    # Sources are read in order and at least once, so an offset seen before is no new event.
    ordered: bool = True
    plan: Plan | None = None
    impressions: list[Impressions] = []
    feedback: Array | None = None  # conversions and payouts; the origin is a field
    invalid: list[Invalid] = []
    progress: Progress | None = None
    inquiry: Inquiry | None = None

    def origins(self) -> Array:
        columns = [block.origins for block in self.impressions]
        columns += [] if self.feedback is None else [self.feedback["origin"]]
        return np.concatenate([*columns, np.array([bad.origin for bad in self.invalid], np.int64)])

    def where(self, wanted: Callable[[Array], Array]) -> "Batch":
        """The events whose origins are wanted."""
        masks = [wanted(block.origins) for block in self.impressions]
        feedback = None if self.feedback is None else wanted(self.feedback["origin"])
        invalid = wanted(np.array([bad.origin for bad in self.invalid], np.int64))
        return self._masked(masks, feedback, invalid)

    def by_shard(self, shards: int) -> Iterator["Batch"]:
        owners = [routes(block.rows) % shards for block in self.impressions]
        feedback = None if self.feedback is None else routes(self.feedback) % shards
        invalid = np.array([bad.route % shards for bad in self.invalid])
        for shard in range(shards):
            masks = [owner == shard for owner in owners]
            yield self._masked(
                masks, None if feedback is None else feedback == shard, invalid == shard
            )

    def encoded(self) -> list[bytes]:
        """As records that fit Kafka."""
        return parts.split(codec.encode(self))

    def _masked(self, masks: list[Array], feedback: Array | None, invalid: Array) -> "Batch":
        blocks = [
            replace(block, rows=select(block.rows, mask), origins=select(block.origins, mask))
            for block, mask in zip(self.impressions, masks, strict=True)
            if mask.any()
        ]
        rows = None
        if self.feedback is not None and feedback is not None and feedback.any():
            rows = select(self.feedback, feedback)
        kept = [bad for bad, keep in zip(self.invalid, invalid, strict=True) if keep]
        return replace(self, impressions=blocks, feedback=rows, invalid=kept)


def routes(rows: Array) -> Array:
    """The hash that picks each event's shard: its user's if it has one, else its impression's."""
    if "user" in (rows.dtype.names or ()):
        return rows["user"].astype("S4").view("<u4")
    return rows["key"].astype(np.uint32)
