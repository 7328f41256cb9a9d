"""OTFLinTS (Vernade et al. 2020): a linear sampler that widens while feedback is pending.

The paper draws a model for every request, which has no closed-form propensity. Here each snapshot
holds a bank of draws, which has.
"""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from lagwise.policies.banks import contextual_win_shares
from lagwise.policies.base import Evidence, Memory, Parameters, Requests, Width
from lagwise.policies.newcomers import established, make_room
from lagwise.policies.on_the_fly import OnTheFlyOptions, OnTheFlyPolicy
from lagwise.rows import Array
from lagwise.statistics.scale import reward_unit


class Options(OnTheFlyOptions, frozen=True):
    variance: Width = 0.1  # a factor on the paper's covariance
    draws: Annotated[int, Meta(ge=1, le=1024)] = 64


class OtfLinTs(OnTheFlyPolicy[Options]):
    options_type = Options

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        fit = self.regress(evidence)
        radius, pending = self.uncertainty(evidence, fit)
        spread = math.sqrt(self.options.variance * (1 + pending / radius))
        noise = fit.roots @ rng.standard_normal((*fit.theta.shape, self.options.draws))
        draws = fit.theta[..., None] + spread * reward_unit(evidence.sums) * noise
        return {"theta": fit.theta, "draws": draws, "newcomers": fit.newcomers}

    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        bank, newcomers = parameters["draws"], parameters["newcomers"]
        among = requests if newcomers is None else established(newcomers, requests)
        learnt = contextual_win_shares(
            lambda some: self.times(bank, some).mT, bank.shape[-1], len(self.experiment.arms), among
        )
        return learnt if newcomers is None else make_room(learnt, newcomers, requests)
