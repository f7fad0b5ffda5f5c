"""Choosing the PSF model on the reference band: the simplest that the data do not reject."""

from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.fit.band_model import BandModel, Tuning
from skysieve.stars.fit.descent import Descent, descend, descend_from_afar, propose, scale_error
from skysieve.stars.fit.linearise import BandFit, linearise
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.optics import Optics
from skysieve.stars.settings import PsfChoice

PLAIN = np.r_[par.MOFFAT, par.ASTROMETRY]

_GAIN_EACH, _GAIN_AT_LEAST = 3.0, 50.0
"""The fall in chi-square that admits a group of parameters: well above the 1 each that noise
gives, or the 2 of noise that is correlated."""
_FEWEST_FOR_FIELD, _FIELD_CAUTION = 15, 1.5
"""Terms in position can describe single stars' faults, so they need many stars and more gain."""
_HALO_GAIN = 14.0
"""Less is asked of a halo, since without it every flux is wrong."""
_LOOSE_WINGS = 0.003
"""An error of the flux scale. With less, one band is enough to show any halo that matters."""
_SUSPECT_FREEDOM = 8
_ROUND = np.r_[par.HALO_SHARE, par.EMPIRICAL[: par.RINGS]]


def choose_psf(
    band: Band, optics: Optics, star_list: StarList, tuning: Tuning, choice: PsfChoice
) -> Descent:
    """Fit a Moffat, then try variation over the field, a halo, and the empirical correction.

    `optics` has one order.
    """
    best = descend([band], optics.keeping(PLAIN), star_list, [tuning])
    extras = np.r_[par.FIELD, par.HALO_SHARE, par.EMPIRICAL]
    trial = _Trial.of(band, best.optics, star_list, best.tunings[0], extras)
    if _has_many(star_list) and trial.favours(par.FIELD):
        best = descend([band], best.optics.freeing(par.FIELD), star_list, best.tunings)
        trial = _Trial.of(band, best.optics, star_list, best.tunings[0], extras)
    if choice == "moffat":
        return best
    # A background that bends may be hiding a halo from the test.
    if choice == "halo" or trial.favours(_ROUND) or trial.fit.freedom > _SUSPECT_FREEDOM:
        halo = _fit_halo([band], best, star_list)
        if choice == "halo" or _is_likelier(halo, best):
            best = halo
            trial = _Trial.of(band, best.optics, star_list, best.tunings[0], par.EMPIRICAL)
    if choice == "empirical" or (choice == "auto" and trial.favours(par.EMPIRICAL)):
        best = descend([band], best.optics.freeing(par.EMPIRICAL), star_list, best.tunings)
    return best


def reconsider_halo(
    bands: list[Band], best: Descent, star_list: StarList, choice: PsfChoice
) -> tuple[Descent, float]:
    """Where few stars leave the wings loose, all the bands may show a halo that one did not.

    Also returns the fraction by which a halo that they neither show nor exclude would move fluxes.
    """
    if choice == "moffat" or best.optics.fits(par.HALO) or scale_error(best) < _LOOSE_WINGS:
        return best, 0.0
    halo = _fit_halo(bands, best, star_list)
    if _is_likelier(halo, best):
        return halo, 0.0
    plain, other = (np.array([fit.flux for fit in each.fits]) for each in (best, halo))
    return best, abs(float(np.sum(plain * other) / np.sum(plain**2)) - 1)


def _fit_halo(bands: list[Band], plain: Descent, star_list: StarList) -> Descent:
    return descend_from_afar(
        bands, _with_halo(plain.optics), star_list, plain.tunings, coarse_steps=5
    )


def _is_likelier(halo: Descent, plain: Descent) -> bool:
    gain = sum(
        np.sum(new.weights * (old.residual**2 - new.residual**2)) + old.complexity - new.complexity
        for old, new in zip(plain.fits, halo.fits, strict=True)
    )
    return bool(gain > _HALO_GAIN * np.median([tuning.floor for tuning in halo.tunings]) ** 2)


def varies_over_field(band: Band, optics: Optics, star_list: StarList, tuning: Tuning) -> bool:
    plain = replace(optics, free=PLAIN)
    return _has_many(star_list) and _Trial.of(band, plain, star_list, tuning, par.FIELD).favours(
        par.FIELD
    )


def _has_many(star_list: StarList) -> bool:
    return bool(np.count_nonzero(star_list.role == Role.FREE) >= _FEWEST_FOR_FIELD)


@dataclass(frozen=True)
class _Trial:
    """A fit linearised in more parameters than are free, for score tests."""

    free: Array
    wider: Optics
    fit: BandFit

    @classmethod
    def of(
        cls, band: Band, optics: Optics, star_list: StarList, tuning: Tuning, extra: Array
    ) -> _Trial:
        wider = optics.freeing(extra)
        return cls(optics.free, wider, linearise(BandModel(band, wider, star_list, tuning)))

    def favours(self, group: Array) -> bool:
        """Whether freeing `group` would gain enough over refitting what is already free."""
        caution = _FIELD_CAUTION if group is par.FIELD else 1
        gain = self._gain(np.r_[self.free, group]) - self._gain(self.free)
        return gain > caution * _threshold(len(group), self.fit)

    def _gain(self, indices: Array) -> float:
        fit, kept = self.fit, np.isin(self.wider.free, indices)
        part = replace(fit, curvature=fit.curvature[np.ix_(kept, kept)], score=fit.score[kept])
        return propose(replace(self.wider, free=self.wider.free[kept]), [part])[1]


def _threshold(parameters: int, fit: BandFit) -> float:
    """A raised floor means light that the model lacks, which any new parameter can chase."""
    return (_GAIN_AT_LEAST + _GAIN_EACH * parameters) * fit.tuning.floor**2


def _with_halo(optics: Optics) -> Optics:
    """A start in which a halo takes over the Moffat's wings, the more the heavier they are."""
    coefficients = optics.coefficients.copy()
    wing = coefficients[0, par.WING]
    coefficients[0, par.HALO_SHARE] = np.clip(wing - 0.2, 0.1, 0.6)
    coefficients[0, par.WING] = min(wing, 0.3)
    return replace(optics, coefficients=coefficients).freeing(par.HALO)
