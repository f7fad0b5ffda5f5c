"""The sources' covariances and correlations, and the paper's measures of quality."""

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.model.source_fit import SourceFit


def source_covariances(mixing: Array, covariances: Array, correlated: Flags | None = None) -> Array:
    """[lag, component, component]: the Cs of eq. 12, given Cx - Cn. By default all are free."""
    free = np.ones((mixing.shape[1],) * 2, bool) if correlated is None else correlated
    return SourceFit(mixing, covariances, free).sources


def correlation_coefficients(covariance: Array) -> Array:
    """Eq. 20: the signed square root of eq. 6. NaN for a source with no positive variance."""
    variance = np.diagonal(covariance, axis1=-2, axis2=-1)
    rms = np.sqrt(np.where(variance > 0, variance, np.nan))
    return np.asarray(covariance / rms[..., None] / rms[..., None, :])


def quality_matrix(mixing: Array, true_mixing: Array, noise_variance: Array) -> Array:
    """Q of eq. 22, the identity for a perfect estimate. `noise_variance` is [channel]."""
    weight = noise_variance[:, None] ** -0.5
    return np.asarray(np.linalg.lstsq(mixing * weight, true_mixing * weight, rcond=None)[0])


def covariance_errors(estimated: Array, true: Array) -> Array:
    """E of eq. 23: each element's relative error, averaged over the lags. NaN where it is zero."""
    return np.asarray(np.mean(np.abs(estimated - true) / np.where(true, np.abs(true), np.nan), 0))
