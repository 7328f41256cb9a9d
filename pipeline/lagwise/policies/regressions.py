"""The linear models that policies share. Each turns sums into an estimate and a confidence width
for every arm. `reach` multiplies the widths, so that an upper bound is just their sum."""

from typing import Any

import numpy as np

from lagwise.config.schema import MAX_MODEL_CELLS
from lagwise.errors import UsageError
from lagwise.policies.base import Parameters, Policy, Requests
from lagwise.policies.ridge import inverse_roots, solve
from lagwise.rows import Array
from lagwise.statistics.linear import ClosedRegression, Regressors
from lagwise.statistics.products import cached_blocks, unpacked


def arm_vectors(policy: Policy[Any], requests: Requests) -> Array:
    """(requests, arms, arm features): those of the requests, or else the config's."""
    if requests.z is not None:
        return requests.z
    experiment, names = policy.experiment, policy.arm_features.names
    shape = len(requests.x), len(experiment.arms), len(names)
    if not names:
        return np.zeros(shape)
    if not isinstance(fixed := experiment.arm_features, dict):
        raise UsageError(f"give arm_features ({', '.join(names)}) for every eligible arm")
    return np.broadcast_to(np.array([fixed[arm] for arm in experiment.arms], np.float32), shape)


def lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))


class LinearModel:
    def __init__(
        self, policy: Policy[Any], arm_width: int, crossed: bool, pooled: bool = False
    ) -> None:
        self.policy = policy
        self.regressors = Regressors(policy.features, arm_width, crossed)
        arms, width = len(policy.experiment.arms), self.regressors.width
        # A pooled matrix is there only once, but each request has a vector for every arm.
        self.cells_per_arm = width if pooled else width**2
        if max(arms * self.cells_per_arm, width**2) > MAX_MODEL_CELLS:
            raise UsageError(
                f"{arms} arms with {width} coefficients each are too many for this policy: keep "
                f"its sums within {MAX_MODEL_CELLS:,} numbers by dropping features or arms"
            )

    def closed_regression(self) -> ClosedRegression:
        regressors = self.regressors
        return ClosedRegression(regressors.features, regressors.arm_width, regressors.crossed)

    def vectors(self, requests: Requests) -> Array:
        """(requests, arms, coefficients)."""
        return self.regressors.of(requests.x, arm_vectors(self.policy, requests))


class Disjoint(LinearModel):
    """A regression for each arm. Fixed arm features would only repeat its constant."""

    def __init__(self, policy: Policy[Any]) -> None:
        varying = isinstance(policy.experiment.arm_features, tuple)
        super().__init__(policy, len(policy.arm_features.names) * varying, crossed=False)

    def fit(self, triangles: Array, moment: Array, reach: Array) -> Parameters:
        """Both parts have a row for each regressor, so one product serves all arms."""
        arms, width = len(reach), self.regressors.width
        theta = np.empty((width, arms), np.float32)
        reaching = np.empty((width, arms, width), np.float32)
        for some in cached_blocks(arms, width**2):
            roots = inverse_roots(unpacked(triangles[some]))
            theta[:, some] = solve(roots, moment[some]).T
            reaching[:, some] = (roots * reach[some, None, None]).swapaxes(0, 1)
        return {"theta": theta, "roots": reaching}

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        return self._times(parameters["theta"][..., None], requests)[..., 0]

    def widths(self, parameters: Parameters, requests: Requests) -> Array:
        return lengths(self._times(parameters["roots"], requests))

    def _times(self, table: Array, requests: Requests) -> Array:
        """(requests, arms, columns), from a table of (regressors, arms, columns)."""
        if self.regressors.arm_width:
            by_arm: Array = self.vectors(requests).swapaxes(0, 1) @ table.swapaxes(0, 1)
            return by_arm.swapaxes(0, 1)
        vectors = self.policy.features.design(requests.x).astype(np.float32)
        return np.asarray(vectors @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:])


class Hybrid(LinearModel):
    """Each arm's own regression on the context x, plus one that all arms share on z, the products
    of x with 1 and the arm's features.

    The paper's running matrices cannot be added across shards, so they are derived here. As z
    starts with x, an arm's sum of z z' holds all that is needed.
    """

    def __init__(self, policy: Policy[Any]) -> None:
        super().__init__(policy, len(policy.arm_features.names), crossed=True)

    def fit(self, triangles: Array, moment: Array, reach: Array) -> Parameters:
        """Retired arms, the rows beyond `reach`, still teach the shared part."""
        gram, width, served = unpacked(triangles), self.policy.features.width, len(reach)
        roots = inverse_roots(gram[:, :width, :width])
        cross = roots.mT @ gram[:, :width]
        own_moment = roots.mT @ moment[:, :width, None]
        stacked = cross.reshape(-1, self.regressors.width)
        shared_roots = inverse_roots(gram.sum(axis=0) - stacked.T @ stacked)
        beta = solve(shared_roots, moment.sum(axis=0) - stacked.T @ own_moment.ravel())
        theta = roots @ (own_moment - cross @ beta[:, None])
        return {
            "beta": beta,
            "theta": theta[:served, :, 0],
            "shared_roots": shared_roots,
            "roots": roots[:served],
            "overlap": (roots @ cross)[:served],
            "reach": reach,
        }

    def estimates(self, parameters: Parameters, requests: Requests) -> Array:
        own = self.policy.features.design(requests.x) @ parameters["theta"].T
        return np.asarray(own + self.vectors(requests) @ parameters["beta"])

    def widths(self, parameters: Parameters, requests: Requests) -> Array:
        x = self.policy.features.design(requests.x)
        unexplained = self.vectors(requests).swapaxes(0, 1) - x @ parameters["overlap"]
        own, shared = x @ parameters["roots"], unexplained @ parameters["shared_roots"]
        return np.asarray(np.hypot(lengths(own), lengths(shared)).T * parameters["reach"])
