"""The error of the CMB map under bright point sources, whose spectra the model does not null."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.bright import cover_point_sources
from skysieve.maps.data.stack import Stack
from skysieve.maps.pixels.masks import Filler, fill_depth, grow


def under_point_sources(stack: Stack, cmb: Array, beam: float) -> tuple[Array, Array] | None:
    """The pixels that sources outside the fit cover, in a map of up to `beam` arcmin, and by how
    much cmb[stokes, pixel] there departs from its surroundings."""
    layout, grid = stack.layout, stack.layout.grid
    if layout.region is None:
        return None
    covered = cover_point_sources(grid, stack.values, layout.fwhm, layout.region)
    if covered is None:
        return None
    covered = grow(grid, covered, np.radians(beam - layout.fwhm.min()) / 60)
    pixels, around = np.flatnonzero(covered), np.nan_to_num(cmb)
    # Without its mean, since a filled hole fades to zero.
    around -= (level := around[:, layout.region].mean(1, keepdims=True))
    Filler(grid, covered, fill_depth(grid, 0)).fill(around)
    return pixels, np.abs(cmb[:, pixels] - level - around[:, pixels])
