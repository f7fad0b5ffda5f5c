"""Reading the pixels of a planned channel, and of the mask."""

from dataclasses import replace
from typing import Any

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.data.channels import Beam, Channel, ChannelMap
from skysieve.maps.inputs import noise
from skysieve.maps.inputs.beams import read_beam
from skysieve.maps.inputs.junk import find_filled
from skysieve.maps.inputs.layers import stokes_layers
from skysieve.maps.inputs.opening import open_source
from skysieve.maps.inputs.plan import ChannelPlan, flips_u, layer_unit
from skysieve.maps.inputs.regrid import check_same_grid
from skysieve.maps.inputs.resample import patch_samples
from skysieve.maps.inputs.response import with_response
from skysieve.maps.inputs.source import Source, writable
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.modes import slices
from skysieve.maps.pixels.sphere import carry_mask

KEPT_FROM = 0.5  # an apodised mask is cut at half height
LARGE_LEVEL = 100.0  # times a map's scatter: it would cost two of single precision's seven digits


def read_channel(
    plan: ChannelPlan, stokes: str, pixel_window: bool, journal: Journal, *, screen: bool = True
) -> ChannelMap:
    """The channel on its own grid and in its own frame. It may overrule `pixel_window`.

    With `screen`, fill values count as no data.
    """
    spec, source, facts = plan.spec, plan.source, dict(plan.facts)
    values, variance, facts["noise"] = _values_and_variance(plan)
    scale = plan.unit.to_rj(plan.band)
    if level := _large_level(values[0]) * ("I" in plan.stokes):
        [values] = source.less(level / scale, plan.layers[0]).read((plan.layers, scale))
    filled = find_filled(values, level, source.name, journal) if screen else None
    uneven = variance is not None and variance.shape[1] > 1
    values = _share_gaps(_without(values, filled), variance if uneven else None, source)
    noise_beam = None
    if spec.noise_beam is not None:
        noise_beam = read_beam(spec.noise_beam, plan.band.frequency, source.name, "noise_beam")
    elif variance is not None and variance.shape[1] > 1 and noise.looks_smoothed(values, variance):
        if facts["beam"] == "built in" and not spec.instrument:
            cause = "it is smoother than its noise allows, so it has lost the instrument's own beam"
            raise InputError(source.name, cause, "Set its beam in a run.toml")
        journal.warn(f"{source.name} is smoother than its noise map allows: noise is estimated")
        variance, facts["noise"] = None, "to be estimated"
    if "U" in plan.stokes and flips_u(source, spec):
        values = _flip_u(values)
        facts["polarisation"] = "IAU, converted to COSMO"
    splits = _splits(plan, level, filled)
    if splits:
        facts["splits"] = "two"
    channel = ChannelMap(
        plan.name,
        plan.band,
        source.grid,
        values,
        plan.beam or Beam(),
        variance,
        noise_beam,
        pixel_window if spec.pixel_window is None else spec.pixel_window,
        splits,
        "Q" in plan.stokes,
        source.name,
        facts,
        level=level,
    )
    channel = with_response(channel, plan)
    return channel if plan.stokes == stokes else _without_polarisation(channel)


def _values_and_variance(plan: ChannelPlan) -> tuple[Array, Array | None, str]:
    source, sky = plan.source, (plan.layers, plan.unit.to_rj(plan.band))
    found = noise.find_noise(plan)
    words = noise.in_words(plan, found)
    if not isinstance(found, noise.NoiseMap):
        return source.read(sky)[0], found, words
    if found.source is source:
        values, raw = source.read(sky, (found.layers, found.scale))
    else:
        check_same_grid(found.source, source)
        (values,), (raw,) = source.read(sky), found.source.read((found.layers, found.scale))
    return values, noise.to_variance(raw, found.kind), words


def _without(values: Array, filled: Flags | None) -> Array:
    return values if filled is None else np.where(filled, np.float32(np.nan), values)


def _large_level(values: Array) -> float:
    """The median of values[pixel] if it dwarfs their scatter, as the CMB's 2.7 K does; else 0."""
    sample = values[:: len(values) // 4096 | 1]
    sample = np.unique(sample[np.isfinite(sample) & (sample != 0)])  # a fill value counts once
    if len(sample) < 2:
        return 0.0
    low, level, high = map(float, np.quantile(sample, [0.25, 0.5, 0.75]))
    return level if abs(level) > LARGE_LEVEL * (high - low) else 0.0


def _share_gaps(values: Array, variance: Array | None, source: Source) -> Array:
    """A pixel with no weight has no value, and the reverse; Q and U go together."""
    if variance is None and not np.isnan(values.min()):
        return values
    seen = np.zeros(len(values), bool)
    for part in slices(values.shape[1]):
        known = np.isnan(values[:, part])
        gaps = known if variance is None else known | np.isinf(variance[:, part])
        if len(values) > 1:
            gaps = gaps.copy()
            gaps[-2:] = gaps[-2:].any(axis=0)
        seen |= ~gaps.all(axis=1)
        if (gaps != known).any():
            values = writable(values)
            values[:, part][gaps] = np.nan
        if variance is not None:
            variance[:, part][gaps] = np.inf
    if not seen.all():
        cause = "it has no pixel with a finite value and a positive variance"
        raise InputError(source.name, cause, "Check the file, its columns and its noise")
    return values


def _flip_u(values: Array) -> Array:
    values = writable(values)
    values[-1] *= -1
    return values


def _splits(plan: ChannelPlan, level: float, filled: Flags | None) -> tuple[Array, Array] | None:
    spec, halves = plan.spec, []
    if spec.splits is None:
        return None
    if len(spec.splits) != 2:
        raise InputError(plan.source.name, "splits are not two maps", "Give one for each half")
    for given in spec.splits:
        half = open_source(
            noise.companion(given, spec), f"split of {plan.source.name}", plan.source
        )
        check_same_grid(half, plan.source)
        layers = stokes_layers(half, plan.stokes, spec.columns)
        if layers is None:
            raise InputError(half.name, f"it does not hold {plan.stokes}", "Check the file")
        unit = (
            layer_unit(half, layers, spec, plan.instrument) if half.units[layers[0]] else plan.unit
        )
        scale = unit.to_rj(plan.band)
        (values,) = (half.less(level / scale, layers[0]) if level else half).read((layers, scale))
        values = _without(values, filled)
        labelled = half if "POLCCONV" in half.header else plan.source
        if "U" in plan.stokes and flips_u(labelled, spec):
            values = _flip_u(values)
        halves.append(_share_gaps(values, None, half))
    return halves[0], halves[1]


def _without_polarisation(channel: ChannelMap) -> ChannelMap:
    """An intensity channel with blank Q and U, for an IQU run."""

    def padded(rows: Array, blank: float) -> Array:
        return np.pad(rows, ((0, 2), (0, 0)), constant_values=blank)

    splits = channel.splits
    return replace(
        channel,
        values=padded(channel.values, np.nan),
        variance=None if channel.variance is None else padded(channel.variance, np.inf),
        splits=(padded(splits[0], np.nan), padded(splits[1], np.nan)) if splits else None,
    )


def read_mask(given: Any, grid: Grid, like: Source, journal: Journal) -> Flags:
    """[pixel] of `grid`, true where the mask is 1. `like` is one of the channels."""
    source = open_source(Channel(given), "mask", like)
    if len(source.labels) > 1:
        journal.note(f"The mask is {source.labels[0]}, the first layer of {source.name}")
    mask: Flags = source.read(([0], 1.0))[0][0] >= KEPT_FROM
    if source.grid.has_border:
        check_same_grid(source, like)
    elif not grid.has_border:
        mask = carry_mask(mask, source.grid, grid)
    elif grid.wcs is not None and grid.frame is not None:
        samples = source.grid.pixels_at(patch_samples(grid, source.grid.frame))
        if mask.any() and not (mask := np.asarray(mask[samples].all(axis=0))).any():
            remedy = "Move patch_centre, or leave the mask out"
            raise InputError(source.name, "it masks the whole of the patch", remedy)
    else:
        check_same_grid(source, like)
    if not mask.any():
        raise InputError(
            source.name, "the mask is empty", "Make it 1 where the model is to be fitted"
        )
    return mask
