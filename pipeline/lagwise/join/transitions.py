"""Every transition of the join.

1. Impressions and feedback are appended to logs and never changed. The only other state is which
   feedback is `waiting`, and how far the two clocks have come.
2. An impression's outcome is a function of its row, its settled feedback and the closing clock
   (`outcomes.py`). Whenever one of those changes, the old outcome is taken out of the statistics
   and the new one put in. So totals depend on which events have come, never on their order.
3. New feedback waits. It is settled, once, as soon as its impression is there too.
4. The closing clock ends windows. Closing is revisable: it forgets nothing.
5. Only the floor, which is the stream's clock less the grace, forgets. Past it an impression is
   stale, and feedback that still waits is unmatched. Each row is tested by its own time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from lagwise.errors import InvariantError
from lagwise.join import rejects
from lagwise.join.attribution import ByImpression, ByUser, Held
from lagwise.join.ledger import Ledger
from lagwise.join.outcomes import Judged, Links, judge, outcomes
from lagwise.join.rejects import Reject
from lagwise.join.verdicts import Verdicts
from lagwise.rows import NEVER_MS, Array, Feedback, copied, select
from lagwise.statistics.base import Outcomes
from lagwise.storage.blobs import Store
from lagwise.storage.rowset import RowSet
from lagwise.wire.batch import Impressions


@dataclass(frozen=True)
class Labelled:
    """Outcomes to train on elsewhere. `outcomes.rows["arm"]` is a code in `ledger.arms`."""

    ledger: Ledger
    outcomes: Outcomes


@dataclass
class Output:
    rejects: list[Reject] = field(default_factory=list)
    labelled: list[Labelled] = field(default_factory=list)


class Join:
    def __init__(self, store: Store, by_user: bool) -> None:
        self.memory = ByUser(store) if by_user else ByImpression(store)
        self.by_user = by_user
        self.waiting = RowSet()
        # Feedback that had its last verdict before an impression with its id came.
        self.disowned = RowSet()
        self.verdicts = Verdicts()
        self.closed_ms = -NEVER_MS
        self.sources: list[str] = []  # what origins point into
        self.skew_ms = 0
        self.labelling = False
        self.output = Output()

    def add_impressions(self, blocks: Sequence[Impressions], offset: int) -> None:
        """Ids are unique across experiments, so all of a batch's are checked together."""
        blocks = [self._without_stale(block) for block in blocks]
        keys, ids = (np.concatenate([b.rows[name] for b in blocks]) for name in ("key", "id"))
        arrival = np.concatenate([block.origins for block in blocks]) if len(blocks) > 1 else None
        fresh = _firsts(keys, ids, arrival)
        for _, found in self.memory.impressions_named(keys, ids):
            fresh[found.owners] = False
        self.verdicts.add("impressions", "duplicate", np.count_nonzero(~fresh))
        self.verdicts.add("impressions", "accepted", np.count_nonzero(fresh))
        for block in blocks:
            own, fresh = fresh[: len(block.rows)], fresh[len(block.rows) :]
            if len(rows := copied(select(block.rows, own))):
                self._accept(self._ledger_of(block), block.arms, rows, offset)

    def add_feedback(self, rows: Array, offset: int, clock_ms: int) -> None:
        """Writes to `rows`."""
        fresh = _firsts(rows["identity"], rows["identity"])
        fresh[self.memory.known(rows["identity"]).owners] = False
        self.verdicts.add_feedback("duplicate", rows, ~fresh)
        rows = select(rows, fresh)
        if not len(rows):
            return
        rows["due"] += self.skew_ms + self.memory.longest_horizon_ms()
        numbers = self.memory.feedback.append(rows, offset, keep_from_ms=clock_ms)
        self._wait(numbers, rows, 1)
        for held in self.memory.owners(rows):
            self._settle(held)
        if (overdue := rows["due"] < self.memory.feedback.swept_ms).any():
            self._lapse(numbers[overdue], select(rows, overdue))

    def close(self, until_ms: int) -> None:
        """Ends the windows whose last moment is before `until_ms`."""
        since_ms, self.closed_ms = self.closed_ms, max(self.closed_ms, until_ms)
        for ledger in self.memory.ledgers.values():
            for numbers, rows in ledger.log.sweep(self.closed_ms):
                held = Held(ledger, numbers, rows)
                ledger.closed(rows)
                if links := self.settled_feedback(held):
                    before = outcomes(ledger.plan.model, rows, self._judge(held, links), since_ms)
                    ledger.credited(before, -1)
                    ledger.credited(replace(before, closed=~before.closed), 1)
                self._label(held)
            for statistic in ledger.learning.statistics if since_ms < self.closed_ms else ():
                statistic.advance(self.closed_ms)

    def expire(self, floor_ms: int) -> None:
        memory = self.memory
        if floor_ms <= memory.floor_ms:
            return
        memory.floor_ms = floor_ms
        self.give_up_waiting(floor_ms)
        for ledger in memory.ledgers.values():
            ledger.log.drop_before(memory.oldest_ms(ledger))
        lifetime_ms = self.skew_ms + memory.memory_ms(memory.longest_horizon_ms())
        if memory.feedback.drop_before(floor_ms - lifetime_ms):
            self.disowned.keep(memory.feedback.holds)

    def give_up_waiting(self, until_ms: int) -> None:
        for numbers, rows in self.memory.feedback.sweep(until_ms):
            self._lapse(numbers, rows)

    def scan(self, ledger: Ledger) -> Iterator[Held]:
        """Every impression that the ledger remembers."""
        for numbers, rows in ledger.log.scan():
            if (alive := rows["ts"] >= self.memory.oldest_ms(ledger)).any():
                yield Held(ledger, select(numbers, alive), select(rows, alive))

    def settled_feedback(self, held: Held) -> Links:
        links = self._feedback(held)
        return links.where(~self.waiting.contains(links.numbers))

    def outcomes_of(self, held: Held, every: bool) -> Outcomes:
        judged = self._judge(held, self.settled_feedback(held))
        return outcomes(held.ledger.plan.model, held.rows, judged, self.closed_ms, every)

    def _ledger_of(self, block: Impressions) -> Ledger:
        if (ledger := self.memory.ledgers.get((block.experiment, block.generation))) is None:
            raise InvariantError(f"impressions of {block.experiment} came before their plan")
        return ledger

    def _without_stale(self, block: Impressions) -> Impressions:
        rows, origins = block.rows, block.origins
        stale = rows["ts"] < self.memory.floor_ms - self._ledger_of(block).horizon_ms
        if not stale.any():
            return block
        self.verdicts.add("impressions", "stale", np.count_nonzero(stale))
        self.output.rejects += rejects.stale(self.sources, select(rows, stale), origins[stale])
        return structs.replace(block, rows=select(rows, ~stale), origins=origins[~stale])

    def _accept(self, ledger: Ledger, arms: list[str], rows: Array, offset: int) -> None:
        rows["arm"] = ledger.recode(arms, rows["arm"])
        rows["due"] += ledger.plan.windows_at(rows["ts"])

        displaced = self.memory.displaced_by(rows)
        for held in displaced:
            self._unsettle(held)
        held = Held(ledger, ledger.log.append(rows, offset), rows)
        ledger.shown(rows)
        if (closed := rows["due"] < self.closed_ms).any():
            ledger.closed(select(rows, closed))
        self._settle(held, new=True)
        for held in displaced:
            self._settle(held)

    def _settle(self, held: Held, new: bool = False) -> None:
        """Gives these impressions the feedback that waits for them."""
        links = self._feedback(held)
        waits = self.waiting.contains(links.numbers)
        if new and not waits.all():
            self.disowned.add(links.numbers[~waits])
            links, waits = links.where(waits), waits[waits]
        if waits.any():
            if not waits.all():
                revised = np.isin(links.owners, links.owners[waits])
                links, waits = links.where(revised), waits[revised]
                self._credit(held, links.where(~waits), -1)
            judged = self._credit(held, links, 1)
            self._wait(links.numbers[waits], select(links.rows, waits), -1)
            self.output.rejects += rejects.misfits(
                self.sources, held.ledger.plan.model, judged, waits
            )
        self._label(held)

    def _unsettle(self, held: Held) -> None:
        """Sends these impressions' feedback back to wait."""
        links = self.settled_feedback(held)
        self._credit(held, links, -1)
        self._wait(links.numbers, links.rows, 1)

    def _credit(self, held: Held, links: Links, sign: int) -> Judged:
        judged = self._judge(held, links)
        if links:
            self.verdicts.add_feedback("joined", links.rows, judged.joined, sign)
            self.verdicts.add_feedback("late", links.rows, judged.late, sign)
            self.verdicts.add_feedback(
                "unmatched", links.rows, ~(judged.joined | judged.late), sign
            )
            model = held.ledger.plan.model
            held.ledger.credited(outcomes(model, held.rows, judged, self.closed_ms), sign)
        return judged

    def _feedback(self, held: Held) -> Links:
        links = self.memory.feedback_of(held)
        return links.where(~self.disowned.contains(links.numbers)) if self.disowned else links

    def _judge(self, held: Held, links: Links) -> Judged:
        return judge(held.ledger.plan.model, held.ledger.arms, held.rows, links)

    def _wait(self, numbers: Array, rows: Array, sign: int) -> None:
        (self.waiting.add if sign > 0 else self.waiting.remove)(numbers)
        self.verdicts.add_feedback("waiting", rows, np.ones(len(rows), bool), sign)

    def _lapse(self, numbers: Array, rows: Array) -> None:
        if not (waits := self.waiting.contains(numbers)).any():
            return
        rows = select(rows, waits)
        self._wait(numbers[waits], rows, -1)
        self.verdicts.add_feedback("unmatched", rows, np.ones(len(rows), bool))
        organic = (rows["target"] == b"") & (rows["kind"] != Feedback.PAYOUT)
        self.verdicts.add("conversions", "organic", np.count_nonzero(organic))
        self.output.rejects += rejects.orphans(self.sources, select(rows, ~organic))

    def _label(self, held: Held) -> None:
        if self.labelling and (closed := held.rows["due"] < self.closed_ms).any():
            held = Held(held.ledger, select(held.numbers, closed), select(held.rows, closed))
            self.output.labelled.append(Labelled(held.ledger, self.outcomes_of(held, every=True)))


def _firsts(keys: Array, names: Array, arrival: Array | None = None) -> Array:
    """Marks the first row with each name, by `arrival` if given. `keys` are the names' hashes."""
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return np.ones(len(keys), bool)
    first = np.zeros(len(keys), bool)
    order = np.arange(len(keys)) if arrival is None else arrival.argsort()
    first[order[np.unique(names[order], return_index=True)[1]]] = True
    return first
