"""Pixels that hold a number but no sky: fill values, and whatever was left under a mask."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.maps.data.channels import ChannelMap

FEWEST_FILLED = 4
BEYOND_CHANCE = 10  # times the repeats of all other values, which rounding gives
SAMPLES = 2**14
ROUGHEST = 30.0  # times the roughness that the other channels allow
STEEPEST_LAW = 4.0  # no sky changes faster than this power of frequency
COPY_WITHIN = 5e-7  # of a map's rms: what single precision leaves


def fill_values(values: Array) -> list[float]:
    """Zero, or another number, that values[pixel] hold far more often than chance would."""
    step = len(values) // (4 * SAMPLES) + 1
    if not np.any(values[1::step] == values[:-1:step]) and not np.any(values == 0):
        return []
    repeats = values[1:][values[1:] == values[:-1]]
    sample = repeats[:: len(repeats) // SAMPLES + 1]
    numbers, counts = np.unique(sample[sample != 0], return_counts=True)
    suspects = [0.0, *numbers[np.argsort(-counts)[:1]].tolist()]
    chance = np.count_nonzero(~np.isin(repeats, suspects))
    counted = {value: np.count_nonzero(values == value) for value in suspects}
    found = [v for v, count in counted.items() if count >= FEWEST_FILLED + BEYOND_CHANCE * chance]
    blank = found and sum(counted.values()) == np.count_nonzero(np.isfinite(values))
    return [] if blank else found


def find_filled(values: Array, level: float, name: str, journal: Journal) -> Flags | None:
    """[stokes, pixel]: where a fill value stands for unobserved sky. I has lost `level`."""
    fills = [fill_values(row) for row in values]
    if not any(fills):
        return None
    filled = np.array([np.isin(row, own) for row, own in zip(values, fills, strict=True)])
    zero = all(value == 0 or np.isclose(value, -level) for own in fills for value in own)
    word = "zero" if zero else "one fill value"
    count = np.count_nonzero(filled.any(0))
    journal.warn(f"{name} holds {word} in {count:,} pixels, which are taken as unobserved")
    return filled


def refuse_copies(channels: Sequence[ChannelMap]) -> None:
    """One map under two frequencies passes for a sky with no noise, and takes all the weight."""
    samples = [c.values[0, :: c.grid.size // 2048 | 1].astype(float) for c in channels]

    def alike(one: int, other: int) -> bool:
        same_grid = channels[one].grid.size == channels[other].grid.size
        return same_grid and _proportional(samples[one], samples[other])

    for index, channel in enumerate(channels):
        twins = [channels[other] for other in range(index) if alike(index, other)]
        # A simulation of one component with no noise is alike in every channel.
        if twins and not all(alike(index, other) for other in range(len(channels))):
            cause = f"its pixels are a copy of those of {twins[0].source} ({twins[0].name})"
            raise InputError(channel.source, cause, f"Give the map of {channel.name} itself")


def without_masked_junk(
    channels: Sequence[ChannelMap], mask: Flags, journal: Journal
) -> list[ChannelMap]:
    """Masked pixels that are far rougher than any sky seen by the other channels become holes.

    Filters that change with scale would spread them over the sky that is kept.
    """
    found = list(channels)
    own = [i for i, c in enumerate(channels) if c.grid.size == len(mask) and not c.band.template_of]
    if len(own) < 2 or mask.all():
        return found
    inside = np.flatnonzero(mask)[:: np.count_nonzero(mask) // SAMPLES + 1]
    usual = {i: _median(_roughness(channels[i], inside)) for i in own}
    masked = np.flatnonzero(~mask)
    for index in own:
        channel = channels[index]
        rough = _roughness(channel, masked)
        pixels, rough = (each[rough > ROUGHEST * usual[index]] for each in (masked, rough))
        if not len(pixels):
            continue
        around = np.c_[pixels, channel.grid.neighbours(pixels)]
        nearest = sorted(set(own) - {index}, key=lambda i: _leeway(channel, channels[i]))[:2]
        allowed = [
            _leeway(channel, channels[i]) * np.maximum(_roughness(channels[i], around), usual[i])
            for i in nearest
        ]
        # Either neighbour in frequency vouches for the pixel, and so does having none to ask.
        pixels = pixels[rough > ROUGHEST * np.max(allowed, axis=(0, 2))]
        if len(pixels):
            journal.warn(
                f"{channel.source} has {len(pixels):,} masked pixels that no other channel bears "
                "out, which are taken as unobserved"
            )
            found[index] = _blanked(channel, pixels)
    return found


def _proportional(first: Array, second: Array) -> bool:
    seen = np.isfinite(first + second)
    x, y = first[seen], second[seen]
    if len(x) < 20:
        return False
    size, x, y = np.linalg.norm(y), x - x.mean(), y - y.mean()
    varies = x.any() and np.linalg.norm(y) > 100 * COPY_WITHIN * size
    return bool(varies and np.linalg.norm(y - x * (x @ y) / (x @ x)) < COPY_WITHIN * size)


def _roughness(channel: ChannelMap, pixels: Array) -> Array:
    """The largest second difference along the rows, of any Stokes parameter; NaN by a hole."""
    before, after = (channel.values.take(pixels + step, axis=1, mode="clip") for step in (-1, 1))
    return np.asarray(np.fmax.reduce(np.abs(before + after - 2 * channel.values[:, pixels])))


def _median(values: Array) -> float:
    seen = values[np.isfinite(values)]
    return float(np.median(seen)) if len(seen) else np.inf


def _leeway(channel: ChannelMap, other: ChannelMap) -> float:
    """How much rougher the same sky can be in `channel`, by its frequency and its beam."""
    octaves = abs(np.log2(channel.band.frequency / other.band.frequency))
    pixel = np.degrees(np.sqrt(channel.grid.pixel_area)) * 60
    sharper = max(np.hypot(other.beam.fwhm, pixel) / np.hypot(channel.beam.fwhm, pixel), 1)
    return float(2 ** (STEEPEST_LAW * octaves) * sharper**4)


def _blanked(channel: ChannelMap, pixels: Array) -> ChannelMap:
    def blank(rows: Array, value: float) -> Array:
        rows = rows.copy()
        rows[:, pixels] = value
        return rows

    variance, splits = channel.variance, channel.splits
    return replace(
        channel,
        values=blank(channel.values, np.nan),
        variance=variance
        if variance is None or variance.shape[1] == 1
        else blank(variance, np.inf),
        splits=splits and (blank(splits[0], np.nan), blank(splits[1], np.nan)),
    )
