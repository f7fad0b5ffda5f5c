"""From a run.toml, a list of maps or `Channel` objects, to what the fit takes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from skysieve.core.arrays import Flags
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.journal import Journal
from skysieve.core.settings import refuse_unknown
from skysieve.maps.data.channels import Channel, ChannelMap, Observation
from skysieve.maps.inputs.doppler import without_doppler_quadrupole
from skysieve.maps.inputs.indices import with_given_indices
from skysieve.maps.inputs.junk import refuse_copies, without_masked_junk
from skysieve.maps.inputs.opening import open_source
from skysieve.maps.inputs.partial import small_footprint, within
from skysieve.maps.inputs.plan import ChannelPlan, make_plan
from skysieve.maps.inputs.reading import read_channel, read_mask
from skysieve.maps.inputs.regrid import common_grid
from skysieve.maps.inputs.resample import cut_patch, patch_grid, rotate
from skysieve.maps.inputs.runfile import Run, is_run_file, read_run
from skysieve.maps.inputs.sky import run_model
from skysieve.maps.inputs.source import release_caches
from skysieve.maps.inputs.standin import on_working_grid
from skysieve.maps.inputs.units import is_depth
from skysieve.maps.model.components import ComponentLike
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.frames import FRAME_NAMES
from skysieve.maps.pixels.geometry import Flat, Grid
from skysieve.maps.pixels.native import Native, find_native
from skysieve.maps.settings import MapSettings

MAX_CHANNELS = 100
MAX_VALUES = 8_000_000_000  # 32 GB; Planck's nine IQU maps hold 0.8 billion
SPLIT_NAME = re.compile(r"half|split|hm[12]|(odd|even)ring|(survey|year)[-_]?\d")


@dataclass(frozen=True)
class Planned:
    """A run whose descriptions have all been checked. `mask` is a path or a map in memory."""

    run: Run
    settings: MapSettings
    mask: Any
    plans: list[ChannelPlan]
    grid: Grid
    patch: Flat | None


def load_inputs(
    channels: Any,
    components: Sequence[ComponentLike] | None = None,
    journal: Journal | None = None,
    **options: Any,
) -> tuple[Observation, SkyModel, MapSettings]:
    """Read and convert everything. The model is checked before any map is read.

    `channels` is a run.toml, or a sequence of paths and `Channel` objects. `options` are the fields
    of `MapSettings` that the caller set; they win over the run file. `mask` may be a map in memory.
    """
    journal = journal or Journal()
    with journal.stage("reading"):
        planned = plan_run(as_run(channels), options, journal)
        model = planned_model(planned, components, journal)
        observation = _observe(planned, journal, screen=True)
        observation, model = with_given_indices(observation, model, planned.plans[0].source)
        return observation, model, planned.settings


def load_observation(channels: Any, journal: Journal | None = None, **options: Any) -> Observation:
    """The maps alone. They need not be of a real sky, so no value is judged to be junk."""
    journal = journal or Journal()
    return _observe(plan_run(as_run(channels), options, journal), journal, screen=False)


def plan_run(run: Run, options: Mapping[str, Any], journal: Journal) -> Planned:
    settings, mask = _settings(run, options)
    plans = _plans(run, settings, journal)
    grid = common_grid([plan.source for plan in plans], [plan.frame for plan in plans])
    return Planned(run, settings, mask, plans, grid, _patch(grid, plans, settings))


def planned_model(
    planned: Planned, components: Sequence[ComponentLike] | None, journal: Journal
) -> SkyModel:
    bands, settings = [plan.band for plan in planned.plans], planned.settings
    stokes = settings.stokes or "I"
    return run_model(planned.run, components, bands, stokes, settings.patch_nside, journal)


def as_run(channels: Any) -> Run:
    """Any input as a run. Among bare files, one whose name says "mask" is the mask."""
    items = [channels] if isinstance(channels, str | os.PathLike | Channel) else list(channels)
    paths = [Path(item) for item in items if isinstance(item, str | os.PathLike)]
    for path in paths:
        if is_run_file(path):
            if len(items) > 1:
                raise InputError(path, "it is given along with other inputs", "Give it alone")
            return read_run(path)
    masks = [path for path in paths if "mask" in path.name.lower().replace("masked", "")]
    mask = masks[0] if len(masks) == 1 else None
    kept = [item for item in items if not isinstance(item, str | os.PathLike) or Path(item) != mask]
    if not kept:
        raise InputError(
            "channels", "there is no map", "Give a run.toml, or a map for each channel"
        )
    specs = tuple(item if isinstance(item, Channel) else Channel(item) for item in kept)
    return Run("channels", specs, settings={"mask": mask} if mask else {})


def _settings(run: Run, options: Mapping[str, Any]) -> tuple[MapSettings, Any]:
    """The settings, and the mask, which they keep only if it is a path."""
    refuse_unknown(options, [entry.name for entry in fields(MapSettings)])
    values = {**run.settings, **{key: value for key, value in options.items() if value is not None}}
    mask = values.pop("mask", None)
    path = Path(mask) if isinstance(mask, str | os.PathLike) else None
    return MapSettings(mask=path, **values), mask


def _plans(run: Run, settings: MapSettings, journal: Journal) -> list[ChannelPlan]:
    refuse_above(run.source, "channels", len(run.channels), MAX_CHANNELS, "Combine some first")
    stokes, plans = settings.stokes or "I", []
    for number, spec in enumerate(run.channels, 1):
        plan = make_plan(spec, open_source(spec, spec.name or f"channel {number}"), stokes)
        if plan.stokes:
            plans.append(plan)
        else:
            journal.note(f"{plan.source.name} has no Q and U, and is left out")
    if "Q" in stokes and not any("Q" in plan.stokes for plan in plans):
        raise InputError(run.source, "no map holds Q and U", 'Set stokes = "I", or set columns')
    if settings.patch_centre is None and (cap := small_footprint([p.source for p in plans])):
        plans = [replace(plan, source=within(plan.source, cap)) for plan in plans]
    count = len(stokes) * sum(plan.source.grid.size for plan in plans)
    refuse_above(run.source, "pixel values", count, MAX_VALUES, "Degrade the maps")
    seen = [(plan.source.name, plan.spec.hdu, plan.layers) for plan in plans]
    for plan, key in zip(plans, seen, strict=True):
        if seen.count(key) > 1 and isinstance(plan.spec.map, str | os.PathLike):
            raise InputError(plan.source.name, "it is given for two channels", "List it once")
    if run.folder is None:
        _check_splits(plans)
    _check_resolution(plans, journal)
    return plans


def _check_splits(plans: Sequence[ChannelPlan]) -> None:
    """A wildcard easily takes in a map along with its halves, which share its noise."""
    files = [plan for plan in plans if not plan.source.in_memory]
    parts = [plan for plan in files if SPLIT_NAME.search(Path(plan.source.name).name.lower())]
    for part, whole in product(parts, files):
        if whole not in parts and whole.band.frequency == part.band.frequency:
            cause = f"by its name it is a split of {whole.source.name}, and shares its noise"
            raise InputError(part.source.name, cause, "Leave it out, or give splits in a run.toml")


def _check_resolution(plans: Sequence[ChannelPlan], journal: Journal) -> None:
    unknown = [plan for plan in plans if plan.beam is None]
    if len(unknown) == len(plans) and not any(plan.instrument for plan in plans):
        journal.note("No beams are given: the maps are taken to share one resolution")
    elif unknown:
        plan = next((plan for plan in unknown if plan.instrument), unknown[0])
        cause = "its beam is not known, though other channels have one"
        if plan.instrument:
            cause = f"it was smoothed or regridded, so {plan.instrument.name}'s beam may not apply"
        remedy = 'Set its beam in a run.toml, as in beam = "1 deg"; "0 arcmin" means none'
        raise InputError(plan.source.name, cause, remedy)
    if any(plan.facts["beam"] == "built in" for plan in plans):
        journal.warn("Built-in beams are Gaussian: for precise small scales, give beam files")
    if any(plan.native and plan.band.ghz is None and not plan.spec.bandpass for plan in plans):
        journal.note("WMAP's bands are taken at their centres; give bandpass for precise indices")


def _observe(planned: Planned, journal: Journal, *, screen: bool) -> Observation:
    run, settings, mask, plans = planned.run, planned.settings, planned.mask, planned.plans
    grid, patch, stokes = planned.grid, planned.patch, settings.stokes or "I"
    if settings.mask is not None and run.folder is None:
        journal.note(f"The mask is {settings.mask}")
    try:
        fitted = None if mask is None else read_mask(mask, patch or grid, plans[0].source, journal)
        channels = []
        for plan in plans:
            window = _pixel_window(plan, planned, journal)
            channel = read_channel(plan, stokes, window, journal, screen=screen)
            channel = replace(channel, grid=replace(channel.grid, frame=plan.frame or grid.frame))
            channels.append(cut_patch(channel, patch) if patch else _placed(channel, grid, journal))
    finally:
        release_caches()
    if screen:
        refuse_copies(channels)
    for index, plan in enumerate(plans):
        if plan.has_doppler_quadrupole and patch is None:
            journal.note("The Doppler quadrupole (about 1.4 uK rms) is taken out of WMAP's maps")
            channels[index] = without_doppler_quadrupole(channels[index])
    if screen and fitted is not None:
        channels = without_masked_junk(channels, fitted, journal)
    native = None if patch else find_native(grid, "Q" in stokes)
    if native is not None:
        channels, fitted = _on_working_grid(native, channels, fitted, plans, journal)
    grid = patch or (native.working if native else grid)
    names = [channel.name for channel in channels]
    for index, name in enumerate(names):
        if names.count(name) > 1:
            channels[index] = replace(channels[index], name=f"{name} ({index + 1})")
    from_archive = run.folder is None and not any(plan.source.in_memory for plan in plans)
    automatic = from_archive and mask is None and not grid.has_border
    return Observation(grid, tuple(channels), stokes, fitted, automatic, run.source, native=native)


def _on_working_grid(
    native: Native,
    channels: Sequence[ChannelMap],
    mask: Flags | None,
    plans: Sequence[ChannelPlan],
    journal: Journal,
) -> tuple[list[ChannelMap], Flags | None]:
    if native.samples is not None:
        journal.note(
            f"The maps are separated on {native.working}, and carried back to their pixels"
        )
        mask = None if mask is None else native.samples.mask(mask[native.on_sky])
    depths = [is_depth(p.spec.noise_rms) or p.spec.noise_spectrum is not None for p in plans]
    return [on_working_grid(c, native, d) for c, d in zip(channels, depths, strict=True)], mask


def _pixel_window(plan: ChannelPlan, planned: Planned, journal: Journal) -> bool:
    """An archive map has one even when smoothed, and so has a map that was put on its grid."""
    if planned.settings.pixel_window is not None:
        return planned.settings.pixel_window
    archive = [other.source.grid.shape for other in planned.plans if other.instrument]
    shared = plan.source.grid.shape in archive
    if shared and not plan.instrument and plan.spec.pixel_window is None:
        journal.note("Maps on the grid of an archive map are taken to have its pixel window")
    return shared


def _patch(grid: Grid, plans: Sequence[ChannelPlan], settings: MapSettings) -> Flat | None:
    if settings.patch_centre is None:
        if settings.patch_size is not None or settings.patch_pixels is not None:
            raise InputError("patch_size", "the patch has no centre", "Set patch_centre too")
        return None
    coarsest = min((plan.source.grid for plan in plans), key=lambda each: each.size)
    if coarsest.has_border:
        raise InputError("patch_centre", "the maps are images already", "Leave it out")
    if grid.frame is None:
        cause = "it states no frame, so the patch cannot be placed"
        raise InputError(plans[0].source.name, cause, 'Set it, as in frame = "galactic"')
    return patch_grid(settings.patch_centre, settings.patch_size, settings.patch_pixels, coarsest)


def _placed(channel: ChannelMap, grid: Grid, journal: Journal) -> ChannelMap:
    if grid.has_border:
        return replace(channel, grid=grid)
    if channel.grid.frame != grid.frame:
        journal.note(f"{channel.source} is rotated to {FRAME_NAMES[grid.frame]} coordinates")
    return rotate(channel, grid.frame)
