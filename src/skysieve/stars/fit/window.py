"""In a large field, the PSF is first learnt in the window that has most to say about it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.stars.fit.bands import reference
from skysieve.stars.fit.selection import Response, visible
from skysieve.stars.fit.state import FitState
from skysieve.stars.model.band import Band
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.tables import Grid

_WINDOW_FWHM, _WINDOW_STARS = 30, 300
"""A window this wide, with this many stars, is enough to learn the PSF's form."""
_STARS_A_PEAK = 3
"""In a crowded image, before any star is subtracted."""

type Window = tuple[slice, slice]


def best_window(bands: Sequence[Band], state: FitState) -> Window | None:
    """None if the field is hardly larger."""
    optics, shape = state.optics, state.optics.shape
    free = state.stars[visible(Response(bands[reference(bands)], optics), state.stars)]
    if not len(free):
        return None
    side = _WINDOW_FWHM * optics.fwhm(optics.span[0])
    count = len(free) * (_STARS_A_PEAK if free.found.all() else 1)
    side = max(side, np.sqrt(np.prod(shape) * _WINDOW_STARS / count))
    height, width = np.minimum(np.rint(side / optics.spaxel[::-1]), shape).astype(int).tolist()
    if height * width > 0.4 * np.prod(shape):
        return None
    edges, (x, y) = [np.arange(size + 1) - 0.5 for size in shape], (free.xy / optics.spaxel).T
    worth = np.histogram2d(y, x, edges, weights=free.flux**0.25)[0]
    worth = ndimage.uniform_filter(worth, (height, width), mode="constant")
    y, x = np.unravel_index(np.argmax(worth), shape)
    top = int(np.clip(y - height // 2, 0, shape[0] - height))
    left = int(np.clip(x - width // 2, 0, shape[1] - width))
    window = slice(top, top + height), slice(left, left + width)
    return window if all(band.live[window].mean() > 0.2 for band in bands) else None


def into_window(state: FitState, window: Window, wavelength: float) -> FitState:
    optics, stars = state.optics, state.stars
    shape = tuple(side.stop - side.start for side in window)
    corner = np.array([window[1].start, window[0].start]) * optics.spaxel
    local = replace(stars, xy=stars.xy - corner, catalog_xy=stars.catalog_xy - corner)
    margin, extent = 4 * optics.grid.core, np.multiply(shape[::-1], optics.spaxel)
    local = local[np.all((local.xy > -margin) & (local.xy < extent + margin), axis=1)]
    grid = Grid.suiting(optics.fwhm(wavelength), shape, optics.grid.spaxel)
    regions = None if optics.regions is None else optics.regions[window]
    optics = replace(optics, shape=shape, grid=grid, regions=regions)
    return replace(state, optics=optics, stars=local)


def out_of_window(learnt: FitState, window: Window, whole: FitState) -> FitState:
    """The optics that were `learnt` in the window, for the `whole` field and its stars."""
    optics, field = learnt.optics.without(np.r_[par.FIELD, par.REGIONS.ravel()]), whole.optics
    points = np.array([[0.0, 0], [1, 0], [0, 1]])
    before = par.field_terms(points - [window[1].start, window[0].start], optics.shape)[:, :3]
    to_field = np.linalg.solve(par.field_terms(points, field.shape)[:, :3], before)
    coefficients = optics.coefficients.copy()
    shifts = coefficients[:, par.ASTROMETRY].reshape(-1, 3) @ to_field.T
    coefficients[:, par.ASTROMETRY] = shifts.reshape(len(coefficients), -1)
    grid = replace(optics.grid, reach=max(optics.grid.reach, field.grid.reach))
    optics = replace(
        optics,
        coefficients=coefficients,
        shape=field.shape,
        grid=grid,
        regions=field.regions,
        seams=0,
    )
    return replace(
        whole, optics=optics, bands=tuple(replace(b, level=0, modes=()) for b in learnt.bands)
    )
