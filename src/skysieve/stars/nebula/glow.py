"""A nebula's continuum. It is as lumpy as the lines, and its knots would pass for faint stars."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.model.scene import Scene
from skysieve.stars.nebula.lines import LineCube, line_images, mean_image, runs
from skysieve.stars.nebula.peaks import FEWEST_PLANES
from skysieve.stars.nebula.separation import separate_gas
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.solver.lanes import fill, in_all_lanes
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.stamps import Stamps
from skysieve.stars.solver.surface import Surface
from skysieve.stars.solver.system import Background, Stars

_BRIGHTEST = (6562.8, 5006.8, 4861.3, 21661.0, 12822.0)
"""Angstrom. The first that the cube covers is probed."""
_SHIFT, _MOST_PROBED, _SAMPLE = 3e-3, 64, 2000
_BRIGHT = 30.0
"""The structure in one plane of a line, over the noise beside it."""
_LEAST_WIDTH = 500.0
"""Angstrom: a low equivalent width for a nebula's brightest line."""
_NOTICED = 0.2
"""Of one plane's noise."""
_PLANES = 16
"""For each band's amplitude, and the most for the line."""


@dataclass(frozen=True)
class Glow:
    """It is taken to have the shape of the brightest line."""

    image: Array
    """[y, x]: as bright as it could well be."""
    amplitude: Array
    """[plane]."""
    nebular: Flags
    """[plane]."""

    @classmethod
    def of_lines_alone(cls, nebular: Flags, shape: tuple[int, ...]) -> Glow:
        return cls(np.zeros(shape, np.float32), np.zeros(len(nebular), np.float32), nebular)

    def removed_from(self, reader: Reader) -> Reader:
        """A reader of the stars alone, to which the planes of the lines are blank."""
        own = {each.name: getattr(reader.cube, each.name) for each in fields(Cube)}
        return replace(reader, cube=_Cleared(**own, glow=self))

    def added_to(self, scene: Scene, wavelength: Array) -> Scene:
        """A scene that was fitted without it, for the cube as it is."""
        amplitude = np.interp(scene.wavelengths, wavelength, self.amplitude).astype(np.float32)
        return replace(scene, baseline=scene.baseline + np.multiply.outer(amplitude, self.image))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Cleared(Cube):
    glow: Glow

    def read(self, start: int, stop: int, room: Sequence[Array] = ()) -> tuple[Array, Array | None]:
        data, variance = super().read(start, stop, room)
        data -= np.multiply.outer(self.glow.amplitude[start:stop], self.glow.image)
        data[self.glow.nebular[start:stop]] = np.nan
        return data, variance


def bright_plane(cube: Cube) -> int | None:
    """From a few planes, before any fit: the peak of a line that may well have a `Glow`."""
    for line in _BRIGHTEST:
        near = np.flatnonzero(np.abs(cube.wavelength / line - 1) < _SHIFT)
        if near.size:
            count = int(np.clip(len(near), FEWEST_PLANES, _MOST_PROBED))
            start = max(min(near[len(near) // 2] - count // 2, cube.shape[0] - count), 0)
            planes = cube.read(start, start + count)[0]
            sample = planes.reshape(len(planes), -1)[:, :: 1 + planes[0].size // _SAMPLE]
            live = np.flatnonzero(np.isfinite(sample).any(axis=1))
            sample = sample[live][:, np.isfinite(sample[live]).all(axis=0)]
            if len(sample) >= FEWEST_PLANES and sample.size:
                continuum = np.median(sample, axis=0)
                excess = sample - continuum
                low = np.median(excess, axis=1)
                noise = np.median(np.abs(excess - low[:, None]), axis=1).min() / 0.6745
                # A star's spectrum seldom rises by half.
                high = np.quantile(excess - np.abs(continuum - np.median(continuum)) / 2, 0.97, 1)
                height = np.minimum(high, high - low)
                return (
                    int(start + live[height.argmax()]) if height.max() > _BRIGHT * noise else None
                )
    return None


def find_glow(source: LineCube, scene: Scene, plane: int, room: Workspace) -> Glow | None:
    """None unless the line at `plane` is gas, and so bright that its continuum could matter."""
    wavelength, band = source.reader.cube.wavelength, scene.reference
    if not source.nebular[plane]:
        return None
    if scene.psf_in_doubt:
        return None
    planes = np.flatnonzero(source.nebular)
    line = next(planes[run] for run in runs(planes) if plane in planes[run])
    line = line[np.abs(line - plane) <= _PLANES // 2]
    share = np.gradient(wavelength)[line][None].astype(np.float32) / _LEAST_WIDTH
    images, variance = line_images(source, line, room)
    total = np.tensordot(share, images, 1), np.tensordot(share**2, variance, 1)
    image = separate_gas(scene, np.array([plane]), wavelength, *total)[plane].image
    if image[band.live].std() < _NOTICED * band.plane_noise:
        return None
    amplitude = np.interp(wavelength, scene.wavelengths, _amplitudes(source, scene, image, room))
    return Glow(image, amplitude.astype(np.float32), source.nebular)


def _amplitudes(source: LineCube, scene: Scene, image: Array, room: Workspace) -> Array:
    """[band]: how much of `image` the clean planes hold, beside the stars and a tilted plane."""
    optics, band, listed, left = scene.optics, scene.reference, scene.star_list, []
    for index, at in enumerate(scene.wavelengths):
        flux = listed.flux * scene.scales[index]
        flux[listed.solved] = scene.flux[index]
        nearest = np.argsort(np.abs(source.reader.cube.wavelength[source.clean] - at))[:_PLANES]
        light = mean_image(source, np.sort(source.clean[nearest]), room)
        left.append(light - optics.psf(at).image(optics.positions(listed.xy, at), flux))
    residual, brightness = fill(np.dstack(left)), scene.flux.mean(axis=0)
    values = optics.psf(band.wavelength).stamps(scene.positions(band.wavelength), scene.boxes)
    stars = Stars(Stamps(scene.boxes, values[None]), band.plane_weights, 0 * brightness, brightness)
    background = Background(stars, Surface(image[None], max(image.shape)))
    weights = in_all_lanes(band.plane_weights * _PLANES) * np.isfinite(residual)
    problem = Problem(stars, background, np.nan_to_num(residual, copy=False), room.scratch)
    problem.weigh(weights)
    problem.solve()
    return np.asarray(problem.coefficients[-1, : len(left)])
