"""The monopole and dipole that the CMB map loses, and the error that this leaves.

On a whole sky they hold no CMB. On part of one, the anisotropy itself has a mean and a slope, which
cannot be told from the channels' offsets and go with them.
"""

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.inputs.agreement import PLATEAU
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.offsets import LowOrders

WILD = 8.0  # times the scatter of the map where the model was fitted
UNLIKELY = 25.0  # a chi-square of four degrees of freedom, reached once in 20,000 skies
COARSE_SIDE = 128  # pixels round the equator of the grid on which the error is worked out
PEAK = 6 * PLATEAU  # the real CMB's highest l^2 C_l
SAMPLES = 2**16


def zero_level(filters: Filters, cmb: Array, seen: Flags | None) -> tuple[Array, Array | None]:
    """What to take from cmb[stokes, pixel], and the variance [pixel or 1] that it leaves."""
    layout, region = filters.layout, filters.layout.region
    grid, kept = layout.grid, seen
    # Filled holes spoil the fit less than gaps would.
    weights = seen if layout.padded else None
    if region is not None:
        # A measured filter leaves much in the bright sky, but a small region cannot fix a dipole.
        if filters.measured is not None and region.mean() > 0.5:
            kept = weights = region
        elif (tame := _tame(filters, cmb, region, seen)) is not None:
            kept = weights = tame
    if filters.keep_dipole:
        low = np.asarray(cmb.mean(where=True if kept is None else kept, dtype=float))
    else:
        low_orders = LowOrders(grid, weights)
        low = low_orders.map(low_orders.fit(cmb))
    if kept is None or (grid.has_border and not layout.padded):
        return low, None
    if grid.has_border or filters.keep_dipole:
        return low, np.array([_variance_of_mean(filters, kept)], np.float32)
    # The variance of a monopole and dipole has no multipole above 2.
    small, _, basis, covariance = _leak(filters, kept)
    variance = small.analyse(np.einsum("ip,ij,jp->p", basis, covariance, basis), 2)
    return low, np.maximum(grid.synthesise(variance.astype(np.complex64)), 0)


def level_error(variance: Array, region: Flags | None) -> float:
    """The rms, over the region of the fit, of the variance that `zero_level` gives."""
    even = region is None or len(variance) == 1
    return float(np.sqrt(np.mean(variance if even else variance[region])))


def _tame(filters: Filters, cmb: Array, region: Flags, seen: Flags | None) -> Flags | None:
    """The pixels to fit, if those outside the region hold what cannot be CMB; else None."""
    grid, step = filters.layout.grid, len(region) // SAMPLES | 1
    if not region[::step].any():
        return None
    sample = cmb[:, ::step][:, region[::step]]
    centre, limit = sample.mean(1, keepdims=True), WILD * sample.std()
    outside = np.flatnonzero(~region if seen is None else seen & ~region)
    wild = outside[np.any(np.abs(cmb[:, outside] - centre) > limit, axis=0)]
    tame = np.ones(grid.size, bool) if seen is None else seen.copy()
    tame[wild] = False
    if 10 * len(wild) > len(outside):
        return region
    if not grid.has_border and 100 * len(outside) > len(region) and region.mean() > 0.1:
        _, pixels, basis, covariance = _leak(filters, region)
        inner, outer = (_estimator(basis, each[pixels]) @ cmb[0, pixels] for each in (region, tame))
        covariance += np.eye(4) * sample.var() / np.count_nonzero(region[pixels]) + 1e-30 * np.eye(
            4
        )
        if (inner - outer) @ np.linalg.solve(covariance, inner - outer) > UNLIKELY:
            return region
    return tame if len(wild) else None


def _estimator(basis: Array, kept: Flags) -> Array:
    """[order, pixel]: the weights of a least-squares fit."""
    return np.asarray(np.linalg.pinv(basis * kept @ basis.T, rcond=1e-6) @ (basis * kept))


def _leak(filters: Filters, kept: Flags) -> tuple[Grid, Array, Array, Array]:
    """A coarse sphere, the pixels that stand for it, its monopole and dipoles [order, pixel], and
    the covariance that the CMB gives to their fit over the `kept` pixels."""
    side = max(COARSE_SIDE, int(16 / np.sqrt(kept.mean())))
    small, pixels = filters.layout.grid.thumbnail(side)
    basis = np.r_[np.ones((1, small.size)), np.sqrt(3) * small.positions(np.arange(small.size)).T]
    modes = small.modes()
    rows = small.analyse(_estimator(basis, kept[pixels]) / small.pixel_area)
    power = _spectrum(filters, kept, modes.lmax)[modes.ell] * modes.count
    return small, pixels, basis, (rows * power @ rows.conj().T).real


def _variance_of_mean(filters: Filters, kept: Flags) -> float:
    grid = filters.layout.grid
    if not grid.has_border:
        small, pixels = grid.thumbnail(max(COARSE_SIDE, int(16 / np.sqrt(kept.mean()))))
        modes, inside = small.modes(), kept[pixels]
        window = modes.power(small.analyse(inside / (max(int(inside.sum()), 1) * small.pixel_area)))
        return float(np.sum(window * modes.per_ell * _spectrum(filters, kept, modes.lmax)))
    # A patch is taken to be a Gaussian spot with the same second moment as a disc of its area.
    lmax = 5 * _first_measured(grid, kept)
    ell = np.arange(lmax + 1.0)
    window = np.exp(-(ell**2) * np.count_nonzero(kept) * grid.pixel_area / (4 * np.pi))
    return float(np.sum(window * (2 * ell + 1) * _spectrum(filters, kept, lmax)) / (4 * np.pi))


def _first_measured(grid: Grid, kept: Flags) -> int:
    """A multipole with two waves across the kept sky."""
    return max(int(4 * np.pi / np.sqrt(np.count_nonzero(kept) * grid.pixel_area)), 4)


def _spectrum(filters: Filters, kept: Flags, lmax: int) -> Array:
    """[ell]: the CMB's. Scales too large to be measured continue it as the real sky's do."""
    layout, cmb = filters.layout, filters.cmb
    measured = filters.sources[:, :, cmb, cmb].mean(0) * filters.gain[cmb] ** 2
    if filters.measured is not None:  # the model's CMB then holds foregrounds too
        measured = np.minimum(measured, PEAK / np.maximum(np.arange(len(measured)), 1) ** 2)
    ell, first = np.arange(lmax + 1), _first_measured(layout.grid, kept)
    octaves = np.arange(first, 2 * first) * np.array([[1], [2]])
    lower, upper = np.mean(measured[np.minimum(octaves, layout.lmax)] * octaves**2, axis=1) + 1e-60
    # l^2 C_l may fall towards the largest scales, but in intensity not below the plateau.
    rise = np.clip(np.log2(upper / lower), 0, 2)
    large = lower * (ell / (1.5 * first)) ** rise
    large = np.maximum(large, 0 if layout.spin else min(lower, PLATEAU)) / np.maximum(ell, 1) ** 2
    found = np.where(ell < 2 * first, large, measured[np.minimum(ell, layout.lmax)])
    return np.asarray(found * (ell > 1))
