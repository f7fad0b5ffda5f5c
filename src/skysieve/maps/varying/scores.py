"""The channels averaged over cells, and what each cell says of the spectral parameters.

This is `ProfileLikelihood` with cells in place of bins: the sources are eliminated, and what is
left is compared with the way in which each parameter turns its column out of the span of A. The
cell is the last axis of every array.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.stack import Stack, find_low_orders
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.linear import invert
from skysieve.maps.pixels.masks import pixel_side
from skysieve.maps.varying.cells import Cells

SMALL_SCALE = 3.0  # cells
NEIGHBOURHOOD = 8.0  # cells: the FWHM over which signal and misfit are judged
SIGNIFICANT = 3.0


@dataclass(frozen=True, eq=False)
class CellMaps:
    """values [channel, stokes, cell], at one beam. weights: 1 / rms of the noise, as if it were
    white at its level on the scale of a few cells; `kept` [channel] is the part of that variance
    which is left in a single cell. basis [order, cell]: offset and dipole. seen [cell]."""

    cells: Cells
    values: Array
    weights: Array
    kept: Array
    basis: Array
    seen: Flags


@dataclass(frozen=True, eq=False)
class Linearised:
    """Whitened, and scaled by any misfit.

    theta      [parameter, cell].
    sources    [component, stokes, cell].
    unmixing   [component, channel, stokes, cell]; mixing is [channel, component, stokes, cell].
    weights, residual  [channel, stokes, cell].
    turns      [parameter, channel, stokes, cell]: the residual that a unit error would leave.
    score      [parameter, cell]: the gradient of ln L.
    misfit     [cell]: the factor on the noise variance that covers what no index explains.
    """

    theta: Array
    sources: Array
    mixing: Array
    unmixing: Array
    weights: Array
    residual: Array
    turns: Array
    score: Array
    misfit: Array

    def at(self, cells: Array) -> Linearised:
        return Linearised(**{name: np.take(own, cells, -1) for name, own in vars(self).items()})

    def information(self, parameters: Array) -> Array:
        """[parameter, parameter, cell], among these."""
        turns = self.turns[parameters]
        return np.asarray(np.einsum("kdsp,ldsp->klp", turns, turns))


def average_channels(stack: Stack, cells: Cells) -> CellMaps:
    """Over the fit's region. Every channel gets the widest beam and the same pixels."""
    layout, grid = stack.layout, stack.layout.grid
    region = np.ones(grid.size, bool) if layout.region is None else layout.region
    seen = cells.total(region) > 0
    region = region | ~seen[cells.index]  # cells outside it are not fitted, but have errors
    count = cells.total(region)

    def mean(maps: Array) -> Array:
        return np.asarray(cells.total(maps if region.all() else np.where(region, maps, 0)) / count)

    gain = layout.ratio.min(0) / layout.ratio
    matched: Iterable[Array] = stack.values
    if not layout.same_beam:
        scaled = map(layout.modes.scale, stack.coefficients, gain, strict=True)
        matched = (grid.synthesise(own, spin=layout.spin) for own in scaled)
    values = [mean(own) for own in matched]

    ell = np.arange(layout.lmax + 2)
    extra = max(cells.side**2 - pixel_side(grid) ** 2, 0)
    in_cell = layout.modes_per_row * np.exp(-(ell**2) * extra / 12)
    in_window = layout.modes_per_row * np.exp(-((ell * cells.side) ** 2))
    level, own_level = (layout.noise * gain**2 @ w / w.sum() for w in (in_window, in_cell))
    even = np.ones((len(layout.stokes), cells.size))
    patterns = np.array(
        [even if p is None else np.where(seen, mean(p), 1) for p in layout.patterns]
    )
    variance = level[:, None, None] / grid.pixel_area * patterns / count

    low_orders = find_low_orders(layout, None)
    basis = mean(low_orders.map(np.eye(low_orders.count))) if low_orders else even[:0]
    return CellMaps(cells, np.array(values), variance**-0.5, own_level / level, basis, seen)


def linearise(maps: CellMaps, model: SkyModel, theta: Array, offsets: Array) -> Linearised:
    """At theta[parameter, cell] and offsets[channel, stokes, order]."""
    weights, owners = maps.weights, model.owners
    data = (maps.values - offsets @ maps.basis) * weights
    mixing = model.mixing(theta.T).transpose(1, 2, 0)[:, :, None] * weights[:, None]
    mixing = np.ascontiguousarray(mixing)
    inverse = invert(np.einsum("dcsp,desp->cesp", mixing, mixing))
    unmixing = np.einsum("cesp,desp->cdsp", inverse, mixing)
    slopes = model.slopes(theta.T).transpose(1, 2, 0)[:, :, None] * weights
    columns = np.concatenate([data[None], slopes])
    explained = np.einsum("cdsp,kdsp->kcsp", unmixing, columns)
    columns -= np.einsum("dcsp,kcsp->kdsp", mixing, explained)
    sources, residual, slopes = explained[0], columns[0] * maps.seen, columns[1:]

    used, place = np.unique(owners, return_inverse=True)
    signal, share = _signal(maps, sources[used] * maps.seen, unmixing[used] ** 2)
    turns = slopes * signal[place, None]
    # Noise that is not white correlates a cell's sources with its residual.
    chance = np.einsum("kdsp,kdsp,d->kp", unmixing[owners], slopes, maps.kept)
    score = np.einsum("kdsp,dsp->kp", turns, residual) - share[place] * chance

    misfit = _misfit(maps, model, mixing, unmixing, turns, residual)
    scale = misfit**-0.5
    weights = weights * scale * maps.seen
    return Linearised(
        theta.copy(),
        sources,
        mixing,
        unmixing,
        weights,
        residual * scale,
        turns * scale,
        score / misfit,
        misfit,
    )


def _signal(maps: CellMaps, sources: Array, noise: Array) -> tuple[Array, Array]:
    """As in the likelihood, each scale of sources[source, stokes, cell] counts for its share of
    signal; here there are two. Also returns the share [source, cell] of the smaller scale.

    `noise` is each channel's part in their variance: [source, channel, stokes, cell].
    """
    cells, width, stokes = maps.cells, SMALL_SCALE * maps.cells.side, sources.shape[1]
    cover = np.maximum(cells.smooth(maps.seen.astype(float), width), 0.05)
    large = cells.smooth(sources, width) / cover * maps.seen
    small, count = sources - large, cells.in_window(width)
    in_small = np.einsum("cdsp,d->cp", noise, maps.kept) * maps.seen
    in_large = noise.sum((1, 2)) * maps.seen / (count * cover)
    fine = 1 - 1 / _excess(maps, np.sum(small**2, axis=1), in_small, stokes)
    broad = 1 - 1 / _excess(maps, np.sum(large**2, axis=1), in_large, stokes / count)
    return np.maximum(broad, fine)[:, None] * large + fine[:, None] * small, fine * maps.seen


def _misfit(
    maps: CellMaps, model: SkyModel, mixing: Array, unmixing: Array, turns: Array, residual: Array
) -> Array:
    varying = [index for index, p in enumerate(model.free) if p.patch_nside]
    spare = (len(mixing) - len(unmixing)) * residual.shape[1]
    if (freedom := spare - len(varying)) < 1:
        return np.ones(maps.cells.size)
    turns, prior = turns[varying], np.diag([model.free[index].spread ** -2 for index in varying])
    score = np.einsum("kdsp,dsp->kp", turns, residual)
    inverse = invert(np.einsum("kdsp,ldsp->klp", turns, turns) + prior[..., None])
    found = np.sum(residual**2, axis=(0, 1)) - np.einsum("kp,klp,lp->p", score, inverse, score)
    outside = 1 - np.einsum("dcsp,cdsp->dsp", mixing, unmixing)
    # The indices take up to one degree of freedom each, and none where the sources are faint.
    taken = len(varying) - np.einsum("klp,kl->p", inverse, prior)
    expected = np.einsum("dsp,d->p", outside, maps.kept) * (1 - taken / spare) * maps.seen
    return np.asarray(_excess(maps, found[None], expected[None], freedom)[0])


def _excess(maps: CellMaps, found: Array, expected: Array, freedom: float) -> Array:
    """[..., cell]: the local mean of `found` over that of `expected`, less its sampling error, and
    at least 1. Each is a sum of `freedom` squares."""
    cells, width = maps.cells, NEIGHBOURHOOD * maps.cells.side
    ratio = np.divide(found, expected, out=np.zeros_like(found), where=expected > 0)
    # The cap keeps a bright cell from ringing through the smoothing; it then speaks for itself.
    means = cells.smooth(np.concatenate([[maps.seen], np.minimum(ratio, 1e3)]), width)
    cover = np.maximum(means[0], 1e-3)
    error = np.sqrt(2 / (freedom * cover * cells.in_window(width) * maps.kept.mean()))
    return np.asarray(
        np.maximum(np.maximum(means[1:] / cover, ratio / 30) / (1 + SIGNIFICANT * error), 1)
    )
