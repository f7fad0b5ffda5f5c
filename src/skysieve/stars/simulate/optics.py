"""How a simulated atmosphere and telescope spread the light of stars over spaxels."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, legendre

from skysieve.core.arrays import Array
from skysieve.stars.simulate.settings import FieldSettings

PIXEL = 0.2
"""Arcsec."""

_PIVOT = 7000.0
_LONG_AXIS = np.exp(0.5j)
_DRIFT_DIRECTION = np.array([-0.8, 0.6])
_HALO_WIDTH, _HALO_BETA = 4.5, 2.8
_KNOTS = 7
"""Wavelengths at which the stars are drawn. A polynomial in their logarithm is good to 1e-6."""
_TILE = 20
_CORE_FWHM = 4
"""Within this many FWHM of a star, a pixel's value is a 4x4 Gauss-Legendre integral."""


@dataclass(frozen=True)
class TrueOptics:
    """The true PSF. Positions are [star, 2], (x, y) in pixels, at 7000 Angstrom."""

    settings: FieldSettings

    def fwhm(self, wavelength: float) -> float:
        """Of the core, at the field's centre, in pixels."""
        return float(self.settings.fwhm / PIXEL * (wavelength / _PIVOT) ** -0.4)

    def beta(self, wavelength: float) -> float:
        return float(1 + (self.settings.beta - 1) * (wavelength / _PIVOT) ** -0.25)

    def halo_fraction(self, wavelength: float) -> float:
        return float(0.5 * (wavelength / _PIVOT) ** -0.3) if self.settings.psf == "halo" else 0.0

    def shift(self, wavelength: float) -> Array:
        """(x, y) in pixels. Refraction goes as the inverse square of the wavelength."""
        share = (wavelength**-2 - _PIVOT**-2) / (4750.0**-2 - 9350.0**-2)
        return np.asarray(self.settings.drift / PIXEL * share * _DRIFT_DIRECTION)

    def images(self, wavelength: float, positions: Array, pixels: Array) -> Array:
        """[pixel, star]: the fraction of each star's light that falls on `pixels` [pixel, 2]."""
        centres = positions + self.shift(wavelength)
        offset = (pixels @ [1, 1j])[:, None] - centres @ [1, 1j]
        across = (positions / self.settings.size - 0.5) @ [0.8, 0.6]
        fwhm = self.fwhm(wavelength) * (1 + self.settings.field_variation * across)
        values = self.brightness(wavelength, offset, fwhm)
        pixel, star = np.nonzero(np.abs(offset) < _CORE_FWHM * max(self.fwhm(wavelength), 3))
        nodes, weights = legendre.leggauss(4)
        within = (nodes[:, None] + 1j * nodes).ravel() / 2
        samples = self.brightness(wavelength, offset[pixel, star, None] + within, fwhm[star, None])
        values[pixel, star] = samples @ np.outer(weights, weights).ravel() / 4
        return values

    def brightness(self, wavelength: float, offset: Array, fwhm: Array | float) -> Array:
        """The PSF at `offset`, which is x + iy."""
        turned, ratio = offset / _LONG_AXIS, self.settings.axis_ratio
        squared = ((turned.real**2 * ratio + turned.imag**2 / ratio) / fwhm**2).astype(np.float32)
        profile = _moffat(squared, self.beta(wavelength))
        if halo := self.halo_fraction(wavelength):
            wide = _moffat(squared / _HALO_WIDTH**2, _HALO_BETA) / _HALO_WIDTH**2
            profile += halo * (wide - profile)
        return np.asarray(profile / fwhm**2)

    def render(self, positions: Array, flux: Array, wavelength: Array, floor: float) -> Array:
        """[plane, y, x] from `flux` [star, plane]. Wings are followed down to `floor` a spaxel."""
        size, count = self.settings.size, min(_KNOTS, len(wavelength))
        logs = np.log(wavelength)
        middle, half = (logs[0] + logs[-1]) / 2, max(np.ptp(logs) / 2, 1e-9)
        nodes = chebyshev.chebpts1(count)
        shares = chebyshev.chebval(
            (logs - middle) / half, chebyshev.chebfit(nodes, np.eye(count), count - 1)
        ).astype(np.float32)
        cube = np.zeros((len(wavelength), size, size), np.float32)
        blue, peak = float(wavelength[0]), flux.max(axis=1)
        for bottom, left in np.ndindex((-(-size // _TILE),) * 2):
            tile = cube[:, bottom * _TILE :, left * _TILE :][:, :_TILE, :_TILE]
            pixels = spaxels(tile.shape[1:]) + np.array([left, bottom]) * _TILE
            gap = np.hypot(*(positions - np.clip(positions, pixels[0], pixels[-1])).T)
            wing = self.brightness(blue, np.maximum(gap - 4, 0) * _LONG_AXIS, self.fwhm(blue))
            near = peak * wing > floor
            for knot, share in zip(np.exp(middle + half * nodes), shares, strict=True):
                images = self.images(knot, positions[near], pixels).astype(np.float32)
                tile += ((flux[near] * share).T @ images.T).reshape(tile.shape)
        return cube


def spaxels(shape: tuple[int, ...]) -> Array:
    """[pixel, 2]: the (x, y) of every pixel of an image, row by row."""
    return np.asarray(np.indices(shape)[::-1].reshape(2, -1).T, float)


def _moffat(squared: Array, beta: float) -> Array:
    """A profile of unit flux and unit FWHM, at squared radii."""
    stretch = 4 * (2 ** (1 / beta) - 1)
    return np.asarray((beta - 1) * stretch / np.pi * (1 + stretch * squared) ** -beta)
