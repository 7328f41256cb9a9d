"""The sums of a ridge regression for each arm."""

from dataclasses import dataclass

import numpy as np

from lagwise.features import Features
from lagwise.rows import Array
from lagwise.statistics.base import Outcomes, Statistic
from lagwise.statistics.products import add_squares, triangle_size


@dataclass(frozen=True)
class Regressors:
    """What a regression sees: the context's vector, then the arm's features or their products.

    >>> age = Features(["age"], {})
    >>> Regressors(age, 1, crossed=True).of(np.array([[0.5]]), np.array([[4.0]]))
    array([[1. , 0.5, 4. , 2. ]])
    """

    features: Features
    arm_width: int = 0
    crossed: bool = False

    @property
    def width(self) -> int:
        return self.features.width + self.arm_width * (self.features.width if self.crossed else 1)

    def of(self, x: Array, z: Array) -> Array:
        """A vector for each row of `z`, which is (requests, values) or (requests, arms, values)."""
        vectors = self.features.design(x)
        if z.ndim == 3:
            vectors = np.broadcast_to(vectors[:, None], (*z.shape[:2], self.features.width))
        if not self.arm_width:
            return vectors
        if self.crossed:
            z = (z[..., None] * vectors[..., None, :]).reshape(*z.shape[:-1], -1)
        return np.concatenate([vectors, z], axis=-1)


class Regression(Statistic):
    """For a showing's regressors v, `gram` sums the triangle of v v', and `moment` score * v."""

    def __init__(self, regressors: Regressors, **shapes: tuple[int, ...]) -> None:
        super().__init__(**shapes)
        self.regressors = regressors
        self.settings = repr((regressors.arm_width, regressors.width))

    def groups(self, rows: Array) -> Array:
        """The row of the sums that each showing goes to."""
        return np.asarray(rows["arm"])

    def add_squares(self, name: str, rows: Array, sign: int) -> None:
        groups, vectors = self.groups(rows), self.regressors.of(rows["x"], rows["z"])
        add_squares(self.grown(name, int(groups.max()) + 1), groups, vectors, sign)

    def add_scores(self, rows: Array, scores: Array, name: str = "moment") -> None:
        if len(scored := scores.nonzero()[0]):
            rows = rows.take(scored)
            vectors = self.regressors.of(rows["x"], rows["z"])
            self.add(name, self.groups(rows), scores[scored, None] * vectors)


class ClosedRegression(Regression):
    """An impression enters both sums when its window ends. `shown` also counts the open ones."""

    name = "linear"

    def __init__(self, features: Features, arm_width: int = 0, crossed: bool = False) -> None:
        regressors = Regressors(features, arm_width, crossed)
        width = regressors.width
        super().__init__(regressors, gram=(triangle_size(width),), moment=(width,), shown=())

    def shown(self, rows: Array, sign: int) -> None:
        self.add("shown", rows["arm"], sign)

    def closed(self, rows: Array, sign: int) -> None:
        self.add_squares("gram", rows, sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        self.add_scores(outcomes.rows, sign * outcomes.score * outcomes.closed)


class OnTheFlyRegression(Regression):
    """An impression enters `gram` at once, and its score enters `moment` when it comes.

    `closed` is the part of `gram` whose windows have ended. It doubles the work, so it is kept
    only if asked for. With arm features there is one regression for all arms, in pooled sums.
    """

    name = "otf"

    def __init__(self, regressors: Regressors, keep_closed: bool) -> None:
        super().__init__(regressors)
        self.keep_closed, self.pooled = keep_closed, bool(regressors.arm_width)
        self.prefix = "pooled_" * self.pooled
        self.settings += repr(keep_closed)
        rows, width = int(self.pooled), regressors.width
        self.sums[f"{self.prefix}moment"] = np.zeros((rows, width))
        for name in ("gram", "closed")[: 1 + keep_closed]:
            self.sums[self.prefix + name] = np.zeros((rows, triangle_size(width)))

    def groups(self, rows: Array) -> Array:
        return np.zeros_like(rows["arm"]) if self.pooled else super().groups(rows)

    def shown(self, rows: Array, sign: int) -> None:
        self.add_squares(f"{self.prefix}gram", rows, sign)

    def closed(self, rows: Array, sign: int) -> None:
        if self.keep_closed:
            self.add_squares(f"{self.prefix}closed", rows, sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        self.add_scores(outcomes.rows, sign * outcomes.score, f"{self.prefix}moment")
