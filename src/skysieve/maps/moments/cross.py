"""The channels' cross-spectra, under the window of the power spectra.

B must hold none of the CMB's E. Where the sky has holes it is purified. Where it is whole, and only
masked, the CMB's E is known everywhere: its leak is subtracted, which keeps the largest scales.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.covariance import Binned, bin_edges, mode_product
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import Stack
from skysieve.maps.data.weighting import FAINTEST_RATIO, last_binned, tiers
from skysieve.maps.pixels.linear import invert_scaled
from skysieve.maps.power.bands import FAINTEST_BEAM, response_rows, usable_beams
from skysieve.maps.power.window import Window

FEWEST_MODES = 10
MODES_A_CHANNEL = 6  # for weights that are measured
NODES = 80  # multipoles at which a factor on the noise is sampled
PER_ROW = ("covariance", "noise", "leaked", "scale", "ell", "mixed", "difference")


@dataclass(frozen=True, eq=False)
class CrossSpectra:
    """Means over ranges of multipoles, with the beams divided out. Each array is [row, ...].

    covariance  [channel, channel]; zero where a channel is not `live`.
    noise       [channel, node]: its sum is the stated noise, by the multipoles that it comes from.
    leaked      [channel, channel]: what subtracting the CMB's E changes in the noise of B.
    scale       the mean that a sky of unit C_l would give.
    modes, count  degrees of freedom in the range, and how many of them the mask leaves.
    field       0 for T or E, 1 for B.
    first, ell  the first and the mean multipole.
    group       rows that share a number are one bin of the fit; -1 for those that it leaves out.
    mixed       [channel, channel]: E times B, weighted as this row is.
    difference  as `covariance`, of half the difference of the splits.
    """

    covariance: Array
    noise: Array
    leaked: Array
    live: Flags
    scale: Array
    modes: Array
    count: Array
    field: Array
    first: Array
    ell: Array
    group: Array
    nodes: Array
    mixed: Array | None = None
    difference: Array | None = None

    @classmethod
    def from_binned(cls, binned: Binned, layout: Layout) -> CrossSpectra:
        nodes, (first, ell, _) = np.unique(binned.ell[:, 1]), binned.ell.T
        live = binned.live
        return cls(
            covariance=binned.covariance * live[:, None] * live[..., None],
            noise=np.where(live, binned.noise, 0)[..., None] * (ell[:, None] == nodes)[:, None],
            leaked=np.zeros_like(binned.covariance),
            live=live,
            scale=layout.envelope[ell.astype(int)] ** 2,
            modes=binned.count,
            count=binned.count,
            field=binned.field,
            first=first,
            ell=ell,
            group=np.arange(len(ell)),
            nodes=nodes,
        )

    def binned(self) -> CrossSpectra:
        """One row for each group."""
        members = self.group == np.unique(self.group[self.group >= 0])[:, None]
        mean, leader = members * self.modes / (members @ self.modes)[:, None], members.argmax(1)
        found = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        for name, values in found.items():
            if name in ("modes", "count"):
                found[name] = members @ values
            elif name != "nodes" and values is not None:
                found[name] = np.tensordot(mean, values, 1) if name in PER_ROW else values[leader]
        return CrossSpectra(**found)


def cmb_window(window: Window, layout: Layout) -> Window:
    """The window for the CMB's polarisation, with the same bands."""
    if layout.holed or not window.purify:
        return window
    return window.without_e()


def beam_gain(window: Window, layout: Layout, size: int) -> tuple[Array, Array]:
    """[ell]: the transfer of the channels once they are matched, and that by which to divide."""
    beam = np.zeros(max(size, window.lmax + 1))
    beam[: layout.lmax + 1] = layout.envelope[: layout.lmax + 1][: len(beam)]
    divisor = np.maximum(beam, FAINTEST_BEAM)
    divisor[: window.lmax + 1] = usable_beams(window, beam[None, : window.lmax + 1])[0][0]
    return beam[:size], divisor[:size]


def measure_cross(
    stack: Stack, difference: Stack | None, window: Window, cmb: Array
) -> CrossSpectra:
    """Of Q and U, in rows that cross no edge of the window's bands. `cmb` is its column."""
    layout = stack.layout
    ranges = list(_ranges(layout, window))
    edges = np.unique(np.concatenate([window.edges, *(own for own, _, _ in ranges)]))
    before = np.append(0, np.cumsum(window.grid.modes(edges[-1] - 1).per_ell))
    filled = np.diff(before[np.minimum(edges, len(before) - 1)]) > 0
    fine = window.with_edges(np.append(edges[:-1][filled], edges[-1]))
    size, first = fine.lmax + 1, fine.edges[:-1]
    beam, divisor = beam_gain(window, layout, size)
    gains = np.array([fine.emphasis(field) ** 2 / divisor**2 for field in "EB"])
    rows = [response_rows(fine, name, own) for name, own in zip(("EE", "BB"), gains, strict=True)]
    # Noise is alike in E and B, and reaches B from both unless it is purified.
    crossing = fine.rows(gains[1], (2, 2))[1] * fine.e_subtracted
    spread = np.array([rows[0].sum(1), rows[1].sum(1) + crossing])
    nodes = np.unique(np.geomspace(2, size, NODES).round())
    hats = np.array([np.interp(np.arange(size), nodes, unit) for unit in np.eye(len(nodes))])
    levels, share = _noise_levels(layout, fine)

    shape = (2, len(first), len(cmb))
    covariance, mixed, halves, leaked = np.zeros((4, *shape, len(cmb)))
    noise, live, group = (
        np.zeros((*shape, len(nodes))),
        np.zeros(shape, bool),
        np.full(shape[1], -1),
    )
    for bins, alive, gain in ranges:
        own = np.flatnonzero((first >= bins[0]) & ((first < bins[-1]) | (bins is ranges[-1][0])))
        top = min(gain.shape[1], size)
        spectra = np.zeros((len(cmb), size))
        spectra[:, :top] = (layout.noise[:, :top] * gain[:, :top] ** 2)[:, :top]
        if _takes_pixels(layout, fine):  # the pixels bring the noise of smaller scales with them
            spectra[:, top:] = layout.noise[:, -1:] * (gain[:, top - 1 : top] >= 1)
        noise[:, own] = (spread[:, own, None] * spectra) @ hats.T * levels[:, None, :, None]
        live[:, own], group[own] = alive, bins[np.searchsorted(bins, first[own], "right") - 1]
        template = _e_weights(stack, gain[:, :top], cmb) if fine.e_subtracted else None
        found = _masked(stack, gain[:, :top], fine, cmb, template)
        covariance[:, own], mixed[:, own] = _products(found, fine, gains, own)
        if difference is not None:
            found = _masked(difference, gain[:, :top], fine, cmb, template)
            halves[:, own] = _products(found, fine, gains, own)[0]
        if template is not None:
            shared = spectra[:, :top] * levels[0, :, None] * template
            shared -= cmb[:, None] * np.sum(shared * template, axis=0) / 2
            half = (crossing[own, :top] @ shared.T)[..., None] * cmb * alive * alive[:, None]
            leaked[1, own] = -half - half.mT
    group[first >= ranges[-1][0][-1]] = -1
    modes = np.tile(fine.members @ fine.mode_counts, 2)

    def flat(values: Array) -> Array:
        return values.reshape(-1, *values.shape[2:])

    return CrossSpectra(
        covariance=flat(covariance),
        noise=flat(noise),
        leaked=flat(leaked),
        live=flat(live),
        scale=np.concatenate([rows[0].sum(1) @ beam**2, rows[1].sum(1) @ beam**2]),
        modes=modes,
        count=modes * share,
        field=np.repeat([0, 1], len(first)),
        first=np.tile(first, 2),
        ell=np.tile(fine.averaging @ np.arange(size), 2),
        group=np.append(group, np.where(group < 0, -1, group + size)),
        nodes=nodes,
        mixed=flat(mixed),
        difference=None if difference is None else flat(halves),
    )


def _ranges(layout: Layout, window: Window) -> Iterator[tuple[Array, Flags, Array]]:
    """As `tiers`, with the edges of each one's bins. The last goes on as far as the window does."""
    found, per_ell = list(tiers(layout)), window.grid.modes(last_binned(layout)).per_ell
    fewest = FEWEST_MODES / window.mean_square
    for first, last, live, gain in found:
        if last == found[-1][1]:
            ratio = layout.ratio[:, : layout.lmax + 1]
            gain = live[:, None] / np.maximum(ratio, FAINTEST_RATIO / 10)
        yield bin_edges(per_ell, first, min(last, len(per_ell) - 1), fewest), live, gain


def _e_weights(stack: Stack, gain: Array, cmb: Array) -> Array:
    """[channel, ell]: unit response to the CMB, and the least variance of B over the whole sky.

    The foregrounds of B are like those of E, but weights made from E would cancel some of its CMB.
    """
    modes, live = stack.layout.grid.modes(gain.shape[1] - 1), gain.any(1)
    matched = modes.scale(stack.coefficients[live, 1, : len(modes.ell)], gain[live])
    last, weights = min(modes.lmax, last_binned(stack.layout)), np.zeros(gain.shape)
    for low, high in pairwise(bin_edges(modes.per_ell, 2, last, MODES_A_CHANNEL * len(matched))):
        span = slice(*modes.start[[low, high]])
        own = invert_scaled(mode_product(matched[:, span], modes.count[span])) @ cmb[live]
        weights[live, low:] = own[:, None] / (own @ cmb[live])
    return weights


def _takes_pixels(layout: Layout, window: Window) -> bool:
    """Whether only the change of a channel's beam is to go through a transform. One would alias at
    a hole's edge and turn E into B, and would ring round a source that is as sharp as a pixel."""
    return window.purify or (layout.same_beam and layout.point_sources is not None)


def _masked(stack: Stack, gain: Array, window: Window, cmb: Array, template: Array | None) -> Array:
    """[field, channel, mode] of the channels times gain[channel, ell], and then the window."""
    layout, size = stack.layout, len(window.grid.modes(window.lmax).ell)
    found, modes = (
        np.zeros((2, len(gain), size), np.complex64),
        layout.grid.modes(gain.shape[1] - 1),
    )
    e_modes = np.zeros((2, len(modes.ell)), np.complex64)

    def through(coefficients: Array, pixels: Array | float = 0.0) -> Array:
        maps = layout.crop(layout.grid.synthesise(coefficients, spin=2) + pixels)
        return np.asarray(window.analyse(maps[:, None])[:, 0])

    for channel in np.flatnonzero(gain.any(1)):
        matched = modes.scale(stack.coefficients[channel, :, : len(modes.ell)], gain[channel])
        if _takes_pixels(layout, window) and gain[channel, -1] >= 1:
            own = stack.coefficients[channel, :, : len(modes.ell)]
            found[:, channel] = through(matched - own, stack.values[channel])
        elif window.needs_maps:
            found[:, channel] = through(matched)
        else:
            found[:, channel, : len(modes.ell)] = matched[:, :size]
        if template is not None:
            e_modes[0] += modes.scale(matched[0], template[channel])
    if template is not None:
        found[1] -= (cmb * gain.any(1)).astype(np.float32)[:, None] * through(e_modes)[1]
    return found


def _products(found: Array, window: Window, gains: Array, bands: Array) -> Sequence[Array]:
    """[field, band, channel, channel]: EE and BB, and EB with the weights of each."""
    modes, count = window.grid.modes(window.lmax), found.shape[1]
    same, mixed = np.zeros((2, 2, len(bands), count, count))
    for place, band in enumerate(bands):
        span = slice(*modes.start[np.minimum(window.edges[band : band + 2], modes.lmax + 1)])
        share = modes.count[span] / modes.count[span].sum()
        for field, gain in enumerate(gains):
            if field == 0 or not np.array_equal(*gains):
                weights = share * gain[modes.ell[span]]
                both = mode_product(found[..., span].reshape(2 * count, -1), weights)
            own = slice(field * count, (field + 1) * count)
            same[field, place], mixed[field, place] = both[own, own], both[:count, count:]
    return same, mixed


def _noise_levels(layout: Layout, window: Window) -> tuple[Array, float]:
    """[field, channel]: each noise pattern's mean under the window. Then the share of the modes
    that the window and those patterns leave independent."""
    squares = np.ones(1) if window.weights is None else window.weights.astype(float) ** 2
    levels = np.ones((2, len(layout.names)))
    shares: list[float] = []
    for channel, pattern in enumerate(layout.patterns):
        weighted = squares
        if pattern is not None:
            pattern = np.nan_to_num(layout.crop(pattern).mean(0), posinf=0)
            weighted = pattern * squares
            levels[:, channel] = weighted.mean() / squares.mean()
        if pattern is not None or not shares:
            shares.append(weighted.mean() ** 2 / np.mean(weighted**2))
    return levels, float(np.mean(shares))
