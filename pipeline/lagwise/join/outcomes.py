"""What an impression's feedback amounts to: a pure function of the two, whatever came first.

With delay = feedback `ts` - impression `ts`, and a delay down to -skew counted as 0:

    joined     a conversion with delay <= window, or a payout with delay <= horizon
    late       a conversion with window < delay <= horizon
    unmatched  any other delay, or a conversion that names no arm of its slate

An abandon or a retract gets a conversion's verdict, and takes effect up to the horizon.
"""

from dataclasses import dataclass

import numpy as np

from lagwise.config.schema import Experiment
from lagwise.plan import Model
from lagwise.rows import NEVER_MS, NO_ARM, RETRACTION, Array, Feedback, records, select
from lagwise.statistics.base import Outcomes


@dataclass(frozen=True, slots=True)
class Links:
    """Feedback rows, each with the place of its impression in some list of them."""

    owners: Array
    numbers: Array  # in the feedback log
    rows: Array

    def __len__(self) -> int:
        return len(self.owners)

    def where(self, mask: Array) -> "Links":
        return Links(select(self.owners, mask), select(self.numbers, mask), select(self.rows, mask))


@dataclass(frozen=True, slots=True)
class Judged:
    """A column for each link."""

    links: Links
    delay_ms: Array
    slot: Array  # the place of its arm in the slate
    joined: Array
    late: Array


def judge(model: Model, arms: dict[str, int], impressions: Array, links: Links) -> Judged:
    ts, kind = links.rows["ts"], links.rows["kind"]
    delay_ms = ts - impressions["ts"][links.owners]
    counts = (-model.skew_ms <= delay_ms) & (delay_ms <= model.experiment.horizon_ms)
    slot = np.zeros(len(links), np.intp)
    if impressions["arm"].ndim == 2:
        named = np.array([arms.get(arm.decode(), -1) for arm in links.rows["arm"].tolist()], int)
        matches = impressions["arm"][links.owners] == named[:, None]
        slot = matches.argmax(axis=1)
        counts &= matches.any(axis=1) | (kind != Feedback.CONVERT)
    on_time = (ts <= impressions["due"][links.owners]) | (kind == Feedback.PAYOUT)
    return Judged(links, delay_ms, slot, counts & on_time, counts & ~on_time)


def showings(impressions: Array) -> Array:
    """A row for each arm shown."""
    if impressions["arm"].ndim == 1:
        return impressions
    return _showings_at(impressions, (impressions["arm"].ravel() != NO_ARM).nonzero()[0])


def outcomes(
    model: Model, impressions: Array, judged: Judged, closed_ms: int, every: bool = False
) -> Outcomes:
    """Of the showings that have feedback, or of `every` one."""
    rows, counts = judged.links.rows, judged.joined | judged.late
    kind, width = rows["kind"], impressions["arm"].size // len(impressions)
    places = judged.links.owners * width + judged.slot
    shown = impressions["arm"].ravel() != NO_ARM
    if not every:
        shown = np.bincount(select(places, counts), minlength=len(shown)) > 0
    wanted = shown.nonzero()[0]

    def total(mask: Array, values: Array | None = None) -> Array:
        weights = None if values is None else values[mask]
        return np.asarray(np.bincount(places[mask], weights, len(shown))[wanted])

    converts = counts & (kind == Feedback.CONVERT)
    if (retracts := counts & (kind == Feedback.RETRACT)).any():
        converts &= ~np.isin(rows["identity"], rows["identity"][retracts] ^ RETRACTION)
    first_ms = np.full(len(shown), NEVER_MS)
    np.minimum.at(first_ms, places[converts], np.maximum(judged.delay_ms[converts], 0))
    first_ms, converted = first_ms[wanted], total(converts & judged.joined) > 0
    if model.experiment.reward == "binary":
        reward, eventual = converted.astype(float), (first_ms < NEVER_MS).astype(float)
    else:
        reward = total(converts & judged.joined, rows["value"]).astype(float)
        eventual = total(converts, rows["value"]).astype(float)
    payouts = counts & (kind == Feedback.PAYOUT)
    micros = rows["value"][payouts]
    cost = np.zeros(len(shown), np.int64 if np.abs(micros).sum() < 2**62 else object)
    np.add.at(cost, places[payouts], micros.astype(np.int64))
    chosen = _showings_at(impressions, wanted)
    return Outcomes(
        rows=chosen,
        closed=chosen["due"] < closed_ms,
        converted=converted,
        reward=reward,
        score=_score(model.experiment, reward),
        eventual_score=_score(model.experiment, eventual),
        delay_ms=np.where(first_ms < NEVER_MS, first_ms, -1),
        late=total(converts & judged.late),
        abandoned=total(counts & (kind == Feedback.ABANDON)) > 0,
        cost_micros=cost[wanted],
    )


def _showings_at(impressions: Array, places: Array) -> Array:
    if impressions["arm"].ndim == 1:
        return impressions.take(places)
    rows = impressions.take(places // impressions["arm"].shape[1])
    columns = {name: rows[name] for name in rows.dtype.names or ()}
    place = (places % impressions["arm"].shape[1]).astype(np.int16)
    return records(**columns | {"arm": impressions["arm"].ravel()[places], "place": place})


def _score(experiment: Experiment, reward: Array) -> Array:
    if experiment.reward == "binary" or experiment.reward_range is None:
        return reward
    # No feedback must score 0, so the range is scaled and never shifted.
    low, high = min(experiment.reward_range[0], 0), max(experiment.reward_range[1], 0)
    return np.asarray(reward.clip(low, high) / max(-low, high))
