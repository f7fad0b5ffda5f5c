"""How well the model fits, by scale and by channel."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.pixels.linear import diagonal

TOLERATED = (
    0.25  # stated noise is seldom better than 10% in rms, and an excess this small is harmless
)
SIGNIFICANT = 5.0


@dataclass(frozen=True, eq=False)
class Goodness:
    """Reduced chi-square of what the components do not explain; NaN where nothing is left over.

    chi2 [bin]; freedom [bin], its degrees of freedom; channels [bin, channel].
    unexplained [channel]: the share of its power that is neither components nor noise.
    """

    chi2: Array
    freedom: Array
    channels: Array
    unexplained: Array

    @property
    def error(self) -> Array:
        return np.asarray(np.sqrt(2 / np.maximum(self.freedom, 1)))

    @property
    def fits(self) -> bool:
        return not np.any(self.chi2 - 1 > np.maximum(TOLERATED, SIGNIFICANT * self.error))

    @property
    def exceeds_noise(self) -> bool:
        """Whether there is any sign of more than noise, however little."""
        limit = 1 + SIGNIFICANT * np.sqrt(2 / max(self.freedom.sum(), 1))
        return not self.fits or bool(self.overall > limit)

    @property
    def changes_with_scale(self) -> bool:
        """Whether the misfit is more than a wrong level of noise would give."""
        return not self.fits and bool(
            np.any(self.chi2 / np.nanmin(self.chi2 + 2 * self.error) - 2 > SIGNIFICANT * self.error)
        )

    @property
    def excess(self) -> Array:
        """[bin]: the factor by which the noise must grow to cover the misfit.

        A bin with no channel to spare takes that of the others.
        """
        if self.fits:
            return np.ones_like(self.chi2)
        return np.asarray(np.maximum(np.where(self.freedom > 0, self.chi2, self.overall), 1))

    @property
    def overall(self) -> float:
        total = self.freedom.sum()
        return float(np.nansum(self.chi2 * self.freedom) / total) if total else np.nan


def goodness_of_fit(profile: ProfileLikelihood) -> Goodness:
    found, expected = diagonal(profile.residual), diagonal(profile.outside)
    binned = profile.binned
    weights = binned.count[:, None] * np.where(binned.live, binned.noise, 0)
    # Noise alone has no eigenvalue above the edge of Marchenko and Pastur's law.
    edge = (1 + (np.sqrt(profile.freedom) + SIGNIFICANT) / np.sqrt(binned.count)) ** 2
    values, vectors = np.linalg.eigh(profile.residual)
    beyond = np.maximum(values - (1 + TOLERATED) * edge[:, None], 0)
    surplus = np.einsum("bdk,bk->bd", vectors**2, beyond)
    power = np.sum(weights * np.sum(profile.root**2, axis=-1), axis=0) + 1e-300
    return Goodness(
        chi2=found.sum(-1) / np.where(profile.freedom > 0, profile.freedom, np.nan),
        freedom=profile.freedom * profile.count,
        channels=found / np.where(expected > 1e-9, expected, np.nan),
        unexplained=np.sum(weights * surplus, axis=0) / power,
    )
