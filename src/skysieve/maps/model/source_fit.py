"""The linear half of Bedini et al.'s eq. 14: source covariances for a given mixing matrix.

Covariances are [lag, channel, channel] with the noise already subtracted, so that the residual is
A Cs A' + Cn - Cx. (Eq. 14 prints the wrong sign on Cn; compare eq. 12.)
"""

import numpy as np

from skysieve.core.arrays import Array, Flags


class SourceFit:
    """The least-squares Cs at every lag, zero wherever `correlated` is false (eq. 5).

    sources   [lag, component, component].
    residual  [lag, channel, channel].
    """

    def __init__(self, mixing: Array, covariances: Array, correlated: Flags) -> None:
        self.mixing = mixing
        first, second = np.nonzero(correlated)
        design = (mixing[:, None, first] * mixing[None, :, second]).reshape(-1, len(first))
        lengths = np.linalg.norm(design, axis=0)
        left, values, right = np.linalg.svd(design / lengths, full_matrices=False)
        kept = values > 1e-14 * values[0]
        self._basis = left[:, kept]
        amounts = covariances.reshape(len(covariances), -1) @ self._basis
        self.sources = np.zeros((len(covariances), *correlated.shape))
        self.sources[:, first, second] = (amounts / values[kept]) @ right[kept] / lengths
        self.residual: Array = (amounts @ self._basis.T).reshape(covariances.shape) - covariances

    @property
    def cost(self) -> float:
        """The Frobenius norm of eq. 14, over all lags."""
        return float(np.linalg.norm(self.residual))

    def slopes(self, derivatives: Array) -> Array:
        """[parameter, lag, channel, channel]: the change of A Cs A' at fixed Cs, from dA/dtheta."""
        left = derivatives[:, None] @ (self.sources @ self.mixing.T)
        return np.asarray(left + (self.mixing @ self.sources) @ derivatives[:, None].swapaxes(2, 3))

    def jacobian(self, derivatives: Array) -> Array:
        """As `slopes`, less what a change of Cs can make up for (Kaufman's variable projection)."""
        slopes = self.slopes(derivatives)
        flat = slopes.reshape(-1, len(self._basis))
        return np.asarray(slopes - (flat @ self._basis @ self._basis.T).reshape(slopes.shape))
