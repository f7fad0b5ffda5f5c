"""Every star that the model knows of, catalogued or found, and the part that each one plays."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np
from scipy.spatial import KDTree

from skysieve.core.arrays import Array, Flags

CONSTRAINT = 0.5
"""How far, as a fraction, a constrained star's flux may stray from what is expected of it."""

_ENOUGH_FOR_PSF = 15
_DISAGREEMENT = 3.0
"""A measured flux replaces the catalogue's prediction when it differs by this many errors."""
_LEAST_SHARE = 0.3
"""Of its prediction. A star that a misplaced neighbour has eclipsed thus stays in the fit."""


class Role(IntEnum):
    FREE = 0
    """Its flux is an unknown in every plane."""
    CONSTRAINED = 1
    """The same, with a prior about its continuum: it matters, but cannot be measured alone."""
    MERGED = 2
    """Its continuum is subtracted, and later added to the spectrum of its host."""
    UNRESOLVED = 3
    """Part of the unresolved light, which has one amplitude a plane."""


@dataclass(frozen=True)
class StarList:
    """Arrays with one entry a star. Fluxes are those of the reference band."""

    row: Array
    """In the catalogue, or -1 for a star that was found."""
    catalog_xy: Array
    """[star, 2]: the catalogue's position, coarsely aligned."""
    xy: Array
    """[star, 2]: the refined position, before the astrometry's displacement."""
    position_prior: Array
    """Pixels by which `xy` may differ from `catalog_xy`; infinite if that is no guide."""
    listed: Array
    """10^(-0.4 mag), in arbitrary units, or NaN."""
    measured: Array
    error: Array
    """Infinite until the star has been measured."""
    flux: Array
    """The best estimate."""
    blend_error: Array
    """The error in `flux` from fitted positions and the PSF, which is common to all planes."""
    continuum_error: Array
    """The same, with the light of unlisted neighbours."""
    flags: Array
    """Bits of `StarFlag` that the fit has set."""
    forced: Flags
    role: Array

    @classmethod
    def of(cls, xy: Array, flux: Array, row: Array | None = None) -> StarList:
        """Free stars without magnitudes. Without `row`, they are stars that were found."""
        count = len(xy)
        return cls(
            row=np.full(count, -1) if row is None else row,
            catalog_xy=xy,
            xy=xy,
            position_prior=np.full(count, np.inf if row is None else 0.0),
            listed=np.full(count, np.nan),
            measured=flux,
            error=np.full(count, np.inf),
            flux=flux,
            blend_error=np.zeros(count),
            continuum_error=np.zeros(count),
            flags=np.zeros(count, np.int32),
            forced=np.zeros(count, bool),
            role=np.full(count, Role.FREE),
        )

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: Array) -> StarList:
        return StarList(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def __add__(self, other: StarList) -> StarList:
        names = [each.name for each in fields(self)]
        return StarList(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))

    @property
    def solved(self) -> Flags:
        """The stars that have a column in the design matrix."""
        return np.asarray(self.role <= Role.CONSTRAINED)

    @property
    def found(self) -> Flags:
        return np.asarray(self.row < 0)

    @property
    def few(self) -> bool:
        """Whether the PSF's terms could describe the faults of single stars."""
        return int(np.count_nonzero(self.role == Role.FREE)) < _ENOUGH_FOR_PSF

    @property
    def predicted(self) -> Array:
        """The flux by the catalogue, with a zero point from the best measured stars, or NaN."""
        known = np.isfinite(self.listed) & np.isfinite(self.error) & (self.role == Role.FREE)
        known = np.flatnonzero(known & (self.measured > 0))
        if not known.size:
            return np.where(np.isfinite(self.listed), self.flux, np.nan)
        # Faint stars are the better guide to the unresolved ones' colour, if well measured.
        snr = self.measured[known] / self.error[known]
        known = known[snr >= min(20, np.median(snr))]
        return np.asarray(self.listed * np.median(self.measured[known] / self.listed[known]))

    def with_measurements(self, flux: Array, error: Array) -> StarList:
        """Take in the fluxes [solved star] of a fit."""
        measured, errors = self.measured.copy(), self.error.copy()
        measured[self.solved], errors[self.solved] = flux, error
        # Only the sum of a merged group is measured, so its members keep their shares of it.
        merged, free = (np.flatnonzero(self.role == role) for role in (Role.MERGED, Role.FREE))
        if merged.size and free.size:
            host = free[hosts(self.xy[merged], self.xy[free])[1]]
            others = np.bincount(host, self.flux[merged], len(self))
            growth = (measured + others) / np.maximum(self.flux + others, np.finfo("f4").tiny)
            growth = np.where(self.flux > 0, growth, 1)
            measured[merged], errors[merged] = self.flux[merged] * growth[host], errors[host]
            measured[host] = np.where(self.flux > 0, self.flux * growth, measured)[host]
        updated = replace(self, measured=measured, error=errors)
        predicted = updated.predicted
        least = np.fmax(_LEAST_SHARE * predicted, 0)
        agrees = np.abs(measured - predicted) < _DISAGREEMENT * errors
        return replace(updated, flux=np.where(agrees, predicted, np.fmax(measured, least)))


def hosts(xy: Array, free_xy: Array) -> tuple[Array, Array]:
    """The distance to the nearest free star, and its index."""
    distance, index = KDTree(free_xy).query(xy)
    return distance, index
