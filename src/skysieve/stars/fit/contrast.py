"""Images of a blended star alone, from the way its spectrum differs from its neighbours'.

Among a few stars, no mean image can tell a companion's light from a lobe of the PSF. A sum of
planes in which the neighbours' spectra cancel shows the companion by itself, and so the PSF.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.fit.band_model import fit_band
from skysieve.stars.fit.bands import reference
from skysieve.stars.fit.blends import neighbours_light
from skysieve.stars.fit.descent import Descent, descend
from skysieve.stars.model.band import Band
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.psf import parameters as par
from skysieve.stars.solver.lanes import LANES

_BLENDED = 0.2
"""The neighbours' light under a star, over its own."""
_REACH = 4.0
"""In FWHM: the part of the field that is used."""
_FEWEST_PLANES = 30
_LEAST_CONTRAST = 4.0
"""The variance of the spectra's difference, over that of its noise."""
_OUTLIER = 5.0


def refit_with_contrasts(reader: Reader, bands: Sequence[Band], descent: Descent) -> Descent:
    """Fit the PSF to the bands and to the images of the clearest blended star, if it has any."""
    state, middle = descent.state, reference(bands)
    if not (state.stars.few and state.optics.fits(par.EMPIRICAL)):
        return descent
    model = fit_band(bands[middle], state, middle)
    blended = neighbours_light(model) > _BLENDED * np.abs(model.flux)
    if not blended.any():
        return descent
    star = int(np.argmax(np.where(blended, model.flux / model.error, -np.inf)))
    images = [_alone(reader, band, descent, index, star) for index, band in enumerate(bands)]
    found = [index for index, image in enumerate(images) if image]
    if not found:
        return descent
    measured = (*state.bands, *(state.bands[index] for index in found))
    both = descend([*bands, *filter(None, images)], replace(state, bands=measured))
    return replace(both, state=replace(both.state, bands=both.state.bands[: len(bands)]))


def _alone(reader: Reader, band: Band, descent: Descent, index: int, star: int) -> Band | None:
    optics, stars = descent.state.optics, descent.state.stars
    xy = optics.positions(stars.xy[stars.solved], band.wavelength)
    reach = _REACH * optics.fwhm_spaxels(band.wavelength)
    offsets = np.moveaxis(np.indices(optics.shape)[::-1], 0, -1) - xy[star]
    used = band.live & np.all(np.abs(offsets) < reach, axis=-1)
    planes, data, variance = _voxels(reader, band.planes, used)
    if len(planes) < _FEWEST_PLANES:
        return None

    near = np.flatnonzero(np.all(np.abs(xy - xy[star]) < reach, axis=1))
    psf, root = optics.psf(band.wavelength), band.variance[used] ** -0.5
    columns = [psf.image(xy[[each]], np.ones(1))[used] for each in near]
    solve = np.linalg.pinv(np.transpose([*columns, np.ones(len(root))]) * root[:, None]) * root
    data = _cleaned(data, variance)
    spectra = data @ solve.T
    own = int(np.flatnonzero(near == star)[0])
    # The PSF changes with wavelength, which gives the neighbours' images a slope.
    others, slope = np.delete(spectra, own, axis=1), np.linspace(-1, 1, len(planes))[:, None]
    others = np.hstack([others, others * slope, slope, np.ones_like(slope)])
    noise = np.sqrt(variance @ solve[own] ** 2)
    contrast = (
        spectra[:, own]
        - others @ np.linalg.lstsq(others / noise[:, None], spectra[:, own] / noise)[0]
    )
    if np.mean((contrast / noise) ** 2) < _LEAST_CONTRAST:
        return None
    shares = contrast / noise**2
    shares *= descent.fits[index].flux[star] / (shares @ contrast)
    image, spread = np.zeros(optics.shape), np.full(optics.shape, np.inf)
    image[used], spread[used] = shares @ data, shares**2 @ variance
    depth = band.depth * float(np.median(band.variance[used] / spread[used]))
    return replace(band, image=image, variance=spread, depth=depth)


def _voxels(reader: Reader, planes: Array, used: Flags) -> tuple[Array, Array, Array]:
    """Those of the planes that have data at nearly all `used` spaxels, with their data and
    variances [plane, spaxel]. A missing voxel is NaN, and has its spaxel's usual variance."""
    room, starts = Workspace(used.shape), range(planes.min(), planes.max() + 1, LANES)
    parts = []
    for start in starts:
        reader.load(start, start + LANES, room)
        parts.append([room.data[used].T, room.variance[used].T])
    data, variance = np.concatenate(parts, axis=1, dtype=float)[:, planes - planes.min()]
    whole = np.mean(variance > 0, axis=1) > 0.9
    data, variance = data[whole], variance[whole]
    usual = variance.sum(axis=0) / np.maximum(np.sum(variance > 0, axis=0), 1)
    return (
        planes[whole],
        np.where(variance > 0, data, np.nan),
        np.where(variance > 0, variance, usual),
    )


def _cleaned(data: Array, variance: Array) -> Array:
    """With missing voxels and cosmic rays replaced by the sum of a few principal components."""
    usual = np.nan_to_num(np.ma.median(np.ma.masked_invalid(data), axis=0).filled(0))
    filled, scale = np.where(np.isnan(data), usual, data), np.sqrt(variance.mean(axis=0)) + 1e-30
    left, sizes, right = np.linalg.svd(filled / scale, full_matrices=False)
    smooth = (left[:, :3] * sizes[:3]) @ right[:3] * scale
    return np.where(
        np.abs(data - smooth) < _OUTLIER * np.sqrt(variance) + 0.1 * np.abs(smooth), data, smooth
    )
