"""The long-exposure PSF of adaptive optics, after Fetick et al. (2019, A&A 628, A99).

The residual phase has a Moffat spectrum on a floor below the deformable mirror's cut-off frequency,
and Kolmogorov's spectrum above it. Phase variances fall as the square of the wavelength, and the
cut-off's radius on the sky grows in proportion to it. So one set of numbers gives the core, the far
halo and the total flux at all wavelengths.

The model is round, so its Fourier transforms are Hankel transforms. Frequencies of the phase, and
angles on the sky, are in units of the cut-off; baselines are in cycles of it.
"""

from functools import cache, lru_cache

import numpy as np
from scipy.special import j0

from skysieve.core.arrays import Array
from skysieve.stars.psf.parameters import Parameter
from skysieve.stars.psf.profile import Profile, half_maximum_width

_DIAMETER, _OBSTRUCTION, _CUTOFF = 8.0, 0.14, 17.0
"""Of the VLT: metres, a share of that, and the corrected radius in wavelengths over diameters.
The fit adapts the cut-off to another telescope."""
_PIVOT = 5000.0
_JITTER = 0.015
"""Arcsec, rms."""
_PHYSICAL = 0.2

_BASELINE = 32 * np.linspace(0, 1, 2401) ** 2
"""Closest near zero, where the transfer function has the cusp that gives the far wings."""
_RADIUS = np.r_[np.linspace(0, 1.2, 240, endpoint=False), np.geomspace(1.2, 20, 100)]
_EDGES = np.r_[0, np.geomspace(1e-3, 0.1, 40, endpoint=False), np.linspace(0.1, 1, 181)]
"""Of the rings of frequency below the cut-off."""
_FREQUENCY = np.sqrt((_EDGES[1:] ** 2 + _EDGES[:-1] ** 2) / 2)


class AdaptiveOptics(Profile):
    """Every parameter is a logarithm. Variances are in square radians of phase."""

    name = "that of adaptive optics"
    widest = 0.25
    preference = 40.0  # no seeing is so sharp, and a background can hide the halo that is left
    wing_error = 0.1
    parameters = (
        Parameter("cut-off radius", 0, 0.3, 0.15, slope=1, drift=_PHYSICAL),
        Parameter("peak variance", np.log(3), 1, 0.4, slope=-2, drift=_PHYSICAL),
        Parameter("peak width", np.log(0.05), 1, 0.5, drift=_PHYSICAL),
        Parameter("peak beta", np.log(1.6), 0.3, 0.15, drift=_PHYSICAL),
        Parameter("floor variance", np.log(0.2), 1, 0.7, slope=-2, drift=_PHYSICAL),
        Parameter("uncorrected variance", np.log(0.8), 0.7, 0.3, slope=-2, drift=_PHYSICAL),
        Parameter("jitter", 0, 1, 0.3, slope=-1, drift=_PHYSICAL),
        Parameter("cut-off frequency", np.log(_CUTOFF), 0.3, 0.3, drift=_PHYSICAL),
    )

    def brightness(self, values: Array, x: Array, y: Array) -> Array:
        radius = np.sqrt(x**2 + y**2)
        far = np.maximum(radius / _RADIUS[-1], 1) ** (-11 / 3)
        return np.asarray(np.interp(radius, _RADIUS, _radial(*values)) * far)

    def fwhm(self, values: Array) -> float:
        return half_maximum_width(_RADIUS, _radial(*values))

    def columns(self, values: Array, arcsec: float) -> dict[str, float]:
        inside = _RADIUS <= 1
        core = np.trapezoid((2 * np.pi * _RADIUS * _radial(*values))[inside], _RADIUS[inside])
        diffraction = _radial(-np.inf, *values[1:3], *[-np.inf] * 3, values[6])[0]
        return {
            "halo_fraction": float(1 - core),
            "correction_radius": arcsec,
            "strehl_ratio": _radial(*values)[0] / diffraction,
        }

    def prior(self, fwhm: float, wavelength: float, pixel: float) -> Array:
        radius = 3600 * np.degrees(_CUTOFF * 1e-10 * _PIVOT / _DIAMETER)
        means, slopes = np.array([(each.mean, each.slope) for each in self.parameters]).T
        means[[0, 6]] = np.log(radius / pixel), np.log(_JITTER / radius)
        return np.asarray(means + slopes * np.log(wavelength / _PIVOT))


@lru_cache(maxsize=64)
def _radial(*values: float) -> Array:
    """The brightness at `_RADIUS`."""
    peak, width, beta, floor, uncorrected, jitter, cutoff = np.exp(values)
    to_structure, turbulent, to_image = _transforms()
    areas = np.diff(_EDGES**2)
    moffat = areas * (1 + (_FREQUENCY / width) ** 2) ** -beta
    variances = peak * moffat / moffat.sum() + floor * areas
    half_structure = to_structure @ variances + uncorrected * turbulent
    transfer = np.exp(-half_structure - 2 * (np.pi * jitter * _BASELINE) ** 2)
    return np.asarray(to_image @ (transfer * _telescope(_BASELINE / cutoff)))


def _telescope(baseline: Array) -> Array:
    """The transfer function of an obstructed pupil, for baselines in diameters."""

    def overlap(one: float, other: float) -> Array:
        """The area that two discs of these radii share."""
        apart = np.maximum(baseline, 1e-9)
        area = np.zeros(len(apart))
        for a, b in ((one, other), (other, one)):
            angle = np.arccos(np.clip((apart**2 + a**2 - b**2) / (2 * apart * a), -1, 1))
            area += a**2 * (angle - np.sin(2 * angle) / 2)
        return area

    inner = _OBSTRUCTION / 2
    shared = overlap(0.5, 0.5) - 2 * overlap(0.5, inner) + overlap(inner, inner)
    return np.asarray(shared / shared[0])


@cache
def _transforms() -> tuple[Array, Array, Array]:
    """Half the structure function of a unit variance in each ring, and in all the turbulence
    above the cut-off; and the matrix from a transfer function to its image."""
    from scipy.integrate import cumulative_trapezoid  # slow to import, and seldom needed

    cycles = 2 * np.pi * _BASELINE
    t = np.geomspace(1e-5, 1e3, 40_000)[::-1]
    tail = -cumulative_trapezoid(t ** (-8 / 3) * (1 - j0(t)), t, initial=0) + 0.6 * t[0] ** (-5 / 3)
    turbulent = 5 / 3 * cycles ** (5 / 3) * np.interp(cycles, t[::-1], tail[::-1])
    to_image = j0(np.outer(_RADIUS, cycles)) * cycles * np.gradient(_BASELINE)
    return 1 - j0(np.outer(cycles, _FREQUENCY)), turbulent, to_image
