"""Stored filters, run on other maps of the same channels: splits, noise or simulations."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.summary import make_summary
from skysieve.maps.analysis.bandpowers import plain_power, spectra_window
from skysieve.maps.data.channels import Channel, ChannelMap, Observation
from skysieve.maps.data.stack import regrid, restack
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.filtering.reconstruct import reconstruct
from skysieve.maps.model.emission import cmb
from skysieve.maps.outputs.native import as_the_inputs
from skysieve.maps.outputs.previews import Preview
from skysieve.maps.outputs.result import APPLIED_KIND, ComponentMaps, Separation, read_stored
from skysieve.maps.outputs.verdict import UNSOLVED
from skysieve.maps.pixels.frames import FRAME_NAMES
from skysieve.maps.settings import MapSettings
from skysieve.maps.varying.flatten import flatten

FREQUENCY_TOLERANCE = 0.01
SPECTRA_SETTINGS = ("lmax", "bins", "apodisation", "purify")


def apply_filters(
    result: Separation | Path, observation: Observation, journal: Journal
) -> ComponentMaps:
    """The linear operation that made `result`, with its weights, holes and beams. Nothing is
    fitted. Channels are matched by frequency; their own noise and beams are not used."""
    stored = read_stored(result) if isinstance(result, Path) else vars(result)
    own = observation.native.grid if observation.native else observation.grid
    if not own.matches(stored["grid"]) or not observation.grid.matches(
        stored["filters"][0].layout.sky
    ):
        cause = f"it is {own}, and the result {stored['grid']}"
        raise InputError(observation.source, cause, "Give maps on the result's grid")
    made, groups = [], []
    with journal.stage("maps"):
        for filters, preview in zip(stored["filters"], stored["previews"], strict=True):
            layout = filters.layout
            rows = slice(0, 1) if layout.stokes == "I" else slice(-2, None)
            groups.append((filters, _match(observation, preview)))
            values = [
                regrid(
                    np.asarray(c.values[rows], np.float32),
                    c.grid,
                    layout.sky,
                    layout.grid,
                    layout.spin,
                )
                for c in groups[-1][1]
            ]
            stack = restack(layout, values)
            if variation := stored["variations"].get(layout.stokes):
                stack = flatten(variation, stack)
            maps = reconstruct(replace(filters, layout=stack.layout), stack)
            if not maps.converged:
                journal.distrust(UNSOLVED)
            made.append(maps)
    with journal.stage("power spectra"):
        asked = MapSettings(**{key: stored["summary"]["settings"][key] for key in SPECTRA_SETTINGS})
        window = spectra_window([filters.layout for filters in stored["filters"]], asked)
        power = plain_power(stored["filters"], made, window)
    summary = make_summary(
        APPLIED_KIND,
        journal,
        inputs=[channel.source for channel in observation.channels],
        settings=stored["summary"]["settings"],
        quality={},
        parameters=stored["summary"]["parameters"],
        components=stored["descriptions"],
    )
    unit = by_component(stored["filters"], [own.unit for own in made])
    wiener = by_component(stored["filters"], [own.wiener for own in made])
    applied = ComponentMaps(
        stored["grid"], stored["stokes"], stored["descriptions"], unit, wiener, summary, power=power
    )
    return as_the_inputs(applied, observation.native, groups)


def array_channels(result: Separation | Path, arrays: Any, unit: str) -> list[Channel]:
    """Bare arrays, one for each of the result's channels in turn, all in uK_CMB or in uK_RJ."""
    stored = read_stored(result) if isinstance(result, Path) else vars(result)
    groups, grid = zip(stored["filters"], stored["previews"], strict=True), stored["grid"]
    filters, preview = max(groups, key=lambda group: len(group[1].names))
    if len(arrays) != len(preview.names):
        cause = f"there are {len(arrays)} arrays for {len(preview.names)} channels"
        raise InputError("channels", cause, f"Give them in this order: {', '.join(preview.names)}")
    factors = cmb(preview.frequencies) if unit == "uK_CMB" else np.ones(len(arrays))
    if unit == "uK_CMB" and filters.cmb is not None:  # its column knows of any bandpass
        gains = stored["summary"].get("calibration", {}).get(preview.stokes, {}).get("gain")
        column = filters.mixing[:, filters.cmb] / np.exp(gains["value"] if gains else 0)
        factors = np.where(column > 0, column, factors)  # a template has no CMB
    where: dict[str, Any] = {"ordering": "ring", "frame": grid.frame and FRAME_NAMES[grid.frame]}
    if grid.has_border and stored["summary"]["settings"]["patch_centre"] is None:
        side = f"{np.degrees(np.sqrt(grid.pixel_area))} deg"
        where = {"pixel_size": side} if grid.wcs is None else {"wcs": grid.wcs}
    return [
        Channel(values * np.float32(factor), f"{ghz} GHz", "uK_RJ", **where)
        for values, factor, ghz in zip(arrays, factors, preview.frequencies, strict=True)
    ]


def by_component(filters: Sequence[Filters], maps: Sequence[Array | None]) -> dict[str, Array]:
    """Each component's [stokes, pixel] on the sky, from each group's [component, stokes, pixel]."""
    planes: dict[str, list[Array]] = {}
    for own, values in zip(filters, maps, strict=True):
        for name, plane in zip(own.components, own.layout.crop(np.asarray(values)), strict=True):
            planes.setdefault(name, []).append(plane)
    return {name: own[0] if len(own) == 1 else np.concatenate(own) for name, own in planes.items()}


def _match(observation: Observation, wanted: Preview) -> list[ChannelMap]:
    """The channels in the result's order. Those at one frequency keep the order that they have."""
    if wanted.stokes not in observation.stokes:
        cause = f"it has no {wanted.stokes}, which the result was made from"
        raise InputError(observation.source, cause, "Set stokes as in the first run")
    left = [c for c in observation.channels if wanted.stokes == "I" or c.polarised]
    found = []
    for name, frequency in zip(wanted.names, wanted.frequencies, strict=True):
        misses = [abs(channel.band.frequency / frequency - 1) for channel in left]
        if not left or min(misses) > FREQUENCY_TOLERANCE:
            cause = f"it has no map at {frequency:g} GHz, for the result's channel {name}"
            raise InputError(observation.source, cause, "Give one map for each channel")
        found.append(left.pop(int(np.argmin(misses))))
    return found
