"""Solving one block of planes: neighbours that share their stamps and their inverse."""

from dataclasses import dataclass
from functools import cached_property
from threading import Lock

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import CONSTRAINT, Role
from skysieve.stars.nebula.separation import Gas, Nebula
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.noise.weights import reject_spikes, sharpness, unbiased_weights
from skysieve.stars.planes.calibration import tally_residuals
from skysieve.stars.solver.lanes import LANES, blank, fill, in_all_lanes
from skysieve.stars.solver.nonnegative import solve_bounded
from skysieve.stars.solver.problem import TOLERANCE, Problem
from skysieve.stars.solver.stamps import Stamps, box_starts, boxes_around
from skysieve.stars.solver.surface import Surface, knot_spacings
from skysieve.stars.solver.system import Background, Stars

_NEGLIGIBLE = 0.003
"""Of the sky's noise: a change of a star's light across a block that is not worth following."""
_MOST_SCREENINGS = 4
_LEAST_TOLERANCE = 0.02
_EXCESS_EACH = 1e-3
"""The chi-square a star that may be left for `Problem.remainder` to take up."""


@dataclass(frozen=True)
class Chunk:
    """Up to `LANES` solved planes. Its images [y, x, lane] last until its thread solves another."""

    planes: range
    data: Array
    variance: Array
    residual: Array
    weights: Array
    scratch: Array
    spikes: Array
    """Flat indices of the voxels that were rejected."""
    flux: Array
    """[star, lane]."""
    continuum: Array
    """[star, lane]: the fluxes from which the problem's are counted."""
    problem: Problem

    def solve_unweighted(self) -> None:
        """Solve again with one weight for all the live voxels of a plane."""
        live = self.weights > 0
        typical = self.weights.sum(axis=0).sum(axis=0) / np.maximum(live.sum(axis=(0, 1)), 1)
        self.problem.weigh(np.multiply(live, typical, dtype=np.float32))
        self.problem.solve(TOLERANCE + _EXCESS_EACH * self.problem.count)
        self.flux[:] = self.continuum + self.problem.flux

    def solve_nonnegative(self) -> None:
        pinned = solve_bounded(self.problem, -self.continuum)
        self.flux[:] = np.where(pinned, 0, self.continuum + self.problem.flux)

    def unpack(self, image: Array) -> Array:
        """[y, x, lane] as [plane, y, x]."""
        return np.ascontiguousarray(np.moveaxis(image[..., : len(self.planes)], 2, 0))


class Block:
    """Its `chunks` may be solved by several threads at once."""

    def __init__(
        self,
        reader: Reader,
        scene: Scene,
        planes: range,
        room: Workspace,
        nebula: Nebula | None = None,
    ) -> None:
        self.reader, self.scene, self.planes, self._room = reader, scene, planes, room
        self.nebula = nebula or Nebula({}, scene.templates[0, :0])
        parts = [planes[start : start + LANES] for start in range(0, len(planes), LANES)]
        self.chunks, self._parts, self._lock = len(parts), iter(parts), Lock()
        self._wavelength = reader.cube.wavelength
        self._ends = self._wavelength[[planes[0], planes[-1]]]
        self.middle = float(self._ends.mean())
        self.fwhm = scene.optics.fwhm_spaxels(self.middle)
        """Along x and y."""
        self._spacings = knot_spacings(scene.optics.shape, self.fwhm.max(), scene.spacing)
        self._backgrounds: dict[int, Background] = {}
        self._stars: Stars | None = None

    @cached_property
    def stamps(self) -> Stamps:
        """Exact at both ends, so that spectra have no step from one block to the next."""
        scene = self.scene
        values = np.empty((3, box_starts(scene.boxes)[-1]), np.float32)
        for row, at in zip(values, (self.middle, *self._ends), strict=True):
            row[:] = scene.optics.psf(at).stamps(scene.positions(at), scene.boxes)
        middle, slope, bend = values  # from the values at the middle, the first end and the last
        slope -= bend
        slope *= -0.5
        bend -= slope
        bend -= middle
        noise = scene.reference.plane_noise
        return Stamps(
            scene.boxes, values, _NEGLIGIBLE * noise / np.maximum(scene.flux.max(axis=0), noise)
        )

    @cached_property
    def squares(self) -> list[Stamps]:
        """Ones on each star's core, and on a square twice as wide."""
        xy, core = self.scene.positions(self.middle), np.maximum(1, self.fwhm[None] / 2)
        sets = [boxes_around(xy, radius, self.scene.optics.shape) for radius in (core, 2 * core)]
        return [Stamps(boxes, np.ones((1, box_starts(boxes)[-1]), np.float32)) for boxes in sets]

    @cached_property
    def fitted_products(self) -> Array:
        """[lag]: the whitened products of the part of white noise that the stars absorb."""
        assert self._stars is not None
        stars, image = self._stars, blank(*self.scene.optics.shape)
        white = np.random.default_rng(0).standard_normal((len(self.stamps), LANES), np.float32)
        self.stamps.draw(stars.sample(white), image)
        weights = in_all_lanes(stars.weights)
        return np.asarray(
            tally_residuals(image, image, weights, self._room.scratch)[0].mean(axis=0)
        )

    @cached_property
    def caution(self) -> Array | None:
        """[y, x, 1]: the factor by which the PSF's faults lessen the significance of a residual."""
        assert self._stars is not None
        if (doubt := self.scene.doubt(self.middle)) is None:
            return None
        return np.asarray((1 + doubt**2 * self._stars.weights) ** -0.5)[..., None]

    @cached_property
    def _merged(self) -> Array:
        """[y, x]: the stars that are merged with others, at their fluxes in the reference band."""
        optics, stars = self.scene.optics, self.scene.star_list
        merged = stars[stars.role == Role.MERGED]
        return optics.psf(self.middle).image(optics.positions(merged.xy, self.middle), merged.flux)

    def background(self, chunk: Chunk) -> Array:
        """[plane, y, x]: the part of a chunk's model that is not stars, resolved or unresolved."""
        scene, problem = self.scene, chunk.problem
        blend = scene.blend(self._wavelength[chunk.planes])
        light = np.tensordot(blend.T, scene.baseline - scene.templates.sum(axis=1), 1)
        light -= np.multiply.outer(scene.scales @ blend, self._merged)
        surface, count = problem.background.surface, len(self.nebula.templates)
        for image, own in zip(light, problem.coefficients.T, strict=False):
            image += surface.image(own)
            image += np.tensordot(own[len(own) - count :], self.nebula.templates, 1)
        for plane, gas in self.gas(chunk.planes):
            light[plane - chunk.planes.start] += gas.image
        return light

    def gas(self, planes: range) -> list[tuple[int, Gas]]:
        """The light of a nebula's lines, in those of these planes that have any."""
        lines = self.nebula.lines
        return [(plane, lines[plane]) for plane in planes if plane in lines]

    def solve_next(self) -> tuple[range, Chunk | None]:
        """The next planes, and their solution unless they are blank."""
        with self._lock:
            planes = next(self._parts)
            # The first live chunk gives the inverse for all, so results do not depend on timing.
            if self._stars is None:
                return planes, self._solve(planes)
        return planes, self._solve(planes)

    def _solve(self, planes: range) -> Chunk | None:
        scene, room = self.scene, self._room
        data, residual = room.data, room.residual
        self.reader.load(planes.start, planes.stop, room)
        if not (room.variance[::7].max() or room.variance.max()):
            return None
        wavelength = self._wavelength[planes]
        phase = fill((wavelength - self.middle) / (np.ptp(self._ends) / 2 or 1))
        blend = fill(scene.blend(wavelength))
        continuum = fill(scene.flux.T @ blend)
        used = np.flatnonzero(blend.any(axis=1))
        baseline = scene.baseline[used].reshape(len(used), -1).T
        np.matmul(baseline, blend[used], out=residual.reshape(-1, LANES))
        self.stamps.draw(continuum, residual, phase)
        for plane, gas in self.gas(planes):
            residual[..., plane - planes.start] += gas.image
        np.subtract(data, residual, out=residual)

        spikes = self._screen(planes)
        problem = self._solve_roughly(phase)
        # Weights and outliers follow the model, which now has each plane's lines in it.
        for screening in range(_MOST_SCREENINGS):
            previous, spikes = spikes, self._screen(planes)
            if screening and not self._matter(np.setxor1d(previous, spikes)):
                break
            problem.weigh(room.weights, rescale=not np.array_equal(previous, spikes))
            before = problem.x.copy()
            problem.solve(TOLERANCE + _EXCESS_EACH * problem.count)
            if np.array_equal(before, problem.x):
                break
        flux = continuum + problem.flux + problem.remainder
        images = data, room.variance, residual, room.weights, room.scratch
        return Chunk(planes, *images, spikes, flux, continuum, problem)

    def _screen(self, planes: range) -> Array:
        room, gain = self._room, fill(self.reader.gain[planes])
        unbiased_weights(room.data, room.residual, room.variance, gain, room.weights)
        tolerance = max(_LEAST_TOLERANCE, 2 * self.scene.misfit)
        sharp = sharpness(self.fwhm.min())
        return reject_spikes(room.data, room.residual, room.weights, sharp, tolerance)

    def _matter(self, voxels: Array) -> bool:
        """Whether any of these voxels, which changed sides, is more than a borderline case."""
        residual, variance = self._room.residual.reshape(-1), self._room.variance.reshape(-1)
        return bool(np.any(residual[voxels] ** 2 > 36 * variance[voxels]))

    def _solve_roughly(self, phase: Array) -> Problem:
        """Also chooses the background, with closer knots while any plane asks for them."""
        problem = self._problem(0, phase)
        for level in range(len(self._spacings)):
            if level:
                flux = problem.flux.copy()
                step = -problem.x
                step[: problem.count] = 0
                problem.move(step)
                problem = self._problem(level, phase)
                problem.flux[:] = flux
            problem.solve(10 + 0.1 * problem.count)
            problem.choose_stiffness(pooled=True, noise=1 + self._misfit_power(problem))
            if not problem.wants_closer_knots().any():
                break
        return problem

    def _misfit_power(self, problem: Problem) -> Array | float:
        """[lane]: what the PSF's error adds to a mode of the background, where a few stars' wings
        are all that fills the field. Bending to follow it would only add noise to their fluxes."""
        scene = self.scene
        if not scene.star_list.few:
            return 0.0
        flux = scene.flux.T @ scene.blend(np.array([self.middle])) + problem.flux
        squared_snr = problem.stars.information @ flux**2 * problem.depth
        return np.asarray(
            scene.misfit**2 * squared_snr * self.fwhm.prod() / np.prod(scene.optics.shape)
        )

    def _problem(self, level: int, phase: Array) -> Problem:
        scene, room = self.scene, self._room
        blend = scene.blend(np.array([self.middle]))[:, 0]
        if self._stars is None:
            lanes = np.count_nonzero(room.weights.max(axis=(0, 1)))
            weights = room.weights @ np.full(LANES, 1 / lanes, np.float32)
            solved = scene.star_list[scene.star_list.solved]
            expected = np.maximum(
                solved.flux * (blend @ scene.scales), 1e-3 * scene.reference.plane_noise
            )
            prior = np.where(solved.role == Role.CONSTRAINED, (CONSTRAINT * expected) ** -2, 0)
            self._stars = Stars(self.stamps, weights, prior, expected)
        if level not in self._backgrounds:
            templates = np.vstack([np.tensordot(blend, scene.templates, 1), self.nebula.templates])
            surface = Surface(templates, self._spacings[level])
            self._backgrounds[level] = Background(self._stars, surface)
        problem = Problem(self._stars, self._backgrounds[level], room.residual, room.scratch, phase)
        problem.weigh(room.weights)
        return problem
