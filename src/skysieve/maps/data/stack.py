"""Channel maps made fit for transforms: on one grid, with their holes filled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.layout import Layout, pad
from skysieve.maps.pixels.geometry import Grid, Modes
from skysieve.maps.pixels.linear import BLOCK, gram, mix_modes, mix_pixels, over_blocks
from skysieve.maps.pixels.masks import Filler, fill_depth
from skysieve.maps.pixels.offsets import LowOrders

MOST_SAMPLES = 2**16
NEGLIGIBLE = 1e-7  # of the largest weight: below single precision
LARGE_SCALES = 4  # they end at lmax over this


class Combination(NamedTuple):
    """The maps in `stack` are rows[map, channel] times the channels."""

    rows: Array
    stack: Stack


@dataclass(frozen=True, eq=False)
class Stack:
    """values: by channel, finite [stokes, pixel] on the layout's grid; never written to.

    Where pixels are weighted unevenly an offset would print the weights on the maps, so offsets and
    dipoles are first taken out by `low_orders`, and kept as removed[channel, stokes, order].

    To spare transforms, `components` and then `large_scales` stand in for the channels where they
    can, and `masked` keeps what `masked_channels` made.
    """

    layout: Layout
    values: tuple[Array, ...]
    low_orders: LowOrders | None = None
    removed: Array | None = None
    components: Combination | None = None
    masked: dict[tuple[int, int], Array] = field(default_factory=dict, init=False)

    @cached_property
    def coefficients(self) -> Array:
        """[channel, field, mode], up to the layout's lmax."""
        return analyse_all(self.layout, self.values, self.layout.lmax)

    @cached_property
    def pixel_product(self) -> Array:
        """[channel, channel]: the integral over the sphere, by the quadrature of `analyse`."""
        grid, factor = self.layout.grid, self.layout.grid.quadrature()

        def work(block: slice) -> Array:
            parts = np.stack([own[:, block] for own in self.values], dtype=float)
            parts *= factor[block].astype(float)
            return gram(parts.reshape(len(parts), -1))

        return np.asarray(sum(over_blocks(work, grid.size, BLOCK // 4)) * grid.pixel_area)

    @cached_property
    def large_scales(self) -> Stack:
        return Stack(self.layout.up_to(self.layout.lmax // LARGE_SCALES), self.values)

    def reduced(self, weights: Array, lmax: int) -> tuple[Stack, Array]:
        """The stack that spares most work for weights[..., channel], and their like in it."""
        if self.components is None:
            return self, weights
        rows, few = self.components
        own, size = weights @ np.linalg.pinv(rows), np.abs(weights).max(-1, keepdims=True)
        if np.all(np.abs(own @ rows - weights) <= NEGLIGIBLE * size):
            return few, own
        return self.large_scales if lmax <= self.large_scales.layout.lmax else self, weights

    def mixed(self, weights: Array, modes: Modes) -> Array:
        """As `mix_modes`, of its coefficients."""
        stack, weights = self.reduced(weights, modes.lmax)
        return mix_modes(weights, stack.coefficients, modes)

    def with_layout(self, layout: Layout) -> Stack:
        """The same maps, and any transforms already made of them."""
        return self._keeping(replace(self, layout=layout))

    def with_components(self, rows: Array) -> Stack:
        """For channels with one beam and no holes. The rows must whiten their noise."""
        layout, size = self.layout, len(rows)
        layout = replace(
            layout,
            **{n: getattr(layout, n)[:size] for n in ("fwhm", "transfer", "patterns", "holes")},
            names=("",) * size,
            reach=np.full(size, layout.reach.min()),
            noise=np.ones_like(layout.noise[:size]),
            predictors=np.zeros((size, size)),
        )
        few = Stack(layout, tuple(mix_pixels(rows, self.values)))
        vars(few)["pixel_product"] = rows @ self.pixel_product @ rows.T
        return self._keeping(replace(self, components=Combination(rows, few)))

    def _keeping(self, changed: Stack) -> Stack:
        for name in vars(self).keys() & {"coefficients", "pixel_product", "large_scales", "masked"}:
            vars(changed)[name] = vars(self)[name]
        return changed


def analyse_all(
    layout: Layout, maps: Sequence[Array] | Array, lmax: int, weights: Array | None = None
) -> Array:
    """[map, field, mode], of the maps times weights[pixel]."""
    found = np.empty((len(maps), len(maps[0]), len(layout.grid.modes(lmax).ell)), np.complex64)
    for target, values in zip(found, maps, strict=True):
        weighted = values if weights is None else values * weights
        target[:] = layout.grid.analyse(weighted, lmax, layout.spin)
    return found


def make_stack(layout: Layout, values: Sequence[Array], *, reuse: bool = False) -> Stack:
    """From values[channel][stokes, pixel] on the layout's grid, which are ignored in its holes.

    With `reuse`, those that are writable are overwritten.
    """
    if layout.region is None and not layout.uneven:
        return Stack(layout, tuple(values))
    maps = [own if reuse and own.flags.writeable else own.copy() for own in values]
    for own, hole in zip(maps, layout.holes, strict=True):
        if hole is not None:
            np.copyto(own, 0, where=hole)
    low_orders = find_low_orders(layout, layout.region)
    removed = np.array([low_orders.remove(own) for own in maps]) if low_orders else None
    _fill(layout, maps)
    return Stack(layout, tuple(maps), low_orders, removed)


def find_low_orders(
    layout: Layout, weights: Array | None, grid: Grid | None = None
) -> LowOrders | None:
    """On `grid`, or the layout's. None for polarisation on the sphere, which has no such orders."""
    if layout.spin and not layout.grid.has_border:
        return None
    return LowOrders(grid or layout.grid, weights, gradient=layout.padded)


def regrid(values: Array, native: Grid, sky: Grid, grid: Grid, spin: int) -> Array:
    """A channel's values[stokes, pixel] on the working grid, with NaN where there are none."""
    if native.size == sky.size:
        return pad(values, sky, grid, np.nan)
    hole, filled = find_hole(values), values.copy()
    if hole is not None:
        mean = 0 if spin else values[:, ~hole].mean(1, keepdims=True)
        filled -= mean
        Filler(native, hole, fill_depth(native, 0)).fill(filled)
        filled += mean
    modes = native.modes(native.highest_ell)
    coefficients = native.analyse(filled, modes.lmax, spin)
    # One refinement: a single pass is not accurate up to the grid's limit.
    filled -= native.synthesise(coefficients, spin=spin)
    coefficients += native.analyse(filled, modes.lmax, spin)
    taper = regrid_taper(native, np.arange(modes.lmax + 1))
    fine = grid.synthesise(modes.scale(coefficients, taper), spin=spin)
    if hole is not None:
        fine[:, native.nearest(hole, grid)] = np.nan
    return fine


def regrid_taper(native: Grid, ell: Array) -> Array:
    """What `regrid` keeps of each multipole: all up to the coarse grid's band limit."""
    beyond = np.clip((ell - native.lmax) / (native.highest_ell + 1 - native.lmax), 0, 1)
    return np.asarray((1 + np.cos(np.pi * beyond)) / 2)


def find_hole(values: Array) -> Flags | None:
    if np.isfinite(values.sum()):
        return None
    hole = np.zeros(values.shape[-1], bool)  # its pages take no memory until they are written
    hole[~np.isfinite(values).all(0)] = True
    return hole


def union(regions: Sequence[Flags | None]) -> Flags | None:
    present = [region for region in regions if region is not None]
    return reduce(np.logical_or, present) if present else None


def find_predictors(values: Sequence[Array], holes: Sequence[Flags | None], region: Flags) -> Array:
    """[channel, channel]: each channel that has holes of its own, regressed on the others."""
    predictors = np.zeros((len(values), len(values)))
    missing = union(holes)
    if missing is None or all(h is not None and np.array_equal(h, missing) for h in holes):
        return predictors
    pixels = np.flatnonzero(region)
    pixels = pixels[:: len(pixels) // MOST_SAMPLES | 1]
    sample = np.array([own[:, pixels] for own in values], float)
    sample = (sample - sample.mean(-1, keepdims=True)).reshape(len(values), -1)
    scale = np.linalg.norm(sample, axis=1) + 1e-300
    correlation = sample @ sample.T / np.outer(scale, scale)
    for channel, hole in enumerate(holes):
        if hole is None:
            continue
        # A channel that lacks much of the same sky has nothing to say about it.
        helpful = np.array([h is None or np.mean(h[hole]) < 0.5 for h in holes])
        among = correlation[np.ix_(helpful, helpful)] + 1e-12 * np.eye(helpful.sum())
        slopes = np.linalg.solve(among, correlation[helpful, channel])
        predictors[channel, helpful] = slopes * scale[channel] / scale[helpful]
    return predictors


def _fill(layout: Layout, maps: list[Array]) -> None:
    """Predict each hole from the other channels, and continue what they miss from its edge."""
    depth = fill_depth(layout.grid, layout.blur)
    fillers: dict[int, Filler] = {}
    for channel, hole in enumerate(layout.holes):
        if hole is None:
            continue
        twins = (f for c, f in fillers.items() if np.array_equal(np.asarray(layout.holes[c]), hole))
        fillers[channel] = next(twins, None) or Filler(layout.grid, hole, depth)
        fillers[channel].fill(maps[channel])
    corrections = {}
    for channel, filler in fillers.items():
        if layout.predictors[channel].any():
            # Filling is linear, so only what it misses of the prediction has to be added.
            near = filler.pixels
            exact = np.tensordot(layout.predictors[channel], [own[:, near] for own in maps], 1)
            smooth = np.zeros_like(maps[channel])
            smooth[:, near] = exact
            filler.fill(smooth)
            corrections[channel] = near, exact - smooth[:, near]
    for channel, (near, correction) in corrections.items():
        maps[channel][:, near] += correction


def restack(layout: Layout, values: Sequence[Array]) -> Stack:
    """Other maps of the same channels. Their own gaps are added to the layout's holes."""
    gaps = [find_hole(own) for own in values]
    holes = tuple(union(pair) for pair in zip(layout.holes, gaps, strict=True))
    missing = union(gaps)
    if missing is not None:
        region = ~missing if layout.region is None else layout.region & ~missing
        layout = replace(layout, holes=holes, region=region)
    return make_stack(layout, _turned_back(values, layout.angles))


def rebuilt(stack: Stack, layout: Layout) -> Stack:
    """The stack that `restack` would make of the same inputs for another region, or angles."""
    values, angles = list(stack.values), layout.angles
    if stack.low_orders and stack.removed is not None:
        values = [
            own + stack.low_orders.map(low) for own, low in zip(values, stack.removed, strict=True)
        ]
    if angles is not None and stack.layout.angles is not None:
        angles = angles - stack.layout.angles
    copied = stack.removed is not None or angles is not None
    return make_stack(layout, _turned_back(values, angles), reuse=copied)


def of_channels(stack: Stack, kept: Array) -> Stack:
    """With only these channels, in the same region. No other has a part in filling their holes."""
    layout = stack.layout
    names, patterns, holes, values = (
        tuple(own[index] for index in kept)
        for own in (layout.names, layout.patterns, layout.holes, stack.values)
    )
    region = np.ones(layout.grid.size, bool) if layout.region is None else layout.region
    layout = replace(
        layout,
        **{name: getattr(layout, name)[kept] for name in ("fwhm", "transfer", "reach", "noise")},
        names=names,
        patterns=patterns,
        holes=holes,
        predictors=find_predictors(values, holes, region),
    )
    removed = None if stack.removed is None else stack.removed[kept]
    return rebuilt(Stack(layout, values, stack.low_orders, removed), layout)


def _turned_back(values: Sequence[Array], angles: Array | None) -> Sequence[Array]:
    if angles is None:
        return values
    cos, sin = np.cos(2 * angles), np.sin(2 * angles)
    turns = np.array([[cos, sin], [-sin, cos]], np.float32).transpose(2, 0, 1)
    return [turn @ own for turn, own in zip(turns, values, strict=True)]


def filter_maps(stack: Stack, weights: Array, pixels: Array | slice = slice(None)) -> Array:
    """[output, stokes, pixel] at these `pixels`, from weights[field or 1, ell, output, channel].

    The last row is applied to the pixels, so that no scale is lost, and only the difference from it
    goes through a transform. Weights that do not depend on ell cost none.
    """
    layout = stack.layout
    stack, weights = stack.reduced(weights, layout.lmax)
    rest = weights[:, -1].mean(0)
    size = np.abs(weights).max(axis=(0, 1)) * NEGLIGIBLE
    if layout.grid.complete and np.any(np.abs(weights - rest) > size):
        rest = 0 * rest if layout.lmax == layout.grid.lmax else rest
    values = [own[:, pixels] for own in stack.values]
    if np.any(np.abs(rest) > size):
        maps = mix_pixels(rest, values)
    else:
        maps = np.zeros((len(rest), *values[0].shape), np.float32)
    change = weights[:, :-1] - rest
    needed = np.any(np.abs(change) > size, axis=(0, 3))
    if needed.any():
        modes = layout.grid.modes(max(np.flatnonzero(needed.any(1))[-1], 2))
        outputs = np.flatnonzero(needed.any(0))
        mixed = mix_modes(change[:, :, outputs], stack.coefficients, modes)
        for output, coefficients in zip(outputs, mixed, strict=True):
            maps[output] += layout.grid.synthesise(coefficients, spin=layout.spin)[:, pixels]
    return maps
