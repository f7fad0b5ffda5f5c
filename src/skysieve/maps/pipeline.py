"""`skysieve maps` from end to end: fit, filter, and describe."""

from collections.abc import Sequence
from dataclasses import replace

from skysieve.core.arrays import Array
from skysieve.core.ecsv import import_tables
from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary
from skysieve.core.threads import meanwhile, use_threads
from skysieve.maps.analysis.bandpowers import component_power, spectra_window
from skysieve.maps.analysis.beams import asked_beam, choose_beams
from skysieve.maps.analysis.follow import follow_indices
from skysieve.maps.analysis.groups import (
    Analysis,
    analyse,
    estimate_group,
    explained_failure,
    suffix,
)
from skysieve.maps.analysis.making import making_maps, source_densities
from skysieve.maps.analysis.refine import refine
from skysieve.maps.apply import by_component
from skysieve.maps.data.channels import Observation
from skysieve.maps.data.prepare import stokes_groups
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.outputs import verdict
from skysieve.maps.outputs.native import as_the_inputs
from skysieve.maps.outputs.previews import make_preview
from skysieve.maps.outputs.result import KIND, Separation
from skysieve.maps.power.window import Window
from skysieve.maps.settings import MapSettings


@explained_failure()
@use_threads(None)
def separate(
    observation: Observation,
    model: SkyModel,
    settings: MapSettings | None = None,
    journal: Journal | None = None,
) -> Separation:
    settings, journal = settings or MapSettings(), journal or Journal()
    beam = asked_beam(observation, settings)
    with meanwhile(import_tables):
        groups, window = _analyse_groups(observation, model, settings, journal)
    groups = [follow_indices(group, settings, journal) for group in groups]
    groups, descriptions = choose_beams(groups, beam, journal)

    with (
        making_maps(groups, journal) as maps,
        meanwhile(lambda: tuple(map(make_preview, groups))) as drawn,
    ):
        with journal.stage("power spectra"):
            power = component_power(groups, maps, window)
        with journal.stage("densities and previews"):
            densities, posterior = source_densities(groups, maps, settings)
            previews = drawn()
        with journal.stage("errors and Wiener maps"):
            widest = max(about.beam for about in descriptions.values())
            errors = [g.error_maps(own, widest) for g, own in zip(groups, maps, strict=True)]

    parameters, fitted, covariance = verdict.all_estimates(groups)
    quality = verdict.judge_all(groups, maps, journal)
    b_modes = verdict.b_modes(groups[-1], power, journal)
    summary = make_summary(
        KIND,
        journal,
        inputs=[{"name": c.name, "source": c.source, **c.facts} for c in observation.channels],
        settings=replace(settings, stokes=observation.stokes),  # type: ignore[arg-type]
        quality=quality,
        parameters=parameters,
        covariance={"parameters": fitted, "matrix": covariance},
        correlations={
            group.stokes: {"components": group.filters.components, "matrix": group.correlations}
            for group in groups
        },
        components=descriptions,
        calibration={group.stokes: verdict.calibration(group) for group in groups},
        b_modes=b_modes,
    )
    filters = tuple(group.filters for group in groups)
    result = Separation(
        grid=observation.grid,
        stokes=observation.stokes,
        descriptions=descriptions,
        maps=by_component(filters, [own.unit for own in maps]),
        wiener=by_component(filters, [own.wiener for own in maps]),
        errors=by_component(filters, errors),
        posterior=by_component(filters, posterior) if posterior else {},
        parameters=parameters,
        fitted=fitted,
        covariance=covariance,
        correlations={group.stokes: group.correlations for group in groups},
        power=power,
        chi2=verdict.goodness_table(groups),
        densities=densities,
        filters=filters,
        previews=previews,
        summary=summary,
        index_maps=_index_maps(groups),
        variations={group.stokes: group.variation for group in groups if group.variation},
    )
    channels = [(group.filters, group.observation.channels) for group in groups]
    return as_the_inputs(result, observation.native, channels)


def _analyse_groups(
    observation: Observation, model: SkyModel, settings: MapSettings, journal: Journal
) -> tuple[list[Analysis], Window]:
    """Intensity and polarisation are fitted apart, but share the window of the spectra."""
    split = stokes_groups(observation, model)
    if left_out := [name for name in model.names if name not in split[-1][1].names]:
        journal.note(f"Not polarised, and so left out of Q and U: {', '.join(left_out)}.")
    first = [estimate_group(*group, settings, journal) for group in split]
    with journal.stage("power spectra"):
        window = spectra_window([found.stack.layout for _, found in first], settings)
    return [
        analyse(group, refine(group, found, window, settings, journal), settings, journal)
        for group, found in first
    ], window


def _index_maps(groups: Sequence[Analysis]) -> dict[str, dict[str, Array]]:
    return {
        name + suffix(group, groups): layers
        for group in groups
        for name, layers in group.index_maps.items()
    }
