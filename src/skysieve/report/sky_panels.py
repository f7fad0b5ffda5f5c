"""Maps as panels of a figure, each with a grid of coordinates and a colour bar."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colorizer import Colorizer
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.transforms import Bbox, TransformedBbox

from skysieve.core.arrays import Array, Flags
from skysieve.maps.pixels.geometry import Grid
from skysieve.report.page import DOTS_PER_INCH
from skysieve.report.projections import Projection, choose_projection, graticule
from skysieve.report.style import POSITIVE, SIGNED, WIDTH, literal, value_range
from skysieve.report.units import unit_label

FRAMES = {"G": "Galactic", "C": "equatorial", "E": "ecliptic", None: "the maps' own"}
_LONG_TAIL = 8
"""A map whose range is this many times its interquartile range gets an asinh stretch."""
_GRID: dict[str, Any] = {"color": "#888888", "linewidth": 0.6, "alpha": 0.8}
_VEIL, _OUTLINE = 95, 30
"""Grey levels: one added to a third of the map's colour, and one that replaces it."""


@dataclass(frozen=True)
class Panel:
    title: str
    values: Array
    """[pixel]."""
    unit: str
    signed: bool | None = None
    """Whether colours are symmetric about zero. Default: if the values are."""
    norm: Normalize | None = None
    """Default: to suit the values."""
    masked: Flags | None = None
    """[pixel]: where to veil the map."""


@dataclass(frozen=True)
class _Picture:
    """How maps on one grid become images. A point [y, x] shows pixels[places[y, x]] of a map, or
    nothing if its place is -1."""

    pixels: Array
    places: Array
    extent: tuple[float, float, float, float]
    new_axis: Callable[[Figure, Any, bool], Any]
    """From a figure, a place in it, and whether to label the grid."""

    def image(self, values: Array, outside: object) -> Array:
        """[y, x, ...] from the values at `pixels`."""
        extra = np.full((1, *values.shape[1:]), outside, values.dtype)
        return np.asarray(np.concatenate([values, extra]).take(self.places, axis=0))


def projection_words(grid: Grid) -> str:
    if not grid.has_border:
        return f"The grid is in {FRAMES[grid.frame]} coordinates, in degrees; areas are true."
    return "Axes are in degrees."


def panel_figure(grid: Grid, panels: Sequence[Panel], columns: int | None = None) -> Figure:
    """Placed by hand, in inches: a layout engine would take most of a report's time."""
    if not grid.has_border:
        projection = choose_projection(grid, panels[0].values)
        aspect, margin, sample = projection.aspect, 0.05, partial(_sphere, grid, projection)
    else:
        height, width = np.multiply(grid.shape, grid.pixel_size)
        aspect, margin, sample = float(np.clip(height / width, 0.2, 1.5)), 0.5, partial(_flat, grid)
    if aspect > 0.7:
        columns = max(columns or (4 if len(panels) % 4 == 0 else 3), 2)
    columns = columns or (2 if len(panels) <= 4 else 3)
    width, rows = WIDTH / columns - margin - 0.05, -(-len(panels) // columns)
    picture = sample(round(DOTS_PER_INCH * width))
    pitch = aspect * width + margin + 0.8
    figure = Figure(figsize=(WIDTH, rows * pitch))
    scale = np.tile(figure.get_size_inches(), 2)
    for index, panel in enumerate(panels):
        left = index % columns * WIDTH / columns + margin
        bottom = (rows - 1 - index // columns) * pitch + 0.35
        place = np.array([left, bottom + 0.15 + margin, width, aspect * width]) / scale
        axis = picture.new_axis(figure, tuple(place), index == 0)
        shown = _draw(axis, picture, panel)
        unit = f" ({unit_label(panel.unit)})" if panel.unit else ""
        axis.set_title(literal(panel.title) + unit, size=10, y=1)
        _colour_bar(figure, np.array([left + width / 12, bottom, width / 1.2, 0.1]) / scale, shown)
    return figure


def _draw(axis: Any, picture: _Picture, panel: Panel) -> Colorizer:
    """Coloured here, and only once for each pixel of the map: Matplotlib's own way is slower."""
    values = np.asarray(panel.values[picture.pixels], np.result_type(panel.values, np.float32))
    values[picture.pixels < 0] = np.nan  # beyond a map of part of the sphere
    colours = _colours(values, panel)
    rgba = colours.to_rgba(values, bytes=True)
    if panel.masked is not None:
        masked = panel.masked[picture.pixels]
        rgba[masked, :3] = rgba[masked, :3] // 3 + _VEIL
    image = picture.image(rgba, 255)
    if panel.masked is not None:
        veil = picture.image(masked, True)
        edge = np.diff(veil, axis=0, prepend=veil[:1]) | np.diff(veil, axis=1, prepend=veil[:, :1])
        image[edge & (picture.places >= 0), :3] = _OUTLINE
    axis.imshow(image, extent=picture.extent, origin="lower", interpolation="nearest")
    return colours


def _colour_bar(figure: Figure, place: Array, colours: Any) -> None:
    """With no axes of its own, which take longer to make than to draw."""
    left, bottom, width, height = place
    bar = BboxImage(TransformedBbox(Bbox.from_bounds(*place), figure.transFigure))
    bar.set_data(colours.cmap(np.linspace(0, 1, 128)[None], bytes=True))
    figure.add_artist(bar)
    shares = np.linspace(0, 1, 5)
    values = np.asarray(colours.norm.inverse(shares))
    digits = 1 - np.floor(np.log10(np.gradient(values))).astype(int)
    for share, value, kept in zip(shares, values, digits, strict=True):
        text = f"{round(value, kept) + 0:.5g}"
        figure.text(left + share * width, bottom - height / 2, text, size=8, ha="center", va="top")


def _sphere(grid: Any, projection: Projection, side: int) -> _Picture:
    top, rows = projection.aspect, round(side * projection.aspect)
    x, y = ((np.arange(count) + 0.5) * 2 / count - 1 for count in (side, rows))
    inside, vectors = projection.directions(*np.meshgrid(x, top * y))
    places = np.full(inside.shape, -1)
    pixels, places[inside] = np.unique(grid.pixels_at(vectors), return_inverse=True)
    return _Picture(pixels, places, (-1, 1, -top, top), partial(_sphere_axis, projection))


def _sphere_axis(projection: Projection, figure: Figure, place: Any, labelled: bool) -> Any:
    axis = figure.add_axes(place)
    axis.set_axis_off()
    lines, labels = graticule(projection)
    axis.add_collection(LineCollection(lines, **_GRID), autolim=False)
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
    for x, y, text in labels if labelled else ():
        axis.text(x, y, text, size=7, ha="center", va="center", bbox=box)
    return axis


def _flat(grid: Any, side: int) -> _Picture:
    step, (ny, nx) = max(max(grid.shape) // side, 1), grid.shape
    # A coarse image is repeated, so that the mask's outline stays thin.
    zoom = max(side // max(grid.shape), 1)
    pixels = np.arange(0, ny, step)[:, None] * nx + np.arange(0, nx, step)
    places = np.arange(pixels.size).reshape(pixels.shape).repeat(zoom, 0).repeat(zoom, 1)
    extent = (-0.5, nx - 0.5, -0.5, ny - 0.5)
    if grid.wcs is None:
        height, width = np.degrees(np.multiply(grid.shape, grid.pixel_size)) / 2
        extent = (-width, width, -height, height)
    return _Picture(pixels.ravel(), places, extent, partial(_flat_axis, grid))


def _flat_axis(grid: Any, figure: Figure, place: Any, _: bool) -> Any:
    axis: Any = figure.add_axes(place, projection=grid.wcs)
    if grid.wcs is None:
        axis.tick_params(labelsize=8)
        axis.grid(**_GRID)
        return axis
    for coordinate in axis.coords:
        coordinate.set_format_unit("deg", decimal=True, show_decimal_unit=False)
        coordinate.set_ticklabel(size=8)
        coordinate.set_axislabel(coordinate.default_label.split(".")[-1], size=8, minpad=0.3)
        coordinate.grid(**_GRID)
    return axis


def _colours(values: Array, panel: Panel) -> Colorizer:
    if panel.norm is not None:
        return Colorizer(SIGNED if panel.signed else POSITIVE, panel.norm)
    low, high = value_range(values, signed=False)
    signed = low < -high / 3 and high > -low / 3 if panel.signed is None else panel.signed
    low, high = value_range(values, signed=signed)
    width = np.diff(value_range(values, signed=False, clip=25))[0]
    norm = AsinhNorm(width, low, high) if high - low > _LONG_TAIL * width else Normalize(low, high)
    return Colorizer(SIGNED if signed else POSITIVE, norm)
