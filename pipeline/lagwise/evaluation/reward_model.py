"""The doubly robust estimate's guess at every arm's reward, from earlier impressions only."""

import numpy as np

from lagwise.features import Features
from lagwise.policies.ridge import inverse_roots, solve
from lagwise.rows import Array
from lagwise.statistics.products import add_products

# Strong, as a guess that chases rare rewards adds more variance than it takes away.
PENALTY = 20.0
# Past this, the model does without the context.
MAX_MATRIX_VALUES = 1_000_000


class RewardModel:
    """A ridge regression for each arm, drawn toward the mean reward of all arms."""

    def __init__(self, features: Features, arms: int) -> None:
        self.features = features if arms * features.width**2 <= MAX_MATRIX_VALUES else None
        width = features.width if self.features else 1
        self.gram, self.moment = np.zeros((arms, width, width)), np.zeros((arms, width, 1))
        self.theta = np.zeros((arms, width))
        self.lowest = self.highest = 0.0

    def predict(self, x: Array) -> Array:
        """(impressions, arms)."""
        return np.asarray((self._design(x) @ self.theta.T).clip(self.lowest, self.highest))

    def learn(self, x: Array, arms: Array, rewards: Array) -> None:
        vectors = self._design(x)
        add_products(self.gram, arms, vectors, vectors, 1)
        add_products(self.moment, arms, vectors, rewards[:, None], 1)
        self.lowest, self.highest = (
            rewards.min(initial=self.lowest),
            rewards.max(initial=self.highest),
        )
        mean = self.moment[:, 0].sum() / self.gram[:, 0, 0].sum()
        residuals = self.moment[..., 0] - mean * self.gram[:, 0]
        self.theta = solve(inverse_roots(self.gram, PENALTY), residuals)
        self.theta[:, 0] += mean

    def _design(self, x: Array) -> Array:
        return self.features.design(x) if self.features else np.ones((len(x), 1))
