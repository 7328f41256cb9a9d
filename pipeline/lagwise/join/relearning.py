"""Brings a ledger's statistics in line with a changed plan, from the impressions it remembers."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from lagwise.join.attribution import Held
from lagwise.join.ledger import Learning, Ledger
from lagwise.join.outcomes import showings
from lagwise.join.transitions import Join
from lagwise.plan import BEGINNING_MS, ExperimentPlan
from lagwise.policies import statistics_for
from lagwise.rows import Array, select
from lagwise.statistics.base import Statistic

# Taking out this many times what stays leaves fewer than eight good digits of it.
MAX_CANCELLATION = 1e8


def relearn(join: Join, ledger: Ledger, plan: ExperimentPlan) -> None:
    """A statistic that the plan still wants keeps its sums, and with them what it has learnt from
    impressions that are now forgotten. Any other starts from those that are remembered."""
    before = ledger.plan
    wanted = {(s.name, s.settings): s for s in statistics_for(plan.model.experiment)}
    known = {(s.name, s.settings): s for s in ledger.learning.statistics}
    kept = {key: known[key] for key in wanted if key in known}
    if before.excluded != plan.excluded:
        learners = [statistic for statistic in kept.values() if not statistic.lasting]
        spoilt = _revise(join, ledger, plan, learners)
        ledger.restarted = bool(spoilt)
        kept = {key: statistic for key, statistic in kept.items() if statistic not in spoilt}
    if new := [statistic for key, statistic in wanted.items() if key not in kept]:
        for statistic in new:
            statistic.advance(join.closed_ms)
        _replay(join, ledger, Learning(plan, new), lambda ts: np.ones(len(ts), np.int8))
    ledger.plan, ledger.learning = plan, Learning(plan, (wanted | kept).values())


def _revise(
    join: Join, ledger: Ledger, plan: ExperimentPlan, statistics: list[Statistic]
) -> list[Statistic]:
    """Takes out what the plan newly leaves out, and puts back what it no longer does. Returns the
    statistics that this cannot mend."""
    before = ledger.plan
    if any(first_ms == BEGINNING_MS for first_ms, _ in set(plan.excluded) - set(before.excluded)):
        return statistics
    # By then a statistic has counted all that it holds back until the clock gets there.
    later_ms = max(join.closed_ms, ledger.log.newest_ms + ledger.horizon_ms)
    peaks = [_peaks(statistic, later_ms) for statistic in statistics]
    learning = Learning(replace(plan, excluded=()), statistics)
    _replay(join, ledger, learning, lambda ts: plan.counts(ts).astype(np.int8) - before.counts(ts))
    return [
        statistic
        for statistic, peak in zip(statistics, peaks, strict=True)
        if (peak > MAX_CANCELLATION * _peaks(statistic, later_ms)).any()
    ]


def _peaks(statistic: Statistic, now_ms: int) -> Array:
    return np.array([np.abs(total).max(initial=1) for total in statistic.summary(now_ms).values()])


def _replay(
    join: Join, ledger: Ledger, learning: Learning, signs_at: Callable[[Array], Array]
) -> None:
    """Adds, takes out or skips each remembered impression, by the sign for its time."""
    for remembered in join.scan(ledger):
        signs = signs_at(remembered.rows["ts"])
        for sign in (-1, 1):
            if (chosen := signs == sign).any():
                numbers, impressions = remembered.numbers, remembered.rows
                held = Held(ledger, select(numbers, chosen), select(impressions, chosen))
                rows = showings(held.rows)
                learning.tell("shown", rows, sign)
                learning.tell("closed", select(rows, rows["due"] < join.closed_ms), sign)
                learning.tell("credited", join.outcomes_of(held, every=False), sign)
