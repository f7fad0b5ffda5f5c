"""Putting a channel on the grid of the fit, when that is not its own."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.channels import Beam, ChannelMap
from skysieve.maps.pixels.native import Native
from skysieve.maps.pixels.scattered import Scattered


def on_working_grid(channel: ChannelMap, native: Native, even_depth: bool) -> ChannelMap:
    """With `even_depth`, the channel's one level of noise holds for an area, not for a pixel."""
    channel, samples = _turned(channel, native), native.samples
    if samples is None:
        return channel
    fields = [(slice(0, 1), 0)] * (len(channel.values) != 2)
    fields += [(slice(-2, None), 2)] * channel.polarised

    def carry(values: Array) -> Array:
        found = np.full((len(values), samples.grid.size), np.nan, np.float32)
        for rows, spin in fields:
            found[rows] = samples.to_grid(values[rows][:, native.on_sky], spin)
        return found

    values, remainder = carry(channel.values), np.array(channel.values[:, native.on_sky])
    for rows, spin in fields:
        remainder[rows] -= samples.from_grid(values[rows], spin)
    variance, splits, beam = channel.variance, channel.splits, channel.beam
    if variance is not None and even_depth and variance.shape[1] == 1:
        variance = variance * channel.grid.pixel_area / samples.grid.pixel_area
    elif variance is not None:
        variance = np.broadcast_to(variance, channel.values.shape)[:, native.on_sky]
        variance = _variance(np.where(np.isnan(remainder), np.nan, variance), samples)
    if channel.pixel_window:
        beam = Beam(beam.fwhm, channel.transfer(np.arange(samples.grid.highest_ell + 2)))
        channel = replace(channel, facts=channel.facts | {"pixel window": "carried in the beam"})
    return replace(
        channel,
        grid=samples.grid,
        values=values,
        variance=variance,
        splits=splits and (carry(splits[0]), carry(splits[1])),
        beam=beam,
        pixel_window=False,
        remainder=remainder,
    )


def _turned(channel: ChannelMap, native: Native) -> ChannelMap:
    if native.turn is None or not channel.polarised:
        return channel

    def turn(values: Array) -> Array:
        return np.concatenate([values[:-2], native.turned(values[-2:])])

    variance, splits = channel.variance, channel.splits
    if variance is not None:
        pair = native.turned_variance(variance[-2:])
        others = np.broadcast_to(variance[:-2], (len(variance) - 2, pair.shape[1]))
        variance = np.concatenate([others, pair])
    halves = splits and (turn(splits[0]), turn(splits[1]))
    return replace(channel, values=turn(channel.values), variance=variance, splits=halves)


def _variance(variance: Array, samples: Scattered) -> Array:
    """That of the white noise on the grid which has the same power as variance[stokes, sample]."""
    depth = [samples.average(row[None] * samples.area)[0] for row in variance]
    found = np.array(depth, np.float32) / np.float32(samples.grid.pixel_area)
    low, high = (each.reduce(found, axis=1, keepdims=True) for each in (np.fmin, np.fmax))
    return np.nan_to_num(found if np.any(high > 1.001 * low) else high, nan=np.inf, posinf=np.inf)
