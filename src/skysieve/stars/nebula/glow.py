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
    amplitudes = [_amplitude(source, scene, at, image, room) for at in scene.wavelengths]
    amplitude = np.interp(wavelength, scene.wavelengths, amplitudes).astype(np.float32)
    return Glow(image, amplitude, source.nebular)


def _amplitude(
    source: Source, scene: Scene, wavelength: float, image: Array, room: Workspace
) -> float:
    """How much of `image` the clean planes near this wavelength hold, beside a quadratic."""
    clean, optics, stars = source.clean, scene.optics, scene.star_list
    nearest = np.argsort(np.abs(source.reader.cube.wavelength[clean] - wavelength))[:_PLANES]
    light = mean_image(source, np.sort(clean[nearest]), room)
    blend = scene.blend(np.array([wavelength]))[:, 0]
    # The faint stars that were found may be the nebula's own knots.
    flux = stars.flux * (blend @ scene.scales) * ~(stars.found & (stars.role == Role.UNRESOLVED))
    flux[stars.solved] = blend @ scene.flux
    starlight = optics.psf(wavelength).image(optics.positions(stars.xy, wavelength), flux)
    live = np.isfinite(light) & scene.reference.live
    root = 1 / np.hypot(scene.reference.plane_noise, 0.3 * starlight[live])
    y, x = np.divide(np.nonzero(live), max(image.shape))
    columns = np.array([image[live], *(x**i * y**j for i in range(3) for j in range(3 - i))]) * root
    return float(np.linalg.lstsq(columns.T, (light - starlight)[live] * root)[0][0])
