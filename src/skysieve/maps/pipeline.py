"""`skysieve maps` from end to end: fit, filter, and describe."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary
from skysieve.core.threads import meanwhile
from skysieve.maps.analysis.bandpowers import component_power
from skysieve.maps.analysis.follow import follow_indices
from skysieve.maps.analysis.groups import Analysis, analyse, explained_failure
from skysieve.maps.apply import UNSOLVED, by_component
from skysieve.maps.data.channels import Observation
from skysieve.maps.data.prepare import stokes_groups
from skysieve.maps.densities import Density, posterior_mean, source_density
from skysieve.maps.filtering.filters import finest_beams, output_gain
from skysieve.maps.filtering.reconstruct import Maps, lone_wiener, reconstruct, wiener_stands_alone
from skysieve.maps.inputs.units import quantity
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.outputs import verdict
from skysieve.maps.outputs.previews import make_preview
from skysieve.maps.outputs.result import KIND, MapDescription, Separation
from skysieve.maps.settings import MapSettings

DENSITY_SAMPLES = 2**17


@explained_failure()
def separate(
    observation: Observation,
    model: SkyModel,
    settings: MapSettings | None = None,
    journal: Journal | None = None,
) -> Separation:
    settings, journal = settings or MapSettings(), journal or Journal()
    asked = _asked_beam(observation, settings)
    groups = [analyse(*group, settings, journal) for group in stokes_groups(observation, model)]
    followed = [follow_indices(group, settings, journal) for group in groups]
    groups, descriptions = _choose_beams([own.analysis for own in followed], asked, journal)
    filters = tuple(group.filters for group in groups)
    alone = [wiener_stands_alone(group.filters, group.stack) for group in groups]
    # The transforms of such Wiener maps keep the cores busy during the serial steps below.
    lone = list(compress(groups, alone))
    with meanwhile(lambda: [lone_wiener(group.filters, group.stack) for group in lone]) as finish:
        with journal.stage("maps"):
            maps = [
                reconstruct(group.filters, group.stack, wiener=not own)
                for group, own in zip(groups, alone, strict=True)
            ]
        with journal.stage("power spectra"):
            power = component_power(groups, maps, settings)
        with journal.stage("densities and previews"):
            densities, posterior = _densities(groups, maps, settings)
            previews = tuple(make_preview(group) for group in groups)
        with journal.stage("errors and Wiener maps"):
            widest = max(about.beam for about in descriptions.values())
            errors = [
                group.error_maps(own, widest) for group, own in zip(groups, maps, strict=True)
            ]
            for error, local in zip(errors, followed, strict=True):
                local.add_leaks(error)
            for own, wiener in zip(compress(maps, alone), finish(), strict=True):
                own.wiener = wiener

    parameters, fitted, covariance = verdict.all_estimates(groups)
    quality = {}
    for group, own in zip(groups, maps, strict=True):
        verdict.judge(group, verdict.suffix(group, groups), journal)
        if not own.converged:
            journal.distrust(UNSOLVED)
        quality[group.observation.stokes] = verdict.quality(group) | {"wiener_steps": own.steps}
    correlations = {group.observation.stokes: group.correlations for group in groups}
    summary = make_summary(
        KIND,
        journal,
        inputs=[{"name": c.name, "source": c.source, **c.facts} for c in observation.channels],
        settings=replace(settings, stokes=observation.stokes),  # type: ignore[arg-type]
        quality=quality,
        parameters=parameters,
        covariance={"parameters": fitted, "matrix": covariance},
        correlations={
            own.layout.stokes: {"components": own.components, "matrix": matrix}
            for own, matrix in zip(filters, correlations.values(), strict=True)
        },
        components=descriptions,
    )
    return Separation(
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
        correlations=correlations,
        power=power,
        chi2=verdict.goodness_table(groups),
        densities=densities,
        filters=filters,
        previews=previews,
        summary=summary,
        index_maps={
            name + verdict.suffix(group, groups): layers
            for group, own in zip(groups, followed, strict=True)
            for name, layers in own.index_maps.items()
        },
        variations={
            own.analysis.observation.stokes: own.variation for own in followed if own.variation
        },
    )


def _asked_beam(observation: Observation, settings: MapSettings) -> float | None:
    """In arcmin."""
    if settings.output_beam is None:
        return None
    try:
        fwhm = float(settings.output_beam)
    except TypeError, ValueError:
        fwhm = quantity(settings.output_beam, "arcmin", observation.source, "output_beam")
    sharpest = min(channel.beam.fwhm for channel in observation.channels)
    if not 0.999 * sharpest <= fwhm < np.inf:
        cause = f"{fwhm:g} arcmin is finer than the sharpest channel"
        raise InputError("output_beam", cause, f"Give {sharpest:g} arcmin or more")
    return fwhm


def _choose_beams(
    groups: Sequence[Analysis], asked: float | None, journal: Journal
) -> tuple[list[Analysis], dict[str, MapDescription]]:
    """Give the filters their output beams. A component has the same one in I, Q and U."""
    layouts = [group.filters.layout for group in groups]
    window = any(channel.pixel_window for channel in groups[0].observation.channels)
    native = asked is None and all(layout.same_beam for layout in layouts)
    beams = dict.fromkeys(groups[0].filters.components, asked or float(layouts[0].fwhm.min()))
    if asked is None and not native:
        for group, layout in zip(groups, layouts, strict=True):
            finest = finest_beams(layout, group.filters.unit_weights(), window)
            for name, fwhm in zip(group.filters.components, finest, strict=True):
                beams[name] = max(beams[name], float(fwhm))
        listed = ", ".join(f"{name} {fwhm:.3g}" for name, fwhm in beams.items())
        journal.note(f"The finest beams that the channels support, in arcmin: {listed}.")
    changed = []
    for group, layout in zip(groups, layouts, strict=True):
        widths = [None if native else beams[name] for name in group.filters.components]
        gain = np.array([output_gain(layout, fwhm, window) for fwhm in widths])
        changed.append(replace(group, filters=replace(group.filters, gain=gain)))
    return changed, {
        entry.name: MapDescription(entry.unit, entry.reference, beams[entry.name], window)
        for entry in groups[0].fit.model.components
    }


def _densities(
    groups: Sequence[Analysis], maps: Sequence[Maps], settings: MapSettings
) -> tuple[dict[str, Density], list[Array]]:
    """Each source's density where the model was fitted, and the posterior means if asked for."""
    densities: dict[str, Density] = {}
    posterior = []
    for group, own in zip(groups, maps, strict=True):
        layout, noise = group.filters.layout, np.broadcast_to(np.sqrt(own.variance), own.unit.shape)
        pixels = np.arange(0, layout.grid.size, layout.grid.size // DENSITY_SAMPLES | 1)
        if layout.region is not None:
            pixels = np.flatnonzero(layout.region)
            pixels = pixels[:: len(pixels) // DENSITY_SAMPLES | 1]
        found = [
            source_density(v[:, pixels], rms[:, pixels])
            for v, rms in zip(own.unit, noise, strict=True)
        ]
        names = [name + verdict.suffix(group, groups) for name in group.filters.components]
        densities |= dict(zip(names, found, strict=True))
        if settings.posterior_mean:
            each = zip(own.unit, noise, found, strict=True)
            posterior.append(np.array([posterior_mean(*inputs) for inputs in each], np.float32))
    return densities, posterior
