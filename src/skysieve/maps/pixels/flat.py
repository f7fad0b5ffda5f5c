"""A flat patch, with the interface that `geometry` describes."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Literal

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.coupling import FlatCoupling
from skysieve.maps.pixels.frames import frame_words
from skysieve.maps.pixels.modes import Modes, transform_threads


@dataclass(frozen=True)
class Flat:
    """An image of `shape` (ny, nx), with pixels of `pixel_size` (dy, dx) radians.

    Its transforms treat it as periodic. For Q and U, north is up, and east is to the left unless
    `east_left` is false. `wcs` is an astropy WCS or None. In files, Q and U refer to its local
    meridian, unless they are `on_axes`.
    """

    shape: tuple[int, int]
    pixel_size: tuple[float, float]
    wcs: Any = field(default=None, compare=False)
    frame: str | None = None
    east_left: bool = True
    on_axes: bool = field(default=False, compare=False)

    complete: ClassVar[bool] = True
    has_border: ClassVar[Literal[True]] = True
    low_order_counts: ClassVar[tuple[int, int]] = (1, 3)

    def __str__(self) -> str:
        (ny, nx), (dy, dx) = self.shape, np.degrees(self.pixel_size) * 60
        return f"an image of {nx} x {ny} pixels of {dx:.3g}' x {dy:.3g}'{frame_words(self.frame)}"

    def matches(self, other: object) -> bool:
        """Whether maps on the two have the same pixels, wherever on the sky they lie."""
        return (
            isinstance(other, Flat)
            and other.shape == self.shape
            and np.allclose(self.pixel_size, other.pixel_size, 1e-4, 0)
        )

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

    @property
    def resolved_ell(self) -> int:
        """The highest multipole that is measured in every direction."""
        return min(int(np.pi / max(self.pixel_size)), self.lmax)

    @property
    def shortest_side(self) -> float:
        """In radians."""
        return float(np.multiply(self.shape, self.pixel_size).min())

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

    def around(self, pixels: Array, offsets: Array) -> Array:
        """[pixel, offset]: the pixels at offsets[offset, 2], in radians, from each."""
        return self.pixels_at(self.positions(pixels)[:, None] + offsets)

    def quadrature(self) -> Array:
        """[pixel] float32: the square roots of the weights that `analyse` gives them."""
        return np.ones(self.size, np.float32)

    def derivative_gain(self, lmax: int, order: int = 2) -> Array:
        """[ell]: the factor by which `order` spin-raising derivatives multiply a mode."""
        return np.arange(lmax + 1.0) ** order

    def at_most(self, nside: int) -> Flat:
        """An image has no coarser grid with the same modes."""
        return self

    def coarser(self, nside: float) -> Flat:
        return self

    def average(self, values: Array, coarse: object) -> Array:
        """An image is its own `coarser` grid."""
        return values

    def thumbnail(self, side: int) -> tuple[Flat, Array]:
        """A grid of at most `side` pixels across, and the pixels that stand for it."""
        step = -(-max(self.shape) // side)
        y, x = (np.arange(0, count, step) for count in self.shape)
        wcs = self.wcs if self.wcs is None or step == 1 else self.wcs[::step, ::step]
        size = (self.pixel_size[0] * step, self.pixel_size[1] * step)
        small = Flat((len(y), len(x)), size, wcs, self.frame, self.east_left)
        return small, (y[:, None] * self.shape[1] + x).ravel()

    def nearest(self, values: Array, new: object) -> Array:
        """Images share their pixels, so values[..., pixel] hold on any other."""
        return values

    def coupling(
        self, weights: Array, lmax: int, coefficients: Array | None = None
    ) -> FlatCoupling:
        return FlatCoupling(self, weights, lmax)

    def low_order_map(self, amplitudes: Array) -> Array:
        """[..., pixel] float32, from amplitudes[..., order] of an offset and two gradients."""
        return np.asarray(
            amplitudes.astype(np.float32) @ _ramps(self.shape)[: amplitudes.shape[-1]]
        )

    def low_order_sums(self, maps: Array, count: int) -> Array:
        """[..., order]: the transpose of `low_order_map`."""
        return np.asarray(np.einsum("...p,op->...o", maps, _ramps(self.shape)[:count], dtype=float))

    def low_order_inverse(self, weights: Array | None, count: int) -> Array:
        """[order, order]: the inverse of the orders' products under weights[pixel]."""
        ramps = _ramps(self.shape)[:count]
        products = self.low_order_sums(ramps if weights is None else ramps * weights, count)
        return np.linalg.pinv(products, rcond=0)

    def raised(self, coefficients: Array) -> Array:
        """[2, pixel], complex: a scalar's first and second spin-raising derivatives."""
        plane = np.fft.fft2(self.synthesise(coefficients).reshape(self.shape))
        symbol = 1j * self._wave_vectors
        return np.fft.ifft2([plane * symbol, plane * symbol**2]).reshape(2, -1)

    def lowered_b(self, first: Array, second: Array, lmax: int) -> Array:
        """[mode]: the B that a field of spin 1 and one of spin 0 add in Smith's pure estimator."""
        vectors = self._wave_vectors
        first, second = np.fft.fft2(np.reshape([first, second], (2, *self.shape)))
        squared = np.abs(vectors) ** 2
        squared[0, 0] = np.inf
        terms = np.fft.ifft2((2j * vectors.conj() * first - second) / squared)
        return self.analyse(terms.imag.ravel(), lmax)

    @property
    def _wave_vectors(self) -> Array:
        """[y, x], complex: their phase is the angle that `_rotate` turns Q and U by."""
        ky, kx = map(np.fft.fftfreq, self.shape, self.pixel_size, strict=True)
        return np.asarray(2 * np.pi * (ky[:, None] + (1j if self.east_left else -1j) * kx))

    @property
    def _threads(self) -> int:
        return transform_threads() if self.size > 512**2 else 1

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


@lru_cache(maxsize=2)
def _ramps(shape: tuple[int, int]) -> Array:
    y, x = np.indices(shape, np.float32).reshape(2, -1)
    return np.stack([np.ones_like(y), y - y.mean(), x - x.mean()])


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
