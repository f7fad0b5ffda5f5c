"""The HEALPix sphere, with the interface that `geometry` describes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels import healpix
from skysieve.maps.pixels.modes import Modes, transform_threads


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
        both = {"leg": between, "nthreads": transform_threads()}
        return rings | both, {"theta": theta, "lmax": modes.lmax, "spin": spin, **both}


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
