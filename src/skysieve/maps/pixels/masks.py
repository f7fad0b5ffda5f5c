"""Work near the edges of masks and holes. Its cost follows the area of the margin, not of the sky.

A mask is [pixel], true where the sky is kept.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Grid

CHUNK = 2**18
SMOOTHING_PASSES = 6  # enough to take the streaks out of a filled hole


def pixel_side(grid: Grid) -> float:
    """In radians."""
    return float(np.sqrt(grid.pixel_area))


def fill_depth(grid: Grid, blur: float) -> int:
    """The pixels over which a filled hole fades, if filters mix pixels over `blur` radians."""
    return max(16, round(3 * blur / pixel_side(grid)))


def sample_of(region: Flags | None, size: int, count: int) -> Array:
    """About `count` evenly spread pixels of a region, or of all `size` if it is None."""
    stride = (size if region is None else np.count_nonzero(region)) // count | 1
    if region is None:
        return np.arange(0, size, stride)
    return np.flatnonzero(region[::stride]) * stride


def apodise(grid: Grid, mask: Flags, width: float) -> Array:
    """[pixel] float32: rises from 0 at the mask's edge to 1 at `width` radians inside it."""
    weights = mask.astype(np.float32)
    for pixels, distance in distances(grid, ~mask, width):
        x = distance / width
        weights[pixels] = x - np.sin(2 * np.pi * x) / (2 * np.pi)
    return weights


def grow(grid: Grid, region: Flags, margin: float) -> Flags:
    """The region, and everything within `margin` radians of it."""
    grown = region.copy()
    for pixels, _ in distances(grid, region, margin):
        grown[pixels] = True
    return grown


class Filler:
    """Continues maps smoothly into a hole, so that its edge does not ring.

    It is linear in the map. The values fade to zero by `depth` pixels from the edge.
    """

    def __init__(self, grid: Grid, hole: Flags, depth: int) -> None:
        self._hole, self._depth = np.flatnonzero(hole), depth
        self._layers = list(islice(_layers(grid, ~hole), depth))

    @property
    def pixels(self) -> Array:
        """The hole and the pixels round it: all that `fill` reads or writes."""
        rim = [around.ravel() for _, around, _ in self._layers[:1]]
        return _distinct(np.concatenate([self._hole, *rim]))

    def fill(self, values: Array) -> None:
        """Overwrite the hole in values[..., pixel]."""
        values[..., self._hole] = 0
        for pixels, around, known in self._layers:
            values[..., pixels] = values[..., around].sum(-1) / known.sum(-1)
        for _ in range(SMOOTHING_PASSES):
            for pixels, around, _ in self._layers[:-1]:
                values[..., pixels] = values[..., around].mean(-1)
        for step, (pixels, _, _) in enumerate(self._layers):
            beyond_half = max(2 * (step + 1) / (self._depth + 1) - 1, 0)
            values[..., pixels] *= np.cos(beyond_half * np.pi / 2) ** 2


def _layers(grid: Grid, region: Flags) -> Iterator[tuple[Array, Array, Flags]]:
    """Step outward from a region. Yields pixels, their neighbours, and which are behind."""
    reached = region.copy()
    pixels = _border(grid, region)
    while len(pixels):
        around = grid.neighbours(pixels)
        yield pixels, around, reached[around]
        reached[pixels] = True
        pixels = _distinct(around[~reached[around]])


def _border(grid: Grid, region: Flags) -> Array:
    """The pixels just outside a region, sought from whichever side is smaller."""
    from_inside = 2 * np.count_nonzero(region) < len(region)
    side = np.flatnonzero(region if from_inside else ~region)
    found = [side[:0]]
    for start in range(0, len(side), CHUNK):
        pixels = side[start : start + CHUNK]
        around = grid.neighbours(pixels)
        found.append(around[~region[around]] if from_inside else pixels[region[around].any(1)])
    return _distinct(np.concatenate(found))


def _distinct(pixels: Array) -> Array:
    """As np.unique, whose hashing is several times slower on these."""
    pixels = np.sort(pixels)
    return np.asarray(pixels[np.diff(pixels, prepend=-1) > 0])


def distances(grid: Grid, region: Flags, limit: float) -> Iterator[tuple[Array, Array]]:
    """Pixels outside a region but within `limit` of it, with their distances.

    Each pixel takes the nearest of the region's pixels that its neighbours have found.
    """
    if limit <= 0:
        return
    nearest = np.zeros(grid.size, np.int32)
    for pixels, around, known in _layers(grid, region):
        candidates = np.where(region[around], around, nearest[around])
        distance = np.full(around.shape, np.inf)
        here = np.repeat(grid.positions(pixels), known.sum(1), axis=0)
        distance[known] = grid.separation(here, grid.positions(candidates[known]))
        best = (np.arange(len(pixels)), distance.argmin(1))
        nearest[pixels], distance = candidates[best], distance[best]
        if not (near := distance < limit).any():
            return
        yield pixels[near], distance[near]
