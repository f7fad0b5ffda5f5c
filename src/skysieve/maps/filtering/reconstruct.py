"""Running the filters over a stack of maps. Everything here is linear in the maps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.stack import Stack, filter_maps
from skysieve.maps.data.weighting import last_binned, make_weighting
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.filtering.pixelwise import patterns_differ, solve_pixels
from skysieve.maps.filtering.wiener import solve_wiener
from skysieve.maps.filtering.zero_level import zero_level
from skysieve.maps.filtering.zones import measured_cmb
from skysieve.maps.pixels.linear import mix_pixels, over_blocks
from skysieve.maps.pixels.masks import grow

FAINTEST_SOLVED = 1e-3  # of the output beam: beyond it the mean noise serves the Wiener filter
MOST_HOLE_KINDS = 16  # sets of missing channels that get filters of their own
# Limits on the variance without those channels, over that with all: for any estimate in the hole;
# for theirs to be better than that from the filled maps; and the same round the hole.
NOISIEST_HOLE, NOISIEST_USED, NOISIEST_MARGIN = 1e6, 100.0, 10.0


@dataclass(eq=False)
class Maps:
    """Each is [component, stokes, pixel] on the layout's grid, NaN where the data are too few.

    `variance` is the noise of `unit`; its last axes have length 1 if it is even. `pixelwise` says
    that the weights changed from pixel to pixel. `level_variance` [pixel or 1] is that of the CMB
    which went with its monopole and dipole, on part of the sky.
    """

    unit: Array
    variance: Array
    wiener: Array | None = None
    pixelwise: bool = False
    steps: int = 0
    converged: bool = True
    level_variance: Array | None = None


def reconstruct(filters: Filters, stack: Stack, *, wiener: bool = True) -> Maps:
    layout, weights = filters.layout, filters.model_weights[None]
    # The solve comes first, so that its work space is gone before the maps take theirs.
    exact = _exact_wiener(filters, stack) if wiener and filters.exact else None
    if layout.same_beam and layout.white and not filters.pseudoinverse and patterns_differ(layout):
        maps = _pixelwise(filters, stack)
    else:
        unit = filter_maps(stack, filters.with_gain(weights))
        maps = Maps(unit, _variance(layout, filters.pixel_variance(weights)))
    apart = wiener and wiener_stands_alone(filters, stack)
    wiener = wiener and not apart
    if exact:
        maps.wiener, maps.steps, maps.converged = exact
    elif wiener and filters.confined:
        maps.wiener = maps.unit + _confined_change(filters, stack)
    elif wiener:
        maps.wiener = filter_maps(stack, filters.with_gain(filters.wiener_weights()))
    if filters.measured is not None:
        _replace_cmb(filters, stack, maps)
    lost = _mend_holes(filters, stack, maps) if layout.holed else None
    _restore_low_orders(filters, stack, maps, lost)
    for each in (maps.unit, maps.variance, maps.wiener):
        if lost is not None and each is not None:
            np.copyto(each, np.nan, where=lost[:, None])
    if apart:
        maps.wiener = wiener_change(filters, stack)(maps.unit)
    return maps


def wiener_stands_alone(filters: Filters, stack: Stack) -> bool:
    """Whether `wiener_change` serves: on a whole, even sphere."""
    layout = filters.layout
    whole = not layout.grid.has_border and layout.region is None and not layout.holed
    even = not layout.uneven and stack.removed is None
    return whole and even and not filters.exact and filters.measured is None


def wiener_change(filters: Filters, stack: Stack) -> Callable[[Array], Array]:
    """Makes the transforms, and gives what then turns unit-response maps into the Wiener ones."""
    parts, weights = filters.wiener_change()
    change = filter_maps(stack, weights) if parts.size else ()
    return lambda unit: mix_pixels(np.c_[np.eye(len(unit)), parts], [*unit, *change])


def _variance(layout: Layout, parts: Array, pixels: Array | slice = slice(None)) -> Array:
    """[component, stokes, pixel] from parts[component, channel]. A noise pattern is taken to be
    smooth on the scale of the filters."""
    uneven = [own is not None for own in layout.patterns]
    variance = parts[:, ~np.array(uneven)].sum(1).astype(np.float32)[:, None, None]
    if not any(uneven):
        return np.asarray(variance)
    patterns = [own[:, pixels] for own in layout.patterns if own is not None]
    found = np.empty((len(parts), *patterns[0].shape), np.float32)
    shares = parts[:, uneven].astype(np.float32)

    def work(block: slice) -> None:
        each = np.stack([own[:, block] for own in patterns])
        if layout.holed:
            each[~np.isfinite(each)] = 1
        found[..., block] = variance + np.tensordot(shares, each, 1)

    over_blocks(work, found.shape[-1])
    return found


def _widened(values: Array, shape: tuple[int, ...]) -> Array:
    return values if values.shape == shape else np.array(np.broadcast_to(values, shape))


def _pixelwise(filters: Filters, stack: Stack) -> Maps:
    layout = filters.layout
    unit, variance = solve_pixels(layout, filters.mixing, stack.values)
    if np.any(filters.gain != 1):
        smoothing = filters.with_gain(np.eye(len(unit))[None, None])
        unit = filter_maps(Stack(layout, tuple(unit)), smoothing)
        variance *= (filters.gain**2 @ layout.modes_per_row / layout.grid.size)[:, None, None]
    return Maps(unit, variance, pixelwise=True)


def _exact_wiener(filters: Filters, stack: Stack) -> tuple[Array, int, bool]:
    """The maps, the steps taken, and whether they converged.

    It solves up to the band limit. Smaller scales are filtered with the mean noise, and fixed.
    """
    layout = filters.layout
    shown = np.flatnonzero(filters.beams.max(0) > FAINTEST_SOLVED)[-1]
    modes = layout.grid.modes(min(last_binned(layout), max(shown, 4)))
    beyond = filters.wiener_weights()
    beyond[:, : modes.lmax + 1] = 0
    beyond[:, layout.modes_per_row == 0] = 0
    solution = solve_wiener(filters, _less(filters, stack, beyond), stack.coefficients, modes.lmax)
    maps = filter_maps(stack, filters.with_gain(beyond))
    smoothed = modes.scale(solution.coefficients, filters.gain[:, None])
    for target, own in zip(maps, smoothed, strict=True):
        target += layout.grid.synthesise(own, spin=layout.spin)
    return maps, solution.steps, solution.converged


def _less(filters: Filters, stack: Stack, weights: Array) -> Iterator[Array]:
    """Each channel, less the sources that these weights find. Few are held at a time."""
    sources = filter_maps(stack, weights) if filters.layout.same_beam else None
    for rows in batched(range(len(stack.values)), len(filters.components), strict=False):
        if sources is None:
            found = filter_maps(stack, -filters.response[:, rows] @ weights)
        else:
            found = mix_pixels(-filters.mixing[list(rows)], sources)
        for own, row in zip(found, rows, strict=True):
            yield np.add(own, stack.values[row], out=own)


def _confined_change(filters: Filters, stack: Stack) -> Array:
    """What the Wiener filter changes in the unit-response maps, in the region of the fit.

    The masked sky is far brighter than the filter expects, and its misfit would ring across the
    rest. It is so far above the noise that it needs no filter.
    """
    layout, taper = filters.layout, make_weighting(filters.layout).taper
    inside = Stack(layout, tuple(own * taper for own in stack.values))
    return filter_maps(inside, filters.with_gain(filters.wiener_weights() - filters.model_weights))


def _replace_cmb(filters: Filters, stack: Stack, maps: Maps) -> None:
    layout, measured, cmb = filters.layout, filters.measured, filters.cmb
    assert measured is not None
    maps.unit[cmb], inside = measured_cmb(filters, stack)
    weights = filters.unit_weights()
    variance = _variance(layout, filters.pixel_variance(weights))[cmb]
    if measured.outer is not None:
        weights[:, :, cmb] = measured.outer
        outside = _variance(layout, filters.pixel_variance(weights))[cmb]
        variance = np.where(inside > 0.5, variance, outside)
    shape = np.broadcast_shapes(maps.variance.shape, variance.shape)
    maps.variance = _widened(maps.variance, shape)
    maps.variance[cmb] = variance
    if maps.wiener is not None:
        alone = Stack(layout, (maps.unit[cmb],))
        maps.wiener[cmb] = filter_maps(alone, measured.share[..., None, None])[0]


def _mend_holes(filters: Filters, stack: Stack, maps: Maps) -> Flags:
    """In and near each hole, use the channels that remain. Returns lost[component, pixel]."""
    layout, size = filters.layout, len(filters.components)
    maps.variance = _widened(maps.variance, maps.unit.shape)
    present = layout.channels_present()
    nowhere = present < size
    near = [
        np.zeros(0, int) if hole is None else np.flatnonzero(_margin(layout, hole, nowhere))
        for hole in layout.holes
    ]
    pixels = np.unique(np.concatenate(near))
    missing = np.zeros((len(near), len(pixels)), bool)
    for row, own in zip(missing, near, strict=True):
        row[np.searchsorted(pixels, own)] = True
    lost = np.zeros((size, len(nowhere)), bool)
    lost[:, nowhere] = True
    keys = np.ascontiguousarray(np.packbits(missing, axis=0).T)
    _, first, kind, counts = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True, True)
    usual = filters.pixel_variance(filters.model_weights[None]).sum(1)
    for index in np.argsort(-counts, kind="stable")[:MOST_HOLE_KINDS]:
        live, here = ~missing[:, first[index]], pixels[kind == index]
        if live.sum() < size:
            continue
        weights = filters.unit_weights(live)
        parts = filters.pixel_variance(weights)
        inside, growth = present[here] < len(live), parts.sum(1) / usual
        unbiased = np.abs(weights[0, 0] @ filters.response[0] - np.eye(size)).max(1) < 1e-6
        growth = np.where(unbiased, growth, np.inf)[:, None]
        lost[:, here] = inside & (growth > NOISIEST_HOLE)
        if maps.pixelwise:
            continue
        use = (growth <= np.where(inside, NOISIEST_USED, NOISIEST_MARGIN))[:, None]
        variance = _variance(layout, parts, here)
        maps.variance[..., here] = np.where(use | inside, variance, maps.variance[..., here])
        if filters.measured is not None:
            use[filters.cmb] = False  # the filled channel serves better than a model that misfits
        if not use.any():
            continue
        targets = [(maps.unit, weights)]
        if maps.wiener is not None and not filters.exact:
            targets.append((maps.wiener, filters.wiener_weights(live)))
        for target, own in targets:
            found = filter_maps(stack, filters.with_gain(own), here)
            target[..., here] = np.where(use, found, target[..., here])
    return lost


def _margin(layout: Layout, hole: Flags, nowhere: Flags) -> Flags:
    """A channel's hole and the sky that the filters mix with it, where any map can be made."""
    return grow(layout.grid, hole & ~nowhere, layout.blur) & ~nowhere


def _restore_low_orders(filters: Filters, stack: Stack, maps: Maps, lost: Flags | None) -> None:
    """Foregrounds keep the zero level and dipole of the inputs. The CMB has neither."""
    layout, cmb = filters.layout, filters.cmb
    targets = [each for each in (maps.unit, maps.wiener) if each is not None]
    if stack.low_orders and stack.removed is not None:
        weights = filters.with_gain(filters.unit_weights())[0, 0]
        for component, amplitudes in enumerate(np.tensordot(weights, stack.removed, 1)):
            low = stack.low_orders.map(amplitudes)
            for target in targets:
                target[component] += low
    if cmb is None or (layout.spin and not layout.grid.has_border):
        return
    seen = None if lost is None or not lost[cmb].any() else ~lost[cmb]
    low, maps.level_variance = zero_level(filters, maps.unit[cmb], seen)
    for target in targets:
        target[cmb] -= low
