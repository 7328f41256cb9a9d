"""Counts by arm: the books that the report prints, and the means that simple policies use."""

import numpy as np

from lagwise.rows import Array, Bucket
from lagwise.statistics.base import Outcomes, Statistic
from lagwise.statistics.money import as_money


class Books(Statistic):
    """Everything that was accepted. No change of model and no rebuild touches these."""

    name = "books"
    training_only = False

    def __init__(self) -> None:
        """`settled` counts those both converted and closed, for a rate with no open windows."""
        counts = "impressions", "closed", "converted", "settled", "late", "abandoned"
        super().__init__(**dict.fromkeys(counts, ()), reward=(), cost=(2,))

    def shown(self, rows: Array, sign: int) -> None:
        self.add("impressions", rows["arm"], sign)

    def closed(self, rows: Array, sign: int) -> None:
        self.add("closed", rows["arm"], sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        arms = outcomes.rows["arm"]
        for name, column in (
            ("converted", outcomes.converted),
            ("settled", outcomes.converted & outcomes.closed),
            ("late", outcomes.late),
            ("abandoned", outcomes.abandoned),
            ("reward", outcomes.reward),
        ):
            if np.count_nonzero(column):
                self.add(name, arms, float(sign) * column)
        if len(paid := outcomes.cost_micros.nonzero()[0]):
            self.add("cost", arms[paid], sign * as_money(outcomes.cost_micros[paid]))


class ClosedMeans(Statistic):
    """An impression and its score count together, once its window has ended."""

    name = "means"

    def __init__(self) -> None:
        super().__init__(count=(), score=())

    def closed(self, rows: Array, sign: int) -> None:
        self.add("count", rows["arm"], sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        self.add("score", outcomes.rows["arm"], sign * outcomes.score * outcomes.closed)


class BucketRewards(Statistic):
    """Closed rewards by arm and bucket, for the lift over the random bucket."""

    name = "buckets"
    training_only = False

    def __init__(self) -> None:
        super().__init__(count=(len(Bucket),), reward=(len(Bucket),), square=(len(Bucket),))

    def closed(self, rows: Array, sign: int) -> None:
        self.add("count", (rows["arm"], rows["bucket"]), sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        index = outcomes.rows["arm"], outcomes.rows["bucket"]
        reward = outcomes.reward * outcomes.closed
        self.add("reward", index, sign * reward)
        self.add("square", index, sign * reward**2)
