"""One velocity frame and one wavelength grid for all exposures."""

from collections.abc import Sequence
from dataclasses import dataclass

import erfa
import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.stars.inputs.instruments import recognise
from skysieve.stars.inputs.wavelengths import even_step

LIGHT_SPEED = erfa.CMPS / 1e3
"""km/s."""

_SOLAR = ("BARYCENT", "HELIOCEN")
"""They differ by at most 13 m/s."""
_MOVING = ("TOPOCENT", "GEOCENTR")
_ON_GRID = 0.01
"""In planes. An exposure this close to the common grid is not interpolated."""


def velocity_corrections(
    names: Sequence[str], headers: Sequence[fits.Header], journal: Journal
) -> tuple[Array, str | None]:
    """The km/s to add to each exposure, and the frame that they are then in, if it is known."""
    frames = [str(header.get("SPECSYS", "")).upper() for header in headers]
    corrections = np.zeros(len(frames))
    if all(frame in _SOLAR + _MOVING for frame in frames):
        for n in (n for n, frame in enumerate(frames) if frame in _MOVING):
            corrections[n] = barycentric_velocity(names[n], headers[n])
            journal.note(f"{names[n]} is moved to the barycentre by {corrections[n]:+.2f} km/s.")
        return corrections, frames[0] if set(frames) == {"HELIOCEN"} else "BARYCENT"
    if len(stated := set(frames) - {""}) > 1 or stated & set(_MOVING):
        odd = next(n for n, frame in enumerate(frames) if frame not in _SOLAR + _MOVING)
        cause = f"its velocity frame is {frames[odd] or 'unknown'}, unlike that of the others"
        raise InputError(names[odd], cause, "Set SPECSYS in the header of its spectra.fits")
    if "" in frames:
        journal.warn("Not every exposure states its velocity frame, so none is corrected.")
    return corrections, None if "" in frames else frames[0]


def barycentric_velocity(name: str, header: fits.Header) -> float:
    """The observer's speed towards the field in km/s, at the middle of the exposure.

    At a site that is not known, the Earth's rotation (under 0.47 km/s) is left out.
    """
    if missing := [key for key in ("MJD-OBS", "RA", "DEC") if key not in header]:
        cause = f"it needs a barycentric correction, but its header lacks {', '.join(missing)}"
        raise InputError(name, cause, "Add that to the header of its spectra.fits")
    date = header["MJD-OBS"] + header.get("EXPTIME", 0) / 2 / erfa.DAYSEC
    velocity = erfa.epv00(erfa.DJM0, date)[1]["v"] * erfa.DAU / erfa.DAYSEC
    if header["SPECSYS"] == "TOPOCENT" and (site := recognise(header).site):
        velocity += erfa.pvtob(*np.radians(site), 0, 0, 0, 0, erfa.era00(erfa.DJM0, date))["v"]
    return float(velocity @ erfa.s2c(*np.radians([header["RA"], header["DEC"]])) / 1e3)


def common_grid(names: Sequence[str], grids: Sequence[Array]) -> Array:
    """The first grid, continued to cover the others if it is linear or logarithmic."""
    first = grids[0]
    for name, grid in zip(names, grids, strict=True):
        if len(grid) < 4 or grid[0] > first[-1] or grid[-1] < first[0]:
            cause = f"it has under 4 planes, or no wavelengths in common with {names[0]}"
            raise InputError(name, cause, "Combine exposures that were taken with the same set-up")
    ends = np.array([min(grid[0] for grid in grids), max(grid[-1] for grid in grids)])
    for forward, back in ((np.positive, np.positive), (np.log, np.exp)):
        if (step := even_step(forward(first))) is not None:
            low, high = (forward(ends) - forward(first[0])) / step
            planes = np.arange(np.ceil(low - _ON_GRID), np.floor(high + _ON_GRID) + 1)
            return np.asarray(back(forward(first[0]) + step * planes))
    return first


@dataclass(frozen=True)
class Resampler:
    """Cubic interpolation from an exposure's wavelengths to the common ones."""

    nearest: Array
    """[plane]: the exposure's closest plane."""
    inside: Array
    taps: Array
    """[4, plane]: the planes that are drawn on, or [1, plane] where the grids agree."""
    weights: Array

    @classmethod
    def between(cls, own: Array, common: Array) -> Resampler:
        count = len(own)
        extended = np.r_[2 * own[0] - own[1], own, 2 * own[-1] - own[-2]]
        place = np.interp(common, extended, np.arange(-1, count + 1))
        inside = (place > -_ON_GRID) & (place < count - 1 + _ON_GRID)
        nearest = np.clip(np.rint(place), 0, count - 1).astype(int)
        if np.abs(place - nearest)[inside].max(initial=0) < _ON_GRID:
            return cls(nearest, inside, nearest[None], np.ones((1, len(common)), np.float32))
        first = np.clip(np.floor(place).astype(int) - 1, 0, count - 4)
        gaps = place - first - np.arange(4)[:, None]
        lagrange = [np.delete(gaps, n, 0).prod(0) / norm for n, norm in enumerate((-6, 2, -2, 6))]
        return cls(nearest, inside, first + np.arange(4)[:, None], np.array(lagrange, np.float32))

    def __call__(self, flux: Array, error: Array) -> tuple[Array, Array]:
        """Flux and variance [star, plane], NaN where unmeasured.

        Interpolation smooths the noise but correlates it. The variance is that of the planes drawn
        on, not the smaller one of their mean, so that sums and line fits get true errors.
        """
        shares = self.weights**2 / np.sum(self.weights**2, axis=0)
        values = sum(flux[:, tap] * part for tap, part in zip(self.taps, self.weights, strict=True))
        variance = sum(
            error[:, tap] ** 2 * part for tap, part in zip(self.taps, shares, strict=True)
        )
        good = self.inside & np.isfinite(values + variance) & (variance > 0)
        return np.where(good, values, np.nan), np.where(good, variance, np.nan)
