"""Gauss-Newton on the optics' coefficients, over one band or all of them."""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.core.threads import thread_map
from skysieve.stars.fit.band_model import BandModel, Tuning
from skysieve.stars.fit.linearise import BandFit, linearise
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.system import BREAKDOWN

ORDER_SPREAD = np.array([1, 0.3, 0.06, 0.02, 0.01])
"""The prior on each order in wavelength over an octave, relative to `SPREAD`."""
_LEAST_OCTAVES = 0.02

_MOST_STEPS = 30
_SMALL_STEP = 0.02
"""In strides. What such a step leaves undone is far below the noise of a plane."""
_IDLE_GAIN = 0.2
"""A fall in chi-square, for each coefficient or two stars, after which one step is enough."""
_WIDEST_HALO = 0.6
"""Its FWHM over the field's side. A wider one cannot be told from the sky."""
_SEEING_SLOPE = -0.3
"""d ln FWHM / d ln wavelength, to start from."""


@dataclass(frozen=True)
class Descent:
    optics: Optics
    fits: list[BandFit]
    converged: bool

    @property
    def tunings(self) -> list[Tuning]:
        return [fit.tuning for fit in self.fits]


def descend(
    bands: list[Band],
    optics: Optics,
    star_list: StarList,
    tunings: list[Tuning],
    most_steps: int | None = None,
) -> Descent:
    """Fit the free parameters. Steps are limited to a stride, and halved when they turn back."""
    previous, length, promised, damping = 0.0, 1.0, np.inf, 0.0
    for _ in range(most_steps or _MOST_STEPS):

        def fit(pair: tuple[Band, Tuning], optics: Optics = optics) -> BandFit:
            return linearise(BandModel(pair[0], optics, star_list, pair[1]))

        fits = thread_map(fit, zip(bands, tunings, strict=True))
        step, gain = _sound_step(optics, fits, damping)
        basis = optics.basis(np.array([band.wavelength for band in bands]))
        strides = basis @ step / par.STRIDE[optics.free]
        turned = np.sum(strides * previous) < 0
        length = length / 2 if turned else min(1, 2 * length)
        # A halo much like the core can trade with it along a curved valley, in which each step does
        # as much harm as it mends. That harm then becomes the price of moving the halo a stride.
        if turned and gain > promised / 2 and optics.fits(par.HALO) and len(bands) > 1:
            damping = max(damping, gain)
        longest, previous, promised = np.abs(strides).max(), strides, gain
        # Weights still inflated by an earlier, worse fit would hide what is left to gain.
        pairs = zip(tunings, fits, strict=True)
        settled = all(old.misfit < 3 * new.tuning.misfit + 0.01 for old, new in pairs)
        unknowns = step.size + len(fits[0].flux) / 2
        converged = bool(settled and (longest < _SMALL_STEP or gain < 1 + _IDLE_GAIN * unknowns))
        optics = optics.moved(step * min(1 if converged else length, 1 / (longest or 1)))
        tunings = [fit.tuning for fit in fits]
        if converged:
            break
    return Descent(optics, fits, converged)


def descend_from_afar(
    bands: list[Band], optics: Optics, star_list: StarList, tunings: list[Tuning], coarse_steps: int
) -> Descent:
    """`descend` from a poor start, first with a background too coarse to take up the misfit."""
    coarse = [replace(tuning, coarse=True) for tuning in tunings]
    first = descend(bands, optics, star_list, coarse, coarse_steps)
    return descend(
        bands, first.optics, star_list, [replace(t, coarse=False) for t in first.tunings]
    )


def step_once(model: BandModel) -> Optics:
    """The optics of a model of one band, a stride at most toward the best."""
    optics = model.optics
    step, _ = _sound_step(optics, [linearise(model)])
    return optics.moved(step / max(1, np.abs(step / par.STRIDE[optics.free]).max()))


def _sound_step(optics: Optics, fits: list[BandFit], damping: float = 0.0) -> tuple[Array, float]:
    step, gain = propose(optics, fits, damping)
    if not np.isfinite(gain):
        raise FitError(BREAKDOWN)
    return step, gain


def scale_error(descent: Descent) -> float:
    """The relative error, common to all fluxes in a band, that the PSF's own error causes."""
    optics, fits = descent.optics, descent.fits
    covariance = np.linalg.inv(_quadratic(optics, fits)[0])
    slopes = [np.kron(optics.basis(fit.wavelength), fit.scale_slope) for fit in fits]
    return float(np.sqrt(np.median([slope @ covariance @ slope for slope in slopes])))


def _quadratic(optics: Optics, fits: list[BandFit]) -> tuple[Array, Array]:
    """The curvature and the score of all bands and the priors, in the free coefficients."""
    free, orders = optics.free, len(optics.coefficients)
    octaves = np.clip(np.log2(optics.span[1] / optics.span[0]), _LEAST_OCTAVES, 1)
    spread = ORDER_SPREAD[:orders] * octaves ** np.arange(orders)
    precision = np.outer(spread, par.SPREAD[free]).ravel() ** -2
    offset = optics.coefficients.copy()
    offset[0] -= par.start(np.exp(offset[0, par.WIDTH]))
    curvature, score = np.diag(precision), -precision * offset[:, free].ravel()
    for fit in fits:
        basis = optics.basis(fit.wavelength)
        clipping = (optics.at(fit.wavelength) - basis @ optics.coefficients)[free]
        curvature += np.kron(np.outer(basis, basis), fit.curvature)
        score += np.kron(basis, fit.score + fit.curvature @ clipping)
    return curvature, score


def propose(optics: Optics, fits: list[BandFit], damping: float = 0.0) -> tuple[Array, float]:
    """The step [order, free] within the bounds, and the fall in chi-square that it promises.

    `damping` is the chi-square that is charged for a stride in any of the halo's coefficients.
    """
    free, orders = optics.free, len(optics.coefficients)
    curvature, score = _quadratic(optics, fits)
    curvature += np.diag(np.tile(damping * np.isin(free, par.HALO) / par.STRIDE[free] ** 2, orders))
    bases = optics.basis(np.array([fit.wavelength for fit in fits]))
    values = bases @ optics.coefficients[:, free]
    lower, upper = par.LOWER[free], par.UPPER[free]
    widest = np.log(_WIDEST_HALO * min(optics.shape)) - optics.coefficients[0, par.WIDTH]
    halo = free == par.HALO_WIDTH
    upper[halo] = np.clip(widest, lower[halo], upper[halo])

    # Each bound that a step would cross becomes a stiff spring, the worst one first.
    walls, push = np.zeros_like(curvature), np.zeros_like(score)
    for _ in range(1 + values.size):
        step = np.linalg.solve(curvature + walls, score + push)
        landing = values + bases @ step.reshape(orders, -1)
        allowed = np.clip(landing, lower, upper)
        excess = np.abs(landing - allowed) / par.STRIDE[free]
        if excess.max() < 1e-3:
            break
        band, index = np.unravel_index(np.argmax(excess), excess.shape)
        row = np.kron(bases[band], np.eye(len(free))[index])
        stiffness = 1e5 * curvature[index, index]
        walls += stiffness * np.outer(row, row)
        push += stiffness * row * (allowed - values)[band, index]
    return step.reshape(orders, -1), float(step @ (2 * score - curvature @ step))


def with_orders(optics: Optics, bands: int) -> Optics:
    """The same optics, as a series with as many orders as `bands` bands can fix."""
    more = min(len(ORDER_SPREAD), bands) - len(optics.coefficients)
    return replace(optics, coefficients=np.pad(optics.coefficients, ((0, more), (0, 0))))


def across_wavelength(optics: Optics, known_at: float, bands: int) -> Optics:
    """Optics fitted at one wavelength, as a start for a fit to `bands` bands."""
    wider = with_orders(optics, bands)
    if bands > 1:
        slope = _SEEING_SLOPE * np.log(optics.span[1] / optics.span[0]) / 2
        wider.coefficients[:2, par.WIDTH] += slope * np.array([-wider.basis(known_at)[1], 1])
    return wider


def at_one_wavelength(optics: Optics, wavelength: float) -> Optics:
    return replace(optics, coefficients=optics.at(wavelength)[None])
