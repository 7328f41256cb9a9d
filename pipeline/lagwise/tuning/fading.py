"""The delay sums with their past fading out. Shards keep totals, so the forgetting happens here,
on what the totals have gained from one step to the next."""

import numpy as np
from msgspec import Struct

from lagwise.policies.base import Evidence
from lagwise.rows import NEVER_MS, Array
from lagwise.statistics.base import Sums, is_pooled, merge
from lagwise.statistics.delays import ARM_BINS, POOLED_BINS, bin_middles
from lagwise.tuning.guard import Flow

# A curve's weight halves once it has had both this many conversions and this share of the horizon.
HALF_LIFE_CONVERSIONS = 2000
HALF_LIFE_HORIZONS = 0.25
# No flow is expected of an experiment with fewer conversions.
MIN_USUAL_CONVERSIONS = 100
# A bin that has this many times the conversions predicted, and this many more, is no accident.
SURPRISING_TIMES, SURPRISING_MORE = 3, 10
CURVE_SUMS = ("hits", "survivors", "pooled_hits", "pooled_survivors")
FLOW_SUMS = ("hits", "exposed")


class FadingSums(Struct):
    horizon_ms: int = 0
    arms: list[str] = []
    totals: Sums = {}  # as they stood at the last step
    curves: Sums = {}
    usual: Sums = {}  # what the flow of conversions is predicted from
    usual_shown: float = 0.0  # impressions, in `usual_ms`
    usual_ms: float = 0.0
    stepped_ms: int = -NEVER_MS
    since_ms: int = -NEVER_MS  # earlier impressions are left out of the curves

    def align(self, arms: list[str], horizon_ms: int) -> None:
        """Puts the rows in the order of the evidence's."""
        self.horizon_ms = horizon_ms
        if arms != self.arms:
            every = list(dict.fromkeys([*arms, *self.arms]))
            self.totals, self.curves, self.usual = (
                {
                    name: total if is_pooled(name) else total[: len(arms)]
                    for name, total in merge(every, [(self.arms, sums)]).items()
                }
                for sums in (self.totals, self.curves, self.usual)
            )
            self.arms = arms

    def flow(self, evidence: Evidence) -> Flow:
        """The conversions since the last step, and how many the usual rates and delays predict."""
        observed = self._gain(evidence, "hits").sum(axis=1)
        if not self.usual or self.usual["hits"].sum() < MIN_USUAL_CONVERSIONS:
            return Flow(float(observed.sum()), 0.0, evidence.now_ms)
        news = self._gain(evidence, "exposed")
        expected = (news * self._usual_rates()).sum(axis=1)
        # When visitors sleep, so do buyers: a lull in the traffic lowers the flow to expect.
        shown = max(news[:, 0].sum(), 0)
        as_usual = self.usual_shown * (evidence.now_ms - self.stepped_ms) / max(self.usual_ms, 1)
        expected *= min((shown + 2 * shown**0.5) / max(as_usual, 1e-9), 1)
        both = np.array([observed, expected])
        totals = both.sum(axis=1)
        others = totals - both[:, expected.argmax()]
        return Flow(float(totals[0]), float(totals[1]), evidence.now_ms, *others.tolist())

    def has_new_delays(self, evidence: Evidence) -> bool:
        """Some delay has become far more common. A backlog never does that: it only makes up
        the conversions that were due."""
        hits, news = (self._gain(evidence, name) for name in FLOW_SUMS)
        # One imaginary conversion leaves room for the delays that few impressions have outlived.
        due = (news * self._usual_rates(imagined=1)).sum(axis=0)
        return bool((hits.sum(axis=0) - SURPRISING_TIMES * due).max() >= SURPRISING_MORE)

    def counts(self, evidence: Evidence) -> Sums:
        """The sums of the curves, with what has come since the last step."""
        counts = {}
        for name in CURVE_SUMS:
            gain = self._gain(evidence, name)
            if self.since_ms > -NEVER_MS:
                gain = gain * self._new_share(name, evidence.now_ms)
            counts[name] = self.curves.get(name, 0.0) + gain
        return counts

    def learn(self, evidence: Evidence, flow: Flow) -> None:
        elapsed_ms = evidence.now_ms - self.stepped_ms
        horizons = elapsed_ms / self.horizon_ms

        def kept(conversions: Array) -> Array:
            halvings = conversions.clip(0) / HALF_LIFE_CONVERSIONS
            return np.asarray(0.5 ** np.minimum(halvings, horizons / HALF_LIFE_HORIZONS))

        hits, exposed = (self._gain(evidence, name) for name in FLOW_SUMS)
        by_arm, overall = kept(hits.sum(axis=1, keepdims=True)), kept(hits.sum())
        self.curves = {
            name: total * (overall if is_pooled(name) else by_arm)
            for name, total in self.curves.items()
        }
        self.curves = {
            name: sums.astype(np.float32) for name, sums in self.counts(evidence).items()
        }
        # A late backlog is no sign of what is usual.
        if flow.expected and flow.observed > (most := 2 * flow.expected + 10):
            hits = hits * (most / flow.observed)
        self.usual = {
            name: np.asarray(self.usual.get(name, 0.0) * overall + gain, np.float32)
            for name, gain in zip(FLOW_SUMS, (hits, exposed), strict=True)
        }
        if self.stepped_ms > -NEVER_MS:
            self.usual_shown = float(self.usual_shown * overall + exposed[:, 0].sum())
            self.usual_ms = float(self.usual_ms * overall + elapsed_ms)
        self._mark(evidence)

    def forget_curves(self, evidence: Evidence) -> None:
        self.curves = {name: np.zeros_like(total) for name, total in self.curves.items()}
        self.since_ms = evidence.now_ms
        self._mark(evidence)

    def _mark(self, evidence: Evidence) -> None:
        self.totals = {name: evidence.sums[f"delays.{name}"] for name in (*CURVE_SUMS, "exposed")}
        self.stepped_ms = evidence.now_ms

    def _usual_rates(self, imagined: int = 0) -> Array:
        """(arms, bins): the conversions that an impression brings as it passes through a bin."""
        hits, exposed = (self.usual[name].clip(0) for name in FLOW_SUMS)
        # The added trials keep one lucky impression from promising a conversion for each to come.
        added = (exposed[:, 0].sum() + 1) / max(hits.sum(), 1)
        return np.asarray((hits + imagined) / (exposed + added))

    def _gain(self, evidence: Evidence, name: str) -> Array:
        return np.asarray(evidence.sums[f"delays.{name}"] - self.totals.get(name, 0.0))

    def _new_share(self, name: str, now_ms: int) -> Array:
        """A bin's gain comes from the impressions that are passing through it. This share of them
        was shown since the fresh start."""
        ages = bin_middles(self.horizon_ms, POOLED_BINS if is_pooled(name) else ARM_BINS)
        passing_ms = now_ms - self.since_ms - ages
        return np.asarray((passing_ms / max(now_ms - self.stepped_ms, 1)).clip(0, 1))
