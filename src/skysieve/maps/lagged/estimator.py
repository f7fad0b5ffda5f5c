"""The fit of eq. 14 to lagged covariances, with errors on its parameters."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.lagged import uncertainty
from skysieve.maps.lagged.algebra import correlation_coefficients
from skysieve.maps.lagged.covariances import Lags
from skysieve.maps.lagged.minimise import minimise_alternating, minimise_fast
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.model.source_fit import SourceFit
from skysieve.maps.pixels.geometry import Grid


@dataclass(frozen=True, eq=False)
class Noise:
    """spectrum[channel, ell] for a map's mean variance, and for each channel None or its variance
    over that mean, as [stokes, pixel]."""

    spectrum: Array
    patterns: tuple[Array | None, ...]

    @classmethod
    def white(cls, grid: Grid, variance: Array) -> Noise:
        """From the variance of a pixel, as [channel] or [channel, pixel]."""
        each = np.reshape(variance, (len(variance), 1, -1))
        mean = mean_noise_variance(each[:, 0])
        patterns = (v / m if v.size > 1 else None for v, m in zip(each, mean, strict=True))
        return cls(np.outer(mean, np.full(grid.lmax + 1, grid.pixel_area)), tuple(patterns))


@dataclass(frozen=True, eq=False)
class LaggedFit:
    """
    theta, covariance  [parameter] and [parameter, parameter], in the order of `model.free`.
    lags               as in `lagged_covariances`.
    sources            [lag, component, component]: Cs.
    history            the norm in eq. 14 at each iteration.
    disagreement       [parameter]: the factor by which each error grew because regions of the sky
                       differ by more than the noise explains; 1 where the model fits.
    """

    model: SkyModel
    theta: Array
    covariance: Array
    lags: Array
    sources: Array
    history: Array
    converged: bool
    disagreement: Array

    @property
    def mixing(self) -> Array:
        return self.model.mixing(self.theta)

    @property
    def correlations(self) -> Array:
        """Eq. 20."""
        return correlation_coefficients(self.sources[0])


def mean_noise_variance(variance: Array, mask: Flags | None = None) -> Array:
    """Eq. 25: [...] from uneven variance[..., pixel], over the finite pixels in the mask."""
    used = np.isfinite(variance) & (True if mask is None else mask)
    return np.asarray(np.mean(variance, axis=-1, where=used, dtype=float))


def signal_covariances(measured: Lags, noise: Noise) -> Array:
    """[lag, channel, channel]: Cx - Cn, which by eq. 12 is A Cs A'."""
    at_lags = measured.noise_correlation(
        _pixel_power(measured.grid, noise, _levels(measured, noise))
    )
    return np.asarray(measured.covariances - at_lags[:, None] * np.eye(at_lags.shape[1]))


def fit_covariances(
    model: SkyModel,
    measured: Lags,
    noise: Noise,
    *,
    correlated: Flags | None = None,
    alternating: bool = False,
) -> LaggedFit:
    """Eq. 14. `correlated` [component, component] is false where Cs is zero (eq. 5).

    It defaults to `free_pairs(model)`. With `alternating` the minimiser is the paper's.
    """
    correlated = free_pairs(model) if correlated is None else correlated
    signal = signal_covariances(measured, noise)
    found = (minimise_alternating if alternating else minimise_fast)(model, signal, correlated)
    covariance, growth = np.zeros((0, 0)), np.ones(0)
    if model.free:
        fit = SourceFit(model.mixing(found.theta), signal, correlated)
        derivatives = model.derivatives(found.theta)
        covariance, growth = _errors(measured, noise, fit, derivatives, correlated)
    lags, history = measured.lags, found.history
    return LaggedFit(
        model, found.theta, covariance, lags, found.sources, history, found.converged, growth
    )


def free_pairs(model: SkyModel) -> Flags:
    """The pairs that the paper would leave free: all but those named, and those of free columns.

    One sky's CMB does correlate with its foregrounds, by chance (eq. 20). Denying that would bias
    the indices by far more than the noise does.
    """
    loose = np.array([entry.kind == "free" for entry in model.components])
    allowed: Flags = model.correlated | ~(loose | loose[:, None])
    for pair in model.uncorrelated:
        first, second = map(model.names.index, pair)
        allowed[first, second] = allowed[second, first] = False
    return allowed


def _levels(measured: Lags, noise: Noise) -> Array:
    """[channel]: the mean of each noise pattern in the region used (eq. 25)."""
    inside = measured.inside
    return np.array(
        [1 if own is None else mean_noise_variance(own, inside).mean() for own in noise.patterns]
    )


def _pixel_power(grid: Grid, noise: Noise, levels: Array) -> Array:
    """[channel, ell]: the noise spectrum in the region used, as a variance for each pixel."""
    spectrum = noise.spectrum.take(np.arange(grid.lmax + 1), axis=1, mode="clip")
    return np.asarray(spectrum * levels[:, None] / grid.pixel_area)


def _errors(
    measured: Lags, noise: Noise, fit: SourceFit, derivatives: Array, correlated: Flags
) -> tuple[Array, Array]:
    """The covariance of theta, and how much its errors grew because the regions disagree."""
    kernel, levels = (
        uncertainty.response_kernel(fit.jacobian(derivatives)),
        _levels(measured, noise),
    )
    power = _pixel_power(measured.grid, noise, levels)
    patterns = [
        own if own is None else own / float(level)
        for own, level in zip(noise.patterns, levels, strict=True)
    ]
    covariance, scores = uncertainty.noise_covariance(measured, kernel, power, patterns)
    if not correlated.all():
        covariance += uncertainty.chance_covariance(measured, kernel, power, fit.mixing, correlated)
    growth = uncertainty.disagreement(covariance, scores, measured.areas)
    return covariance * np.outer(growth, growth), growth
