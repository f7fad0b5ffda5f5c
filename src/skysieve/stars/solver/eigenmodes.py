"""The background in modes that are independent once the stars are eliminated."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from skysieve.core.arrays import Array
from skysieve.stars.solver.lanes import LANES
from skysieve.stars.solver.surface import Surface

RIDGE = 2e-6
"""Relative to the diagonal. It keeps coincident columns solvable in float32, and biases nothing."""
_LEAST_BENDING = 1e-9
"""Modes that bend less than this are planes or templates, but for rounding."""
_MOST_MIXING, _SOFT = 0.05, 0.01
"""The share of a mode's precision that may have gone to others, squared, at this stiffness."""
_ROUGH_MIXING = 0.25
"""The same, for a fit whose marginal likelihood is not used."""


@dataclass(frozen=True)
class Eigenmodes:
    """Mode k has precision `information[k]` from the data, and `stiffness * bending[k]` from the
    prior, so each plane can have its own stiffness at no cost."""

    knots: tuple[int, int]
    vectors: Array
    """[coefficient, mode], float32."""
    bending: Array
    information: Array
    scale: float = 1.0
    """What the vectors have been divided by, since they were found."""

    @classmethod
    def of(cls, surface: Surface, reduced: Array, diagonal: Array) -> Eigenmodes:
        """For the normal matrix with the stars eliminated, and its `diagonal` before that."""
        bending, splines = surface.bending(), len(surface) - len(surface.templates)
        typical = diagonal[:splines].sum() / np.trace(bending)
        both = reduced + typical * bending + np.diag(RIDGE * (diagonal + typical))
        share, vectors = linalg.eigh(typical * bending, both)
        vectors = np.ascontiguousarray(vectors, np.float32)
        bending, information = np.where(share < _LEAST_BENDING, 0, share), 1 - share
        return cls(surface.knots, vectors, bending, np.maximum(information, RIDGE))

    def adapted(self, reduced: Callable[[Array], Array], roughly: bool) -> Eigenmodes | None:
        """Scaled to another normal matrix, given as its product, if they are still its modes."""
        unit = (self.information + _SOFT * self.bending)[:, None] ** -0.5
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(unit), LANES))
        found = unit * (self.vectors.T @ reduced(self.vectors @ (unit * signs).astype(np.float32)))
        expected = unit**2 * self.information[:, None] * signs
        growth = np.vdot(found, expected) / np.vdot(expected, expected)
        most = _ROUGH_MIXING if roughly else _MOST_MIXING
        if not (growth > 0 and np.mean((found / growth - expected) ** 2) < most):
            return None
        root = float(np.sqrt(growth))
        return replace(self, vectors=self.vectors / root, scale=self.scale * root)
