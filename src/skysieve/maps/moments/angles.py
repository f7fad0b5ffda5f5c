"""Each channel's polarisation angle, from the E that it leaks into its own B."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.moments.fit import CrossFit
from skysieve.maps.pixels.linear import diagonal, invert_scaled, transpose


def fit_angles(fit: CrossFit, removed: Array, prior: Array) -> tuple[Array, Array]:
    """The angles [channel] by which Q + iU were turned, in radians, and their covariance.

    `removed` have been taken out of the maps already, and `prior` is their covariance about zero.
    B is regressed on E, under the covariance of B that the fit expects.
    """
    cross = fit.cross
    assert cross.mixed is not None
    e, b = cross.field == 0, cross.field == 1
    inverse = transpose(fit.expected.whitening[b]) @ fit.expected.whitening[b]
    leaking = cross.covariance[e] * (cross.scale[b] / cross.scale[e].clip(1e-30))[:, None, None]
    information = 4 * np.tensordot(cross.count[b], inverse * leaking, 1)
    score = 2 * cross.count[b] @ diagonal(cross.mixed[b] @ inverse)
    covariance = invert_scaled(information + np.linalg.inv(prior))
    return covariance @ (score + information @ removed), covariance
