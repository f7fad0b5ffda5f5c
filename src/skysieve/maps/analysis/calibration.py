"""What the channels' gains and frequencies leave uncertain, in the parameters and in the maps."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.analysis.estimation import Estimation
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.fitting.calibration import calibration_information, calibration_response
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.pixels.linear import invert_scaled
from skysieve.maps.pixels.masks import sample_of

SAMPLES = 2**13


@dataclass(frozen=True, eq=False)
class CalibrationErrors:
    """parameters [parameter]: 1 sigma. leaks [direction, component, source]: the part of each
    source that enters each map on large scales, for 1 sigma along independent directions."""

    parameters: Array
    leaks: Array

    def of_maps(self, maps: Array, region: Array | None) -> Array:
        """[component]: the rms in maps[component, stokes, pixel], within region[pixel]."""
        sample = maps[..., sample_of(region, maps.shape[-1], SAMPLES)].astype(float)
        sample = sample[..., np.isfinite(sample).all((0, 1))]
        count = max(sample.shape[-1], 1)
        sample = (sample - sample.sum(-1, keepdims=True) / count).reshape(len(maps), -1)
        covariance = sample @ sample.T / (count * maps.shape[1])
        return np.asarray(np.sqrt(np.abs(np.vecdot(self.leaks @ covariance, self.leaks).sum(0))))


def calibration_errors(found: Estimation, filters: Filters, priors: Array) -> CalibrationErrors:
    """Under priors[2 or more, channel] on the gains and frequencies. Where the data have been shown
    to need no more of those errors, they narrow the priors."""
    fit, widths = found.fit, priors[:2].ravel()
    binned = found.binned.with_noise(found.binned.noise * found.goodness.excess[:, None])
    directions = np.diag(widths)
    if not found.noise.size and (found.refinement or not found.goodness.exceeds_noise):
        information = calibration_information(fit, binned) * np.outer(widths, widths)
        values, vectors = np.linalg.eigh(information)
        directions = vectors.T * widths / np.sqrt(1 + np.maximum(values, 0))[:, None]
    response = calibration_response(fit, binned) if fit.response is None else fit.response
    moves = directions @ response.reshape(len(widths), len(fit.theta))
    errors, likeliest = _of_parameters(fit, moves)
    directions, moves = (np.vstack([own, likeliest @ own]) for own in (directions, moves))

    mixing, (gains, shifts) = fit.mixing, np.split(directions[..., None], 2, axis=1)
    changes = mixing * (gains + shifts * fit.model.frequency_slopes(fit.theta))
    weights = filters.unit_weights()[0, 2] * filters.layout.ratio[:, 2]
    leaks = weights @ (changes - np.tensordot(moves, fit.model.derivatives(fit.theta), 1))
    if filters.measured is not None:  # those weights null whatever foregrounds the channels hold
        response = changes[..., filters.cmb] @ weights[filters.cmb]
        leaks[:, filters.cmb] = response[:, None] * np.eye(len(weights))[filters.cmb]
    return CalibrationErrors(errors, leaks)


def _of_parameters(fit: Fit, moves: Array) -> tuple[Array, Array]:
    """Their errors, from moves[direction, parameter], and how far along each direction the channels
    are likely to be off: the parameters can have started only at values that a sky has."""
    moved, spread = moves.T @ moves, np.array([p.spread for p in fit.model.free])
    share = moves @ invert_scaled(moved + fit.covariance + np.diag(spread**2))
    likeliest = share @ (fit.theta - fit.model.start)
    variance = np.abs(np.diag(moved - moves.T @ share @ moved)) + (likeliest @ moves) ** 2
    return np.sqrt(variance), likeliest
