"""The stars of a simulated cluster, and their spectra."""

import numpy as np
from astropy.table import Table

from skysieve.core.arrays import Array
from skysieve.stars.simulate.settings import FieldSettings

LIGHT_SPEED = 299_792.458
"""km/s."""
H_ALPHA = 6562.8
LINES = {"h_beta": 4861.3, "mg_b": 5176.0, "h_alpha": H_ALPHA, "ca_8542": 8542.1, "ca_8662": 8662.1}
"""Angstrom, in air. A star's equivalent width in each is its column `ew_<name>`."""

_REFERENCE = 6000.0
"""The wavelength of the magnitudes, in Angstrom."""
_FLUX_AT_20 = 1500.0
"""The continuum there of a star of magnitude 20, in the cube's unit."""
_PLANCK = 1.438777e8
"""hc/k, in Angstrom kelvin."""


def line_width(wavelength: Array) -> float:
    """The Gaussian sigma of every line, in Angstrom. No line is narrower than a plane."""
    return float(np.max(np.diff(wavelength), initial=2.5))


def draw_stars(settings: FieldSettings, given: Table | None, rng: np.random.Generator) -> Table:
    """id, x, y, mag, kelvin, velocity (km/s), `ew_*` (Angstrom, negative in emission), and whether
    the star is `faint` and `listed`. Columns of `given` replace those drawn."""
    count = settings.stars + settings.faint_stars if given is None else len(given)
    faint = np.arange(count) >= (settings.stars if given is None else count)
    uniform = rng.random((2, count))
    # Half as many stars again at the centre as the mean, and a few just beyond the edges.
    x, y = (settings.size + 3) * (uniform + 0.03 * np.sin(2 * np.pi * uniform)) - 2
    bright = 21 + np.log10(rng.uniform(0.011, 1, count)) / 0.28
    kelvin = 3900 + rng.lognormal(7.4, 0.6, count)
    stars = Table(
        {
            "id": np.arange(1, count + 1),
            "x": x,
            "y": y,
            "mag": np.where(faint, rng.uniform(23, 26, count), bright),
            "kelvin": kelvin,
            "velocity": rng.normal(20, 60, count),
            "faint": faint,
            "listed": rng.random(count) >= settings.unlisted,
        }
    )
    heat = np.clip(kelvin / 9000, 0, 1) ** 2
    for name in LINES:
        strength = heat if name.startswith("h_") else 1.1 - heat
        stars[f"ew_{name}"] = 4 * strength * rng.uniform(0.6, 1, count)
    stars["ew_h_alpha"][rng.random(count) < settings.emitters] *= -15
    for name in given.colnames if given is not None else ():
        stars[name] = np.array(given[name])  # type: ignore[index]
    return stars


def star_spectra(stars: Table, wavelength: Array) -> Array:
    """[star, plane]: a black body with Gaussian lines, at each star's velocity."""

    def column(name: str) -> Array:
        return np.asarray(stars[name], float)[:, None]

    rest, width = wavelength / (1 + column("velocity") / LIGHT_SPEED), line_width(wavelength)
    exponent = _PLANCK / column("kelvin")
    flux = (_REFERENCE / rest) ** 5 * np.expm1(exponent / _REFERENCE) / np.expm1(exponent / rest)
    for name, centre in LINES.items():
        flux *= 1 - column(f"ew_{name}") * gaussian(rest, centre, width) / (
            width * np.sqrt(2 * np.pi)
        )
    return np.asarray(flux * _FLUX_AT_20 * 10 ** (-0.4 * (column("mag") - 20)), np.float32)


def gaussian(wavelength: Array, centre: float, width: float) -> Array:
    """A line of unit height."""
    return np.asarray(np.exp(-0.5 * ((wavelength - centre) / width) ** 2))
