"""The PSF and the astrometry as smooth functions of wavelength.

Stars are placed on the sky, in square pixels. `positions` gives their spaxels.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from skysieve.core.arrays import Array
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.drawing import Mosaic, Psf
from skysieve.stars.psf.form import Form
from skysieve.stars.psf.profile import Profile
from skysieve.stars.psf.tables import Grid
from skysieve.stars.solver.stamps import box_starts, boxes_around

_ORDER_SPREAD = np.array([1, 0.3, 0.06, 0.02, 0.01])
"""The prior on each order in wavelength over an octave, relative to a parameter's `spread`."""
_LEAST_OCTAVES = 0.02
_WIDE_FIELD = 100
"""Pixels from centre to edge. Within that, the prior is on the scale and rotation themselves."""
_WING_LEVEL = 0.05
"""A stamp reaches out to where its star falls to this fraction of the sky noise of one plane."""
_LEAST_RADIUS = 1.7
"""In FWHM."""
_MOST_OVERLAP = 50
"""Stamps shrink until an average pixel lies in no more than this many, which bounds the work."""
_COLUMN_NODES = 33


@dataclass(frozen=True)
class Optics:
    """Each parameter is a Legendre series in the logarithm of wavelength."""

    profile: Profile
    coefficients: Array
    mean: Array
    spread: Array
    """Each [order, parameter]; the last two are the prior's."""
    free: Array
    """Indices of the parameters that are fitted."""
    span: tuple[float, float]
    """The first and last wavelength."""
    grid: Grid
    shape: tuple[int, ...]
    pixel: float
    """In arcsec."""
    regions: Array | None = None
    """[y, x]: in a mosaic, the pointing that each spaxel belongs to, counted from 0."""
    seams: int = 0
    """How many of those pointings only the stars' widths showed."""

    @classmethod
    def first_guess(
        cls,
        profile: Profile,
        fwhm: float,
        wavelength: float,
        span: tuple[float, float],
        shape: tuple[int, ...],
        spaxel: tuple[float, float],
    ) -> Optics:
        """With a core of `fwhm` pixels at `wavelength`, on spaxels whose sides are in arcsec."""
        pixel = float(np.sqrt(np.prod(spaxel)))
        grid = Grid.suiting(fwhm, shape, (spaxel[0] / pixel, spaxel[1] / pixel))
        none, free = (
            np.zeros((len(_ORDER_SPREAD), par.WIDTH)),
            np.r_[par.ELONGATION, par.ASTROMETRY],
        )
        optics = cls(profile, none, none, none, free, span, grid, shape, pixel)
        return optics.with_profile(profile, fwhm, wavelength)

    def with_profile(self, profile: Profile, fwhm: float, wavelength: float) -> Optics:
        """At its prior for a core of `fwhm` pixels at `wavelength`, and uncorrected."""
        parameters = (*par.COMMON, *profile.parameters)
        spread, slope, drift = np.array([(p.spread, p.slope, p.drift) for p in parameters]).T
        octaves = np.log2(self.span[1] / self.span[0])
        falling = _ORDER_SPREAD * np.clip(octaves, _LEAST_OCTAVES, 1) ** np.r_[: len(_ORDER_SPREAD)]
        spread = np.outer(falling, spread)
        spread[1:] *= drift
        half_sides = np.multiply(self.shape[::-1], self.spaxel) / 2
        spread[:, par.ASTROMETRY] *= np.tile(np.r_[1, np.minimum(half_sides / _WIDE_FIELD, 1)], 2)
        mean, means = np.zeros_like(spread), profile.prior(fwhm, wavelength, self.pixel)
        mean[1] = slope * octaves * np.log(2) / 2
        mean[0, par.WIDTH :] = means - self.basis(wavelength)[1] * mean[1, par.WIDTH :]
        kept = np.setdiff1d(self.free[self.free < par.WIDTH], par.EMPIRICAL)
        coefficients = mean.copy()
        coefficients[:, kept] = self.coefficients[:, kept]
        free = np.r_[kept, par.WIDTH + np.flatnonzero(spread[0, par.WIDTH :])]
        return replace(
            self, profile=profile, coefficients=coefficients, mean=mean, spread=spread, free=free
        )

    def with_profile_of(self, other: Optics) -> Optics:
        """With the values and priors that `other` has for the parameters of the same profile."""
        coefficients, mean, spread = (
            np.c_[getattr(self, name)[:, : par.WIDTH], getattr(other, name)[:, par.WIDTH :]]
            for name in ("coefficients", "mean", "spread")
        )
        return replace(self, coefficients=coefficients, mean=mean, spread=spread)

    @property
    def spaxel(self) -> Array:
        """Its sides (x, y), in pixels."""
        return np.array(self.grid.spaxel)

    @property
    def pointings(self) -> Array | None:
        """`regions`, once their PSFs have been found to differ."""
        return self.regions if self.fits(par.REGIONS) else None

    @property
    def strides(self) -> Array:
        """[free]."""
        return np.array([p.stride for p in (*par.COMMON, *self.profile.parameters)])[self.free]

    def basis(self, wavelength: Array | float) -> Array:
        """[..., order]."""
        first, last = np.log(self.span)
        place = (2 * np.log(wavelength) - first - last) / (last - first or 1)
        values = legendre.legvander(place, len(self.coefficients) - 1)
        return np.asarray(values.reshape(*np.shape(wavelength), -1))

    def at(self, wavelength: Array | float) -> Array:
        """[..., parameter]."""
        return np.asarray(self.basis(wavelength) @ self.coefficients)

    def form(self, wavelength: float) -> Form:
        kept = self._latest.get(wavelength)
        return kept[0] if kept else Form(self.profile, self.at(wavelength), self.grid)

    def fwhm(self, wavelength: float) -> float:
        """Of the core, in pixels."""
        return self.form(wavelength).fwhm

    def fwhm_spaxels(self, wavelength: float) -> Array:
        """Along x and y."""
        return np.asarray(self.fwhm(wavelength) / self.spaxel)

    def psf(self, wavelength: float) -> Psf:
        if kept := self._latest.get(wavelength):
            return kept[1]
        form, regions = self.form(wavelength), self.pointings
        psf = Psf.of(form, self.shape) if regions is None else Mosaic.across(form, regions)
        self._latest.clear()
        self._latest[wavelength] = form, psf
        return psf

    @cached_property
    def _latest(self) -> dict[float, tuple[Form, Psf]]:
        """The last one to be tabulated, which the many fits of one band share."""
        return {}

    def columns(self, wavelength: Array) -> dict[str, Array]:
        """The core's `fwhm` in arcsec, and the profile's own description, each [wavelength]."""
        nodes, rows = np.unique(np.geomspace(*self.span, _COLUMN_NODES)), []
        for form in map(self.form, nodes):
            width, own = form.values[par.WIDTH], form.values[par.WIDTH + 1 :]
            described = self.profile.columns(own, self.pixel * np.exp(width))
            rows.append({"fwhm": self.pixel * form.fwhm, "beta": np.nan} | described)
        return {key: np.interp(wavelength, nodes, [row[key] for row in rows]) for key in rows[0]}

    def positions(self, xy: Array, wavelength: float) -> Array:
        """The spaxels at which stars at `xy` [star, 2] appear."""
        terms = par.field_terms(xy / self.spaxel, self.shape)[:, :3]
        shifts = terms @ self.at(wavelength)[par.ASTROMETRY].reshape(2, 3).T
        return np.asarray((xy + shifts) / self.spaxel)

    def origins(self, seen: Array, wavelength: float) -> Array:
        """The inverse of `positions`."""
        xy = seen * self.spaxel
        for _ in range(3):
            xy = xy + (seen - self.positions(xy, wavelength)) * self.spaxel
        return xy

    def moved(self, step: Array) -> Optics:
        """By `step` [order, free]."""
        coefficients = self.coefficients.copy()
        coefficients[:, self.free] += step
        return replace(self, coefficients=coefficients)

    def freeing(self, indices: Array, scale: Array | float = 1.0) -> Optics:
        """With these parameters fitted too, under priors `scale` times as wide as they are now."""
        spread = self.spread.copy()
        spread[:, indices] *= scale
        freed = replace(self, free=np.union1d(self.free, indices), spread=spread)
        if freed.pointings is self.pointings:
            freed._latest.update(self._latest)
        return freed

    def without(self, indices: Array) -> Optics:
        """With these parameters fixed, as they were before any fit."""
        coefficients, spread = self.coefficients.copy(), self.spread.copy()
        coefficients[:, indices] = self.mean[:, indices]
        spread[:, indices] *= [par.COMMON[index].spread for index in indices] / spread[0, indices]
        free = np.setdiff1d(self.free, indices)
        return replace(self, coefficients=coefficients, spread=spread, free=free)

    def fits(self, indices: Array) -> bool:
        return bool(np.isin(indices, self.free).any())

    def boxes_around(self, seen: Array, radius: float) -> Array:
        """The spaxels within `radius` pixels of each of `seen` along both axes, at least one."""
        return boxes_around(seen, np.maximum(radius / self.spaxel, 1)[None], self.shape)

    def boxes(self, xy: Array, flux_over_noise: Array) -> Array:
        """Stamps' boxes that serve at every wavelength."""
        samples = np.geomspace(*self.span, 3)
        places = np.array([self.positions(xy, each) for each in samples])
        low, high = places.min(axis=0), places.max(axis=0)
        drift = float(np.max(high - low, initial=0)) / 2
        most = max(1, self.grid.reach - 2 * drift - 2)
        radii = np.arange(most * self.spaxel.max())
        axes = ((radii, 0 * radii), (0 * radii, radii))
        forms = list(map(self.form, samples))
        wing: Array = np.max([form.brightness(*axis) for form in forms for axis in axes], axis=0)
        wing = np.maximum.accumulate(wing[::-1])[::-1]
        least = np.minimum(np.maximum(3, _LEAST_RADIUS * forms[1].fwhm / self.spaxel), most)
        for level in _WING_LEVEL * 1.5 ** np.arange(40):
            radius = np.searchsorted(-wing, -level / np.maximum(flux_over_noise, 1e-6))
            sides = np.clip(radius[:, None] / self.spaxel, least, most)
            boxes = boxes_around((low + high) / 2, sides + drift, self.shape)
            if box_starts(boxes)[-1] <= _MOST_OVERLAP * np.prod(self.shape):
                break
        return boxes
