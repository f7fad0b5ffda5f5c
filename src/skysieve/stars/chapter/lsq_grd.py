"""LSQ-Grd, the chapter's main method, and its fast version.

Both take `data` [plane, y, x] with no background, NaN at bad voxels, and a first guess at the PSF.
`weights` are inverse variances, or None for the unweighted criterion.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.stars.chapter.equations import alpha_from_fwhm
from skysieve.stars.chapter.fluxes import Fluxes, Observed, nonnegative_fluxes
from skysieve.stars.chapter.mixing import Mixing, gradient_by_psf
from skysieve.stars.planes.batch import Refit
from skysieve.stars.solver.lanes import LANES, fill
from skysieve.stars.solver.stamps import Stamps

KNOT_SPACING = 100
"""Planes between those on which the fast version fits the PSF."""

_FEWEST_KNOTS = 6
_LOWER, _UPPER, _STRIDE = np.array([[np.log(0.5), 0.01], [np.log(60), 0.9], [0.25, 0.12]])
"""Steps are taken in ln(FWHM) and 1 / beta, which unlike alpha and beta are nearly independent."""
_MOST_STEPS, _MOST_HALVINGS = 40, 6
_LEAST_GAIN, _LEAST_STEP = 0.05, 2e-6
"""A fit ends when chi-square would fall by less than the first, or the PSF move by the second."""
_WIDEST_CHANGE = 0.02
"""Of the PSF's parameters among planes that share a matrix, which is then good to 1e-6."""


def lsq_grd(
    data: Array,
    mixing: Mixing,
    fwhm: Array | float,
    beta: Array | float,
    weights: Array | None = None,
) -> Refit:
    """Minimise J = |y - M(alpha, beta) x|^2 / 2 with x >= 0 (eq. 6.14) at every wavelength.

    Non-negative least squares for x alternates with a step on the PSF along the gradient of
    eqs. 6.32 to 6.35. The step is scaled by J's curvature, so that it needs no tuned length.
    """
    observed = Observed.of(data, weights)
    psf = _packed(fwhm, beta, len(observed))
    result, flux = _unsolved(observed, mixing), None
    for plane in np.flatnonzero(observed.live).tolist():
        at = slice(plane, plane + 1)
        fit, settled = _alternate(mixing.at(plane), observed[at], psf[plane], flux)
        _store(result, at, observed, fit.fluxes, fit.psf[None])
        result.converged[plane] &= settled
        flux = fit.fluxes.flux
    return result


def lsq_grd_fast(
    data: Array,
    mixing: Mixing,
    fwhm: Array | float,
    beta: Array | float,
    weights: Array | None = None,
    spacing: int = KNOT_SPACING,
) -> Refit:
    """`lsq_grd` on every `spacing`-th plane, splines through its PSFs, and one solve a plane."""
    weights = np.broadcast_to(1.0 if weights is None else weights, data.shape)
    live = np.flatnonzero((np.isfinite(data) & (weights > 0)).any(axis=(1, 2)))
    knots = live[knot_planes(len(live), spacing)]
    fwhm, beta = (np.broadcast_to(each, len(data))[knots] for each in (fwhm, beta))
    fit = lsq_grd(data[knots], mixing.at(knots), fwhm, beta, weights[knots])
    used = fit.converged
    psf = interpolate_psf(knots[used], fit.fwhm[used], fit.beta[used], np.arange(len(data)))
    return solve_with_psf(data, mixing, *psf, weights)


def knot_planes(planes: int, spacing: int = KNOT_SPACING) -> Array:
    """Evenly spaced indices, both ends included, and enough of them to follow a curve."""
    count = min(planes, max(_FEWEST_KNOTS, 1 + -(-(planes - 1) // spacing)))
    return np.asarray(np.rint(np.linspace(0, planes - 1, count)).astype(int))


def interpolate_psf(knots: Array, fwhm: Array, beta: Array, planes: Array) -> tuple[Array, Array]:
    """FWHM and beta at `planes`, by cubic splines through their values at `knots`."""
    if not len(knots):
        raise FitError("lsq-grd-fast could not fit the PSF on any plane. Use --method joint.")
    spline = make_interp_spline(knots, _packed(fwhm, beta, len(knots)), min(3, len(knots) - 1))
    width, wing = _bounded(spline(np.clip(planes, knots[0], knots[-1]))).T
    return np.exp(width), 1 / wing


def solve_with_psf(
    data: Array, mixing: Mixing, fwhm: Array, beta: Array, weights: Array | None = None
) -> Refit:
    """The non-negative spectra for a PSF that is known, and smooth from plane to plane."""
    observed = Observed.of(data, weights)
    psf, result = _packed(fwhm, beta, len(observed)), _unsolved(observed, mixing)
    for at in _runs(psf, observed.live):
        phase = np.linspace(-1, 1, at.stop - at.start)
        nodes = np.unique([0, len(phase) // 2, len(phase) - 1])
        exact = [_matrix(mixing.at(plane), psf[plane]).values[0] for plane in at.start + nodes]
        terms = np.zeros((3, len(exact[0])), np.float32)
        terms[: len(nodes)] = np.linalg.inv(np.vander(phase[nodes], increasing=True)) @ exact
        fluxes = nonnegative_fluxes(Stamps(mixing.boxes, terms), observed[at], phase=phase)
        _store(result, at, observed, fluxes, psf[at])
    return result


@dataclass(frozen=True)
class _Trial:
    psf: Array
    fluxes: Fluxes
    cost: float


def _alternate(
    mixing: Mixing, plane: Observed, psf: Array, flux: Array | None
) -> tuple[_Trial, bool]:
    """The minimum on one plane, and whether it was reached within the bounds."""

    def attempt(psf: Array, start: Array | None) -> _Trial:
        fluxes = nonnegative_fluxes(_matrix(mixing, psf), plane, start)
        return _Trial(
            psf, fluxes, float(np.sum(plane.weights * fluxes.residual.astype(float) ** 2))
        )

    best = attempt(psf, flux)
    for _ in range(_MOST_STEPS):
        step, gain = _step(mixing, plane.weights[0], best)
        gain *= np.count_nonzero(plane.weights) / (best.cost or 1)
        if gain < _LEAST_GAIN or np.abs(step).max() < _LEAST_STEP:
            return best, _is_inside(best.psf)
        trials = (
            attempt(_bounded(best.psf + step / 2**halvings), best.fluxes.flux)
            for halvings in range(_MOST_HALVINGS)
        )
        if (better := next((trial for trial in trials if trial.cost < best.cost), None)) is None:
            # Rounding hides the last of the fall in J.
            return best, _is_inside(best.psf) and bool(gain < 1 or (np.abs(step).max() < 1e-4))
        best = better
    return best, False


def _step(mixing: Mixing, weights: Array, trial: _Trial) -> tuple[Array, float]:
    """Minus the gradient over the curvature that is left when x follows, and the fall in 2J."""
    (alpha, beta), fluxes = _natural(trial.psf), trial.fluxes
    weighted = weights * fluxes.residual[0]
    gradient, slopes = gradient_by_psf(mixing, alpha, beta, weighted, fluxes.flux[0])
    by_wing = -alpha * np.log(2) / 2 / (1 - 2 ** (-1 / beta))
    chain = np.array([[alpha, by_wing], [0, -(beta**2)]])
    gradient, slopes = gradient @ chain, slopes @ chain
    coupling = fluxes.stars.stamps.collect(fill(weights[..., None] * slopes))
    follow, coupling = (
        each[:, :2].astype(float) for each in (fluxes.stars.invert(coupling), coupling)
    )
    absorbed = follow.T @ (fluxes.stars.normal @ follow / 2 - coupling)
    curvature = np.einsum("yx,yxi,yxj->ij", weights, slopes, slopes) + absorbed + absorbed.T
    free = _bounded(trial.psf - 1e-9 * np.sign(gradient)) != trial.psf
    step = -np.linalg.pinv(curvature * np.outer(free, free)) @ gradient
    return step / max(1, np.abs(step / _STRIDE).max()), float(-step @ gradient)


def _runs(psf: Array, live: Array) -> Iterator[slice]:
    """Live planes that follow one another, and whose PSFs differ little."""
    stop = 0
    for start in np.flatnonzero(live).tolist():
        if start >= stop:
            ahead = slice(start, start + LANES)
            alike = live[ahead] & (np.abs(psf[ahead] - psf[start]).max(axis=1) < _WIDEST_CHANGE)
            stop = start + int(np.cumprod(alike).sum())
            yield slice(start, stop)


def _packed(fwhm: Array | float, beta: Array | float, planes: int) -> Array:
    """[plane, 2]."""
    columns = [np.broadcast_to(each, planes) for each in (np.log(fwhm), np.reciprocal(1.0 * beta))]
    return _bounded(np.column_stack(columns))


def _natural(psf: Array) -> tuple[float, float]:
    """Alpha and beta."""
    return alpha_from_fwhm(np.exp(psf[0]), 1 / psf[1]), float(1 / psf[1])


def _matrix(mixing: Mixing, psf: Array) -> Stamps:
    return mixing.matrix(*_natural(psf))


def _bounded(psf: Array) -> Array:
    return np.asarray(np.clip(psf, _LOWER, _UPPER))


def _is_inside(psf: Array) -> bool:
    """The largest beta is a Gaussian, which is a fine PSF."""
    return bool(np.all(psf < _UPPER) and psf[0] > _LOWER[0])


def _unsolved(observed: Observed, mixing: Mixing) -> Refit:
    planes = len(observed)
    fwhm, beta = np.full((2, planes), np.nan)
    flux, light = np.full((planes, len(mixing.boxes)), np.nan), np.full(observed.data.shape, np.nan)
    return Refit(flux, light, fwhm, beta, np.zeros(planes, bool))


def _store(result: Refit, at: slice, observed: Observed, fluxes: Fluxes, psf: Array) -> None:
    result.flux[at] = observed.unit * fluxes.flux.astype(float)
    result.light[at] = observed.unit * (observed.data[at] - fluxes.residual).astype(float)
    result.fwhm[at], result.beta[at] = np.exp(psf[:, 0]), 1 / psf[:, 1]
    result.converged[at] = fluxes.converged
