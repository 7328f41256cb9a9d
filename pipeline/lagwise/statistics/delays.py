"""How long conversions take, and how many impressions have had that long.

Bin k holds the delays above `edges[k - 1]` and up to `edges[k]`. For each arm and bin:

    hits       first conversions with a delay in the bin
    exposed    impressions that are old enough to have converted in it
    survivors  those of them that had converted before it

`hits / (hits + survivors)` is the Lynden-Bell hazard, in which the conversion rate cancels. As no
conversion is younger than its delay, `survivors` follows from two histograms, of the delays and of
the ages of converted impressions; a table of one against the other is never needed.
"""

from functools import lru_cache

import numpy as np

from lagwise.features import Features
from lagwise.rows import Array, select
from lagwise.statistics.ages import Aging, Columns
from lagwise.statistics.base import Statistic, Sums
from lagwise.statistics.products import add_squares, triangle_size

# Bins to each doubling of the delay. Every edge of an arm's bins is one of the pooled edges too.
ARM_BINS = 8
POOLED_BINS = 32
# Beyond this, a summary is sent to seven digits, at half the size.
MANY_ARMS = 200
# Regression sums are published for impressions that are at least this share of the horizon old.
BAND_AGES = np.array([0, 1 / 32, 1 / 8, 1 / 2])


@lru_cache(maxsize=1024)
def bin_edges(horizon_ms: int, per_octave: int = ARM_BINS) -> Array:
    """
    >>> bin_edges(20, per_octave=2).tolist()
    [0, 1, 2, 3, 4, 6, 8, 12, 16, 20]
    """
    steps = np.arange(horizon_ms.bit_length() * per_octave) / per_octave
    edges = np.ceil(2.0**steps).astype(np.int64)
    return np.unique([0, *edges[edges < horizon_ms], horizon_ms])


@lru_cache(maxsize=1024)
def bin_middles(horizon_ms: int, per_octave: int = ARM_BINS) -> Array:
    edges = bin_edges(horizon_ms, per_octave)
    return np.asarray((np.append(0, edges[:-1]) + edges) / 2)


class Delays(Aging):
    """Also `early`, the conversions that wait for the clock; `score` and `square`, which sum what
    the converted impressions are worth, the early ones too; and `pooled_ahead`, which is above 0
    while conversions beyond the clock are counted as hits."""

    name = "delays"

    def __init__(self, horizon_ms: int) -> None:
        super().__init__(horizon_ms, ARM_BINS, 1, shown=(), converted=())
        self.horizon_ms = horizon_ms
        self.sums = {
            "hits": np.zeros((0, len(bin_edges(horizon_ms)))),
            "pooled_hits": np.zeros(len(bin_edges(horizon_ms, POOLED_BINS))),
            "score": np.zeros(0),
            "square": np.zeros(0),
        }

    def count_shown(self, rows: Columns) -> None:
        self._tally("shown", rows["at"], rows)

    def count_converted(self, rows: Columns) -> None:
        self._tally("converted", rows["ts"], rows)
        arms, signs, delay_ms = rows["arm"], rows["sign"], rows["at"] - rows["ts"]
        self.add("hits", (arms, bin_edges(self.horizon_ms).searchsorted(delay_ms)), signs)
        self.add(
            "pooled_hits", bin_edges(self.horizon_ms, POOLED_BINS).searchsorted(delay_ms), signs
        )
        _add_worth(self, rows)

    def summarise(self) -> Sums:
        hits, pooled_hits = self.sums["hits"], self.sums["pooled_hits"]
        converted = self.tables["converted"]
        pooled = self._passed(converted.sum(axis=1, keepdims=True), POOLED_BINS)
        shown = self._passed(self.tables["shown"], ARM_BINS)
        survivors = self._passed(converted, ARM_BINS) - _from_here_on(hits)
        precision = np.float32 if len(shown) > MANY_ARMS else np.float64
        known = Statistic(early=())
        known.load(known.sums | {name: self.sums[name] for name in ("score", "square")})
        for rows in self.early():
            known.add("early", rows["arm"], rows["sign"])
            _add_worth(known, rows)
        return known.sums | {
            "hits": hits.astype(precision),
            "exposed": shown.astype(precision),
            "survivors": survivors.astype(precision),
            "pooled_hits": pooled_hits.copy(),
            "pooled_survivors": pooled[0] - _from_here_on(pooled_hits),
            "pooled_ahead": np.array([float(self.converted_ms > self.clock_ms)]),
        }

    def _passed(self, table: Array, per_octave: int) -> Array:
        """(arms, bins): the rows whose age has passed each bin. Those still in it count half."""
        ends = self.at_least(table, bin_edges(self.horizon_ms, per_octave))
        ends[:, 1:] = (ends[:, 1:] + ends[:, :-1]) / 2
        return ends

    def _tally(self, name: str, ts: Array, rows: Columns) -> None:
        cells = self.cells(name, ts, rows["arm"])
        self.accumulate(name, np.bincount(cells, rows["sign"], self.tables[name].size))


class AgingRegression(Aging):
    """`gram` sums the triangle of x x' over the impressions at least as old as each of `BAND_AGES`,
    and `moment` sums score * x over every conversion up to the horizon, the early ones too."""

    name = "aging"

    def __init__(self, horizon_ms: int, features: Features) -> None:
        cells = triangle_size(features.width)
        super().__init__(horizon_ms, 1, max(horizon_ms // 32, 1), gram=(cells,))
        self.horizon_ms, self.features = horizon_ms, features
        self.sums = {"moment": np.zeros((0, features.width))}

    def kept(self, rows: Array) -> Columns:
        return super().kept(rows) | {"x": rows["x"].copy()}

    def count_shown(self, rows: Columns) -> None:
        cells, x = self.cells("gram", rows["at"], rows["arm"]), self.features.design(rows["x"])
        buckets, arms, size = self.tables["gram"].shape
        squares = np.zeros((buckets * arms, size))
        for sign in (1, -1):
            own = rows["sign"] == sign
            add_squares(squares, select(cells, own), select(x, own), sign)
        self.accumulate("gram", squares)

    def count_converted(self, rows: Columns) -> None:
        self._add_moment(self, rows)

    def summarise(self) -> Sums:
        gram = self.at_least(self.tables["gram"], BAND_AGES * self.horizon_ms)
        known = Statistic()
        known.load(self.sums)
        for rows in self.early():
            self._add_moment(known, rows)
        return known.sums | {"gram": gram}

    def _add_moment(self, totals: Statistic, rows: Columns) -> None:
        weights = rows["sign"] * rows["score"]
        totals.add("moment", rows["arm"], weights[:, None] * self.features.design(rows["x"]))


def _add_worth(totals: Statistic, rows: Columns) -> None:
    totals.add("score", rows["arm"], rows["sign"] * rows["score"])
    totals.add("square", rows["arm"], rows["sign"] * rows["score"] ** 2)


def _from_here_on(counts: Array) -> Array:
    """Each bin's count plus those of all later bins."""
    return counts[..., ::-1].cumsum(axis=-1)[..., ::-1]
