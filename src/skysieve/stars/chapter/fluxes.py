"""The step that all three methods share: non-negative least squares for x, with M known."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.stars.solver.eigenmodes import Eigenmodes
from skysieve.stars.solver.lanes import blank, fill
from skysieve.stars.solver.nonnegative import solve_bounded
from skysieve.stars.solver.problem import Problem
from skysieve.stars.solver.stamps import Stamps
from skysieve.stars.solver.surface import Surface
from skysieve.stars.solver.system import Background, Stars

_PRECISION = 1e4
"""The solver stops as if the noise were this many times below the data, since it may be zero."""


@dataclass(frozen=True)
class Observed:
    """Planes [plane, y, x] with no bad values. Make one with `of`."""

    data: Array
    weights: Array
    unit: float
    """The flux that 1 in `data` stands for. It keeps squares within single precision."""

    @classmethod
    def of(cls, data: Array, weights: Array | None) -> Observed:
        """A voxel whose value or weight is not finite, or whose weight is negative, is left out."""
        weights = np.broadcast_to(1.0 if weights is None else weights, data.shape)
        good = np.isfinite(data) & np.isfinite(weights) & (weights > 0)
        data, weights = (np.where(good, each, 0).astype(float) for each in (data, weights))
        weights /= weights.mean() or 1
        unit = float(np.sqrt(np.mean(weights * data**2))) / _PRECISION or 1.0
        return cls((data / unit).astype(np.float32), weights.astype(np.float32), unit)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, planes: slice) -> Observed:
        return Observed(self.data[planes], self.weights[planes], self.unit)

    @property
    def live(self) -> Flags:
        """[plane]: whether it has any data."""
        return np.asarray(self.weights.any(axis=(1, 2)))

    def lanes(self) -> tuple[Array, Array]:
        """Data and weights as [y, x, lane]."""
        return fill(np.moveaxis(self.data, 0, 2)), fill(np.moveaxis(self.weights, 0, 2))


@dataclass(frozen=True)
class Fluxes:
    flux: Array
    """[plane, star]."""
    residual: Array
    """[plane, y, x]: y - M x."""
    converged: Flags
    """[plane]."""
    stars: Stars
    """The normal matrix and its inverse."""


def nonnegative_fluxes(
    matrix: Stamps, observed: Observed, start: Array | None = None, phase: Array | None = None
) -> Fluxes:
    """The exact minimum of |y - M x|^2, weighted, with x >= 0, by the default method's solver.

    It takes up to `LANES` planes. `start` [plane, star] only saves steps. M may vary among the
    planes as a quadratic in `phase` [plane].
    """
    count, shape = len(observed), observed.data.shape[1:]
    residual, weights = observed.lanes()
    phase = fill(np.zeros(count) if phase is None else phase)
    start = blank(len(matrix)) if start is None else fill(start.T)
    matrix.draw(-start, residual, phase)
    stars = Stars(matrix, observed.weights.mean(axis=0), np.zeros(len(matrix)), start.sum(axis=1))
    problem = Problem(stars, _NoBackground(stars, shape), residual, blank(*shape), phase)
    problem.weigh(weights)
    problem.solve()
    # The solver's ridge pulls slightly towards the start, which is felt beside a very bright star.
    start += problem.flux
    problem.flux[:] = 0
    problem.solve()
    pinned = solve_bounded(problem, -start)
    flux = np.where(pinned, 0, start + problem.flux)[:, :count].T
    return Fluxes(flux, np.moveaxis(residual[..., :count], 2, 0), problem.converged[:count], stars)


class _NoBackground(Background):
    """The chapter's model has none, so these modes draw nothing."""

    def __init__(self, stars: Stars, shape: tuple[int, ...]) -> None:
        super().__init__(stars, surface := Surface(np.zeros((0, *shape), np.float32), max(shape)))
        none = np.zeros(len(surface))
        self.modes = Eigenmodes(surface.knots, 0 * self.modes.vectors, none, none + 1)
