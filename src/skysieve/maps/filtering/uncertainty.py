"""The errors of the maps: noise, the parameters' uncertainty, and the model's misfit."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.data.stack import Stack, filter_maps, make_stack, union
from skysieve.maps.filtering.filters import Filters
from skysieve.maps.filtering.point_sources import under_point_sources
from skysieve.maps.filtering.reconstruct import Maps
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.pixels.geometry import Grid
from skysieve.maps.pixels.linear import matrix_power, over_blocks
from skysieve.maps.pixels.masks import distances, grow, pixel_side


def leakage(filters: Filters, fit: Fit) -> Array:
    """[direction, field, ell, component, source]: W dA, the part of each source that enters each
    unit-response map, for a 1-sigma error along each of a set of independent directions."""
    errors = fit.errors + 1e-300
    steps = matrix_power(fit.covariance / errors / errors[:, None], 0.5) * errors
    changes = np.tensordot(steps, fit.model.derivatives(fit.theta), 1)
    weights = filters.unit_weights() * filters.layout.ratio.T[:, None]
    if filters.measured is not None:
        weights[:, :, filters.cmb] = 0  # they do not rest on the parameters
    found = weights @ changes[:, None, None]
    return np.broadcast_to(found, (len(found), len(filters.sources), *found.shape[2:]))


def error_maps(
    filters: Filters,
    stack: Stack,
    fit: Fit,
    maps: Maps,
    excess: Array,
    local: Array | None,
    beam: float,
) -> Array:
    """[component, stokes, pixel]: 1-sigma errors of unit-response maps of up to `beam` arcmin.

    Misfit raises the noise power by excess[field, ell, component], in the pattern local[pixel].
    The errors may take the place of `maps.variance` in memory.
    """
    unit, weights = maps.unit, filters.unit_weights()
    stated, grown = (filters.pixel_variance(weights, each).sum(1) for each in (1.0, excess))
    inflation = (grown / (stated + 1e-300)).astype(np.float32)[:, None, None]
    steepness = np.ones_like(inflation)
    if filters.measured is not None:
        steepness[filters.cmb] = 0.5  # those weights avoid most of the misfit
    # The leaks are those of the large scales, where the sources are.
    leaks = leakage(filters, fit)[:, 0, 2].astype(np.float32)
    sample = unit[..., :: unit.shape[-1] // 4096 | 1]
    seen = np.isfinite(sample)
    zero = np.sum(sample, -1, where=seen, keepdims=True)
    zero /= np.maximum(seen.sum(-1, keepdims=True), 1)
    even = maps.variance.shape[-1] == 1
    errors = maps.variance if maps.variance.shape == unit.shape else np.empty_like(unit)

    def work(block: slice) -> None:
        sources = unit[..., block] - zero
        if filters.layout.holed:
            np.copyto(sources, 0, where=np.isnan(sources))
        factor = (
            inflation if local is None else np.maximum(inflation * local[block] ** steepness, 1)
        )
        total = np.multiply(maps.variance[..., slice(None) if even else block], factor)
        for leak in leaks:
            leaked = (leak @ sources.reshape(len(unit), -1)).reshape(sources.shape)
            total = np.add(np.square(leaked, out=leaked), total, out=leaked)
        np.sqrt(total, out=errors[..., block])

    over_blocks(work, unit.shape[-1])
    if under := under_point_sources(stack, unit, beam):
        errors[..., under[0]] = np.hypot(errors[..., under[0]], under[1])
        if filters.cmb is not None and not filters.layout.spin:
            # They also move the monopole and dipole that were removed.
            level = np.nansum(under[1][filters.cmb]) / errors[0].size
            np.hypot(errors[filters.cmb], level, out=errors[filters.cmb])
    if maps.level_variance is not None:
        errors[filters.cmb] = np.sqrt(errors[filters.cmb] ** 2 + maps.level_variance)
    if edge := edge_variance(filters, stack, beam):
        errors[..., edge[0]] = np.sqrt(errors[..., edge[0]] ** 2 + edge[1])
    return errors


def edge_variance(filters: Filters, stack: Stack, beam: float) -> tuple[Array, Array] | None:
    """Pixels near an edge, and the variance [component, 1, pixel] that it adds to the unit-response
    maps, whose widest `beam` is in arcmin. None if the filters do not reach past an edge.

    It is measured: the edge is moved inward, and the maps are compared with those that had the sky.
    """
    layout, grid = stack.layout, stack.layout.grid
    if not layout.holed or (layout.same_beam and np.all(filters.gain == 1)):
        return None
    reach = max(layout.blur, np.radians(beam / 60), 2 * pixel_side(grid))
    lost = layout.channels_present() < len(filters.components)
    wider = grow(grid, lost, reach)
    if not lost.any() or wider.all():
        return None
    holes = tuple(union([hole, wider]) for hole in layout.holes)
    cut = make_stack(replace(layout, holes=holes), stack.values)
    taken = Stack(layout, tuple(a - b for a, b in zip(cut.values, stack.values, strict=True)))
    change = filter_maps(taken, filters.with_gain(filters.unit_weights()))
    pixels, steps = _steps_from(grid, wider, reach)
    counts = np.maximum(np.bincount(steps), 1)
    squares = np.mean(change[..., pixels] ** 2, axis=1)
    profiles = np.array([np.bincount(steps, own) / counts for own in squares])
    pixels, steps = _steps_from(grid, lost, reach)
    return pixels, profiles[:, None, np.minimum(steps, len(counts) - 1)]


def _steps_from(grid: Grid, region: Flags, reach: float) -> tuple[Array, Array]:
    """The pixels within `reach` of a region, and their distances in whole pixels."""
    pixels, away = map(np.concatenate, zip(*distances(grid, region, reach), strict=True))
    return pixels, np.rint(away / pixel_side(grid)).astype(int)
