"""What a fit says of itself: its parameters, its goodness, and whether to trust it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.maps.analysis.estimation import Refinement
from skysieve.maps.analysis.groups import Analysis, suffix
from skysieve.maps.filtering.reconstruct import Maps
from skysieve.maps.filtering.zero_level import level_error
from skysieve.maps.fitting.physical import collapsed
from skysieve.maps.outputs.result import Estimate
from skysieve.maps.power.spectra import Power
from skysieve.maps.power.tensor import BModes, fit_b_modes

if TYPE_CHECKING:
    from astropy.table import Table

UNSOLVED = "The Wiener solution did not converge. Set wiener to harmonic, or mask the noisiest sky."

LOW_CHI2 = 0.7
MOST_UNEXPLAINED = 0.25  # of a channel's power


def estimates(group: Analysis, ending: str) -> dict[str, Estimate]:
    fit, found = group.fit, {}
    fitted = dict(
        zip(
            fit.model.free,
            zip(fit.theta, fit.errors, group.calibration.parameters, strict=True),
            strict=True,
        )
    )
    for parameter in fit.model.parameters:
        value, error, calibration = fitted.get(parameter, (parameter.start, 0.0, 0.0))
        status = "fitted" if parameter in fitted else "fixed"
        status = "prior" if parameter.name in fit.on_prior else status
        status = "bound" if parameter.name in fit.on_bound else status
        found[parameter.name + ending] = Estimate(
            float(value), float(error), parameter.unit, status, float(calibration)
        )
    return found


def all_estimates(groups: Sequence[Analysis]) -> tuple[dict[str, Estimate], tuple[str, ...], Array]:
    """Every parameter, the names of the fitted ones, and their covariance."""
    found = {k: v for group in groups for k, v in estimates(group, suffix(group, groups)).items()}
    fitted = tuple(p.name + suffix(group, groups) for group in groups for p in group.fit.model.free)
    covariance, first = np.zeros((len(fitted), len(fitted))), 0
    for group in groups:
        span = slice(first, first := first + len(group.fit.theta))
        covariance[span, span] = group.fit.covariance
    return found, fitted, covariance


def judge_all(
    groups: Sequence[Analysis], maps: Sequence[Maps], journal: Journal
) -> dict[str, dict[str, Any]]:
    """Record every caveat, and give each Stokes group's figures of quality."""
    found = {}
    for group, own in zip(groups, maps, strict=True):
        judge(group, suffix(group, groups), journal)
        if not own.converged:
            journal.distrust(UNSOLVED)
        common = group.calibration.of_maps(own.unit, group.filters.layout.region)
        found[group.stokes] = quality(group) | {
            "wiener_steps": own.steps,
            "calibration_error": dict(zip(group.filters.components, common.tolist(), strict=True)),
        }
        if own.level_variance is not None:
            error = level_error(own.level_variance, group.filters.layout.region)
            found[group.stokes]["cmb_level_error"] = error
            journal.note(
                f"On part of the sky, the CMB's own mean and any dipole go with the channels' "
                f"offsets. Its error map in {group.stokes} includes them: {error:.2g} uK rms."
            )
    return found


def judge(group: Analysis, ending: str, journal: Journal) -> None:
    fit, goodness, stokes = group.fit, group.goodness, group.observation.stokes
    stated = all(channel.variance is not None for channel in group.observation.channels)
    if not goodness.freedom.any():
        spare = f"In {stokes}, no channel is left over"
        journal.warn(f"{spare} to test the model.")
        if _noise_origin(group) == "estimated":
            journal.distrust(f"{spare} to measure the noise. State it, or give splits.")
    if fault := group.fault:
        journal.distrust(f"The channels disagree in {stokes}: {fault.cause}. {fault.remedy}.")
    if not fit.converged:
        journal.distrust(f"The fit in {stokes} did not converge. Fix a parameter, or give priors.")
    for name, estimate in estimates(group, ending).items():
        if estimate.status == "bound":
            journal.distrust(
                f"{name} ended on its bound, {estimate.value:g}. Check the channels' units and "
                "frequencies and the list of components, or widen the bound."
            )
        elif estimate.status == "prior":
            journal.warn(f"The data say too little of {name}: it rests on a prior.")
    for pair in collapsed(fit, group.binned) if group.misfits else ():
        journal.distrust(
            "In {}, the maps of {} and {} cancel each other: the channels cannot keep them apart. "
            "Remove one, or check their parameters.".format(stokes, *np.take(fit.model.names, pair))
        )
    if group.misfits and goodness.unexplained.max() > MOST_UNEXPLAINED:
        names = np.array(group.observation.names)[goodness.unexplained > MOST_UNEXPLAINED]
        journal.distrust(
            f"The components leave much of {', '.join(names)} unexplained in {stokes}. Check every "
            "channel's unit, frequency and beam, and the list of components."
        )
    if group.refinement and group.refinement.moments:
        _judge_moments(group.refinement, stokes, journal)
    elif not goodness.fits:
        weights = (
            "" if group.filters.measured is None else ", and the CMB uses measured covariances"
        )
        journal.warn(
            f"The model does not fit {stokes} to within the noise: the reduced chi-square is "
            f"{goodness.overall:.3g}, and up to {np.nanmax(goodness.chi2):.3g} on some scales. "
            f"Errors have grown to match{weights}."
        )
    elif goodness.unexplained.any() and not stated:
        journal.warn(
            f"In {stokes}, channels share what was taken for noise, so the sky holds more than the "
            "model does. Errors allow for that only in part."
        )
    elif group.misfits:
        journal.warn(
            f"The noise in {stokes} was estimated scale by scale, so it takes up any misfit of the "
            "model, and the chi-square is no test. Errors include what was taken up."
        )
    elif stated and goodness.overall < min(
        LOW_CHI2, 1 - 5 * np.sqrt(2 / (goodness.freedom.sum() + 1))
    ):
        journal.warn(
            f"The stated noise in {stokes} seems too high (reduced chi-square "
            f"{goodness.overall:.2g}), which biases the spectra low. "
            "Leave it out to have it estimated."
        )


def _judge_moments(refinement: Refinement, stokes: str, journal: Journal) -> None:
    journal.note(
        f"No single spectrum fits the foregrounds in {stokes}. The CMB's map and spectra allow for "
        f"their moments in: {', '.join(refinement.moments)}."
    )
    if not (goodness := refinement.fit.goodness).fits:
        journal.warn(
            f"Even so, the reduced chi-square in {stokes} is up to {np.nanmax(goodness.chi2):.3g} "
            "on some scales. The errors of the CMB's spectra include that excess."
        )


def b_modes(group: Analysis, power: Power, journal: Journal) -> BModes | None:
    """r and the lensing amplitude, if this group has the CMB's polarisation."""
    cmb = group.filters.cmb
    found = None if cmb is None else fit_b_modes(power, group.filters.components[cmb])
    if found is None:
        return None
    if not found.fit:
        journal.warn(
            f"Gravitational waves and lensing do not describe BB (chi-square {found.chi2:.3g} in "
            f"{found.bands} bands), so the errors of r and the lensing amplitude were widened."
        )
    if group.refinement is None and not group.fault and found.r.interval[0] > 0:
        journal.distrust(
            "BB shows r above 0, but the foregrounds' moments could not be fitted, and may mimic "
            "it. That needs a spare channel, no free column, and the optimal reconstruction."
        )
    return found


def calibration(group: Analysis) -> dict[str, dict[str, Any]]:
    """The channels' gains, band shifts and angles, for those that the data show."""
    shown = group.refinement.calibration if group.refinement else {}
    return {
        name.removesuffix("s"): {
            "channels": group.observation.names,
            "value": values,
            "error": np.sqrt(np.diag(covariance)),
        }
        for name, (values, covariance) in shown.items()
    }


def _noise_origin(group: Analysis) -> str:
    channels = group.observation.channels
    if any(c.variance is None and c.splits is None for c in channels):
        return "estimated"
    if any(c.variance is None for c in channels):
        return "splits"
    return "corrected" if group.refinement and group.refinement.corrects_noise else "stated"


def quality(group: Analysis) -> dict[str, Any]:
    layout = group.filters.layout
    tested = group.goodness.freedom.any() and not group.misfits
    return {
        "converged": group.fit.converged,
        "iterations": group.fit.iterations,
        "reduced_chi2": group.goodness.overall,
        "degrees_of_freedom": round(group.goodness.freedom.sum()),
        "model_fits": group.goodness.fits if tested or not group.goodness.fits else None,
        "channels": group.observation.names,
        "noise": _noise_origin(group),
        "moments": group.refinement.moments if group.refinement else (),
        "unexplained_share": max(group.goodness.unexplained.max(), 0),
        "fitted_fraction": 1.0 if layout.region is None else layout.region.sum() / layout.sky.size,
        "cmb_filter": "model" if group.filters.measured is None else "measured",
        "wiener": "exact" if group.filters.exact else "harmonic",
        **group.fit.details,
    }


def goodness_table(groups: Sequence[Analysis]) -> Table:
    """One row for each field and bin; a column for each channel, NaN where it plays no part."""
    from astropy.table import Table

    names, rows = list(dict.fromkeys(n for group in groups for n in group.observation.names)), []
    for group in groups:
        binned, goodness = group.binned, group.goodness
        channels = np.full((len(binned.count), len(names)), np.nan)
        channels[:, [names.index(name) for name in group.observation.names]] = goodness.channels
        fields = np.array(["T"] if group.observation.stokes == "I" else ["E", "B"])[binned.field]
        first, _, last = binned.ell.T.astype(int)
        rows.append([fields, first, last, binned.count, goodness.chi2, goodness.error, *channels.T])
    labels = ["field", "ell_min", "ell_max", "modes", "chi2", "chi2_error"]
    labels += [f"chi2_of_{name}" for name in names]
    return Table(dict(zip(labels, map(np.concatenate, zip(*rows, strict=True)), strict=True)))
