"""The mean of a star's exposures. Arrays are [exposure, star, plane], NaN where unmeasured."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial
from scipy import ndimage, special

from skysieve.core.arrays import Array, Flags

REJECTION_SIGMAS = 5.0
MOTION_SIGMAS = 5.0
MOTION_FLOOR = 5.0
"""km/s. Exposures differ by a few through their calibration alone."""

TELLURIC_BANDS = (
    (6270, 6320),
    (6860, 6960),
    (7160, 7340),
    (7580, 7700),
    (8120, 8350),
    (8940, 9900),
)
"""Angstrom. These lines move with the Earth, so they say nothing of a star's own motion."""

_BANDS = 12
_LINE_WIDTHS = (1.0, 3.0, 9.0)
"""In planes. A shift shows at the widths that are about as large as it, or larger."""
_MODEL_ERROR = 0.02
"""The share of a flux by which exposures may differ in one plane without either being wrong."""


@dataclass(frozen=True)
class Merged:
    flux: Array
    variance: Array
    rejected: Flags
    """[exposure, star, plane]."""
    motion: Array
    """[star]: the most significant shift of one exposure's lines against the others', in sigma."""


def band_means(flux: Array, variance: Array) -> tuple[Array, Array]:
    """The median flux of each of a dozen bands, and its variance, [..., band]."""
    bands = np.array_split(np.arange(flux.shape[-1]), min(_BANDS, max(1, flux.shape[-1] // 8)))
    level, spread = np.full((2, *flux.shape[:-1], len(bands)), np.nan)
    for n, band in enumerate(bands):
        part = slice(band[0], band[-1] + 1)
        count = np.isfinite(flux[..., part]).sum(axis=-1)
        level[..., n] = np.where(count > 0.8 * len(band), median(flux[..., part], -1), np.nan)
        spread[..., n] = np.pi / 2 * median(variance[..., part], -1) / np.maximum(count, 1)
    return level, spread


def median(values: Array, axis: int) -> Array:
    """The median of what is not NaN; NaN where nothing is. Quicker than NumPy's, and quiet."""
    ordered = np.sort(values, axis=axis)
    count = np.sum(~np.isnan(values), axis=axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, at, axis) for at in ((count - 1) // 2, count // 2))
    return np.asarray((low + high).squeeze(axis) / 2)


def transparency(level: Array, spread: Array, scale_error: Array) -> tuple[Array, Array]:
    """Each exposure's smooth throughput [exposure, plane] from `band_means`, 1 for the clearest,
    and the relative error [plane] of that scale, from each exposure's own [exposure, plane].

    Exposures are tied in turn to those before them, the best connected first, so that the fields
    of a mosaic need only overlap their neighbours. One that overlaps none is taken as clear.
    """
    (count, _, bands), planes = level.shape, scale_error.shape[1]
    at, everywhere = (np.arange(bands) + 0.5) / bands, (np.arange(planes) + 0.5) / planes
    logs = np.log(np.where(level > 5 * np.sqrt(spread), level, np.nan))
    weights = 1 / (spread / np.where(level > 0, level, np.nan) ** 2 + _MODEL_ERROR**2)
    curves, left = np.zeros((count, planes)), set(range(count))
    error = np.zeros(planes)
    while left:
        tied, reference = [min(left)], logs[min(left)]
        left -= set(tied)
        while links := {n: k for n in left if (k := np.isfinite(logs[n] - reference).sum())}:
            n = max(sorted(links), key=links.__getitem__)
            curve = _throughput(at, logs[n] - reference, weights[n])
            reference = np.where(np.isnan(reference), logs[n] - curve(at), reference)
            curves[n] = curve(everywhere)
            tied.append(n)
            left.remove(n)
        best, luck = _clearest(curves[tied].mean(axis=1), median(scale_error[tied], 1))
        curves[tied] -= curves[tied[best]]
        error = np.maximum(error, luck * scale_error[tied[best]])
    return np.exp(curves), error


def _clearest(logs: Array, errors: Array) -> tuple[int, float]:
    """The exposure that is most surely clear, and a factor on its error for having been picked:
    the rms of the largest of as many Gaussian draws as there are exposures that might have been."""
    errors = np.nan_to_num(errors)
    best = int(np.argmax(logs - 2 * errors))
    rivals = np.sum(logs + 2 * errors >= logs[best] - 2 * errors[best])
    at = np.linspace(-6, 6, 241)
    density = np.exp(-(at**2) / 2) * special.ndtr(at) ** (rivals - 1)
    return best, float(np.sqrt(np.average(at**2, weights=density)))


def _throughput(at: Array, ratios: Array, weights: Array) -> Polynomial:
    """A parabola through each band's weighted median of `ratios` [star, band]."""
    known = np.isfinite(ratios)
    bands = np.flatnonzero(known.any(axis=0))
    weights = np.where(known, weights, 0)[:, bands]
    values = np.where(known, ratios, 0)[:, bands]
    middle = np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
    degree = min(2, (len(bands) - 1) // 3)
    return Polynomial.fit(at[bands], middle, degree, [0, 1], w=np.sqrt(weights.sum(axis=0)))


def merge_exposures(flux: Array, variance: Array, wavelength: Array, speed: float) -> Merged:
    """Combine exposures that are already on one scale. A plane is `speed` km/s wide."""
    factor = _own_factors(flux, variance)
    flux, variance = flux / factor, variance / factor**2
    weight = np.nan_to_num(1 / variance)
    mean, _ = _mean(flux, weight)
    motion = _motion(flux, weight, mean, wavelength, MOTION_FLOOR / speed)
    rejected = _outliers(flux, variance) & (motion < MOTION_SIGMAS)[:, None]
    return Merged(*_mean(flux, np.where(rejected, 0, weight)), rejected, motion)


def _mean(values: Array, weight: Array) -> tuple[Array, Array]:
    total = weight.sum(axis=0)
    variance = 1 / np.where(total > 0, total, np.nan)
    return np.sum(np.where(weight > 0, values, 0) * weight, axis=0) * variance, variance


def _own_factors(flux: Array, variance: Array) -> Array:
    """How much brighter a star is in each exposure than in their mean, smooth in wavelength.

    Without this a variable star would be clipped, and a bright one would show a step wherever an
    exposure drops out. Factors that the noise could explain are drawn towards 1.
    """
    level, spread = band_means(flux, variance)
    mean, _ = _mean(level, np.nan_to_num(1 / spread))
    excess = (level - mean) * mean / (mean**2 + spread / _MODEL_ERROR**2)
    # A band that an exposure lacks takes the excess of its other bands.
    excess = np.nan_to_num(np.where(np.isnan(excess), median(excess, -1)[..., None], excess))
    bands, planes = level.shape[-1], flux.shape[-1]
    at = (np.arange(planes) + 0.5) * bands / planes - 0.5
    shares = np.array([np.interp(at, np.arange(bands), row) for row in np.eye(bands)], np.float32)
    return np.asarray(1 + np.clip(excess, -0.8, 4).astype(np.float32) @ shares)


def _motion(flux: Array, weight: Array, mean: Array, wavelength: Array, floor: float) -> Array:
    """A shift makes an exposure differ from the mean by a multiple of the mean's slope. The two
    have independent noise, so that multiple's significance is a unit Gaussian if none moves."""
    total = weight.sum(axis=0)
    others = np.sqrt(np.maximum(1 - weight / np.where(total > 0, total, 1), 0))
    usable = (weight > 0) & (others > 0.1)
    for blue, red in TELLURIC_BANDS:
        usable[..., (wavelength > blue) & (wavelength < red)] = False
    root = np.where(usable, np.sqrt(weight), 0)
    pull = np.nan_to_num((flux - mean) * root / np.maximum(others, 0.1))
    # Bounded, so that a cosmic ray on the side of a line cannot pass for a shift.
    bounded = np.clip(pull, -3, 3)
    best = np.zeros(len(mean))
    for width in _LINE_WIDTHS:
        slope = np.nan_to_num(ndimage.gaussian_filter1d(mean, width, order=1, truncate=3))
        slope -= ndimage.uniform_filter1d(slope, int(20 * width))
        signal = slope * root * others
        norm = np.sqrt(np.sum(signal**2, axis=-1)) + np.finfo(np.float32).tiny
        sigmas = np.abs(np.sum(bounded * signal, axis=-1)) / norm
        planes = np.abs(np.sum(pull * signal, axis=-1) / norm) / norm.clip(1e-6)
        best = np.maximum(best, np.max(np.where(planes > floor, sigmas, 0), axis=0))
    return best


def _outliers(flux: Array, variance: Array) -> Flags:
    """Values far from the median of the exposures. Between two middle ones, the spectrum's
    neighbouring planes decide, so that a pair of exposures is enough."""
    middle = median(flux, 0)
    padded = np.pad(middle, ((0, 0), (3, 3)), constant_values=np.nan)
    around = median(np.array([padded[:, n : n + middle.shape[1]] for n in (0, 1, 5, 6)]), 0)
    even = np.isfinite(flux).sum(axis=0) % 2 == 0
    voters = np.concatenate([flux, np.where(even, around, np.nan)[None]])
    middle = median(voters, 0)
    distance = np.abs(flux - middle)
    closest = np.argmin(np.nan_to_num(distance, nan=np.inf), axis=0)[None]
    spread = variance + np.take_along_axis(variance, closest, 0) + (_MODEL_ERROR * middle) ** 2
    rejected = distance > REJECTION_SIGMAS * np.sqrt(spread)
    np.put_along_axis(rejected, closest, False, 0)
    return np.asarray(rejected)
