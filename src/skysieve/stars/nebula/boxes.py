"""The stars in one small box of the field. A box is x0, x1, y0, y1, the ends excluded."""

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.psf.drawing import Psf
from skysieve.stars.solver.stamps import box_starts, boxes_around


def meeting(boxes: Array, box: Array) -> Array:
    """The indices of the `boxes` that overlap `box`."""
    return np.flatnonzero(np.diff(box_starts(_within(boxes, box))))


def star_images(psf: Psf, xy: Array, box: Array) -> Array:
    """[star, y, x]: unit stars, with their wings."""
    boxes = _within(boxes_around(xy, psf.grid.reach - 1, psf.shape), box)
    stars = np.zeros((len(xy), box[3] - box[2], box[1] - box[0]))
    values = np.split(psf.stamps(xy, boxes), box_starts(boxes)[1:])
    for star, (x0, x1, y0, y1), own in zip(stars, boxes - box[[0, 0, 2, 2]], values, strict=False):
        star[y0:y1, x0:x1] = own.reshape(y1 - y0, x1 - x0)
    return stars


def _within(boxes: Array, box: Array) -> Array:
    return np.asarray(np.clip(boxes, box[[0, 0, 2, 2]], box[[1, 1, 3, 3]]))
