"""What the planes of one block share: the columns, and the inverse of their mean normal matrix."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.stars.solver.eigenmodes import RIDGE, Eigenmodes
from skysieve.stars.solver.inverse import inverse_factor, ranks
from skysieve.stars.solver.lanes import apply_sparse, fill
from skysieve.stars.solver.stamps import Stamps
from skysieve.stars.solver.surface import Surface

BREAKDOWN = (
    "The stars cannot be told from each other or from the background. "
    "Try a catalogue, --psf moffat or a wider --background-spacing."
)

_LEAST_CORRELATION = 0.03


class Stars:
    """The stars' part, for one image of mean `weights` [y, x].

    `prior` [star] is the precision of a Gaussian prior on each unknown, or zero. `brightness` only
    orders the stars.
    """

    def __init__(self, stamps: Stamps, weights: Array, prior: Array, brightness: Array) -> None:
        self.stamps, self.weights = stamps, weights
        self.normal = normal = stamps.normal(weights)
        self.information = normal.data[normal.indptr[:-1]].astype(float)
        least = 1e-12 * (self.information.max(initial=0) or 1)
        self.prior = prior + RIDGE * self.information + least * (self.information < least)
        normal.data[normal.indptr[:-1]] = self.information + self.prior
        self.factor = inverse_factor(self.normal, ranks(brightness))
        self._transpose = self.factor.T.tocsr()

    @cached_property
    def squared(self) -> Stamps:
        return self.stamps.squared()

    @cached_property
    def variance(self) -> Array:
        """[star], with all neighbours free and the background known."""
        return np.bincount(self.factor.indices, self.factor.data.astype(float) ** 2)

    @cached_property
    def correlation(self) -> Any:
        """The entries of the stars' correlation matrix that matter, as CSR."""
        scaled = self.factor @ sparse.diags_array(self.variance**-0.5)
        matrix = (scaled.T @ scaled).tocsr()
        matrix.data[np.abs(matrix.data) < _LEAST_CORRELATION] = 0
        matrix.eliminate_zeros()
        return matrix

    def invert(self, right: Array) -> Array:
        """Nearly the solution of the normal equations for `right` [star, column]."""
        return apply_sparse(self._transpose, apply_sparse(self.factor, right))

    def sample(self, white: Array) -> Array:
        """Errors in the fluxes, with their covariance, from unit normal deviates."""
        return apply_sparse(self._transpose, white)


class Background:
    """The background's part. A template's amplitude is uncertain by about its own size.

    It keeps the modes of an `earlier` fit if they still serve. That changes no solution, only the
    steps to it and its errors a little.
    """

    def __init__(
        self,
        stars: Stars,
        surface: Surface,
        earlier: Eigenmodes | None = None,
        roughly: bool = False,
    ) -> None:
        self.surface, self._stars = surface, stars
        self._coupling = surface.coupling(stars.stamps, stars.weights)
        self._transpose = self._coupling.T.tocsr()
        size, normal = len(surface), surface.normal(stars.weights)
        held, diagonal = np.arange(size - len(surface.templates), size), normal.diagonal().copy()
        normal[held, held] += 1

        def reduced(right: Array) -> Array:
            return np.asarray(normal @ right - self._lost(right), np.float32)

        modes = (
            earlier.adapted(reduced, roughly)
            if earlier and earlier.knots == surface.knots
            else None
        )
        if modes is None:
            lost = self._lost(fill(np.eye(size, dtype=np.float32)))[:, :size]
            try:
                modes = Eigenmodes.of(surface, normal - (lost + lost.T) / 2, diagonal)
            except ValueError as error:
                raise FitError(BREAKDOWN) from error
        self.modes, self.held = modes, modes.vectors[held]
        """[template, mode]: the amplitudes, whose prior has a precision of 1."""

    def absorbed(self, coefficients: Array) -> Array:
        """[star, column]: what the stars take up when a surface is left out of the model."""
        return self._stars.invert(apply_sparse(self._coupling, coefficients))

    def explained(self, score: Array) -> Array:
        """[mode, column]: the part of the modes' score that goes with the stars' `score`."""
        return np.asarray(self.modes.vectors.T @ self._explained(score))

    def _explained(self, score: Array) -> Array:
        return apply_sparse(self._transpose, self._stars.invert(score))

    def _lost(self, right: Array) -> Array:
        """What the stars take from the normal matrix, times `right`. This form of the Schur
        complement stays positive although the stars' inverse is approximate."""
        score = apply_sparse(self._coupling, right)
        again = apply_sparse(self._stars.normal, self._stars.invert(score))
        return self._explained(2 * score - again)
