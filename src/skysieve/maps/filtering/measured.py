"""The CMB filter for a sky that the model does not fit: least variance, by measured covariances.

In each bin that is a regression of one combination of the channels on the CMB-free ones, the
templates. Alone, a bin of n modes would cancel (channels - 1) / n of the CMB by chance, and more if
a calibration error leaves some CMB in the templates. So the bins are fitted together. The
weights depart from the fitted model's by a random walk, whose steps are as large as the data demand
and no larger. The channels' gains are nuisance parameters, told from foregrounds by their spectrum.
"""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.pixels.linear import diagonal, invert_scaled, matrix_power, transpose

STEPS = 12
DEAD = 1e8  # the variance given to a channel whose beam has vanished, over that of the best
GAIN_ERROR = 0.005  # of a channel's calibration
BEAM_ERROR = 0.001  # of its gain in one bin
NOISE_WIDTH = 0.3  # of the prior on the noise that the changes add, over that of the model's map
FIRST_BIN = 0.2  # the share of its modes that count, since the largest few hold most of the power


def least_variance_weights(binned: Binned, response: Array, guess: Array) -> tuple[Array, Array]:
    """weights[bin, channel] with unit response to response[channel], and the variance [bin] that
    their own uncertainty adds to the map. `guess` is from `model_weights`."""
    weights, added = np.zeros_like(binned.noise), np.zeros_like(binned.count)
    for field in np.unique(binned.field):
        own = binned.field == field
        weights[own], added[own] = _one_field(binned.select(own), response, guess[own])
    return weights, added


def _one_field(binned: Binned, response: Array, guess: Array) -> tuple[Array, Array]:
    size, count = len(response) - 1, binned.count.copy()
    scale = np.sqrt(diagonal(binned.covariance)[0]) + 1e-150
    response, covariance = response / scale, binned.covariance / np.outer(scale, scale)
    best = np.where(binned.live, diagonal(covariance), np.inf).min(1, keepdims=True) + 1e-100
    noise = np.where(binned.live, binned.noise / scale**2, DEAD * best)
    guess = guess * scale
    usual = np.sum(guess**2 * noise, axis=1)
    floor = np.where(binned.live, 1e-12 * diagonal(covariance) + 1e-100, noise)
    covariance = covariance + np.eye(size + 1) * floor[:, None]

    # Each bin's own solution, and templates scaled so that a unit of each doubles its variance.
    alone = np.linalg.solve(covariance, response)
    variance = 1 / (alone @ response)
    alone *= variance[:, None]
    variance *= count / np.maximum(count - size, 1)
    free = np.linalg.svd(response[None])[2][1:].T
    root = np.linalg.cholesky(free.T @ covariance @ free / variance[:, None, None])
    templates = free @ transpose(np.linalg.inv(root))
    count[0] *= FIRST_BIN

    # The unknowns are the templates' coefficients in the true weights less `alone`.
    gains = transpose(templates) * response
    shared = gains.reshape(-1, size + 1)
    chance = np.eye(size) / count[:, None, None] + BEAM_ERROR**2 * gains @ transpose(gains)
    precision = invert_scaled(_blocks(chance) + GAIN_ERROR**2 * shared @ shared.T)
    quiet = transpose(templates) * (noise / (len(count) * NOISE_WIDTH**2 * usual[:, None]))[:, None]
    score = -(quiet @ (alone - guess)[..., None]).ravel()
    ruler = transpose(root[:-1]) @ free.T
    difference = np.zeros((len(count) - 1, size, len(count), size))
    steps = np.arange(len(count) - 1)
    difference[steps, :, steps], difference[steps, :, steps + 1] = (
        -np.eye(size),
        ruler @ templates[1:],
    )
    offset = (ruler @ np.diff(alone - guess, axis=0)[..., None])[..., 0]
    change, errors = _walk(
        precision + _blocks(quiet @ templates), score, difference.reshape(-1, len(score)), offset
    )
    weights = (alone + (templates @ change.reshape(-1, size, 1))[..., 0]) * binned.live
    weights /= (weights @ response)[:, None] + 1e-300
    return weights / scale, np.diag(errors).reshape(-1, size).sum(1) * variance


def _walk(precision: Array, score: Array, difference: Array, offset: Array) -> tuple[Array, Array]:
    """The posterior mean and covariance of x, whose steps are difference @ x + offset[step, i].

    A step is measured by the share of the map's variance that it would change. Its prior size is
    MacKay's fixed point of the marginal likelihood, held not to fall with multipole: weights change
    where the noise takes over, while large scales have too few modes to show a real change.
    """
    from scipy.optimize import isotonic_regression

    size, shares = offset.shape[1], np.full(len(offset), 1e-3)
    for _ in range(STEPS):
        stiff = difference.T / np.repeat(shares, size)
        errors = invert_scaled(precision + stiff @ difference)
        mean = errors @ (score - stiff @ offset.ravel())
        moved = np.sum(((difference @ mean).reshape(offset.shape) + offset) ** 2, axis=1)
        unknown = np.sum(errors @ stiff * difference.T, axis=0).reshape(offset.shape).sum(1)
        determined = np.maximum(size - unknown, 1e-6)
        shares = np.clip(isotonic_regression(moved / determined, weights=determined).x, 1e-8, 1e3)
    return mean, errors


def _blocks(matrices: Array) -> Array:
    """The block-diagonal matrix of matrices[block, i, j]."""
    spread = np.einsum("ab,aij->aibj", np.eye(len(matrices)), matrices)
    return np.asarray(spread.reshape(len(matrices) * matrices.shape[1], -1))


def model_weights(binned: Binned, mixing: Array, cmb: int) -> tuple[Array, Array]:
    """The weights [bin, channel] of least variance were the model exact, and the power [bin] of the
    foregrounds that they leave: those fainter than the noise are not worth removing."""
    whitening, sources = binned.noise**-0.5, ProfileLikelihood(binned, mixing).source_covariance()
    white = whitening[..., None] * mixing
    rms = np.sqrt(diagonal(sources))[..., None] + 1e-150
    root = rms * matrix_power(sources / rms / transpose(rms), 0.5)
    root[:, cmb] = 0
    basis, singular, _ = np.linalg.svd(white @ root)
    strength = np.pad(singular**2, [(0, 0), (0, len(mixing) - singular.shape[1])])
    along = np.einsum("bdk,bd->bk", basis, white[..., cmb])
    kept = along / (1 + strength)
    kept /= np.sum(kept * along, axis=1, keepdims=True) + 1e-300
    return whitening * np.einsum("bdk,bk->bd", basis, kept), np.sum(kept**2 * strength, axis=1)
