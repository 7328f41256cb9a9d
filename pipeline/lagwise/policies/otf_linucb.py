"""OTFLinUCB (Vernade et al. 2020): LinUCB that learns from each conversion as it comes."""

from typing import Literal

import numpy as np

from lagwise.config.schema import Experiment
from lagwise.policies.base import Evidence, Memory, Parameters, Requests, Width
from lagwise.policies.newcomers import best_or_new
from lagwise.policies.on_the_fly import OnTheFlyOptions, OnTheFlyPolicy
from lagwise.policies.regressions import lengths
from lagwise.rows import Array
from lagwise.statistics.scale import reward_unit


class Options(OnTheFlyOptions, frozen=True):
    alpha: Width = 1.0
    # "theory" multiplies alpha by the paper's bound, which is far wider than practice needs.
    width: Literal["constant", "theory"] = "constant"


class OtfLinUcb(OnTheFlyPolicy[Options]):
    options_type = Options

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.counts_pending = self.options.width == "theory"

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        fit, reach = self.regress(evidence), self.options.alpha * reward_unit(evidence.sums)
        if self.counts_pending:
            radius, pending = self.uncertainty(evidence, fit)
            reach *= 2 * radius + pending
        return {"theta": fit.theta, "roots": reach * fit.roots, "newcomers": fit.newcomers}

    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        widths = lengths(self.times(parameters["roots"], requests))
        bounds = self.estimates(parameters, requests) + widths
        return best_or_new(bounds, parameters["newcomers"], requests)
