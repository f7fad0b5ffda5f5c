"""Calibrating the errors against the residuals, for variances that are misscaled or correlated."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.stars.solver.lanes import (
    LANES,
    add_up,
    blank,
    load,
    multiply,
    multiply_add,
    spread,
    store,
)

_HALF_PLANE = [(y, x) for y in range(3) for x in range(-2, 3) if (y, x) >= (0, 0)]
LAGS = np.array(sorted(_HALF_PLANE, key=lambda lag: np.hypot(*lag)))
"""[lag, 2]: offsets (y, x) between pixels, the nearest first, without their mirror images."""

_ADJACENT = 5
"""The lags within a box of 3 by 3 pixels."""
_CLIP = 5.0
_POOLED_VOXELS = 1_000_000
"""So many give the correlations to a percent or so."""
_SAMPLED_PIXELS, _POOLED_PLANES = 4000, 25
_FAR = 4
"""Planes, over which resampling leaves no correlation."""


@dataclass(frozen=True)
class Moments:
    """Sums over each plane's whitened residual."""

    products: Array
    """[plane, lag]."""
    fitted: Array
    """[plane, lag]: what the fit would take out of `products` if the noise were white."""
    count: Array
    """[plane]: voxels."""


def tally_residuals(
    data: Array, residual: Array, weights: Array, scratch: Array
) -> tuple[Array, Array, Array]:
    """Sums [lane, lag] of whitened products, the live voxels [lane], and sums [4, y, x] over the
    live lanes of the data, the residual, ones and chi-square."""
    products, counts = blank(len(residual), len(LAGS)), np.zeros(LANES, np.int64)
    sums = np.empty((4, *data.shape[:2]), np.float32)
    _whiten(data, residual, weights, scratch, counts, sums)
    _correlate(scratch, LAGS, products)
    return products.sum(axis=0, dtype=float).T, counts, sums


def calibrate(moments: Moments) -> tuple[Array, Array]:
    """For each plane, a voxel's true variance over the assumed one, and a flux's over that.

    Let c be the noise's autocovariance, and a that of the fitted modes, 1 at lag 0. A flux's
    variance is q = sum(a c) times the white one. The fit took q `fitted` out of the residual, so
    `count` c = `products` + q `fitted`, and these two equations give q and c.
    """
    live = moments.count > 0
    scale, factor = np.full((2, len(live)), np.nan)
    if not live.any():
        return scale, factor
    count = moments.count[live]
    products, fitted = moments.products[live], moments.fitted[live]
    power = np.maximum(products[:, 0], 1e-12 * count)
    width = min(2 * len(count), 1 + int(_POOLED_VOXELS / count.mean()))

    def pool(values: Array) -> Array:
        return np.asarray(ndimage.uniform_filter1d(values, width, axis=0, mode="reflect"))

    shape, taken = pool(products / power[:, None]), pool(fitted / count[:, None])
    modes = taken / np.maximum(taken[:, :1], 1e-12) * np.r_[1, np.full(len(LAGS) - 1, 2)]
    # Where stars use up most of the large scales, the longer lags would only amplify noise.
    if np.median(np.sum(modes * taken, axis=1)) > 0.5:
        modes[:, _ADJACENT:] = 0
    flux_variance = np.sum(modes * shape, axis=1) / np.maximum(1 - np.sum(modes * taken, 1), 0.15)
    voxel_variance = 1 + flux_variance * taken[:, 0]
    scale[live] = _steady(power / count, count) * voxel_variance
    # Resampling never makes the noise anticorrelated, so far below 1 is this estimate's error.
    factor[live] = np.maximum(flux_variance / voxel_variance, 0.9)
    return scale, factor


def neighbour_products(whitened: Array) -> Array:
    """[lane, 3]: a sample of each plane's products with itself, the next and one that is far off.

    They are zero where a chunk lacks those planes.
    """
    rows = whitened[:: 1 + whitened[..., 0].size // _SAMPLED_PIXELS].reshape(-1, LANES)
    products, lanes = rows.T @ rows, np.arange(LANES)
    far = np.where(lanes + _FAR < LANES, lanes + _FAR, lanes - _FAR)
    far = np.where((products[lanes, far] == 0) & (lanes >= _FAR), lanes - _FAR, far)
    taken = np.c_[products.diagonal(), np.r_[products.diagonal(1), 0], products[lanes, far]]
    return np.asarray(taken * taken.all(axis=1, keepdims=True))


def plane_correlation(products: Array) -> Array:
    """[plane], from `neighbour_products`. What the model misses in all planes alike is no noise."""
    own, following, far = ndimage.uniform_filter1d(products, _POOLED_PLANES, axis=0).T
    return np.asarray(
        np.divide(following - far, own - far, np.zeros(len(own)), where=own > far + 1)
    )


def _steady(level: Array, count: Array) -> Array:
    """A running median, but for planes that stand out from it by more than their sampling error."""
    smooth = ndimage.median_filter(level, min(25, len(level)), mode="reflect")
    surprise = (level / smooth - 1) ** 2 * count / 2
    return np.asarray(smooth + (level - smooth) * (1 - 4 / np.maximum(surprise, 4)))


@kernel
def _whiten(
    data: Array, residual: Array, weights: Array, out: Array, counts: Array, sums: Array
) -> None:
    height, width, lanes = residual.shape
    live, most = np.zeros(width * lanes, np.int32), np.float32(_CLIP)
    used = np.empty(width * lanes, np.float32)
    for y in range(height):
        misses, trust, whitened = residual[y].ravel(), weights[y].ravel(), out[y].ravel()
        for at in range(len(live)):
            whitened[at] = min(max(misses[at] * np.sqrt(trust[at]), -most), most)
            live[at] += trust[at] > 0
            used[at] = trust[at] > 0
        for x in range(width):
            marks, misfit = load(used, x), load(whitened, x)
            sums[0, y, x] = add_up(multiply(marks, load(data, y * width + x)))
            sums[1, y, x] = add_up(multiply(marks, load(misses, x)))
            sums[2, y, x], sums[3, y, x] = add_up(marks), add_up(multiply(misfit, misfit))
    for at in range(len(live)):
        counts[at % lanes] += live[at]


@kernel
def _correlate(image: Array, lags: Array, sums: Array) -> None:
    height, width, _ = image.shape
    for y in range(height):
        for lag in range(len(lags)):
            down, across = lags[lag, 0], lags[lag, 1]
            total, start = spread(0), y * width
            if y + down < height:
                for pixel in range(start + max(0, -across), start + width - max(0, across)):
                    other = load(image, pixel + down * width + across)
                    total = multiply_add(load(image, pixel), other, total)
            store(sums, y * len(lags) + lag, total)
