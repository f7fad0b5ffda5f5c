"""The Gaussian likelihood of binned covariances, with the sources' covariance profiled out.

In each bin, whiten the channels by their noise, let Q be an orthonormal basis of the mixing matrix
A and l the eigenvalues of Q' R Q. The best positive source covariance leaves

    -ln L = n / 2 [tr R - sum over l > 1 of (l - ln l - 1) + ln det N].

Directions with l < 1 hold only noise, and say nothing of A: that is the weighting by scale.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.covariance import Binned
from skysieve.maps.pixels.linear import diagonal, transpose

RANK_LIMIT = 1e-9  # singular values of A, with columns of unit length


@dataclass(frozen=True, eq=False)
class Scores:
    """Derivatives of -ln L in the spectral parameters.

    gradient [bin, parameter]; information [parameter, parameter], the expected second derivatives;
    scatter [parameter, parameter], the variance of the summed gradient given the actual residuals.
    """

    gradient: Array
    information: Array
    scatter: Array


class ProfileLikelihood:
    """The likelihood at one mixing matrix [channel, component]. Matrices here are whitened."""

    def __init__(self, binned: Binned, mixing: Array) -> None:
        self.binned, self.count = binned, binned.count
        self.whitening = binned.noise**-0.5
        self.root = binned.root * self.whitening[..., None]
        """[bin, channel, channel]: times its transpose, the measured covariance."""
        white = self.whitening[..., None] * mixing
        length = np.linalg.norm(white, axis=1, keepdims=True) + 1e-150
        basis, singular, right = np.linalg.svd(white / length, full_matrices=False)
        spanned = singular > RANK_LIMIT
        basis = basis * spanned[:, None]
        rotation, amplitude, _ = np.linalg.svd(transpose(basis) @ self.root, full_matrices=False)
        self.strength = amplitude**2
        self.directions = basis @ rotation
        """[bin, channel, direction]: the eigenvectors."""
        inverse = transpose(right / length) * (spanned / np.maximum(singular, RANK_LIMIT))[:, None]
        self.sources = inverse @ rotation
        """[bin, component, direction]: the sources that give each eigenvector."""
        self.outside = binned.live[:, None] * np.eye(len(mixing)) - basis @ transpose(basis)
        """[bin, channel, channel]: the projector on what A cannot explain."""
        self.signal = np.maximum(self.strength, 1)

    @cached_property
    def residual(self) -> Array:
        """[bin, channel, channel]: the covariance of what A does not explain."""
        left = self.outside @ self.root
        return np.asarray(left @ transpose(left))

    @property
    def freedom(self) -> Array:
        """[bin]: the channels left over."""
        return np.asarray(np.rint(diagonal(self.outside).sum(-1)))

    @property
    def cost(self) -> float:
        noise = np.log(self.binned.noise, where=self.binned.live, out=np.zeros_like(self.whitening))
        inside = np.minimum(self.strength, 1) + np.log(self.signal)
        each = diagonal(self.residual).sum(-1) + inside.sum(-1) + noise.sum(-1)
        return float(self.count @ each) / 2

    @property
    def source_noise(self) -> Array:
        """[bin, component, component]: the noise of the least-squares sources."""
        return np.asarray(self.sources @ transpose(self.sources))

    def source_covariance(self, *, positive: bool = True) -> Array:
        """[bin, component, component]. It is unbiased if not forced to be `positive`."""
        power = (self.signal if positive else self.strength) - 1
        return np.asarray(self.sources * power[:, None] @ transpose(self.sources))

    def scores(self, slopes: Array, owners: Array) -> Scores:
        """`slopes` [parameter, channel] are the derivatives of the columns `owners` [parameter]."""
        turn, moved = self._turns(slopes), self.sources[:, owners]
        share = 1 - 1 / self.signal
        score = np.sum(
            (turn @ self.root @ (transpose(self.root) @ self.directions)) * moved * share[:, None],
            axis=-1,
        )
        overlap = moved * (self.count[:, None] * share**2 * self.signal)[:, None] @ transpose(moved)
        return Scores(
            gradient=-self.count[:, None] * score,
            information=np.sum(overlap * (turn @ transpose(turn)), axis=0),
            scatter=np.sum(overlap * (turn @ self.residual @ transpose(turn)), axis=0),
        )

    def noise_scores(self, slopes: Array, owners: Array) -> tuple[Array, Array, Array]:
        """For ln N: the gradient [bin, channel], the information [bin, channel, channel], and the
        information shared with the spectral parameters [bin, parameter, channel]."""
        count, vectors, active = self.count[:, None], self.directions, self.strength > 1
        inside = vectors * (active / self.signal)[:, None] @ transpose(vectors)
        inverse = self.outside + vectors / self.signal[:, None] @ transpose(vectors)
        gradient = count / 2 * (diagonal(inverse) - np.sum((inverse @ self.root) ** 2, axis=-1))
        shared = self.sources[:, owners] * (1 - 1 / self.signal)[:, None] @ transpose(vectors)
        return (
            gradient,
            count[..., None] / 2 * (inverse**2 - inside**2),
            count[..., None] * shared * self._turns(slopes),
        )

    def correlations(self, pairs: Flags) -> Array:
        """[bin, pair]: the covariances of sources that should have none (eq. 5 of Bedini et al.),
        whitened by their sampling errors. `pairs` is [component, component]."""
        first, second = np.nonzero(np.triu(pairs))
        total = self.source_covariance() + self.source_noise
        scale = np.sqrt(diagonal(total)) + 1e-150
        scales = scale[:, :, None] * scale[:, None]
        total, one, other = total / scales, first[:, None], second[:, None]
        errors = total[:, one, first] * total[:, other, second]
        errors += total[:, one, second] * total[:, other, first]
        found = (self.source_covariance(positive=False) / scales)[:, first, second, None]
        factor = np.linalg.cholesky(errors + 1e-9 * np.eye(len(first)))
        return np.asarray(np.sqrt(self.count)[:, None] * np.linalg.solve(factor, found)[..., 0])

    def _turns(self, slopes: Array) -> Array:
        """[bin, parameter, channel]: how each parameter moves its column out of the span of A."""
        return np.asarray(slopes * self.whitening[:, None] @ self.outside)
