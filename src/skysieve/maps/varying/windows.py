"""Index maps from fits in sliding windows, each half as wide as the last.

The wider fit is the prior of the next, with the variance that the sky is found to have on that
scale. A bright patch therefore follows its own data, and a faint one keeps the wider fit.
Matrices are [parameter, parameter, cell].
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.linear import invert
from skysieve.maps.varying.cells import Cells

MOST_GAIN = 100.0  # a window may lower the variance this much; beyond, all its cells weigh alike
FALL = 5.0  # of the variance from one scale to the next, where the data cannot tell
REFITTED = 0.25  # of the wider fit's variance, added to the prior: that fit used the same data
LOPSIDED = 3.0  # times a scale's variance: the error of a window with data only in its tail
SAMPLES = 2000
STEPS = 8
LEAST = 1e-14  # of a parameter's squared spread


@dataclass(frozen=True, eq=False)
class LocalFit:
    """shifts      [1 + draw, parameter, cell]: the fit, then what each draw of errors did to it.
    covariance  of the fit, from noise, on the scales that the windows resolve.
    unresolved  [parameter]: the sky's variance on smaller scales.
    """

    shifts: Array
    covariance: Array
    unresolved: Array


def fit_windows(
    cells: Cells, scores: Array, information: Array, widths: Array, spread: Array, prior: Array
) -> LocalFit:
    """The shift for which scores[0] = information times shift, plus noise, plus errors that are
    shared across the sky, like the draws scores[1:]. `scores` is [1 + draw, parameter, cell].

    By parameter: `widths` is the FWHM of the finest window in radians, `spread` bounds the
    variation, and `prior` is the variance of the mean over the sky.
    """
    own, precision = absorb(scores, information, _diagonal(spread**2 * cells.size / MOST_GAIN**2))
    own, precision = _discount(own.sum(-1, keepdims=True), precision.sum(-1, keepdims=True), spread)
    covariance = invert(precision + _diagonal(1 / prior))
    shifts = times(covariance, own) * np.ones(cells.size)
    variance, seen = spread**2, information.any((0, 1)).astype(float)
    for width in _ladder(cells, widths):
        active, count = widths < 1.01 * width, cells.in_window(width)
        # What a window does not resolve is noise that no brightness overcomes.
        rough = _diagonal(variance * count / MOST_GAIN)
        own, precision = absorb(scores - times(information, shifts), information, rough)
        own = count * cells.smooth(own, width) * active[:, None]
        precision = _window_sum(cells, precision, width) * np.outer(active, active)[..., None]
        found = _sky_variance(own, precision, covariance, variance, spread, count)
        variance = np.where(active, found, variance)
        added = _diagonal(variance * active)
        room = added + REFITTED * covariance * (active[:, None] == active)[..., None]
        own, usable = _discount(own, precision, spread)
        posterior = invert(invert(room) + usable)
        shifts += times(posterior, own)
        covariance = _next_covariance(covariance, added, posterior, usable)
        # Beside a mask or an edge, a window extrapolates.
        empty = np.clip(1 - cells.smooth(seen, width), 0, 1)
        covariance += added * LOPSIDED * empty * np.einsum("klp,lkp->kp", posterior, usable)
    left = scores - times(information, shifts)
    unresolved = _sky_variance(left, information, covariance, variance, spread, 1.0)
    return LocalFit(shifts, covariance, unresolved)


def patch_errors(cells: Cells, information: Array, widths: Array, spread: Array) -> Array:
    """[parameter, cell]: the error of a fit in one window, with no help from a wider one."""
    errors, floor = np.empty(information.shape[1:]), _diagonal(spread**2 / MOST_GAIN**2)
    information = absorb(information[:0], information, floor)[1]
    for width in np.unique(widths):
        alone = invert(_window_sum(cells, information, width) + _diagonal(spread**-2.0))
        errors[widths == width] = np.sqrt(np.einsum("kkp->kp", alone))[widths == width]
    return errors


def absorb(scores: Array, information: Array, variance: Array) -> tuple[Array, Array]:
    """The scores and information that are left when each cell's parameters stray by `variance`."""
    precision = invert(variance.copy())
    factor = _product(precision, invert(precision + information))
    return times(factor, scores), _product(factor, information)


def times(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("klp,...lp->...kp", matrices, vectors))


def _product(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("klp,lmp->kmp", first, second))


def _diagonal(values: Array) -> Array:
    return np.diag(values)[..., None]


def _window_sum(cells: Cells, matrices: Array, width: float) -> Array:
    upper, sums = np.triu_indices(len(matrices)), np.empty_like(matrices)
    sums[upper] = sums[upper[::-1]] = cells.in_window(width) * cells.smooth(matrices[upper], width)
    return sums


def _ladder(cells: Cells, widths: Array) -> Array:
    """From about a third of the field down to the finest window."""
    field = cells.side * np.sqrt(cells.size) / 2
    steps = max(int(np.log2(max(field, widths.max()) / widths.min()) + 1e-6), 0)
    return np.asarray(widths.min() * 2.0 ** np.arange(steps, -1, -1))


def _discount(scores: Array, information: Array, spread: Array) -> tuple[Array, Array]:
    """Count the shared errors as noise in each window."""
    if len(scores) == 1:
        return scores, information
    errors = times(invert(information + _diagonal(spread**-2.0 / MOST_GAIN)), scores[1:])
    variance = np.einsum("jkp,jlp->klp", errors, errors) + _diagonal(LEAST * 1e4 * spread**2)
    return absorb(scores, information, variance)


def _next_covariance(wider: Array, added: Array, posterior: Array, information: Array) -> Array:
    """What a window misses of the variance `added` on its scale, its noise, and what it leaves of
    the `wider` fit's error. That came from the same noise, so it goes only at a high gain."""
    gain = _product(posterior, information)
    kept = np.eye(len(gain))[..., None] - gain
    missed = _product(_product(kept, added), kept.swapaxes(0, 1))
    learnt = _product(_product(gain.swapaxes(0, 1), information), gain)
    return np.asarray(missed + _product(gain, posterior) + invert(invert(wider.copy()) + learnt))


def _sky_variance(
    scores: Array, information: Array, fitted: Array, wider: Array, spread: Array, count: float
) -> Array:
    """[parameter]: the variance of the sky that explains the scatter of the scores.

    Of the values that the data allow, it is the nearest to a steady fall from the `wider` scale's.
    `fitted` is the covariance of the wider fit, which took up about twice as much of the noise.
    A score is independent of those more than `count` cells away.
    """
    useful = np.flatnonzero(np.einsum("kkp,k->p", information, spread**2) > 1e-6)
    picks = useful[:: len(useful) // SAMPLES | 1]
    fitted = np.broadcast_to(fitted, information.shape)[..., picks]
    scores, information = scores[..., picks], information[..., picks]
    share = min(len(useful) / count / max(len(picks), 1), 1.0) / 2
    variance, limit = wider / FALL, spread**2
    for _ in range(STEPS):
        own, precision = absorb(scores, information, _diagonal(variance))
        squares = share * np.sum(own**2, axis=-1)
        shared, expected = squares[1:].sum(0), share * np.einsum("kkp->k", precision)
        curvature = share * np.sum(precision**2, axis=-1) + np.diag(limit**-2.0)
        inverse = invert(curvature[..., None])[..., 0]
        likeliest = variance + inverse @ (squares[0] - expected - shared)
        variance = np.clip(likeliest, np.maximum(variance / 30, LEAST * limit), limit)
    taken = 2 * share * np.einsum("klp,lmp,mkp->k", precision, fitted, precision)
    margin = np.sqrt(np.diag(inverse)) + np.diag(inverse) * shared
    low = np.maximum(likeliest, 0) - margin
    high = np.maximum(likeliest + np.diag(inverse) * taken, 0) + margin
    return np.asarray(np.clip(np.clip(wider / FALL, low, high), LEAST * limit, limit))
