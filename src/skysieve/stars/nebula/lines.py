"""Images of a nebula's lines: planes from which the continuum beside them is subtracted."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array, Flags
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.solver.lanes import LANES

_WIDEST = 0.04
"""In ln(wavelength). Over this the PSF is linear, and it holds H-alpha with [N II] and [S II]."""
_MOST_PLANES = 64
_SIDE = 16
"""Planes of continuum on each side of a line."""


@dataclass(frozen=True)
class LineCube:
    """The cube, and what a first solution of its planes has shown."""

    reader: Reader
    nebular: Flags
    """[plane]."""
    noise: Array
    """[plane]: the variance on the scale of a star over the reader's; NaN for a blank plane."""
    correlation: Array
    """[plane]: of its noise with the next one's."""
    spikes: dict[int, Array]
    """By plane: the flat indices of the pixels that were rejected."""

    @property
    def clean(self) -> Array:
        """The planes that have data and no nebular line."""
        return np.flatnonzero(~self.nebular & np.isfinite(self.noise))


def runs(planes: Array) -> list[slice]:
    """Where in `planes` they follow each other."""
    return [run for (run,) in ndimage.find_objects(np.cumsum(np.diff(planes, prepend=-9) > 1))]


def group_lines(wavelength: Array, nebular: Flags) -> list[Array]:
    """The planes that are separated together. Groups part at the widest gaps between lines."""

    def split(planes: Array) -> list[Array]:
        width = np.log(wavelength[planes[-1]] / wavelength[planes[0]])
        if len(planes) <= _MOST_PLANES and width <= _WIDEST:
            return [planes]
        middling = np.abs(np.linspace(-0.5, 0.5, len(planes) - 1))
        cut = 1 + np.argmax(np.diff(planes) - middling)
        return split(planes[:cut]) + split(planes[cut:])

    return split(np.flatnonzero(nebular)) if nebular.any() else []


def line_images(source: LineCube, planes: Array, room: Workspace) -> tuple[Array, Array]:
    """The images [plane, y, x], NaN where missing, and their variances.

    Whatever the model of the stars misses in every plane is subtracted with the continuum.
    """
    images, variance = read_planes(source, planes, room)
    clean = source.clean
    for run in runs(planes):
        place = np.searchsorted(clean, planes[run.start])
        sides = [s for s in (clean[:place][-_SIDE:], clean[place:][:_SIDE]) if s.size]
        means = np.array([mean_image(source, side, room) for side in sides])
        means = np.where(np.isnan(means), means[::-1], means)
        centres = [side.mean() for side in sides]
        shares = np.array(
            [np.interp(planes[run], centres, one) for one in np.eye(len(sides))], "f4"
        )
        images[run] -= np.tensordot(shares.T, means, 1)
    return images, variance


def read_planes(source: LineCube, planes: Array, room: Workspace) -> tuple[Array, Array]:
    """The data [plane, y, x], NaN where missing or rejected, and their calibrated variances."""
    data, variance = np.empty((2, len(planes), *room.data.shape[:2]), np.float32)
    done = 0
    while done < len(planes):
        lanes = planes[done:] - planes[done]
        lanes = lanes[lanes < LANES]
        source.reader.load(planes[done], planes[done] + lanes[-1] + 1, room)
        for loaded, kept in ((room.data, data), (room.variance, variance)):
            kept[done : done + len(lanes)] = np.moveaxis(loaded[..., lanes], 2, 0)
        done += len(lanes)
    for image, plane in zip(data, planes, strict=True):
        image.reshape(-1)[source.spikes.get(plane, [])] = np.nan
    data[variance == 0] = np.nan
    return data, variance * source.noise[planes, None, None].astype(np.float32)


def mean_image(source: LineCube, planes: Array, room: Workspace) -> Array:
    """[y, x], NaN where there are no data. Each plane has one weight, which noise cannot bias."""
    data, variance = read_planes(source, planes, room)
    live = np.isfinite(data)
    typical = [np.median(v[k][::7]) if k.any() else 1 for v, k in zip(variance, live, strict=True)]
    weights = live / np.array(typical, np.float32)[:, None, None]
    total = weights.sum(axis=0)
    return np.asarray(np.nansum(weights * data, axis=0) / np.where(total > 0, total, np.nan))
