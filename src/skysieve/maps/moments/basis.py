"""The moments of the emission laws (Chluba, Hill & Abitbol 2017).

Where a law's parameters vary over the sky or along the line of sight, its emission is the law plus
its derivatives by those parameters, each times a map of its own.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from math import factorial

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.model.mixing import SkyModel

HIGHEST_ORDER = 3
STEP = 0.1  # of a parameter's spread, for differences


@dataclass(frozen=True, eq=False)
class Moment:
    """The derivative column[channel] of component `owner` by each of `parameters` in turn.

    It is a term of Taylor's series, for a change of each parameter by its spread.
    """

    owner: int
    parameters: tuple[str, ...]
    column: Array

    @property
    def name(self) -> str:
        return " x ".join(self.parameters)

    def follows(self, chosen: tuple[Moment, ...]) -> bool:
        """Whether it is of first order, or one of `chosen` is of the order below."""
        below = {moment.parameters for moment in chosen} | {()}
        each = range(len(self.parameters))
        return any(self.parameters[:at] + self.parameters[at + 1 :] in below for at in each)


def all_moments(model: SkyModel, theta: Array) -> list[Moment]:
    """Of every parameter of every continuum law, fitted or fixed, lowest orders first."""
    model, pivot = model.with_all_free(), model.all_values(theta)
    steps = STEP * np.diag([p.spread for p in model.free])
    found = []
    for order, (owner, entry) in product(range(1, HIGHEST_ORDER + 1), enumerate(model.components)):
        own = np.flatnonzero((model.owners == owner) & (entry.kind == "continuum"))
        for indices in map(list, combinations_with_replacement(own, order)):
            signs = np.array(list(product((1, -1), repeat=order)))
            with np.errstate(all="ignore"):
                column = signs.prod(1) @ model.column(owner, pivot + signs @ steps[indices])
            column /= (2 * STEP) ** order * factorial(order)
            if np.isfinite(column).all():
                found.append(Moment(owner, tuple(model.free[i].name for i in indices), column))
    return found
