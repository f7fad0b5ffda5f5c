"""The sources' covariance against multipole: the prior of the Wiener filter."""

from itertools import pairwise

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.covariance import Binned, interpolate
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.weighting import last_binned
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.pixels.linear import diagonal, matrix_power, transpose

STEPS = 25
DETECTED = 3.0  # sigma


def binned_sources(binned: Binned, mixing: Array, correlated: Flags) -> Array:
    """[bin, component, component]: the most likely positive covariance, zero between groups of
    sources that do not correlate.

    Simply zeroing those entries would leave the noise that they balanced in the others. Each step
    here is the geometric mean that solves C P C = C0 Q C0, which cannot lower the likelihood.
    """
    blocks = np.linalg.matrix_power(correlated, len(correlated))
    profile = ProfileLikelihood(binned, mixing)
    noise = profile.source_noise
    scale = np.sqrt(diagonal(profile.source_covariance() + noise)) + 1e-150
    scales = scale[:, :, None] * scale[:, None]
    noise = noise / scales + 1e-12 * np.eye(len(blocks))
    measured = profile.source_covariance(positive=False) / scales + noise
    floor = noise / np.sqrt(binned.count)[:, None, None]
    covariance = blocks * (profile.source_covariance() / scales + floor)
    for _ in range(STEPS):
        inverse = np.linalg.inv(covariance + noise)
        root = np.linalg.cholesky(blocks * inverse)
        target = transpose(root) @ covariance
        target = target @ (blocks * (inverse @ measured @ inverse)) @ transpose(target)
        back = np.linalg.inv(root)
        covariance = blocks * (transpose(back) @ matrix_power(target, 0.5) @ back)
    covariance = covariance * scales

    # A source that is lost in the noise has no more power than at the last scale that showed it.
    power = diagonal(covariance) + 1e-300
    unsure = power < DETECTED * np.sqrt(2 / binned.count)[:, None] * diagonal(noise * scales)
    unsure |= (binned.live.sum(1) < len(blocks))[:, None]
    capped = power.copy()
    for field in np.unique(binned.field):
        bins = np.flatnonzero(binned.field == field)
        for before, now in pairwise(bins):
            capped[now] = np.where(unsure[now], np.minimum(power[now], capped[before]), power[now])
    shrink = np.sqrt(capped / power)
    return np.asarray(covariance * shrink[:, :, None] * shrink[:, None])


def source_spectra(binned: Binned, covariance: Array, layout: Layout) -> Array:
    """[field, ell, component, component]: power laws between the bins, at the sharpest beam."""
    rms = np.sqrt(diagonal(covariance)) + 1e-150
    correlation = interpolate(binned, covariance / (rms[:, :, None] * rms[:, None]), layout)
    rms = np.exp(interpolate(binned, np.log(rms), layout))
    if binned.ell[:, 0].max() <= last_binned(layout):
        end = int(binned.ell[:, 1].max())
        rms[:, end:] *= (layout.envelope[end:] / (layout.envelope[end] + 1e-300))[:, None]
    return np.asarray(correlation * rms[..., None] * rms[..., None, :])


def correlation_coefficients(binned: Binned, covariance: Array, correlated: Flags) -> Array:
    """[component, component]: signed, over all scales (Bedini et al., eqs. 6 and 20)."""
    total = np.tensordot(binned.count, covariance, 1)
    rms = np.sqrt(np.diag(total)) + 1e-150
    return np.asarray(total / np.outer(rms, rms) * correlated)
