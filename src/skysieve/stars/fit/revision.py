"""Correcting the list of stars on one deep image: refining positions and adding missing stars."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from skysieve.core.arrays import Array, Flags
from skysieve.stars.alignment.detection import find_peaks
from skysieve.stars.fit.band_model import BandModel, fit_band
from skysieve.stars.fit.blends import artefact_error
from skysieve.stars.fit.identity import restore_identities
from skysieve.stars.fit.linearise import linearise
from skysieve.stars.fit.positions import set_position_priors
from skysieve.stars.fit.posterior import Posterior
from skysieve.stars.fit.state import FitState
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList

_MOST_ROUNDS, _MOST_STEPS, _HASTY_STEPS = 24, 6, 2
_REVISITED, _STEPS_BETWEEN = 1.1, 3
"""A list that has grown by this factor will be revised again, so its last steps can be few."""
_CLOSER, _REVISITED_IF_CLOSER = 0.9, 1.02
"""The misfit hides companions. If it has fallen so far, even a search that added few stars is worth
repeating."""
_CALM, _ROUGH = 0.004, 0.03
"""The share of the stars that may still be moving at the end, and before a search."""
_GROWING, _MANY = 0.02, 10
"""While a search adds this share of the stars, and this number, settling them finely would be
wasted. A few may be a galaxy's light, which the hasty fit's stiff background would leave them."""
_SHALLOW = 0.2
"""New peaks for each star of a list that lacks many."""
_YIELD = 0.25
"""A search is spent when a smaller share of the peaks that it tries hold up."""
_WIDENS = 0.002
"""Stars with less of the field's light have not widened the PSF by being left out."""
_DETECTION, KEEP = 6.0, 4.0
"""Significance, on the deep image, to try a new star and to keep it."""
_MATTERS = 0.6
"""A residual of less signal-to-noise than this in one plane harms no spectrum."""
_SETTLED = 0.3
"""A step is done when it changes the image by less than this many errors of one plane."""
_DISTORTIONS = (0.01, 0.04)
"""A change in a star's shape below the first may always be the PSF's fault rather than a
companion's, and one above the second never is."""
_CROWDED, _CROWDED_SHARE = (0.05, 0.2), 0.375
"""Between these numbers of found stars to a square FWHM, the PSF's share of the misfit falls to
this. Among so many, most is due to companions, and would be the reason not to add them."""
_ECLIPSED = 0.25
"""A catalogued star left with less of its predicted flux has lost it to a found one."""
_OUTSHINES, _ONE_PLACE = 2.5, 0.1


def revise_stars(
    band: Band, state: FitState, *, refit: bool = False, final: bool = False
) -> tuple[FitState, bool]:
    """Also returns whether the stars changed enough to matter to the PSF.

    With `refit`, the optics follow the stars as they are added. Only the `final` revision settles
    the last few.
    """
    tried, changed, count, last = np.empty((0, 2)), False, len(state.stars), False
    growing, choices = bool(state.stars.found.all()) and count > _MANY, state.choices
    calm, known, added, first = _CALM if final else _GROWING, count, 0, state
    for remaining in range(_MOST_ROUNDS, -1, -1):
        last = last or not remaining
        hasty = growing and not last
        grown = len(state.stars) > count + _MANY and is_worth_repeating(first, state)
        steps = _HASTY_STEPS if hasty else _STEPS_BETWEEN if grown else _MOST_STEPS
        model, state, unrest = _settle(band, state, calm if last else _ROUGH, steps, hasty)
        changed = changed or max(unrest) > calm
        if last:
            break
        if choices.refine_positions:
            stars, loosened = set_position_priors(model, state.stars, not choices.find_missing)
            state = replace(state, stars=stars)
            if loosened:
                continue
        spent = added > _MANY and len(state.stars) - known < min(_YIELD * added, calm * known)
        xy, flux = _detect(model, tried) if choices.find_missing else (tried[:0], np.empty(0))
        if not len(xy) and unrest[-1] <= calm:
            break
        tried, known, added = np.vstack([tried, xy]), len(state.stars), len(xy)
        last = spent or added <= calm * len(model.flux)
        growing = added > max(_GROWING * len(model.flux), _MANY)
        state = replace(state, stars=_admit(state.stars, xy, flux, model.design.fwhm))
        if refit and flux.sum() > _WIDENS * model.flux.sum():
            step, _ = Posterior.of(state.optics, [linearise(model)]).step(reach=1)
            state = replace(state, optics=state.optics.moved(step))
    return state, changed or len(state.stars) != count


def is_closer(before: FitState, after: FitState) -> bool:
    return after.bands[0].misfit <= _CLOSER * before.bands[0].misfit


def is_worth_repeating(before: FitState, after: FitState) -> bool:
    """Of a revision, once the optics have been fitted to its stars."""
    growth = after.stars.solved.sum() / before.stars.solved.sum()
    return bool(growth >= (_REVISITED_IF_CLOSER if is_closer(before, after) else _REVISITED))


def lacks_many(band: Band, state: FitState) -> bool:
    """Whether a search would add much to the list, as with a shallow catalogue or none."""
    if not state.choices.find_missing:
        return False
    model = fit_band(band, state, coarse=True, seeking=True)
    return len(_detect(model, np.empty((0, 2)))[0]) > _SHALLOW * len(model.flux)


def _settle(
    band: Band, state: FitState, goal: float, steps: int, hasty: bool
) -> tuple[BandModel, FitState, list[float]]:
    """Step the positions, and drop the found stars that do not hold up.

    Also returns the share of the stars that each step disturbed. It stops at `goal`.
    """
    unrest, choices = [], state.choices
    for step in range(steps):
        model = fit_band(band, state, coarse=hasty, seeking=True)
        stars, fwhm = model.measured(), model.design.fwhm
        effect = np.hypot(*model.shifts.T) / fwhm * model.flux * _precision(model)
        restless, blend_error = np.count_nonzero(effect > _SETTLED), np.zeros(len(stars))
        if restless <= _CALM * len(effect) or (step == steps - 1 and not hasty):
            blend_error[stars.solved] = model.error_from_positions()
        stars = replace(stars, blend_error=blend_error)
        stars, dropped = _prune(model, stars, step == 0, choices.refine_positions)
        stars, mended = restore_identities(stars, fwhm, choices.find_missing)
        state = replace(state, stars=stars, bands=(model.state,)).on_reference()
        unrest.append(float(restless + dropped + mended) / len(effect))
        if unrest[-1] <= goal:
            break
    return model, state, unrest


def _prune(
    model: BandModel, star_list: StarList, patient: bool, may_move: bool
) -> tuple[StarList, int]:
    solved = np.flatnonzero(star_list.solved)
    stars = star_list[solved]
    if not stars.found.any():
        return star_list, 0
    # In a crowd the residuals are stars that are still to be found, so they are no yardstick yet.
    doubt = np.hypot(model.error, artefact_error(model) if star_list.few else 0)
    drop = stars.found & (model.flux < (0 if patient else KEEP * doubt))
    position_prior = star_list.position_prior.copy()
    if len(stars) > 1:
        distance, pair = KDTree(stars.xy).query(stars.xy, 2)
        distance = distance[:, 1] / model.design.fwhm
        other = np.where(pair[:, 1] == np.arange(len(stars)), pair[:, 0], pair[:, 1])
        listed = ~stars.found[other] & (distance < 1)
        predicted = star_list.predicted[solved][other]
        eclipsed = model.flux[other] < np.fmax(_ECLIPSED * predicted, 0)
        # A star far brighter than the catalogue's is a second one, wherever it stands.
        listed &= ~(model.flux > _OUTSHINES * predicted) | (distance < _ONE_PLACE)
        yields = _is_fainter(model.flux, other) | listed
        # Of two found stars that are both in doubt, the better one gets another chance.
        drop &= ~(drop[other] & ~yields & (distance < 1))
        drop |= stars.found & ((listed & eclipsed) | (_hides(model, other, distance) & yields))
        # What looked like a companion was the catalogued star itself, off its position.
        if may_move:
            position_prior[solved[other[drop & listed & (model.flux > 0)]]] = np.inf
    drop[np.argmax(model.flux / model.error)] = False
    kept = np.ones(len(star_list), bool)
    kept[solved[drop]] = False
    return replace(star_list, position_prior=position_prior)[kept], int(drop.sum())


def _share_of_psf(model: BandModel) -> float:
    design = model.design
    density = np.count_nonzero(design.stars.found) * design.fwhm**2 / design.band.live.sum()
    return float(np.interp(density, _CROWDED, (1, _CROWDED_SHARE)))


def _hides(model: BandModel, other: Array, distance: Array) -> Flags:
    """Whether each star and its `other`, `distance` FWHM away, pass for one star."""
    own, theirs = np.maximum(model.flux, 0), np.maximum(model.flux[other], 0)
    distortion = 1.5 * own * theirs * (distance**2 + distance**5)
    least = np.clip(3 * model.state.misfit, _DISTORTIONS[0], _DISTORTIONS[1] * _share_of_psf(model))
    return np.asarray((distortion <= least * (own + theirs) ** 2) & (distance < 1.5))


def _is_fainter(flux: Array, other: Array) -> Flags:
    """Whether each star is fainter than its `other`, with ties broken by index."""
    return np.asarray(
        (flux < flux[other]) | ((flux == flux[other]) & (np.arange(len(flux)) > other))
    )


def _precision(model: BandModel) -> Array:
    """[solved star]: one over the error of a lone star's flux in one plane."""
    information = model.problem.stars.information[: len(model.flux)]
    return np.asarray(np.sqrt(information * model.state.floor / model.design.band.depth))


def _detect(model: BandModel, tried: Array) -> tuple[Array, Array]:
    """Positions and rough fluxes of the stars that the residual still holds."""
    design, band, live = model.design, model.design.band, model.weights > 0
    fwhm, widths = design.fwhm, design.optics.fwhm_spaxels(band.wavelength)
    # Only the light that the model holds can be misfitted; the rest is what is sought.
    light = band.image - model.residual - band.sky
    misfit = _share_of_psf(model) * min(model.state.misfit, _DISTORTIONS[1]) * light
    variance = np.where(live, model.state.floor * band.variance + misfit**2, np.nan)
    peaks = find_peaks(np.where(live, model.residual, np.nan), variance, widths, _DETECTION)
    xy = design.optics.origins(np.c_[peaks.x, peaks.y], band.wavelength)
    one_plane = ndimage.maximum_filter(np.nan_to_num(variance * band.plane_weights), 3)
    one_plane = ndimage.map_coordinates(one_plane, [peaks.y, peaks.x], order=0, mode="nearest")
    keep = peaks.snr**2 * one_plane > _MATTERS**2
    if len(tried):
        keep &= KDTree(tried).query(xy)[0] > 0.1 * fwhm
    # Two lobes beside a star are one fault, and a bright star that the model lacks makes the
    # background ring. The fainter peaks are tried later if they remain.
    brighter, fainter = KDTree(xy).query_pairs(5 * fwhm, output_type="ndarray").T
    close = np.hypot(*(xy[brighter] - xy[fainter]).T) < 1.5 * fwhm
    outshone = keep[brighter] & (close | (peaks.flux[brighter] > 5 * peaks.flux[fainter]))
    keep[fainter[outshone]] = False
    return xy[keep], peaks.height[keep] / design.psf.central(0).item()


def _admit(star_list: StarList, xy: Array, flux: Array, fwhm: float) -> StarList:
    """Add stars at `xy`, or free the unresolved catalogued star that is already there."""
    unresolved = np.flatnonzero(star_list.role == Role.UNRESOLVED)
    new = np.ones(len(xy), bool)
    if unresolved.size:
        distance, nearest = KDTree(star_list.xy[unresolved]).query(xy)
        new = distance > 0.25 * fwhm
        role, fluxes = star_list.role.copy(), star_list.flux.copy()
        role[unresolved[nearest[~new]]] = Role.FREE
        fluxes[unresolved[nearest[~new]]] += flux[~new]
        star_list = replace(star_list, role=role, flux=fluxes)
    return star_list + StarList.of(xy[new], flux[new])
