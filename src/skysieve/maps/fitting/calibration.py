"""What errors in the channels' gains and frequencies do to the spectral parameters."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.fit import PAIR_STEP, WIDE_PRIOR, Fit, Objective
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.noise import NoiseModel
from skysieve.maps.pixels.linear import invert_scaled


def calibration_response(fit: Fit, binned: Binned) -> Array:
    """As `Fit.response`: one step of Fisher scoring, in which no misfit can take part."""
    model, size = fit.model, len(fit.theta)
    faint = np.array([parameter.name in fit.on_prior for parameter in model.free], bool)
    objective = Objective(binned, model, NoiseModel.known(), faint)
    profile, changes = ProfileLikelihood(binned, fit.mixing), _changes(fit)
    information = _information(profile, changes)
    if objective.pairs.any():
        steps = PAIR_STEP * np.append(objective.spread, np.ones(len(changes) - size))
        moved = fit.mixing + changes * steps[:, None, None]
        information += objective.pair_slopes(profile, moved, steps)[1]
    covariance = invert_scaled(information[:size, :size] + objective.prior[1])
    return np.asarray((information[size:, :size] @ covariance).reshape(2, len(model.bands), size))


def calibration_information(fit: Fit, binned: Binned) -> Array:
    """[2 x channel, 2 x channel]: what the channels left over say of the logarithms of the gains,
    and then of the frequencies, once the spectral parameters have taken what they can."""
    size = len(fit.theta)
    information = _information(ProfileLikelihood(binned, fit.mixing), _changes(fit))
    shared = information[size:, :size]
    wide = np.diag([(WIDE_PRIOR * parameter.spread) ** -2.0 for parameter in fit.model.free])
    taken = shared @ invert_scaled(information[:size, :size] + wide) @ shared.T
    return np.asarray(information[size:, size:] - taken)


def _changes(fit: Fit) -> Array:
    """[direction, channel, component]: the mixing matrix's derivatives in theta, and then in the
    logarithms of each channel's gain and of its frequency."""
    model, mixing = fit.model, fit.mixing
    rows = np.array([mixing, mixing * model.frequency_slopes(fit.theta)])
    rows = (rows[:, None] * np.eye(len(mixing))[..., None]).reshape(-1, *mixing.shape)
    return np.concatenate([model.derivatives(fit.theta), rows])


def _information(profile: ProfileLikelihood, changes: Array) -> Array:
    """[direction, direction], for changes[direction, channel, component] of the mixing matrix."""
    directions, channels, count = changes.shape
    slopes, owners = changes.mT.reshape(-1, channels), np.tile(np.arange(count), directions)
    each = profile.scores(slopes, owners).information
    return np.asarray(each.reshape(directions, count, directions, count).sum((1, 3)))
