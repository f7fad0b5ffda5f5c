"""Index maps that the user gives, in the form of fitted ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.maps.data.layout import pad
from skysieve.maps.data.stack import Stack
from skysieve.maps.fitting.fit import Fit
from skysieve.maps.pixels.masks import pixel_side
from skysieve.maps.varying.cells import choose_cells
from skysieve.maps.varying.fit import IndexMaps


def given_index_maps(stack: Stack, fit: Fit, given: Mapping[str, Array]) -> IndexMaps:
    """`given` are [pixel] on the sky, by parameter; `fit` has those fixed at their means.

    The channels' zero levels are taken as they are.
    """
    layout, model = stack.layout, fit.model
    values = {p.name: p.start for p in model.parameters}
    values |= {p.name: value for p, value in zip(model.free, fit.theta, strict=True)}
    model = model.with_all_free()
    names, theta = [p.name for p in model.free], np.array([values[p.name] for p in model.free])
    cells = choose_cells(layout.grid, pixel_side(layout.grid), np.radians(layout.fwhm.min() / 60))
    counts = cells.total(np.ones(layout.grid.size))
    maps = np.array([pad(own, layout.sky, layout.grid, values[k]) for k, own in given.items()])
    offsets = np.zeros((len(stack.values), len(layout.stokes), cells.size))
    if stack.low_orders and stack.removed is not None:
        offsets -= [cells.total(stack.low_orders.map(own)) / counts for own in stack.removed]
    varying = np.array([names.index(name) for name in given])
    means = replace(fit, model=model, theta=theta)
    return IndexMaps(means, cells.shape, varying, cells.total(maps) / counts, offsets)
