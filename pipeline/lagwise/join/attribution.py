"""Which feedback belongs to which impression."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lagwise.join.ledger import Ledger
from lagwise.join.outcomes import Links
from lagwise.rows import NEVER_MS, RETRACTION, Array, Feedback, concatenate, select
from lagwise.storage.blobs import Store
from lagwise.storage.index import HashIndex
from lagwise.storage.rowlog import RowLog
from lagwise.storage.timeline import Timeline, distinct_moments

# Stands for the rows of a log that has none yet, and so no record type.
NO_FEEDBACK = np.zeros(
    0, [("ts", "i8"), ("kind", "u1"), ("value", "f8"), ("identity", "u8"), ("arm", "S1")]
)


class Held(NamedTuple):
    """Some of a ledger's impressions, each once."""

    ledger: Ledger
    numbers: Array
    rows: Array


def fetch(log: RowLog, which: Array, numbers: Array) -> Links:
    """An index's answer, with the rows, less those that have been dropped."""
    if not len(numbers) and not log.size:
        return Links(which, numbers, NO_FEEDBACK)
    held = log.holds(numbers)
    numbers = select(numbers, held)
    return Links(select(which, held), numbers, log.take(numbers))


class ByImpression:
    """Feedback names its impression."""

    def __init__(self, store: Store, *indexes: Timeline) -> None:
        self.ledgers: dict[tuple[str, int], Ledger] = {}
        self.targets, self.identities = HashIndex("key"), HashIndex("identity")
        self.feedback = RowLog(store, [self.targets, self.identities, *indexes])
        self.floor_ms = -NEVER_MS  # the stream's clock less the grace

    def memory_ms(self, horizon_ms: int) -> int:
        """How far before the floor an impression with this horizon is still remembered."""
        return horizon_ms

    def longest_horizon_ms(self) -> int:
        """Of the ledgers that may yet take feedback."""
        ledgers = self.ledgers.values()
        return max((each.horizon_ms for each in ledgers if self._active(each)), default=0)

    def oldest_ms(self, ledger: Ledger) -> int:
        return self.floor_ms - self.memory_ms(ledger.horizon_ms)

    def impressions_named(self, keys: Array, ids: Array) -> Iterator[tuple[Ledger, Links]]:
        for ledger in self.ledgers.values():
            which, numbers = ledger.ids.find(keys)
            if len(which) and (found := fetch(ledger.log, which, numbers)):
                alive = found.rows["ts"] >= self.oldest_ms(ledger)
                if len(found := found.where(alive & (found.rows["id"] == ids[found.owners]))):
                    yield ledger, found

    def known(self, identities: Array) -> Links:
        found = fetch(self.feedback, *self.identities.find(identities))
        return found.where(found.rows["identity"] == identities[found.owners]) if found else found

    def owners(self, feedback: Array) -> Iterator[Held]:
        """The impressions that this feedback belongs to."""
        for ledger, found in self.impressions_named(feedback["key"], feedback["target"]):
            yield _once(ledger, found.numbers, found.rows)

    def feedback_of(self, held: Held) -> Links:
        found = fetch(self.feedback, *self.targets.find(held.rows["key"]))
        return (
            found.where(found.rows["target"] == held.rows["id"][found.owners]) if found else found
        )

    def displaced_by(self, impressions: Array) -> list[Held]:
        """Impressions that may lose feedback to these, which are about to be added."""
        return []

    def _active(self, ledger: Ledger) -> bool:
        return ledger.current or ledger.log.newest_ms + ledger.horizon_ms >= self.floor_ms


class ByUser(ByImpression):
    """Feedback that names no impression goes to its user's latest one at or before it, if that is
    within the horizon. Of several at the same time, the greatest id wins. A retract goes where its
    conversion went."""

    def __init__(self, store: Store) -> None:
        self.timeline = Timeline()
        super().__init__(store, self.timeline)

    def memory_ms(self, horizon_ms: int) -> int:
        # An impression that is nearly stale can still take feedback from one a horizon before it.
        return 2 * self.longest_horizon_ms()

    def owners(self, feedback: Array) -> Iterator[Held]:
        unnamed = select(feedback, feedback["target"] == b"")
        if len(unnamed) < len(feedback):
            yield from super().owners(select(feedback, feedback["target"] != b""))
        retracts = unnamed["kind"] == Feedback.RETRACT
        if retracts.any():
            undone = self.known(unnamed["identity"][retracts] ^ RETRACTION).rows
            unnamed = concatenate([select(unnamed, ~retracts), undone])
        yield from self._last_touches(unnamed["user"], unnamed["ts"])

    def feedback_of(self, held: Held) -> Links:
        pieces = [super().feedback_of(held)]
        users, ts = held.rows["user"], held.rows["ts"]
        ends_ms = ts + held.ledger.horizon_ms
        places = (self.timeline.earliest(users, ts) <= ends_ms).nonzero()[0]
        if not len(places):
            return pieces[0]
        users, ts, ends_ms = users[places], ts[places], ends_ms[places]
        winners = [h.numbers for h in self._last_touches(users, ts) if h.ledger is held.ledger]
        wins = np.isin(held.numbers[places], winners[0] if winners else [])
        for ledger in self.ledgers.values():
            ends_ms = np.minimum(ends_ms, ledger.timeline.earliest(users, ts + 1) - 1)
        which, numbers = self.timeline.between(users[wins], ts[wins], ends_ms[wins])
        found = fetch(self.feedback, places[wins][which], numbers)
        found = found.where(
            (found.rows["target"] == b"") & (found.rows["kind"] != Feedback.RETRACT)
        )
        retracts = self.known(found.rows["identity"] ^ RETRACTION)
        pieces += found, Links(found.owners[retracts.owners], retracts.numbers, retracts.rows)
        return Links(
            np.concatenate([piece.owners for piece in pieces]),
            np.concatenate([piece.numbers for piece in pieces]),
            concatenate([piece.rows for piece in pieces]),
        )

    def displaced_by(self, impressions: Array) -> list[Held]:
        users, ts = impressions["user"], impressions["ts"]
        followed = self.timeline.earliest(users, ts) <= ts + self.longest_horizon_ms()
        return list(self._last_touches(users[followed], ts[followed]))

    def _last_touches(self, users: Array, ts: Array) -> Iterator[Held]:
        ledgers = [ledger for ledger in self.ledgers.values() if ledger.log.size]
        if not (ledgers and len(users)):
            return
        latest_ms = np.max([ledger.timeline.latest(users, ts) for ledger in ledgers], axis=0)
        remembered = latest_ms >= self.oldest_ms(ledgers[0])
        users, latest_ms = distinct_moments(users[remembered], latest_ms[remembered])
        ranges = users, latest_ms, latest_ms
        tied = [fetch(ledger.log, *ledger.timeline.between(*ranges)) for ledger in ledgers]
        which = np.concatenate([found.owners for found in tied])
        order = np.lexsort((np.concatenate([found.rows["id"] for found in tied]), which))
        wins = np.zeros(len(which), bool)
        wins[order[np.diff(which[order], append=-1) != 0]] = True
        for ledger, found in zip(ledgers, tied, strict=True):
            winners, wins = found.where(wins[: len(found)]), wins[len(found) :]
            if winners:
                yield Held(ledger, winners.numbers, winners.rows)


def _once(ledger: Ledger, numbers: Array, rows: Array) -> Held:
    numbers, firsts = np.unique(numbers, return_index=True)
    return Held(ledger, numbers, rows.take(firsts))
