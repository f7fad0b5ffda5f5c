"""A coarser sphere, for work on maps whose pixels are much finer than their band limit."""

from functools import lru_cache

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.geometry import Grid, Sphere
from skysieve.maps.pixels.linear import over_blocks

SMALLEST_NSIDE = 64


def coarser(grid: Grid, nside: float) -> Grid:
    """The coarsest sphere of at least this nside whose pixels are unions of the grid's."""
    wanted = 2 ** int(np.ceil(np.log2(max(nside, SMALLEST_NSIDE))))
    coarse = grid.at_most(wanted)
    return coarse if _nests(grid) else grid


def _nests(grid: Grid) -> bool:
    return (grid.size // 12).bit_count() == 1


def average(values: Array, fine: Grid, coarse: Grid) -> Array:
    """[..., pixel] float32: the mean of values[..., pixel] over each pixel of `coarse`."""
    if not isinstance(fine, Sphere) or fine == coarse:
        return values
    order, group = _nested_order(fine.nside), fine.size // coarse.size
    nested = np.empty((*values.shape[:-1], coarse.size), np.float32)

    def work(block: slice) -> None:
        members = np.take(values, order[block.start * group : block.stop * group], axis=-1)
        nested[..., block] = members.reshape(*values.shape[:-1], -1, group).mean(-1)

    over_blocks(work, coarse.size)
    assert isinstance(coarse, Sphere)
    return np.asarray(nested[..., coarse.base.ring2nest(np.arange(coarse.size))], order="C")


@lru_cache(maxsize=1)
def _nested_order(nside: int) -> Array:
    """[pixel]: the place in RING order of each NESTED pixel."""
    base, order = ducc0.healpix.Healpix_Base(nside, "RING"), np.empty(12 * nside**2, np.int32)

    def work(block: slice) -> None:
        order[block] = base.nest2ring(np.arange(block.start, block.stop))

    over_blocks(work, len(order))
    return order
