"""The fitted PSF as images, from which a stored result draws it at any wavelength and place."""

from typing import TYPE_CHECKING

import numpy as np
from astropy.units import Quantity

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.stars.outputs.result import Spectra

if TYPE_CHECKING:
    from skysieve.stars.psf.optics import Optics

_WIDEST_STEP, _MOST_NODES = 0.1, 8
"""In ln(wavelength)."""
_RADIUS = 4
"""In radii of the core."""


def tabulate_psf(optics: Optics) -> Array:
    """[wavelength, pointing, place along y, place along x, y, x], float32.

    Wavelengths are evenly spaced in their logarithm and places in spaxels, from end to end.
    """
    span = np.log(optics.span[1] / optics.span[0])
    count = min(_MOST_NODES, 3 + int(span / _WIDEST_STEP)) if span else 1
    radius = min(optics.grid.reach - 1, _RADIUS * max(optics.grid.core_spaxels))
    images = []
    for wavelength in np.geomspace(*optics.span, count):
        pointings = optics.psf(wavelength).each_pointing
        places = 3 if len(pointings[0].tables) > 1 else 1
        ys, xs = (np.linspace(0, size - 1, places) for size in optics.shape)
        images.append(
            [[[psf.central(radius, (x, y)) for x in xs] for y in ys] for psf in pointings]
        )
    return np.array(images, np.float32)


def psf_image(
    spectra: Spectra, wavelength: float | Quantity, x: float | None = None, y: float | None = None
) -> Array:
    """The fitted PSF, as a star of unit flux on the middle spaxel of an image.

    Parameters
    ----------
    wavelength : float or Quantity
        In Angstrom, within the cube's range.
    x, y : float, optional
        The place in the field, in zero-based spaxels. By default, its centre.

    Returns
    -------
    ndarray [y, x]
        The share of the light on each spaxel, out to about 10 FWHM. The rest lies further out.

    Examples
    --------
    >>> result = skysieve.read_result("stars")
    >>> bool(0.9 < result.psf_image(result.wavelength[0]).sum() <= 1.001)
    True
    """
    if not spectra.psf_images.size:
        cause = "it holds no images of the PSF, being combined or written by skysieve 0.1"
        raise InputError("the result", cause, "Use a new extraction of one cube")
    at, ends = Quantity(wavelength, "Angstrom").value, spectra.wavelength[[0, -1]]
    if not ends[0] <= at <= ends[1]:
        raise InputError(
            "wavelength", f"{at:g} is not in the cube", f"Give {ends[0]:g} to {ends[1]:g}"
        )
    last = np.array(spectra.images["data"].shape) - 1
    place = np.clip(
        [half if own is None else own for own, half in zip((y, x), last / 2, strict=True)], 0, last
    )
    pointing = spectra.pointings[tuple(np.rint(place).astype(int))] if spectra.pointings.size else 0
    image = spectra.psf_images[:, pointing].astype(float)
    for share in (
        np.log(at / ends[0]) / (np.log(ends[1] / ends[0]) or 1),
        *place / np.maximum(last, 1),
    ):
        powers = np.vander(np.linspace(0, 1, len(image)))
        image = np.tensordot(np.vander([share], len(image))[0] @ np.linalg.inv(powers), image, 1)
    return np.asarray(image)
