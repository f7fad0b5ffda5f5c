"""The pixel-integrated PSF as spline tables, from which a star at any position is interpolated.

A coarse table, with one knot a pixel, reaches far into the wings. A fine table holds what the
coarse one misses near the core. Every PSF model, and every derivative of one, takes this same form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.numerics import spline_matrix
from skysieve.stars.psf import parameters as par

_CORE_RADIUS = 2.5
"""In FWHM. Beyond it the PSF is smooth enough for the coarse table."""
_SAMPLES_PER_FWHM = 12
_LEAST_REACH = 160
_NUDGE, _WIDE_NUDGE = 1e-5, 0.02
MARGIN = 3
"""Pixels beyond a table's radius that its splines need."""


@dataclass(frozen=True)
class Grid:
    """How finely and how far, in pixels, the PSF is tabulated."""

    oversampling: int
    core: int
    reach: int

    @classmethod
    def suiting(cls, fwhm: float, shape: tuple[int, ...]) -> Grid:
        oversampling = 2 * min(5, int(np.ceil(_SAMPLES_PER_FWHM / 2 / fwhm)))
        core = max(6, round(_CORE_RADIUS * fwhm))
        return cls(oversampling, core, max(core + 1, min(max(shape), max(_LEAST_REACH, 12 * core))))


@dataclass(frozen=True)
class Table:
    """Cubic spline coefficients [y, x], centred."""

    coarse: Array
    fine: Array


def profile(parameters: Array, x: Array, y: Array) -> Array:
    """Surface brightness of a unit star, without the empirical correction."""
    squared = _squared_radius(parameters, x, y)
    width, share = parameters[par.WIDTH], parameters[par.HALO_SHARE]
    core = moffat(squared, np.exp(width), 1 / parameters[par.WING])
    if share == 0:
        return core
    halo_fwhm = np.exp(width + parameters[par.HALO_WIDTH])
    halo = moffat(squared, halo_fwhm, 1 / parameters[par.HALO_WING])
    return np.asarray((1 - share) * core + share * halo)


def moffat(squared_radius: Array, fwhm: float, beta: float) -> Array:
    """(beta - 1) / (pi alpha^2) (1 + r^2 / alpha^2)^-beta."""
    alpha_squared = fwhm**2 / (4 * (2 ** (1 / beta) - 1))
    fall = np.exp(-beta * np.log(1 + squared_radius / alpha_squared))
    return np.asarray((beta - 1) / (np.pi * alpha_squared) * fall)


def tabulate(parameters: Array, grid: Grid) -> Table:
    """The PSF at the centre of the field."""
    table = _analytic(parameters, grid)
    if not parameters[par.EMPIRICAL].any():
        return table
    correction = np.tensordot(parameters[par.EMPIRICAL], corrections(parameters, grid), 1)
    return Table(table.coarse, table.fine + correction)


def derivative(parameters: Array, index: int, grid: Grid) -> Table:
    """The change of the Moffat profiles with one of their parameters."""
    nudged = parameters.copy()
    nudged[index] += _NUDGE
    before, after = _analytic(parameters, grid), _analytic(nudged, grid)
    return Table((after.coarse - before.coarse) / _NUDGE, (after.fine - before.fine) / _NUDGE)


def curvature_by_width(parameters: Array, grid: Grid) -> Table:
    """The second derivative, without which a PSF 10% wider than the table's is 1% wrong."""
    step = _WIDE_NUDGE * (np.arange(len(parameters)) == par.WIDTH)
    low, middle, high = (_analytic(parameters + sign * step, grid) for sign in (-1, 0, 1))
    return Table(
        (low.coarse + high.coarse - 2 * middle.coarse) / _WIDE_NUDGE**2,
        (low.fine + high.fine - 2 * middle.fine) / _WIDE_NUDGE**2,
    )


def corrections(parameters: Array, grid: Grid) -> Array:
    """[term, y, x]: fine tables of the empirical terms. None of them changes the total flux.

    Each is the profile times a ring and an angular harmonic, so its coefficient is a fraction.
    """
    samples, average, _ = _operators(grid)
    x, y = samples, samples[:, None]
    radius, angle = np.hypot(x, y) / grid.core, np.arctan2(y, x)
    edge = np.clip((1 - radius) / 0.3, 0, 1)
    envelope = profile(parameters, x, y) * edge**2 * (3 - 2 * edge)
    # Rings are narrower near the centre, where the profile changes fastest.
    place = np.arcsinh(5 * radius) / np.arcsinh(5)
    rings = spline_matrix(1 + place * (par.RINGS - 1), par.RINGS + 1)
    rings[..., 2] += rings[..., 0]  # mirrored at the centre, so that there is no cusp
    terms = list(np.moveaxis(rings[..., 1:], -1, 0))
    wide = spline_matrix(place * par.HARMONIC_RINGS - 0.5, par.HARMONIC_RINGS)
    for order in range(1, par.HARMONICS + 1):
        rise = np.tanh(4 * radius) ** order
        for wave in (np.cos(order * angle), np.sin(order * angle)):
            terms += list(np.moveaxis(wide, -1, 0) * rise * wave)
    shaped = np.array(terms) * envelope
    shaped -= shaped.sum(axis=(1, 2), keepdims=True) / envelope.sum() * envelope
    return np.asarray(average @ shaped @ average.T)


def _squared_radius(parameters: Array, x: Array, y: Array) -> Array:
    """In the frame where the PSF is round; areas are unchanged."""
    stretch, shear = parameters[par.STRETCH], parameters[par.SHEAR]
    size = np.hypot(stretch, shear)
    even, odd = np.cosh(size), np.sinh(size) / size if size else 1.0
    squares = (even - odd * stretch) * x**2 + (even + odd * stretch) * y**2
    return np.asarray(squares - 2 * odd * shear * x * y)


def _analytic(parameters: Array, grid: Grid) -> Table:
    return _remembered(tuple(parameters[: par.ASTROMETRY[0]]), grid)


@lru_cache(maxsize=16)
def _remembered(parameters: tuple[float, ...], grid: Grid) -> Table:
    return integrate(partial(profile, np.array(parameters)), grid)


def integrate(brightness: Callable[[Array, Array], Array], grid: Grid) -> Table:
    """Average `brightness(x, y)` over pixels. It must equal `brightness(-x, -y)`."""
    half = grid.reach + MARGIN
    pixels = np.arange(-half - 1.0, half + 2)
    upper = brightness(pixels, pixels[: half + 3, None])
    # Averaging over a pixel adds 1/24 of the Laplacian, and a spline's coefficients take away 1/6.
    around = upper[:-2, 1:-1] + upper[2:, 1:-1] + upper[1:-1, :-2] + upper[1:-1, 2:]
    upper = 1.5 * upper[1:-1, 1:-1] - around / 8
    coarse = np.vstack([upper, upper[-2::-1, ::-1]])

    samples, average, refine = _operators(grid)
    near = slice(half - refine.shape[1] // 2, half + refine.shape[1] // 2 + 1)
    exact = average @ brightness(samples, samples[:, None]) @ average.T
    return Table(coarse, exact - refine @ coarse[near, near] @ refine.T)


@cache
def _operators(grid: Grid) -> tuple[Array, Array, Array]:
    """Where the core is sampled, and the matrices that make fine coefficients, along one axis,
    from those samples and from coarse coefficients."""
    step, half = grid.oversampling, grid.core + MARGIN
    knots = np.arange(-half * step, half * step + 1) / step
    samples = np.arange(-half * step - step // 2, half * step + step // 2 + 1) / step
    simpson = np.r_[1, np.tile([4, 2], step // 2)[:-1], 1] / (3 * step)
    average = np.sum([w * np.eye(len(knots), len(samples), k) for k, w in enumerate(simpson)], 0)
    prefilter = np.linalg.inv(spline_matrix(np.arange(len(knots)), len(knots)))
    return samples, prefilter @ average, prefilter @ spline_matrix(knots + half + 1, 2 * half + 3)
