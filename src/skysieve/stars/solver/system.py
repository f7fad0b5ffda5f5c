"""What the planes of one block share: the columns, and the inverse of their mean normal matrix."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.stars.solver.inverse import inverse_factor, ranks
from skysieve.stars.solver.lanes import apply_sparse
from skysieve.stars.solver.stamps import Stamps
from skysieve.stars.solver.surface import Surface

BREAKDOWN = (
    "The stars cannot be told from each other or from the background. "
    "Try a catalogue, --psf moffat or a wider --background-spacing."
)

_RIDGE = 2e-6
"""Relative to the diagonal. It keeps coincident stars solvable in float32, and biases nothing."""
_LEAST_BENDING = 1e-9
"""Modes that bend less than this are planes or templates, but for rounding."""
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
        self.prior = prior + _RIDGE * self.information + least * (self.information < least)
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
    """The background's part, in modes that are independent once the stars are eliminated.

    Mode k has precision `information[k]` from the data, and `stiffness * bending[k]` from the
    prior, so each plane can have its own stiffness at no cost.

    The modes are borrowed from `like`, made for nearly the same stars and weights, if it has the
    same knots. That changes no solution, only the steps to it and its errors a little.
    """

    def __init__(self, stars: Stars, surface: Surface, like: Background | None = None) -> None:
        coupling = surface.coupling(stars.stamps, stars.weights)
        absorbed = stars.invert(coupling)
        if like is not None and like.surface.knots == surface.knots:
            vars(self).update(vars(like))
        else:
            self._find_modes(stars, surface, coupling, absorbed)
        self.surface: Surface = surface
        self.absorbed = absorbed[:, : len(surface)] @ self.modes
        """[star, mode]: the flux that the stars take up when a mode is left out of the model."""

    def _find_modes(self, stars: Stars, surface: Surface, coupling: Array, absorbed: Array) -> None:
        normal, bending = surface.normal(stars.weights), surface.bending()
        typical = np.trace(normal[: surface.knots[0] * surface.knots[1]]) / np.trace(bending)
        # A template's amplitude is uncertain by about its own size. The floor is for blank fields.
        held = np.full(len(surface), _RIDGE * typical)
        held[len(surface) - len(surface.templates) :] = 1
        # This form of the Schur complement stays positive although `absorbed` is approximate.
        left = apply_sparse(stars.normal, absorbed) / 2 - coupling
        mixed = absorbed[:, : len(surface)].T @ left[:, : len(surface)]
        reduced = normal + mixed + mixed.T + np.diag(held)
        reduced += np.diag(_RIDGE * normal.diagonal())
        try:
            share, modes = linalg.eigh(typical * bending, reduced + typical * bending)
        except ValueError as error:
            raise FitError(BREAKDOWN) from error
        self._to_modes = modes.T @ (reduced + typical * bending)
        self.bending = np.where(share < _LEAST_BENDING, 0, share)
        self.information = np.maximum(1 - share, _RIDGE)
        self.modes = np.ascontiguousarray(modes, np.float32)
        self.held = held.astype(np.float32)[:, None]

    def penalty(self, coefficients: Array, stiffness: float) -> Array:
        """The priors' products among the columns of `coefficients` [coefficient, column]."""
        modes = self._to_modes @ coefficients
        bent = modes.T @ (stiffness * self.bending[:, None] * modes)
        return np.asarray(bent + coefficients.T @ (self.held * coefficients))
