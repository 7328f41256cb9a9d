"""Sums of outer products, by group.

A sum of squares v v' is symmetric, so only its upper triangle is kept, row after row. That halves
the largest part of a wide model's memory, reports and checkpoints.

>>> triangles = np.zeros((1, triangle_size(2)))
>>> add_squares(triangles, np.array([0]), np.array([[1.0, 3.0]]), sign=1)
>>> triangles, unpacked(triangles).tolist()
(array([[1., 3., 9.]]), [[[1.0, 3.0], [3.0, 9.0]]])
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from lagwise.rows import Array

CACHED_CELLS = 2**15


def cached_blocks(count: int, cells_each: int) -> Iterator[slice]:
    """Cuts `count` items into blocks that stay in the processor's cache while they are used."""
    step = max(CACHED_CELLS // cells_each, 1)
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


def triangle_size(width: int) -> int:
    return width * (width + 1) // 2


def unpacked(triangles: Array) -> Array:
    """The symmetric matrices that the last axis holds."""
    _, places = _layout(math.isqrt(2 * triangles.shape[-1]))
    return triangles.take(places, axis=-1)


def add_squares(triangles: Array, groups: Array, vectors: Array, sign: int) -> None:
    """Adds the outer product of each vector with itself to `triangles[its group]`."""
    cells, _ = _layout(vectors.shape[1])
    for some, products in _products(groups, vectors, vectors):
        _add(triangles, some, products.reshape(len(some), -1).take(cells, axis=1), sign)


def add_products(total: Array, groups: Array, left: Array, right: Array, sign: int) -> None:
    """Adds the outer product of each row of `left` and `right` to `total[its group]`."""
    for some, products in _products(groups, left, right):
        _add(total, some, products, sign)


def _add(total: Array, rows: Array, values: Array, sign: int) -> None:
    # A run of rows changes in place, where any others are copied out and back.
    first, last = int(rows[0]), int(rows[-1])
    total[slice(first, last + 1) if last - first < len(rows) else rows] += (
        values if sign > 0 else -values
    )


def _products(groups: Array, left: Array, right: Array) -> Iterator[tuple[Array, Array]]:
    """Some of the groups, in order, and the sum of each one's products."""
    counts = np.bincount(groups)
    # numpy sorts 16 bits or fewer by radix.
    order = groups.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    same = left is right
    left = left.take(order, axis=0)
    right = left if same else right.take(order, axis=0)
    present, shape = counts.nonzero()[0], (left.shape[1], right.shape[1])
    stops, start = counts[present].cumsum().tolist(), 0
    for block in cached_blocks(len(present), math.prod(shape)):
        products = np.empty((len(present[block]), *shape))
        for product, stop in zip(products, stops[block], strict=True):
            left[start:stop].T.dot(right[start:stop], out=product)
            start = stop
        yield present[block], products


@lru_cache(maxsize=64)
def _layout(width: int) -> tuple[Array, Array]:
    """Each triangle cell's place in the flat matrix, and each matrix cell's in the triangle."""
    rows, columns = np.triu_indices(width)
    places = np.empty((width, width), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows * width + columns, places
