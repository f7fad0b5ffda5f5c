"""Weights that do not depend on a voxel's own noise, and that leave out cosmic rays."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.jit import kernel
from skysieve.stars.psf.models import moffat

_THRESHOLD = 5.0
"""In standard deviations."""
_LARGEST_NOISE = 4.0
"""Beyond this many standard deviations a residual is real light, and its variance is real too."""
_BEST_PRECISION = 1e-4
"""No voxel is trusted to a smaller fraction of itself, which float32 could not deliver."""


def unbiased_weights(
    data: Array, residual: Array, variance: Array, gain: Array, out: Array
) -> None:
    """Put in `out` [y, x, lane] the inverse of the variance at the model's counts.

    A pipeline estimates the variance from the noisy counts, so low voxels get more weight and
    fluxes come out low. Taking away `gain` [lane] times the residual removes that dependence.
    """
    _weigh(data, residual, variance, gain, out)


def sharpness(fwhm: float) -> float:
    """Half of what the pixels around a star's peak hold, relative to the peak."""
    width = np.hypot(fwhm, 0.68)  # with the FWHM of a pixel
    ring, peak = moffat(np.array([1.5, 0]), width, 2.5)
    return float(0.5 * ring / peak)


def reject_spikes(
    data: Array,
    residual: Array,
    weights: Array,
    sharp: float,
    tolerance: float,
    positive_only: bool = False,
) -> Array:
    """Zero the weights of outliers in [y, x, lane], and return their flat indices.

    An outlier must stand out from its eight neighbours more than any star can (see `sharpness`), so
    an emission line is safe however strong. It must also exceed the error of the model, `tolerance`
    times the model, so a bright core is safe however well it is measured.
    """
    found = _spikes(data, residual, weights, sharp, tolerance, positive_only)
    weights.reshape(-1)[found] = 0
    return found


@kernel
def _weigh(data: Array, residual: Array, variance: Array, gain: Array, out: Array) -> None:
    height, width, lanes = data.shape
    gains = np.empty(width * lanes, np.float32)
    for at in range(len(gains)):
        gains[at] = gain[at % lanes]
    for y in range(height):
        counts, misses, stated = data[y].ravel(), residual[y].ravel(), variance[y].ravel()
        weights = out[y].ravel()
        for at in range(len(gains)):
            most = np.float32(_LARGEST_NOISE) * np.sqrt(stated[at])
            own = gains[at] * min(max(misses[at], -most), most)
            true = max(stated[at] - own, np.float32(0.25) * stated[at])
            floor = np.float32(_BEST_PRECISION) * counts[at]
            weights[at] = (
                np.float32(1) / (true + floor * floor) if stated[at] > 0 else np.float32(0)
            )


@kernel
def _spikes(
    data: Array,
    residual: Array,
    weights: Array,
    sharp: float,
    tolerance: float,
    positive_only: bool,
) -> Array:
    height, width, lanes = data.shape
    found, around = [], np.empty(9)
    misses, trust = residual.ravel(), weights.ravel()
    limit, run = np.float32(_THRESHOLD**2), 128
    for start in range(0, len(misses), run):
        suspects, some, theirs = 0, misses[start : start + run], trust[start : start + run]
        for at in range(len(some)):
            suspects += some[at] * some[at] * theirs[at] > limit
        for at in range(start, start + len(some) if suspects else 0):
            if misses[at] ** 2 * trust[at] <= limit or (positive_only and misses[at] < 0):
                continue
            y, x, lane = at // (width * lanes), at // lanes % width, at % lanes
            sign, count = np.sign(misses[at]), 0
            for row in range(max(y - 1, 0), min(y + 2, height)):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    if weights[row, column, lane] > 0 and (row != y or column != x):
                        place, value = count, sign * residual[row, column, lane]
                        while place and around[place - 1] > value:
                            around[place] = around[place - 1]
                            place -= 1
                        around[place] = value
                        count += 1
            median = (around[(count - 1) // 2] + around[count // 2]) / 2 if count else 0.0
            if 1 < count < 6:  # at an edge, a star beyond it lights only the neighbours along it
                median = around[count - 2]
            size, noise = abs(misses[at]), 1 / np.sqrt(trust[at])
            doubt = np.sqrt(noise**2 + (tolerance * (data[y, x, lane] - misses[at])) ** 2)
            if (
                min(size, size - median) > _THRESHOLD * doubt
                and median + 0.7 * noise < sharp * size
            ):
                found.append(at)
    spikes = np.empty(len(found), np.int64)
    for index in range(len(found)):
        spikes[index] = found[index]
    return spikes
