"""What the rest of the package knows of a PSF model."""

from abc import ABC, abstractmethod

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.psf.parameters import Parameter


class Profile(ABC):
    """A star's light on the sky. Elongation, variation over the field, the empirical correction
    and the integration over spaxels are applied to it elsewhere.

    `values` are its `parameters` after the first. Lengths are in units of exp(the first).
    """

    name: str
    """For the summary, after "The PSF is"."""
    parameters: tuple[Parameter, ...]
    symmetric = True
    """Whether half a turn leaves it unchanged, which halves the work."""
    widest = np.inf
    """The FWHM, in arcsec, beyond which it is not tried."""
    preference = 0.0
    """Twice the log of its odds beforehand, where it applies."""
    form_error = 0.0
    """The relative error of the total flux that remains when its formula fits the data."""
    wing_error = 0.5
    """The relative error of the light that it puts beyond the field, where nothing tests it."""

    @abstractmethod
    def brightness(self, values: Array, x: Array, y: Array) -> Array:
        """Of a unit star."""

    def fwhm(self, values: Array) -> float:
        """Of the core."""
        return 1.0

    def columns(self, values: Array, arcsec: float) -> dict[str, float]:
        """For the PSF table, where the unit of length is `arcsec`."""
        return {}

    def prior(self, fwhm: float, wavelength: float, pixel: float) -> Array:
        """The parameters' means for a core of about `fwhm` pixels of `pixel` arcsec, at
        `wavelength` Angstrom."""
        return np.array([np.log(fwhm), *(each.mean for each in self.parameters[1:])])


def half_maximum_width(radius: Array, brightness: Array) -> float:
    """The FWHM of a radial profile."""
    falling = np.minimum.accumulate(brightness)
    return 2 * float(np.interp(-falling[0] / 2, -falling, radius))
