"""The spaxel-integrated PSF as spline tables, from which a star at any position is interpolated.

A coarse table, with one knot a spaxel, reaches far into the wings. A fine table holds what the
coarse one misses near the core. Every PSF model, and every derivative of one, takes this same form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.numerics import spline_matrix

_CORE_RADIUS, _LEAST_CORE = 2.5, 6
"""In FWHM, and in spaxels. Beyond both, the PSF is smooth enough for the coarse table."""
_SAMPLES_PER_FWHM = 12
_LEAST_REACH = 160
MARGIN = 3
"""Spaxels beyond a table's radius that its splines need."""

type Pair[T] = tuple[T, T]
"""Along x, then y."""


@dataclass(frozen=True)
class Grid:
    """How finely and how far the PSF is tabulated."""

    spaxel: Pair[float]
    """Its sides in pixels, whose product is 1."""
    oversampling: Pair[int]
    core: int
    """The fine table's radius on the sky, in pixels."""
    reach: int
    """The coarse table's, in spaxels."""

    @classmethod
    def suiting(cls, fwhm: float, shape: tuple[int, ...], spaxel: Pair[float] = (1, 1)) -> Grid:
        x, y = (2 * min(5, int(np.ceil(_SAMPLES_PER_FWHM / 2 * side / fwhm))) for side in spaxel)
        core = max(_LEAST_CORE, round(_CORE_RADIUS * fwhm))
        longest = round(core / min(spaxel))
        reach = max(longest + 1, min(max(shape), max(_LEAST_REACH, 12 * longest)))
        return cls(spaxel, (x, y), core, reach)

    @property
    def core_spaxels(self) -> Pair[int]:
        x, y = (max(_LEAST_CORE, round(self.core / side)) for side in self.spaxel)
        return x, y

    @property
    def samples(self) -> Pair[Array]:
        """x [column] and y [row, 1] on the sky: where the fine table samples the brightness."""
        x, y = (side * axis[0] for side, axis in zip(self.spaxel, _axes(self), strict=True))
        return x, y[:, None]

    def refine(self, coarse: Array) -> Array:
        """The middle of a coarse table, on the knots of a fine one."""
        (*_, along_x), (*_, along_y) = _axes(self)
        middle = len(coarse) // 2
        rows, columns = (
            slice(middle - each.shape[1] // 2, middle + each.shape[1] // 2 + 1)
            for each in (along_y, along_x)
        )
        return np.asarray(along_y @ coarse[rows, columns] @ along_x.T)

    def average(self, sampled: Array) -> Array:
        """A fine table [..., y, x] from brightnesses at `samples`."""
        along_x, along_y = (axis[1].astype(sampled.dtype, copy=False) for axis in _axes(self))
        return np.asarray(along_y @ sampled @ along_x.T)


@dataclass(frozen=True)
class Table:
    """Cubic spline coefficients [y, x], centred."""

    coarse: Array
    fine: Array


def integrate(
    brightness: Callable[[Array, Array], Array],
    grid: Grid,
    symmetric: bool = True,
    core: Array | None = None,
) -> Table:
    """Average `brightness(x, y)` over spaxels. If `symmetric`, it equals `brightness(-x, -y)`.

    `core` is its value at the grid's samples, if that is known.
    """
    half = grid.reach + MARGIN
    spaxels = np.arange(-half - 1.0, half + 2)
    rows = spaxels[: half + 3] if symmetric else spaxels
    values = brightness(grid.spaxel[0] * spaxels, grid.spaxel[1] * rows[:, None])
    # Averaging over a spaxel adds 1/24 of the Laplacian, and a spline's coefficients take away 1/6.
    around = values[:-2, 1:-1] + values[2:, 1:-1] + values[1:-1, :-2] + values[1:-1, 2:]
    coarse = 1.5 * values[1:-1, 1:-1] - around / 8
    if symmetric:
        coarse = np.vstack([coarse, coarse[-2::-1, ::-1]])
    exact = grid.average(brightness(*grid.samples) if core is None else core)
    return Table(coarse, exact - grid.refine(coarse))


def _axes(grid: Grid) -> list[tuple[Array, Array, Array]]:
    return list(map(_operators, grid.oversampling, grid.core_spaxels, strict=True))


@cache
def _operators(step: int, core: int) -> tuple[Array, Array, Array]:
    """Where the core is sampled along one axis, and the matrices that make fine coefficients from
    those samples and from coarse coefficients."""
    half = core + MARGIN
    knots = np.arange(-half * step, half * step + 1) / step
    samples = np.arange(-half * step - step // 2, half * step + step // 2 + 1) / step
    simpson = np.r_[1, np.tile([4, 2], step // 2)[:-1], 1] / (3 * step)
    average = np.sum([w * np.eye(len(knots), len(samples), k) for k, w in enumerate(simpson)], 0)
    prefilter = np.linalg.inv(spline_matrix(np.arange(len(knots)), len(knots)))
    prefilter[np.abs(prefilter) < 1e-13] = 0  # products that underflow are a hundred times slower
    return samples, prefilter @ average, prefilter @ spline_matrix(knots + half + 1, 2 * half + 3)
