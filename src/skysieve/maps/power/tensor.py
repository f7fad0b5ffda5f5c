"""The tensor-to-scalar ratio and the lensing amplitude, from the CMB's BB bandpowers."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.linear import invert_scaled
from skysieve.maps.power.spectra import Power
from skysieve.maps.power.theory import b_templates, cmb_spectra

FEWEST_BANDS = 3
CREDIBLE = 0.95
POOR_FIT = 4.0  # sigma, of the chi-square


@dataclass(frozen=True)
class Amplitude:
    """`value` and `error` are of a linear fit, and `value` may be negative. `interval` is the
    shortest that holds 95% of the posterior, under a flat prior from 0."""

    value: float
    error: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class BModes:
    """Each amplitude is marginalised over the other. If they do not `fit`, errors have grown."""

    r: Amplitude
    lensing_amplitude: Amplitude
    chi2: float
    bands: int
    fit: bool


def fit_b_modes(power: Power, name: str) -> BModes | None:
    """Of the component `name`. None if too few bands are measured where the two have power."""
    column, values = f"{name}_bb", {k: c.value for k, c in power.columns.items()}
    if column not in values:
        return None
    windows = power.windows[column].astype(float)
    ell = np.arange(windows.shape[1])
    design, measured = windows @ b_templates(ell).T, values[column]
    if f"{column}_from_ee" in power.windows:
        measured = measured - power.windows[f"{column}_from_ee"] @ cmb_spectra(ell)[1]
    kept = np.isfinite(measured) & (design[:, 1] > 0)
    if np.count_nonzero(design[kept, 0]) < FEWEST_BANDS:
        return None
    design, measured = design[kept], measured[kept]
    covariance = power.covariances[column][np.ix_(kept, kept)]
    inverse = invert_scaled(covariance)
    errors = invert_scaled(design.T @ inverse @ design)
    best = errors @ design.T @ inverse @ measured
    miss, freedom = measured - design @ best, len(measured) - 2
    chi2 = float(miss @ inverse @ miss)
    fit = bool(chi2 < freedom + POOR_FIT * np.sqrt(2 * freedom) + POOR_FIT**2 / 2)
    growth = 1.0 if fit else chi2 / freedom
    sigmas = np.sqrt(growth * np.diag(errors))

    modes = ((values["ell_max"] + 1.0) ** 2 - values["ell_min"] ** 2.0)[kept]
    total = np.sqrt(growth * np.diag(covariance) * modes * power.columns.meta["sky_fraction"] / 2)
    axes = [
        np.linspace(max(centre - 6 * sigma, 0), max(centre, 0) + 12 * sigma, count)
        for centre, sigma, count in zip(best, sigmas, (360, 90), strict=True)
    ]
    posterior = _posterior(design, measured, inverse / growth, total, np.maximum(best, 0), axes)
    r, lensing = (
        Amplitude(float(best[n]), float(sigmas[n]), _shortest(axes[n], posterior.sum(1 - n)))
        for n in range(2)
    )
    return BModes(r, lensing, chi2, len(measured), fit)


def _posterior(
    design: Array, measured: Array, inverse: Array, total: Array, fiducial: Array, axes: list[Array]
) -> Array:
    """[r, lensing], by Hamimeche and Lewis's (2008) approximation. Each band is offset, so that
    its `total` power would give its variance: noise and foregrounds are in that offset."""
    signal = design @ fiducial
    offset = np.maximum(total - signal, np.maximum(-2 * measured, 1e-3 * total))
    ratio = (measured + offset) / (np.dstack(np.meshgrid(*axes, indexing="ij")) @ design.T + offset)
    ratio = np.maximum(ratio, 1e-9)
    miss = np.sign(ratio - 1) * np.sqrt(2 * np.abs(ratio - np.log(ratio) - 1)) * (signal + offset)
    chi2 = np.sum(miss @ inverse * miss, axis=-1)
    return np.asarray(np.exp((chi2.min() - chi2) / 2))


def _shortest(axis: Array, density: Array) -> tuple[float, float]:
    order = np.argsort(-density)
    inside = order[: np.searchsorted(np.cumsum(density[order]), CREDIBLE * density.sum()) + 1]
    return float(axis[inside.min()]), float(axis[inside.max()])
