"""Frames, and carrying masks and noise levels from one sphere to another."""

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Grid, Sphere
from skysieve.maps.pixels.linear import slices

FRAME_NAMES = {"G": "galactic", "C": "equatorial", "E": "ecliptic", None: "not stated"}
# J2000, in degrees: the galactic pole, the galactic longitude of the celestial pole, the obliquity.
POLE_RA, POLE_DEC, POLE_LONGITUDE, OBLIQUITY = 192.85948, 27.12825, 122.93192, 23.4392911


def turn(axis: int, degrees: float) -> Array:
    """The matrix that gives a vector's coordinates in axes turned about x, y or z (0, 1, 2)."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.roll([[1, 0, 0], [0, cos, sin], [0, -sin, cos]], axis, axis=(0, 1))


_FROM_EQUATORIAL = {
    "C": np.eye(3),
    "E": turn(0, OBLIQUITY),
    "G": turn(2, 180 - POLE_LONGITUDE) @ turn(1, 90 - POLE_DEC) @ turn(2, POLE_RA),
}


def frame_change(old: str | None, new: str | None) -> Array:
    """The matrix that takes unit vectors from one frame to another. Unknown frames agree."""
    if old is None or new is None:
        return np.eye(3)
    return np.asarray(_FROM_EQUATORIAL[new] @ _FROM_EQUATORIAL[old].T)


def grid_words(grid: Grid) -> str:
    frame = f", {FRAME_NAMES[grid.frame]}" if grid.frame else ""
    if isinstance(grid, Sphere):
        return f"HEALPix at nside {grid.nside}{frame}"
    dy, dx = np.degrees(grid.pixel_size) * 60
    return f"an image of {grid.shape[1]} x {grid.shape[0]} pixels of {dx:.3g}' x {dy:.3g}'{frame}"


def nearest(values: Array, old: Sphere, new: Sphere) -> Array:
    """values[..., pixel] of `old`, at the centres of the pixels of `new`."""
    found = np.empty((*values.shape[:-1], new.size), values.dtype)
    change = frame_change(new.frame, old.frame)
    for part in slices(new.size):
        centres = new.positions(np.arange(part.start, part.stop))
        found[..., part] = values[..., old.pixels_at(centres @ change.T)]
    return found


def carry_mask(mask: Flags, old: Sphere, new: Sphere) -> Flags:
    """A pixel is kept if its centre is, and no finer pixel inside it is masked."""
    if old.nside == new.nside and (old.frame or new.frame) == (new.frame or old.frame):
        return mask
    found = nearest(mask, old, new)
    change = frame_change(old.frame, new.frame)
    for part in slices(old.size) if old.nside > new.nside else ():
        if len(masked := part.start + np.flatnonzero(~mask[part])):
            found[new.pixels_at(old.positions(masked) @ change.T)] = False
    return found
