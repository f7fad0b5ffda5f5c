"""The HEALPix sphere, with the interface that `geometry` describes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import ducc0
import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels import healpix
from skysieve.maps.pixels.coupling import SphereCoupling
from skysieve.maps.pixels.frames import frame_change, frame_words, frames_agree
from skysieve.maps.pixels.linear import over_blocks
from skysieve.maps.pixels.modes import Modes, slices, transform_threads

if TYPE_CHECKING:
    from skysieve.maps.pixels.geometry import Grid

SMALLEST_NSIDE = 64  # of a `coarser` sphere
PRODUCTS_NSIDE = 32
RESAMPLED_NSIDE = 512  # from here on it pays to resample the rings to as few as lmax needs


@dataclass(frozen=True)
class Sphere:
    """HEALPix in RING order. `frame` is "G", "C" or "E", or None if unknown."""

    nside: int
    frame: str | None = "G"

    complete: ClassVar[bool] = False
    has_border: ClassVar[Literal[False]] = False
    low_order_counts: ClassVar[tuple[int, int]] = (4, 4)
    wcs: ClassVar[None] = None

    def __str__(self) -> str:
        return f"HEALPix at nside {self.nside}{frame_words(self.frame)}"

    def matches(self, other: object) -> bool:
        """Whether maps on the two have the same pixels."""
        return (
            isinstance(other, Sphere)
            and other.size == self.size
            and other.nside == self.nside
            and frames_agree(self.frame, other.frame)
        )

    @property
    def size(self) -> int:
        return 12 * self.nside**2

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def pixel_area(self) -> float:
        """In steradians."""
        return np.pi / (3 * self.nside**2)

    @property
    def lmax(self) -> int:
        """The default band limit, up to which one pass of `analyse` is accurate."""
        return 2 * self.nside

    @property
    def highest_ell(self) -> int:
        return 3 * self.nside - 1

    @property
    def resolved_ell(self) -> int:
        """The highest multipole that is measured in every direction."""
        return self.lmax

    @property
    def shortest_side(self) -> float:
        return np.inf

    @property
    def listed(self) -> Array | None:
        """The RING numbers of the pixels that its maps hold, or None for all."""
        return None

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
        modes = self.modes(_band_limit(coefficients) if lmax is None else lmax)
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

    def around(self, pixels: Array, offsets: Array) -> Array:
        """[pixel, offset]: the pixels at small offsets[offset, 2], in radians, from each."""
        centre = self.positions(pixels)
        east = np.cross([0, 0, 1], centre)
        east /= np.linalg.norm(east, axis=-1, keepdims=True)
        axes = np.stack([east, np.cross(centre, east)], 1)
        return self.pixels_at(centre[:, None] + offsets @ axes)

    def quadrature(self) -> Array:
        """[pixel] float32: the square roots of the weights that `analyse` gives them."""
        rings = np.sqrt(healpix.ring_weights(self.nside)).astype(np.float32)
        return np.repeat(rings, healpix.rings(self.nside)["nphi"].astype(int))

    def derivative_gain(self, lmax: int, order: int = 2) -> Array:
        """[ell]: the factor by which `order` spin-raising derivatives multiply a mode."""
        ell = np.arange(lmax + 1.0)
        return np.asarray(np.sqrt(np.prod([ell + k for k in range(1 - order, order + 1)], axis=0)))

    def at_most(self, nside: int) -> Sphere:
        return replace(self, nside=min(self.nside, nside))

    def coarser(self, nside: float) -> Sphere:
        """The coarsest sphere of at least this nside whose pixels are unions of these."""
        wanted = 2 ** int(np.ceil(np.log2(max(nside, SMALLEST_NSIDE))))
        return self.at_most(wanted) if self.nside.bit_count() == 1 else self

    def average(self, values: Array, coarse: Grid) -> Array:
        """[..., pixel] float32: the mean of values[..., pixel] in each `coarser` pixel."""
        if coarse.has_border or coarse == self:
            return values
        order, group = _nested_order(self.nside), self.size // coarse.size
        nested = np.empty((*values.shape[:-1], coarse.size), np.float32)

        def work(block: slice) -> None:
            members = np.take(values, order[block.start * group : block.stop * group], axis=-1)
            nested[..., block] = members.reshape(*values.shape[:-1], -1, group).mean(-1)

        over_blocks(work, coarse.size)
        return np.asarray(nested[..., coarse.base.ring2nest(np.arange(coarse.size))], order="C")

    def thumbnail(self, side: int) -> tuple[Sphere, Array]:
        """A grid of about `side` pixels round the equator, and the pixels that stand for it."""
        small = Sphere(min(self.nside, side // 4), self.frame)
        return small, self.pixels_at(small.positions(np.arange(small.size)))

    def nearest(self, values: Array, new: Grid) -> Array:
        """values[..., pixel], at the centres of the pixels of the sphere `new`."""
        if new == self:
            return values
        found = np.empty((*values.shape[:-1], new.size), values.dtype)
        change = frame_change(new.frame, self.frame)
        for part in slices(new.size):
            centres = new.positions(np.arange(part.start, part.stop))
            found[..., part] = values[..., self.pixels_at(centres @ change.T)]
        return found

    def coupling(
        self, weights: Array, lmax: int, coefficients: Array | None = None
    ) -> SphereCoupling:
        """`coefficients` are those of the weights, if they are at hand."""
        if coefficients is None:  # no higher multipole can join two of those up to lmax
            coefficients = self.analyse(weights, min(self.lmax, 2 * lmax))
        return SphereCoupling(self.modes(_band_limit(coefficients)).power(coefficients), lmax)

    def low_order_map(self, amplitudes: Array) -> Array:
        """[..., pixel] float32, from amplitudes[..., order] of the monopole and three dipoles."""
        coefficients = amplitudes[..., :3].astype(np.complex64)
        coefficients[..., 2] = (amplitudes[..., 2] + 1j * amplitudes[..., 3]) / np.sqrt(2)
        return self.synthesise(coefficients)

    def low_order_sums(self, maps: Array, count: int) -> Array:
        """[..., order]: the inverse of `low_order_map`."""
        found = self.analyse(maps, 1).astype(complex)
        found[..., 2] *= np.sqrt(2)
        return np.concatenate([found.real, found.imag[..., 2:]], axis=-1)

    def low_order_inverse(self, weights: Array | None, count: int) -> Array:
        """[order, order]: the inverse of the orders' products under weights[pixel]."""
        if weights is None:
            return np.eye(count)
        # Products of two orders see only the weights' multipoles up to 2, which a tiny map holds.
        tiny = Sphere(PRODUCTS_NSIDE)
        smooth = tiny.synthesise(self.analyse(weights.astype(np.float32), 2)).astype(float)
        products = tiny.low_order_sums(tiny.low_order_map(np.eye(count)) * smooth, count)
        # A small field cannot tell a dipole along its centre from an offset.
        return np.linalg.pinv(products, rcond=1e-6)

    def raised(self, coefficients: Array) -> Array:
        """[2, pixel], complex: a scalar's first and second spin-raising derivatives."""
        found, lmax = [], _band_limit(coefficients)
        for spin in (1, 2):
            gradient = self.modes(lmax).scale(coefficients, self.derivative_gain(lmax, spin))
            real, imaginary = self.synthesise(np.array([gradient, 0 * gradient]), lmax, spin)
            found.append((real + 1j * imaginary).astype(np.complex64))
        return np.array(found)

    def lowered_b(self, first: Array, second: Array, lmax: int) -> Array:
        """[mode]: the B that a field of spin 1 and one of spin 0 add in Smith's pure estimator."""
        modes, once, twice = self.modes(lmax), *(self.derivative_gain(lmax, n) for n in (1, 2))
        inverse = np.divide(1, twice, out=np.zeros(lmax + 1), where=twice > 0)
        curl = self.analyse(np.array([first.real, first.imag]), lmax, 1)[1]
        scalar = self.analyse(np.ascontiguousarray(second.imag), lmax)
        return np.asarray(modes.scale(scalar, inverse) - modes.scale(curl, 2 * once * inverse))

    def _halves(self, modes: Modes, spin: int, dtype: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """ducc0's arguments for the transforms along the rings, and across them.

        NumPy gets huge pages for the array between the two. ducc0's own costs a tenth of the time.
        """
        rings = dict(healpix.paired_rings(self.nside)[1])
        theta = rings.pop("theta")
        between = np.empty((2 if spin else 1, len(theta), modes.lmax + 1), dtype)
        both = {"leg": between, "nthreads": transform_threads()}
        across = {"theta": theta, "lmax": modes.lmax, "spin": spin}
        return rings | both, across | both | {"theta_interpol": self.nside >= RESAMPLED_NSIDE}


def carry_mask(mask: Flags, old: Sphere, new: Sphere) -> Flags:
    """A pixel is kept if its centre is, and no finer pixel inside it is masked."""
    if old.matches(new):
        return mask
    found, change = old.nearest(mask, new), frame_change(old.frame, new.frame)
    for part in slices(old.size) if old.nside > new.nside and new.size == 12 * new.nside**2 else ():
        if len(masked := part.start + np.flatnonzero(~mask[part])):
            found[new.pixels_at(old.positions(masked) @ change.T)] = False
    return found


def _band_limit(coefficients: Array) -> int:
    return int(np.rint((np.sqrt(8 * coefficients.shape[-1] + 1) - 3) / 2))


@lru_cache(maxsize=1)
def _nested_order(nside: int) -> Array:
    """[pixel]: the place in RING order of each NESTED pixel."""
    base, order = ducc0.healpix.Healpix_Base(nside, "RING"), np.empty(12 * nside**2, np.int32)

    def work(block: slice) -> None:
        order[block] = base.nest2ring(np.arange(block.start, block.stop))

    over_blocks(work, len(order))
    return order


def forget_nested_order() -> None:
    """Free what `Sphere.average` keeps, which is as large as a map."""
    _nested_order.cache_clear()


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
