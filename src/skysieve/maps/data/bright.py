"""What no diffuse model describes: bright point sources."""

from collections.abc import Iterable

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.linear import over_blocks
from skysieve.maps.pixels.masks import grow, pixel_side

RUN = 256  # consecutive samples that share one estimate of the local roughness
CANDIDATE_LEVEL = 9.0  # mean absolute deviations: 7 sigma, so noise alone gives no candidates
SOURCE_LEVEL = 12.0  # times the scatter round it; peaks of log-normal dust reach about half
MOST_CANDIDATES = 50_000

_ANGLES = np.arange(32) * np.pi / 16
_RINGS = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)] * np.tile([[1], [1.6]], (16, 1))


def find_point_sources(grid: Grid, values: Array, fwhm: float) -> tuple[Array, Array]:
    """Peak pixels of compact sources in values[stokes, pixel], and the radii that cover them.

    `fwhm` and the radii are in radians. One cheap pass along the rows finds candidates; each must
    then stand far above two rings round it.
    """
    width = max(fwhm, pixel_side(grid))
    step = max(round(width / pixel_side(grid) / 2), 1)
    found = [_candidates(plane[::step], 1 + (fwhm > pixel_side(grid))) * step for plane in values]
    pixels = np.unique(np.concatenate(found))
    if not len(pixels):
        return pixels, np.zeros(0)
    rings = values[:, grid.around(pixels, max(1.5 * fwhm, 2 * pixel_side(grid)) * _RINGS)]
    peak = values[:, pixels, None]
    rings = np.where(np.isfinite(rings), rings, peak)
    level = _median(rings)[..., None]
    scatter = 1.48 * _median(np.abs(rings - level))
    height = np.abs(peak - level)[..., 0]
    contrast = np.max(height / np.maximum(scatter, 1e-6 * height + 1e-30), axis=0)
    real = contrast > SOURCE_LEVEL
    # Out to where a Gaussian beam has fallen to a third of the scatter.
    return pixels[real], width * np.maximum(np.sqrt(np.log2(3 * contrast[real])) / 2, 1.5)


def cover_point_sources(
    grid: Grid, maps: Iterable[Array], fwhm: Array, excluded: Flags | None
) -> Flags | None:
    """[pixel]: true round the sources in maps of fwhm[map] arcmin, unless they are `excluded`."""
    found = [
        find_point_sources(grid, values, np.radians(width / 60))
        for values, width in zip(maps, fwhm, strict=True)
    ]
    pixels, radii = map(np.concatenate, zip(*found, strict=True))
    if excluded is not None:
        pixels, radii = pixels[~excluded[pixels]], radii[~excluded[pixels]]
    if not len(pixels):
        return None
    covered = np.zeros(grid.size, bool)
    sizes = np.ceil(2 * np.log2(radii / pixel_side(grid)))
    for size in np.unique(sizes):
        centres = np.zeros(grid.size, bool)
        centres[pixels[sizes == size]] = True
        covered |= grow(grid, centres, radii[sizes == size].max())
    return covered


def _candidates(samples: Array, gap: int) -> Array:
    """Samples whose second difference is far beyond that of their run."""
    size, level = len(samples), np.full(RUN, CANDIDATE_LEVEL / RUN, samples.dtype)

    def search(block: slice) -> tuple[Array, Array]:
        part = samples[block.start : block.stop + 2 * gap]
        slope, count = part[gap:] - part[:-gap], len(part) - 2 * gap
        bump = np.empty(count + -count % RUN, samples.dtype)
        own = np.subtract(slope[gap:], slope[:-gap], out=bump[:count])
        np.abs(own, out=own)
        if count < len(bump):
            bump[count:] = np.resize(own[-RUN:], len(bump) - count)  # to fill the last run
        runs = bump.reshape(-1, RUN)
        if np.isnan(limit := runs @ level).any():
            limit = np.fmax(runs, 0, out=runs) @ level
        places = np.flatnonzero((runs > limit[:, None]).ravel()[:count])
        return places + block.start + gap, bump[places]

    if size < RUN:
        return np.zeros(0, int)
    places, bumps = map(np.concatenate, zip(*over_blocks(search, size - 2 * gap), strict=True))
    return np.asarray(places[np.argsort(-bumps)[:MOST_CANDIDATES]])


def _median(rings: Array) -> Array:
    """Over the last axis. On so few values np.median is several times slower."""
    return np.asarray(np.sort(rings)[..., rings.shape[-1] // 2])
