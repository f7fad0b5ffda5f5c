"""Fits that spare most transforms, where a sphere's small scales hold little but noise."""

from dataclasses import replace

import numpy as np

from skysieve.core.journal import Journal
from skysieve.maps.analysis.estimation import ESTIMATORS, Estimation, estimate, first_estimate
from skysieve.maps.data.covariance import measure, with_rest
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import LARGE_SCALES, Stack
from skysieve.maps.data.weighting import make_weighting
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.fitting.likelihood import ProfileLikelihood
from skysieve.maps.fitting.physical import cmb_holds_foregrounds
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.settings import MapSettings

FIRST_LMAX = 192
LAST_OCTAVE = 0.1  # of the information; steep foregrounds have as much again on all smaller scales
QUIET = 3.0  # sigma
FEWEST_POOLED = 1024  # lmax; on a smaller sphere one poor bin could hide among the pooled modes


def estimate_alone(stack: Stack, model: SkyModel, settings: MapSettings, journal: Journal) -> Fit:
    """The parameters, with no more work than they need."""
    layout, known = stack.layout, not np.isnan(stack.layout.noise).any()
    if known and (other := ESTIMATORS.get(settings.method)):
        return other(stack, model, settings, journal)
    if known and not layout.grid.has_border and layout.lmax > 2 * FIRST_LMAX:
        large = Stack(layout.up_to(FIRST_LMAX), stack.values)
        found = first_estimate(large, model, settings, journal)
        if _suffices(found, FIRST_LMAX):
            return found.fit
    return estimate(stack, model, settings, journal).fit


def may_pool(layout: Layout, model: SkyModel, settings: MapSettings) -> bool:
    """Whether `pooled_estimate` is worth trying: the pixels must be as good as the multipoles."""
    whole = not layout.grid.has_border and layout.region is None and not layout.uneven
    alike = layout.same_beam and layout.white and not layout.spin
    plain = settings.method not in ESTIMATORS and settings.cmb_filter != "measured"
    large = FEWEST_POOLED <= layout.lmax <= layout.grid.lmax
    few = not model.blind and len(model.bands) >= 2 * len(model.names)
    return whole and alike and plain and large and few


def pooled_estimate(
    stack: Stack, model: SkyModel, settings: MapSettings, journal: Journal
) -> Estimation | None:
    """A fit in which the small scales are one bin, which the pixels give with no transform.

    None unless the model leaves only noise there. The few combinations of the channels that hold
    the components are then all that needs transforming, and the fit's stack has them.
    """
    large = stack.large_scales
    with journal.stage("covariances"):
        binned = measure(large, make_weighting(large.layout))
        binned = with_rest(binned, large, stack.pixel_product)
    found = first_estimate(large, model, settings, journal, binned)
    if (
        not _suffices(found, stack.layout.lmax // LARGE_SCALES)
        or not abs(found.goodness.chi2[-1] - 1) < QUIET * found.goodness.error[-1]
        or cmb_holds_foregrounds(found.binned, found.fit)
    ):
        return None
    profile = ProfileLikelihood(found.binned, found.fit.mixing)
    rows = profile.directions[-1].T * profile.whitening[-1]
    return replace(found, stack=stack.with_components(rows))


def _suffices(found: Estimation, lmax: int) -> bool:
    """Whether it fits, and the upper half of ell up to `lmax` says little of any parameter."""
    fit, binned = found.fit, found.binned.select(found.binned.ell[:, 0] <= lmax)
    slopes, owners = fit.model.slopes(fit.theta), fit.model.owners
    whole, upper = (
        np.diag(ProfileLikelihood(bins, fit.mixing).scores(slopes, owners).information)
        for bins in (binned, binned.select(2 * binned.ell[:, 1] > lmax))
    )
    return not found.goodness.exceeds_noise and bool(np.all(upper <= LAST_OCTAVE * whole))
