"""What `otf-linucb` and `otf-lints` share: a regression that does not wait for windows to end.

Vernade, Carpentier, Lattimore, Zappella, Ermis and Brueckner 2020, "Linear bandits with stochastic
delayed feedback". It estimates the reward that comes inside the window, so rankings hold as long
as delays do not depend on the arm.

With arm features all arms share one regression, as in the paper. Without, each has its own.
"""

import math
from dataclasses import dataclass
from typing import Annotated, TypeVar

import numpy as np
from msgspec import Meta

from lagwise.config.schema import Experiment, Section
from lagwise.errors import UsageError
from lagwise.policies.base import ArmPolicy, Evidence, Parameters, Requests
from lagwise.policies.newcomers import find_newcomers
from lagwise.policies.regressions import LinearModel
from lagwise.policies.ridge import inverse_roots, solve
from lagwise.rows import Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.linear import OnTheFlyRegression
from lagwise.statistics.products import unpacked
from lagwise.statistics.scale import scale_statistics


class OnTheFlyOptions(Section, frozen=True):
    delta: Annotated[float, Meta(gt=0, lt=1)] = 0.1  # the chance that the theory's bound fails
    intercept: bool = True  # false leaves only the terms that have an arm feature in them


OptionsT = TypeVar("OptionsT", bound=OnTheFlyOptions)


@dataclass(frozen=True)
class Fit:
    """Stacks with a regression for each arm, or with one for all."""

    theta: Array
    roots: Array
    newcomers: Array | None


class OnTheFlyPolicy(ArmPolicy[OptionsT]):
    contextual = True
    # Whether `fit` calls `uncertainty`, which needs a second matrix.
    counts_pending = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.shared = bool(self.arm_features.names)
        if not self.shared and not self.options.intercept:
            raise UsageError("options.intercept = false needs arm_features")
        self.model = LinearModel(
            self, len(self.arm_features.names), crossed=True, pooled=self.shared
        )
        self.cells_per_arm = self.model.cells_per_arm
        self._first = 0 if self.options.intercept else self.features.width

    def statistics(self) -> list[Statistic]:
        regression = OnTheFlyRegression(self.model.regressors, self.counts_pending)
        return [regression, *scale_statistics(self.experiment)]

    def regress(self, evidence: Evidence) -> Fit:
        gram, first = unpacked(self._sum(evidence, "gram")), self._first
        roots, shown = inverse_roots(gram[:, first:, first:]), gram[:, 0, 0]
        newcomers = None if self.shared else find_newcomers(shown, shown)
        return Fit(solve(roots, self._sum(evidence, "moment")[:, first:]), roots, newcomers)

    def uncertainty(self, evidence: Evidence, fit: Fit) -> tuple[float, float]:
        """The paper's f, and a bound on its sum of open impressions' widths.

        That sum needs the merged inverse, which shards do not have. Cauchy-Schwarz bounds it by
        sums that they do.
        """
        gram, first = self._sum(evidence, "gram"), self._first
        waiting = unpacked(gram - self._sum(evidence, "closed"))
        size, shown = fit.theta.size, gram[:, 0].sum()
        radius = 1 + math.sqrt(-2 * math.log(self.options.delta) + size * math.log1p(shown / size))
        squares = ((waiting[:, first:, first:] @ fit.roots) * fit.roots).sum()
        return radius, math.sqrt(max(waiting[:, 0, 0].sum() * squares, 0))

    def times(self, stack: Array, requests: Requests) -> Array:
        """(requests, arms, columns), from a stack of matrices with a row for each coefficient."""
        vectors = self.model.vectors(requests)[..., self._first :]
        return np.asarray(vectors.swapaxes(0, 1) @ stack).swapaxes(0, 1)

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        return self.times(parameters["theta"][..., None], requests)[..., 0]

    def _sum(self, evidence: Evidence, name: str) -> Array:
        return evidence.sums[f"otf.pooled_{name}"] if self.shared else evidence[f"otf.{name}"]
