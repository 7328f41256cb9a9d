"""LinUCB's regressions, explored at random in place of by confidence bounds.

The "ε-greedy (disjoint)" and "(hybrid)" baselines of Li, Chu, Langford and Schapire 2010.
"""

import numpy as np

from lagwise.config.schema import Experiment, Section, Share
from lagwise.policies.base import ArmPolicy, Evidence, Memory, Parameters, Requests
from lagwise.policies.epsilon_greedy import mostly_greedy
from lagwise.policies.regressions import Disjoint, Hybrid
from lagwise.rows import Array
from lagwise.statistics.base import Statistic


class Options(Section, frozen=True):
    epsilon: Share = 0.1
    hybrid: bool = False


class LinearEpsilonGreedy(ArmPolicy[Options]):
    options_type = Options
    contextual = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.model = Hybrid(self) if self.options.hybrid else Disjoint(self)
        self.cells_per_arm = self.model.cells_per_arm

    def statistics(self) -> list[Statistic]:
        return [self.model.closed_regression()]

    def fit(self, evidence: Evidence, memory: Memory, rng: np.random.Generator) -> Parameters:
        gram, moment = evidence.sums["linear.gram"], evidence.sums["linear.moment"]
        fitted = self.model.fit(gram, moment, reach=np.zeros(evidence.served))
        return {name: fitted[name] for name in ("theta", "beta") if name in fitted}

    def probabilities(self, parameters: Parameters, requests: Requests) -> Array:
        return mostly_greedy(self.estimates(parameters, requests), self.options.epsilon, requests)

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        return self.model.estimates(parameters, requests)
