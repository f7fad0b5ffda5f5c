"""What errors in the channels' gains and frequencies do to the spectral parameters."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.fit import WIDE_PRIOR, Fit, Objective
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.noise import NoiseModel
from skysieve.maps.pixels.linear import invert_scaled

CALIBRATION_STEP = 1e-5


def calibration_response(fit: Fit, binned: Binned) -> Array:
    """As `Fit.response`: one Newton step for each channel whose sky is made a little brighter."""
    model, channels = fit.model, np.eye(len(fit.model.bands))
    if not model.free:
        return np.zeros((2, len(channels), 0))
    faint = np.array([parameter.name in fit.on_prior for parameter in model.free])
    objective = Objective(binned, model, NoiseModel.known(), faint)
    # On the covariance that the model expects, no misfit can take part.
    signal = fit.mixing @ objective.profile(fit.theta).source_covariance() @ fit.mixing.T
    noise = np.where(binned.live, binned.noise, 0)[:, None] * channels
    objective = replace(objective, binned=replace(binned, covariance=signal + noise))
    gradient, information = objective.slopes(fit.theta, objective.profile(fit.theta))
    changes = []
    for step in CALIBRATION_STEP * np.eye(2 * len(channels)).reshape(-1, 2, len(channels)):
        wrong = replace(objective, model=model.calibrated(*-step))
        changes.append(gradient - wrong.slopes(fit.theta, wrong.profile(fit.theta))[0])
    found = np.array(changes) @ invert_scaled(information + objective.prior[1]) / CALIBRATION_STEP
    return np.asarray(found.reshape(2, len(channels), -1))


def calibration_information(fit: Fit, binned: Binned) -> Array:
    """[2 x channel, 2 x channel]: what the channels left over say of the logarithms of the gains,
    and then of the frequencies, once the spectral parameters have taken what they can."""
    model, mixing, size = fit.model, fit.mixing, len(fit.theta)
    each, count = np.eye(len(mixing)), len(model.names)
    slopes = np.concatenate([model.slopes(fit.theta), np.repeat(each, count, axis=0)])
    owners = np.append(model.owners, np.tile(np.arange(count), len(mixing)))
    information = ProfileLikelihood(binned, mixing).scores(slopes, owners).information
    changes = np.array([mixing, mixing * model.frequency_slopes(fit.theta)])
    changes = (changes[:, None] * each[..., None]).reshape(2 * len(mixing), -1)
    shared = changes @ information[size:, :size]
    wide = np.diag([(WIDE_PRIOR * parameter.spread) ** -2.0 for parameter in model.free])
    taken = shared @ invert_scaled(information[:size, :size] + wide) @ shared.T
    return np.asarray(changes @ information[size:, size:] @ changes.T - taken)
