"""From a first fit to one that allows for the instrument's faults and the foregrounds' moments.

Polarisation always takes this step, which also gives the CMB's EE and BB. Intensity takes it only
if the first fit fails, and keeps it only if the instrument's faults explain that.
"""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.maps.analysis.estimation import Estimation, Refinement, estimate
from skysieve.maps.data.channels import Observation
from skysieve.maps.data.stack import Stack, rebuilt, regrid, restack
from skysieve.maps.fitting.goodness import SIGNIFICANT
from skysieve.maps.moments.angles import fit_angles
from skysieve.maps.moments.cross import CrossSpectra, cmb_window, measure_cross
from skysieve.maps.moments.fit import BUDGET, CrossFit, first_guess
from skysieve.maps.moments.likelihood import noise_factors
from skysieve.maps.moments.select import is_shown, select_terms, with_free_noise
from skysieve.maps.moments.spectra import marginalise
from skysieve.maps.power.window import Window
from skysieve.maps.settings import MapSettings

ANGLE_ROUNDS = 3
FEWEST_SPARE = 3  # channels, to tell a fault of one of them from a misfit of the sky
WORDS = {"gains": "gains", "shifts": "band centres", "angles": "polarisation angles"}


def tolerances(group: Observation, settings: MapSettings) -> Array:
    """[3, channel]: the priors on the gains, the bands' relative shifts, and the angles (deg)."""
    keys = ("gain_error", "frequency_error", "angle_error")
    return np.array(
        [[c.tolerances.get(k, getattr(settings, k)) for c in group.channels] for k in keys]
    )


def refine(
    group: Observation, found: Estimation, window: Window, settings: MapSettings, journal: Journal
) -> Estimation:
    model, priors = found.fit.model, tolerances(group, settings)
    spare = 1 < len(model.names) < len(model.bands)
    if model.cmb is None or model.blind or not spare or settings.reconstruction == "pseudoinverse":
        return found
    if found.fault:  # no term could describe it, and each would take long to fail
        return found
    with journal.stage("cross-spectra"):
        if found.stack.layout.spin:
            stack, refinement = _polarisation(group, found, window, priors)
        elif shown := _intensity(found, priors):
            stack, refinement = found.stack, shown
        else:
            return found
    fit, layout = refinement.fit, stack.layout
    if names := [words for name, words in WORDS.items() if name in refinement.calibration]:
        journal.note(
            f"The data in {group.stokes} show errors in the {' and '.join(names)}: they are fitted."
        )
    if found.noise.size:  # it is estimated again, since the first fit took other faults for noise
        unknown = np.isin(np.arange(len(layout.names)), found.noise.channels)
        layout = replace(layout, noise=np.where(unknown[:, None], np.nan, layout.noise))
    elif refinement.corrects_noise:
        factors = noise_factors(
            fit.point, np.minimum(np.arange(layout.lmax + 2), fit.cross.ell.max())
        )
        layout = replace(layout, noise=layout.noise * factors[0])
        kind = "has a 1/f part" if "red" in fit.point else "is not at the stated level"
        journal.warn(f"The noise in {group.stokes} {kind}, so it was fitted for each channel.")
    if names or (refinement.corrects_noise and not found.noise.size):
        if {"gains", "shifts"} & set(fit.point):
            model = model.calibrated(fit.point.get("gains", 0.0), fit.point.get("shifts", 0.0))
        # Point sources have been sought, and the window of the spectra is already made.
        again = replace(settings, point_sources=False)
        found = estimate(stack.with_layout(layout), model, again, journal)
    return replace(found, refinement=refinement)


def with_remaining_moments(first: Refinement | None, flattened: Estimation) -> Estimation:
    """For maps from which index maps have taken the variation that they resolve.

    The spectra stay those of the `first` maps. Index maps have fitted some of the noise, and their
    errors times the bright foregrounds leave power that no noise model knows of.
    """
    if first is not None and first.spectra is not None and first.moments:
        cmb = flattened.fit.mixing[:, flattened.fit.model.cmb]
        cross = measure_cross(flattened.stack, None, first.spectra.window, cmb).binned()
        fit = select_terms(first_guess(cross, flattened.fit), np.zeros((2, len(cmb))))
        first = replace(first, remaining=fit)
    return replace(flattened, refinement=first)


def _intensity(found: Estimation, priors: Array) -> Refinement | None:
    spare = len(found.fit.model.bands) - len(found.fit.model.names)
    varies = any(p.patch_nside or p.map is not None for p in found.fit.model.parameters)
    if found.noise.size or spare < FEWEST_SPARE or varies or not found.goodness.exceeds_noise:
        return None
    cross = CrossSpectra.from_binned(found.binned, found.stack.layout)
    try:
        # It seeks one term, where polarisation may need many.
        fit = select_terms(replace(first_guess(cross, found.fit), steps=BUDGET // 2), priors[:2])
    except np.linalg.LinAlgError:  # the sky is so far above the noise that only the profile copes
        return None
    # Together, the faults could stand in for a component that the model lacks. So they must be of
    # one kind, within their priors, and explain all that is left in several spare channels.
    refinement = Refinement(fit, _calibration(fit))
    one_kind = bool(refinement.calibration) != refinement.corrects_noise
    within = all(
        np.all(fit.point[name] ** 2 <= SIGNIFICANT**2 * np.diag(fit.spread[name]))
        for name in refinement.calibration
    )
    return (
        refinement
        if one_kind and within and not fit.terms.moments and not fit.goodness.exceeds_noise
        else None
    )


def _polarisation(
    group: Observation, found: Estimation, window: Window, priors: Array
) -> tuple[Stack, Refinement]:
    stack, cmb = found.stack, found.fit.mixing[:, found.fit.model.cmb]
    window, removed = cmb_window(window, stack.layout), np.zeros(len(cmb))
    prior, shown = np.diag(np.maximum(np.radians(priors[2]), 1e-9) ** 2), {}
    for rounds in range(ANGLE_ROUNDS):
        cross = measure_cross(stack, _half_difference(group, stack), window, cmb)
        fit = first_guess(cross.binned(), found.fit)
        fit = select_terms(with_free_noise(fit) if found.noise.size else fit, priors[:2])
        angles, covariance = fit_angles(fit, removed, prior)
        if rounds == ANGLE_ROUNDS - 1 or not is_shown(angles - removed, covariance, prior):
            break
        stack, removed = rebuilt(stack, replace(stack.layout, angles=angles)), angles
        shown = {"angles": (np.degrees(angles), np.degrees(1) ** 2 * covariance)}
    spectra = marginalise(fit, cross, window, stack.layout)
    return stack, Refinement(fit, _calibration(fit) | shown, spectra)


def _calibration(fit: CrossFit) -> dict[str, tuple[Array, Array]]:
    return {n: (fit.point[n], fit.errors_of(n)) for n in ("gains", "shifts") if n in fit.point}


def _half_difference(group: Observation, stack: Stack) -> Stack | None:
    layout = stack.layout
    halves = [(c.splits[0] - c.splits[1], c.grid) for c in group.channels if c.splits]
    if len(halves) < len(group.channels):
        return None
    values = [
        regrid(own.astype(np.float32) / 2, grid, layout.sky, layout.grid, 2) for own, grid in halves
    ]
    return restack(layout, values)
