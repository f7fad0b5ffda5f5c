"""What one line of a nebula says about the gas under a star in another.

Stars have hydrogen and helium lines of their own, but hardly ever forbidden ones. So the flux that
a star seems to have in a forbidden line is gas, and the same gas shines in the other lines.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from skysieve.core.arrays import Array, Flags
from skysieve.stars.nebula.patch import Parts

_PERMITTED = np.array(
    [3889.0, 3970.1, 4101.7, 4340.5, 4471.5, 4861.3, 5875.6, 6562.8, 6678.2, 7065.2]
)
_FORBIDDEN = np.array(
    [3726.0, 3728.8, 3868.8, 4363.2, 4958.9, 5006.8, 6548.0, 6583.5, 6716.4, 6730.8, 7135.8]
)
"""Angstrom in air. A vacuum scale passes for a velocity of 83 km/s."""
_SHIFTS = np.linspace(-1000, 3000, 201) / 299_792.458
_MATCH = 2.5e-4
"""Relative: how near a line's centre must be to its place."""
_OWN_LINES = 0.05
"""Of its continuum: how far a star's own spectrum strays under a forbidden line."""
_CHANCE = 1e-3


@dataclass(frozen=True)
class Lines:
    """Arrays are [plane]."""

    number: Array
    """Of the line that the plane belongs to."""
    forbidden: Flags

    def __getitem__(self, chosen: Array) -> Lines:
        return Lines(self.number[chosen], self.forbidden[chosen])


def find_lines(wavelength: Array, planes: Array, brightness: Array) -> Lines:
    """Lines part at gaps and at the minima of `brightness`. It takes two to know their names."""
    starts = np.diff(planes, prepend=-9) > 1
    dips = (brightness[1:-1] < brightness[:-2]) & (brightness[1:-1] < brightness[2:])
    starts[1:-1] |= dips & ~starts[2:]
    number = np.cumsum(starts) - 1
    weight = np.maximum(brightness, 0) + 1e-30
    strength = np.bincount(number, weight)
    centres = np.bincount(number, weight * wavelength) / strength
    places = np.multiply.outer(1 + _SHIFTS, np.r_[_FORBIDDEN, _PERMITTED])
    miss = np.abs(centres[:, None, None] / places - 1) / _MATCH
    closeness = np.maximum(1 - miss.min(axis=2) ** 2, 0)
    best = np.argmax(np.sqrt(strength) @ closeness)
    named = closeness[:, best] > 0
    known = named.sum() >= 2 and named[np.argmax(strength)]
    return Lines(number, (known & named & (miss[:, best].argmin(axis=1) < len(_FORBIDDEN)))[number])


def share(parts: Parts, own: Flags, lines: Lines, continuum: Array) -> tuple[Array, Array]:
    """The fluxes [own star, plane], and the variance that the gas adds to each.

    The gas errs alike in all the planes of a line. Each plane is given its share of the variance of
    the line's sum, so that adding errors in quadrature over the line is right.
    """
    flux, axes = parts.flux[own], parts.axes[own]
    covariance = (axes * parts.variance[own, None]) @ axes.mT
    guides, led = np.flatnonzero(lines.forbidden), np.flatnonzero(~lines.forbidden)
    if guides.size and led.size:
        among = covariance[:, guides][:, :, guides]
        alike = np.eye(len(guides)) + np.equal.outer(*[lines.number[guides]] * 2)
        among += (_OWN_LINES * continuum[:, None, None]) ** 2 * alike
        inverse, seen = np.linalg.inv(among), flux[:, guides]
        surprise = np.einsum("sp,spq,sq->s", seen, inverse, seen)
        plain = surprise < special.chdtri(len(guides), _CHANCE)
        mixed = covariance[:, led][:, :, guides]
        gain = mixed @ inverse * plain[:, None, None]
        flux[:, led] -= np.matvec(gain, seen)
        covariance[:, led[:, None], led] -= gain @ mixed.mT
    covariance -= (axes * parts.plain_variance[own, None]) @ axes.mT
    summed = np.sum(covariance * (lines.number == lines.number[:, None]), axis=2)
    return flux, np.maximum(np.maximum(summed, np.diagonal(covariance, 0, 1, 2)), 0)
