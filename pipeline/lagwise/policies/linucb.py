"""LinUCB: each arm's predicted reward plus a confidence width, from a ridge regression.

Li, Chu, Langford and Schapire 2010, "A contextual-bandit approach to personalized news article
recommendation", algorithm 1.
"""

import numpy as np

from lagwise.config.schema import Experiment, Section
from lagwise.policies.base import ArmPolicy, Evidence, Memory, Parameters, Requests, Shortcut, Width
from lagwise.policies.newcomers import best_or_new, find_newcomers
from lagwise.policies.ranking import UpperBounds
from lagwise.policies.regressions import Disjoint, Hybrid
from lagwise.rows import Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.scale import reward_unit, scale_statistics


class Options(Section, frozen=True):
    alpha: Width = 0.3


class LinUcb(ArmPolicy[Options]):
    options_type = Options
    contextual = True
    model_type: type[Disjoint | Hybrid] = Disjoint

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.model = self.model_type(self)
        self.cells_per_arm = self.model.cells_per_arm

    def statistics(self) -> list[Statistic]:
        return [self.model.closed_regression(), *scale_statistics(self.experiment)]

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        closed, shown = evidence["linear.gram"][:, 0], evidence["linear.shown"]
        # Open impressions will narrow the bounds anyway: do not explore for them a second time.
        narrowing = np.sqrt((1 + closed) / (1 + shown))
        reach = self.options.alpha * reward_unit(evidence.sums) * narrowing
        fitted = self.model.fit(evidence.sums["linear.gram"], evidence.sums["linear.moment"], reach)
        return fitted | {"newcomers": find_newcomers(closed, shown)}

    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        bounds = self.estimates(parameters, requests) + self.model.widths(parameters, requests)
        return best_or_new(bounds, parameters["newcomers"], requests)

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        return self.model.estimates(parameters, requests)

    def shortcut(self, parameters: Parameters) -> Shortcut | None:
        plain = isinstance(self.model, Disjoint) and not self.model.regressors.arm_width
        return UpperBounds(self.features, parameters) if plain else None
