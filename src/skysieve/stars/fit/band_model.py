"""The linear fit of one band: fluxes and background for a given PSF, and sometimes positions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import FitError
from skysieve.core.threads import meanwhile
from skysieve.stars.fit.design import STRIDE, Design
from skysieve.stars.fit.misfit import band_weights, measure_misfit, robust_weights, tightened
from skysieve.stars.fit.state import BandState, FitState
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.noise.weights import reject_spikes, sharpness
from skysieve.stars.psf import parameters as par
from skysieve.stars.solver.lanes import alone, blank, weighted_squares
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.surface import Surface, knot_spacings
from skysieve.stars.solver.system import BREAKDOWN, Background, Stars

_PLANES_THAT_MATTER = 4
"""Structure that so many planes cannot show is no reason for closer knots."""
_IDLE_MODES, _SAME_WIDTH = 0.06, 0.15
_EXCESS_EACH = 0.03
"""Of chi-square, for each star that moves."""
_KEPT_MODES = 4
_COARSE_KNOTS = 8
"""In FWHM."""
_MOST_CELLS = 600
"""A band is fitted many times, and the background's cost grows as the cube of this."""


@dataclass(frozen=True)
class BandModel:
    """A fitted band. Arrays [star] count the solved stars."""

    design: Design
    state: BandState
    problem: Problem
    weights: Array
    """[y, x], as is `residual`."""
    residual: Array
    flux: Array
    shifts: Array
    """[star, 2]: the step toward each one's best position, in pixels."""

    @cached_property
    def error(self) -> Array:
        """[star]."""
        return np.sqrt(self.problem.variance()[: len(self.flux), 0], dtype=float)

    @cached_property
    def coefficients(self) -> Array:
        """Of the background."""
        return self.problem.coefficients[:, 0].astype(float)

    def error_from_positions(self) -> Array:
        """[star]: the part of `error` that is due to the stars that move."""
        stars, count = self.problem.stars, len(self.flux)
        if len(stars.prior) == count:
            return np.zeros(count)
        fixed = Stars(self.design.stamps, stars.weights, stars.prior[:count], self.design.expected)
        return np.asarray(np.sqrt(np.maximum(stars.variance[:count] - fixed.variance, 0)))

    def measured(self) -> StarList:
        """The star list with this fit's fluxes and positions. For the reference band only."""
        stars, strides = self.design.stars, np.hypot(*self.shifts.T) / (STRIDE * self.design.fwhm)
        xy = stars.xy.copy()
        xy[stars.solved] += self.shifts / np.maximum(1, strides)[:, None]
        return replace(stars, xy=xy).with_measurements(self.flux, self.error)

    def project(self, images: Array) -> tuple[Array, Array]:
        """Fit the stars and the background to `images` [y, x, lane], in place.

        Returns the residuals and the unknowns of the `Problem`, each by lane.
        """
        own, lanes = self.problem, images.shape[2]
        problem = Problem(own.stars, own.background, images, blank(*images.shape[:2], lanes=lanes))
        problem.weigh_as(own)
        # Each lane is scaled to a chi-square of 1, so that one tolerance suits them all.
        size = np.sqrt(weighted_squares(images, problem.weights))
        size[size == 0] = 1
        images /= size
        problem.solve(1e-4)
        images *= size
        return images, problem.x * size


def fit_band(
    band: Band,
    state: FitState,
    index: int = 0,
    *,
    coarse: bool = False,
    seeking: bool = False,
    hold_variances: bool = False,
) -> BandModel:
    """Fit the band whose measurements are `state.bands[index]`.

    With `coarse` the knots stay far apart, so that they cannot take over the wings of a PSF that is
    still wrong. Pixels that fit badly lose their weight, unless the stars behind them are being
    sought: with `seeking`, stars that have a position prior also take one Gauss-Newton step. With
    `hold_variances`, the floor and the misfit can only fall.
    """
    measured = state.bands[index]
    hasty = coarse and seeking and not state.stars.few
    design = Design(band, state.optics, state.stars, measured.scale, hasty)
    loose = (design.solved.position_prior > 0) & (design.expected > 0) & seeking
    design.psf  # noqa: B018  (made once, for both threads)
    with meanwhile(lambda: design.less_stars(design.expected)) as unexplained:
        stars, start = design.columns(band_weights(band, measured), loose)
    if abs(measured.fwhm / design.fwhm - 1) > _SAME_WIDTH:
        measured = replace(measured, fwhm=design.fwhm)
    spacings = _spacings(state, measured.fwhm, coarse)
    problem, measured = _solve_roughly(design, stars, start, unexplained(), spacings, measured)
    if coarse:
        measured = replace(measured, level=state.bands[index].level)
    if not loose.any():
        _draw_far_wings(design, problem)

    residual = problem.residual[..., 0].astype(float)
    overfitted = state.optics.fits(par.EMPIRICAL) and state.stars.few
    latest = measure_misfit(band, residual, measured, overfitted)
    measured = tightened(measured, latest) if hold_variances else latest
    weights = _screened_weights(design, residual, measured)
    weights = weights if seeking else robust_weights(residual, weights)
    problem.weigh(alone(weights))
    problem.choose_stiffness(pooled=False)
    # A step of the positions is itself approximate, and another follows if it was large.
    problem.solve(_tolerance(design) + _EXCESS_EACH * loose.sum())
    return _solution(design, measured, problem, weights, start, loose)


def _tolerance(design: Design) -> float:
    return 0.1 + 1e-3 * len(design.xy)


def _spacings(state: FitState, fwhm: float, coarse: bool) -> list[float]:
    shape, fwhm = state.optics.shape, fwhm / state.optics.spaxel.min()
    widest, *closer = knot_spacings(shape, fwhm, state.choices.spacing)
    if coarse:
        return [max(widest, _COARSE_KNOTS * fwhm)]
    return [widest, *(each for each in closer if np.prod(shape) / each**2 <= _MOST_CELLS)]


def _solve_roughly(
    design: Design,
    stars: Stars,
    start: Array,
    residual: Array,
    spacings: list[float],
    state: BandState,
) -> tuple[Problem, BandState]:
    """With ever closer knots until the background stops asking, and where to start next time."""
    weights = alone(stars.weights)
    templates, scratch = design.unresolved[None].astype(np.float32), np.zeros_like(weights)
    roughly = len(start) > len(design.xy) and not design.stars.few
    depth = min(1, _PLANES_THAT_MATTER / design.band.depth)
    for level in range(min(state.level, len(spacings) - 1), len(spacings)):
        surface = Surface(templates, spacings[level])
        earlier = {modes.knots: modes for modes in state.modes}
        background = Background(stars, surface, earlier.pop(surface.knots, None), roughly)
        state = replace(state, modes=(*earlier.values(), background.modes)[-_KEPT_MODES:])
        problem = Problem(stars, background, alone(residual), scratch)
        problem.flux[:, 0] = start
        problem.weigh(weights)
        problem.solve(100 * _tolerance(design))
        problem.choose_stiffness(pooled=False)
        if not problem.wants_closer_knots(depth)[0]:
            break
    if level and problem.freedom(depth)[0] < _IDLE_MODES * len(background.surface):
        level -= 1
    if problem.is_bent()[0]:
        problem.solve(100 * _tolerance(design))
    return problem, replace(state, level=level)


def _draw_far_wings(design: Design, problem: Problem) -> None:
    """The stamps leave out those of the change in flux."""
    coefficients = problem.coefficients[:, 0]
    light = coefficients[-1] * design.unresolved + problem.background.surface.image(coefficients)
    problem.residual[..., 0] = design.less_stars(design.expected + problem.flux[:, 0]) - light


def _screened_weights(design: Design, residual: Array, state: BandState) -> Array:
    weights = band_weights(design.band, state)
    image, misses, trust = np.array([design.band.image, residual, weights], "f4")[..., None]
    sharp = sharpness(design.fwhm / design.optics.spaxel.max())
    weights.reshape(-1)[reject_spikes(image, misses, trust, sharp, max(0.02, 2 * state.misfit))] = 0
    return weights


def _solution(
    design: Design, state: BandState, problem: Problem, weights: Array, start: Array, loose: Flags
) -> BandModel:
    if not np.isfinite(problem.x[:, 0]).all():
        raise FitError(BREAKDOWN)
    expected, count = design.expected, len(design.xy)
    change = problem.flux[:, 0] - start
    flux, well = expected + change[:count], expected**2 > 100 * problem.stars.variance[:count]
    if well.any() and (ratio := np.median(flux[well] / expected[well])) > 0:
        state = replace(state, scale=state.scale * float(ratio))
    shifts = np.zeros((count, 2))
    shifts[loose] = change[count:].reshape(2, -1).T / np.maximum(flux, 0.3 * expected)[loose, None]
    residual = problem.residual[..., 0].astype(float)
    return BandModel(design, state, problem, weights, residual, flux, shifts)
