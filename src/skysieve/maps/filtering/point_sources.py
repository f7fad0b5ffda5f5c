"""The error of the maps under bright point sources, whose spectra the model does not null."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.bright import cover_point_sources
from skysieve.maps.data.stack import Stack, union
from skysieve.maps.pixels.masks import Filler, fill_depth, grow


def under_point_sources(stack: Stack, maps: Array, beam: float) -> tuple[Array, Array] | None:
    """The pixels that sources outside the fit cover, in maps of up to `beam` arcmin, and by how
    much maps[component, stokes, pixel] there depart from their surroundings."""
    layout, grid, region = stack.layout, stack.layout.grid, stack.layout.region
    if region is None:
        return None
    masked = cover_point_sources(grid, stack.values, layout.fwhm, region)
    if (covered := union([masked, layout.point_sources])) is None:
        return None
    covered = grow(grid, covered, np.radians(beam - layout.fwhm.min()) / 60)
    pixels, filler = np.flatnonzero(covered), Filler(grid, covered, fill_depth(grid, 0))

    def departure(values: Array) -> Array:
        around = np.nan_to_num(values)
        # Without its mean, since a filled hole fades to zero.
        around -= (level := around.mean(1, keepdims=True, where=region, dtype=float))
        filler.fill(around)
        return np.asarray(np.abs(values[:, pixels] - level - around[:, pixels]))

    return pixels, np.array([departure(own) for own in maps], np.float32)
