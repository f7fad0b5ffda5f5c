"""The pointings of a mosaic or a stack, from the steps in its depth."""

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.stars.model.band import Band
from skysieve.stars.psf.parameters import MOST_REGIONS

_BIN, _LEAST_STEP = 0.02, 0.1
"""In the logarithm of the depth. A tenth exposure adds the second."""
_LEAST_AREA, _LEAST_SHARE = 20, 0.03
"""In square FWHM, and of the field: less holds too few stars for a PSF of its own."""
_SKY_LEVELS = np.geomspace(0.1, 1e4, 21)
"""In the noise of a plane: the light whose photons would give the variance of blank sky."""


def find_pointings(band: Band, fwhm: float, exposure: Array | None) -> Array | None:
    """[y, x]: each spaxel's pointing, the largest first; or None if there is only one.

    The depth is the user's `exposure` map, or else comes from the band's variances.
    """
    known = band.live if exposure is None else band.live & (exposure > 0)
    depth = _depth(band) if exposure is None else np.log(np.where(known, exposure, 1))
    if (
        not known.any()
        or np.ptp(np.quantile(depth[known], [_LEAST_SHARE, 1 - _LEAST_SHARE])) < _LEAST_STEP
    ):
        return None
    depth = _filled(depth, known)
    smooth = ndimage.median_filter(depth, 5)
    if len(levels := _levels(smooth[known])) < 2:
        return None
    level = np.abs(smooth[..., None] - levels).argmin(axis=2)
    parts = []
    for index in range(len(levels)):
        labels, _ = ndimage.label(level == index)
        areas = np.bincount(labels[known & (labels > 0)])
        large = np.flatnonzero(areas > max(_LEAST_AREA * fwhm**2, _LEAST_SHARE * known.sum()))
        parts += [(areas[label], labels == label) for label in large]
    if len(parts) < 2:
        return None
    regions = np.full(depth.shape, -1)
    for index, (_, part) in enumerate(sorted(parts, key=lambda each: -each[0])[:MOST_REGIONS]):
        regions[part] = index
    return _filled(regions, regions >= 0)


def _depth(band: Band) -> Array:
    """Minus the logarithm of the variance, with the stars' photons divided out."""
    light = np.maximum(band.image - band.sky, 0) / band.plane_noise
    variance = np.log(np.where(band.live, band.variance, 1))
    rows = slice(None, None, 1 + band.image.size // 20_000)
    used = band.live[rows, 1:] & band.live[rows, :-1]
    steps = [np.diff(variance[rows] - np.log(light[rows] + sky))[used] for sky in _SKY_LEVELS]
    roughness = [np.minimum(np.abs(each), _LEAST_STEP).sum() for each in steps]
    return np.asarray(np.log(light + _SKY_LEVELS[np.argmin(roughness)]) - variance)


def _levels(depths: Array) -> Array:
    """The peaks of their histogram that have a deep valley on the way to any higher one."""
    counts, edges = np.histogram(
        depths, np.arange(depths.min() - _BIN, depths.max() + 2 * _BIN, _BIN)
    )
    counts, peaks = ndimage.gaussian_filter1d(counts.astype(float), 1, mode="constant"), list[int]()
    for place in np.argsort(-counts, kind="stable").tolist():
        valleys = [counts[min(place, peak) : max(place, peak)].min() for peak in peaks]
        if counts[place] > 1e-3 * len(depths) and max(valleys, default=0) < counts[place] / 3:
            peaks.append(place)
    return np.asarray(edges[peaks] + _BIN / 2)


def _filled(image: Array, known: Array) -> Array:
    """With the nearest known value everywhere else."""
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return np.asarray(image[tuple(nearest)])
