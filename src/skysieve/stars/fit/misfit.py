"""How far a band's residuals exceed its noise, and what that does to their weight as evidence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.stars.alignment.detection import SIGMA_PER_FWHM
from skysieve.stars.fit.design import Design
from skysieve.stars.fit.state import BandState
from skysieve.stars.model.band import Band
from skysieve.stars.noise.probes import extra_variance, robust_variance
from skysieve.stars.solver.lanes import alone
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.surface import Surface
from skysieve.stars.solver.system import Background

LEAST_MISFIT, _LEAST_OVERFITTED = 1e-3, 0.005
"""An empirical correction can follow the few pixels of a lone star, and says little of others."""
_MOST_WEIGHED = 0.15
"""With a larger misfit in the weights, a star's wings alone would set its flux."""
_BRIGHT_PIXELS = 300
"""Enough that the misfit is the PSF's, and not that of one star with a hidden companion."""
_DEGREES = 16
"""Of freedom of the residuals' Student distribution."""
_CLEAR_FALL, _PLANE_TOLERANCE = 0.75, 0.01


def measure_misfit(band: Band, residual: Array, state: BandState, overfitted: bool) -> BandState:
    """With the `floor` that explains the faint pixels, and the `misfit` for the brightest."""
    variance, residual = band.variance[band.live], residual[band.live]
    light = band.image[band.live] - residual - band.sky
    faint = light <= np.median(light)
    floor = max(1.0, robust_variance(residual[faint] / np.sqrt(variance[faint])))
    snr = light / np.sqrt(variance)
    # The cores of the brightest stars, of which a sparse field has few.
    share = np.clip(_BRIGHT_PIXELS / snr.size, 0.02, 0.2)
    bright = (snr >= np.quantile(snr, 1 - share)) & (snr > min(0.05 * snr.max(), 100)) & (snr > 0)
    extra = 0.0
    if bright.any():
        extra = extra_variance(residual[bright], floor * variance[bright], light[bright] ** 2)
    least = _LEAST_OVERFITTED if overfitted else LEAST_MISFIT
    return replace(state, floor=floor, misfit=max(least, float(np.sqrt(extra))))


def tightened(state: BandState, measured: BandState) -> BandState:
    """`state`, with those of its variances that the measurement clearly lowers."""
    floor, misfit = (
        new if new < _CLEAR_FALL * old else old
        for old, new in ((state.floor, measured.floor), (state.misfit, measured.misfit))
    )
    return replace(state, floor=floor, misfit=misfit)


def band_weights(band: Band, state: BandState) -> Array:
    """They do not depend on the model, so it cannot lower its cost by raising them."""
    misfit = min(state.misfit, _MOST_WEIGHED) * (band.image - band.sky)
    return np.asarray(1 / (state.floor * band.variance + misfit**2))


def lasting_misfit(design: Design, residual: Array, state: BandState) -> Array:
    """[y, x]: the part of the residual that is the PSF's, and so repeats in every plane.

    It holds nothing that a plane would take for a star's flux. A band's weights spare the misfitted
    cores, and its fluxes are noisier for that.
    """
    band = design.band
    size = np.sqrt(state.misfit**2 - LEAST_MISFIT**2) * np.abs(band.image - residual - band.sky)
    share = size**2 / (size**2 + state.floor * band.variance)
    image = np.clip(share * residual, -3 * size, 3 * size)
    if not image.any():
        return np.zeros(image.shape, np.float32)
    stars = design.columns(band.plane_weights, np.zeros(len(design.xy), bool))[0]
    surface = Surface(np.empty((0, *image.shape), np.float32), max(image.shape))
    problem = Problem(stars, Background(stars, surface), alone(image), alone(0 * image))
    problem.weigh(alone(band.plane_weights))
    problem.solve(_PLANE_TOLERANCE * len(design.xy))
    return np.asarray(problem.residual[..., 0].copy())


def robust_cost(residual: Array, weights: Array) -> float:
    """Chi-square, with heavy tails."""
    return float(_DEGREES * np.log1p(residual**2 * weights / _DEGREES).sum())


def robust_weights(residual: Array, weights: Array) -> Array:
    """Those with which least squares has the gradient of `robust_cost`."""
    return np.asarray(weights / (1 + residual**2 * weights / _DEGREES))


def redundancy(whitened: Sequence[Array], leverage: Array, fwhm: Array) -> float:
    """How many residuals count as one, since a misfit repeats between pixels and between bands.

    It is their power on the scale of a star, `fwhm` (x, y) spaxels, over that of white noise of
    the same size, where the image [y, x] of `leverage` says that they matter.
    """
    sigma = SIGMA_PER_FWHM * fwhm[::-1] / 2
    spot = np.zeros(2 * np.ceil(4 * sigma).astype(int) + 1)
    spot.flat[spot.size // 2] = 1
    white = np.sum(ndimage.gaussian_filter(spot, sigma) ** 2)
    smooth = ndimage.gaussian_filter(np.sum(whitened, axis=0), sigma, mode="constant")
    power = np.sum(leverage * smooth**2) / (white * len(whitened) * leverage.sum() or 1)
    return max(1.0, float(power))
