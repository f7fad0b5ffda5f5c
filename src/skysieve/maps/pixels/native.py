"""The inputs' own pixels, where the fit needs others or another sense of Q and U.

An image that is too curved to be flat, and a small part of a fine sphere, are separated on a
stand-in grid. On any plane, Q and U are turned from the local meridian to its axes.
"""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.pixels import projection
from skysieve.maps.pixels.geometry import Flat, Grid
from skysieve.maps.pixels.scattered import Scattered, stand_in

MOST_DISTORTION = 0.05  # of any length, on an image that is taken to be flat
CAP_NYQUIST = 2.8  # times nside: the highest multipole that HEALPix samples in every direction
NO_TURN = 1e-4  # radians


@dataclass(frozen=True, eq=False)
class Native:
    """
    grid       that of the inputs and the outputs.
    samples    its pixels `on_sky`, and the stand-in grid; None if the fit is made on `grid`.
    turn       [pixel]: the factor that takes Q + iU to the axes of the fit's plane, if any.
    """

    grid: Grid
    samples: Scattered | None = None
    on_sky: Array | slice = slice(None)
    turn: Array | None = None

    @property
    def working(self) -> Grid:
        return self.grid if self.samples is None else self.samples.grid

    def turned(self, pair: Array, *, back: bool = False) -> Array:
        """pair[(Q, U), pixel]."""
        if self.turn is None:
            return pair
        found = (pair[0] + 1j * pair[1]) * (self.turn.conj() if back else self.turn)
        return np.array([found.real, found.imag], np.float32)

    def turned_variance(self, pair: Array) -> Array:
        """Of independent Q and U, either way."""
        if self.turn is None or np.array_equal(pair[0], pair[1], equal_nan=True):
            return pair
        share = np.clip(self.turn.real**2, 1e-7, 1 - 1e-7)  # a gap in one is a gap in both
        return np.asarray(share * pair + (1 - share) * pair[::-1], np.float32)

    def placed(self, values: Array, blank: float = np.nan) -> Array:
        """values[..., sample] on all of the grid's pixels."""
        found = np.full((*values.shape[:-1], self.grid.size), blank, values.dtype)
        found[..., self.on_sky] = values
        return found


def find_native(grid: Grid, polarised: bool) -> Native | None:
    """None if the fit can take the maps as they are."""
    on_sky: Array | slice = slice(None)
    if not grid.has_border:
        if grid.listed is None:
            return None
        vectors, area = grid.positions(np.arange(grid.size)), np.full(grid.size, grid.pixel_area)
        nyquist = CAP_NYQUIST * grid.nside
    elif grid.wcs is None or grid.on_axes:
        return None
    elif projection.distortion(grid) > MOST_DISTORTION:
        on_sky, vectors, area, nyquist = _image_samples(grid)
    elif polarised:
        turn = projection.turn_to_axes(grid, projection.pixel_centres(grid.shape))
        return Native(grid, turn=turn) if np.abs(turn - 1).max() > 2 * NO_TURN else None
    else:
        return None
    samples = stand_in(vectors, area, nyquist, grid.frame)
    if not polarised or not samples.grid.has_border:
        return Native(grid, samples, on_sky)
    turn = np.ones(grid.size, np.complex64)
    turn[on_sky] = projection.turn_to_axes(samples.grid, samples.places)
    return Native(grid, samples, on_sky, turn)


def _image_samples(grid: Flat) -> tuple[Array, Array, Array, float]:
    """The pixels that lie on the sky, their positions and areas, and their Nyquist multipole."""
    vectors, along_x, along_y = projection.steps(grid.wcs, projection.pixel_centres(grid.shape))
    area = np.nan_to_num(np.linalg.norm(np.cross(along_x, along_y), axis=-1))
    rows = vectors.reshape(*grid.shape, 3)
    if np.allclose(rows[:, 0], rows[:, -1], rtol=0, atol=1e-9):
        area.reshape(grid.shape)[:, -1] = 0  # a whole circle, with its first column repeated
    on_sky = np.flatnonzero(np.isfinite(vectors[:, 0]))
    some = np.flatnonzero(area)[:: len(on_sky) // 2**16 | 1]
    nyquist = projection.nyquist_ell(along_x[some], along_y[some])
    return on_sky, vectors[on_sky], area[on_sky], nyquist
