"""Weighting the channels over the sky, after their beams have been matched."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import Stack, find_low_orders
from skysieve.maps.pixels.geometry import Modes
from skysieve.maps.pixels.masks import apodise

FAINTEST_RATIO = 0.005  # a channel is not deconvolved beyond this
TAPER_END = 1.25  # of a tier's last multipole
TIER_GROWTH = 1.4  # channels that fade within this factor in ell share their transforms
NSIDE_PER_ELL = 0.6  # enough to weight maps of that band limit


@dataclass(frozen=True, eq=False)
class Weighting:
    """taper: the region, apodised. weights: that over the noise's rms. [pixel], or None if even."""

    taper: Array | None = None
    weights: Array | None = None


def make_weighting(layout: Layout) -> Weighting:
    taper = None
    if layout.region is not None:
        width = layout.margin(8 if layout.grid.has_border else 4, 2)
        for narrower in (1, 2, 4, np.inf):  # until half of a ragged region is left
            taper = apodise(layout.grid, layout.region, width / narrower)
            if 2 * np.sum(taper**2) > np.count_nonzero(layout.region):
                break
    patterns = [pattern for pattern in layout.patterns if pattern is not None]
    if not patterns:
        return Weighting(taper, taper)
    variance = sum(pattern.mean(0) for pattern in patterns) + len(layout.patterns) - len(patterns)
    return Weighting(taper, (1 if taper is None else taper) / np.sqrt(variance))


def last_binned(layout: Layout) -> int:
    return min(layout.lmax, layout.grid.lmax)


def tiers(layout: Layout) -> Iterator[tuple[int, int, Flags, Array]]:
    """Ranges of multipoles, the channels that reach over each, and the gain[channel, ell] that
    gives those one beam."""
    top, first = last_binned(layout), 2
    faded = layout.ratio < FAINTEST_RATIO
    ends = np.where(faded.any(1), faded.argmax(1) / TAPER_END, top).astype(int)
    ends = np.minimum(np.minimum(ends, layout.reach), top)
    for last in np.unique(np.append(ends, top)):
        live = ends >= last
        if (last < top and last < max(TIER_GROWTH * first, 16)) or not live.any():
            continue
        ell = np.arange(min(int(last * TAPER_END), layout.lmax + 1))
        beyond = np.clip((ell - last) / (last * (TAPER_END - 1)), 0, 1)
        taper = 1.0 if layout.same_beam else (1 + np.cos(np.pi * beyond)) / 2
        yield first, int(last), live, taper * live[:, None] / layout.ratio[:, ell]
        first = int(last) + 1


def masked_channels(stack: Stack, weights: Array, gain: Array, modes: Modes) -> Array:
    """`matched_coefficients` of one of the stack's `tiers`.

    Under even noise the fit and the CMB's map weight the sky alike, so they are kept.
    """
    make = partial(matched_coefficients, stack.layout, stack.coefficients, weights, gain, modes)
    if stack.layout.uneven:
        return make()
    if (key := (hash(weights.tobytes()), hash(gain.tobytes()))) not in stack.masked:
        stack.masked[key] = make()
    return stack.masked[key]


def matched_coefficients(
    layout: Layout, coefficients: Array, weights: Array, gain: Array, modes: Modes
) -> Array:
    """[channel, field, mode]: of the channels times gain[channel, ell], then weights[pixel]."""
    grid = layout.grid.coarser(NSIDE_PER_ELL * gain.shape[1])
    weights = layout.grid.average(weights, grid)
    found = np.zeros((len(gain), len(layout.stokes), len(modes.ell)), np.complex64)
    wide, low_orders = grid.modes(gain.shape[1] - 1), find_low_orders(layout, weights**2, grid)
    for channel in np.flatnonzero(gain.any(1)):
        matched = wide.scale(coefficients[channel, :, : len(wide.ell)], gain[channel])
        maps = grid.synthesise(matched, spin=layout.spin)
        if low_orders:
            low_orders.remove(maps)
        maps *= weights
        found[channel] = grid.analyse(maps, modes.lmax, layout.spin)
    return found
