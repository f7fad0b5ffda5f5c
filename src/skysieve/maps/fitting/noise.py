"""The noise of channels that state none, fitted together with the spectral parameters.

Its spectrum is white, or smoothed with the map, times a factor whose logarithm is linear between
knots. What the components cannot explain fixes it; a prior keeps it smooth.
"""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.covariance import Binned
from skysieve.maps.pixels.linear import diagonal

KNOTS = 10
LEVEL_WIDTH = 1.5  # of the logarithm, about the most that the data allow
STEP_WIDTH = 0.7  # of the logarithm, from one knot to the next


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """channels: those estimated. shape: a row of `Binned.shapes`. knots: square roots of
    multipoles. logarithm [channel, knot]: of the factor, where the parameters are zero.
    covariance: that of the logarithms, once they are fitted."""

    channels: Array
    shape: int
    knots: Array
    logarithm: Array
    covariance: Array | None = None

    @classmethod
    def known(cls) -> NoiseModel:
        return cls(np.zeros(0, int), 0, np.zeros(1), np.zeros((0, 1)))

    @property
    def size(self) -> int:
        return self.logarithm.size

    @property
    def precision(self) -> Array:
        each = np.eye(len(self.knots))
        steps = np.diff(each, axis=0) / STEP_WIDTH
        one = steps.T @ steps + each / (len(each) * LEVEL_WIDTH**2)
        return np.kron(np.eye(len(self.channels)), one)

    def at(self, parameters: Array, covariance: Array | None = None) -> NoiseModel:
        logarithm = self.logarithm + parameters.reshape(self.logarithm.shape)
        return replace(self, logarithm=logarithm, covariance=covariance)

    def lowest(self) -> NoiseModel:
        """With each channel's least factor on every scale."""
        least = self.logarithm.min(1, keepdims=True)
        return NoiseModel(self.channels, self.shape, np.zeros(1), least)

    def error_of(self, parts: Array) -> Array | float:
        """[..., ell, map]: the relative error of noise that sums parts[..., ell, map, channel]."""
        if self.covariance is None or not self.size:
            return 0.0
        basis, shape = self._basis(np.arange(parts.shape[-3])), self.logarithm.shape
        among = np.einsum("dkej,kl,jl->lde", self.covariance.reshape(shape * 2), basis, basis)
        shares = parts[..., self.channels] / (parts.sum(-1, keepdims=True) + 1e-300)
        return np.asarray(np.sqrt(np.abs(np.vecdot(shares @ among, shares))))

    def above_lowest(self, parts: Array) -> Array:
        """[..., ell]: the share of noise that sums parts[..., ell, channel] which only some scales
        have. It may be a misfit, and then need not add to a map as noise does."""
        ell = np.arange(parts.shape[-2])
        surplus = 1 - self.lowest().factor(ell) / self.factor(ell)
        return np.asarray(
            np.vecdot(parts[..., self.channels], surplus.T) / (parts.sum(-1) + 1e-300)
        )

    @property
    def by_scale(self) -> bool:
        return len(self.knots) > 1

    def refined(self, binned: Binned, parameters: Array) -> tuple[NoiseModel, Array]:
        """A model with more knots, and its parameters that give the same noise."""
        count = min(KNOTS, max(len(np.unique(binned.ell[:, 1])) // 2, 2))
        knots = np.linspace(
            binned.ell[:, 1].min() ** 0.5, (binned.ell[:, 1].max() + 1) ** 0.5, count
        )
        finer = replace(self, knots=knots, logarithm=np.repeat(self.logarithm, count, axis=1))
        return finer, np.repeat(parameters, count)

    def factor(self, ell: Array) -> Array:
        """[channel, ell]."""
        return np.asarray(np.exp(self.logarithm @ self._basis(ell)))

    def apply(self, binned: Binned, parameters: Array | None = None) -> Binned:
        """`binned`, with this noise filled in."""
        if not self.size:
            return binned
        model, noise = self if parameters is None else self.at(parameters), binned.noise.copy()
        shapes = binned.shapes[self.shape][:, self.channels]
        noise[:, self.channels] = shapes * model.factor(binned.ell[:, 1]).T
        return binned.with_noise(noise)

    def chain(
        self, binned: Binned, gradient: Array, information: Array, shared: Array
    ) -> tuple[Array, Array, Array]:
        """Carry `ProfileLikelihood.noise_scores` over to these parameters."""
        own = self.channels
        # Where the noise is held at the floor that rounding sets, the parameters do not move it.
        moves = binned.noise[:, own] > binned.floor[:, own]
        basis = moves[..., None] * self._basis(binned.ell[:, 1]).T[:, None]
        among = information[:, own[:, None], own]
        among = np.einsum("bde,bdk,bej->dkej", among, basis, basis)
        return (
            np.einsum("bd,bdk->dk", gradient[:, own], basis).ravel(),
            among.reshape(self.size, self.size),
            np.einsum("bpd,bdk->pdk", shared[..., own], basis).reshape(-1, self.size),
        )

    def _basis(self, ell: Array) -> Array:
        """[knot, ell]."""
        return np.array([np.interp(np.sqrt(ell), self.knots, u) for u in np.eye(len(self.knots))])


def simple_noise_models(binned: Binned) -> list[NoiseModel]:
    """One level a channel, for each shape; or the one empty model if all noise is known."""
    channels = np.flatnonzero(np.isnan(binned.noise).any(0))
    if not len(channels):
        return [NoiseModel.known()]
    # A channel's noise cannot exceed what the other channels fail to predict of it.
    power = diagonal(binned.covariance) + 1e-60
    correlation = binned.covariance / np.sqrt(power[:, :, None] * power[:, None])
    ceiling = power / diagonal(np.linalg.inv(correlation + 1e-12 * np.eye(power.shape[1])))
    ceiling *= np.exp(3 * np.sqrt(2 / binned.count))[:, None]
    shapes = (0,) if np.allclose(binned.shapes[0], binned.shapes[1], rtol=0.01) else (0, 1)
    models = []
    for shape in shapes:
        level = np.where(binned.live, ceiling / binned.shapes[shape], np.inf).min(0)[channels]
        level[~np.isfinite(level)] = 1
        models.append(NoiseModel(channels, shape, np.zeros(1), np.log(level)[:, None]))
    return models
