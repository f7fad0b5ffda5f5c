"""The CMB filter for a sky that the model does not fit: least variance, by measured covariances.

In each bin that is a regression of one combination of the channels on the CMB-free ones, the
templates. Alone, a bin of n modes would cancel (channels - 1) / n of the CMB by chance, and more if
a calibration error leaves some CMB in the templates. So the bins are fitted together, under a
Gaussian prior about weights that already allow for spectra that vary. The channels' gains are
nuisance parameters, told from foregrounds by their spectrum.
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.threads import over_items
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.pixels.linear import diagonal, matrix_power, transpose

DEAD = 1e8  # the variance given to a channel whose beam has vanished, over that of the best
GROSS_GAINS = np.array([1, 4, 16])  # times their prior; each is a hundredth as likely as the last
BEAM_ERROR = 0.001  # of its gain in one bin
FIRST_BIN = 0.2  # the share of its modes that count, since the largest few hold most of the power
AVOIDABLE = 0.3  # the power that a guess leaves and better weights would not, over that expected
AVOIDABLE_WIDTH = 1.5  # of the prior on its logarithm
REACH = 5.0  # in ln(ell): how far a change of the weights persists


@dataclass(frozen=True, eq=False)
class Guess:
    """weights[bin, channel] from the model. `foregrounds` [bin] is the power that they leave of its
    components, and `expected` all that they should leave: that, its departures and the noise."""

    weights: Array
    foregrounds: Array
    expected: Array


def model_weights(binned: Binned, fit: Fit, gains: Array | None) -> Guess:
    """Those of least variance, which leave any foreground that is fainter than the noise.

    Each channel's gain may be off by gains[channel], and each law's parameters vary over the sky
    by their spread: large scales have too few modes to show it. With None, the model is exact.
    """
    mixing, cmb, whitening = fit.mixing, fit.model.cmb, binned.noise**-0.5
    sources = ProfileLikelihood(binned, mixing).source_covariance()
    rms = np.sqrt(diagonal(sources))[..., None] + 1e-150
    root = rms * matrix_power(sources / rms / transpose(rms), 0.5)
    sky = np.linalg.norm(whitening[..., None] * mixing @ root, axis=-1)
    root[:, cmb] = 0
    known = every = whitening[..., None] * mixing @ root
    if gains is not None:
        owners, columns = fit.model.variations(fit.theta)
        varying = whitening[..., None] * columns.T * transpose(rms[:, owners])
        every = np.concatenate([known, varying, sky[:, None] * np.diag(gains)], -1)
    basis, singular, _ = np.linalg.svd(every)
    strength = np.pad(singular**2, [(0, 0), (0, len(mixing) - singular.shape[1])])
    along = np.vecmat(whitening * mixing[:, cmb], basis)
    kept = along / (1 + strength)
    expected = 1 / (np.sum(kept * along, axis=1) + 1e-300)
    white = np.matvec(basis, kept) * expected[:, None]
    return Guess(whitening * white, np.sum(np.vecmat(white, known) ** 2, axis=1), expected)


def least_variance_weights(
    binned: Binned, response: Array, guess: Guess, gains: Array, most: float
) -> tuple[Array, Array]:
    """weights[bin, channel] with unit response to response[channel], and the variance [bin] that
    their own uncertainty adds to the map.

    Their change from the `guess` adds at `most` this error to the response, given the `gains`.
    """
    weights, added = np.zeros_like(binned.noise), np.zeros_like(binned.count)

    def work(own: Flags) -> None:
        weights[own], added[own] = _one_field(
            binned.select(own), response, guess.weights[own], guess.expected[own], gains
        )

    over_items(work, [binned.field == field for field in np.unique(binned.field)])
    errors = response * gains
    kept = _safe_share(guess.weights * errors, (weights - guess.weights) * errors, most)
    weights = guess.weights + kept[:, None] * (weights - guess.weights)
    return weights, kept**2 * added + (1 - kept**2) * guess.expected


def _safe_share(start: Array, change: Array, most: float) -> Array:
    """[bin]: how much of a change of the weights to make. Each is [bin, channel], as errors of the
    response to the CMB.

    The gains are nuisance parameters only to first order. Weights whose response they leave very
    uncertain can lower the variance by cancelling the CMB itself.
    """
    limit = np.maximum(most, np.linalg.norm(start, axis=1))
    return np.asarray(limit / np.maximum(np.linalg.norm(change, axis=1), limit))


def _one_field(
    binned: Binned, response: Array, guess: Array, expected: Array, gains: Array
) -> tuple[Array, Array]:
    size, count = len(response) - 1, binned.count.copy()
    scale = np.sqrt(diagonal(binned.covariance)[0]) + 1e-150
    response, covariance = response / scale, binned.covariance / np.outer(scale, scale)
    best = np.where(binned.live, diagonal(covariance), np.inf).min(1, keepdims=True) + 1e-100
    noise = np.where(binned.live, binned.noise / scale**2, DEAD * best)
    floor = np.where(binned.live, 1e-12 * diagonal(covariance) + 1e-100, noise)
    covariance, guess = covariance + np.eye(size + 1) * floor[:, None], guess * scale

    # Each bin's own solution, and templates scaled so that a unit of each doubles its variance.
    alone = np.linalg.solve(covariance, response)
    variance = 1 / (alone @ response)
    alone *= variance[:, None]
    variance *= count / np.maximum(count - size, 1)
    free = np.linalg.svd(response[None])[2][1:].T
    root = np.linalg.cholesky(free.T @ covariance @ free / variance[:, None, None])
    templates = free @ transpose(np.linalg.inv(root))
    count[0] *= FIRST_BIN

    # The unknowns are the templates' coefficients in the true weights less the guess.
    leaks = transpose(templates) * response
    total = np.vecdot(guess, np.matvec(covariance, guess))
    shared = (leaks * gains * (total / variance)[:, None, None]).reshape(-1, size + 1)
    chance = np.eye(size) / count[:, None, None] + BEAM_ERROR**2 * leaks @ transpose(leaks)
    noisy = transpose(templates) * (noise / variance[:, None])[:, None] @ templates
    change, errors = _posterior(
        np.vecmat((alone - guess) @ free, root).ravel(),
        [_blocks(chance) + own**2 * shared @ shared.T for own in GROSS_GAINS],
        _one_change(root, noisy, binned.count * variance) * (binned.count @ expected) / size,
        _drifting_change(root, expected / variance, binned.ell[:, 1]) / size,
    )
    weights = (guess + np.matvec(templates, change.reshape(-1, size))) * binned.live
    weights /= (weights @ response)[:, None] + 1e-300
    return weights / scale, errors.reshape(-1, size).sum(1) * variance


def _one_change(root: Array, noisy: Array, power: Array) -> Array:
    """[unknown, unknown]: the covariance of a change that is the same on all scales, as a wrong
    spectrum calls for. Each template's part adds a unit to the sum of power[bin] times its square.

    It acts only on what stands above the noise, whose share of the templates is `noisy`.
    """
    shares, axes = np.linalg.eigh(noisy)
    signal = axes * np.clip(1 - shares, 0, 1)[:, None] @ transpose(axes) @ transpose(root)
    scale = np.repeat(np.sqrt(power), root.shape[1])[:, None]
    basis = np.linalg.qr(scale * signal.reshape(len(scale), -1))[0] / scale
    return np.asarray(basis @ basis.T)


def _drifting_change(root: Array, shares: Array, ell: Array) -> Array:
    """The same, of a change that drifts with ell, and has the variance shares[bin] in each unknown.

    Each bin's templates are turned to be as like the last bin's as they can.
    """
    left, _, right = np.linalg.svd(np.linalg.solve(root[1:], root[:-1]))
    turns = [np.eye(root.shape[1])]
    for step in left @ right:
        turns.append(step @ turns[-1])
    basis = np.concatenate(np.sqrt(shares)[:, None, None] * turns)
    place = np.repeat(np.log(ell), root.shape[1])
    return np.asarray(basis @ basis.T * np.exp(-np.abs(place[:, None] - place) / REACH))


def _posterior(
    seen: Array, chances: list[Array], fixed: Array, drifting: Array
) -> tuple[Array, Array]:
    """The mean and variance of x, given that `seen` is x plus an error with one of the covariances
    `chances`, which follow GROSS_GAINS.

    Its prior's covariance is `fixed` and `drifting`, each times AVOIDABLE. The marginal likelihood
    weighs the `chances`, and a factor on `drifting`: a gross misfit frees the weights.
    """
    steps, found = np.linspace(-4, 10, 57), []
    for rank, chance in enumerate(chances):
        white, log_det = _whitening(chance + AVOIDABLE * fixed)
        values, axes = np.linalg.eigh(white @ drifting @ white.T)
        totals = 1 + AVOIDABLE * np.exp(AVOIDABLE_WIDTH * steps)[:, None] * np.maximum(values, 0)
        along, back = axes.T @ white @ seen, chance @ white.T @ axes
        cost = (np.sum(along**2 / totals + np.log(totals), axis=1) + steps**2) / 2
        cost += rank * np.log(100) + log_det / 2
        found.append(
            (cost, seen - along / totals @ back.T, np.diag(chance) - 1 / totals @ back.T**2)
        )
    cost, means, variances = map(np.concatenate, zip(*found, strict=True))
    odds = np.exp(cost.min() - cost)
    mean = odds @ means / odds.sum()
    return mean, odds @ (np.maximum(variances, 0) + (means - mean) ** 2) / odds.sum()


def _whitening(covariance: Array) -> tuple[Array, float]:
    """The inverse of a root, and the log of the determinant. Rounding may defeat Cholesky's."""
    rms = np.sqrt(np.diag(covariance))
    values, axes = np.linalg.eigh(covariance / np.outer(rms, rms))
    values = np.maximum(values, 1e-14 * values[-1])
    return (axes / np.sqrt(values)).T / rms, float(np.log(values * rms**2).sum())


def _blocks(matrices: Array) -> Array:
    """The block-diagonal matrix of matrices[block, i, j]."""
    spread = np.einsum("ab,aij->aibj", np.eye(len(matrices)), matrices)
    return np.asarray(spread.reshape(len(matrices) * matrices.shape[1], -1))
