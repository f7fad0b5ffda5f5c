"""Everything that is known before the planes are solved, and what solving them gives."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.psf.optics import Optics

_EXACT_FIT, _GOOD_FIT = 0.003, 0.01
_PLANE_MISFIT, _MOST_PLANE_MISFIT = 10, 0.1


@dataclass(frozen=True)
class Scene:
    """`star` counts the star list's solved stars, which have a flux in every plane."""

    optics: Optics
    star_list: StarList
    reference: Band
    alignment: Array
    """[2, 3]: the coarse affine map from the catalogue's pixels to the star list's, on the sky."""
    wavelengths: Array
    """[band]."""
    flux: Array
    """[band, star]: the continuum."""
    scales: Array
    """[band]: typical fluxes over those in the reference band."""
    boxes: Array
    """[star, 4]: of the stamps."""
    baseline: Array
    """[band, y, x]: all the light that the stamps do not hold."""
    templates: Array
    """[band, 2, y, x]: the parts of `baseline` that follow the stars' spectral lines, namely the
    unresolved light and what the stamps lack: the wings beyond them, and the PSF's misfit."""
    misfit: float
    """The model's typical fractional error in the cores of bright stars."""
    misfit_image: Array
    """[y, x]: its mean over the bands."""
    scale_errors: Array
    """[band]: the relative error that all fluxes share."""
    spacing: float | None
    """The user's choice for the background's knots, in pixels."""

    @property
    def free(self) -> Flags:
        """[star]."""
        return np.asarray(self.star_list.role[self.star_list.solved] == Role.FREE)

    @property
    def psf_in_doubt(self) -> bool:
        """A few stars that fit poorly: the wings of their own lines could pass for other light."""
        return self.star_list.few and self.misfit > _GOOD_FIT

    def doubt(self, wavelength: float) -> Array | None:
        """[y, x]: how far the stars' light in one plane may be from the model's; None if it fits.

        That is far more than in a band: a slicer's slices, for one, differ a little in wavelength.
        """
        share = min(_PLANE_MISFIT * (self.misfit - _EXACT_FIT), _MOST_PLANE_MISFIT)
        if share <= 0:
            return None
        flux = np.abs(self.flux.T @ self.blend(np.array([wavelength])))[:, 0]
        light = self.optics.psf(wavelength).image(self.positions(wavelength), flux)
        return np.asarray(share * light, np.float32)

    def positions(self, wavelength: float) -> Array:
        """[star, 2]."""
        return self.optics.positions(self.star_list.xy[self.star_list.solved], wavelength)

    def blend(self, wavelength: Array) -> Array:
        """[band, wavelength], float32: weights that interpolate linearly between the bands."""
        each = np.eye(len(self.wavelengths))
        return np.array([np.interp(wavelength, self.wavelengths, one) for one in each], np.float32)


@dataclass
class Solution:
    """The planes' solution, in the units that the cube is read in."""

    flux: Array
    error: Array
    dq: Array
    """Each [star, plane]."""
    variance_scale: Array
    correlation_factor: Array
    plane_correlation: Array
    outliers: Array
    nebular: Flags
    """Each [plane]; see `Spectra.calibration`."""
    fwhm: Array
    beta: Array
    """Each [plane]: the PSF's core, with the FWHM in pixels."""
    neighbour: Array
    correlation: Array
    """Each [star]: the star whose noise is most correlated with its own, or -1, and how much."""
    data: Array
    residual: Array
    chi2: Array
    """Each [y, x]: means over the planes under the default method, NaN where there are no data."""
