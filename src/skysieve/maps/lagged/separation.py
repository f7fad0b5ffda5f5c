"""The paper's reconstruction (section 5): a pseudo-inverse, then each source's Wiener filter."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.maps.data.covariance import bin_edges
from skysieve.maps.lagged.estimator import mean_noise_variance
from skysieve.maps.pixels import legendre
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.linear import unmix

MODES_A_BIN = 100
"""Measures the power that sets a Wiener gain to 14%, which costs about 1% of the map's error."""


@dataclass(frozen=True, eq=False)
class PseudoInverse:
    """
    maps      [component, pixel]: y of eq. 17, each source with unit response plus noise.
    variance  [component, 1 or pixel]: that of the noise n_t in eq. 17.
    wiener    [component, pixel]: each of `maps` after its own Wiener filter.
    """

    maps: Array
    variance: Array
    wiener: Array


def pseudoinverse(mixing: Array) -> Array:
    """B of eq. 15, as [..., component, channel]: least squares with all channels weighted alike."""
    return unmix(mixing, np.ones(mixing.shape[:-1]))


def separate_pseudoinverse(
    grid: Grid, mixing: Array, maps: Array, variance: Array
) -> PseudoInverse:
    """Eqs. 16-17 for maps[channel, pixel], whose noise has variance[channel] or [channel, pixel].

    The Wiener filters know only the mean noise (eq. 25). A pixel that any channel lacks is NaN.
    """
    inverse, modes = pseudoinverse(mixing), grid.modes()
    sources, noise = inverse @ maps, inverse**2 @ np.reshape(variance, (len(maps), -1))
    seen = np.isfinite(sources[0])
    means = np.mean(sources, axis=1, where=seen, keepdims=True)
    coefficients = grid.analyse(np.where(seen, sources - means, 0))
    level = mean_noise_variance(noise)[:, None] * grid.pixel_area
    gain = wiener_gain(modes.power(coefficients) / seen.mean(), level, modes.per_ell)
    filtered = grid.synthesise(modes.scale(coefficients, gain)) + means
    return PseudoInverse(sources, noise, np.where(seen, filtered, np.nan))


def wiener_gain(total: Array, noise: Array, per_ell: Array) -> Array:
    """[..., ell]: signal over signal plus noise, from a map's spectrum total[..., ell] and that of
    its noise. It is measured in bins, given the number of modes at each multipole."""
    ell = np.arange(len(per_ell))
    starts = bin_edges(per_ell, 1, int(ell[-1]), MODES_A_BIN)[:-1]
    noise = np.broadcast_to(noise, total.shape)
    count, centre, power, floor = (
        np.add.reduceat(values * per_ell, starts, axis=-1) for values in (1, ell, total, noise)
    )
    gain = np.clip(1 - floor / np.maximum(power, np.finfo(float).tiny), 0, 1)
    return np.apply_along_axis(lambda row: np.interp(ell, centre / count, row), -1, gain)


def spectra_from_covariances(grid: Grid, lags: Array, sources: Array, ell: Array) -> Array:
    """[ell, component, component]: power spectra from the fitted Cs, which hold no noise.

    This is Blackman and Tukey's transform, tapered to zero at the longest lag. So it resolves
    multipoles to about 2 pi over that lag, and it is NaN beyond pi over the step between lags. On a
    patch the lags must fill a regular grid; a quarter of it is completed by symmetry.
    """
    from scipy.interpolate import CubicSpline
    from scipy.special import j0

    ell, sources = np.asarray(ell), (sources + sources.swapaxes(1, 2)) / 2
    if grid.has_border:
        steps = np.maximum(np.gcd.reduce(lags), 1)
        cells, cell, copies = np.unique(
            np.abs(lags) // steps, axis=0, return_inverse=True, return_counts=True
        )
        if not cells[-1].all() or len(cells) != np.prod(cells.max(axis=0) + 1):
            cause = "a spectrum needs a regular grid of them"
            raise InputError("lags", cause, "Give evenly spaced lags, such as 0 1 2 ... 40")
        spacing = steps * np.array(grid.pixel_size)
        radius = np.hypot(*(lags * grid.pixel_size).T)
        mirrors = 2.0 ** np.count_nonzero(lags, axis=1) / copies[cell]
        weights = mirrors * spacing.prod() * _taper(radius / np.min((cells[-1] + 1) * spacing))
        found = np.tensordot(j0(np.outer(ell, radius)) * weights, sources, 1)
    else:
        if len(lags) < 2:
            raise InputError("lags", "a spectrum needs more than zero lag", "Give more lags")
        angles, spacing = np.radians(lags), np.diff(np.radians(lags))
        nodes, areas = legendre.quadrature(int(2 * ell.max() + 8 * np.pi / spacing.min()))
        near = nodes < angles[-1]
        even = ((1, 0 * sources[0]), "not-a-knot")  # a correlation function is level at zero
        curve = CubicSpline(angles, sources, bc_type=even)(nodes[near])
        table = legendre.wigner_table(int(ell.max()), nodes[near])[:, ell]
        found = np.tensordot(table.T * areas[near] * _taper(nodes[near] / angles[-1]), curve, 1)
    return np.where((ell <= np.pi / spacing.max())[:, None, None], found, np.nan)


def _taper(share: Array) -> Array:
    """Wendland's function, whose transform in two dimensions is positive and falls fast."""
    return np.asarray(np.maximum(1 - share, 0) ** 6 * (35 * share**2 + 18 * share + 3) / 3)
