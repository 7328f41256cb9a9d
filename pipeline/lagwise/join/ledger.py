"""One shard's impressions of one experiment, and the statistics that they feed."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from lagwise.join.outcomes import showings
from lagwise.plan import ExperimentPlan
from lagwise.policies import policy_for, statistics_for
from lagwise.rows import NO_ARM, OTHER_ARMS, Array, Bucket, select
from lagwise.statistics.base import Outcomes, Statistic, Sums, summaries
from lagwise.statistics.counts import Books
from lagwise.storage.blobs import Store
from lagwise.storage.index import HashIndex
from lagwise.storage.rowlog import RowLog, SavedLog
from lagwise.storage.timeline import Timeline


class SavedLedger(Struct):
    name: str
    plan: ExperimentPlan
    current: bool
    arms: list[str]
    log: SavedLog
    books: Sums
    statistics: dict[str, Any]
    restarted: bool = False


class Learning:
    """Passes events on to a set of statistics, each getting the ones that it may learn from."""

    def __init__(self, plan: ExperimentPlan, statistics: Iterable[Statistic]) -> None:
        self.statistics = list(statistics)
        learners = [statistic for statistic in self.statistics if not statistic.lasting]
        self.lasting = [statistic for statistic in self.statistics if statistic.lasting]
        self._counting = [statistic for statistic in learners if not statistic.training_only]
        self._training = [statistic for statistic in learners if statistic.training_only]
        self.excluded, self._counts = plan.excluded, plan.counts
        policy = policy_for(plan.model.experiment)
        self.contextual, self.most_arms = policy.contextual, policy.most_arms()

    def tell(self, hook: str, news: Array | Outcomes, sign: int) -> None:
        """Calls `shown`, `closed` or `credited`."""
        _call(self.lasting, hook, news, sign)
        if self.excluded:
            news = _where(news, self._counts(_rows(news)["ts"]))
        _call(self._counting, hook, news, sign)
        if self._training:
            trains = _rows(news)["bucket"] != Bucket.DEPLOYMENT.value
            if self.contextual:
                trains &= ~_rows(news)["blind"]
            _call(self._training, hook, _where(news, trains), sign)


def _rows(news: Array | Outcomes) -> Array:
    return news.rows if isinstance(news, Outcomes) else news


def _where(news: Array | Outcomes, mask: Array) -> Array | Outcomes:
    return news.where(mask) if isinstance(news, Outcomes) else select(news, mask)


def _call(statistics: list[Statistic], hook: str, news: Array | Outcomes, sign: int) -> None:
    if len(_rows(news)):
        for statistic in statistics:
            getattr(statistic, hook)(news, sign)


class Ledger:
    """A new generation of the experiment's model gets a new ledger. The old one stops learning,
    but keeps its books and takes feedback until its impressions have expired."""

    def __init__(self, name: str, plan: ExperimentPlan, store: Store, by_user: bool) -> None:
        self.name, self.plan, self.current = name, plan, True
        self.ids, self.timeline = HashIndex("key"), Timeline()
        self.log = RowLog(store, [self.ids, self.timeline] if by_user else [self.ids])
        self.arms: dict[str, int] = {}
        self.books = Books()
        self.restarted = False  # whether the last rebuild had to start a statistic afresh
        self.learning = Learning(plan, statistics_for(plan.model.experiment))

    @property
    def horizon_ms(self) -> int:
        return self.plan.model.experiment.horizon_ms

    def start_at(self, closed_ms: int) -> None:
        """For a ledger that joins a shard whose clock is already running."""
        self.log.swept_ms = closed_ms
        for statistic in self.learning.statistics:
            statistic.advance(closed_ms)

    def retire(self) -> None:
        self.current = False
        self.learning = Learning(self.plan, self.learning.lasting)

    def recode(self, arms: Sequence[str], codes: Array) -> Array:
        """From places in a batch's list of arms to places in this ledger's."""
        used = np.bincount(np.minimum(codes.ravel(), len(arms)), minlength=len(arms) + 1)
        own = np.full(len(arms) + 1, NO_ARM, np.uint16)
        for place in used[:-1].nonzero()[0].tolist():
            arm = arms[place]
            if arm not in self.arms and len(self.arms) >= self.learning.most_arms:
                arm = arm if arm in self.plan.model.experiment.arms else OTHER_ARMS
            own[place] = self.arms.setdefault(arm, len(self.arms))
        return own.take(codes, mode="clip")

    def shown(self, impressions: Array) -> None:
        rows = showings(impressions)
        self.books.shown(rows, 1)
        self.learning.tell("shown", rows, 1)

    def closed(self, impressions: Array) -> None:
        rows = showings(impressions)
        self.books.closed(rows, 1)
        self.learning.tell("closed", rows, 1)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        self.books.credited(outcomes, sign)
        self.learning.tell("credited", outcomes, sign)

    def sums(self, now_ms: int) -> Sums:
        return summaries([self.books, *self.learning.statistics], now_ms)

    def save(self) -> tuple[SavedLedger, dict[bytes, bytes]]:
        log, blobs = self.log.save()
        statistics = {statistic.name: statistic.save() for statistic in self.learning.statistics}
        state = self.name, self.plan, self.current, list(self.arms), log, self.books.save()
        return SavedLedger(*state, statistics, self.restarted), blobs

    @classmethod
    def load(cls, saved: SavedLedger, store: Store, by_user: bool) -> "Ledger":
        ledger = cls(saved.name, saved.plan, store, by_user)
        ledger.arms = {arm: code for code, arm in enumerate(saved.arms)}
        ledger.log.load(saved.log)
        ledger.books.load(saved.books)
        ledger.restarted = saved.restarted
        if not saved.current:
            ledger.retire()
        for statistic in ledger.learning.statistics:
            statistic.load(saved.statistics[statistic.name])
        return ledger
