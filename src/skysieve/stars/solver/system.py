"""What the planes of one block share: the columns, and the inverse of their mean normal matrix."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.stars.solver.eigenmodes import RIDGE, Eigenmodes
from skysieve.stars.solver.inverse import inverse_factor, ranks
from skysieve.stars.solver.lanes import apply_sparse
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
        normal = stamps.normal(weights)
        self.information = normal.diagonal().astype(float)
        least = 1e-12 * (self.information.max(initial=0) or 1)
        self.prior = prior + RIDGE * self.information + least * (self.information < least)
        self.normal = normal + sparse.diags_array(self.prior, format="csr", dtype=np.float32)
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

    def __init__(self, stars: Stars, surface: Surface, earlier: Eigenmodes | None = None) -> None:
        size, normal = len(surface), surface.normal(stars.weights)
        coupling = surface.coupling(stars.stamps, stars.weights)
        absorbed, diagonal = stars.invert(coupling), normal.diagonal().copy()
        held = np.arange(size - len(surface.templates), size)
        normal[held, held] += 1

        # This form of the Schur complement stays positive although `absorbed` is approximate.
        def reduced(right: Array) -> Array:
            taken = absorbed[:, :size] @ right
            left = apply_sparse(stars.normal, taken) - coupling[:, :size] @ right
            return np.asarray(normal @ right + (absorbed.T @ left - coupling.T @ taken)[:size])

        modes = earlier.adapted(reduced) if earlier and earlier.knots == surface.knots else None
        if modes is None:
            left = apply_sparse(stars.normal, absorbed) / 2 - coupling
            mixed = absorbed[:, :size].T @ left[:, :size]
            try:
                modes = Eigenmodes.of(surface, normal + mixed + mixed.T, diagonal)
            except ValueError as error:
                raise FitError(BREAKDOWN) from error
        self.surface, self.modes = surface, modes
        self.held = modes.vectors[held]
        """[template, mode]: the amplitudes, whose prior has a precision of 1."""
        self.absorbed = absorbed[:, :size] @ modes.vectors
        """[star, mode]: the flux that the stars take up when a mode is left out of the model."""

    def penalty(self, coefficients: Array, stiffness: float) -> Array:
        """The priors' products among the columns of `coefficients` [coefficient, column]."""
        modes = self.modes.inverse @ coefficients
        held = coefficients[len(coefficients) - len(self.held) :]
        precision = stiffness * self.modes.bending + RIDGE
        return np.asarray(modes.T @ (precision[:, None] * modes) + held.T @ held)
