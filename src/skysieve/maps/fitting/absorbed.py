"""The part of a misfit that the components absorb.

Emission that the model lacks has a smooth spectrum, so most of it lies in the span of the columns
and ends in the maps. The residuals show only the rest. Taken as moments of the laws, they tell how
much of each moment there is, and so how much each map has gained.
"""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.goodness import goodness_of_fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.noise import NoiseModel
from skysieve.maps.model.components import WIDEST
from skysieve.maps.pixels.linear import diagonal, transpose

SHOWN = 4.0  # sigma
STEPS = 20


def absorbed_power(binned: Binned, fit: Fit, noise: NoiseModel) -> Array:
    """[bin, component]: in each least-squares map, over the power of its noise."""
    profile, (owners, columns) = (
        ProfileLikelihood(binned, fit.mixing),
        fit.model.variations(fit.theta),
    )
    floor = _against_the_floor(binned, fit, noise)
    seen = columns * floor.whitening[:, None] @ floor.outside
    usual = diagonal(profile.source_covariance())[:, owners]
    if not _is_shown(floor, seen, usual):
        return np.zeros((len(binned.count), len(fit.model.names)))
    # Each step raises the likelihood. Moments that the residuals cannot tell apart keep the ratio
    # that their spreads give.
    power, each = usual, np.eye(len(fit.mixing))
    for _ in range(STEPS):
        solved = seen @ np.linalg.inv(each + transpose(seen) * power[:, None] @ seen)
        ratio = np.vecdot(solved @ floor.residual, solved) / (np.vecdot(solved, seen) + 1e-300)
        power = np.minimum(power * np.abs(ratio), WIDEST**2 * usual)
    weights = profile.sources @ transpose(profile.directions) * profile.whitening[:, None]
    gained = np.matvec((weights @ columns.T) ** 2, power)
    return np.asarray(gained / (diagonal(profile.source_noise) + 1e-300))


def _against_the_floor(binned: Binned, fit: Fit, noise: NoiseModel) -> ProfileLikelihood:
    """The likelihood for the noise that every scale has. What some have more may be sky."""
    if noise.by_scale:
        binned = noise.lowest().apply(binned)
    goodness = goodness_of_fit(ProfileLikelihood(binned, fit.mixing))
    level = np.min(goodness.chi2 + goodness.error, where=goodness.freedom > 0, initial=np.inf)
    factor = max(level, 1) if np.isfinite(level) else 1
    return ProfileLikelihood(binned.with_noise(binned.noise * factor), fit.mixing)


def _is_shown(floor: ProfileLikelihood, seen: Array, usual: Array) -> bool:
    """A score test of each of seen[bin, moment, channel], at the power usual[bin, moment]."""
    length = np.vecdot(seen, seen) + 1e-300
    surplus = np.vecdot(seen @ floor.residual, seen) / length - 1
    shape = usual * length
    error = np.sqrt(2 * floor.count @ shape**2) + 1e-300
    return bool(np.any(floor.count @ (shape * surplus) > SHOWN * error))
