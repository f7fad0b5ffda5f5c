"""Point sources with lines and no continuum, such as planetary nebulae."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import StarList
from skysieve.stars.nebula.boxes import meeting, star_images
from skysieve.stars.nebula.lines import Source, read_planes
from skysieve.stars.nebula.survey import LINE, SIGMA_PER_FWHM, THRESHOLD
from skysieve.stars.noise.variance import Workspace
from skysieve.stars.solver.lanes import LANES
from skysieve.stars.solver.stamps import boxes_around

_REACH, _APART = 4.0, 0.75
"""In FWHM: of the box that is examined, and from any other star."""
_SIDE, _GAP = 16, 4
"""The continuum is that of the planes which are between these many from the line."""
_WIDTH_TOLERANCE = 0.1
"""Of a star's width, beyond three of its errors."""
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
        for *xy, plane in some:
            seen = _examine(scene, wavelength[plane], np.array([xy], float), planes - plane, *cube)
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
    scene: Scene, wavelength: float, xy: Array, offsets: Array, data: Array, variance: Array
) -> Array | None:
    """Its place in the star list and its flux, if a peak is as narrow as a star, and stands out
    from whatever else its line's image holds. A nebula's knot fails one test or the other."""
    optics = scene.optics
    psf, fwhm, others = optics.psf(wavelength), optics.fwhm(wavelength), scene.positions(wavelength)
    box = boxes_around(xy, _REACH * max(fwhm, 2), optics.shape)[0]
    cut = np.s_[:, box[2] : box[3], box[0] : box[1]]
    image, root = _line_image(data[cut], variance[cut], offsets)
    y, x = np.indices(image.shape) / len(image) - 0.5
    near = meeting(scene.boxes, box)
    near = near[scene.free[near] | (np.hypot(*(others[near] - xy).T) > _APART * fwhm)]
    known = [
        *star_images(psf, others[near], box),
        *(x**i * y**j for i in range(3) for j in range(3 - i)),
    ]
    for _ in range(_STEPS):
        star = star_images(psf, xy, box)[0]
        columns = np.array([star, *np.gradient(star)[::-1], ndimage.laplace(star), *known]) * root
        columns = columns.reshape(len(columns), -1)
        size = np.maximum(np.linalg.norm(columns, axis=1), 1e-30)
        columns /= size[:, None]
        inverse = np.linalg.inv(columns @ columns.T + 1e-9 * np.eye(len(columns)))
        best = inverse @ (columns @ (image * root).ravel())
        # The flux for a star's own width is the better one to judge by.
        flux = (best[0] - inverse[0, 3] / inverse[3, 3] * best[3]) / size[0]
        if flux <= 0:
            return None
        xy = xy - np.clip(best[1:3] / size[1:3] / flux, -fwhm / 3, fwhm / 3)
    sigma = SIGMA_PER_FWHM * fwhm
    residual = image * root - (best @ columns).reshape(image.shape)
    smooth = ndimage.gaussian_filter(residual, sigma, mode="constant") * 2 * np.sqrt(np.pi) * sigma
    # The columns have taken their share of the structure on this scale with them.
    left = max(0.25, 1 - len(columns) * 2 * np.pi * sigma**2 / image.size)
    scatter = max(1, np.sqrt(np.mean(smooth[root > 0] ** 2) / left))
    error = np.sqrt(inverse[0, 0] - inverse[0, 3] ** 2 / inverse[3, 3]) / size[0]
    widening = (abs(best[3]) - 3 * np.sqrt(inverse[3, 3])) / size[3] / flux / sigma**2
    crowded = np.any(np.hypot(*(others[scene.free] - xy).T) < _APART * fwhm)
    if flux < THRESHOLD * scatter * error or widening > _WIDTH_TOLERANCE or crowded:
        return None
    return np.append(optics.origins(xy, wavelength)[0], flux)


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
