"""The one pass over the maps: covariances between channels, in bins of multipole.

They are the Fourier transform of the lagged covariances of Bedini et al. (eq. 13). Channels are
brought to one beam before any mask or weight touches them, since the two do not commute; after
that the signal in every bin lies exactly in the span of the mixing matrix.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.threads import thread_map
from skysieve.maps.data.layout import NEGLIGIBLE_BEAM, Layout
from skysieve.maps.data.stack import Stack, analyse_all
from skysieve.maps.data.weighting import Weighting, last_binned, masked_channels, tiers
from skysieve.maps.pixels.geometry import Grid, Modes
from skysieve.maps.pixels.linear import (
    diagonal,
    gram,
    matrix_power,
    over_blocks,
    transpose,
    weighted_mean,
)

PARSEVAL_ERROR = 1e-5  # added to the rest, so that an error of quadrature never hides a source

BIN_GROWTH = 1.25
FEWEST_MODES = 40
BEAM_STEP = 0.2  # the most that the logarithm of a beam ratio may change within a bin
SHARED_MODES = 2**17  # fewer are not worth a thread
ROUNDING = 1e-12  # of a channel's power: what single precision and the quadrature leave


@dataclass(frozen=True, eq=False)
class Binned:
    """Mean products of the channels' coefficients, as if all had the sharpest beam.

    covariance  [bin, channel, channel], signal and noise.
    noise       [bin, channel]; infinite where a channel's beam has vanished.
    count       [bin]: independent modes.
    field       [bin]: 0 for T or E, 1 for B.
    ell         [bin, 3]: first, mean and last multipole.
    shapes      [2, bin, channel]: `noise` for a unit spectrum, white or smoothed by the beam.
    """

    covariance: Array
    noise: Array
    count: Array
    field: Array
    ell: Array
    shapes: Array

    @property
    def live(self) -> Flags:
        return np.asarray(np.isfinite(self.shapes[0]))

    @property
    def floor(self) -> Array:
        """[bin, channel]: the noise that rounding amounts to."""
        return np.asarray(ROUNDING * diagonal(self.covariance) + 1e-60)

    @cached_property
    def root(self) -> Array:
        """[bin, channel, channel]: times its transpose, the covariance. Working with it keeps the
        digits that a sky a million times brighter than its noise would take."""
        rms = np.sqrt(np.abs(diagonal(self.covariance)))[..., None] + 1e-150
        return np.asarray(rms * matrix_power(self.covariance / rms / transpose(rms), 0.5))

    def select(self, bins: Array) -> Binned:
        rows = (self.covariance, self.noise, self.count, self.field, self.ell)
        covariance, noise, count, field, ell = (each[bins] for each in rows)
        return Binned(covariance, noise, count, field, ell, self.shapes[:, bins])

    def with_noise(self, noise: Array) -> Binned:
        changed = replace(self, noise=np.maximum(noise, self.floor))
        vars(changed)["root"] = self.root
        return changed


def noise_shapes(layout: Layout) -> Array:
    """[2, channel, ell]: white noise, and noise that was smoothed with the map."""
    smoothed = np.maximum(layout.transfer, NEGLIGIBLE_BEAM) ** 2
    return np.stack([np.ones_like(smoothed), smoothed])


def bin_edges(
    per_ell: Array, first: int, last: int, fewest: float, steepness: Array | None = None
) -> Array:
    """Edges from `first` to `last + 1`: geometric, with at least `fewest` modes a bin, and
    narrower where the rising steepness[ell] grows by more than 1."""
    total, edges = np.append(0, np.cumsum(per_ell[: last + 1])), [first]
    while edges[-1] <= last:
        stop = int(edges[-1] * BIN_GROWTH) + 1
        if steepness is not None:
            stop = min(stop, int(np.searchsorted(steepness, steepness[edges[-1]] + 1)))
        stop = max(stop, int(np.searchsorted(total, total[edges[-1]] + fewest)), edges[-1] + 1)
        edges.append(stop if stop <= last and total[-1] - total[stop] >= fewest else last + 1)
    return np.array(edges)


def measure(stack: Stack, weighting: Weighting) -> Binned:
    layout, taper = stack.layout, weighting.taper
    share = 1.0 if taper is None else _mean(taper**2) ** 2 / _mean(taper**4)
    weights = weighting.weights
    mean_square = 1.0 if weights is None else _mean(weights**2)
    spectra = np.concatenate([layout.noise[None], noise_shapes(layout)])
    spectra *= _noise_levels(layout, weights, mean_square)[:, None]
    rows, products, totals = [], [], []
    for first, last, live, gain in tiers(layout):
        modes = layout.grid.modes(last)
        coefficients = _weighted_coefficients(stack, weights, gain, modes)
        fields, bins = range(coefficients.shape[1]), []
        noise = spectra[..., : gain.shape[1]] * gain**2
        if taper is not None:
            noise = _couple(layout.grid, noise, taper)
        noise[:, ~live] = np.inf
        steepness = np.maximum.accumulate(-np.log(layout.ratio[live].min(0))) / BEAM_STEP
        fewest = max(FEWEST_MODES, 3 * len(live)) / share
        for low, high in pairwise(bin_edges(modes.per_ell, first, modes.lmax, fewest, steepness)):
            ell = low + np.flatnonzero(modes.per_ell[low:high])
            count, span = modes.per_ell[ell].sum(), slice(*modes.start[[low, high]])
            mean = modes.per_ell[ell] / count
            place = (low, ell @ mean, high - 1)
            for field in fields if count else ():
                bins.append((coefficients[:, field, span], modes.count[span]))
                totals.append(count * mean_square)
                rows.append((noise[..., ell] @ mean, count * share, field, place))
        products += _products(bins)
    covariance = np.array(products) / np.reshape(totals, (-1, 1, 1))
    levels, counts, owners, ells = map(np.array, zip(*rows, strict=True))
    binned = Binned(covariance, levels[:, 0], counts, owners, ells, levels[:, 1:].swapaxes(0, 1))
    return binned.with_noise(binned.noise)


def _weighted_coefficients(stack: Stack, weights: Array | None, gain: Array, modes: Modes) -> Array:
    """[channel, field, mode or more]."""
    layout = stack.layout
    if layout.same_beam:
        if weights is None:
            return stack.coefficients
        return analyse_all(layout, stack.values, modes.lmax, weights)
    if weights is None:
        return modes.scale(stack.coefficients[..., : len(modes.ell)], gain[:, None])
    return masked_channels(stack, weights, gain, modes)


def _mean(values: Array) -> float:
    return float(np.mean(values, dtype=float))


def _noise_levels(layout: Layout, weights: Array | None, mean_square: float) -> Array:
    """[channel]: the mean of each noise pattern under the squared weights."""
    if weights is None:
        return np.ones(len(layout.names))
    each = (mean_square if p is None else weighted_mean(p, weights).mean() for p in layout.patterns)
    return np.fromiter(each, float) / mean_square


def mode_product(coefficients: Array, count: Array) -> Array:
    """[channel, channel]: the sum over modes, in double precision."""

    def work(block: slice) -> Array:
        return gram((coefficients[:, block] * np.sqrt(count[block], dtype=float)).view(float))

    return np.asarray(sum(over_blocks(work, len(count))))


def _products(bins: list[tuple[Array, Array]]) -> list[Array]:
    """`mode_product` of each bin. Most are too small to share out, so whole ones go to threads."""
    if sum(len(count) for _, count in bins) < SHARED_MODES:
        return [mode_product(*each) for each in bins]
    return thread_map(lambda each: mode_product(*each), bins[::-1])[::-1]  # the largest first


def _couple(grid: Grid, spectra: Array, taper: Array) -> Array:
    """What a taper makes of spectra[..., ell], over its mean square. White ones stay white."""
    coupled, coloured = spectra.copy(), np.ptp(spectra, axis=-1) > 0
    if coloured.any():
        modes = grid.modes(spectra.shape[-1] - 1)
        found = grid.coupling(taper, modes.lmax)(spectra[coloured])[0] / _mean(taper**2)
        coupled[coloured, : modes.lmax + 1] = found
    return coupled


def with_rest(binned: Binned, stack: Stack, whole: Array | None = None) -> Binned:
    """Unweighted bins, and one more in each field for what lies beyond a sphere's band limit.

    That is what they leave of the `whole` product: by default a little more than the stack's.
    """
    layout, last, fields = stack.layout, last_binned(stack.layout), np.unique(binned.field)
    if not layout.same_beam or layout.grid.complete or binned.ell.max() < last:
        return binned
    inside = np.tensordot(binned.count, binned.covariance, 1)
    inside += sum(
        mode_product(stack.coefficients[:, f, :3], layout.modes.count[:3]) for f in fields
    )
    whole = (1 + PARSEVAL_ERROR) * stack.pixel_product if whole is None else whole
    beyond = layout.modes_per_row[last + 1 :]
    product = (whole - inside) / (len(fields) * beyond.sum())
    spectra = np.concatenate([layout.noise[None], noise_shapes(layout)])
    noise, *shapes = spectra[..., last + 1 :] @ beyond / beyond.sum()

    def more(rows: Array, row: Array | float) -> Array:
        return np.concatenate([rows, np.broadcast_to(row, (len(fields), *rows.shape[1:]))])

    longer = Binned(
        more(binned.covariance, product),
        more(binned.noise, noise),
        more(binned.count, beyond.sum()),
        np.append(binned.field, fields),
        more(binned.ell, np.linspace(last + 1, layout.grid.highest_ell, 3)),
        np.array([more(*pair) for pair in zip(binned.shapes, shapes, strict=True)]),
    )
    return longer.with_noise(longer.noise)


def interpolate(binned: Binned, values: Array, layout: Layout) -> Array:
    """[field, ell, ...] from values[bin, ...]: linear in ln(ell), since steps would ring."""
    ell, last = np.arange(layout.lmax + 2), last_binned(layout)
    found = []
    for field in np.unique(binned.field):
        own = binned.field == field
        rest = own & (binned.ell[:, 0] > last)
        rows = values[own & ~rest]
        place = np.interp(np.log1p(ell), np.log1p(binned.ell[own & ~rest, 1]), np.arange(len(rows)))
        below = place.astype(int)
        step = np.diff(rows, axis=0, append=rows[-1:])[below]
        found.append(rows[below] + ((place - below) * step.T).T)
        if rest.any():
            found[-1][last + 1 :] = values[rest]
    return np.array(found)
