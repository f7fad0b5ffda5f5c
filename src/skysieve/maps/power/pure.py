"""B modes of a cut sky that hold no E modes (Smith 2006).

Two derivatives of Q and U give a scalar that is made of B alone. Its product with the mask is
found by moving the derivatives onto the mask, so no masked pixel is ever used.
"""

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.masks import apodise, grow, pixel_side

SMOOTHING = 1 / 20
"""The Gaussian sigma of a taper's smoothing, as a share of its width. A coarse grid needs more."""


def taper_lmax(grid: Grid, width: float) -> int:
    """The multipole beyond which a `smooth_taper` holds nothing."""
    return int(min(5 / _sigma(grid, width), grid.lmax))


def smooth_taper(grid: Grid, mask: Flags, width: float) -> Array:
    """As `apodise`, but without the steps that pixels leave in a distance.

    Their second derivatives would carry the noise of the smallest scales into the largest.
    """
    sigma, lmax = _sigma(grid, width), taper_lmax(grid, width)
    inner = ~grow(grid, ~mask, 2.5 * sigma)
    if not inner.any():
        return apodise(grid, mask, width)
    rough = apodise(grid, inner, width)
    gaussian = np.exp(-0.5 * (np.arange(lmax + 1) * sigma) ** 2)
    smooth = grid.synthesise(grid.modes(lmax).scale(grid.analyse(rough, lmax), gaussian))
    return np.asarray(np.maximum(smooth, 1e-9) * mask)


def pure_b(grid: Grid, maps: Array, weights: Array, derivatives: Array, lmax: int) -> Array:
    """[mode]: the terms to add to the B coefficients of weights * maps, for maps = (Q, U)."""
    first, second = derivatives.conj() * (weights > 0) * (maps[0] + 1j * maps[1])
    return grid.lowered_b(first, second, lmax)


def noise_growth(
    grid: Grid, weights: Array, derivatives: Array, lmax: int, variance: Array | float
) -> Array:
    """[ell]: white noise in pure B over that in E, from a sample of the unmasked pixels.

    At the lowest multipoles nearly all of it comes from the taper's derivatives.
    """
    once, twice = (grid.derivative_gain(lmax, order) for order in (1, 2))
    shares = np.array([twice**2, 4 * once**2, np.ones(lmax + 1)]) / np.maximum(twice**2, 1)
    sums = np.nansum(np.abs([weights, *derivatives]) ** 2 * variance, axis=1, dtype=float)
    return np.asarray(np.maximum(sums / sums[0] @ shares, 1))


def _sigma(grid: Grid, width: float) -> float:
    return max(SMOOTHING * width, min(pixel_side(grid), width / 6))
