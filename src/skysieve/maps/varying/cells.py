"""The coarse grid on which index maps are fitted, and the way to it and back."""

from abc import ABC, abstractmethod
from functools import cached_property

import ducc0
import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import FWHM_PER_SIGMA, Beam
from skysieve.maps.pixels.geometry import Flat, Grid, Sphere
from skysieve.maps.pixels.masks import pixel_side

BLOCK_SIDE = 16  # cells
FEWEST_CELLS = 4  # along a side
FEWEST_NSIDE, FEWEST_ACROSS = 32, 64  # enough blocks to find the channels' offsets
MOST_NSIDE, MOST_ACROSS = 256, 1024
WINDOW_END = 4.8  # in ell times sigma: the window has fallen to 1e-5


def patch_side(nside: int) -> float:
    """Radians: the side of a HEALPix pixel, which is what `patch_nside` means on any grid."""
    return pixel_side(Sphere(nside))


class Cells(ABC):
    """Groups of pixels of `grid`. `shape` is that of a map of them."""

    def __init__(self, grid: Grid, shape: tuple[int, ...]) -> None:
        self.grid, self.shape, self.size = grid, shape, int(np.prod(shape))
        self.side = pixel_side(grid) * np.sqrt(grid.size / self.size)

    @cached_property
    @abstractmethod
    def index(self) -> Array:
        """[pixel]: the cell that holds it."""

    @property
    @abstractmethod
    def blocks(self) -> Array:
        """[block, y, x]: squares of neighbouring cells."""

    @abstractmethod
    def smooth(self, maps: Array, fwhm: float) -> Array:
        """maps[..., cell], averaged under a Gaussian of `fwhm` radians."""

    @abstractmethod
    def expand(self, maps: Array) -> Array:
        """[..., pixel] float32: the smooth maps whose means over the cells are maps[..., cell]."""

    def total(self, maps: Array) -> Array:
        """[..., cell]: the sums of maps[..., pixel], in double precision."""
        rows = maps.reshape(-1, self.grid.size)
        sums = [np.bincount(self.index, row, self.size) for row in rows]
        return np.reshape(sums, (*maps.shape[:-1], self.size))

    def in_window(self, fwhm: float) -> float:
        """The cells whose plain mean is as noisy as `smooth`."""
        return min(4 * np.pi * (fwhm / FWHM_PER_SIGMA / self.side) ** 2, self.size)


class SphereCells(Cells):
    grid: Sphere

    @property
    def coarse(self) -> Sphere:
        return Sphere(round(np.sqrt(self.size / 12)), self.grid.frame)

    @cached_property
    def index(self) -> Array:
        return self.coarse.nearest(np.arange(self.size), self.grid)

    @property
    def blocks(self) -> Array:
        nside = self.coarse.nside
        face, y, x = np.indices((12, nside, nside)).reshape(3, -1)
        base = ducc0.healpix.Healpix_Base(nside, "RING")
        return _squares(base.xyf2pix(np.stack([x, y, face], -1)).reshape(12, nside, nside))

    def smooth(self, maps: Array, fwhm: float) -> Array:
        # With no quadrature weights and no early end, this is a sum under a positive kernel.
        lmax = int(WINDOW_END * FWHM_PER_SIGMA / fwhm) + 1
        window = Beam(np.degrees(fwhm) * 60)(np.arange(lmax + 1))
        coefficients = self.coarse.analyse(np.ascontiguousarray(maps), lmax, adjoint=True)
        return self.coarse.synthesise(self.coarse.modes(lmax).scale(coefficients, window))

    def expand(self, maps: Array) -> Array:
        coarse, maps = self.coarse, np.ascontiguousarray(maps)
        if coarse.size == self.grid.size:
            return maps.astype(np.float32)
        modes = coarse.modes(5 * coarse.nside // 2)
        coefficients = coarse.analyse(maps, modes.lmax)
        for _ in range(2):
            coefficients += coarse.analyse(maps - coarse.synthesise(coefficients), modes.lmax)
        ell = np.arange(modes.lmax + 1)
        coefficients = modes.scale(
            coefficients, self.grid.pixel_window(ell) / coarse.pixel_window(ell)
        )
        return self.grid.synthesise(coefficients.astype(np.complex64))


class FlatCells(Cells):
    grid: Flat

    @cached_property
    def index(self) -> Array:
        y, x = (self._along(axis) for axis in range(2))
        return np.asarray(y[:, None] * self.shape[1] + x).ravel()

    @property
    def blocks(self) -> Array:
        return _squares(np.arange(self.size).reshape(1, *self.shape))

    def smooth(self, maps: Array, fwhm: float) -> Array:
        kernels = []
        for count, pixels, size in zip(
            self.shape, self.grid.shape, self.grid.pixel_size, strict=True
        ):
            sigma, place = fwhm / FWHM_PER_SIGMA / (size * pixels / count), np.arange(count)
            kernel = np.exp(-0.5 * ((place[:, None] - place) / sigma) ** 2)
            kernels.append(kernel / kernel.sum(1).max())
        return self._separable(maps, kernels)

    def expand(self, maps: Array) -> Array:
        return self._separable(maps.astype(np.float32), self._interpolators)

    @cached_property
    def _interpolators(self) -> list[Array]:
        """For each axis, [pixel, cell]: a cosine series through the means of the cells."""
        found = []
        for axis, (count, pixels) in enumerate(zip(self.shape, self.grid.shape, strict=True)):
            waves = np.cos(np.pi * np.outer((np.arange(pixels) + 0.5) / pixels, np.arange(count)))
            members = self._along(axis) == np.arange(count)[:, None]
            means = members @ waves / members.sum(1, keepdims=True)
            found.append((waves @ np.linalg.inv(means)).astype(np.float32))
        return found

    def _along(self, axis: int) -> Array:
        pixels = self.grid.shape[axis]
        return np.arange(pixels) * self.shape[axis] // pixels

    def _separable(self, maps: Array, matrices: list[Array]) -> Array:
        lead = maps.shape[:-1]
        images = matrices[0] @ maps.reshape(*lead, *self.shape) @ matrices[1].T
        return np.asarray(images.reshape(*lead, -1))


def cells_of(grid: Grid, shape: tuple[int, ...]) -> Cells:
    return (FlatCells if grid.has_border else SphereCells)(grid, shape)


def choose_cells(grid: Grid, patch: float, beam: float) -> Cells:
    """Cells of half a `patch` or less, but not much finer than the `beam`. Both are in radians."""
    if not grid.has_border:
        wanted = np.clip(2 * patch_side(1) / patch, FEWEST_NSIDE, MOST_NSIDE)
        wanted = max(min(wanted, 1.5 * patch_side(1) / max(beam, 1e-9)), FEWEST_CELLS)
        return cells_of(grid, (12 * min(2 ** int(np.log2(wanted) + 1e-6), grid.nside) ** 2,))
    shape = []
    for pixels, size in zip(grid.shape, grid.pixel_size, strict=True):
        wanted = np.clip(2 * pixels * size / patch, FEWEST_ACROSS, MOST_ACROSS)
        wanted = max(min(wanted, 1.5 * pixels * size / max(beam, 1e-9)), FEWEST_CELLS)
        shape.append(-(-pixels // max(int(pixels / wanted), 1)))
    return cells_of(grid, tuple(shape))


def _squares(faces: Array) -> Array:
    """[block, y, x] from faces[face, y, x], without the cells left over at the edges."""
    side = min(BLOCK_SIDE, *faces.shape[1:])
    ny, nx = (count // side for count in faces.shape[1:])
    tiles = faces[:, : ny * side, : nx * side].reshape(-1, ny, side, nx, side)
    return np.asarray(tiles.swapaxes(2, 3).reshape(-1, side, side))
