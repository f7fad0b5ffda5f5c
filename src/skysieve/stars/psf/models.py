"""The PSF models among which the data choose."""

import numpy as np
from scipy.special import expit, logit

from skysieve.core.arrays import Array
from skysieve.stars.psf.adaptive import AdaptiveOptics
from skysieve.stars.psf.parameters import Parameter
from skysieve.stars.psf.profile import Profile
from skysieve.stars.solver.problem import EVIDENCE

TYPICAL_BETA = 2.6
_LEAST_BETA, _LEAST_HALO_BETA = 1.25, 1.6
"""Turbulence gives wings like beta = 11/6. At beta = 1 a profile's total flux is infinite."""
_MOST_HALO, _NARROWEST_HALO = 0.9, 1.3
_SEEING = Parameter("width", 0, 1, 0.25, slope=-0.3)


def moffat(squared_radius: Array, fwhm: float, beta: float) -> Array:
    """(beta - 1) / (pi alpha^2) (1 + r^2 / alpha^2)^-beta."""
    alpha_squared = fwhm**2 / (4 * (2 ** (1 / beta) - 1))
    fall = np.exp(-beta * np.log(1 + squared_radius / alpha_squared))
    return np.asarray((beta - 1) / (np.pi * alpha_squared) * fall)


def _wing(beta: float, least: float, spread: float) -> Parameter:
    return Parameter("wing", logit(least / beta), spread, 0.7)


def _beta(wing: float, least: float) -> float:
    return least / max(float(expit(wing)), 1e-4)


class Moffat(Profile):
    name = "an elliptical Moffat"
    preference = EVIDENCE

    def __init__(self, beta: float = TYPICAL_BETA) -> None:
        self.parameters = _SEEING, _wing(max(beta, _LEAST_HALO_BETA), _LEAST_BETA, 1.2)

    def brightness(self, values: Array, x: Array, y: Array) -> Array:
        return moffat(x**2 + y**2, 1, _beta(values[0], _LEAST_BETA))

    def columns(self, values: Array, arcsec: float) -> dict[str, float]:
        return {"beta": _beta(values[0], _LEAST_BETA)}


class MoffatWithHalo(Profile):
    """The priors span natural seeing and ground-layer adaptive optics."""

    name = "an elliptical Moffat with a halo"
    form_error = 0.01  # what it loses of turbulence's far wings, which a background can hide
    parameters = (
        _SEEING,
        _wing(3.3, _LEAST_BETA, 0.8),
        Parameter("halo share", logit(0.25 / _MOST_HALO), 1.2, 0.8),
        Parameter("halo width", np.log(3 - _NARROWEST_HALO), 0.7, 0.5),
        _wing(2.8, _LEAST_HALO_BETA, 0.7),
    )

    def brightness(self, values: Array, x: Array, y: Array) -> Array:
        beta, share, width, halo_beta = self.columns(values, 1).values()
        squared = x**2 + y**2
        return (1 - share) * moffat(squared, 1, beta) + share * moffat(squared, width, halo_beta)

    def columns(self, values: Array, arcsec: float) -> dict[str, float]:
        return {
            "beta": _beta(values[0], _LEAST_BETA),
            "halo_fraction": _MOST_HALO * expit(values[1]),
            "halo_fwhm": arcsec * (_NARROWEST_HALO + np.exp(values[2])),
            "halo_beta": _beta(values[3], _LEAST_HALO_BETA),
        }


PROFILES: dict[str, Profile] = {
    "moffat": Moffat(),
    "halo": MoffatWithHalo(),
    "adaptive": AdaptiveOptics(),
}
"""By their names in `--psf`, the simplest first."""
