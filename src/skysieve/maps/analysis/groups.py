"""From one Stokes group's maps to its fitted parameters, and from those to its filters."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError, InputError
from skysieve.core.journal import Journal
from skysieve.core.threads import use_threads
from skysieve.maps.analysis.calibration import CalibrationErrors, calibration_errors
from skysieve.maps.analysis.estimation import (
    Estimation,
    Refinement,
    estimate,
    first_estimate,
)
from skysieve.maps.analysis.faults import with_fault, without_fault
from skysieve.maps.analysis.large_scales import estimate_alone, may_pool, pooled_estimate
from skysieve.maps.analysis.refine import tolerances
from skysieve.maps.data.channels import Observation
from skysieve.maps.data.covariance import Binned, interpolate, measure, with_rest
from skysieve.maps.data.prepare import prepare, stokes_groups
from skysieve.maps.data.stack import Stack
from skysieve.maps.data.weighting import Weighting, make_weighting
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.filtering.reconstruct import Maps
from skysieve.maps.filtering.sources import binned_sources, correlation_coefficients, source_spectra
from skysieve.maps.filtering.uncertainty import error_maps
from skysieve.maps.filtering.zones import measure_cmb_filter, with_cmb_weights
from skysieve.maps.fitting.absorbed import absorbed_power
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.goodness import Goodness, goodness_of_fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.misfit import misfit_pattern
from skysieve.maps.fitting.physical import cmb_holds_foregrounds
from skysieve.maps.inputs.agreement import Fault
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.moments.weights import cmb_weights
from skysieve.maps.settings import MapSettings
from skysieve.maps.varying.flatten import Variation

POLARISED_SUFFIX = "_polarised"
"""In an IQU run, it marks the parameters of Q and U, as in "dust.beta_polarised"."""

WHOLE_SKY = 0.97
LARGEST_FALSE_DIPOLE = 100.0  # uK rms, about that of all the anisotropy


@dataclass(frozen=True, eq=False)
class Analysis:
    """Intensity or polarisation, fitted. The filters' gain is 1 until the output beams are chosen.

    goodness      follows `binned`, the bins of the fit.
    correlations  [component, component].
    excess        [field, ell, component]: the factor by which misfit raises each map's noise power.
    noise_error   the same shape: the relative error of that power, where the noise was estimated.
    misfits       whether the sky may hold more than the model and the noise.
    fault         how the channels disagree with each other, if they do.
    calibration   what the channels' gains and frequencies leave uncertain.
    response_error  [field, ell]: what the gains leave of the CMB's, under measured weights.
    variation     where indices vary: what was taken out of the maps in `stack`.
    index_maps    by parameter: "value", "error" and "flag", each [pixel] on the sky's grid.
    leaks         [component, stokes, pixel]: the error that those of the indices leave in each map.
    """

    observation: Observation
    stack: Stack
    fit: Fit
    binned: Binned
    goodness: Goodness
    correlations: Array
    filters: Filters
    excess: Array
    noise_error: Array | float
    misfits: bool
    fault: Fault | None
    calibration: CalibrationErrors
    refinement: Refinement | None
    response_error: Array | None = None
    variation: Variation | None = None
    index_maps: dict[str, dict[str, Array]] = field(default_factory=dict)
    leaks: Array | None = None

    @property
    def stokes(self) -> str:
        return self.observation.stokes

    def error_maps(self, maps: Maps, beam: float) -> Array:
        """[component, stokes, pixel]: the errors of its `maps`, whose widest beam is in arcmin."""
        local = misfit_pattern(self.stack, self.filters.mixing) if self.misfits else None
        errors = error_maps(self.filters, self.stack, self.fit, maps, self.excess, local, beam)
        if self.refinement and "gains" in self.refinement.calibration:
            # The data tell only the gains' differences, so the scale of every map is uncertain.
            parts = self.filters.unit_weights()[0, 2] * self.filters.mixing.T
            scale = np.sqrt(np.vecdot(parts, parts @ self.refinement.calibration["gains"][1]))
            np.hypot(errors, maps.unit * scale.astype(np.float32)[:, None, None], out=errors)
        return errors if self.leaks is None else np.hypot(errors, self.leaks, out=errors)


@contextmanager
def explained_failure() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise FitError(
            "The channels' covariance is singular, so nothing could be fitted. Check that no map "
            "repeats or averages others, as a map does its halves, and state the noise."
        ) from error


@explained_failure()
@use_threads(None)
def fit_indices(
    observation: Observation,
    model: SkyModel,
    settings: MapSettings | None = None,
    journal: Journal | None = None,
) -> Fit:
    """The spectral parameters alone, for I or for QU, by `settings.method`. It makes no maps.

    On a large sphere it leaves out the small scales if they would add little, so it may differ from
    a whole separation by a small part of the errors.
    """
    settings, journal = settings or MapSettings(), journal or Journal()
    if observation.stokes == "IQU":
        raise InputError("stokes", "I and QU have their own indices", "Fit one of them at a time")
    [(group, model)] = stokes_groups(observation, model)
    return estimate_alone(prepare(group, settings, journal), model, settings, journal)


def estimate_group(
    group: Observation, model: SkyModel, settings: MapSettings, journal: Journal
) -> tuple[Observation, Estimation]:
    """The channels that are kept, and their fit."""

    def transform(stack: Stack) -> Array:
        pooled = may_pool(stack.layout, model, settings)
        return (stack.large_scales if pooled else stack).coefficients

    with journal.stage("preparing the maps"):
        stack = prepare(group, settings, journal, transform)
    if may_pool(stack.layout, model, settings) and (
        pooled := pooled_estimate(stack, model, settings, journal)
    ):
        return group, pooled
    first = with_fault(group, first_estimate(stack, model, settings, journal), settings)
    group, stack, first = without_fault(group, stack, first, settings, journal)
    found = estimate(stack, first.fit.model, settings, journal, first)
    return group, found if found.binned is first.binned else with_fault(group, found, settings)


def analyse(
    group: Observation, found: Estimation, settings: MapSettings, journal: Journal
) -> Analysis:
    model, refinement = found.fit.model, found.refinement
    fit, stack, fitted, misfits = found.fit, found.stack, found.binned, found.misfits
    with journal.stage("filters"):
        layout, goodness = stack.layout, goodness_of_fit(ProfileLikelihood(fitted, fit.mixing))
        binned, mixing = _for_sources(found)
        covariance = binned_sources(binned, mixing, model.correlated)
        sources = source_spectra(binned, covariance, layout)
        filters = _filters(stack, fit, sources, settings, journal)
        if misfits and layout.region is not None and layout.same_beam:
            filters = replace(filters, confined=not filters.exact and not filters.pseudoinverse)
        excess = np.maximum(goodness.excess[:, None], 1 + absorbed_power(fitted, fit, found.noise))
        excess = interpolate(fitted, excess, layout)
        priors, response = tolerances(group, settings), None
        leaks = not misfits and cmb_holds_foregrounds(fitted, fit)
        asked, free = settings.cmb_filter == "measured", not filters.pseudoinverse
        wanted = asked or (settings.cmb_filter == "auto" and free and (misfits or leaks))
        if refinement and refinement.for_map and settings.cmb_filter == "auto":
            weights = cmb_weights(refinement.for_map, layout)
            filters = with_cmb_weights(filters, stack, fit, fitted, priors[0], *weights)
            excess[..., filters.cmb] = 1 + weights[1] / np.sum(weights[0] ** 2 * layout.noise.T, -1)
        elif wanted and filters.cmb is not None and len(model.bands) > 1:
            always = (
                asked or leaks or goodness.changes_with_scale or bool(goodness.unexplained.any())
            )
            measured = measure_cmb_filter(
                filters, stack, fit, fitted, goodness, priors[0], always=always
            )
            if measured:
                filters, excess[..., filters.cmb] = measured
                parts = filters.unit_weights()[:, :, model.cmb] * filters.response[..., model.cmb]
                response = np.linalg.norm(parts * priors[0], axis=-1)
            if leaks and not asked:
                journal.warn(
                    f"The model leaves foregrounds in the CMB in {group.stokes}, as a wrong "
                    "frequency, gain or law would. So the CMB uses measured covariances."
                )
        shares = filters.unit_weights() ** 2 * layout.noise.T[:, None]
        noise_error = found.noise.error_of(shares)
        if response is not None and found.noise.by_scale:
            surplus = found.noise.above_lowest(shares[:, :, model.cmb])[..., None]
            noise_error = np.hypot(noise_error, surplus * np.eye(len(model.names))[model.cmb])
        calibration = calibration_errors(found, filters, priors)
        correlations = correlation_coefficients(binned, covariance, model.correlated)
    return Analysis(
        group,
        stack,
        fit,
        fitted,
        goodness,
        correlations,
        filters,
        excess,
        noise_error,
        misfits,
        found.fault,
        calibration,
        refinement,
        response,
    )


def _for_sources(found: Estimation) -> tuple[Binned, Array]:
    """The bins from which to take the sources' spectra, and their mixing matrix."""
    stack, binned, mixing = found.stack, found.binned, found.fit.mixing
    if stack.components:
        rows, stack = stack.components
        binned, mixing = measure(stack, make_weighting(stack.layout)), rows @ mixing
    layout = stack.layout
    # Weights favour the quiet sky, whose foregrounds may be much fainter than the rest's. They are
    # kept only where it would take many transforms to be rid of them.
    if layout.uneven and (layout.same_beam or layout.region is None):
        taper = make_weighting(layout).taper
        binned = measure(stack, Weighting(taper, taper))
    if layout.region is not None or found.misfits:
        return binned, mixing  # a step at the band limit would ring round the bright sky
    return with_rest(binned, stack), mixing


def _filters(
    stack: Stack, fit: Fit, sources: Array, settings: MapSettings, journal: Journal
) -> Filters:
    layout = stack.layout
    pseudoinverse = settings.reconstruction == "pseudoinverse"
    exact = settings.wiener == "exact" or (settings.wiener == "auto" and layout.uneven)
    if exact and not layout.white:
        journal.note("The noise is not white, so the Wiener filter uses its mean over the sky.")
    filters = Filters(
        layout=layout,
        components=fit.model.names,
        mixing=fit.mixing,
        gain=np.ones((len(fit.model.names), layout.lmax + 2)),
        sources=sources,
        cmb=fit.model.cmb,
        exact=exact and layout.white and not pseudoinverse,
        pseudoinverse=pseudoinverse,
    )
    return replace(filters, keep_dipole=_dipole_is_sky(filters, stack))


def _dipole_is_sky(filters: Filters, stack: Stack) -> bool:
    """On part of a sphere the CMB itself looks like a dipole, though never a large one."""
    layout, cmb = filters.layout, filters.cmb
    if cmb is None or not layout.holed or layout.grid.has_border:
        return False
    seen = layout.channels_present() >= len(filters.components)
    if seen.mean() > WHOLE_SKY or stack.low_orders is None or stack.removed is None:
        return False
    dipole = stack.low_orders.map(filters.model_weights[0, cmb] @ stack.removed[:, 0])
    return bool(dipole[seen].std() < LARGEST_FALSE_DIPOLE)


def suffix(group: Analysis, groups: Sequence[Analysis]) -> str:
    """What follows the names of this group's parameters."""
    return POLARISED_SUFFIX if group is not groups[0] else ""
