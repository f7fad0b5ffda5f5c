"""Magnitudes of the spectra through a passband, as a check on each star against the catalogue."""

from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.stars.alignment.detection import robust_sigma
from skysieve.stars.inputs.passband import Passband
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.result import Spectra

MISMATCH_SIGMAS = 4.0
MISMATCH_FLOOR = 0.1
"""Magnitudes. Less than this is within what colour and variability explain."""

_MAG_PER_LOG = 2.5 / np.log(10)
_AB_ZERO = 3631 * u.Jy
_LEAST_LIVE = 0.5
"""The share of the passband's weight that must be measured; the rest is interpolated."""
_STARS_FOR_COLOUR = 15


@dataclass(frozen=True)
class Magnitudes:
    """[star]. `colour` is the blue half of the passband minus the red, in magnitudes."""

    value: Array
    error: Array
    colour: Array
    system: str


def synthetic_magnitudes(
    wavelength: Array, flux: Array, error: Array, unit: str, response: Array
) -> Magnitudes:
    """Photon-counting AB magnitudes of `flux` [star, plane]; instrumental if `unit` is no flux."""
    parsed = parse_unit(unit)
    density = u.spectral_density(wavelength * u.AA)
    physical = parsed is not None and _AB_ZERO.unit.is_equivalent(parsed, density)
    standard = _AB_ZERO.to_value(parsed, density) if physical else 1.0
    photons = response * np.gradient(wavelength) / wavelength
    weight = photons / photons.sum() / standard
    blue = np.cumsum(photons) < photons.sum() / 2
    halves, variance = np.full((len(flux), 2), np.nan), np.full(len(flux), np.nan)
    for star, (values, sigma) in enumerate(zip(flux, error, strict=True)):
        live = np.isfinite(values) & np.isfinite(sigma)
        if (share := photons[live].sum() / photons.sum()) > _LEAST_LIVE:
            filled = weight * np.interp(wavelength, wavelength[live], values[live])
            halves[star] = filled[blue].sum(), filled[~blue].sum()
            variance[star] = np.sum((weight[live] * sigma[live] / share) ** 2)
    total = halves.sum(axis=1)
    total[~(total > 0)], halves[~(halves > 0)] = np.nan, np.nan
    return Magnitudes(
        value=-2.5 * np.log10(total),
        error=_MAG_PER_LOG * np.sqrt(variance) / total,
        colour=-2.5 * np.log10(halves[:, 0] / halves[:, 1]),
        system="AB" if physical else "instrumental",
    )


def check_magnitudes(spectra: Spectra, passband: Passband, journal: Journal) -> dict[str, Any]:
    """Add mag_synthetic, mag_synthetic_error and mag_residual to `spectra.stars`, flag the stars
    that disagree with the catalogue, and return figures for the summary."""
    stars = spectra.stars
    if passband.coverage < 0.95:
        journal.warn(f"The cube covers only {passband.coverage:.0%} of {passband.name}.")
    found = synthetic_magnitudes(
        spectra.wavelength, spectra.flux, spectra.error, spectra.unit, passband.response
    )
    stars["mag_synthetic"], stars["mag_synthetic_error"] = found.value, found.error
    difference = found.value - np.asarray(stars["mag"], float)
    single = np.isfinite(difference) & (np.asarray(stars["flags"]) & StarFlag.MERGED == 0)
    quality = {"filter": passband.name, "system": found.system, "coverage": passband.coverage}
    if not single.any():
        stars["mag_residual"] = difference
        return quality
    precise = single & (found.error <= max(0.05, np.median(found.error[single])))
    offset = np.median(difference[precise])
    residual = difference - offset - _colour_term(found.colour, difference - offset, precise)
    scatter = robust_sigma(residual[precise])
    allowed = np.maximum(MISMATCH_SIGMAS * np.hypot(scatter, found.error), MISMATCH_FLOOR)
    wrong = single & (np.abs(residual) > allowed)
    stars["mag_residual"] = residual
    stars["flags"][wrong] |= StarFlag.MAGNITUDE_MISMATCH.value
    return quality | {"offset": offset, "scatter": scatter, "mismatches": int(wrong.sum())}


def _colour_term(colour: Array, difference: Array, precise: Array) -> Array:
    """A line through the medians of the bluest and reddest thirds: the catalogue's passband is
    seldom just the part of this one that the cube covers."""
    used = precise & np.isfinite(colour)
    if used.sum() < _STARS_FOR_COLOUR:
        return np.zeros(len(colour))
    blue, _, red = np.array_split(np.flatnonzero(used)[np.argsort(colour[used])], 3)
    span = np.median(colour[red]) - np.median(colour[blue])
    slope = (np.median(difference[red]) - np.median(difference[blue])) / max(span, 0.01)
    term = slope * np.nan_to_num(colour - np.median(colour[used]))
    return np.asarray(term + np.median((difference - term)[used]))
