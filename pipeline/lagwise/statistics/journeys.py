"""Counts by message and frequency. Column 0 takes impressions that log no usable frequency."""

import numpy as np

from lagwise.rows import Array
from lagwise.statistics.base import Outcomes, Statistic

MAX_FREQUENCY = 30


def frequency_columns(rows: Array) -> Array:
    frequencies = rows["frequency"]
    return np.asarray(frequencies * (frequencies <= MAX_FREQUENCY))


def by_frequency(counts: Array) -> Array:
    """Totals over all messages, from frequency 1 up."""
    return np.asarray(counts[:, 1:].sum(axis=0))


class JourneyCounts(Statistic):
    """A skip is a silence, so `clicks` and `departures` wait for the window to end, with `closed`.

    `abandoned` counts every unsubscribe at once; `departures` only those that follow a skip.
    """

    name = "journeys"

    def __init__(self) -> None:
        names = "journeys", "closed", "clicks", "departures", "abandoned"
        super().__init__(**dict.fromkeys(names, (MAX_FREQUENCY + 1,)))

    def shown(self, rows: Array, sign: int) -> None:
        self.add("journeys", _cells(rows), sign * (rows["position"] == 1))

    def closed(self, rows: Array, sign: int) -> None:
        self.add("closed", _cells(rows), sign)

    def credited(self, outcomes: Outcomes, sign: int) -> None:
        cells, closed, clicked = _cells(outcomes.rows), outcomes.closed, outcomes.converted
        self.add("clicks", cells, sign * (closed & clicked))
        self.add("departures", cells, sign * (closed & outcomes.abandoned & ~clicked))
        self.add("abandoned", cells, sign * outcomes.abandoned)


class FrequencyBooks(JourneyCounts):
    """The same for the report, with the impressions that do not train."""

    name = "frequencies"
    training_only = False


def _cells(rows: Array) -> tuple[Array, Array]:
    return rows["arm"], frequency_columns(rows)
