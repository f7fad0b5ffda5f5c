"""Source densities by deconvolution (Bedini et al., eqs. 17-18), and the estimate they allow.

A unit-response map is y = s + n with Gaussian n, so p(y) is p(s) convolved with a known kernel.
The logarithm of p(s) is a spline, which makes p(s) positive. It maximises the Poisson likelihood
of the histogram of y less a roughness penalty, whose weight maximises the marginal likelihood.
"""

import math
from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.numerics import spline_matrix

CELLS = 200
SPLINES = 44
MOST_SAMPLES = 2**19
"""A histogram of this many pixels is already far more precise than its deconvolution."""
FEWEST_SAMPLES = 20
NOISE_GROUPS = 4
"""Pixels are deconvolved in groups by their noise, since the sky may differ between them."""
FEWEST_IN_GROUP = 2000
NOISE_LEVELS = 8
"""Uneven noise is a mixture of this many Gaussians, each for an equal share of the pixels."""
MOST_STEPS = 60
SMOOTHING_RANGE = (1e-2, 1e6)


@dataclass(frozen=True)
class Density:
    """Piecewise-constant densities on common cells. Each integrates to 1."""

    edges: Array
    """[cell + 1], in the map's unit. Cells widen toward the tails."""
    source: Array
    """[cell]: p(s), with the noise removed."""
    observed: Array
    """[cell]: p(y), the raw histogram."""
    smoothing: float
    """The weight that was given to the roughness penalty."""

    @property
    def centres(self) -> Array:
        return np.asarray((self.edges[1:] + self.edges[:-1]) / 2)


def source_density(
    values: Array, noise_rms: float | Array, smoothing: float | None = None
) -> Density:
    """Solve eq. 18 for p(s), given a unit-response map and its noise (one rms, or one a pixel).

    Pixels where either is not finite are left out. `smoothing` is chosen from the data by default.
    """
    stride = -(-np.size(values) // MOST_SAMPLES) | 1  # odd, so as not to pick whole columns
    samples = np.ravel(values)[::stride].astype(float)
    rms = np.broadcast_to(noise_rms, np.shape(values)).flat[::stride]
    good = np.isfinite(samples) & np.isfinite(rms)
    samples, rms = samples[good], rms[good]
    if samples.size < FEWEST_SAMPLES or not np.ptp(samples):
        cause = f"a density needs at least {FEWEST_SAMPLES} finite pixels that differ"
        raise InputError("values", cause, "Give a larger map")

    edges = _cell_edges(np.sort(samples))
    widths, groups = np.diff(edges), [(samples, rms)]
    if np.ptp(rms) > 0:
        count = min(NOISE_GROUPS, max(samples.size // FEWEST_IN_GROUP, 1))
        groups = [(samples[own], rms[own]) for own in np.array_split(np.argsort(rms), count)]
    observed, source, weights = np.zeros(CELLS), np.zeros(CELLS), []
    for seen, noise in groups:
        counts = np.diff(np.r_[0, np.searchsorted(np.sort(seen), edges[1:-1]), seen.size])
        blur = _mixed_blur(edges, noise, NOISE_LEVELS // len(groups))
        mass, weight = _deconvolve(counts, blur, widths, smoothing)
        observed, source = observed + counts, source + seen.size * mass
        weights.append(weight)
    scale = samples.size * widths
    return Density(edges, source / scale, observed / scale, float(np.median(weights)))


def posterior_mean(values: Array, noise_rms: float | Array, density: Density) -> Array:
    """Each pixel's E[s | y] under `density`: the Bayesian estimate foreseen in section 5."""
    rms = np.broadcast_to(noise_rms, np.shape(values))
    good = np.isfinite(values) & np.isfinite(rms) & (rms > 0)
    estimate = np.where(rms == 0, values, np.nan)
    if not good.any():
        return estimate
    seen, rms = np.asarray(values)[good], rms[good]
    # The shift E[s | y] - y is smooth in y and in the noise level, so it is tabulated in both.
    levels = np.unique(np.quantile(rms[:: 1 + rms.size // MOST_SAMPLES], np.linspace(0, 1, 13)))
    nodes = np.interp(np.arange(4 * CELLS + 1) / 4, np.arange(CELLS + 1), density.edges)
    shift = np.zeros(seen.size)
    for level, unit in zip(levels, np.eye(levels.size), strict=True):
        share = np.interp(rms, levels, unit)
        near = share > 0
        shift[near] += share[near] * np.interp(seen[near], nodes, _shift(nodes, level, density))
    estimate[good] = seen + shift
    return estimate


def _shift(nodes: Array, rms: float, density: Density) -> Array:
    """Tweedie's formula: E[s | y] - y = rms^2 p'(y) / p(y)."""
    distance = (nodes[:, None] - density.edges) / rms
    likelihood = -np.diff(_normal_cdf(distance)) @ density.source
    slope = -np.diff(_normal(distance)) @ density.source
    return np.asarray(rms * slope / np.maximum(likelihood, np.finfo(float).tiny))


def _cell_edges(ordered: Array) -> Array:
    """Even in the core and logarithmic in the tails, which for foregrounds are very long."""
    low, centre, high = ordered[(np.array([0.25, 0.5, 0.75]) * ordered.size).astype(int)]
    scale = (high - low) or ordered.std()
    first, last = np.arcsinh((ordered[[0, -1]] - centre) / scale)
    return np.asarray(centre + scale * np.sinh(np.linspace(first, last, CELLS + 1)))


def _normal(z: Array) -> Array:
    return np.asarray(np.exp(-0.5 * z**2) / np.sqrt(2 * np.pi))


def _normal_cdf(z: Array) -> Array:
    """SciPy has this, but takes longer to import than a small run takes in all."""
    cdf, near = (z > 0).astype(float), (z > -38) & (z < 9)
    cdf[near] = np.fromiter(map(math.erfc, (-z[near] / math.sqrt(2)).tolist()), float) / 2
    return cdf


def _mixed_blur(edges: Array, rms: Array, count: int) -> Array:
    """As `_blur`, for a mixture of `count` Gaussians that stands for rms[pixel]."""
    if not np.ptp(rms):
        return _blur(edges, rms[0])
    levels = [np.sqrt(np.mean(own**2.0)) for own in np.array_split(np.sort(rms), count)]
    return np.asarray(np.mean([_blur(edges, level) for level in levels], axis=0))


def _blur(edges: Array, rms: float) -> Array:
    """[observed cell, source cell]: the chance that noise moves a value from one to the other."""
    if rms == 0:
        return np.eye(CELLS)
    # The twice-integrated Gaussian, less the ramp that it tends to (which gives the identity).
    upper, tail = np.triu_indices(len(edges)), np.empty((len(edges),) * 2)
    distance = (edges[upper[1]] - edges[upper[0]]) / rms
    tail[upper] = tail.T[upper] = rms * (_normal(distance) - distance * _normal_cdf(-distance))
    chance = np.maximum(np.eye(CELLS) - np.diff(np.diff(tail, axis=0), axis=1) / np.diff(edges), 0)
    # The outer cells are open: no value was seen beyond them.
    chance[0] += np.maximum(-np.diff(tail[0]) / np.diff(edges), 0)
    chance[-1] += np.maximum(np.diff(tail[-1]) / np.diff(edges), 0)
    return np.asarray(chance)


def _deconvolve(
    counts: Array, blur: Array, widths: Array, smoothing: float | None
) -> tuple[Array, float]:
    """The probability of each cell, and the penalty's weight, by penalised Fisher scoring."""
    basis, order = spline_matrix(np.linspace(1, SPLINES - 2, CELLS), SPLINES), 3
    difference = np.diff(np.eye(SPLINES), order, axis=0)
    roughness = difference.T @ difference
    log_widths = np.log(widths / widths.mean())
    floor = 1e-9  # of a count: keeps empty tails finite

    def expect(spline: Array) -> tuple[Array, Array]:
        source = np.exp(np.minimum(basis @ spline + log_widths, 50))
        return source, blur @ source + floor

    def cost(spline: Array) -> float:
        expected = expect(spline)[1]
        penalty = weight * np.sum((difference @ spline) ** 2) / 2
        return float(expected.sum() - counts @ np.log(expected) + penalty)

    weight = 10.0 if smoothing is None else smoothing
    start = np.log(counts + 0.5) - log_widths
    spline = np.linalg.solve(basis.T @ basis + roughness, basis.T @ start)
    for _ in range(MOST_STEPS):
        source, expected = expect(spline)
        slopes = blur @ (source[:, None] * basis)
        information = slopes.T @ (slopes / expected[:, None])
        inverse = np.linalg.inv(information + weight * roughness + floor * np.eye(SPLINES))
        step = inverse @ (slopes.T @ (counts / expected - 1) - weight * roughness @ spline)
        before = cost(spline)
        while (gain := before - cost(spline + step)) < 0 and np.abs(step).max() > floor:
            step /= 2
        spline, previous = spline + step, weight
        if smoothing is None:
            # Schall's fixed point of the marginal likelihood.
            freedom = np.sum(inverse * information) - order
            rough = np.sum((difference @ spline) ** 2) + floor
            weight = float(np.clip(freedom / rough, *SMOOTHING_RANGE))
        if gain < 1e-3 and abs(weight - previous) <= 0.02 * previous:
            break
    source = expect(spline)[0]
    return source / source.sum(), weight
