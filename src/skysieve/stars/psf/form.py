"""A profile with its elongation and its empirical correction, and the tables that they give."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.numerics import spline_matrix
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.profile import Profile
from skysieve.stars.psf.tables import Grid, Table, integrate

_NUDGE, _WIDE_NUDGE = 1e-4, 0.02


@dataclass(frozen=True)
class Form:
    """The PSF at one wavelength, at the centre of the field."""

    profile: Profile
    values: Array
    grid: Grid

    @property
    def fwhm(self) -> float:
        """Of the core, in pixels."""
        width, own = self.values[par.WIDTH], self.values[par.WIDTH + 1 :]
        return float(np.exp(width) * self.profile.fwhm(own))

    def brightness(self, x: Array, y: Array) -> Array:
        """Of a unit star on the sky, without the empirical correction."""
        stretch, shear = self.values[par.ELONGATION] / 2
        size, unit = np.hypot(stretch, shear), np.exp(-self.values[par.WIDTH])
        even, odd = unit * np.cosh(size), unit * (np.sinh(size) / size if size else 1.0)
        # To the frame where the PSF is round; that changes no area.
        u = (even - odd * stretch) * x - odd * shear * y
        v = (even + odd * stretch) * y - odd * shear * x
        return np.asarray(unit**2 * self.profile.brightness(self.values[par.WIDTH + 1 :], u, v))

    def light_beyond(self, radius: float) -> float:
        """The share of a star's light that lies more than `radius` pixels away."""
        steps = np.linspace(0, 1, 400)[:, None]
        radii, angles = radius * steps**2, np.arange(12) * np.pi / 6
        rings = self.brightness(radii * np.cos(angles), radii * np.sin(angles)) * radii * steps
        return max(
            0.0, 1 - 4 * np.pi * radius * float(np.trapezoid(rings.mean(axis=1), steps[:, 0]))
        )

    @cached_property
    def table(self) -> Table:
        table = integrate(self.brightness, self.grid, self.profile.symmetric, self._core)
        if not (terms := self.values[par.EMPIRICAL]).any():
            return table
        return Table(table.coarse, table.fine + self._correction(_pattern(self.grid, *terms)))

    def derivative(self, index: int) -> Table:
        if index not in self._derivatives:
            before, after = self.table, self._nudged(index, _NUDGE)
            changes = after.coarse - before.coarse, after.fine - before.fine
            self._derivatives[index] = Table(*(change / _NUDGE for change in changes))
        return self._derivatives[index]

    def curvature_by_width(self) -> Table:
        """The second derivative, without which a PSF 10% wider than the table's is 1% wrong."""
        low, high = (self._nudged(par.WIDTH, sign * _WIDE_NUDGE) for sign in (-1, 1))
        return Table(
            (low.coarse + high.coarse - 2 * self.table.coarse) / _WIDE_NUDGE**2,
            (low.fine + high.fine - 2 * self.table.fine) / _WIDE_NUDGE**2,
        )

    def corrections(self, indices: Array) -> Array:
        """[term, y, x]: fine tables of these empirical terms. None of them changes the total flux.

        Each is the profile times a ring and an angular harmonic, so its coefficient is a fraction.
        """
        return self._correction(_patterns(self.grid)[1][indices - par.EMPIRICAL[0]])

    def _correction(self, pattern: Array) -> Array:
        envelope = (self._core * _patterns(self.grid)[0]).astype(pattern.dtype)
        mean = np.tensordot(pattern, envelope, 2)[..., None, None] / envelope.sum()
        return self.grid.average((pattern - mean) * envelope)

    @cached_property
    def _core(self) -> Array:
        return self.brightness(*self.grid.samples)

    @cached_property
    def _derivatives(self) -> dict[int, Table]:
        return {}

    def _nudged(self, index: int, step: float) -> Table:
        values = self.values.copy()
        values[index] += step
        return replace(self, values=values).table


@lru_cache(maxsize=16)
def _pattern(grid: Grid, *terms: float) -> Array:
    """Their sum, in double precision since derivatives are differences of tables."""
    return np.tensordot(np.array(terms, np.float32), _patterns(grid)[1], 1).astype(float)


@lru_cache(maxsize=4)
def _patterns(grid: Grid) -> tuple[Array, Array]:
    """At the grid's samples: a taper to zero at the core's edge, and the terms [term, y, x]."""
    x, y = grid.samples
    radius, angle = np.hypot(x, y) / grid.core, np.arctan2(y, x)
    edge = np.clip((1 - radius) / 0.3, 0, 1)
    # Rings are narrower near the centre, where the profile changes fastest.
    place = np.arcsinh(5 * radius) / np.arcsinh(5)
    rings = spline_matrix(1 + place * (par.RINGS - 1), par.RINGS + 1)
    rings[..., 2] += rings[..., 0]  # mirrored at the centre, so that there is no cusp
    terms = list(np.moveaxis(rings[..., 1:], -1, 0))
    wide = spline_matrix(place * par.HARMONIC_RINGS - 0.5, par.HARMONIC_RINGS)
    for order in range(1, par.HARMONICS + 1):
        rise = np.tanh(4 * radius) ** order
        for wave in (np.cos(order * angle), np.sin(order * angle)):
            terms += list(np.moveaxis(wide, -1, 0) * rise * wave)
    return edge**2 * (3 - 2 * edge), np.array(terms, np.float32)
