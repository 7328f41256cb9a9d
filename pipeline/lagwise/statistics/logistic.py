"""Logistic regression as sums. The exact fit needs every row again at each step; here a row adds
the quadratic that touches its loss at the logit e which was predicted when it was served:

    p = logistic(e),  h = max(p (1 - p), 0.01),  curvature += h x x',  moment += x (h e + y - p)

The impression logs e, so the sums depend on the events alone and a replay gives the same ones.
"""

import numpy as np

from lagwise.features import Features
from lagwise.rows import Array, select
from lagwise.statistics.base import Outcomes, Statistic
from lagwise.statistics.journeys import frequency_columns
from lagwise.statistics.products import add_products

MAX_LOGIT = 20.0
LEAST_CURVATURE = 0.01


def logistic(logits: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.minimum(-logits, 700))))  # more would overflow


class JourneyRegressions(Statistic):
    """Each sum is three side by side: the gram x x', the curvature, and the moment.

    `clicks` is over closed messages, and `pooled_stays` over the skipped ones, by frequency.
    """

    name = "logistic"

    def __init__(self, users: Features, messages: Features) -> None:
        self.users, self.shared = users, bool(messages.names)
        self.clicked_on = messages if self.shared else users
        super().__init__(clicks=_shape(self.clicked_on), pooled_stays=_shape(users))

    def closed(self, rows: Array, sign: int) -> None:
        """Until feedback says otherwise, the user skipped the message and stayed."""
        groups, x = self._click_rows(rows)
        total = self.grown("clicks", int(groups.max()) + 1)
        add_products(total, groups, x, _terms(x, rows["click_logit"], outcome=0), sign)
        self._skipped(rows, sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        if (clicked := outcomes.closed & outcomes.converted).any():
            rows = select(outcomes.rows, clicked)
            groups, x = self._click_rows(rows)
            total = self.grown("clicks", int(groups.max()) + 1)
            add_products(total[..., -1:], groups, x, x[:, :1], sign)
            self._skipped(rows, -sign)
        if (left := outcomes.closed & outcomes.abandoned & ~outcomes.converted).any():
            total, groups, x = self._stay_rows(select(outcomes.rows, left))
            add_products(total[..., -1:], groups, x, x[:, :1], -sign)

    def _skipped(self, rows: Array, sign: int) -> None:
        total, groups, x = self._stay_rows(rows)
        add_products(total, groups, x, _terms(x, rows["stay_logit"], outcome=1), sign)

    def _click_rows(self, rows: Array) -> tuple[Array, Array]:
        return rows["arm"], self.clicked_on.design(rows["z" if self.shared else "x"])

    def _stay_rows(self, rows: Array) -> tuple[Array, Array, Array]:
        groups = frequency_columns(rows)
        total = self.grown("pooled_stays", int(groups.max()) + 1)
        return total, groups, self.users.design(rows["x"])


def _shape(features: Features) -> tuple[int, int]:
    return features.width, 2 * features.width + 1


def _terms(x: Array, logits: Array, outcome: int) -> Array:
    logits = logits.astype(float).clip(-MAX_LOGIT, MAX_LOGIT)
    chances = logistic(logits)
    curvature = np.maximum(chances * (1 - chances), LEAST_CURVATURE)
    return np.column_stack([x, curvature[:, None] * x, curvature * logits + outcome - chances])
