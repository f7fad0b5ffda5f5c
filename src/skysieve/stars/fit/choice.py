"""Choosing the PSF model. One test admits any profile or group of terms: marginal likelihood."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import meanwhile
from skysieve.stars.fit.band_model import fit_band
from skysieve.stars.fit.bands import reference
from skysieve.stars.fit.descent import Descent, descend
from skysieve.stars.fit.linearise import BandFit, linearise
from skysieve.stars.fit.posterior import Posterior
from skysieve.stars.fit.revision import lacks_many
from skysieve.stars.fit.seams import split_at_seam
from skysieve.stars.fit.state import FitState
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.models import PROFILES
from skysieve.stars.psf.optics import Optics
from skysieve.stars.psf.profile import Profile
from skysieve.stars.solver.problem import EVIDENCE

_PRIOR_SCALES = (1.0, 0.3, 0.1, 0.03)
"""How large a group's terms are is not known beforehand, so the likeliest of these is taken."""
_CLEAR_MISFIT = 0.02
"""It lowers the weights of a few stars so far that the test could pass no correction."""
_EXPLAINED = 0.6
"""A model that leaves less of the misfit has found its main cause."""
_LOOSE_WINGS = 0.003
"""An error of the flux scale. With less, one band is enough to show any halo that matters."""
_FEWEST_PLACES = 4
"""With fewer stars, variation over the field would only give each a PSF of its own."""
_LEAST_SEAM = 0.08
"""A smaller step in ln(FWHM) is left to the variation over the field."""
_SAME_LEEWAY = 0.3
"""In its logarithm."""
_SUSPECT_FREEDOM = 8
"""Effective parameters of a background that may hide a halo."""


def choose_psf(band: Band, state: FitState, complete: bool, *, last: bool) -> FitState:
    """Fit the profile; then try pointings, variation over the field, other profiles and the
    empirical correction. Until the star list is `complete`, only pointings and profiles are tried:
    the rest could take in the missing stars. While those make the background lumpy, a halo cannot
    be told from them, and is left to the `last` choice."""
    optics = state.optics.without(np.r_[par.FIELD, par.EMPIRICAL])
    best = descend([band], replace(state, optics=optics))
    while varying := admit_spatial_terms(band, best.state, complete):
        trial = descend([band], replace(best.state, optics=varying))
        # Unless it explains a few stars' misfit, variation only follows each one's own faults.
        by_widths = varying.fits(par.FIELD) or varying.seams > best.state.optics.seams
        explained = trial.fits[0].state.misfit < _EXPLAINED * best.fits[0].state.misfit
        if by_widths and _misfits_few(trial.fits[0], state) and not explained:
            break
        best = trial
    (simpler, richer), wide, own = _other_profiles(band, state), None, best.state.optics
    doubtful = not (last or state.stars.few) and _leeway(best) < 1 and lacks_many(band, best.state)
    # A background that bends may be hiding a halo from the test.
    if best.fits[0].freedom < _SUSPECT_FREEDOM:
        wide = widened(band, best.state, par.EMPIRICAL)
        doubtful = not _admitting(wide, own, par.ROUND)
    if doubtful:
        richer = [each for each in richer if each.preference > own.profile.preference]
    with meanwhile(lambda: _corrected(band, best.state, wide) if complete else best.state) as kept:
        before, after = ([_refitted([band], best, p) for p in each] for each in (simpler, richer))
    rivals = [*before, best, *after]
    if (likeliest := rivals[np.argmin(_costs(rivals))]) is best:
        return replace(kept(), rejected=tuple(each.state.optics for each in after))
    return _corrected(band, likeliest.state) if complete else likeliest.state


def _misfits_few(fit: BandFit, state: FitState) -> bool:
    return state.stars.few and fit.state.misfit > _CLEAR_MISFIT


def _corrected(band: Band, state: FitState, wide: Posterior | None = None) -> FitState:
    """With the empirical terms that the band calls for. `wide` is the fit `widened` by them."""
    optics, choice = state.optics, state.choices.psf
    if choice not in ("auto", "empirical"):
        return state
    wide = wide or widened(band, state, par.EMPIRICAL)
    if choice == "empirical" or _misfits_few(wide.fits[0], state):
        optics = optics.freeing(par.EMPIRICAL)
    else:
        for group in (par.ROUND, par.ANGULAR):
            optics = _admitting(wide, optics, group) or optics
    if optics is state.optics:
        return state
    if not state.stars.few:  # the test has all but made the first step; among few, it needs a check
        optics = optics.moved(wide.restricted(optics).step(reach=1)[0])
    return descend([band], replace(state, optics=optics)).state


def admit_spatial_terms(band: Band, state: FitState, complete: bool = True) -> Optics | None:
    """The optics with those terms of position free that the band calls for, if there are any."""
    optics = state.optics
    if optics.regions is not None and optics.pointings is None:
        group = par.REGIONS[1 : optics.regions.max() + 1].ravel()
        if by_depth := _admitting(widened(band, state, group), optics, group):
            return by_depth
    enough = np.count_nonzero(state.stars.role == Role.FREE) >= _FEWEST_PLACES
    if not complete or not enough or optics.fits(par.FIELD):
        return None
    wide = widened(band, state, par.FIELD)
    if not (smooth := _admitting(wide, optics, par.FIELD)):
        return None
    return _with_seam(band, state, _gain(wide, optics, smooth)) or smooth


def _with_seam(band: Band, state: FitState, to_beat: float) -> Optics | None:
    """The optics with one more pointing, if that gains clearly more."""
    if (regions := split_at_seam(fit_band(band, state))) is None:
        return None
    optics, group = state.optics, par.REGIONS[regions.max()]
    state = replace(state, optics=replace(optics, regions=regions, seams=optics.seams + 1))
    wide = widened(band, state, group)
    split = _admitting(wide, state.optics, group)
    if not split or _gain(wide, state.optics, split) < to_beat + EVIDENCE:
        return None
    moved = split.moved(wide.restricted(split).step()[0]).at(band.wavelength)
    return split if abs(moved[group[0]]) > _LEAST_SEAM else None


def repeats_one_band(descent: Descent) -> bool:
    """Whether the misfit is such that all the bands say no more of the profile than one."""
    return len(descent.fits) <= descent.posterior.redundancy and not descent.state.stars.few


def reconsider_profile(bands: Sequence[Band], best: Descent) -> tuple[Descent, Array]:
    """Where few stars leave the wings loose, all the bands may show a halo that one did not,
    unless their residuals only repeat each other.

    Also returns the error [band] of the flux scale that is due to the other profiles' odds.
    """
    middle = reference(bands)
    richer = _other_profiles(bands[middle], best.state)[1]
    if not richer or np.median(best.posterior.wing_errors()) < _LOOSE_WINGS:
        return best, np.zeros(len(bands))
    repeated = repeats_one_band(best)
    used = [bands[middle]] if repeated else bands
    own = descend(used, best.state.on_reference(middle), most_steps=1) if repeated else best
    earlier = {optics.profile: optics for optics in best.state.rejected if repeated}
    rivals = [own, *(_refitted(used, own, each, earlier.get(each)) for each in richer)]
    costs = _costs(rivals)
    if not repeated:
        best = own = rivals[np.argmin(costs)]
    # Favouring the simple model is no reason for smaller errors.
    costs[0] += rivals[0].state.optics.profile.preference
    chances = np.exp((costs.min() - costs) / 2)
    flux, variance = np.array([fit.flux for fit in own.fits]), np.zeros(len(bands))
    for rival, chance in zip(rivals, chances / chances.sum(), strict=True):
        if rival is not own:
            other = np.array([fit.flux for fit in rival.fits])
            ratio = np.sum(flux * other, axis=1) / np.sum(flux**2, axis=1)
            shift = np.log(np.maximum(ratio, 0.1))
            variance += chance * (shift**2 + rival.posterior.scale_errors() ** 2)
    return best, np.sqrt(variance)


def widened(
    band: Band, state: FitState, group: Array, scale: float = 1.0, index: int = 0
) -> Posterior:
    """The fit linearised in more parameters than are free."""
    wider = replace(state, optics=state.optics.freeing(group, scale))
    return Posterior.of(wider.optics, [linearise(fit_band(band, wider, index))])


def _admitting(wide: Posterior, optics: Optics, group: Array) -> Optics | None:
    """`optics` with `group` free, if that is clearly likelier than without."""
    trials = [optics.freeing(group, scale) for scale in _PRIOR_SCALES]
    gains = [_gain(wide, optics, each) for each in trials]
    return trials[np.argmax(gains)] if max(gains) > EVIDENCE else None


def _gain(wide: Posterior, simpler: Optics, richer: Optics) -> float:
    """In twice the log marginal likelihood."""
    weights = [fit.weights for fit in wide.fits]
    before, after = (wide.restricted(each).evidence_cost(weights) for each in (simpler, richer))
    return before - after


def _other_profiles(band: Band, state: FitState) -> tuple[list[Profile], list[Profile]]:
    """The simpler ones and the richer ones that can apply, unless the user has chosen."""
    optics, profiles = state.optics, list(PROFILES.values())
    names, fwhm = [each.name for each in profiles], optics.pixel * optics.fwhm(band.wavelength)
    if state.choices.psf not in ("auto", "empirical") or optics.profile.name not in names:
        return [], []
    place = names.index(optics.profile.name)
    return profiles[max(place - 1, 0) : place], [
        p for p in profiles[place + 1 :] if fwhm < p.widest
    ]


def _refitted(
    bands: Sequence[Band], rival: Descent, profile: Profile, earlier: Optics | None = None
) -> Descent:
    """With another profile, and the same further terms. It is first learnt on one band, unless an
    `earlier` fit has done that."""
    state, band = rival.state, bands[middle := reference(bands)]
    optics = state.optics
    start = optics.with_profile(profile, optics.fwhm(band.wavelength), band.wavelength)
    start = _with_terms(start, optics, np.r_[par.FIELD, par.REGIONS.ravel()])
    single = replace(state.on_reference(middle), optics=start)
    if earlier:
        start = _with_terms(start.with_profile_of(earlier), optics, par.EMPIRICAL)
        fitted = descend([band], replace(single, optics=start))
    else:
        fitted = _learnt(band, single, _leeway(rival))
    if optics.fits(par.EMPIRICAL) and not earlier:
        corrected = _with_terms(fitted.state.optics, optics, par.EMPIRICAL)
        fitted = descend([band], replace(fitted.state, optics=corrected))
    if len(bands) == 1:
        return fitted
    growth = fitted.state.bands[0].scale / state.bands[middle].scale
    measured = tuple(replace(each, scale=growth * each.scale) for each in state.bands)
    return descend(bands, replace(fitted.state, bands=measured))


def _leeway(descent: Descent) -> float:
    """The factor on the priors of the wings that keeps them from following a lumpy background."""
    return lumpiness**-0.5 if (lumpiness := descent.posterior.lumpiness) > 2 else 1.0


def _learnt(band: Band, state: FitState, leeway: float) -> Descent:
    """From the profile's prior. `leeway` is a guess, such as that of another profile's fit."""

    def held(state: FitState, factor: float) -> Descent:
        wings = state.optics.free[state.optics.free > par.WIDTH]
        return descend([band], replace(state, optics=state.optics.freeing(wings, factor)))

    fitted = held(descend([band], state, 5, coarse=True).state, leeway)
    change = _leeway(fitted) / leeway
    return held(fitted.state, change) if abs(np.log(change)) > _SAME_LEEWAY else fitted


def _with_terms(optics: Optics, rival: Optics, group: Array) -> Optics:
    """With those of `group` that `rival` fits, under its priors, so that the two compare."""
    terms = np.intersect1d(rival.free, group)
    return optics.freeing(terms, rival.spread[0, terms] / optics.spread[0, terms])


def _cost_with_variances(fits: Sequence[BandFit]) -> float:
    return sum(fit.cost(fit.weights) - np.log(fit.weights[fit.weights > 0]).sum() for fit in fits)


def _costs(rivals: Sequence[Descent]) -> Array:
    """Under the variances of the closest fit."""
    closest = min(rivals, key=lambda each: _cost_with_variances(each.fits))
    weights = [fit.weights for fit in closest.fits]
    redundancy = closest.posterior.redundancy * closest.posterior.lumpiness
    posteriors = [replace(each.posterior, redundancy=redundancy) for each in rivals]
    return np.array([p.evidence_cost(weights) - p.optics.profile.preference for p in posteriors])
