"""Where an image's pixels lie on the sphere, and how its projection stretches and turns them."""

from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels.flat import Flat

NUDGE = 0.01  # pixels
# ducc0 0.42 can interpolate wrongly at a round angle that falls exactly on its own grid.
OFF_GRID = 1.2345e-11
_AXES = {"G": ("GLON", "GLAT"), "E": ("ELON", "ELAT")}
# Enough of a lattice's vectors to hold the shortest, under the shear of any usual projection.
_LATTICE = np.array([(1, 0), (0, 1), (1, 1), (1, -1), (2, 1), (2, -1), (1, 2), (1, -2)])


def sky_vectors(wcs: Any, pixels: Array) -> Array:
    """[n, 3]: unit vectors, in the WCS's own frame, of pixels[n, (x, y)]; NaN off the sky."""
    if wcs.wcs.ctype[0][5:8] in ("CAR", "CEA", "MER"):
        wcs = wcs.deepcopy()
        wcs.wcs.bounds_check(False, False)  # such maps often run from 0 to 360 degrees
    world = np.radians(wcs.wcs_pix2world(pixels, 0))
    lon, lat = world[:, wcs.wcs.lng], world[:, wcs.wcs.lat]
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def angles(vectors: Array) -> Array:
    """[n, (colatitude, longitude)] in radians."""
    x, y, z = vectors.T
    colatitude = np.arctan2(np.hypot(x, y), z) * (1 - OFF_GRID)
    return np.stack([colatitude, (np.arctan2(y, x) + OFF_GRID) % (2 * np.pi)], -1)


def image_pixels(wcs: Any, vectors: Array) -> Array:
    """[n, (x, y)] of vectors[n, 3], for a WCS from `equal_area_plane`."""
    colatitude, longitude = np.degrees(angles(vectors).T)
    return np.asarray(wcs.wcs_world2pix(np.c_[longitude, 90 - colatitude], 0))


def pixel_centres(shape: tuple[int, int], most: int | None = None) -> Array:
    """[n, (x, y)] of every pixel, or of a lattice of at most `most` a side, corners included."""
    y, x = (np.linspace(0, side - 1, min(side, most or side)) for side in shape)
    return np.stack(np.meshgrid(x, y), -1).reshape(-1, 2)


def steps(wcs: Any, pixels: Array) -> Array:
    """[3, n, 3]: each position, and the steps on the sky for one pixel in x and in y."""
    centres = sky_vectors(wcs, pixels)
    across = [(sky_vectors(wcs, pixels + NUDGE * unit) - centres) / NUDGE for unit in np.eye(2)]
    return np.array([centres, *across])


def distortion(grid: Flat) -> float:
    """The largest fractional error in any length on the image, if it is taken to be flat."""
    if grid.wcs is None:
        return 0.0
    along = steps(grid.wcs, pixel_centres(grid.shape, 9))[1:].swapaxes(0, 1)
    if not np.isfinite(along).all():
        return 1.0
    stretch = np.linalg.svd(along / np.array(grid.pixel_size[::-1])[:, None], compute_uv=False)
    return float(np.abs(stretch - 1).max())


def nyquist_ell(along_x: Array, along_y: Array) -> float:
    """The multipole up to which nearly all of these pixels sample every direction."""
    area = np.linalg.norm(np.cross(along_x, along_y), axis=-1)
    # In two dimensions the reciprocal lattice is the lattice itself, turned and scaled.
    shortest = np.linalg.norm(np.tensordot(_LATTICE, [along_x, along_y], 1), axis=-1).min(0)
    return float(np.quantile(np.pi * shortest[area > 0] / area[area > 0], 0.01))


def turn_to_axes(grid: Flat, pixels: Array) -> Array:
    """[n], complex: the factor that takes Q + iU from the local meridian to the image's axes."""
    centres, along_x, along_y = steps(grid.wcs, pixels)
    longitude = np.radians(grid.wcs.wcs_pix2world(pixels, 0)[:, grid.wcs.wcs.lng])
    east = np.stack([-np.sin(longitude), np.cos(longitude), 0 * longitude], -1)
    local = np.cross(east, centres) + 1j * east
    down, left = (np.sum(local * -each, -1) for each in (along_y, along_x))
    # Where the axes are not quite square, each has an equal say.
    south = down / np.abs(down) - 1j * (1 if grid.east_left else -1) * left / np.abs(left)
    return np.asarray(np.exp(-2j * np.angle(south)), np.complex64)


def equal_area_plane(vectors: Array, side: float, margin: int, frame: str | None) -> Flat:
    """An image with pixels of `side` radians that holds vectors[n, 3], and a margin of pixels."""
    from astropy.wcs import WCS

    colatitude, longitude = np.degrees(angles(vectors.mean(0)[None])[0])
    wcs = WCS(naxis=2)
    wcs.wcs.ctype = [f"{axis}-ZEA" for axis in _AXES.get(frame or "", ("RA--", "DEC-"))]
    wcs.wcs.crval, wcs.wcs.cdelt = [longitude, 90 - colatitude], np.degrees([-side, side])
    pixels = image_pixels(wcs, vectors)
    low, high = np.floor(pixels.min(0)) - margin, np.ceil(pixels.max(0)) + margin
    wcs.wcs.crpix -= low
    nx, ny = (int(count) | 1 for count in high - low + 1)  # an odd side has no Nyquist mode
    return Flat((ny, nx), (side, side), wcs, frame)
