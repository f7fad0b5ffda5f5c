"""Errors on the fit of eq. 14, which the paper does not give.

To first order the miss in theta is a fixed quadratic form in the maps: the sum over lags and
channels of kernel[parameter, lag, channel, channel] times the covariances. Its variance has a part
from the noise and, where sources are held uncorrelated, one from their chance correlation.
`power` is [channel, ell]: the noise spectrum in the region used, as a variance for each pixel.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from skysieve.core.arrays import Array, Flags
from skysieve.maps.lagged.covariances import Lags
from skysieve.maps.lagged.patch import PatchLags
from skysieve.maps.pixels.linear import matrix_power, unmix

FALSE_ALARM = 1e-3
"""How often chance alone may make the regions of the sky seem to disagree."""
_TINY = np.finfo(float).tiny


def response_kernel(jacobian: Array) -> Array:
    """[parameter, lag, channel, channel]: the change of theta for a change of Cx."""
    rows = jacobian.reshape(len(jacobian), -1)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True) + _TINY
    return np.asarray(np.linalg.pinv(rows / lengths).T / lengths).reshape(jacobian.shape)


def noise_covariance(
    measured: Lags, kernel: Array, power: Array, patterns: Sequence[Array | None]
) -> tuple[Array, Array]:
    """The covariance of theta over the noise, and each region's score [parameter, region] on theta.

    `patterns` are by channel [stokes, pixel], with a mean of 1 in the region used, or None.
    """
    grid, count, spin = measured.grid, len(kernel), 2 * (measured.stokes - 1)
    coloured = np.ptp(power, axis=1) > 0
    stride = 1 if coloured.any() else measured.sample_stride()
    total, scores = np.zeros((count, count)), []
    for channel, influence in enumerate(measured.influence(kernel, stride)):
        scores.append(measured.regional_sums(kernel, channel, influence))
        rms, pattern = np.sqrt(power[channel]), patterns[channel]
        if coloured[channel]:
            smoothed = grid.modes().scale(grid.analyse(influence, spin=spin), rms)
            weighted = grid.synthesise(smoothed, spin=spin).astype(float)
        else:
            weighted = influence * rms[0]
        if pattern is not None:
            weighted *= np.sqrt(np.where(measured.inside[::stride], pattern[:, ::stride], 0))
        rows = weighted.reshape(count, -1)
        total += stride * (rows @ rows.T)

    if isinstance(measured, PatchLags) and not coloured.any():
        terms = kernel * np.sqrt(np.outer(power[:, 0], power[:, 0]) / measured.pairs[:, None, None])
        terms[:, 0] = (terms[:, 0] + terms[:, 0].swapaxes(1, 2)) / 2**0.5
        floor = np.tensordot(terms, terms, ((1, 2, 3),) * 2) / measured.stokes
    else:
        floor = _gaussian_covariance(measured, kernel, power.T[..., None] * np.eye(len(power)))
    # The influences hold noise themselves, so `total` counts noise times noise twice.
    scale = np.sqrt(np.outer(np.diag(total), np.diag(total))) + _TINY
    return floor + matrix_power((total - 2 * floor) / scale, 1) * scale, np.sum(scores, axis=0)


def chance_covariance(
    measured: Lags, kernel: Array, power: Array, mixing: Array, correlated: Flags
) -> Array:
    """The covariance of theta over skies, whose sources correlate by chance despite eq. 5."""
    inverse = unmix(mixing, power.mean(axis=1) + _TINY**0.5)
    pixels = measured.grid.pixel_area * measured.inside.mean() * measured.stokes
    signal = measured.spectra() / pixels - power.T[..., None] * np.eye(len(power))
    sources = inverse @ signal @ inverse.T * correlated
    scale = np.sqrt(np.abs(np.einsum("lcc->lc", sources)))[..., None] + _TINY**0.25
    scale = scale * scale.swapaxes(1, 2)
    positive = matrix_power(sources / scale, 1) * scale
    return _gaussian_covariance(measured, mixing.T @ kernel @ mixing * ~correlated, positive)


def disagreement(covariance: Array, scores: Array, areas: Array) -> Array:
    """[parameter]: the factor by which each error must grow to cover the regions' scatter."""
    scatter = np.sum((scores - np.outer(scores.sum(axis=1), areas / areas.sum())) ** 2, axis=1)
    excess = scatter / np.maximum(np.diag(covariance), _TINY)
    freedom = max(np.count_nonzero(areas) / 4, 1)  # a few bright regions rule the sum
    return np.sqrt(np.where(excess * freedom > chdtri(freedom, FALSE_ALARM), excess, 1))


def _gaussian_covariance(measured: Lags, kernel: Array, spectra: Array) -> Array:
    """By Wick's theorem, for stationary maps with spectra[ell, map, map], as pixel covariances."""
    ell, counts, phases = measured.mode_sample()
    gain = np.einsum("ptde,tm->pmde", kernel, phases / measured.pairs[:, None], optimize=True)
    seen = (gain + gain.swapaxes(2, 3).conj()) @ spectra[ell]
    total = np.einsum("pmde,qmed,m->pq", seen, seen, counts, optimize=True).real
    return np.asarray(total * measured.inside.mean() / (2 * measured.stokes))
