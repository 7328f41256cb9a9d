"""Delay curves with 95% bounds, by the estimator of Lynden-Bell (1971).

Young impressions can show only short delays. Going back from the horizon, the estimator asks of
each bin what share of the conversions that took at most that long fell in it, and asks only
impressions that are old enough to tell. The conversion rate cancels, so it may change.
"""

from dataclasses import dataclass

import numpy as np

from lagwise.rows import Array

ONE_SIDED_Z = 1.6449


@dataclass(frozen=True)
class Curves:
    """A row for each curve: the share of its conversions that come by each edge."""

    edges: Array
    share: Array
    low: Array
    high: Array
    conversions: Array
    reach_ms: Array  # the longest delay that enough of them were old enough to show


def estimate_curves(edges: Array, hits: Array, survivors: Array) -> Curves:
    """
    >>> hits = np.array([[60.0, 20, 10]])
    >>> estimate_curves(np.array([0, 1, 2]), hits, np.array([[0.0, 60, 40]])).share
    array([[0.6, 0.8, 1. ]])
    """
    hits, survivors = np.maximum(hits, 0.0), np.maximum(survivors, 0.0)
    asked = hits + survivors
    stay = 1 - hits / np.maximum(asked, 1e-9)
    share = _product_of_later(stay)
    square = _product_of_later(stay * (survivors + 1) / (asked + 1))

    peak = asked.max(axis=1, keepdims=True)
    telling = asked >= np.minimum((peak / 20).clip(20, 200), peak / 2)
    last = len(edges) - 1 - telling[:, ::-1].argmax(axis=1)
    later = np.minimum(np.arange(1, len(edges) + 1), last[:, None])
    fewest = _least_of_rest(np.take_along_axis(asked, later, axis=1))
    # One imaginary conversion comes last, for the lower bound, or first, for the upper. With no
    # censoring, that is the interval of Clopper and Pearson.
    low = _beta_quantile(
        share * fewest / (fewest + 1), square * fewest / (fewest + 2), -ONE_SIDED_Z
    )
    high = _beta_quantile(
        (share * fewest + 1) / (fewest + 1),
        (square * fewest * (fewest + 1) + 2 * share * fewest + 2) / ((fewest + 1) * (fewest + 2)),
        ONE_SIDED_Z,
    )
    low[:, -1] = 1
    low, high = _least_of_rest(np.minimum(low, share)), _least_of_rest(np.maximum(high, share))
    return Curves(edges, share, low, high, hits.sum(axis=1), edges[last])


def first_bins(curves: Array, shares: Array) -> Array:
    """(curves, shares): the bin in which each curve reaches each share."""
    return np.asarray((curves[:, None, :] < shares[:, None]).sum(axis=2))


def quantiles(curves: Array, edges: Array, shares: Array, pooled: Curves) -> Array:
    """(curves, shares), in milliseconds. Inside a bin, a curve has the finer pooled one's shape."""
    shape = pooled.share[0] + 1e-6 * pooled.edges / edges[-1]
    at_edges, bins = np.interp(edges, pooled.edges, shape), first_bins(curves, shares)
    before = np.maximum(bins - 1, 0)
    start, end = (np.take_along_axis(curves, each, axis=1) for each in (before, bins))
    part = ((shares - start) / np.maximum(end - start, 1e-12)).clip(0, 1)
    wanted = at_edges[before] + part * (at_edges[bins] - at_edges[before])
    return np.asarray(np.ceil(np.interp(wanted, shape, pooled.edges) - 1e-6), np.int64)


def _product_of_later(factors: Array) -> Array:
    products = np.ones_like(factors)
    products[:, :-1] = factors[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return products


def _least_of_rest(values: Array) -> Array:
    return np.minimum.accumulate(values[:, ::-1], axis=1)[:, ::-1]


def _beta_quantile(mean: Array, square: Array, z: float) -> Array:
    """Of the beta with these two moments, by formula 26.5.22 of Abramowitz and Stegun: scipy's
    takes a hundred times as long."""
    size = (mean - square) / np.maximum(square - mean**2, 1e-15)
    a, b = (1 / (2 * np.maximum(part * size, 1) - 1) for part in (mean, 1 - mean))
    h, bend = 2 / (a + b), (z**2 - 3) / 6
    w = -z * np.sqrt(h + bend) / h - (b - a) * (bend + 5 / 6 - 2 / (3 * h))
    return np.asarray(mean / (mean + (1 - mean) * np.exp(2 * w)))
