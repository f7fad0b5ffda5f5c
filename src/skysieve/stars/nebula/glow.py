"""A nebula's continuum. It is as lumpy as the lines, and its knots would pass for faint stars."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import Role
from skysieve.stars.nebula.lines import Source, line_images, mean_image, runs
from skysieve.stars.nebula.separation import separate_gas
from skysieve.stars.noise.variance import Reader, Workspace
from skysieve.stars.solver.lanes import fill, in_all_lanes
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.stamps import Stamps
from skysieve.stars.solver.surface import Surface
from skysieve.stars.solver.system import Background, Stars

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


def find_glow(source: Source, scene: Scene, room: Workspace) -> Glow | None:
    """None unless some line is so bright that its continuum could matter."""
    if not source.nebular.any():
        return None
    wavelength, band, planes = (
        source.reader.cube.wavelength,
        scene.reference,
        np.flatnonzero(source.nebular),
    )
    line = max((planes[run] for run in runs(planes)), key=lambda line: source.structure[line].sum())
    line = line[np.abs(line - np.average(line, weights=source.structure[line])) <= _PLANES / 2]
    share = np.gradient(wavelength)[line].astype(np.float32) / _LEAST_WIDTH
    rough = np.tensordot(share, np.nan_to_num(line_images(source, line, room)[0]), 1)
    if rough[band.live].std() < _NOTICED * band.plane_noise:
        return None
    gas = separate_gas(source, scene, line, room)
    image = np.tensordot(share, [each.image for each in gas.values()], 1)
    if image[band.live].std() < _NOTICED * band.plane_noise:
        return None
    amplitude = np.interp(wavelength, scene.wavelengths, _amplitudes(source, scene, image, room))
    return Glow(image, amplitude.astype(np.float32), source.nebular)


def _amplitudes(source: Source, scene: Scene, image: Array, room: Workspace) -> Array:
    """[band]: how much of `image` the clean planes hold, beside the stars and a tilted plane."""
    optics, band, listed = scene.optics, scene.reference, scene.star_list
    # The faint stars that were found may be the nebula's own knots.
    real = ~(listed.found & (listed.role == Role.UNRESOLVED))
    left, distance = (
        [],
        np.abs(source.reader.cube.wavelength[source.clean] - scene.wavelengths[:, None]),
    )
    for index, wavelength in enumerate(scene.wavelengths):
        flux = listed.flux * scene.scales[index] * real
        flux[listed.solved] = scene.flux[index]
        light = mean_image(
            source, np.sort(source.clean[np.argsort(distance[index])[:_PLANES]]), room
        )
        left.append(
            light - optics.psf(wavelength).image(optics.positions(listed.xy, wavelength), flux)
        )
    residual, brightness = fill(np.dstack(left)), scene.flux.mean(axis=0)
    values = optics.psf(band.wavelength).stamps(scene.positions(band.wavelength), scene.boxes)
    stars = Stars(Stamps(scene.boxes, values[None]), band.plane_weights, 0 * brightness, brightness)
    background = Background(stars, Surface(image[None], max(image.shape)))
    weights = in_all_lanes(band.plane_weights * _PLANES) * np.isfinite(residual)
    problem = Problem(stars, background, np.nan_to_num(residual, copy=False), room.scratch)
    problem.weigh(weights)
    problem.solve()
    return np.asarray(problem.coefficients[-1, : len(left)])
