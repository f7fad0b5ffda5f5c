"""Cubic B-splines with knots at the integers."""

import numpy as np

from skysieve.core.arrays import Array

_POLYNOMIALS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""[power, tap]: the four splines that are not zero between two knots."""


def spline_taps(at: Array, slope: Array | bool = False) -> tuple[Array, Array]:
    """For points `at` [...], the first of the four knots that matter, and their values [..., 4],
    or their derivatives where `slope` is true."""
    whole = np.floor(at)
    t = (at - whole).ravel()
    powers = np.array([np.ones_like(t), t, t * t, t * t * t]).T
    values = powers @ _POLYNOMIALS
    if np.any(slope):
        slopes = powers[:, :3] @ (np.c_[1:4] * _POLYNOMIALS[1:])
        values = np.where(np.broadcast_to(slope, at.shape).reshape(-1, 1), slopes, values)
    return whole.astype(np.int64) - 1, values.reshape(*at.shape, 4)


def spline_matrix(at: Array, knots: int) -> Array:
    """[point, knot]: the values at `at` of the splines on knots 0 to `knots` - 1."""
    distance = np.abs(at[..., None] - np.arange(knots))
    outer, inner = np.maximum(2 - distance, 0), np.maximum(1 - distance, 0)
    return np.asarray((outer * outer * outer - 4 * inner * inner * inner) / 6)
