"""Point sources with lines and no continuum, such as planetary nebulae."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import StarList
from skysieve.stars.nebula.boxes import meeting, star_images
from skysieve.stars.nebula.lines import Source, read_planes
from skysieve.stars.nebula.survey import LINE, SIGMA_PER_FWHM
from skysieve.stars.noise.variance import Workspace
from skysieve.stars.solver.lanes import LANES
from skysieve.stars.solver.stamps import boxes_around

_REACH, _APART = 4.0, 0.75
"""In FWHM: of the box that is examined, and from any other star."""
_SIDE, _GAP = 16, 4
"""The continuum is that of the planes which are between these many from the line."""
_WIDTH_TOLERANCE = 0.1
"""Of a star's width, beyond three of its errors."""
_CONFIRMED = 5.0
"""Its flux over its error, with its neighbours free and the scatter that is seen around it."""
_STEPS = 3


def add_emitters(source: Source, scene: Scene, peaks: Array, room: Workspace) -> Scene:
    """The scene with a free star for each of `peaks` [peak, (x, y, plane)] that is a point source.

    If there is none, it is `scene` itself.
    """
    live, wavelength = np.flatnonzero(np.isfinite(source.noise)), source.reader.cube.wavelength
    chunks, found = peaks[:, 2] // LANES, []
    for chunk in np.unique(chunks):
        some = peaks[chunks == chunk]
        planes = live[(live >= some[:, 2].min() - _SIDE) & (live <= some[:, 2].max() + _SIDE)]
        cube = read_planes(source, planes, room)
        for index, plane in enumerate(some[:, 2]):
            rivals = (np.abs(peaks[:, 2] - plane) < _GAP) & (peaks != some[index]).any(axis=1)
            places = np.vstack([some[index], peaks[rivals]])[:, :2].astype(float)
            seen = _examine(scene, wavelength[plane], places, planes - plane, *cube)
            found += [] if seen is None else [seen]
    kept = np.empty((0, 3))
    for seen in sorted(found, key=lambda each: -each[2]):
        if np.all(np.hypot(*(kept - seen)[:, :2].T) > _APART * scene.optics.fwhm(wavelength[0])):
            kept = np.vstack([kept, seen])
    if not len(kept):
        return scene
    xy, flux = kept[:, :2], kept[:, 2]
    return replace(
        scene,
        star_list=scene.star_list + StarList.of(xy, np.zeros(len(xy))),
        flux=np.pad(scene.flux, ((0, 0), (0, len(xy)))),
        boxes=np.vstack([scene.boxes, scene.optics.boxes(xy, flux / scene.reference.plane_noise)]),
    )


def _examine(
    scene: Scene, wavelength: float, peaks: Array, offsets: Array, data: Array, variance: Array
) -> Array | None:
    """The first of `peaks` [peak, 2], as its place in the star list and its flux, or None.

    It must be as narrow as a star, and stand out from whatever its line's image holds besides stars
    and the other peaks. A nebula's knot fails one test or the other.
    """
    optics = scene.optics
    psf, fwhm, stars = optics.psf(wavelength), optics.fwhm(wavelength), scene.positions(wavelength)
    box = boxes_around(peaks[:1], _REACH * max(fwhm, 2), optics.shape)[0]
    cut = np.s_[:, box[2] : box[3], box[0] : box[1]]
    image, root = _line_image(data[cut], variance[cut], offsets)
    near = meeting(scene.boxes, box)
    near = near[scene.free[near] | (np.hypot(*(stars[near] - peaks[0]).T) > _APART * fwhm)]
    y, x = np.indices(image.shape) / len(image) - 0.5
    surface = [x**i * y**j for i in range(3) for j in range(3 - i)]
    known = np.vstack([star_images(psf, stars[near], box), surface])
    xy = peaks[meeting(boxes_around(peaks, fwhm, optics.shape), box)]
    for _ in range(_STEPS):
        own = star_images(psf, xy, box)
        wider = ndimage.laplace(own[0])[None]
        columns = np.vstack([wider, own, *np.gradient(own, axis=(2, 1)), known]) * root
        columns = columns.reshape(len(columns), -1)
        normal = columns @ columns.T
        inverse = np.linalg.inv(normal + np.diag(1e-8 * normal.diagonal() + 1e-30))
        best = inverse @ (columns @ (image * root).ravel())
        # The fit for a star's own width is the better one to judge by.
        narrow = best - inverse[0] * best[0] / inverse[0, 0]
        flux, *moments = narrow[1 : 1 + 3 * len(xy)].reshape(3, -1)
        if flux[0] <= 0:
            return None
        xy = xy - np.clip(moments / np.maximum(flux, 1e-30), -fwhm / 3, fwhm / 3).T
    sigma = SIGMA_PER_FWHM * fwhm
    residual = image * root - (best @ columns).reshape(image.shape)
    smooth = ndimage.gaussian_filter(residual, sigma, mode="constant") * 2 * np.sqrt(np.pi) * sigma
    # The columns have taken their share of the structure on this scale with them.
    left = max(0.25, 1 - len(columns) * 2 * np.pi * sigma**2 / image.size)
    scatter = max(1, np.sqrt(np.mean(smooth[root > 0] ** 2) / left))
    error = np.sqrt(inverse[1, 1] - inverse[0, 1] ** 2 / inverse[0, 0])
    widening = (abs(best[0]) - 3 * np.sqrt(inverse[0, 0])) / flux[0] / sigma**2
    crowded = np.any(np.hypot(*(stars[scene.free] - xy[0]).T) < _APART * fwhm)
    if flux[0] < _CONFIRMED * scatter * error or widening > _WIDTH_TOLERANCE or crowded:
        return None
    return np.append(optics.origins(xy[:1], wavelength)[0], flux[0])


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
