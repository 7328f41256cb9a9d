"""Ridge regression from raw sums: the one place where a linear policy inverts a matrix.

>>> roots = inverse_roots(np.array([[3.0, 0.0], [0.0, 0.0]]))
>>> solve(roots, np.array([2.0, 0.0])).round(6)
array([0.5, 0. ])
"""

import numpy as np

from lagwise.rows import Array

# Sums are this uncertain, relative to their diagonal. Collinear features leave nothing else.
ROUNDING = 1e-13
# numpy inverts any triangle as if it were a full matrix. Above this width, halving it is quicker.
WHOLE_WIDTH = 20


def inverse_roots(gram: Array, penalty: float = 1.0) -> Array:
    """R with R R' = (gram + penalty I)⁻¹, for one matrix or a stack. Always finite.

    The length of `x @ R` is the confidence width at x, and `theta + R @ noise` is a draw.
    """
    identity = np.eye(gram.shape[-1])
    # On a unit diagonal, a feature in the billions costs the others no precision.
    scales = (np.abs(gram.diagonal(axis1=-2, axis2=-1))[..., None] + penalty) ** -0.5
    scaled = (gram + penalty * identity) * scales * scales.mT + ROUNDING * identity
    try:
        return np.asarray(scales * _triangular_inverse(np.linalg.cholesky(scaled)).mT)
    except np.linalg.LinAlgError:
        # Taking a huge row out again can leave dust that is negative. No direction is less
        # certain than the penalty alone makes it.
        values, vectors = np.linalg.eigh(scaled)
        floors = penalty * np.square(scales * vectors).sum(axis=-2) + ROUNDING
        return np.asarray(scales * vectors / np.sqrt(np.maximum(values, floors))[..., None, :])


def solve(roots: Array, moment: Array) -> Array:
    """The coefficients, (gram + penalty I)⁻¹ moment."""
    return np.asarray((roots @ (roots.mT @ moment[..., None]))[..., 0])


def _triangular_inverse(lower: Array) -> Array:
    if lower.shape[-1] <= WHOLE_WIDTH:
        return np.linalg.inv(lower)
    half, inverse = lower.shape[-1] // 2, np.zeros_like(lower)
    first = inverse[..., :half, :half] = _triangular_inverse(lower[..., :half, :half])
    last = inverse[..., half:, half:] = _triangular_inverse(lower[..., half:, half:])
    inverse[..., half:, :half] = -last @ lower[..., half:, :half] @ first
    return inverse
