"""A frozen model of which users like which arms, laid over context-free means.

The "warm" baselines of Li, Chu, Langford and Schapire 2010: a logistic regression on the products
of the context and the arm's features, trained on older random traffic. It only says how a user
differs from those that an arm has had; the arm's level is still learnt live.
"""

from collections.abc import Callable, Sequence

import numpy as np

from lagwise.errors import UsageError
from lagwise.features import Features
from lagwise.policies.ridge import inverse_roots, solve
from lagwise.rows import Array
from lagwise.statistics.base import Statistic
from lagwise.statistics.linear import Regressors
from lagwise.statistics.logistic import logistic

NEWTON_STEPS = 12


class WarmStart:
    def __init__(self, features: Features, arm_width: int, weights: Sequence[float]) -> None:
        self.regressors = Regressors(features, arm_width, crossed=True)
        self.weights = np.array(weights)
        if not arm_width:
            raise UsageError("options.warm_start needs arm_features, which tell the arms apart")
        if len(weights) != self.regressors.width:
            raise UsageError(
                f"options.warm_start has {len(weights)} weights, but needs {self.regressors.width}:"
                f" {features.width} for the context, and as many for each arm feature"
            )

    def predict(self, x: Array, z: Array) -> Array:
        return logistic(self.regressors.of(x, z) @ self.weights)


class Predictions(Statistic):
    """What the frozen model expected of the closed impressions, by arm and segment."""

    name = "warm"

    def __init__(
        self, model: WarmStart, segments: int, segment_of: Callable[[Array], Array], settings: str
    ) -> None:
        super().__init__(predicted=(segments,))
        self.model, self.segment_of = model, segment_of
        self.settings = settings + repr(model.weights.tolist())

    def closed(self, rows: Array, sign: int) -> None:
        predicted = self.model.predict(rows["x"], rows["z"])
        self.add("predicted", (rows["arm"], self.segment_of(rows["x"])), sign * predicted)


def fit_warm_start(features: Features, x: Array, z: Array, converted: Array) -> list[float]:
    """Weights for `warm_start`, from older impressions' stored contexts and arm features."""
    vectors = Regressors(features, z.shape[1], crossed=True).of(x, z)
    weights = np.zeros(vectors.shape[1])
    for _ in range(NEWTON_STEPS):
        rates = logistic(vectors @ weights)
        roots = inverse_roots((vectors.T * (rates * (1 - rates))) @ vectors)
        weights += solve(roots, vectors.T @ (converted - rates) - weights)
    return [float(weight) for weight in weights]
