"""From a stack of maps to the spectral parameters, by either estimator, and any unknown noise."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.journal import Journal
from skysieve.maps.data import bright
from skysieve.maps.data.covariance import Binned, measure, noise_shapes
from skysieve.maps.data.projection import unexplained
from skysieve.maps.data.stack import Stack, filter_maps, rebuilt, union
from skysieve.maps.data.weighting import make_weighting
from skysieve.maps.fitting.fit import Fit, fit_binned
from skysieve.maps.fitting.goodness import Goodness, goodness_of_fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.misfit import with_regional_scatter
from skysieve.maps.fitting.noise import NoiseModel
from skysieve.maps.fitting.overstated import overstated
from skysieve.maps.fitting.physical import (
    collapsed,
    prior_means,
    with_held,
    with_positive_correlations,
)
from skysieve.maps.identifiability import check_identifiable
from skysieve.maps.inputs.agreement import Fault
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.moments.fit import CrossFit
from skysieve.maps.moments.spectra import Marginalised
from skysieve.maps.settings import MapSettings

type Estimator = Callable[[Stack, SkyModel, MapSettings, Journal], Fit]

HELD_PIXELS = 2**22  # of residual maps at a time
MOST_COVERED = 0.2  # of the region: residuals with more peaks than this are not point sources

_check_once = lru_cache(maxsize=2)(check_identifiable)  # Monte Carlo runs fit one model many times


@dataclass(frozen=True, eq=False)
class Refinement:
    """What the fit of all cross-spectra found.

    calibration  values [channel] and their covariance, for those of "gains", "shifts" and "angles"
                 (in degrees) that the data show.
    spectra      the CMB's EE and BB.
    remaining    where indices vary: the same fit, of the maps with that variation taken out.
    """

    fit: CrossFit
    calibration: dict[str, tuple[Array, Array]]
    spectra: Marginalised | None = None
    remaining: CrossFit | None = None

    @property
    def corrects_noise(self) -> bool:
        return bool({"red", "scale"} & set(self.fit.point))

    @property
    def for_map(self) -> CrossFit | None:
        """The fit that is to give the CMB map's weights, if it has seen a moment, gain or shift."""
        fit = self.remaining or self.fit
        return fit if self.spectra and (fit.seen or {"gains", "shifts"} & set(fit.point)) else None

    @property
    def moments(self) -> tuple[str, ...]:
        """Those that the data call for."""
        return tuple(moment.name for moment in self.fit.terms.moments[: self.fit.seen])


@dataclass(frozen=True, eq=False)
class Estimation:
    """`stack` and `binned` have any unknown noise filled in, from `noise`.

    `fault` says how the channels disagree with each other, if they do.
    """

    fit: Fit
    stack: Stack
    binned: Binned
    goodness: Goodness
    noise: NoiseModel
    refinement: Refinement | None = None
    fault: Fault | None = None

    @property
    def misfits(self) -> bool:
        """Noise that is estimated scale by scale takes up any misfit, which then cannot be seen."""
        return self.goodness.changes_with_scale or self.noise.by_scale


def estimate(
    stack: Stack,
    model: SkyModel,
    settings: MapSettings,
    journal: Journal,
    first: Estimation | None = None,
) -> Estimation:
    """`first` is the `first_estimate` of the same, if it is at hand."""
    found = first or first_estimate(stack, model, settings, journal)
    if factor := overstated(found.goodness) * (not found.noise.size):
        journal.warn(
            f"The stated noise in {stack.layout.stokes} seems too high on every scale. It was "
            f"multiplied by {factor**0.5:.2g}, since it would have biased the spectra low."
        )
        stack = stack.with_layout(replace(stack.layout, noise=factor * stack.layout.noise))
        found = first_estimate(stack, model, settings, journal)
    suspect = found.noise.size or found.goodness.exceeds_noise
    if settings.point_sources and suspect and (spikes := _spikes(found)) is not None:
        journal.note("The fit leaves out point sources that stood out of its first residuals.")
        region = ~spikes if stack.layout.region is None else stack.layout.region & ~spikes
        spikes = union([spikes, stack.layout.point_sources])
        stack = rebuilt(stack, replace(stack.layout, region=region, point_sources=spikes))
        found = first_estimate(stack, model, settings, journal)
    if (apart := _kept_apart(found, stack, settings, journal)) is not found:
        return apart
    if other := ESTIMATORS.get(settings.method):
        with journal.stage("fit"):
            return replace(found, fit=other(found.stack, model, settings, journal))
    if found.misfits and len(model.free):
        with journal.stage("fit"):
            fit = with_regional_scatter(found.fit, found.stack, found.binned, found.goodness)
            if not stack.layout.spin:
                fit = with_positive_correlations(fit, found.binned)
        found = replace(found, fit=fit)
    return found


def _kept_apart(
    found: Estimation, stack: Stack, settings: MapSettings, journal: Journal
) -> Estimation:
    """Fitted again if two components have collapsed onto each other. `stack` is as it was given."""
    model = found.fit.model
    pairs = (
        collapsed(found.fit, found.binned) if found.misfits or found.goodness.exceeds_noise else []
    )
    held = np.isin(model.owners, pairs)
    if not held.any() or (found.fault and found.fault.channels):
        return found
    again = estimate(stack, model.fix(prior_means(model, held)), settings, journal)
    if found.fit.on_bound and collapsed(again.fit, again.binned):
        return found  # the bound is the cause
    for first, second in pairs:
        journal.warn(
            f"In {stack.layout.stokes}, {model.names[first]} and {model.names[second]} collapsed "
            "onto each other to stand in for emission that the model lacks. Add a component."
        )
    fit = with_held(model, held, again.fit, again.binned)
    return replace(
        again, fit=fit if stack.layout.spin else with_positive_correlations(fit, again.binned)
    )


def first_estimate(
    stack: Stack,
    model: SkyModel,
    settings: MapSettings,
    journal: Journal,
    binned: Binned | None = None,
) -> Estimation:
    """One fit by the likelihood, of the stack's own bins by default, with no remedy for what it
    shows."""
    layout = stack.layout
    if settings.method not in ESTIMATORS:
        _check_once(model)
    with journal.stage("covariances"):
        binned = binned or measure(stack, make_weighting(layout))
    with journal.stage("fit"):
        fit, noise = fit_binned(binned, model)
        binned = noise.apply(binned)
        goodness = goodness_of_fit(ProfileLikelihood(binned, fit.mixing))
    if noise.size:
        names = ", ".join(layout.names[channel] for channel in noise.channels)
        journal.note(f"The noise in {layout.stokes} was estimated from the data for: {names}.")
        spectra, shapes = layout.noise.copy(), noise_shapes(layout)[noise.shape]
        spectra[noise.channels] = shapes[noise.channels] * noise.factor(np.arange(layout.lmax + 2))
        stack = stack.with_layout(replace(layout, noise=spectra))
    return Estimation(fit, stack, binned, goodness, noise)


def _spikes(found: Estimation) -> Flags | None:
    """The point sources in the region's residuals, which the diffuse sky no longer hides."""
    layout = found.stack.layout
    if len(layout.names) == len(found.fit.model.names):
        return None
    region = np.ones(layout.grid.size, bool) if layout.region is None else layout.region
    rows, count = unexplained(layout, found.fit.mixing)[None], HELD_PIXELS // layout.grid.size + 1
    batches = (rows[:, :, at : at + count] for at in range(0, len(layout.names), count))
    residuals = (own for batch in batches for own in filter_maps(found.stack, batch))
    covered = bright.cover_point_sources(layout.grid, residuals, layout.fwhm, ~region)
    if covered is None or np.mean(covered[region]) > MOST_COVERED:
        return None
    return region & covered


def _fit_lagged(stack: Stack, model: SkyModel, settings: MapSettings, journal: Journal) -> Fit:
    from skysieve.maps.lagged.method import fit_lagged

    return fit_lagged(stack, model, settings, journal)


ESTIMATORS: Mapping[str, Estimator] = {"lagged": _fit_lagged}
"""By `method`. The likelihood has no entry: it runs first, to give these any unknown noise."""
