"""Covariances of maps at a set of lags (eq. 13), on a patch or on the sphere, with a mask.

Maps are [stokes, channel, pixel], for I or for Q and U; the covariances of Q and U are averaged.
A pixel is used if it is in the mask and finite in every channel. Each sum is divided by its own
number of pairs, where eq. 13 has the number of pixels, so that masks and edges bias nothing.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError, refuse_above
from skysieve.maps.lagged.patch import PatchLags
from skysieve.maps.lagged.sphere import SphereLags
from skysieve.maps.pixels.geometry import Flat, Grid
from skysieve.maps.pixels.offsets import LowOrders

PAPER_STEPS = np.arange(5)
PAPER_STEP_PIXELS = 5
"""The paper's 25 lags are 0, 5, ... 20 pixels in each direction."""
MOST_LAGS = 2500
LEAST_OVERLAP = 0.01
"""A lag is refused if it pairs fewer than this share of the usable pixels."""

type Lags = PatchLags | SphereLags


def lagged_covariances(
    grid: Grid,
    maps: Array,
    lags: Sequence[float] | Array | None = None,
    mask: Flags | None = None,
) -> Lags:
    """Eq. 13 for maps[channel, pixel] or maps[stokes, channel, pixel].

    On a patch `lags` are pixels: pairs (dy, dx), or single numbers that stand for all their pairs.
    On the sphere they are degrees. Zero lag is always the first. The result has `lags`, `pairs`
    and `covariances` [lag, channel, channel].
    """
    channels = maps[:, None] if maps.ndim == 2 else maps.swapaxes(0, 1)
    return measure_lags(grid, list(np.asarray(channels)), lags, mask)


def measure_lags(
    grid: Grid, maps: Sequence[Array], lags: Sequence[float] | Array | None, mask: Flags | None
) -> Lags:
    """As `lagged_covariances`, for maps[channel][stokes, pixel], which saves a copy of them all."""
    inside = np.ones(grid.size, bool) if mask is None else np.ravel(mask) > 0
    for plane in chain(*maps):
        inside &= np.isfinite(plane)
    if not inside.any():
        raise InputError("mask", "no pixel in it has data in every channel", "Mask less of the sky")
    measured: Lags
    if grid.has_border:
        measured = PatchLags(grid, maps, inside, _shifts(grid, lags, inside))
    else:
        centred = np.stack(maps, axis=1, dtype=np.result_type(*maps, np.float32))
        np.copyto(centred, 0, where=~inside)
        if len(centred) == 1:
            LowOrders(grid, inside).remove(centred)
            centred *= inside
        measured = SphereLags(grid, centred, inside, _angles(grid, lags))
    if np.any(measured.pairs < LEAST_OVERLAP * measured.pairs[0]):
        cause = "at some of them, almost no two usable pixels are that far apart"
        raise InputError("lags", cause, "Give shorter lags, or mask less of the sky")
    return measured


def _angles(grid: Grid, lags: Sequence[float] | Array | None) -> Array:
    if lags is not None and np.ndim(lags) > 1:
        raise InputError("lags", "on the sphere they are not pairs", "Give separations in degrees")
    pixel = np.degrees(np.sqrt(grid.pixel_area))
    angles = PAPER_STEPS * PAPER_STEP_PIXELS * min(pixel, 2) if lags is None else np.ravel(lags)
    if not np.all((angles >= 0) & (angles <= 180)):
        raise InputError("lags", "on the sphere they must be 0 to 180 degrees", "Change them")
    refuse_above("lags", "lags", len(angles), MOST_LAGS, "Use fewer")
    return np.unique(np.r_[0.0, angles])


def _shifts(grid: Flat, lags: Sequence[float] | Array | None, inside: Flags) -> Array:
    # The grid may be padded, or mostly masked: what counts is the extent of the usable pixels.
    side = min(np.count_nonzero(inside.reshape(grid.shape).any(axis)) for axis in (0, 1))
    step = int(np.clip(side // 12, 1, PAPER_STEP_PIXELS))
    given = PAPER_STEPS * step if lags is None else np.asarray(lags, float)
    count = given.size**2 if given.ndim < 2 else len(given)
    refuse_above("lags", "lags", count, MOST_LAGS, "Use fewer")
    if given.ndim < 2:
        steps = np.unique(np.r_[0, given])
        given = np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1).reshape(-1, 2)
    if given.shape[1:] != (2,) or np.any((given != np.rint(given)) | (abs(given) >= grid.shape)):
        cause = "on a patch they must be whole numbers of pixels, smaller than the image"
        raise InputError("lags", cause, "Give numbers such as 0 5 10, or pairs (dy, dx)")
    # A shift and its opposite give the same matrix, transposed.
    unique: dict[tuple[int, int], None] = {(0, 0): None}
    for dy, dx in given.astype(int).tolist():
        if (-dy, -dx) not in unique:
            unique[dy, dx] = None
    return np.array(list(unique))
