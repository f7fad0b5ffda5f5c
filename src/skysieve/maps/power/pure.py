"""B modes of a cut sky that hold no E modes (Smith 2006).

Two derivatives of Q and U give a scalar that is made of B alone. Its product with the mask is
found by moving the derivatives onto the mask, so no masked pixel is ever used.
"""

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Flat, Grid, Sphere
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


def mask_derivatives(grid: Grid, coefficients: Array) -> Array:
    """[2, pixel], complex: the mask's first and second spin-raising derivatives."""
    if isinstance(grid, Flat):
        plane = np.fft.fft2(grid.synthesise(coefficients).reshape(grid.shape))
        symbol = 1j * _wave_vectors(grid)
        return np.fft.ifft2([plane * symbol, plane * symbol**2]).reshape(2, -1)
    found, lmax = [], int(np.sqrt(2 * coefficients.size)) - 1
    for spin in (1, 2):
        gradient = grid.modes(lmax).scale(coefficients, grid.derivative_gain(lmax, spin))
        real, imaginary = grid.synthesise(np.array([gradient, 0 * gradient]), lmax, spin)
        found.append((real + 1j * imaginary).astype(np.complex64))
    return np.array(found)


def pure_b(grid: Grid, maps: Array, weights: Array, derivatives: Array, lmax: int) -> Array:
    """[mode]: the terms to add to the B coefficients of weights * maps, for maps = (Q, U)."""
    first, second = derivatives.conj() * (weights > 0) * (maps[0] + 1j * maps[1])
    if isinstance(grid, Flat):
        return _on_patch(grid, first, second, lmax)
    return _on_sphere(grid, first, second, lmax)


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


def _on_sphere(grid: Sphere, first: Array, second: Array, lmax: int) -> Array:
    modes, once, twice = grid.modes(lmax), *(grid.derivative_gain(lmax, n) for n in (1, 2))
    inverse = np.divide(1, twice, out=np.zeros(lmax + 1), where=twice > 0)
    curl = grid.analyse(np.array([first.real, first.imag]), lmax, 1)[1]
    scalar = grid.analyse(np.ascontiguousarray(second.imag), lmax)
    return np.asarray(modes.scale(scalar, inverse) - modes.scale(curl, 2 * once * inverse))


def _on_patch(grid: Flat, first: Array, second: Array, lmax: int) -> Array:
    vectors = _wave_vectors(grid)
    first, second = np.fft.fft2(np.reshape([first, second], (2, *grid.shape)))
    squared = np.abs(vectors) ** 2
    squared[0, 0] = np.inf
    terms = np.fft.ifft2((2j * vectors.conj() * first - second) / squared)
    return grid.analyse(terms.imag.ravel(), lmax)


def _wave_vectors(grid: Flat) -> Array:
    """[y, x]: complex wave vectors, whose phase is the angle that `Flat` turns Q and U by."""
    ky, kx = (np.fft.fftfreq(n, size) for n, size in zip(grid.shape, grid.pixel_size, strict=True))
    return np.asarray(2 * np.pi * (ky[:, None] + (1j if grid.east_left else -1j) * kx))
