"""Small maps and curves for the report, which has neither the inputs nor the model."""

from dataclasses import dataclass

import numpy as np

from skysieve.core.arrays import Array, Flags
from skysieve.maps.analysis.groups import Analysis
from skysieve.maps.data.layout import Layout
from skysieve.maps.data.projection import unexplained
from skysieve.maps.model.emission import Bandpass
from skysieve.maps.model.mixing import SkyModel
from skysieve.maps.pixels.geometry import Grid, Modes
from skysieve.maps.pixels.linear import faded

PREVIEW_SIDE = 256


@dataclass(frozen=True, eq=False)
class Preview:
    """Of intensity or of polarisation.

    channels, residuals  [channel, stokes, pixel] on `grid`, in uK_RJ. A residual is what the
                         components do not explain, smoothed, and without its monopole and dipole.
    region               [pixel]: true where the model was fitted.
    frequencies          [channel], GHz. mixing: [channel, component].
    laws                 by component, [2, point]: GHz, and uK_RJ for a unit amplitude.
    """

    stokes: str
    grid: Grid
    names: tuple[str, ...]
    components: tuple[str, ...]
    frequencies: Array
    mixing: Array
    laws: dict[str, Array]
    channels: Array
    residuals: Array
    region: Flags


def preview_filter(layout: Layout, mixing: Array) -> tuple[Grid, Array, Modes, Array]:
    """A preview's grid, the layout's pixels that stand for its own, the modes of its residuals,
    and the weights[1, ell, channel, channel] that make those."""
    grid, pixels = layout.sky.thumbnail(PREVIEW_SIDE)
    pixels = layout.crop(np.arange(layout.grid.size))[pixels] if layout.padded else pixels
    modes = layout.grid.modes(min(layout.lmax, grid.lmax))
    weights = unexplained(layout, mixing)[None]
    if not grid.complete or modes.lmax < layout.grid.lmax:
        weights = faded(weights, modes.lmax)
    return grid, pixels, modes, weights


def make_preview(group: Analysis) -> Preview:
    filters, layout, stack = group.filters, group.filters.layout, group.stack
    grid, pixels, modes, weights = preview_filter(layout, filters.mixing)
    coefficients = stack.mixed(weights, modes)
    if not grid.complete:
        residuals = grid.synthesise(coefficients, spin=layout.spin)
    else:
        residuals = layout.grid.synthesise(coefficients, spin=layout.spin)[..., pixels]
    channels = np.array([own[:, pixels] for own in stack.values])
    for index, hole in enumerate(layout.holes):
        if hole is not None:
            channels[index][:, hole[pixels]] = residuals[index][:, hole[pixels]] = np.nan
    return Preview(
        stokes=layout.stokes,
        grid=grid,
        names=layout.names,
        components=filters.components,
        frequencies=group.fit.model.frequencies,
        mixing=filters.mixing,
        laws=_laws(group),
        channels=channels,
        residuals=residuals,
        region=np.ones(len(pixels), bool) if layout.region is None else layout.region[pixels],
    )


def _laws(group: Analysis) -> dict[str, Array]:
    model, laws = group.fit.model, {}
    ghz = np.geomspace(model.frequencies.min() / 1.2, model.frequencies.max() * 1.2, 80)
    smooth = SkyModel(model.components, tuple(Bandpass(float(each)) for each in ghz))
    for index, entry in enumerate(model.components):
        own = smooth if entry.kind == "continuum" else model
        laws[entry.name] = np.array([own.frequencies, own.column(index, group.fit.theta)])
    return laws
