"""What a few neighbouring planes say of the noise. The stars cancel between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skysieve.core.arrays import Array, Flags

MEDIAN_SQUARE = 0.4549
"""The median of a squared unit normal deviate."""
LEAST_PIXELS = 50
LAG = 2
"""Resampling correlates the noise of adjacent planes and pixels, but hardly that of the next."""


def robust_variance(values: Array) -> float:
    """The variance about zero of the Gaussian core of `values`."""
    return float(np.median(values**2) / MEDIAN_SQUARE) if values.size else 0.0


def extra_variance(residual: Array, variance: Array | float, shape: Array) -> float:
    """The c >= 0 for which `variance + c * shape` is the robust variance of `residual`."""
    return max(0.0, float(np.median((residual**2 / MEDIAN_SQUARE - variance) / shape)))


@dataclass(frozen=True)
class Probe:
    """`counts` and their `stated` variances are [plane, pixel], at the flat indices `pixels`."""

    pixels: Array
    counts: Array
    stated: Array | None

    @classmethod
    def of(cls, data: Array, variance: Array | None, most_pixels: int) -> Probe | None:
        """From planes [plane, y, x], or None if too few voxels are live."""
        live = np.isfinite(data).sum(axis=(1, 2))
        live = live > 0.5 * live.max()
        whole = np.flatnonzero(np.isfinite(data[live]).all(axis=0))
        if live.sum() <= 2 * LAG or len(whole) < LEAST_PIXELS:
            return None
        pixels = whole[:: 1 + len(whole) // most_pixels]

        def sample(values: Array) -> Array:
            return np.asarray(values.reshape(len(values), -1)[:, pixels][live], float)

        return cls(pixels, sample(data), None if variance is None else sample(variance))

    @cached_property
    def light(self) -> Array:
        """[pixel], above the faint ones."""
        light = np.median(self.counts, axis=0)
        return np.asarray(light - np.quantile(light, 0.25))

    @cached_property
    def faint(self) -> Flags:
        return np.asarray(self.light <= np.median(self.light))

    @cached_property
    def bright(self) -> Flags:
        return np.asarray(self.light > max(0, np.quantile(self.light, 0.95)))

    @cached_property
    def noise(self) -> Array:
        """[plane, pixel], less the spectral lines that all the light shares."""
        bends = _curvature(self.counts)
        lever = (self.light - self.light.mean()) / (1 + np.abs(self.light / self._spread))
        shared = bends @ lever / (self.light @ lever or 1)
        return np.asarray(bends - np.outer(shared, self.light - np.median(self.light)))

    @cached_property
    def sky(self) -> Array:
        """[plane, 1]: the variance of the faint pixels."""
        return np.array([[robust_variance(plane[self.faint])] for plane in self.noise])

    def measured_gain(self) -> float:
        """The rise of the variance with the light."""
        bright = self.bright
        if not bright.any():
            return 0.0
        return extra_variance(self.noise[:, bright], self.sky, self.light[bright])

    def scale(self, pixels: Flags) -> float:
        """The measured variance over the stated one."""
        return robust_variance(self.noise[:, pixels] / np.sqrt(self._expected[:, pixels]))

    def stated_gain(self) -> float:
        """The rise of the stated variance with a voxel's own noise."""
        assert self.stated is not None
        noise, usual = self.noise, np.median(self.stated, axis=0)
        weight = (noise**2 < 16 * self.scale(self.faint) * self._expected) / usual**2
        slope = np.sum(weight * noise * _curvature(self.stated)) / (np.sum(weight * noise**2) or 1)
        return max(0.0, float(slope))

    def stated_scatter(self) -> float:
        """The stated variances' own relative error, from one plane to another."""
        assert self.stated is not None
        smooth = self.stated - self.stated_gain() * (self.counts - np.median(self.counts, axis=0))
        bends = _curvature(np.log(np.maximum(smooth, self.stated / 4)))
        return float(np.sqrt(robust_variance(bends)))

    @cached_property
    def _spread(self) -> float:
        return float(np.std(self.light)) or 1.0

    @cached_property
    def _expected(self) -> Array:
        assert self.stated is not None
        stated = self.stated
        return np.asarray((4 * stated[LAG:-LAG] + stated[: -2 * LAG] + stated[2 * LAG :]) / 6)


def _curvature(values: Array) -> Array:
    """Second differences of [plane, pixel], with the noise of one plane and without sky lines."""
    bend = values[LAG:-LAG] - (values[: -2 * LAG] + values[2 * LAG :]) / 2
    return np.asarray((bend - np.median(bend, axis=1, keepdims=True)) / np.sqrt(1.5))
