"""Stars on a Gaussian random field that is seen through the same PSF, in one small image.

Each of the field's modes has the prior variance that its power spectrum gives it. Solving for them
with the fluxes is generalised least squares, or kriging, with exact weights and masks.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.stars.nebula.modes import GasModes
from skysieve.stars.solver.system import BREAKDOWN

_FEWEST_MODES = 24
_FAINTEST = 0.05
"""A mode with less than this share of the noise's variance is left out."""
_LOUDEST = 1e10
"""The constant's variance over the noise's, and the most that float64 can bear."""
_RIDGE = 1e-9
_SETTLED = 0.3
"""A change in ln(power) that is not worth another fit."""


@dataclass(frozen=True)
class GasFit:
    """Of several images."""

    flux: Array
    """[image, star]."""
    amplitudes: Array
    """[image, mode]."""
    model: Array
    """[image, y, x]: the stars and the field."""


@dataclass(frozen=True)
class GasColumns:
    """What does not depend on the field's spectrum."""

    modes: GasModes
    stars: Array
    """[star, y, x]."""
    prior: Array
    """[star]: the precision of a prior of zero on each flux."""
    weights: Array
    """[y, x], zero at bad pixels."""
    shape: Array | float
    """[y, x]: it multiplies the field."""

    @cached_property
    def noise(self) -> float:
        """The variance with which a lone mode is measured."""
        return float(1 / (self.weights * self.shape**2)[self.weights > 0].mean())

    @cached_property
    def among_stars(self) -> Array:
        rooted = (self.stars * np.sqrt(self.weights)).reshape(-1, self.weights.size)
        normal = rooted @ rooted.T
        ridge = _RIDGE * normal.diagonal().max(initial=1 / self.noise)
        return np.asarray(normal + np.diag(self.prior + ridge))

    def power(self, law: Array) -> Array:
        """Of the modes that matter."""
        power = np.clip(self.modes.power(law) / self.noise, 1e-6, _LOUDEST)
        power[0] = _LOUDEST
        return self.noise * power[: max(_FEWEST_MODES, np.flatnonzero(power > _FAINTEST)[-1] + 1)]


class Kriging:
    """The solver for images that share their `GasColumns` and their field's `law`."""

    def __init__(self, columns: GasColumns, law: Array) -> None:
        self.columns, self.modes, self.weights = columns, columns.modes, columns.weights
        self._law, self.power = law, columns.power(law)
        self.count = count = len(self.power)
        shaped = columns.weights * columns.shape
        normal = np.zeros((count + len(columns.stars),) * 2)
        normal[:count, :count] = self.modes.normal(shaped * columns.shape, count)
        normal[range(count), range(count)] += 1 / self.power
        normal[count:, :count] = self.modes.collect(columns.stars * shaped, count)
        normal[count:, count:] = columns.among_stars
        self._root = _inverse_root(normal)
        self._left, self.variance = np.split(np.einsum("ij,ij->j", self._root, self._root), [count])
        """[mode] and [star]."""

    @property
    def plain_variance(self) -> Array:
        """[star]: what it would be with no field."""
        return np.asarray(np.sum(_inverse_root(self.columns.among_stars.copy()) ** 2, axis=0))

    def fit(self, images: Array) -> GasFit:
        """`images` is [image, y, x]."""
        weighted, shape = images * self.weights, self.columns.shape
        stars = self.columns.stars.reshape(-1, self.weights.size)
        of_modes = self.modes.collect(weighted * shape, self.count)
        score = np.hstack([of_modes, weighted.reshape(len(images), -1) @ stars.T])
        amplitudes, flux = np.hsplit(score @ self._root.T @ self._root, [self.count])
        model = shape * self.modes.draw(amplitudes) + (flux @ stars).reshape(images.shape)
        return GasFit(flux, amplitudes, model)

    def likeliest_law(self, amplitudes: Array) -> Array:
        """A step towards the greatest marginal likelihood, from a fit's `amplitudes`.

        The edges, the masks and the stars leave each mode a fraction of one measurement.
        """
        noise, measured = self.columns.noise, np.maximum(1 - self._left / self.power, 1e-9)
        ideal = self.power / (self.power + noise)
        squares = np.mean(amplitudes**2, axis=0) / (measured * ideal)
        return self.modes.fit_law(squares, len(amplitudes) * measured / ideal, noise, self._law)

    def suits(self, law: Array) -> bool:
        """Whether this solver's power is nearly that of `law`."""
        old, new = (self.modes.power(each)[1 : self.count] for each in (self._law, law))
        change = np.log((new + self.columns.noise) / (old + self.columns.noise))
        return bool(np.mean(change**2) < _SETTLED**2)

    def simulate(self, count: int, rng: np.random.Generator) -> Array:
        """[image, y, x]: fields and noise as the model has them."""
        field = self.modes.draw(np.sqrt(self.power) * rng.standard_normal((count, self.count)))
        return np.asarray(self.columns.shape * field + self.noise(count, rng))

    def noise(self, count: int, rng: np.random.Generator) -> Array:
        size = np.where(self.weights > 0, self.weights, np.inf) ** -0.5
        return np.asarray(size * rng.standard_normal((count, *size.shape)))


def _inverse_root(normal: Array) -> Array:
    """R with R'R the inverse of a matrix of which the lower half is given. It is overwritten."""
    if not normal.size:
        return normal
    factor, failed = lapack.dpotrf(normal.T, lower=False, clean=True, overwrite_a=True)
    if failed:
        raise FitError(BREAKDOWN)
    return np.asarray(lapack.dtrtri(factor, lower=False, overwrite_c=True)[0].T)
