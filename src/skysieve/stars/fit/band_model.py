"""The linear fit of one band: fluxes and background for a given PSF, and sometimes positions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import FitError
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import CONSTRAINT, Role, StarList
from skysieve.stars.noise.variance import extra_variance, robust_variance
from skysieve.stars.noise.weights import reject_spikes, sharpness
from skysieve.stars.psf.optics import Optics
from skysieve.stars.solver.lanes import blank, fill, in_all_lanes
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.stamps import Stamps, boxes_around, join
from skysieve.stars.solver.surface import Surface, knot_spacings
from skysieve.stars.solver.system import BREAKDOWN, Background, Stars

_LEAST_MISFIT = 1e-3
_BRIGHT_PIXELS = 300
"""Enough that the misfit is the PSF's, and not that of one star with a hidden companion."""
_CAUCHY_WIDTH = 4.0
_EXACT_UNRESOLVED = 10_000
_PLANES_THAT_MATTER = 4
"""Structure that so many planes cannot show is no reason for closer knots."""
_IDLE_MODES = 0.06
_COARSE_KNOTS = 8
"""In FWHM."""
_MOST_CELLS = 600
"""A band is fitted many times, and the background's cost grows as the cube of this."""
_COLOUR_SCATTER = 0.1
"""How well a catalogue's magnitude predicts a flux in the cube."""
_STRIDE = 0.25
"""The farthest that a star moves in one step, in FWHM."""


@dataclass(frozen=True)
class Tuning:
    """What one fit of a band passes to the next."""

    scale: float = 1.0
    """Fluxes in this band over those in the reference band."""
    floor: float = 1.0
    misfit: float = 0.1
    """A pixel's variance is `floor` times the stated one, plus (`misfit` times its light)^2. That
    keeps the brightest stars, which no model fits to their noise, from deciding everything."""
    level: int = 0
    """Which of the `knot_spacings` the background uses."""
    coarse: bool = False
    """Keep the knots far apart. While the PSF is wrong, a finer one would take over its wings."""
    spacing: float | None = None
    """The user's choice instead, in pixels."""


class BandModel:
    """Fits on construction.

    With `robust`, pixels that fit badly lose their weight, as they should when the PSF is being
    fitted. Without it they keep it, as they must when the stars behind them are being sought. With
    `moving`, stars with a position prior also take one Gauss-Newton step, to `star_list.xy`.
    `like` is the background of a fit to nearly the same stars, which saves work.
    """

    def __init__(
        self,
        band: Band,
        optics: Optics,
        star_list: StarList,
        tuning: Tuning,
        *,
        robust: bool = True,
        moving: bool = False,
        like: Background | None = None,
    ) -> None:
        self.band, self.optics, self.star_list, self.tuning = band, optics, star_list, tuning
        self.psf, self.fwhm = optics.psf(band.wavelength), optics.fwhm(band.wavelength)
        everywhere = optics.positions(star_list.xy, band.wavelength)
        expected = tuning.scale * star_list.flux
        unresolved, merged = star_list.role == Role.UNRESOLVED, star_list.role == Role.MERGED
        self.unresolved = self.psf.image(
            everywhere[unresolved], expected[unresolved], _EXACT_UNRESOLVED
        )
        self.merged = self.psf.image(everywhere[merged], expected[merged])
        self.xy, self._expected = everywhere[star_list.solved], expected[star_list.solved]
        boxes = optics.boxes(star_list.xy[star_list.solved], self._expected / band.plane_noise)
        self.stamps = Stamps(boxes, self.psf.stamps(self.xy, boxes)[None])
        self._scratch = blank(*optics.shape)

        self.weights = self._weights(band.image)
        self._loose = (
            (star_list.position_prior[star_list.solved] > 0) & (self._expected > 0) & moving
        )
        self._fit_background(*self._columns(), like)
        self._reweigh(robust)
        self.problem.choose_stiffness(pooled=False)
        self.problem.solve(self._tolerance)
        self._take_solution()

    @cached_property
    def error(self) -> Array:
        """[solved star]."""
        return np.asarray(np.sqrt(self.problem.variance()[: len(self.xy), 0]), float)

    @cached_property
    def slopes(self) -> list[Stamps]:
        """The stars' derivatives by x and by y."""
        return self._slopes(self.xy)

    def error_from_positions(self) -> Array:
        """[solved star]: the part of `error` that is due to the stars that move."""
        if not self._loose.any():
            return np.zeros(len(self.xy))
        stars, count = self.problem.stars, len(self.xy)
        fixed = Stars(self.stamps, stars.weights, stars.prior[:count], self._expected)
        return np.asarray(np.sqrt(np.maximum(stars.variance[:count] - fixed.variance, 0)))

    def measured(self) -> StarList:
        """The star list with this fit's fluxes and positions. For the reference band only."""
        return self.star_list.with_measurements(self.flux, self.error)

    def project(self, changes: Iterator[Array]) -> Iterator[tuple[Array, Array, Array]]:
        """Fit the stars and the background to each batch of images [y, x, lane].

        Yields the residuals, the fluxes and the background's coefficients, each by lane.
        """
        for images in changes:
            problem = Problem(self.problem.stars, self.problem.background, images, self._scratch)
            problem.weigh(self.problem.weights)
            problem.stiffness[:] = self.problem.stiffness[0]
            # Each lane is scaled to a chi-square of 1, so that one tolerance suits them all.
            size = np.sqrt(np.einsum("yxl,yxl,yxl->l", images, images, problem.weights))
            size[size == 0] = 1
            images /= size
            problem.solve(1e-4)
            images *= size
            yield images, problem.flux * size, problem.coefficients * size

    @property
    def _tolerance(self) -> float:
        return 0.1 + 1e-3 * len(self.xy)

    def _weights(self, light: Array) -> Array:
        band, tuning = self.band, self.tuning
        doubt = tuning.misfit * (light - band.sky)
        return np.asarray(1 / (tuning.floor * band.variance + doubt**2))

    def _slopes(self, xy: Array) -> list[Stamps]:
        boxes = boxes_around(xy, min(self.optics.grid.core, 1 + 1.7 * self.fwhm), self.optics.shape)
        return [Stamps(boxes, values[None]) for values in self.psf.slopes(xy, boxes)]

    def _columns(self) -> tuple[Stars, Array]:
        """The unknowns are changes of flux, then flux times the shifts along x, then along y."""
        solved, expected, loose = self.star_list[self.star_list.solved], self._expected, self._loose
        leeway = CONSTRAINT * np.maximum(expected, 1e-3 * self.band.plane_noise)
        prior = np.where(solved.role == Role.CONSTRAINED, leeway**-2, 0)
        if not loose.any():
            return Stars(self.stamps, self.weights, prior, expected), np.zeros(len(expected))
        # A star with no catalogue position is tied to where it stands, which damps its steps.
        unanchored = np.isinf(solved.position_prior)
        position_prior = (
            np.where(unanchored, _STRIDE * self.fwhm, solved.position_prior)[loose]
            * expected[loose]
        )
        strayed = ((solved.xy - solved.catalog_xy) * (expected * ~unanchored)[:, None])[loose]
        # The light of a close blend can be shared out in many ways, so the magnitudes get a say.
        surprise = expected - self.tuning.scale * self.star_list.predicted[self.star_list.solved]
        known = np.isfinite(surprise) & (expected > 0)
        leeway = np.hypot(_COLOUR_SCATTER * expected[known], surprise[known] / 2)
        prior[known] = np.maximum(prior[known], leeway**-2)
        stamps = join(self.stamps, *self._slopes(self.xy[loose]))
        brightness = np.r_[expected, expected[loose], expected[loose]]
        stars = Stars(
            stamps, self.weights, np.r_[prior, position_prior**-2, position_prior**-2], brightness
        )
        return stars, np.r_[np.where(known, surprise, 0), strayed.T.ravel()]

    def _fit_background(self, stars: Stars, start: Array, like: Background | None) -> None:
        """Solve roughly, with ever closer knots until the background stops asking for them."""
        self._start, weights = start, in_all_lanes(self.weights)
        residual = self._less_stars(self._expected)
        templates = self.unresolved[None].astype(np.float32)
        spacings = knot_spacings(self.optics.shape, self.fwhm, self.tuning.spacing)
        spacings[1:] = [each for each in spacings[1:] if residual.size / each**2 <= _MOST_CELLS]
        if self.tuning.coarse:
            spacings = [max(spacings[0], _COARSE_KNOTS * self.fwhm)]
        depth = min(1, _PLANES_THAT_MATTER / self.band.depth)
        for level in range(min(self.tuning.level, len(spacings) - 1), len(spacings)):
            background = Background(stars, Surface(templates, spacings[level]), like)
            problem = Problem(stars, background, fill(residual[..., None]), self._scratch, lanes=1)
            problem.flux[:, 0] = start
            problem.weigh(weights)
            problem.solve(100 * self._tolerance)
            problem.choose_stiffness(pooled=False)
            if not problem.wants_closer_knots(depth)[0]:
                break
        if level and problem.freedom(depth)[0] < _IDLE_MODES * len(background.surface):
            level -= 1
        if problem.is_bent()[0]:
            problem.solve(100 * self._tolerance)
        self.problem, self.tuning = problem, replace(self.tuning, level=level)

    def _less_stars(self, flux: Array) -> Array:
        known = self.psf.image(self.xy, flux) + self.unresolved + self.merged + self.band.sky
        return np.asarray(self.band.image - known)

    def _reweigh(self, robust: bool) -> None:
        band, problem = self.band, self.problem
        if not self._loose.any():
            # The stamps leave out the far wings of the change in flux.
            flux = self._expected + problem.flux[:, 0]
            unresolved = problem.coefficients[-1, 0] * self.unresolved
            smooth = problem.background.surface.image(problem.coefficients[:, 0])
            problem.residual[..., 0] = self._less_stars(flux) - unresolved - smooth
        residual = problem.residual[..., 0].astype(float)
        floor, misfit = _misfit(band, residual)
        self.tuning = replace(self.tuning, floor=floor, misfit=misfit)
        # Weights that follow a pixel's own noise would bias the PSF of faint stars.
        self.weights = self._weights(band.image - residual if robust else band.image)
        image, misses, trust = np.array([band.image, residual, self.weights], "f4")[..., None]
        spikes = reject_spikes(image, misses, trust, sharpness(self.fwhm), max(0.02, 2 * misfit))
        self.weights.reshape(-1)[spikes] = 0
        if robust:
            self.weights /= 1 + residual**2 * self.weights / _CAUCHY_WIDTH**2
        problem.weigh(in_all_lanes(self.weights))

    def _take_solution(self) -> None:
        problem, count = self.problem, len(self.xy)
        if not np.isfinite(problem.x[:, 0]).all():
            raise FitError(BREAKDOWN)
        change = problem.flux[:, 0] - self._start
        self.flux = self._expected + change[:count]
        self.residual = problem.residual[..., 0].astype(float)
        self.coefficients = problem.coefficients[:, 0].astype(float)
        well = self._expected > 10 * self.error
        if well.any() and (ratio := np.median(self.flux[well] / self._expected[well])) > 0:
            self.tuning = replace(self.tuning, scale=self.tuning.scale * float(ratio))
        self.steps = np.zeros(count)
        """[solved star]: how far each one moved, in pixels."""
        if self._loose.any():
            self._move(self._loose, change[count:].reshape(2, -1).T)

    def _move(self, loose: Flags, moments: Array) -> None:
        step = moments / np.maximum(self.flux, 0.3 * self._expected)[loose, None]
        self.steps[loose] = length = np.hypot(*step.T)
        step /= np.maximum(1, length / (_STRIDE * self.fwhm))[:, None]
        xy = self.star_list.xy.copy()
        xy[np.flatnonzero(self.star_list.solved)[loose]] += step
        self.star_list = replace(self.star_list, xy=xy)


def _misfit(band: Band, residual: Array) -> tuple[float, float]:
    """The `floor` that explains the faint pixels' residuals, and the `misfit` for the brightest."""
    variance, residual = band.variance[band.live], residual[band.live]
    light = band.image[band.live] - residual - band.sky
    faint = light <= np.median(light)
    floor = max(1.0, robust_variance(residual[faint] / np.sqrt(variance[faint])))
    snr = light / np.sqrt(variance)
    # The cores of the brightest stars, of which a sparse field has few.
    share = np.clip(_BRIGHT_PIXELS / snr.size, 0.02, 0.2)
    bright = (snr >= np.quantile(snr, 1 - share)) & (snr > min(0.05 * snr.max(), 100)) & (snr > 0)
    if not bright.any():
        return floor, _LEAST_MISFIT
    extra = extra_variance(residual[bright], floor * variance[bright], light[bright] ** 2)
    return floor, max(_LEAST_MISFIT, float(np.sqrt(extra)))
