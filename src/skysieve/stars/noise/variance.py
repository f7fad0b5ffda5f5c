"""The variance of each voxel: the stated one if the data bear it out, or else a measured one."""

import threading
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array, Flags
from skysieve.core.threads import thread_map
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.noise.probes import LAG, LEAST_PIXELS, Probe, robust_variance
from skysieve.stars.noise.saturation import find_clipped
from skysieve.stars.solver.lanes import blank, interleave

_PROBES, _PROBE_PLANES, _PROBE_PIXELS = 8, (9, 33), 20_000
_PROBE_VOXELS = 50_000
"""A small field takes more planes, for as many as this."""
_LEAST_SCALE = 1e-4
"""Keeps the weights of a noiseless simulation finite."""
_MOST_SCATTER, _MOST_EXCESS = 0.25, 2.0
"""Stated variances that scatter by this fraction, or that overstate the noise of bright pixels by
this factor against faint ones, cost a flux more than a few percent of its precision."""
_QUIETEST = 0.25
"""Of the usual variance of the planes around it. A quieter plane is an empty one."""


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
    stated: bool
    """Whether the cube's own variances are used."""
    least: Array
    """[plane]: a floor on the median variance, before `scale`."""
    clipped: Flags
    """[y, x]: the cores of saturated stars, which are read as bad voxels."""
    pattern: Array | float = 1.0
    """[y, x]: where the variances are measured, each spaxel's sky variance over the usual one."""

    def load(self, start: int, stop: int, room: Workspace) -> None:
        """Fill `data` and `variance`, zero at bad voxels. It spoils `residual` and `weights`."""
        planes, variance = self.cube.read(start, stop, (room.residual, room.weights))
        if self.clipped.any():
            planes[:, self.clipped] = np.nan
        if variance is None or not self.stated:
            variance = _variance_from_scatter(planes, self.gain[start:stop], self.pattern)
        shortfall = self.least[start:stop] / _typical(planes, variance)
        for plane in np.flatnonzero(shortfall > 1):
            variance[plane] *= shortfall[plane]
        interleave(planes, planes, 1.0, room.data)
        interleave(variance, planes, self.scale, room.variance)


def measure_noise(cube: Cube) -> Reader:
    """Compare a few planes with their neighbours in wavelength."""
    planes, probes = cube.shape[0], _read_probes(cube, _PROBE_PIXELS)
    clipped = find_clipped(cube)
    if not probes:
        none = np.zeros(planes, np.float32)
        return Reader(cube, _spatial_scale(cube), none, cube.has_variance, none, clipped)

    def by_plane(values: list[float]) -> Array:
        return np.interp(np.arange(planes), list(probes), values).astype(np.float32)

    found = list(probes.values())
    if cube.has_variance and _borne_out(found):
        scale = max(float(np.median([each.scale(each.faint) for each in found])), _LEAST_SCALE)
        gain = scale * by_plane(thread_map(Probe.stated_gain, found))
        usual = by_plane(
            [float(np.median(each.stated[:, ::7])) for each in found if each.stated is not None]
        )
        return Reader(cube, scale, gain, True, _QUIETEST * usual, clipped)
    gain = by_plane([each.measured_gain() for each in found])
    usual = by_plane([float(np.median(each.sky)) for each in found])
    return Reader(cube, 1.0, gain, False, _QUIETEST * usual, clipped, _sky_pattern(cube, gain))


def _read_probes(cube: Cube, most_pixels: int) -> dict[int, Probe]:
    """By their middle planes."""
    planes, ny, nx = cube.shape
    count = int(np.clip(min(_PROBE_VOXELS // (ny * nx), planes // _PROBES), *_PROBE_PLANES))
    starts = np.linspace(0, planes - count, 2 * _PROBES + 1)[1::2].astype(int)
    starts = np.unique(starts.clip(0))
    probes = thread_map(lambda at: Probe.of(*cube.read(at, at + count), most_pixels), starts)
    middles = np.minimum(starts + count // 2, planes - 1).tolist()
    return {middle: probe for middle, probe in zip(middles, probes, strict=True) if probe}


def _borne_out(probes: list[Probe]) -> bool:
    """The stars' own lines add to the scatter of bright pixels, so too much of it counts only
    against variances that are far off everywhere, as are standard deviations in their place."""
    some = probes[:: 1 + probes[0].counts.size * len(probes) // (8 * _PROBE_VOXELS)]
    faint, bright = np.transpose([(p.scale(p.faint), p.scale(p.bright)) for p in some])
    far_off = np.maximum(faint, 1 / np.maximum(faint, _LEAST_SCALE)) > _MOST_EXCESS**2
    excess = (faint > _MOST_EXCESS * bright) & (bright > 0)
    excess |= far_off & (bright > np.sqrt(_MOST_EXCESS) * faint)
    scatter = np.median([each.stated_scatter() for each in some])
    return bool(scatter < _MOST_SCATTER and np.mean(excess) <= 0.5)


def _sky_pattern(cube: Cube, gain: Array) -> Array:
    """[y, x]: the spaxels that are clearly noisier than the rest, as at the edge of a stack."""
    shape = cube.shape[1:]
    total, count = np.zeros((2, *shape))
    for middle, probe in _read_probes(cube, shape[0] * shape[1]).items():
        photons = gain[middle] * np.maximum(probe.light, 0)
        quiet, variance = photons < np.median(probe.sky), np.maximum(probe.sky + photons, 1e-30)
        total.flat[probe.pixels] += quiet * np.minimum(probe.noise**2 / variance, 50).sum(axis=0)
        count.flat[probe.pixels] += quiet * len(probe.noise)
    pattern = np.ones(shape, np.float32)
    for size in (1, 5):
        sums, samples = (size**2 * ndimage.uniform_filter(each, size) for each in (total, count))
        ratio = sums / np.maximum(samples, 1)
        pattern = np.where(ratio > pattern + 8 / np.sqrt(np.maximum(samples, 1)), ratio, pattern)
    return pattern.astype(np.float32)


def _typical(planes: Array, variance: Array) -> Array:
    """[plane]: the median variance of live voxels, infinite if a sample has none."""
    step = 1 + planes[0].size // 499
    data, sample = (each.reshape(len(planes), -1)[:, ::step] for each in (planes, variance))
    sample = np.sort(np.where(np.isfinite(data), sample, np.inf), axis=1)
    return np.asarray(sample[np.arange(len(sample)), np.isfinite(sample).sum(axis=1) // 2])


def _spatial_scale(cube: Cube) -> float:
    """For too few planes to compare. Stars add to the scatter, so it can only lower the scale."""
    data, stated = cube.read(0, _PROBE_PLANES[0])
    live = np.isfinite(data)
    if stated is None or live.sum() < LEAST_PIXELS:
        return 1.0
    ratios = _variance_from_scatter(data, np.zeros(len(data)))[live] / stated[live]
    ratio = float(np.median(ratios))
    return max(ratio, _LEAST_SCALE) if ratio < 0.5 else 1.0


def _variance_from_scatter(planes: Array, gain: Array, pattern: Array | float = 1.0) -> Array:
    """Each plane's sky variance, from the scatter of its faint pixels, plus the photon noise."""
    rows = planes[:, :: 1 + planes[0].size // _PROBE_PIXELS].astype(float)
    count = np.isfinite(rows).sum(axis=0)
    mean = np.nansum(rows, axis=0) / np.maximum(count, 1)
    variance = np.ones_like(planes)
    if not count.any():
        return variance
    faint = np.where(mean <= np.median(mean[count > 0]), rows, np.nan)
    # Among several planes, the mean takes the stars away, and a little of the noise with them.
    several = count.max() > 2 * LAG
    change = (faint - mean) / np.sqrt(1 - 1 / count.max()) if several else faint
    least = (1e-6 * np.abs(mean).max()) ** 2 or 1.0
    for index in np.flatnonzero(np.isfinite(faint).any(axis=(1, 2))):
        steps = change[index, :, LAG:] - change[index, :, :-LAG]
        sky = max(robust_variance(steps[np.isfinite(steps)]) / 2, least)
        light = planes[index] - np.float32(np.nanmedian(faint[index]))
        variance[index] = np.maximum(sky * pattern + gain[index] * light, sky / 2)
    return variance
