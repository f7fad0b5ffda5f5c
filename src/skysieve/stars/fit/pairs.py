"""Whether the star that sets the PSF is two. An elongated PSF would hide its companion."""

from dataclasses import replace

import numpy as np

from skysieve.stars.fit.band_model import fit_band
from skysieve.stars.fit.descent import descend
from skysieve.stars.fit.linearise import linearise
from skysieve.stars.fit.posterior import Posterior
from skysieve.stars.fit.state import FitState
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import StarList
from skysieve.stars.psf import parameters as par

_MISFITS, _LEFT = (0.02, 0.12), (0.1, 0.75)
"""The share of the residuals that a pair may leave, by the single star's misfit. A small misfit is
usual for a real PSF, so only a pair that removes nearly all of it is believed."""
_STEPS, _NARROWER = 10, 0.2
_APART, _LEAST_SHARE = 0.9, 0.15
"""In FWHM, and of the primary's flux. Less is what coma could mimic."""


def split_brightest(band: Band, state: FitState) -> FitState:
    """With a companion on the side to which the residuals lean, if that fits far better."""
    if not state.choices.find_missing:
        return state
    single = descend([band], state)
    fit, optics, stars = single.fits[0], single.state.optics, state.stars
    if fit.state.misfit < _MISFITS[0]:
        return state
    first = int(np.argmax(np.where(stars.solved, stars.flux, 0)))
    seen = optics.positions(stars.xy[[first]], band.wavelength)[0]
    offsets = (np.moveaxis(np.indices(optics.shape)[::-1], 0, -1) - seen) * optics.spaxel @ [1, 1j]
    scaled = np.abs(offsets) / optics.fwhm(band.wavelength)
    skew = np.sum(fit.misses * offsets * scaled**2 * np.exp(-(scaled**2)))
    for angle in np.angle([skew, -skew]):
        pair = _with_companion(band, single.state.on_reference(), first, angle)
        if pair.stars.flux[first] > pair.stars.flux[-1]:
            break

    (one, other), fluxes = pair.stars.xy[[first, -1]], pair.stars.flux[[first, -1]]
    apart = np.hypot(*(one - other)) > _APART * pair.optics.fwhm(band.wavelength)
    if not (apart and fluxes[0] > fluxes[1] > _LEAST_SHARE * fluxes[0]):
        return state
    trust = fit.weights * fit.leverage
    before, after = (
        np.sum(trust * each.misses**2) for each in (fit, descend([band], pair).fits[0])
    )
    return pair if after < np.interp(fit.state.misfit, _MISFITS, _LEFT) ** 2 * before else state


def _with_companion(band: Band, state: FitState, first: int, angle: float) -> FitState:
    """Of the star `first`. The PSF starts narrower along their line, and is fitted with them."""
    optics, stars = state.optics, state.stars
    coefficients = optics.coefficients.copy()
    coefficients[0, par.WIDTH] -= _NARROWER / 2
    coefficients[0, par.ELONGATION] -= _NARROWER * np.array([np.cos(2 * angle), np.sin(2 * angle)])
    optics = replace(optics, coefficients=coefficients)
    offset = optics.fwhm(band.wavelength) * np.array([np.cos(angle), np.sin(angle)])
    stars = stars + StarList.of(stars.xy[[first]] + 0.8 * offset, stars.flux[[first]] / 4)
    state = replace(state, optics=optics, stars=stars)
    for _ in range(_STEPS):
        model = fit_band(band, state, coarse=True, seeking=True)
        step, _ = Posterior.of(state.optics, [linearise(model)]).step(reach=1)
        state = FitState(state.optics.moved(step), model.measured(), (model.state,), state.choices)
        state = state.on_reference()
    return state
