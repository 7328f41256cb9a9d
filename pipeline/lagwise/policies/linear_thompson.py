"""Linear Thompson sampling (Agrawal and Goyal 2013) that does not wait for windows to close.

Each arm has a ridge regression. A conversion enters it when it comes, up to the horizon, and an
impression with the weight of the share of its arm's delays that its age covers.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from lagwise.config.schema import Experiment, Section
from lagwise.policies.banks import contextual_win_shares
from lagwise.policies.base import ArmPolicy, Evidence, Memory, Parameters, Requests
from lagwise.policies.exposure import Exposure
from lagwise.policies.ridge import inverse_roots, solve
from lagwise.policies.thompson import PRIOR_CONVERSIONS, default_width, exposure_of
from lagwise.rows import Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.delays import BAND_AGES, AgingRegression
from lagwise.statistics.products import unpacked

# Of the width that `thompson` has: contexts that vary do some of the exploring.
NARROWING = 0.7


class Options(Section, frozen=True):
    # The width of the draws, where 1 is the posterior's own. By default it grows with the data.
    exploration: Annotated[float, Meta(gt=0, le=10)] | None = None
    draws: Annotated[int, Meta(ge=1, le=4096)] = 64


class LinearThompson(ArmPolicy[Options]):
    options_type = Options
    contextual = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.cells_per_arm *= len(BAND_AGES)

    def statistics(self) -> list[Statistic]:
        return [AgingRegression(self.experiment.horizon_ms, self.features)]

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        exposure = exposure_of(evidence)
        rate, conversions = exposure.pooled_rate.item(), exposure.conversions.sum()
        worth, square = 1.0, 1.0
        if conversions:
            worth = evidence.sums["delays.score"].sum() / conversions
            square = evidence.sums["delays.square"].sum() / conversions
        gram = _weighted_gram(evidence["aging.gram"], evidence["delays.exposed"], exposure)
        moment, penalty = evidence["aging.moment"].copy(), PRIOR_CONVERSIONS / rate
        moment[:, 0] += PRIOR_CONVERSIONS * worth
        theta = solve(inverse_roots(unpacked(gram), penalty), moment)
        width = self.options.exploration or NARROWING * default_width(exposure).item()
        width *= np.sqrt(max(rate * square - (rate * worth) ** 2, 0))
        # As in `thompson`, young impressions narrow the draws in full.
        roots = inverse_roots(unpacked(evidence["aging.gram"][:, 0]), penalty)
        noise = roots @ rng.standard_normal((*theta.shape, self.options.draws))
        draws = (theta[..., None] + width * noise).transpose(1, 2, 0)
        return {"theta": theta, "draws": np.ascontiguousarray(draws)}

    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        width, draws, arms = parameters["draws"].shape
        bank = parameters["draws"].reshape(width, -1)

        def scores(some: Requests) -> Array:
            return np.asarray(self.features.design(some.x) @ bank).reshape(-1, draws, arms)

        return contextual_win_shares(scores, draws, arms, requests)

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        return np.asarray(self.features.design(requests.x) @ parameters["theta"].T)


def _weighted_gram(at_least: Array, exposed: Array, exposure: Exposure) -> Array:
    """Weighs each band of ages by the trials that its impressions amount to, on average."""
    shares, all_trials = exposure.shares[: len(exposed)], exposure.trials[: len(exposed), None]
    bands = -np.diff(at_least, axis=1, append=0)
    # The constant feature counts a band's impressions, and they are the youngest that are left.
    counts = bands[:, :, 0]
    too_young = exposed[:, :1] - exposed
    old_enough = (counts.cumsum(axis=1)[:, :, None] - too_young[:, None, :]).clip(0)
    trials = np.diff((old_enough @ shares[:, :, None])[..., 0], axis=1, prepend=0)
    # The trials that early conversions bring come from the impressions that are still pending.
    pending = (counts - trials).clip(0)
    brought = (all_trials - trials.sum(axis=1, keepdims=True)).clip(0)
    trials += pending * brought / np.maximum(pending.sum(axis=1, keepdims=True), 1e-9)
    weights = (trials / np.maximum(counts, 1e-9)).clip(0, 1)
    return np.asarray(np.einsum("ab,abi->ai", weights, bands))
