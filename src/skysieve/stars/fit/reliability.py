"""Which stars are believed, and the errors that are common to all of a star's planes."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array, Flags
from skysieve.stars.fit.band_model import BandModel, fit_band
from skysieve.stars.fit.blends import artefact_error, neighbours_light
from skysieve.stars.fit.choice import widened
from skysieve.stars.fit.confusion import confusion_error
from skysieve.stars.fit.descent import Descent
from skysieve.stars.fit.misfit import LEAST_MISFIT
from skysieve.stars.fit.positions import centroid_terms
from skysieve.stars.fit.revision import KEEP
from skysieve.stars.fit.selection import Response
from skysieve.stars.model.band import Band
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.noise.probes import robust_variance
from skysieve.stars.psf import parameters as par

_SHOWN, _MOVES = 3.0, 5.0
"""Standard deviations."""
_OTHER_STAR = 3.0
"""A factor in flux that no difference of passbands explains."""
_ABOVE_SKY = 0.5
"""The share of a found star's flux that the image must show above the sky."""
_USUAL_VARIATION, _ENOUGH_PLACES = 0.3, 200
"""Of the widest prior on the terms in position; and stars that leave none of it unseen."""
_FEWEST_JUDGED, _MOST_ASTRAY = 5, 0.4
_STRAYED = 0.15
"""In FWHM."""


def final_stars(band: Band, descent: Descent, index: int, misfit: float) -> StarList:
    """`band` is the reference band, which is at `index`."""
    stars, fit = descent.state.stars, descent.fits[index]
    model, solved = fit_band(band, descent.state, index), np.flatnonzero(stars.solved)
    role, blend_error = stars.role.copy(), stars.blend_error.copy()

    # Light that may be an artefact stays in the model, but gets no spectrum.
    brightest = np.max([each.flux / each.state.scale for each in descent.fits], axis=0)
    doubtful = brightest < KEEP * artefact_error(model)
    if stars.few:  # a fault of the detector can pull the background under the sky, for them to fill
        above_sky = Response(band, descent.state.optics).flux(stars.xy[solved])[0]
        doubtful |= above_sky < _ABOVE_SKY * model.flux
    doubtful &= stars.found[solved]
    doubtful[np.argmax(np.where(role[solved] == Role.FREE, model.flux, -np.inf))] = False
    role[solved[doubtful]] = Role.CONSTRAINED

    from_parameters = descent.posterior.errors(fit.wavelength, fit.flux_slopes)
    from_misfit = np.sqrt(misfit**2 - LEAST_MISFIT**2) * neighbours_light(model)
    blend_error[solved] = np.linalg.norm(
        [blend_error[solved], from_parameters, from_misfit], axis=0
    )
    continuum_error, flags = stars.continuum_error.copy(), stars.flags.copy()
    confusion = confusion_error(model)
    causes = blend_error[solved], confusion, _unseen_variation(band, descent, index)
    continuum_error[solved] = np.linalg.norm(causes, axis=0)
    for flag, marked in (
        (StarFlag.SATURATED, _is_saturated(model)),
        (StarFlag.UNSUPPORTED, _is_unsupported(model, blend_error[solved])),
        (StarFlag.HIDDEN_COMPANION, _centroid_moves(model, descent)),
    ):
        flags[solved[marked]] |= flag.value
    return replace(
        stars, role=role, blend_error=blend_error, continuum_error=continuum_error, flags=flags
    )


def _unseen_variation(band: Band, descent: Descent, index: int) -> Array:
    """[star]: the error from a variation over the field that the stars could not establish."""
    state, count = descent.state, np.count_nonzero(descent.state.stars.solved)
    if count > _ENOUGH_PLACES or state.optics.fits(par.FIELD):
        return np.zeros(count)
    posterior = widened(band, state, par.FIELD, _USUAL_VARIATION, index)
    optics = posterior.optics
    slopes = posterior.fits[0].flux_slopes * np.isin(optics.free, par.FIELD)
    shift = slopes @ (optics.basis(band.wavelength) @ posterior.step()[0])
    return np.asarray(np.hypot(shift, posterior.errors(band.wavelength, slopes)))


def matched_by_chance(stars: StarList, fwhm: float) -> bool:
    """Whether the fit has borne out neither the catalogue's magnitudes nor many of its places."""
    rows = stars[(stars.role == Role.FREE) & ~stars.found]
    astray = np.hypot(*(rows.xy - rows.catalog_xy).T) > _STRAYED * fwhm
    astray |= rows.flags & StarFlag.UNSUPPORTED.value > 0
    unguided = np.isnan(stars.listed).all()
    return bool(unguided and len(rows) >= _FEWEST_JUDGED and astray.mean() >= _MOST_ASTRAY)


def _is_saturated(model: BandModel) -> Flags:
    clipped = model.design.band.clipped
    return np.asarray(ndimage.map_coordinates(1.0 * clipped, model.design.xy.T[::-1], order=1) > 0)


def _is_unsupported(model: BandModel, blend_error: Array) -> Flags:
    """Too little light at the catalogue's place, or light only further off than its others are."""
    design, stars = model.design, model.design.solved
    expected = design.scale * design.stars.predicted[design.stars.solved]
    margin = _SHOWN * np.hypot(model.error, blend_error)
    absent = (model.flux < margin) | (model.flux + margin < expected / _OTHER_STAR)
    shift = np.hypot(*(stars.xy - stars.catalog_xy).T)
    scatter = stars.position_prior[np.isfinite(stars.position_prior)].max(initial=0)
    strayed = shift > max(_STRAYED * design.fwhm, _MOVES * scatter)
    return np.asarray(~stars.found & (absent | strayed))


def _centroid_moves(model: BandModel, descent: Descent) -> Flags:
    """From band to band, by more than the noise and than the other stars' do."""
    fits, live = descent.fits, model.weights > 0
    information, score = centroid_terms(model, np.array([fit.residual for fit in fits]))
    place, scales = np.array([(np.log(fit.wavelength), fit.state.scale) for fit in fits]).T
    noise = np.median(model.weights[live]) / [
        np.median(fit.weights[fit.weights > 0]) for fit in fits
    ]
    lever = (place - np.average(place, weights=scales**2 / noise)) * scales / noise
    if len(fits) < 2:
        return np.zeros(len(model.flux), bool)
    trend = np.tensordot(lever, score, 1) / np.sqrt(
        lever**2 @ noise * np.maximum(information, 1e-30)
    )
    usual = max(1.0, robust_variance(trend[model.flux >= np.median(model.flux)]))
    return np.asarray(np.sum(trend**2, axis=1) > _MOVES**2 * usual)
