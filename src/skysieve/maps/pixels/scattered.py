"""Carrying maps between pixels that have no transforms of their own and a grid that has.

The way there is a least-squares fit of a band-limited sky, which leaves the beam as it is and white
noise white. Interpolating between pixels would change both, by an amount that varies over the map.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import ducc0
import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Flat, Grid, Sphere
from skysieve.maps.pixels.masks import Filler
from skysieve.maps.pixels.modes import transform_threads
from skysieve.maps.pixels.projection import angles, equal_area_plane, image_pixels

WIDEST_PLANE = np.radians(20.0)  # from its centre; lengths are then right to 1.5%
FILL_DEPTH = 12  # pixels over which a map is continued into a hole
REFINEMENTS = 3
ACCURACY = 1e-7


@dataclass(frozen=True, eq=False)
class Scattered(ABC):
    """Samples of the sky at vectors[sample, 3], each of area[sample] steradians, and a `grid`.

    Values are [stokes, sample] or [stokes, pixel], NaN where there are none. With `spin`, they are
    Q and U, in the sense of the grid.
    """

    vectors: Array
    area: Array
    grid: Grid

    @property
    @abstractmethod
    def places(self) -> Array:
        """[sample, 2]: where it lies, in the grid's coordinates."""

    @property
    @abstractmethod
    def owners(self) -> Array:
        """[sample]: the pixel in which it lies."""

    def average(self, values: Array) -> Array:
        """The mean of the samples in each pixel. One that they straddle takes its neighbours'."""
        weights, size = np.where(np.isfinite(values).all(0), self.area, 0), self.grid.size
        total = np.bincount(self.owners, weights, size)
        known = np.where(weights > 0, values, 0)
        sums = np.array([np.bincount(self.owners, weights * row, size) for row in known])
        around = self.grid.neighbours(empty := np.flatnonzero(total == 0))
        amid = np.count_nonzero(total[around], axis=1) > 4
        sums[:, empty[amid]] = sums[:, around[amid]].sum(-1)
        total[empty[amid]] = total[around[amid]].sum(-1)
        return np.asarray(sums / np.where(total > 0, total, np.nan))

    def to_grid(self, values: Array, spin: int) -> Array:
        guess = self.average(values)
        state = self._state(guess, spin)
        for _ in range(REFINEMENTS):
            miss = np.nan_to_num(values - self._sample(state, spin))
            state += self._spread(miss * self.area, spin)
        return np.where(np.isnan(guess), np.nan, self._pixels(state, spin)).astype(np.float32)

    def from_grid(self, values: Array, spin: int) -> Array:
        """It is NaN in the pixels that are."""
        if np.isnan(values).all():
            return values[:, self.owners]
        found = self._sample(self._state(values, spin), spin)
        return np.where(np.isnan(values[:, self.owners]), np.nan, found).astype(np.float32)

    def mask(self, kept: Flags) -> Flags:
        """[pixel]: true where every sample is kept."""
        return np.asarray(self.average(1.0 * ~kept[None])[0] == 0)

    @abstractmethod
    def _state(self, values: Array, spin: int) -> Array:
        """The sky as it is refined."""

    @abstractmethod
    def _pixels(self, state: Array, spin: int) -> Array: ...

    @abstractmethod
    def _sample(self, state: Array, spin: int) -> Array: ...

    @abstractmethod
    def _spread(self, values: Array, spin: int) -> Array:
        """The transpose of `_sample`, scaled to be its inverse for values times their areas."""


class OnPlane(Scattered):
    """Its state is the plane's pixels."""

    grid: Flat

    @cached_property
    def places(self) -> Array:
        """[sample, 2]: (x, y) in pixels."""
        return image_pixels(self.grid.wcs, self.vectors)

    @cached_property
    def owners(self) -> Array:
        return self.grid.pixels_at(self.places[:, ::-1] * self.grid.pixel_size)

    def _state(self, values: Array, spin: int) -> Array:
        return filled(self.grid, values, FILL_DEPTH)

    def _pixels(self, state: Array, spin: int) -> Array:
        return state

    def _sample(self, state: Array, spin: int) -> Array:
        waves = np.fft.fft2(state.reshape(-1, *self.grid.shape), norm="forward")
        job = self._job() | {"forward": False}
        return np.array([ducc0.nufft.u2nu(grid=each, **job).real for each in waves])

    def _spread(self, values: Array, spin: int) -> Array:
        waves = np.empty((len(values), *self.grid.shape), complex)
        for row, out in zip(values, waves, strict=True):
            ducc0.nufft.nu2u(points=row + 0j, out=out, forward=True, **self._job())
        return np.asarray(np.fft.ifft2(waves).real.reshape(len(values), -1) / self.grid.pixel_area)

    def _job(self) -> dict[str, object]:
        job = {"epsilon": ACCURACY, "nthreads": transform_threads(), "fft_order": True}
        return job | {"coord": 2 * np.pi * self.places[:, ::-1] / self.grid.shape}


class OnSphere(Scattered):
    """Its state is the sphere's harmonics, in healpy's order."""

    grid: Sphere

    @cached_property
    def places(self) -> Array:
        """[sample, 2]: colatitude and longitude."""
        return angles(self.vectors)

    @cached_property
    def owners(self) -> Array:
        return self.grid.pixels_at(self.vectors)

    def _state(self, values: Array, spin: int) -> Array:
        whole = filled(self.grid, values, FILL_DEPTH)
        return harmonics(self.grid, whole, self.grid.highest_ell, spin)

    def _pixels(self, state: Array, spin: int) -> Array:
        order = self.grid.modes(self.grid.highest_ell).order
        return self.grid.synthesise(state[:, order], spin=spin)

    def _sample(self, state: Array, spin: int) -> Array:
        return np.asarray(ducc0.sht.synthesis_general(alm=state, **self._job(spin)))

    def _spread(self, values: Array, spin: int) -> Array:
        return np.asarray(ducc0.sht.adjoint_synthesis_general(map=values, **self._job(spin)))

    def _job(self, spin: int) -> dict[str, object]:
        job = {"epsilon": ACCURACY, "nthreads": transform_threads()}
        return job | {"spin": spin, "lmax": self.grid.highest_ell, "loc": self.places}


def fits_a_plane(vectors: Array) -> bool:
    centre = vectors.mean(0)
    return bool(np.min(vectors @ centre) > np.cos(WIDEST_PLANE) * np.linalg.norm(centre))


def stand_in(vectors: Array, area: Array, nyquist: float, frame: str | None) -> Scattered:
    """The samples, with the finest grid whose every mode they measure. They do up to `nyquist`."""
    if fits_a_plane(vectors):
        plane = equal_area_plane(vectors, np.sqrt(2) * np.pi / nyquist, FILL_DEPTH, frame)
        return OnPlane(vectors, area, plane)
    return OnSphere(vectors, area, Sphere(max(int(nyquist / 3 + 0.01), 2), frame))


def filled(grid: Grid, values: Array, depth: int) -> Array:
    """A copy in double precision with no gaps, and with no step at their edges that would ring."""
    hole = np.isnan(values[0])
    level = np.mean(values, axis=1, keepdims=True, dtype=float, where=~hole)
    whole = values - level
    if hole.any():
        Filler(grid, hole, depth).fill(whole)
    return np.asarray(whole + level)


def harmonics(sphere: Sphere, maps: Array, lmax: int, spin: int) -> Array:
    """In healpy's order. Beyond 2 nside a second pass removes what bright large scales alias."""
    found = sphere.analyse(maps, min(lmax, sphere.lmax), spin)
    if lmax > sphere.lmax:
        smooth = found
        found = sphere.analyse(maps - sphere.synthesise(smooth, None, spin), lmax, spin)
        found[:, : smooth.shape[1]] += smooth
    native = np.empty_like(found)
    native[:, sphere.modes(lmax).order] = found
    return native
