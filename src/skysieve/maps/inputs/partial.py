"""Small partial HEALPix maps, read without making the whole sphere."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.inputs.source import Chunk, Source
from skysieve.maps.pixels.cap import Cap
from skysieve.maps.pixels.frames import frames_agree
from skysieve.maps.pixels.scattered import WIDEST_PLANE, fits_a_plane

LEAST_NSIDE = 2048  # a coarser sphere costs little


def small_footprint(sources: Sequence[Source]) -> Cap | None:
    """The pixels that any of them lists, if all are parts of one fine sphere that fit a plane."""
    grids = [source.grid for source in sources if source.partial]
    grid = max(grids, key=lambda each: each.frame is not None, default=None)
    if len(grids) < len(sources) or grid is None or grid.has_border or grid.nside < LEAST_NSIDE:
        return None
    if not all(map(grid.matches, grids)):
        return None
    most, pixels = grid.size * np.sin(WIDEST_PLANE / 2) ** 2, np.zeros(0, np.int64)
    for source in sources:
        if source.header["NAXIS2"] > most:
            return None
        pixels = np.union1d(pixels, listed_pixels(source))
    small = len(pixels) and fits_a_plane(grid.positions(pixels))
    return Cap(grid.nside, grid.frame, pixels) if small else None


def listed_pixels(source: Source) -> Array:
    """RING numbers, in the order of the rows."""
    parts = [_ring_numbers(source, where) for where, _ in source.chunks([0])]
    return np.concatenate([np.zeros(0, np.int64), *parts])


def within(source: Source, cap: Cap) -> Source:
    """The source on the cap, if it is on the cap's sphere."""
    grid = source.grid
    if (
        grid.has_border
        or grid.listed is not None
        or grid.nside != cap.nside
        or not frames_agree(grid.frame, cap.frame)
    ):
        return source

    def chunks(layers: Sequence[int]) -> Iterator[Chunk]:
        for where, found in source.chunks(layers):
            places = cap.places(_ring_numbers(source, where))
            yield places[places >= 0], [values[places >= 0] for values in found]

    return replace(source, grid=cap, chunks=chunks, partial=True, array=None)


def _ring_numbers(source: Source, where: slice | Array) -> Array:
    assert not source.grid.has_border
    numbers = np.arange(where.start, where.stop) if isinstance(where, slice) else where
    if not source.nested:
        return numbers
    return np.asarray(ducc0.healpix.Healpix_Base(source.grid.nside, "NEST").nest2ring(numbers))
