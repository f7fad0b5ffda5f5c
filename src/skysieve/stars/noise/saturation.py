"""The cores of stars that the detector has clipped."""

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array, Flags
from skysieve.core.threads import thread_map
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.noise.probes import robust_variance

_SAMPLES = 8
_FLAT, _LEAST_TOP, _LEAST_SHARE = 0.98, 6, 0.12
"""A flat top has this many spaxels within that of the peak, and this share of those above half of
it. An unclipped star has about 0.03."""
_LEAST_PEAK = 100
"""In the sky's noise. Noise could flatten a lower top."""
_FEWEST_TIES = 3
"""For each spaxel that has the next value, since rounded data tie at every one."""
_MARGIN = 0.7
"""Of the ceiling: what is clipped in brighter planes, and what is no longer linear."""


def find_clipped(cube: Cube) -> Flags:
    """[y, x]. A ceiling shows as one greatest value that recurs, or else, once the cube has been
    calibrated and resampled, as a top that is flatter than any star's."""
    planes = np.unique(np.linspace(0, cube.shape[0] - 2, _SAMPLES + 2)[1:-1].astype(int).clip(0))
    # A cosmic ray is in only one of two planes.
    images = thread_map(lambda at: np.nan_to_num(cube.read(at, at + 2)[0].min(axis=0)), planes)
    highest = max(image.max() for image in images)
    below = max(image.max(where=image < highest, initial=-np.inf) for image in images)
    ties = [sum(np.count_nonzero(image == top) for image in images) for top in (highest, below)]
    recurs = ties[0] >= _FEWEST_TIES * ties[1] > 0
    clipped = np.zeros(cube.shape[1:], bool)
    for image in images:
        sample = image.ravel()[:: 1 + image.size // 5000]
        if (sample := sample[sample != 0]).size < 2:
            continue
        sky, noise = np.median(sample), np.sqrt(robust_variance(np.diff(sample)) / 2)
        light = image - sky
        peak = light.max()
        at_ceiling = recurs and image.max() == highest
        if noise and (at_ceiling or (peak > _LEAST_PEAK * noise and _is_flat(light))):
            clipped |= _joined(light > _MARGIN * peak, light > _FLAT * peak)
    return clipped


def _is_flat(light: Array) -> bool:
    top = light > _FLAT * light.max()
    if top.sum() < _LEAST_TOP:
        return False
    blobs = ndimage.label(light > light.max() / 2)[0]
    tops, areas = np.bincount(blobs[top]), np.bincount(blobs.ravel())
    return bool(tops.max() >= max(_LEAST_TOP, _LEAST_SHARE * areas[np.argmax(tops)]))


def _joined(area: Flags, seeds: Flags) -> Flags:
    return np.asarray(ndimage.binary_propagation(seeds, mask=area))
