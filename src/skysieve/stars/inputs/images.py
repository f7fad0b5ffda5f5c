"""Images that go with a cube: a region, an exposure map or a PSF. Each is a path or an array."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.fits import open_fits
from skysieve.stars.inputs import headers

_SMALLEST_PSF, _LARGEST_PSF = 5, 512


def name_of(source: Any, what: str) -> str:
    return str(source) if isinstance(source, str | PathLike) else f"the {what}"


def read_on_grid(source: Any, what: str, shape: tuple[int, ...], remedy: str) -> Array:
    """[y, x], with zero for NaN."""
    image, _ = _read(source, what, lambda found: found == shape, remedy)
    if not image.any():
        raise InputError(name_of(source, what), f"the {what} is empty", remedy)
    return image


def read_exposure_map(source: Any, shape: tuple[int, ...]) -> Array:
    remedy = f"Give an image of shape {shape} with each spaxel's exposures, time or pointing from 1"
    return read_on_grid(source, "exposure map", shape, remedy)


def read_psf(source: Any, planes: int, spaxel: tuple[float, float]) -> Array:
    """[1 or plane, y, x]."""
    remedy = (
        f"Give one star with no sky, on the cube's spaxels, {_SMALLEST_PSF} to {_LARGEST_PSF} of "
        f"them wide: an image, or a cube of {planes:,} planes"
    )

    def suits(shape: tuple[int, ...]) -> bool:
        sized = all(_SMALLEST_PSF <= side <= _LARGEST_PSF for side in shape[-2:])
        return len(shape) > 1 and sized and shape[:-2] in ((), (1,), (planes,))

    images, header = _read(source, "PSF", suits, remedy)
    images, name = images.reshape(-1, *images.shape[-2:]), name_of(source, "PSF")
    own = headers.spaxel_sides(name, header, headers.celestial_wcs(name, header), ())
    if own is not None and not np.allclose(own, spaxel, rtol=0.01):
        cause = f"its pixels are {own[0]:.3g} x {own[1]:.3g} arcsec, unlike the cube's spaxels"
        raise InputError(name, cause, remedy)
    mean = images.mean(axis=0)
    if not (mean.sum() > 0 and mean[1:-1, 1:-1].max() == mean.max() > 2 * np.median(mean)):
        raise InputError(name, "it shows no star", remedy)
    return images


def _read(
    source: Any, what: str, suits: Callable[[tuple[int, ...]], bool], remedy: str
) -> tuple[Array, dict[str, Any]]:
    """The first image whose shape `suits`, and its header."""
    header = {}
    if isinstance(source, str | PathLike):
        with open_fits(Path(source)) as hdus:
            images = [hdu for hdu in hdus if hdu.is_image and hdu.shape]
            if not (found := [hdu for hdu in images if suits(hdu.shape)]):
                cause = f"it has no image of the right shape, only {[hdu.shape for hdu in images]}"
                raise InputError(source, cause, remedy)
            image, header = np.array(found[0].data, float), headers.merged_header(found[0].header)
    elif not suits((image := np.asarray(source, float)).shape):
        raise InputError(f"the {what}", f"its shape is {image.shape}", remedy)
    return np.where(np.isfinite(image), image, 0), header
