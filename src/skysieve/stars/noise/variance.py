"""The variance of each voxel, and how it depends on that voxel's own noise."""

import threading
from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_map
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.solver.lanes import blank, interleave

MEDIAN_SQUARE = 0.4549
"""The median of a squared unit normal deviate."""

_PROBES, _PROBE_PLANES, _PROBE_PIXELS = 8, 9, 20_000
_LEAST_PIXELS = 50
_LAG = 2
"""Resampling correlates the noise of adjacent planes and pixels, but hardly that of the next."""
_LEAST_SCALE = 1e-4
"""Keeps the weights of a noiseless simulation finite."""


class Workspace(threading.local):
    """Images [y, x, lane] to use again and again. Each thread sees its own."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        images = (blank(*shape) for _ in range(5))
        self.data, self.variance, self.residual, self.weights, self.scratch = images


@dataclass(frozen=True)
class Reader:
    """Reads planes into lanes, with variances whether or not the cube has any."""

    cube: Cube
    scale: float
    """A first estimate of the true variance over the stated one."""
    gain: Array
    """[plane]: the rise of the (scaled) variance with the counts."""

    def load(self, start: int, stop: int, room: Workspace) -> None:
        """Fill `data` and `variance`, zero at bad voxels. It spoils `residual` and `weights`."""
        planes, stated = self.cube.read(start, stop, (room.residual, room.weights))
        if stated is None:
            stated = _variance_from_scatter(planes, self.gain[start:stop])
        interleave(planes, planes, 1.0, room.data)
        interleave(stated, planes, self.scale, room.variance)


def measure_noise(cube: Cube) -> Reader:
    """Compare a few planes with their neighbours in wavelength, in which the stars cancel."""
    planes = cube.shape[0]
    starts = np.linspace(0, planes - _PROBE_PLANES, 2 * _PROBES + 1)[1::2].astype(int)
    starts = np.unique(starts.clip(0))
    probes = thread_map(lambda start: _probe(*cube.read(start, start + _PROBE_PLANES)), starts)
    middles = starts + _PROBE_PLANES // 2
    usable = {middle: found for middle, found in zip(middles, probes, strict=True) if found}
    if not usable:
        return Reader(cube, _spatial_scale(cube), np.zeros(planes, np.float32))
    scales, gains = np.array(list(usable.values())).T
    scale = max(float(np.median(scales)), _LEAST_SCALE)
    gain = scale * np.interp(np.arange(planes), list(usable), gains)
    return Reader(cube, scale, gain.astype(np.float32))


def robust_variance(values: Array) -> float:
    """The variance about zero of the Gaussian core of `values`."""
    return float(np.median(values**2) / MEDIAN_SQUARE) if values.size else 0.0


def extra_variance(residual: Array, variance: Array | float, shape: Array) -> float:
    """The c >= 0 for which `variance + c * shape` is the robust variance of `residual`."""
    return max(0.0, float(np.median((residual**2 / MEDIAN_SQUARE - variance) / shape)))


def _probe(data: Array, variance: Array | None) -> tuple[float, float] | None:
    """The variance's scale and gain, from a few planes [plane, y, x]."""
    live = np.isfinite(data).any(axis=(1, 2))
    pixels = np.flatnonzero(np.isfinite(data[live]).all(axis=0))
    if live.sum() <= 2 * _LAG or len(pixels) < _LEAST_PIXELS:
        return None

    def sample(values: Array) -> Array:
        chosen = pixels[:: 1 + len(pixels) // _PROBE_PIXELS]
        return np.asarray(values.reshape(len(values), -1)[:, chosen][live], float)

    counts = sample(data)
    light = np.median(counts, axis=0)
    faint, noise = light <= np.median(light), _curvature(counts)
    if variance is None:
        light -= np.median(light[faint])
        bright = light > max(0, np.quantile(light, 0.95))
        sky = np.array([[robust_variance(plane[faint])] for plane in noise])
        return 1.0, extra_variance(noise[:, bright], sky, light[bright]) if bright.any() else 0.0
    stated = sample(variance)
    expected = (4 * stated[_LAG:-_LAG] + stated[: -2 * _LAG] + stated[2 * _LAG :]) / 6
    scale = robust_variance(noise[:, faint] / np.sqrt(expected[:, faint]))
    weight = (noise**2 < 16 * scale * expected) / np.median(stated, axis=0) ** 2
    slope = np.sum(weight * noise * _curvature(stated)) / (np.sum(weight * noise**2) or 1)
    return scale, max(0.0, float(slope))


def _spatial_scale(cube: Cube) -> float:
    """For too few planes to compare. Stars add to the scatter, so it can only lower the scale."""
    data, stated = cube.read(0, _PROBE_PLANES)
    live = np.isfinite(data)
    if stated is None or live.sum() < _LEAST_PIXELS:
        return 1.0
    ratios = _variance_from_scatter(data, np.zeros(len(data)))[live] / stated[live]
    ratio = float(np.median(ratios))
    return max(ratio, _LEAST_SCALE) if ratio < 0.5 else 1.0


def _curvature(values: Array) -> Array:
    """Second differences of [plane, pixel], with the noise of one plane and without sky lines."""
    bend = values[_LAG:-_LAG] - (values[: -2 * _LAG] + values[2 * _LAG :]) / 2
    return np.asarray((bend - np.median(bend, axis=1, keepdims=True)) / np.sqrt(1.5))


def _variance_from_scatter(planes: Array, gain: Array) -> Array:
    """Each plane's sky variance, from the scatter of its faint pixels, plus the photon noise."""
    rows = planes[:, :: 1 + planes[0].size // _PROBE_PIXELS].astype(float)
    count = np.isfinite(rows).sum(axis=0)
    mean = np.nansum(rows, axis=0) / np.maximum(count, 1)
    variance = np.ones_like(planes)
    if not count.any():
        return variance
    faint = np.where(mean <= np.median(mean[count > 0]), rows, np.nan)
    # Among several planes, the mean takes the stars away, and a little of the noise with them.
    several = count.max() > 2 * _LAG
    change = (faint - mean) / np.sqrt(1 - 1 / count.max()) if several else faint
    least = (1e-6 * np.abs(mean).max()) ** 2 or 1.0
    for index in np.flatnonzero(np.isfinite(faint).any(axis=(1, 2))):
        steps = change[index, :, _LAG:] - change[index, :, :-_LAG]
        sky = max(robust_variance(steps[np.isfinite(steps)]) / 2, least)
        light = planes[index] - np.float32(np.nanmedian(faint[index]))
        variance[index] = np.maximum(sky + gain[index] * light, sky / 2)
    return variance
