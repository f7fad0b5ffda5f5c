"""Point sources with lines and no continuum, such as planetary nebulae."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array, Flags
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import StarList
from skysieve.stars.nebula.boxes import meeting, star_images
from skysieve.stars.nebula.lines import LineCube, read_planes
from skysieve.stars.nebula.peaks import LINE
from skysieve.stars.nebula.survey import SIGMA_PER_FWHM
from skysieve.stars.noise.variance import Workspace
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.solver.lanes import LANES
from skysieve.stars.solver.stamps import boxes_around

_REACH, _APART = 4.0, 0.75
"""In FWHM: of the box that is examined, and from any other star or an edge."""
_SIDE, _GAP = 16, 4
"""The continuum is that of the planes which are between these many from the line."""
_WIDTH_TOLERANCE = 0.1
"""Of a star's width, beyond three of its errors."""
_ALONE, _ALIKE, _ON_GAS = 7.0, 5.0, 12.0
"""The significance that a source needs: in general, in a line that another has shown, and on a
nebula, whose knots stand out much further than Gaussian noise does."""
_CHANCE_SCATTER = 1.2
"""A box is so small that noise alone may scatter by this much more than it should."""
_SIMULATIONS = 6
_LEAST_MISFIT = 0.05
_STEPS, _NUDGE = 3, 0.3


def add_emitters(
    source: LineCube, scene: Scene, peaks: Array, lines: set[int], room: Workspace
) -> Scene:
    """The scene with a free star for each of `peaks` (`PEAK`) that is a point source.

    If there is none, it is `scene` itself. `lines` gains the planes in which they were found.
    """
    wavelength = source.reader.cube.wavelength
    doubtful = peaks["on_gas"] | scene.psf_in_doubt
    seen = _measure(source, scene, peaks, peaks["strong"], room)
    lines.update(peaks["plane"][seen[:, 3] > np.where(doubtful, _ON_GAS, _ALONE)].tolist())
    # Where one source has a line others may, and those few planes hold far fewer chance peaks.
    alike = np.any(np.abs(peaks["plane"][:, None] - list(lines)) < _GAP, axis=1)
    seen += _measure(source, scene, peaks, alike & ~peaks["strong"], room)
    found = seen[alike & (seen[:, 3] > np.where(doubtful, _ON_GAS, _ALIKE)), :3]
    kept = np.empty((0, 3))
    for one in found[np.argsort(-found[:, 2])]:
        if np.all(np.hypot(*(kept - one)[:, :2].T) > _APART * scene.optics.fwhm(wavelength[0])):
            kept = np.vstack([kept, one])
    if not len(kept):
        return scene
    xy, flux = kept[:, :2], kept[:, 2]
    return replace(
        scene,
        star_list=scene.star_list + StarList.of(xy, np.zeros(len(xy))),
        flux=np.pad(scene.flux, ((0, 0), (0, len(xy)))),
        boxes=np.vstack([scene.boxes, scene.optics.boxes(xy, flux / scene.reference.plane_noise)]),
    )


def _measure(source: LineCube, scene: Scene, peaks: Array, chosen: Flags, room: Workspace) -> Array:
    """[peak, 4]: as `_examine` for those that are `chosen`, and zero for the others."""
    live, seen = np.flatnonzero(np.isfinite(source.noise)), np.zeros((len(peaks), 4))
    chunks = peaks["plane"] // LANES
    for chunk in np.unique(chunks[chosen]):
        planes = live[np.abs(live - (chunk + 0.5) * LANES) <= LANES // 2 + _SIDE]
        cube = read_planes(source, planes, room)
        for index in np.flatnonzero(chosen & (chunks == chunk)).tolist():
            peak = peaks[index]
            rivals = (np.abs(peaks["plane"] - peak["plane"]) < _GAP) & (peaks != peak)
            places = np.vstack([peak["xy"], peaks["xy"][rivals]])
            wavelength = source.reader.cube.wavelength[peak["plane"]]
            offsets, correlation = planes - peak["plane"], source.correlation[peak["plane"]]
            seen[index] = _examine(scene, wavelength, places, offsets, *cube)
            seen[index, 3] /= np.sqrt(1 + 2 * correlation * (LINE[1:] @ LINE[:-1]) / (LINE @ LINE))
    return seen


def _examine(
    scene: Scene, wavelength: float, peaks: Array, offsets: Array, data: Array, variance: Array
) -> Array:
    """For the first of `peaks` [peak, 2]: x and y in the star list, its flux and its significance.

    That is against whatever its line's image holds besides stars and the other peaks, and is zero
    unless the peak is as narrow as a star. A nebula's knot fails one test or the other.
    """
    optics, stars = scene.optics, scene.positions(wavelength)
    psf, fwhm = optics.psf(wavelength), optics.fwhm_spaxels(wavelength)
    box = boxes_around(peaks[:1], _REACH * np.maximum(fwhm, 2)[None], optics.shape)[0]
    cut = np.s_[:, box[2] : box[3], box[0] : box[1]]
    image, root = _line_image(data[cut], variance[cut], offsets)
    near = meeting(scene.boxes, box)
    near = near[scene.free[near] | (np.hypot(*((stars[near] - peaks[0]) / fwhm).T) > _APART)]
    surface = [np.ones(image.shape), *np.indices(image.shape) / len(image) - 0.5]
    known = np.vstack([star_images(psf, stars[near], box), surface])
    xy, sigma = (
        peaks[meeting(boxes_around(peaks, fwhm[None], optics.shape), box)],
        SIGMA_PER_FWHM * fwhm,
    )
    for _ in range(_STEPS):
        columns = np.vstack([_source_columns(psf, xy, sigma, box), known]) * root
        columns = columns.reshape(len(columns), -1)
        normal = columns @ columns.T
        inverse = np.linalg.inv(normal + np.diag(1e-8 * normal.diagonal() + 1e-30))
        best = inverse @ (columns @ (image * root).ravel())
        # The fit for a star's own width is the better one to judge by.
        narrow = best - inverse[0] * best[0] / inverse[0, 0]
        flux, *moments = narrow[1 : 1 + 3 * len(xy)].reshape(3, -1)
        if flux[0] <= 0:
            return np.zeros(4)
        xy = xy + sigma * np.clip(moments / np.maximum(flux, 1e-30), -0.7, 0.7).T
    noise = np.random.default_rng(0).standard_normal((_SIMULATIONS, *image.shape)) * (root > 0)
    misses = np.vstack([(image * root)[None], noise]).reshape(-1, image.size)
    misses -= misses @ columns.T @ inverse @ columns
    smooth = ndimage.gaussian_filter(misses.reshape(-1, *image.shape), (0, *sigma[::-1]))
    scatter = max(1, np.sqrt(np.mean(smooth[0] ** 2) / np.mean(smooth[1:] ** 2)) / _CHANCE_SCATTER)
    # What the PSF misses cancels in a star's continuum, but leaves peaks around its own lines.
    lit = slice(1 + 3 * len(xy), 1 + 3 * len(xy) + len(near))
    certain = np.maximum(np.abs(best[lit]) - 3 * np.sqrt(inverse.diagonal()[lit]), 0)
    doubt = max(_LEAST_MISFIT, 2 * scene.misfit) * certain
    error = np.sqrt(inverse[1, 1] - inverse[0, 1] ** 2 / inverse[0, 0])
    error = np.hypot(scatter * error, doubt @ normal[1, lit] / normal[1, 1])
    wide = abs(best[0]) - 3 * np.sqrt(inverse[0, 0]) > _WIDTH_TOLERANCE * flux[0]
    crowded = np.any(np.hypot(*((stars[scene.free] - xy[0]) / fwhm).T) < _APART)
    # Too little of a source at an edge is seen to tell it from the artefacts that gather there.
    y, x = np.nonzero(np.pad(root == 0, 1, constant_values=True))
    cut_off = (
        np.hypot(*((np.c_[x, y] + box[::2] - 1 - xy[0]) / np.maximum(fwhm, 2)).T).min() < _APART
    )
    significance = 0 if wide or crowded or cut_off else flux[0] / error
    return np.append(optics.origins(xy[:1], wavelength)[0], [flux[0], significance])


def _source_columns(psf: Psf, xy: Array, sigma: Array, box: Array) -> Array:
    """The first source's change with its relative width, then the sources' images, and their
    changes with x and with y in units of `sigma`."""
    shifts = _NUDGE * sigma * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])
    images = star_images(psf, (xy + shifts[:, None]).reshape(-1, 2), box)
    own, right, up, left, down = np.split(images, len(shifts))
    wider = (right + up + left + down - 4 * own)[:1] / _NUDGE**2
    return np.vstack([wider, own, (right - left) / (2 * _NUDGE), (up - down) / (2 * _NUDGE)])


def _line_image(data: Array, variance: Array, offsets: Array) -> tuple[Array, Array]:
    """The peak of a line at offset zero, less the continuum, and one over its error, or zero."""
    side = np.sort(data[(np.abs(offsets) >= _GAP) & (np.abs(offsets) <= _SIDE)], axis=0)
    if not len(side):
        return np.zeros(data.shape[1:]), np.zeros(data.shape[1:])
    count = np.isfinite(side).sum(axis=0, keepdims=True)
    continuum = np.take_along_axis(side, np.maximum(count - 1, 0) // 2, 0)
    own = np.abs(offsets) <= len(LINE) // 2
    excess = data[own] - continuum
    profile = LINE[offsets[own] + len(LINE) // 2, None, None] * np.isfinite(excess)
    norm = np.sum(profile**2, axis=0)
    spread = np.sqrt(np.sum(profile**2 * variance[own], axis=0))
    image = np.nansum(profile * excess, axis=0) / np.maximum(norm, 1e-9)
    return image, norm / np.maximum(spread, 1e-9)
