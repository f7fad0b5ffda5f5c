"""From a global analysis to one that follows the indices over the sky."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.maps.analysis.estimation import estimate
from skysieve.maps.analysis.groups import Analysis, analyse
from skysieve.maps.analysis.refine import with_remaining_moments
from skysieve.maps.data.layout import Layout
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.settings import MapSettings
from skysieve.maps.varying.cells import Cells, cells_of, patch_side
from skysieve.maps.varying.fit import FELL_BACK, ON_BOUND, IndexFit, fit_index_maps
from skysieve.maps.varying.flatten import flatten, make_variation
from skysieve.maps.varying.given import given_index_maps

GIVEN_ROUNDS = 4
NOISE_ROUNDS = 6
NOISE_SETTLED = 0.7  # in the logarithm of a channel's noise power
MISFIT = 4.0  # sigma
TOLERATED = 1.1  # times the noise variance
MOST_LEAK = 10.0  # the same; beyond it the measured covariance gives the better CMB
MOST_ON_BOUND = 0.02  # of the fitted sky


def follow_indices(first: Analysis, settings: MapSettings, journal: Journal) -> Analysis:
    """The analysis of the maps with that variation taken out, or `first` if nothing varies."""
    group, model, analysis = first.observation, first.fit.model, first
    known = {parameter.name for parameter in model.parameters}
    if given := {name: own for name, own in group.given_indices.items() if name in known}:
        return _follow_given(first, given, settings, journal)
    if not any(parameter.patch_nside for parameter in model.free):
        return first
    unknown = np.array([c.variance is None and c.splits is None for c in group.channels])
    misfit = np.any(first.goodness.chi2 - 1 > MISFIT * first.goodness.error)
    # The global fit takes the indices' variation for noise, so unknown noise is found again.
    for _ in range(NOISE_ROUNDS):
        with journal.stage("index maps"):
            stack = first.stack.with_layout(layout := analysis.stack.layout)
            indices = fit_index_maps(stack, first.fit, not (misfit or unknown.any()))
            filters = replace(analysis.filters, mixing=indices.fit.mixing)
            variation = make_variation(indices, filters, stack)
            flat = flatten(variation, stack)
        noise = np.where(unknown[:, None], np.nan, layout.noise)
        flat = flat.with_layout(replace(layout, noise=noise))
        means = model.fix({p.name: v for p, v in zip(model.free, indices.fit.theta, strict=True)})
        own = replace(settings, method="likelihood")
        if settings.cmb_filter == "auto" and not unknown.any() and _model_serves(indices, filters):
            own = replace(own, cmb_filter="model")
        found = with_remaining_moments(first.refinement, estimate(flat, means, own, journal))
        moments = found.refinement and found.refinement.for_map
        analysis = analyse(group, found, settings if moments else own, journal)
        change = np.log(analysis.stack.layout.noise / layout.noise)[:, : layout.lmax // 8 + 3]
        if np.abs(change.mean(1)).max() < NOISE_SETTLED:
            break
    else:
        journal.warn("The noise and the index maps did not settle together. Give the noise levels.")
    with journal.stage("index maps"):
        _report(indices, group.stokes, journal)
        cells = cells_of(layout.grid, indices.shape)
        maps = _index_maps(indices, cells, layout)
        leaks = indices.leaks.astype(np.float32)[..., cells.index]
    return replace(
        analysis,
        fit=indices.fit,
        fault=first.fault,
        calibration=first.calibration,
        variation=variation,
        index_maps=maps,
        leaks=leaks,
    )


def _follow_given(
    first: Analysis, given: Mapping[str, Array], settings: MapSettings, journal: Journal
) -> Analysis:
    """The other parameters are fitted again, by turns with taking the variation out."""
    group, analysis, layout = first.observation, first, first.stack.layout
    unknown = np.array([c.variance is None and c.splits is None for c in group.channels])
    blank = replace(layout, noise=np.where(unknown[:, None], np.nan, layout.noise))
    for _ in range(GIVEN_ROUNDS):
        with journal.stage("index maps"):
            indices = given_index_maps(first.stack, analysis.fit, given)
            variation = make_variation(indices, analysis.filters, first.stack)
            flat = flatten(variation, first.stack).with_layout(blank)
        found = estimate(flat, first.fit.model, replace(settings, point_sources=False), journal)
        before, analysis = (
            analysis.fit,
            analyse(group, with_remaining_moments(first.refinement, found), settings, journal),
        )
        if np.all(np.abs(analysis.fit.theta - before.theta) <= analysis.fit.errors):
            break
    journal.note(f"In {group.stokes}, these follow the maps that were given: {', '.join(given)}.")
    return replace(analysis, fault=first.fault, variation=variation)


def _model_serves(indices: IndexFit, filters: Filters) -> bool:
    """Whether the only misfit is variation within the patches, and leaves little in the CMB."""
    if filters.cmb is None or indices.misfit > TOLERATED:
        return False
    noise = filters.pixel_variance(filters.model_weights[None])[filters.cmb].sum()
    return bool(np.mean(indices.leaks[filters.cmb][:, indices.seen] ** 2) < MOST_LEAK * noise)


def _index_maps(indices: IndexFit, cells: Cells, layout: Layout) -> dict[str, dict[str, Array]]:
    found = {}
    for row, index in enumerate(indices.varying):
        parameter, mean = indices.fit.model.free[index], indices.fit.theta[index]
        values = cells.expand(indices.values[row] - mean) + np.float32(mean)
        layers = {
            "value": np.clip(values, *parameter.bounds),
            "error": np.exp(cells.expand(np.log(indices.errors[row]))),
            "flag": indices.flags[row].astype(np.uint8)[cells.index],
        }
        found[parameter.name] = {name: layout.crop(layer) for name, layer in layers.items()}
    return found


def _report(indices: IndexFit, stokes: str, journal: Journal) -> None:
    if not indices.determined:
        journal.warn(
            f"More indices vary in {stokes} than there are channels to spare, so no patch can tell "
            "them apart and their errors are large. Give patch_nside to fewer of them."
        )
    for row, index in enumerate(indices.varying):
        parameter, flags = indices.fit.model.free[index], indices.flags[row, indices.seen]
        name, side = f"{parameter.name} in {stokes}", indices.patches[row]
        journal.note(
            f"{name} is fitted in patches of {np.degrees(side):.3g} degrees, and has an rms of "
            f"{indices.values[row, indices.seen].std():.2g} over the sky."
        )
        if side > 1.01 * patch_side(parameter.patch_nside or 1):
            journal.warn(f"The beams or pixels are too coarse for the patch_nside of {name}.")
        if share := np.mean(flags == FELL_BACK):
            journal.warn(
                f"{100 * share:.3g}% of the fitted sky is too faint to fix {name} patch by patch. "
                "There it rests on a wider fit, and is flagged."
            )
        if share := np.mean(flags == ON_BOUND):
            say = journal.distrust if share > MOST_ON_BOUND else journal.warn
            say(f"{name} ended on a bound over {100 * share:.3g}% of the fitted sky, as flagged.")
