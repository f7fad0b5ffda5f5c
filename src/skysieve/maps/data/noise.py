"""Each channel's noise spectrum and pattern: as stated, or as its splits show them."""

from itertools import pairwise

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.maps.data.channels import ChannelMap
from skysieve.maps.data.covariance import bin_edges
from skysieve.maps.data.layout import NEGLIGIBLE_BEAM, pad
from skysieve.maps.pixels.geometry import Grid

WIDE_BIN = 2000  # modes: an error of a few per cent in the noise is enough to bias the indices
FINE_BIN = 300  # modes: few enough to show 1/f noise
DISAGREES = 5.0  # sigma, in any bin


def channel_noise(
    channel: ChannelMap, sky: Grid, grid: Grid, lmax: int, spin: int, *, reuse: bool = False
) -> tuple[Array, Array | None]:
    """A channel's noise spectrum [ell], and its pattern on the working grid.

    With `reuse`, the pattern may take the place of the channel's variance in memory.
    """
    variance = channel.variance
    if variance is None:
        return _noise_of_splits(channel, lmax, spin), None
    known = np.isfinite(variance)
    level = float(np.mean(variance, where=True if known.all() else known, dtype=float))
    spectrum = np.full(lmax + 2, level * channel.grid.pixel_area)
    if channel.noise_beam is not None:
        ell = np.arange(max(grid.highest_ell, lmax) + 2)
        shape = np.maximum(channel.noise_beam(ell), NEGLIGIBLE_BEAM) ** 2
        beyond = np.average(shape[lmax + 1 :], weights=ell[lmax + 1 :])
        spectrum *= np.append(shape[: lmax + 1], beyond)
    if channel.splits is not None and not spin:  # the fit of the cross-spectra does so for Q and U
        ell, levels, counts = _split_power(channel, np.sqrt(level / variance), spin, FINE_BIN)
        ratio = levels / np.interp(ell, np.arange(lmax + 2), spectrum)
        if np.any(np.abs(np.log(ratio)) > DISAGREES * np.sqrt(2 / counts)):
            spectrum *= np.exp(np.interp(np.arange(lmax + 2), ell, np.log(ratio)))
    if variance.shape[-1] == 1 and np.ptp(variance) <= 0.01 * level:
        return spectrum, None
    pattern = np.divide(
        variance, level, out=variance if reuse and variance.flags.writeable else None
    )
    pattern = np.ascontiguousarray(np.broadcast_to(pattern, channel.values.shape), np.float32)
    return spectrum, pad(channel.grid.nearest(pattern, sky), sky, grid, np.inf)


def _noise_of_splits(channel: ChannelMap, lmax: int, spin: int) -> Array:
    if channel.splits is None:
        return np.full(lmax + 2, np.nan)
    ell, levels, _ = _split_power(channel, 1.0, spin, WIDE_BIN)
    return np.asarray(np.exp(np.interp(np.arange(lmax + 2), ell, np.log(levels))))


def _split_power(
    channel: ChannelMap, weights: Array | float, spin: int, fewest: int
) -> tuple[Array, Array, Array]:
    """[bin]: the multipole, the power of the weighted half difference, and its modes."""
    assert channel.splits is not None
    difference = ((channel.splits[0] - channel.splits[1]) * weights).astype(np.float32) / 2
    seen = np.isfinite(difference).all(0)
    if not seen.any() or not np.ptp(difference[:, seen]):
        remedy = "Give two maps of the same sky with independent noise"
        raise InputError(channel.source, "its splits are equal, or do not overlap", remedy)
    difference = np.where(seen, difference - difference[:, seen].mean(1, keepdims=True), 0)
    modes = channel.grid.modes()
    power = modes.power(channel.grid.analyse(difference, spin=spin)).mean(0) / seen.mean()
    edges = bin_edges(modes.per_ell, 2, modes.lmax, fewest=min(fewest, modes.per_ell.sum() / 8))
    ell, spans = np.arange(modes.lmax + 1), [slice(*span) for span in pairwise(edges)]
    centres, levels = (
        np.array([np.average(each[span], weights=modes.per_ell[span]) for span in spans])
        for each in (ell, power)
    )
    return centres, levels, np.array([modes.per_ell[span].sum() for span in spans]) * seen.mean()
