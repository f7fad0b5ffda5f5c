"""A deep image: the mean of neighbouring planes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array, Flags


@dataclass(frozen=True)
class Band:
    wavelength: float
    image: Array
    """[y, x], zero at bad pixels."""
    variance: Array
    """[y, x], infinite at bad pixels."""
    depth: float
    """The variance of a typical plane over that of the band."""
    planes: Array
    """The cube's planes that it is the mean of."""
    clipped: Flags
    """[y, x]: the bad pixels that are the cores of saturated stars."""

    @cached_property
    def live(self) -> Flags:
        return np.asarray(np.isfinite(self.variance))

    @cached_property
    def masked(self) -> Array:
        return np.where(self.live, self.image, np.nan)

    @cached_property
    def restored(self) -> tuple[Array, Array]:
        """`masked` and `variance`, with a peak in each saturated core for a search to find."""
        if not self.clipped.any():
            return self.masked, self.variance
        inward = ndimage.distance_transform_edt(self.clipped)
        image = np.where(self.clipped, self.image.max() * (1 + inward / 2), self.masked)
        return image, np.where(self.clipped, self.variance[self.live].max(), self.variance)

    @cached_property
    def sky(self) -> float:
        """A rough level, between the stars."""
        return float(np.quantile(self.image[self.live], 0.2))

    @cached_property
    def plane_weights(self) -> Array:
        return np.asarray(1 / (self.variance * self.depth))

    @cached_property
    def plane_noise(self) -> float:
        return float(np.sqrt(self.depth * np.quantile(self.variance[self.live], 0.3)))

    def cut(self, window: tuple[slice, slice]) -> Band:
        return replace(
            self,
            image=self.image[window],
            variance=self.variance[window],
            clipped=self.clipped[window],
        )
