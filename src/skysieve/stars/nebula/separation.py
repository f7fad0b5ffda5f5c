"""A nebula's light in a group of planes, from overlapping patches of the field."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import thread_map
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import CONSTRAINT
from skysieve.stars.nebula.boxes import meeting, star_images
from skysieve.stars.nebula.modes import GasModes
from skysieve.stars.nebula.patch import Patch, separate
from skysieve.stars.nebula.sharing import find_lines, share

_INNER, _MARGIN = 8.0, 1.75
"""In FWHM: the part of a patch that gives stars their fluxes, and the margin around it."""
_LEAST_FWHM = 2.0
_FEWEST_PIXELS = 30
_BATCH = 64
"""Patches whose light is held at once."""


@dataclass(frozen=True)
class Gas:
    """Of one plane."""

    image: Array
    """[y, x]: the light that is not the stars', less the continuum."""
    variance: Array
    """[star]: what it adds to the variance of each flux."""


@dataclass(frozen=True)
class Nebula:
    """What a block of planes needs to know of it."""

    lines: dict[int, Gas]
    """By plane."""
    templates: Array
    """[0 or 1, y, x]: the shape of its continuum and its weak lines, which each plane scales."""


@dataclass(frozen=True)
class _Strip:
    """A patch along one axis."""

    pixels: slice
    owned: tuple[float, float]
    blend: Array


def separate_gas(
    scene: Scene, planes: Array, wavelength: Array, images: Array, variance: Array
) -> dict[int, Gas]:
    """By plane, from their `line_images`, which are spoilt. `wavelength` is the whole cube's."""
    wavelength, optics = wavelength[planes], scene.optics
    pedestal = np.array([_pedestal(image) for image in images], np.float32)[:, None, None]
    images += pedestal
    brightness = np.nansum(images, axis=(1, 2), dtype=float)
    middle = float(np.average(wavelength, weights=brightness**2 + 1e-30))
    if (doubt := scene.doubt(middle)) is not None:
        variance += doubt**2
    lines = find_lines(wavelength, planes, brightness)
    fwhm = np.maximum(optics.fwhm_spaxels(middle)[::-1], _LEAST_FWHM)
    views = [(optics.psf(at), scene.positions(at)) for at in (middle, 1.01 * middle)]
    phase = 100 * (wavelength / middle - 1)
    continuum = np.abs(scene.flux.T @ scene.blend(np.array([middle])))[:, 0]
    tether = CONSTRAINT * np.maximum(continuum, 1e-3 * scene.reference.plane_noise)
    leeway, (psf, xy) = np.where(scene.free, np.inf, tether), views[0]
    kernel = psf.central(min(round(4 * fwhm.max()), psf.grid.reach - 1)).astype(float)
    flux, excess = np.zeros((2, len(xy), len(planes)))

    def solve(strips: tuple[_Strip, ...]) -> Array:
        rows, columns = (strip.pixels for strip in strips)
        box = np.array([columns.start, columns.stop, rows.start, rows.stop])
        light = np.zeros(images[:, rows, columns].shape, np.float32)
        live = np.isfinite(images[:, rows, columns]).sum(axis=(1, 2)) >= _FEWEST_PIXELS
        if not live.any():
            return light
        near = meeting(scene.boxes, box)
        stars = np.array([star_images(each, places[near], box) for each, places in views])
        stars[1] -= stars[0]
        modes = GasModes(light.shape[1:], kernel, fwhm)
        cut = images[live, rows, columns], variance[live, rows, columns]
        parts = separate(Patch(*cut, stars, phase[live], xy[near] - box[::2], leeway[near], modes))
        low, high = np.transpose([strip.owned for strip in strips[::-1]])
        own = np.all((xy[near] >= low) & (xy[near] < high), axis=1)
        at = np.ix_(near[own], live)
        flux[at], excess[at] = share(parts, own, lines[live], continuum[near[own]])
        light[live] = parts.light * np.outer(*(strip.blend for strip in strips))
        return light

    patches = list(product(*map(_strips, optics.shape, fwhm, strict=True)))
    gas = np.zeros_like(images) - pedestal
    for start in range(0, len(patches), _BATCH):
        some = patches[start : start + _BATCH]
        for (rows, columns), light in zip(some, thread_map(solve, some), strict=True):
            gas[:, rows.pixels, columns.pixels] += light

    def less_stars(index: int) -> Gas:
        at = wavelength[index]
        gas[index] -= optics.psf(at).image(scene.positions(at), flux[:, index])
        return Gas(gas[index], excess[:, index])

    return dict(zip(planes.tolist(), thread_map(less_stars, range(len(planes))), strict=True))


def _pedestal(image: Array) -> float:
    """A guess at the gas that was subtracted with the sky: it leaves the faint parts negative."""
    values = image[np.isfinite(image)]
    return max(-2 * float(np.quantile(values, 0.1)), 0) if values.size else 0.0


def _strips(size: int, fwhm: float) -> list[_Strip]:
    margin = round(_MARGIN * fwhm)
    count = max(1, round((size - 2 * margin) / (_INNER * fwhm)))
    cuts = np.linspace(margin, size - margin, count + 1)
    cuts[[0, -1]] = -np.inf, np.inf
    strips = []
    for low, high in pairwise(cuts):
        pixels = np.arange(np.ceil(max(low - margin, 0)), min(high + margin, size), dtype=int)
        rises = (np.clip((pixels - cut) / margin + 0.5, 0, 1) for cut in (low, high))
        strips.append(_Strip(slice(pixels[0], pixels[-1] + 1), (low, high), np.subtract(*rises)))
    return strips
