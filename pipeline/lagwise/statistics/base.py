"""What a statistic is told, and how its sums add up.

A *showing* is one arm of one impression: a slate of three arms makes three. Its record has

    id, ts, due      the impression's id, its time, and the last moment of its window
    arm              a small integer, local to the shard: the first axis of every sum
    propensity       NaN when it was not logged
    version, bucket  the snapshot that chose it, and a `Bucket`
    x, z             the stored context and arm features; `blind` is true if they were not sent
    place            for a slate only: where in it the arm stands, from 0

and the fields that its policy lists in `logged`.

Each hook takes a sign, and must undo with -1 exactly what it did with +1. That is how the join
revises an outcome, and why the order of events cannot matter.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from lagwise.rows import Array

Sums: TypeAlias = dict[str, Array]


@dataclass(frozen=True, slots=True)
class Outcomes:
    """What has come of some showings, a column each. Retracted conversions are left out."""

    rows: Array
    closed: Array  # the window has ended
    converted: Array  # a conversion came inside the window
    reward: Array  # inside the window: 0 or 1, or the sum of values
    score: Array  # the reward as learners take it: in units of `reward_range`, and held to it
    eventual_score: Array  # the same, up to the horizon
    delay_ms: Array  # of the first conversion up to the horizon; -1 for none
    late: Array  # conversions after the window
    abandoned: Array
    cost_micros: Array  # Python's integers, where 64 bits might not hold one

    def where(self, mask: Array) -> "Outcomes":
        if np.count_nonzero(mask) == len(mask):
            return self
        (places,) = mask.nonzero()
        return Outcomes(*(getattr(self, name).take(places) for name in self.__slots__))


class Statistic:
    """Raw sums by arm, with no prior in them. Subclasses override the hooks that they need."""

    # Names the sums: `Evidence["linear.gram"]`. Policies that share a name share the sums.
    name: str
    # Whatever else decides how it sums. A change starts it afresh, from the remembered impressions.
    settings = ""
    # False for the rare statistic that also counts impressions that must not train a policy.
    training_only: ClassVar[bool] = True
    # True for money: like the books, it ignores left-out ranges and outlives its model. Its name
    # must start with "books.", by which the publisher adds up every generation.
    lasting: ClassVar[bool] = False

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        """`shapes` gives each sum's axes after the arm. Any axis grows as `add` needs it."""
        self.sums: Sums = {name: np.zeros((0, *shape)) for name, shape in shapes.items()}

    def shown(self, rows: Array, sign: int) -> None:
        """These showings were accepted."""

    def closed(self, rows: Array, sign: int) -> None:
        """Their windows have ended, with feedback or without."""

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        """They have this feedback. A showing with none is never passed, so it must add nothing."""

    def advance(self, now_ms: int) -> None:
        """The clock that closes windows has moved. It stands at -NEVER_MS until it first does."""

    def summary(self, now_ms: int) -> Sums:
        """What the publisher gets, to add to the other shards'. Must not change the state."""
        return self.sums

    def save(self) -> Any:
        """The whole state, as plain values and arrays."""
        return self.sums

    def load(self, saved: Any) -> None:
        self.sums = {name: total.copy() for name, total in saved.items()}

    def add(self, name: str, index: Array | tuple[Array, ...], values: Array | float) -> None:
        """`sums[name][index] += values`, where an index may repeat."""
        total = self.sums[name]
        values = np.asarray(values, total.dtype)  # `add.at` is slow if it must cast them
        try:
            np.add.at(total, index, values)
        except IndexError:  # it checks every index before it adds anything
            axes = index if isinstance(index, tuple) else (index,)
            np.add.at(self.grown(name, *(int(axis.max()) + 1 for axis in axes)), index, values)

    def grown(self, name: str, *lengths: int) -> Array:
        """The sum, with its leading axes at least this long."""
        self.sums[name] = padded(self.sums[name], lengths)
        return self.sums[name]


def summaries(statistics: Iterable[Statistic], now_ms: int) -> Sums:
    return {
        f"{statistic.name}.{name}": total
        for statistic in statistics
        for name, total in statistic.summary(now_ms).items()
    }


def layout(statistics: Iterable[Statistic], excluded: object) -> str:
    """Sums from two shards may be added only if this is the same for both."""
    return repr(([(statistic.name, statistic.settings) for statistic in statistics], excluded))


def padded(total: Array, lengths: Sequence[int]) -> Array:
    shape = (*map(max, total.shape, lengths), *total.shape[len(lengths) :])
    if shape == total.shape:
        return total
    larger = np.zeros(shape, total.dtype)
    larger[tuple(map(slice, total.shape))] = total
    return larger


def is_pooled(name: str) -> bool:
    """A sum whose name starts with `pooled_` is over all arms, and has no axis of them."""
    return name.rpartition(".")[2].startswith("pooled_")


def merge(arms: Sequence[str], parts: Iterable[tuple[Sequence[str], Sums]]) -> Sums:
    """Adds up sums, each given with the names of its rows, into rows in the order of `arms`.
    The totals are 64-bit floats, however a part was sent."""
    position = {arm: row for row, arm in enumerate(arms)}
    merged: Sums = {}
    for names, sums in parts:
        rows = np.array([position[arm] for arm in names], np.intp)
        for name, part in sums.items():
            shape, place = part.shape, list[Any](map(slice, part.shape))
            if not is_pooled(name):
                shape, place[0] = (len(arms), *shape[1:]), rows[: len(part)]
            merged[name] = padded(merged[name], shape) if name in merged else np.zeros(shape)
            if len(part):
                merged[name][tuple(place)] += part
    return merged
