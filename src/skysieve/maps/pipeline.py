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
from skysieve.maps import verdict
from skysieve.maps.analysis import Analysis, analyse, explained_failure
from skysieve.maps.apply import UNSOLVED, by_component
from skysieve.maps.bandpowers import component_power
from skysieve.maps.channels import Observation
from skysieve.maps.densities import Density, posterior_mean, source_density
from skysieve.maps.files.units import quantity
from skysieve.maps.filtering.filters import finest_beams, output_gain
from skysieve.maps.filtering.reconstruct import Maps, lone_wiener, reconstruct, wiener_stands_alone
from skysieve.maps.filtering.uncertainty import error_maps
from skysieve.maps.model import SkyModel
from skysieve.maps.prepare import split_parts
from skysieve.maps.previews import make_preview
from skysieve.maps.result import KIND, Description, Separation
from skysieve.maps.settings import MapSettings
from skysieve.maps.varying.follow import follow_indices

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
    parts = [analyse(*part, settings, journal) for part in split_parts(observation, model)]
    followed = [follow_indices(part, settings, journal) for part in parts]
    parts, descriptions = _choose_beams([own.analysis for own in followed], asked, journal)
    filters = tuple(part.filters for part in parts)
    alone = [wiener_stands_alone(part.filters, part.stack) for part in parts]
    # The transforms of such Wiener maps keep the cores busy during the serial steps below.
    lone = list(compress(parts, alone))
    with meanwhile(lambda: [lone_wiener(part.filters, part.stack) for part in lone]) as finish:
        with journal.stage("maps"):
            maps = [
                reconstruct(part.filters, part.stack, wiener=not own)
                for part, own in zip(parts, alone, strict=True)
            ]
        with journal.stage("power spectra"):
            power = component_power(parts, maps, settings)
        with journal.stage("densities and previews"):
            densities, posterior = _densities(parts, maps, settings)
            previews = tuple(make_preview(part) for part in parts)
        with journal.stage("errors and Wiener maps"):
            widest = max(about.beam for about in descriptions.values())
            errors = [error_maps(part, own, widest) for part, own in zip(parts, maps, strict=True)]
            for error, local in zip(errors, followed, strict=True):
                local.add_leaks(error)
            for own, wiener in zip(compress(maps, alone), finish(), strict=True):
                own.wiener = wiener

    parameters, fitted, covariance = verdict.all_estimates(parts)
    quality = {}
    for part, own in zip(parts, maps, strict=True):
        verdict.judge(part, verdict.suffix(part, parts), journal)
        if not own.converged:
            journal.distrust(UNSOLVED)
        quality[part.observation.stokes] = verdict.quality(part) | {"wiener_steps": own.steps}
    correlations = {part.observation.stokes: part.correlations for part in parts}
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
        chi2=verdict.goodness_table(parts),
        densities=densities,
        filters=filters,
        previews=previews,
        summary=summary,
        index_maps={
            name + verdict.suffix(part, parts): layers
            for part, own in zip(parts, followed, strict=True)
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
    parts: Sequence[Analysis], asked: float | None, journal: Journal
) -> tuple[list[Analysis], dict[str, Description]]:
    """Give the filters their output beams. A component has the same one in I, Q and U."""
    layouts = [part.filters.layout for part in parts]
    window = any(channel.pixel_window for channel in parts[0].observation.channels)
    native = asked is None and all(layout.same_beam for layout in layouts)
    beams = dict.fromkeys(parts[0].filters.components, asked or float(layouts[0].fwhm.min()))
    if asked is None and not native:
        for part, layout in zip(parts, layouts, strict=True):
            finest = finest_beams(layout, part.filters.unit_weights(), window)
            for name, fwhm in zip(part.filters.components, finest, strict=True):
                beams[name] = max(beams[name], float(fwhm))
        listed = ", ".join(f"{name} {fwhm:.3g}" for name, fwhm in beams.items())
        journal.note(f"The finest beams that the channels support, in arcmin: {listed}.")
    changed = []
    for part, layout in zip(parts, layouts, strict=True):
        widths = [None if native else beams[name] for name in part.filters.components]
        gain = np.array([output_gain(layout, fwhm, window) for fwhm in widths])
        changed.append(replace(part, filters=replace(part.filters, gain=gain)))
    return changed, {
        entry.name: Description(entry.unit, entry.reference, beams[entry.name], window)
        for entry in parts[0].fit.model.components
    }


def _densities(
    parts: Sequence[Analysis], maps: Sequence[Maps], settings: MapSettings
) -> tuple[dict[str, Density], list[Array]]:
    """Each source's density where the model was fitted, and the posterior means if asked for."""
    densities: dict[str, Density] = {}
    posterior = []
    for part, own in zip(parts, maps, strict=True):
        layout, noise = part.filters.layout, np.broadcast_to(np.sqrt(own.variance), own.unit.shape)
        pixels = np.arange(0, layout.grid.size, layout.grid.size // DENSITY_SAMPLES | 1)
        if layout.region is not None:
            pixels = np.flatnonzero(layout.region)
            pixels = pixels[:: len(pixels) // DENSITY_SAMPLES | 1]
        found = [
            source_density(v[:, pixels], rms[:, pixels])
            for v, rms in zip(own.unit, noise, strict=True)
        ]
        names = [name + verdict.suffix(part, parts) for name in part.filters.components]
        densities |= dict(zip(names, found, strict=True))
        if settings.posterior_mean:
            each = zip(own.unit, noise, found, strict=True)
            posterior.append(np.array([posterior_mean(*inputs) for inputs in each], np.float32))
    return densities, posterior
