"""A PSF that the user brings, as images on the cube's spaxels."""

import numpy as np
from scipy import fft, ndimage

from skysieve.core.arrays import Array
from skysieve.stars.psf.parameters import Parameter
from skysieve.stars.psf.profile import Profile, half_maximum_width

_FINER = 4
_MOST_NODES = 12


class Supplied(Profile):
    """Its size and elongation are fitted, since a standard star is seldom seen just as the field.

    Its last parameter is the logarithm of the wavelength, which is not fitted.
    """

    name = "the one that was supplied"
    symmetric = False
    wing_error = 0.0

    def __init__(self, images: Array, wavelength: Array, spaxel: tuple[float, float]) -> None:
        """`images` [image, y, x] are at `wavelength` [image], on spaxels of these sides (x, y)."""
        groups = np.array_split(np.arange(len(images)), min(_MOST_NODES, len(images)))
        means = [images[group].mean(axis=0) for group in groups]
        self._nodes = np.array([np.log(wavelength[group]).mean() for group in groups])
        self._skies = [_on_the_sky(mean / mean.sum()) for mean in means]
        middle = self._skies[len(groups) // 2]
        self._centre = ndimage.center_of_mass(np.maximum(middle - middle.max() / 2, 0))
        self._steps = np.divide(spaxel, _FINER * np.sqrt(np.prod(spaxel)))
        size = Parameter("size", 0, 0.2, 0.2, drift=1 if len(images) > 1 else 3)
        self.parameters = size, Parameter("wavelength", 0, 0, 1, slope=1)

    def brightness(self, values: Array, x: Array, y: Array) -> Array:
        at = np.broadcast_arrays(
            self._centre[0] + y / self._steps[1], self._centre[1] + x / self._steps[0]
        )
        return np.asarray(
            ndimage.map_coordinates(self._sky(values[0]), at, prefilter=False, mode="grid-constant")
        )

    def fwhm(self, values: Array) -> float:
        radius = np.linspace(0, np.min(self._steps * self._skies[0].shape[::-1]) / 2, 200)[:, None]
        angles = np.arange(8) * np.pi / 4
        rings = self.brightness(values, radius * np.cos(angles), radius * np.sin(angles))
        return half_maximum_width(radius[:, 0], rings.mean(axis=1))

    def prior(self, fwhm: float, wavelength: float, pixel: float) -> Array:
        return np.array([0, np.log(wavelength)])

    def _sky(self, at: float) -> Array:
        if len(self._nodes) == 1:
            return self._skies[0]
        upper = int(np.clip(np.searchsorted(self._nodes, at), 1, len(self._nodes) - 1))
        share = (at - self._nodes[upper - 1]) / (self._nodes[upper] - self._nodes[upper - 1])
        return np.asarray((1 - share) * self._skies[upper - 1] + share * self._skies[upper])


def _on_the_sky(image: Array) -> Array:
    """Spline coefficients of the smoothest brightness whose spaxel means are `image`."""
    for axis in (0, 1):
        image = np.pad(
            image, [(2, 3 - image.shape[axis] % 2) if n == axis else (0, 0) for n in (0, 1)]
        )
        size = image.shape[axis]
        window = np.expand_dims(np.sinc(fft.rfftfreq(size)), 1 - axis)
        image = _FINER * fft.irfft(fft.rfft(image, axis=axis) / window, _FINER * size, axis=axis)
    return np.asarray(ndimage.spline_filter(image))
