"""The beams of the output maps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.analysis.groups import Analysis
from skysieve.maps.data.channels import Observation
from skysieve.maps.filtering.filters import finest_beams, output_gain
from skysieve.maps.inputs.units import quantity
from skysieve.maps.settings import MapSettings


def asked_beam(observation: Observation, settings: MapSettings) -> float | None:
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


def choose_beams(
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


@dataclass(frozen=True)
class MapDescription:
    """Of a component's maps: their unit, the frequency in GHz that a foreground's amplitude refers
    to, the FWHM of their beam in arcmin, and whether they have a pixel window."""

    unit: str
    frequency: float | None
    beam: float
    pixel_window: bool
