"""The two grids, a flat patch and the HEALPix sphere, behind one interface.

Maps are [..., pixel]: rows of an image one after another, or RING order. Harmonic coefficients are
[..., mode], sorted by multipole on both grids, and scaled so that their mean square is C_ell. With
`spin=2` the axis before the last is (Q, U) for maps, in the COSMO convention, and (E, B) for
coefficients. Transforms keep the precision of their input.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_count
from skysieve.maps.pixels import healpix


@dataclass(frozen=True, eq=False)
class Modes:
    """The stored coefficients of a real map.

    ell    [mode], rising.
    count  [mode]: real degrees of freedom; 2 where the complex conjugate is not stored.
    order  [mode]: the place in the transform's own layout (healpy's, or a flattened rfft2).
    """

    ell: Array
    count: Array
    order: Array

    @property
    def lmax(self) -> int:
        return int(self.ell[-1])

    @cached_property
    def start(self) -> Array:
        """[ell + 1]: the modes of multipole ell are start[ell] : start[ell + 1]."""
        return np.searchsorted(self.ell, np.arange(self.lmax + 2, dtype=self.ell.dtype))

    @cached_property
    def per_ell(self) -> Array:
        """[ell]: degrees of freedom. 2 ell + 1 on the sphere, and often 0 on a patch."""
        return self.total(self.count)

    def total(self, values: Array) -> Array:
        """[..., ell]: the sum of values[..., mode] over each multipole, in double precision."""
        sums = np.add.reduceat(values, self.start[:-1], axis=-1, dtype=float)
        return np.where(np.diff(self.start) > 0, sums, 0.0)

    def scale(self, coefficients: Array, factor: Array) -> Array:
        """coefficients[..., mode] times factor[..., ell]."""
        factor = factor[..., : self.lmax + 1].astype(coefficients.real.dtype)
        return np.asarray(coefficients * np.repeat(factor, np.diff(self.start), axis=-1))

    def power(self, first: Array, second: Array | None = None) -> Array:
        """[..., ell]: the auto or cross spectrum, 0 where there are no modes."""
        products = (first * np.conj(first if second is None else second)).real * self.count
        return np.asarray(self.total(products) / np.maximum(self.per_ell, 1))


@dataclass(frozen=True)
class Sphere:
    """HEALPix in RING order. `frame` is "G", "C" or "E", or None if unknown."""

    nside: int
    frame: str | None = "G"

    @property
    def size(self) -> int:
        return 12 * self.nside**2

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def pixel_area(self) -> float:
        """In steradians."""
        return 4 * np.pi / self.size

    @property
    def lmax(self) -> int:
        """The default band limit, up to which one pass of `analyse` is accurate."""
        return 2 * self.nside

    @property
    def highest_ell(self) -> int:
        return 3 * self.nside - 1

    @property
    def base(self) -> Any:
        return ducc0.healpix.Healpix_Base(self.nside, "RING")

    def modes(self, lmax: int | None = None) -> Modes:
        return _sphere_modes(self.lmax if lmax is None else int(lmax))

    def analyse(
        self, maps: Array, lmax: int | None = None, spin: int = 0, *, adjoint: bool = False
    ) -> Array:
        """Coefficients of maps. With `adjoint`, the pixel area times the transpose of `synthesise`;
        otherwise rings are weighted to make the quadrature nearly exact."""
        modes = self.modes(lmax)
        weights = np.ones(4 * self.nside - 1) if adjoint else healpix.ring_weights(self.nside)
        areas = weights[healpix.paired_rings(self.nside)[0]] * self.pixel_area
        found = np.empty((*maps.shape[:-1], len(modes.ell)), np.result_type(maps, np.complex64))
        along, across = self._halves(modes, spin, found.dtype)
        for source, target in _transforms(maps, found, spin):
            ducc0.sht.map2leg(map=source, ringfactor=areas, mmax=modes.lmax, **along)
            native = ducc0.sht.leg2alm(**across)
            if not (spin or adjoint) and modes.lmax > self.nside:
                leaks = native[0, :2].real @ healpix.low_order_leaks(self.nside, modes.lmax)
                native[0, : len(leaks)] -= leaks
            np.take(native, modes.order, axis=-1, out=target, mode="clip")
        return found

    def synthesise(self, coefficients: Array, lmax: int | None = None, spin: int = 0) -> Array:
        """Maps of coefficients, whose number tells the band limit."""
        if lmax is None:
            lmax = round((np.sqrt(8 * coefficients.shape[-1] + 1) - 3) / 2)
        modes = self.modes(lmax)
        found = np.empty((*coefficients.shape[:-1], self.size), coefficients.real.dtype)
        along, across = self._halves(modes, spin, coefficients.dtype)
        for source, target in _transforms(coefficients, found, spin):
            native = np.empty_like(source)
            for row, values in zip(native, source, strict=True):
                row[modes.order] = values
            ducc0.sht.alm2leg(alm=native, **across)
            ducc0.sht.leg2map(map=target, **along)
        return found

    def pixel_window(self, ell: Array) -> Array:
        return healpix.pixel_window(np.asarray(ell) / self.nside)

    def positions(self, pixels: Array) -> Array:
        """[..., 3]: unit vectors."""
        return np.asarray(self.base.pix2vec(pixels))

    def pixels_at(self, positions: Array) -> Array:
        # ducc0 can abort on a vector at longitude 0 in a polar cap.
        return np.asarray(self.base.vec2pix(positions + np.array([0, 1e-13, 0])))

    def neighbours(self, pixels: Array) -> Array:
        """[pixel, 8]. A pixel stands in for a neighbour that it lacks."""
        found = self.base.neighbors(pixels)
        return np.where(found < 0, pixels[:, None], found)

    def separation(self, first: Array, second: Array) -> Array:
        """The angle between positions, in radians."""
        chord = np.sqrt(np.einsum("...i,...i", first - second, first - second))
        return np.asarray(2 * np.arcsin(np.minimum(chord / 2, 1)))

    def _halves(self, modes: Modes, spin: int, dtype: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """ducc0's arguments for the transforms along the rings, and across them.

        NumPy gets huge pages for the array between the two. ducc0's own costs a tenth of the time.
        """
        rings = dict(healpix.paired_rings(self.nside)[1])
        theta = rings.pop("theta")
        between = np.empty((2 if spin else 1, len(theta), modes.lmax + 1), dtype)
        both = {"leg": between, "nthreads": _transform_threads()}
        return rings | both, {"theta": theta, "lmax": modes.lmax, "spin": spin, **both}


@dataclass(frozen=True)
class Flat:
    """An image of `shape` (ny, nx), with pixels of `pixel_size` (dy, dx) radians.

    Its transforms treat it as periodic. For Q and U, north is up, and east is to the left unless
    `east_left` is false. `wcs` is an astropy WCS or None; it is only carried to the outputs.
    """

    shape: tuple[int, int]
    pixel_size: tuple[float, float]
    wcs: Any = field(default=None, compare=False)
    frame: str | None = None
    east_left: bool = True

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def pixel_area(self) -> float:
        """In steradians."""
        return self.pixel_size[0] * self.pixel_size[1]

    @property
    def lmax(self) -> int:
        """The default band limit: the corner of the Fourier plane, so that no mode is lost."""
        return self.modes().lmax

    @property
    def highest_ell(self) -> int:
        return self.lmax

    def modes(self, lmax: int | None = None) -> Modes:
        """Multipoles are wave numbers rounded to integers, so `.lmax` can be below `lmax`."""
        return _flat_modes(self.shape, self.pixel_size, lmax)

    def analyse(
        self, maps: Array, lmax: int | None = None, spin: int = 0, *, adjoint: bool = False
    ) -> Array:
        """Coefficients of maps: always the pixel area times the transpose of `synthesise`."""
        images = maps.reshape(*maps.shape[:-1], *self.shape)
        native = ducc0.fft.r2c(images, axes=(maps.ndim - 1, maps.ndim), nthreads=self._threads)
        order = self.modes(lmax).order
        found = np.take(native.reshape(*maps.shape[:-1], -1), order, axis=-1)
        found *= float(np.sqrt(self.pixel_area / self.size))
        return self._rotate(found, order, 1) if spin else np.asarray(found)

    def synthesise(self, coefficients: Array, lmax: int | None = None, spin: int = 0) -> Array:
        """Maps of coefficients, whose number tells the band limit."""
        (ny, nx), lead = self.shape, coefficients.shape[:-1]
        order = self.modes().order[: coefficients.shape[-1]]
        native = np.zeros((*lead, ny * (nx // 2 + 1)), coefficients.dtype)
        native[..., order] = self._rotate(coefficients, order, -1) if spin else coefficients
        native *= float(1 / np.sqrt(self.pixel_area * self.size))
        axes = (len(lead), len(lead) + 1)
        images = ducc0.fft.c2r(
            native.reshape(*lead, ny, -1), axes, nx, forward=False, nthreads=self._threads
        )
        return np.asarray(images.reshape(*lead, -1))

    def pixel_window(self, ell: Array) -> Array:
        """The rms over directions."""
        angle = (np.arange(16) + 0.5) * np.pi / 32
        cycles = np.asarray(ell)[..., None] / (2 * np.pi)
        along_y = np.sinc(cycles * self.pixel_size[0] * np.sin(angle))
        along_x = np.sinc(cycles * self.pixel_size[1] * np.cos(angle))
        return np.asarray(np.sqrt(np.mean((along_y * along_x) ** 2, axis=-1)))

    def positions(self, pixels: Array) -> Array:
        """[..., 2]: (y, x) in radians from the first pixel."""
        return np.asarray(np.stack(np.divmod(pixels, self.shape[1]), -1) * self.pixel_size)

    def pixels_at(self, positions: Array) -> Array:
        """The nearest pixels of the image."""
        y, x = np.moveaxis(np.rint(positions / self.pixel_size).astype(int), -1, 0)
        return np.asarray(np.ravel_multi_index((y, x), self.shape, mode="clip"))

    def neighbours(self, pixels: Array) -> Array:
        """[pixel, 8], wrapping round the edges."""
        y, x = np.divmod(pixels[:, None], self.shape[1])
        dy, dx = np.array([[0, 1, 1, 1, 0, -1, -1, -1], [1, 1, 0, -1, -1, -1, 0, 1]])
        return np.asarray(np.ravel_multi_index((y + dy, x + dx), self.shape, mode="wrap"))

    def separation(self, first: Array, second: Array) -> Array:
        """The distance between positions, in radians, wrapping round the edges."""
        gap = np.abs(first - second)
        gap = np.minimum(gap, np.multiply(self.shape, self.pixel_size) - gap)
        return np.asarray(np.hypot(gap[..., 0], gap[..., 1]))

    @property
    def _threads(self) -> int:
        return _transform_threads() if self.size > 512**2 else 1

    def _rotate(self, pair: Array, order: Array, sense: int) -> Array:
        """(Q, U) to (E, B), or back: Q + iU = (E + iB) exp(2i psi), psi from south to east."""
        ny, nx = self.shape
        row, column = np.divmod(order, nx // 2 + 1)
        ky, kx = _wave_numbers(self.shape, self.pixel_size)
        psi = np.arctan2(kx[column] * (1 if self.east_left else -1), ky[row])
        psi[(2 * row == ny) | (2 * column == nx)] = 0  # a Nyquist mode has no single direction
        cos, sin = np.array([np.cos(2 * psi), sense * np.sin(2 * psi)], pair.real.dtype)
        first, second = pair[..., 0, :], pair[..., 1, :]
        return np.stack([cos * first + sin * second, cos * second - sin * first], axis=-2)


Grid: TypeAlias = Flat | Sphere


def _transform_threads() -> int:
    """ducc0 sizes its pool by OMP_NUM_THREADS, which is often set to 1 for the sake of BLAS."""
    if thread_count() > ducc0.misc.thread_pool_size():
        ducc0.misc.resize_thread_pool(thread_count())
    return thread_count()


def _transforms(sources: Array, targets: Array, spin: int) -> Iterator[tuple[Array, Array]]:
    """Views of both arrays, one transform at a time."""
    for index in np.ndindex(sources.shape[: -2 if spin else -1]):
        yield np.atleast_2d(sources[index]), np.atleast_2d(targets[index])


@lru_cache(maxsize=8)
def _sphere_modes(lmax: int) -> Modes:
    degrees = np.arange(lmax + 1, dtype=np.int32)
    ell = np.repeat(degrees, degrees + 1)
    m = np.arange(len(ell)) - np.repeat(degrees * (degrees + 1) // 2, degrees + 1)
    return Modes(ell, np.where(m == 0, np.int8(1), np.int8(2)), m * (2 * lmax + 1 - m) // 2 + ell)


def _wave_numbers(shape: tuple[int, int], pixel_size: tuple[float, float]) -> tuple[Array, Array]:
    ky, kx = np.fft.fftfreq(shape[0], pixel_size[0]), np.fft.rfftfreq(shape[1], pixel_size[1])
    return 2 * np.pi * ky, 2 * np.pi * kx


@lru_cache(maxsize=8)
def _flat_modes(shape: tuple[int, int], pixel_size: tuple[float, float], lmax: int | None) -> Modes:
    if lmax is not None:
        every = _flat_modes(shape, pixel_size, None)
        stop = every.start[min(lmax, every.lmax) + 1]
        return Modes(every.ell[:stop], every.count[:stop], every.order[:stop])
    ky, kx = _wave_numbers(shape, pixel_size)
    ell = np.rint(np.hypot(ky[:, None], kx)).astype(np.int32).ravel()
    order = np.argsort(ell, kind="stable")
    column = order % len(kx)
    alone = (column == 0) | (2 * column == shape[1])
    return Modes(ell[order], np.where(alone, np.int8(1), np.int8(2)), order)
