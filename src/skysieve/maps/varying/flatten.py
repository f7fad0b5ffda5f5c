"""Taking the variation of the indices out of the channels, so that one mixing matrix fits them.

The maps are d = A(theta(p)) s. With s solved for, d - (A(theta(p)) - A0) s is what the same sources
would give if their indices were the same everywhere. That is linear in d, leaves the CMB as it is,
and lets every filter and spectrum of the global fit serve unchanged.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import Stack, filter_maps, make_stack
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.linear import diagonal, invert, over_blocks
from skysieve.maps.varying.cells import cells_of
from skysieve.maps.varying.fit import IndexMaps

DEGREE = 6
NOISE_KEPT = 0.03  # with beams, a source is left out of the correction below this signal to noise
PASSES = 3  # with beams; one is exact without
SAMPLES = 4096


@dataclass(frozen=True, eq=False)
class Variation:
    """All that is needed to flatten maps of these channels. A source is one whose indices vary.

    shape         of the cells.
    scaled        [parameter, cell]: each index less its mean, within -1 to 1.
    powers        [term, parameter], and coefficients [source, channel, term]: A(theta) - A0 as a
                  polynomial in them, which is fast for any law and bandpass, and can be stored.
    weights       [ell, source, channel]: those of unit response, which give the sources.
    zero          [source, stokes, cell]: what the channels' offsets add to them.
    probe         [channel, stokes, sample]: see `_offset_share`.
    """

    shape: tuple[int, ...]
    scaled: Array
    powers: Array
    coefficients: Array
    weights: Array
    zero: Array
    probe: Array


def make_variation(indices: IndexMaps, filters: Filters, stack: Stack) -> Variation:
    """`filters` are for the mean indices. `stack` holds the maps that were fitted."""
    fit, layout = indices.fit, stack.layout
    shifts = indices.values - fit.theta[indices.varying, None]
    scale = np.abs(shifts).max(1) + 1e-12
    sources = np.unique(fit.model.owners[indices.varying])
    powers, coefficients = _polynomial(fit.model, fit.theta, indices.varying, shifts, scale)

    weights = filters.model_weights[:, sources]
    if layout.same_beam:
        weights = np.repeat(weights[2:3], len(weights), axis=0)
    else:
        signal = diagonal(filters.sources).max(0)[:, sources]
        noise = np.sum(weights**2 * layout.noise.T[:, None], axis=-1)
        weights = weights * (signal / (signal + NOISE_KEPT * noise))[..., None]
        weights[:2] = weights[2]
    zero = np.tensordot(weights[0], indices.offsets, 1)
    sample = _sample(stack)
    pattern = np.tensordot(weights[0], sample, 1)
    pattern /= np.sum(pattern**2, axis=(1, 2), keepdims=True) * len(pattern) + 1e-300
    probe = np.tensordot(weights[0].T, pattern, 1)
    shape, scaled = indices.shape, shifts / scale[:, None]
    return Variation(shape, scaled, powers, coefficients, weights, zero, probe)


def flatten(variation: Variation, stack: Stack) -> Stack:
    layout, weights = stack.layout, variation.weights
    cells = cells_of(layout.grid, variation.shape)
    scaled = cells.expand(variation.scaled)
    seen = filter_maps(stack, weights[None])
    seen -= cells.expand(variation.zero * _offset_share(variation, stack))
    sources = np.zeros_like(seen)
    change = np.empty((len(stack.values), *seen.shape[1:]), np.float32)
    _improve(variation, scaled, seen, sources, change)
    if not layout.same_beam:
        ratio = layout.ratio.T[:, None]
        for _ in range(PASSES - 1):
            miss = seen - sources - filter_maps(_bare(layout, change), (weights * ratio)[None])
            _improve(variation, scaled, miss, sources, change)
        change = filter_maps(_bare(layout, change), (ratio * np.eye(len(change)))[None])
    for own, values in zip(change, stack.values, strict=True):
        np.subtract(values, own, out=own)
    flat = make_stack(layout, list(change))
    if flat.removed is None or stack.removed is None:
        return flat
    return replace(flat, removed=flat.removed + stack.removed)


def _improve(
    variation: Variation, scaled: Array, miss: Array, sources: Array, change: Array
) -> None:
    """Add (1 + W dA)^-1 miss to the sources, and set change[channel, stokes, pixel] to dA s."""
    count = len(sources)

    def work(block: slice) -> None:
        columns = variation.coefficients @ _monomials(scaled[:, block], variation.powers)
        system = (variation.weights[0] @ columns).swapaxes(0, 1) + np.eye(count)[..., None]
        sources[..., block] += np.einsum("cep,esp->csp", invert(system), miss[..., block])
        change[..., block] = np.einsum("cdp,csp->dsp", columns, sources[..., block])

    over_blocks(work, scaled.shape[1])


def _bare(layout: Layout, maps: Array) -> Stack:
    return Stack(layout, tuple(maps))


def _offset_share(variation: Variation, stack: Stack) -> float:
    """How much of the fitted sky these maps hold, and so of its zero levels: 1 for the maps that
    were fitted or for a split of them, and 0 for noise. This keeps `flatten` linear."""
    return float(np.vdot(variation.probe, _sample(stack)))


def _sample(stack: Stack) -> Array:
    """[channel, stokes, sample], less the mean."""
    step = stack.layout.grid.size // SAMPLES | 1
    sample = np.array([own[:, ::step] for own in stack.values], float)
    return np.asarray(sample - sample.mean(-1, keepdims=True))


def _polynomial(
    model: SkyModel, mean: Array, varying: Array, shifts: Array, scale: Array
) -> tuple[Array, Array]:
    """The powers and coefficients of `Variation`, by least squares on Chebyshev points."""
    owners, powers, found = model.owners[varying], [], []
    for source in np.unique(owners):
        own = np.flatnonzero(owners == source)
        degree = DEGREE if len(own) < 4 else 1  # only a free column has so many, and it is linear
        terms = [
            each for each in product(range(degree + 1), repeat=len(own)) if 0 < sum(each) <= degree
        ]
        exponents = np.zeros((len(terms), len(varying)), int)
        exponents[:, own] = terms
        angles = np.random.default_rng(0).uniform(0, np.pi / 2, (len(varying), 30 * len(terms)))
        points = shifts.min(1)[:, None] + np.ptp(shifts, axis=1)[:, None] * np.sin(angles) ** 2
        theta = np.tile(mean, (points.shape[1], 1))
        theta[:, varying] += points.T
        change = model.column(source, theta) - model.column(source, mean)
        basis = _monomials(points / scale[:, None], exponents)
        powers.append(exponents)
        found.append(np.linalg.lstsq(basis.T, change)[0].T)
    ends = np.cumsum([len(each) for each in powers])
    coefficients = np.zeros((len(found), len(model.bands), ends[-1]))
    for target, own, end in zip(coefficients, found, ends, strict=True):
        target[:, end - own.shape[1] : end] = own
    return np.concatenate(powers), coefficients


def _monomials(values: Array, powers: Array) -> Array:
    """[term, point] from values[parameter, point]."""
    ladder = np.ones((powers.max() + 1, *values.shape))
    for power in range(1, len(ladder)):
        np.multiply(ladder[power - 1], values, out=ladder[power])
    return np.asarray(ladder[powers, np.arange(len(values))].prod(1))
