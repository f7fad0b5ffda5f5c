"""The bands of multipoles: those asked for, and those round them that a mask mixes in."""

from collections.abc import Sequence

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.maps.pixels.geometry import Grid

LOWEST_ELL = 2
MOST_BANDS = 3000


def band_edges(
    grid: Grid, weights: Array | None, lmax: int | None, bins: int | Sequence[int] | None
) -> tuple[Array, slice]:
    """All the edges, and the bands among them that were asked for."""
    area = grid.pixel_area * (grid.size if weights is None else np.count_nonzero(weights))
    side, top = min(np.sqrt(area), grid.shortest_side), grid.resolved_ell
    narrowest = int(np.ceil(3 * 2 * np.pi / side))  # three of the mask's fundamental modes
    listed = bins is not None and np.ndim(bins) > 0 and np.size(bins) > 1
    top = int(lmax or (np.max(bins) - 1 if listed and bins is not None else top))
    if top > grid.highest_ell:
        cause = f"{top} is beyond the maps' highest multipole"
        raise InputError("lmax" if lmax else "bins", cause, f"Give {grid.highest_ell} or less")

    if bins is None:
        widest, edges = max(narrowest, 20, top // 50), [LOWEST_ELL]
        while (width := int(np.clip(edges[-1] // 4, narrowest, widest))) * 1.5 < top - edges[-1]:
            edges.append(edges[-1] + width)
        edges.append(top + 1)
    elif listed:
        edges = [int(edge) for edge in np.ravel(bins)]
        if edges[0] < 0 or np.any(np.diff(edges) <= 0):
            raise InputError("bins", "the edges do not rise from 0 or more", "Put them in order")
        edges = list(np.unique(np.clip(edges, LOWEST_ELL, top + 1)))
    elif (width := int(np.sum(bins))) > 0:
        edges = [*range(LOWEST_ELL, top + 1, width), top + 1]
    else:
        raise InputError("bins", f"{width} is not a width", "Give 1 or more")
    refuse_above("bins", "bands", len(edges) - 1, MOST_BANDS, "Use wider bins or a lower lmax")

    below, above = [], []
    if weights is not None:
        step = max(narrowest, 20)
        below = list(range(edges[0] - step, LOWEST_ELL + step // 2, -step))[::-1]
        below = [LOWEST_ELL, *below] if edges[0] > LOWEST_ELL else []
        limits = np.minimum(edges[-1] + np.array([narrowest, 2 * step]), grid.highest_ell + 1)
        above = list(np.unique(limits))
    before = np.r_[
        0, np.cumsum(grid.modes(min([*edges, *above][-1] - 1, grid.highest_ell)).per_ell)
    ]

    def filled(limits: Sequence[int]) -> bool:
        return bool(np.all(np.diff(before[np.minimum(limits, len(before) - 1)]) > 0))

    if len(edges) < 2 or not filled(edges):
        cause = "a band holds no mode of these maps"
        raise InputError("bins", cause, f"Use bands {narrowest} or more wide, below lmax")
    below = below if filled([*below, edges[0]]) else []
    above = above if filled([edges[-1], *above]) else []
    return np.array([*below, *edges, *above]), slice(len(below), len(below) + len(edges) - 1)
