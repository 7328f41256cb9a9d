"""What each arm's impressions are worth as evidence, while their conversions are still coming.

An impression whose age covers a third of its arm's delays is a third of a trial. Rates and delay
curves are fitted together, as `hits[arm, bin] ~ rate[arm] * shares[arm, bin] * exposed[arm, bin]`.
Each arm's curve leans on the pooled one, the more so the more alike the arms look.
"""

from dataclasses import dataclass

import numpy as np

from lagwise.rows import Array

POOLED_ROUNDS = 4
OWN_ROUNDS = 2
# No arm weighs more in a bin of the pooled curve than this many conversions.
POOL_WEIGHT = 30
# What the pooled curve may be worth to an arm, in conversions.
LEANINGS = 4.0 ** np.arange(6)


@dataclass(frozen=True)
class Exposure:
    conversions: Array  # (arms,)
    trials: Array  # (arms,): impressions, each weighed by the share of delays that it has outlived
    shares: Array  # (arms, bins): of each arm's conversions

    @property
    def pooled_rate(self) -> Array:
        return _pooled_rate(self.conversions, self.trials)


def fit_exposure(hits: Array, exposed: Array) -> Exposure:
    """Takes the sums of `Delays`. Any axes before those of arm and bin are fitted apart.

    >>> hits, exposed = np.array([[50.0, 50], [50, 0]]), np.array([[1000.0, 1000], [1000, 0]])
    >>> fit_exposure(hits, exposed).trials.round(-1)
    array([1000.,  500.])
    """
    conversions = hits.sum(axis=-1)
    # The first guess takes every age that any impression has reached to be equally likely.
    trials = exposed.mean(axis=-1)
    # With the pooled curve alone at first: a curve of its own would explain away any wrong rate.
    for _ in range(POOLED_ROUNDS):
        expected = _expected(conversions, trials, exposed)
        weights = POOL_WEIGHT / (expected + POOL_WEIGHT)
        pooled = _normalised(
            ((weights * hits).sum(axis=-2, keepdims=True) + 1 / hits.shape[-1])
            / ((weights * expected).sum(axis=-2, keepdims=True) + 1)
        )
        trials = (exposed @ pooled.mT)[..., 0]
    leaning = _leaning(hits, exposed, pooled)
    for _ in range(OWN_ROUNDS):
        expected = _expected(conversions, trials, exposed)
        shares = _normalised((hits + leaning * pooled) / (expected + leaning))
        trials = (shares * exposed).sum(axis=-1)
    return Exposure(conversions, trials, shares)


def _expected(conversions: Array, trials: Array, exposed: Array) -> Array:
    """The conversions that each bin would hold, if all fell in it."""
    rates = (conversions + 2) / (trials + 2 / _pooled_rate(conversions, trials))
    return np.asarray(np.minimum(rates, 1)[..., None] * exposed)


def _leaning(hits: Array, exposed: Array, pooled: Array) -> Array:
    """Averages `LEANINGS` by how well each explains the spread of the arms' mean delay ranks."""
    conversions, ranks = hits.sum(axis=-1), (pooled.cumsum(axis=-1) - pooled / 2).mT
    chances = pooled * exposed
    total = chances.sum(axis=-1) + 1e-30
    mean = (chances @ ranks)[..., 0] / total
    variance = np.maximum((chances @ ranks**2)[..., 0] / total - mean**2, 1e-4)
    excess = (hits @ ranks)[..., 0] - conversions * mean
    surprise = excess**2 / (np.maximum(conversions, 1) * variance)
    spread = 1 + np.maximum(conversions - 1, 0)[..., None] / (LEANINGS + 1)
    fits = -0.5 * (np.log(spread) + surprise[..., None] / spread).sum(axis=-2)
    belief = _normalised(np.exp(fits - fits.max(axis=-1, keepdims=True)))
    return np.asarray(np.exp(belief @ np.log(LEANINGS)))[..., None, None]


def _pooled_rate(conversions: Array, trials: Array) -> Array:
    rate = (conversions.sum(axis=-1, keepdims=True) + 1) / (trials.sum(axis=-1, keepdims=True) + 2)
    return np.asarray(np.minimum(rate, 0.9))


def _normalised(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
