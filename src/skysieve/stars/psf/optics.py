"""The PSF and the astrometry as smooth functions of wavelength."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import legendre

from skysieve.core.arrays import Array
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.psf.tables import Grid, profile
from skysieve.stars.solver.stamps import box_starts, boxes_around

_WING_LEVEL = 0.05
"""A stamp reaches out to where its star falls to this fraction of the sky noise of one plane."""
_LEAST_RADIUS = 1.7
"""In FWHM."""
_MOST_OVERLAP = 50
"""Stamps shrink until an average pixel lies in no more than this many, which bounds the work."""


@dataclass(frozen=True)
class Optics:
    """Each parameter is a Legendre series in the logarithm of wavelength."""

    coefficients: Array
    """[order, parameter]."""
    span: tuple[float, float]
    """The first and last wavelength."""
    grid: Grid
    shape: tuple[int, ...]
    free: Array
    """Indices of the parameters that are fitted."""

    def basis(self, wavelength: Array | float) -> Array:
        """[..., order]."""
        first, last = np.log(self.span)
        place = (2 * np.log(wavelength) - first - last) / (last - first or 1)
        values = legendre.legvander(place, len(self.coefficients) - 1)
        return np.asarray(values.reshape(*np.shape(wavelength), -1))

    def at(self, wavelength: Array | float) -> Array:
        """[..., parameter]."""
        return np.asarray(np.clip(self.basis(wavelength) @ self.coefficients, par.LOWER, par.UPPER))

    def fwhm(self, wavelength: float) -> float:
        """Of the core, in pixels."""
        return float(np.exp(self.at(wavelength)[par.WIDTH]))

    def psf(self, wavelength: float) -> Psf:
        return Psf.of(self.at(wavelength), self.grid, self.shape)

    def positions(self, xy: Array, wavelength: float) -> Array:
        return par.displace(self.at(wavelength), xy, self.shape)

    def origins(self, seen: Array, wavelength: float) -> Array:
        """The inverse of `positions`, which is close to the identity."""
        xy = seen
        for _ in range(3):
            xy = xy + seen - self.positions(xy, wavelength)
        return xy

    def moved(self, step: Array) -> Optics:
        """By `step` [order, free]."""
        coefficients = self.coefficients.copy()
        coefficients[:, self.free] += step
        return replace(self, coefficients=coefficients)

    def freeing(self, indices: Array) -> Optics:
        return replace(self, free=np.union1d(self.free, indices))

    def keeping(self, indices: Array) -> Optics:
        """With only these parameters free, and the others as they were before any fit."""
        coefficients = np.zeros_like(self.coefficients)
        coefficients[0] = par.start(1.0)
        coefficients[:, indices] = self.coefficients[:, indices]
        return replace(self, coefficients=coefficients, free=indices)

    def fits(self, indices: Array) -> bool:
        return bool(np.isin(indices, self.free).all())

    def boxes(self, xy: Array, flux_over_noise: Array) -> Array:
        """Stamps' boxes that serve at every wavelength."""
        samples = self.at(np.geomspace(*self.span, 3))
        places = np.array([par.displace(each, xy, self.shape) for each in samples])
        low, high = places.min(axis=0), places.max(axis=0)
        drift = float(np.max(high - low, initial=0)) / 2
        radii = np.arange(max(1, self.grid.reach - 2 * drift - 1))
        axes = ((radii, 0 * radii), (0 * radii, radii))
        wing: Array = np.max([profile(each, *axis) for each in samples for axis in axes], axis=0)
        least = min(max(3, _LEAST_RADIUS * np.exp(samples[1, par.WIDTH])), radii[-1])
        for level in _WING_LEVEL * 1.5 ** np.arange(40):
            radius = np.searchsorted(-wing, -level / np.maximum(flux_over_noise, 1e-6))
            radius = np.clip(radius, least, radii[-1])
            boxes = boxes_around((low + high) / 2, radius + drift, self.shape)
            if box_starts(boxes)[-1] <= _MOST_OVERLAP * np.prod(self.shape):
                break
        return boxes
