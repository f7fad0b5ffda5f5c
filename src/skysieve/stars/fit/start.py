"""The first guess at the PSF and at the stars' places."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.stars.alignment.detection import estimate_fwhm, find_peaks
from skysieve.stars.alignment.search import apply_affine, match_catalog
from skysieve.stars.fit.pointings import find_pointings
from skysieve.stars.inputs.catalog import Catalog
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.inputs.images import read_exposure_map, read_psf
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.psf.models import PROFILES, Moffat
from skysieve.stars.psf.optics import Optics
from skysieve.stars.psf.profile import Profile
from skysieve.stars.psf.supplied import Supplied
from skysieve.stars.settings import StarSettings

_CLEAR = 50.0
_FIRST_DETECTION = 8.0
"""Significance of the stars that stand in for a catalogue. The revision finds the fainter ones."""


def first_optics(cube: Cube, band: Band, settings: StarSettings) -> Optics:
    spaxel, image = np.array(cube.pixel_scale) / cube.pixel_size, band.restored[0]
    if band.clipped.any():  # the width is taken from the other stars, if there are any
        far = ndimage.distance_transform_edt(~band.clipped) > 2 + np.sqrt(band.clipped.sum())
        others = np.where(far, image, np.nan)
        image = others if len(find_peaks(others, band.variance, 3 / spaxel, _CLEAR)) else image
    fwhm, profile = (
        estimate_fwhm(image, band.restored[1], spaxel),
        _first_profile(cube, band, settings),
    )
    span = float(cube.wavelength[0]), float(cube.wavelength[-1])
    optics = Optics.first_guess(profile, fwhm, band.wavelength, span, image.shape, cube.pixel_scale)
    given = settings.exposure_map
    exposure = None if given is None else read_exposure_map(given, image.shape)
    return replace(optics, regions=find_pointings(band, fwhm, exposure))


def _first_profile(cube: Cube, band: Band, settings: StarSettings) -> Profile:
    if settings.psf_file is not None:
        stored, used = cube.voxels.data.shape[0], cube.voxels.planes
        images = read_psf(settings.psf_file, stored, cube.pixel_scale)
        images = images[np.array(used)] if len(images) > 1 else images
        shown = np.flatnonzero(images.sum(axis=(1, 2)) > 0)
        return Supplied(images[shown], cube.wavelength[shown], cube.pixel_scale)
    if settings.psf in ("auto", "moffat", "empirical") and (hint := cube.psf_hint):
        # A header's width is often that of the guide probe, so only its wings are believed.
        return Moffat(float(np.interp(band.wavelength, cube.wavelength, hint.beta)))
    return PROFILES.get(settings.psf, PROFILES["moffat"])


def first_stars(
    cube: Cube, band: Band, catalog: Catalog | None, optics: Optics
) -> tuple[Array, StarList]:
    if catalog is None:
        widths = optics.fwhm_spaxels(band.wavelength)
        peaks = find_peaks(*band.restored, widths, _FIRST_DETECTION)
        alignment = np.eye(2, 3) * optics.spaxel[:, None]
        return alignment, StarList.of(np.c_[peaks.x, peaks.y] * optics.spaxel, peaks.flux)
    fwhm = optics.fwhm(band.wavelength)
    alignment = match_catalog(*band.restored, catalog, cube.pixel_scale, fwhm)
    alignment = alignment * optics.spaxel[:, None]
    xy = apply_affine(alignment, np.c_[catalog.x, catalog.y])
    stars = StarList.of(xy, np.zeros(len(xy)), np.arange(len(xy)))
    return alignment, replace(stars, listed=10 ** (-0.4 * catalog.mag))
