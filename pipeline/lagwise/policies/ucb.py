"""The arm with the highest mean + alpha / sqrt(n).

With no `alpha` it is UCB1, whose alpha is sqrt(2 ln t): Auer, Cesa-Bianchi and Fischer 2002,
"Finite-time analysis of the multiarmed bandit problem". Li et al. 2010 tune a constant.
"""

import numpy as np

from lagwise.policies.base import Evidence, Memory, Parameters, Requests, Width
from lagwise.policies.means import MeansOptions, MeansPolicy
from lagwise.policies.newcomers import best_or_new, find_newcomers
from lagwise.rows import Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.scale import reward_unit, scale_statistics


class Options(MeansOptions, frozen=True):
    alpha: Width | None = None


class Ucb(MeansPolicy[Options]):
    options_type = Options

    def statistics(self) -> list[Statistic]:
        return super().statistics() + scale_statistics(self.experiment)

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        # n includes open impressions, or an arm would be explored again for every snapshot.
        closed, shown = evidence["segments.count"].T, evidence["segments.shown"].T
        alpha = self.options.alpha
        if alpha is None:
            alpha = np.sqrt(2 * np.log(shown.sum(axis=1, keepdims=True).clip(2)))
        return super().fit(evidence, memory, rng) | {
            "bonuses": alpha * reward_unit(evidence.sums) / np.sqrt(shown.clip(1)),
            "newcomers": find_newcomers(closed, shown),
        }

    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        segments, newcomers = self.segments.of(requests.x), parameters["newcomers"]
        bounds = self.estimates(parameters, requests) + parameters["bonuses"][segments]
        return best_or_new(bounds, None if newcomers is None else newcomers[segments], requests)
