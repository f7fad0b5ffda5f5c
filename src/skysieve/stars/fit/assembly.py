"""The order in which the scene is fitted: from one band to all, and from a window to the field."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.threads import meanwhile
from skysieve.stars.fit.band_model import fit_band
from skysieve.stars.fit.bands import a_few, reference
from skysieve.stars.fit.choice import (
    admit_spatial_terms,
    choose_psf,
    reconsider_profile,
    repeats_one_band,
)
from skysieve.stars.fit.descent import Descent, descend, descend_from_afar
from skysieve.stars.fit.magnitudes import first_fluxes
from skysieve.stars.fit.pairs import split_brightest
from skysieve.stars.fit.revision import is_closer, is_worth_repeating, revise_stars
from skysieve.stars.fit.selection import select
from skysieve.stars.fit.state import FitState, Step
from skysieve.stars.fit.window import best_window, into_window, out_of_window
from skysieve.stars.model.band import Band
from skysieve.stars.psf.tables import Grid

_MOST_ROUNDS, _MOST_CHOICES = 4, 2
_FEW_ADDED = 0.05
"""Adding so small a share of stars cannot change the PSF."""
_NARROW = 1.08
"""Over such a range of wavelengths, one band's PSF is a start for all."""
STEPS = 8
"""How often `fit_optics_and_stars` advances."""


def fit_optics_and_stars(
    bands: Sequence[Band], state: FitState, advance: Callable[[int], None]
) -> tuple[Descent, Array]:
    """From a first guess of the optics, and stars that have rough fluxes.

    Also returns the error [band] of the flux scale that other profiles allow.
    """
    if window := best_window(bands, state):
        inside = into_window(state, window, bands[reference(bands)].wavelength)
        learnt = _learn([band.cut(window) for band in bands], inside, advance)
        state = _fit_whole_field(bands, out_of_window(learnt, window, state))
    else:
        state = _learn(bands, state, advance)
    advance(1)
    used, first = _first_descent(bands, state)
    advance(1)
    with meanwhile(lambda: reconsider_profile(used, first)) as reconsidered:
        descent = first if repeats_one_band(first) else reconsidered()[0]
        advance(1)
        descent = _revise_on_stack(bands, used, descent)
    advance(1)
    # Where only a few bands were used, they repeat one, and so all have the same error.
    return descent, np.resize(reconsidered()[1], len(bands))


def _first_descent(bands: Sequence[Band], state: FitState) -> tuple[Sequence[Band], Descent]:
    """Also returns the bands to search in. A few serve if their misfit only repeats."""
    middle = reference(bands)
    indices = sorted({0, middle // 2, middle, len(bands) - 1})
    few = [bands[index] for index in indices]
    if _is_searching(state) and 2 * len(few) <= len(bands) and few[reference(few)] is bands[middle]:
        states = tuple(state.bands[index] for index in indices)
        if repeats_one_band(first := _descend_between(few, replace(state, bands=states))):
            return few, first
    return bands, _descend_between(bands, state)


def _is_searching(state: FitState) -> bool:
    """Among many stars that were found, more will be."""
    stars = state.stars
    return not stars.few and float(stars.found[stars.solved].mean()) > _FEW_ADDED


def _descend_between(bands: Sequence[Band], state: FitState) -> Descent:
    """One step is enough if the next search will undo the work of a second."""
    return descend(bands, state, most_steps=1 if _is_searching(state) else None)


def _learn(bands: Sequence[Band], state: FitState, advance: Callable[[int], None]) -> FitState:
    steps: tuple[Step, ...] = _fit_roughly, _split_a_pair, _choose_psf_and_stars, _follow_wavelength
    for step in steps:
        state = step(bands, state)
        advance(1)
    return state


def _fit_roughly(bands: Sequence[Band], state: FitState) -> FitState:
    """The first profile on the reference band, and tables that suit its width."""
    band = bands[reference(bands)]
    state = descend([band], select(band, state), most_steps=3, coarse=True).state
    optics = state.optics
    grid = Grid.suiting(optics.fwhm(band.wavelength), optics.shape, optics.grid.spaxel)
    return replace(state, optics=replace(optics, grid=grid))


def _split_a_pair(bands: Sequence[Band], state: FitState) -> FitState:
    band = bands[reference(bands)]
    return split_brightest(band, _measured(band, state)) if state.stars.few else state


def _choose_psf_and_stars(bands: Sequence[Band], state: FitState) -> FitState:
    """Alternate between the PSF and the stars, since each hides the other's faults."""
    band = bands[reference(bands)]
    for again in range(_MOST_CHOICES):
        before = state = _measured(band, state)
        complete = bool(again or not (state.stars.few or state.stars.found.all()))
        state = _measured(band, choose_psf(band, state, complete, last=bool(again)))
        idle = not state.stars.few and not is_closer(before, state)
        if again and (idle or np.array_equal(state.optics.free, before.optics.free)):
            break
        for rounds in range(_MOST_ROUNDS):
            if rounds:
                state = descend([band], select(band, state)).state.on_reference()
            count = len(state.stars)
            state, changed = revise_stars(band, state, refit=True)
            if not changed or (rounds and len(state.stars) < (1 + _FEW_ADDED) * count):
                break
        # The form was chosen with the right stars only if the first revision changed nothing.
        if complete and not rounds:
            break
    return select(band, state)


def _measured(band: Band, state: FitState) -> FitState:
    model = fit_band(band, state)
    return select(band, replace(state, stars=model.measured(), bands=(model.state,)).on_reference())


def _follow_wavelength(bands: Sequence[Band], state: FitState) -> FitState:
    """From one band to a few, which give a start for all."""
    if bands[-1].wavelength < _NARROW * bands[0].wavelength:
        return replace(state, bands=state.bands * len(bands))
    few, rough = [bands[index] for index in a_few(bands)], replace(state.bands[0], misfit=0.03)
    state = descend_from_afar(few, replace(state, bands=(rough,) * len(few)), coarse_steps=1).state
    return _on_all(bands, few, state)


def _on_all(bands: Sequence[Band], few: Sequence[Band], state: FitState) -> FitState:
    """With a start for each of `bands`, from what was measured of a `few`."""
    known, wanted = ([each.wavelength for each in some] for some in (few, bands))
    scales = np.interp(wanted, known, [each.scale for each in state.bands])
    nearest = np.abs(np.subtract.outer(wanted, known)).argmin(axis=1)
    states = (replace(state.bands[n], scale=s) for n, s in zip(nearest, scales, strict=True))
    return replace(state, bands=tuple(states))


def _fit_whole_field(bands: Sequence[Band], state: FitState) -> FitState:
    """Take the optics that a window gave to all the stars, and let them vary if they must."""
    band = bands[middle := reference(bands)]
    single = replace(state, stars=first_fluxes(band, state.optics, state.stars))
    single = select(band, revise_stars(band, select(band, single.on_reference(middle)))[0])
    while optics := admit_spatial_terms(band, single):
        single = descend([band], replace(single, optics=optics)).state.on_reference()
        # One band would let the change with wavelength, which the window gave, relax to its prior.
        step = np.zeros_like(optics.coefficients[:, optics.free])
        step[0] = (single.optics.at(band.wavelength) - optics.at(band.wavelength))[optics.free]
        single = replace(single, optics=optics.moved(step))
    own = single.bands[0]
    alike = (replace(each, level=own.level, fwhm=own.fwhm, modes=own.modes) for each in state.bands)
    return replace(single, bands=tuple(alike))


def _revise_on_stack(bands: Sequence[Band], used: Sequence[Band], descent: Descent) -> Descent:
    """Search the stack of the `used` bands, which `descent` is of, and end with a fit of all."""
    middle = reference(used)
    for _ in range(_MOST_ROUNDS):
        state, stars = descent.state, descent.state.stars
        stack, single = _stack(used, descent, middle), state.on_reference(middle)
        revised, changed = revise_stars(stack, single, final=True)
        if not changed:
            if np.array_equal(revised.stars.row, stars.row):
                stars = replace(stars, blend_error=revised.stars.blend_error)
            descent = replace(descent, state=replace(state, stars=stars))
            break
        state = select(used[middle], replace(state, stars=revised.stars))
        if not stars.few and not is_worth_repeating(single, replace(revised, stars=state.stars)):
            return descend(bands, _on_all(bands, used, state))
        descent = _descend_between(used, state)
    if used is bands and (descent.converged or not _is_searching(descent.state)):
        return descent
    return descend(bands, _on_all(bands, used, descent.state))


def _stack(bands: Sequence[Band], descent: Descent, middle: int) -> Band:
    """The reference band's model plus the residuals of all bands.

    It is as deep as the whole cube, yet one PSF and one set of positions describe it.
    """
    band = bands[middle]
    scales = np.array([fit.state.scale for fit in descent.fits])
    scales /= scales[middle]
    total, weight = np.zeros((2, *band.image.shape))
    for each, fit, scale in zip(bands, descent.fits, scales, strict=True):
        total += scale * fit.residual / each.variance
        weight += scale**2 / each.variance
    weight[~band.live] = np.nan
    model = band.image - descent.fits[middle].residual
    return replace(
        band,
        image=np.where(band.live, model + total / weight, 0),
        variance=np.where(band.live, 1 / weight, np.inf),
        depth=band.depth * float(np.nanmedian(weight * band.variance)),
    )
