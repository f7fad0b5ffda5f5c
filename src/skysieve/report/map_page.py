"""The report of a separation."""

from collections.abc import Mapping
from functools import partial

from skysieve.core.arrays import Array
from skysieve.core.summary import estimate_words
from skysieve.maps.outputs.result import ComponentMaps, Separation
from skysieve.maps.pixels.geometry import Grid
from skysieve.report import map_figures
from skysieve.report.page import Listing, Page, Plot
from skysieve.report.sky_panels import Panel, panel_figure, projection_words

_CURVES = {
    "laws": (
        "Emission laws",
        "Each component's spread over the sky, by frequency. Dots are the channels.",
    ),
    "contours": ("Parameters", "68% and 95% regions, from the parameters' covariance."),
    "correlations": ("Correlations", "Signed correlation coefficients of the sources."),
    "power": ("Power spectra", "Corrected for noise, beam and mask. Errors hold sample variance."),
    "goodness": ("Goodness of fit", "By scale, and by channel. It is 1 where the model fits."),
    "densities": ("Source densities", "Each map's histogram, and its deconvolution."),
}


def page(result: ComponentMaps) -> Page:
    summary = result.summary
    parameters = [
        {"parameter": name, "value": estimate_words(row), "status": row["status"]}
        for name, row in summary["parameters"].items()
    ]
    components = [
        {"component": name, "unit": own.unit, "at (GHz)": own.frequency, "beam (arcmin)": own.beam}
        for name, own in result.descriptions.items()
    ]
    listings = [Listing("Spectral parameters", parameters), Listing("Maps", components)]
    plots = [
        _sky(
            "components",
            "Components",
            "Unit response.",
            result.grid,
            _components(result, result.maps),
        ),
        _sky(
            "wiener", "Wiener maps", "Least error.", result.grid, _components(result, result.wiener)
        ),
    ]
    if isinstance(result, Separation):
        plots += _index_plots(result) + _channel_plots(result) + _curves(result) + _costs(result)
    return Page(f"Maps of {', '.join(result.components)}", summary, listings, plots)


def _sky(name: str, title: str, caption: str, grid: Grid, panels: list[Panel]) -> Plot:
    caption = f"{caption} {projection_words(grid)}"
    return Plot(name, title, caption, partial(panel_figure, grid, panels))


def _components(result: ComponentMaps, maps: Mapping[str, Array]) -> list[Panel]:
    return [
        Panel(f"{name}, {stokes}", maps[name][row], result.descriptions[name].unit)
        for row, stokes in enumerate(result.stokes)
        for name in result.components
        if row < len(maps[name])
    ]


def _channel_plots(result: Separation) -> list[Plot]:
    plots = []
    for name, caption, signed in (
        ("channels", "The input maps, sampled on a coarse grid.", None),
        ("residuals", "What the components leave unexplained, on large scales.", True),
    ):
        panels = [
            Panel(f"{channel}, {stokes}", values[row], "uK_RJ", signed)
            for preview in result.previews
            for row, stokes in enumerate(preview.stokes)
            for channel, values in zip(preview.names, getattr(preview, name), strict=True)
        ]
        if name == "residuals":
            panels += [
                Panel(f"where {preview.stokes} was fitted", preview.region * 1.0, "1 = fitted")
                for preview in result.previews
                if not preview.region.all()
            ]
        plots.append(_sky(name, name.title(), caption, result.previews[0].grid, panels))
    return plots


def _index_plots(result: Separation) -> list[Plot]:
    panels = [
        Panel(f"{name}, {layer}", values * 1.0, result.parameters[name].unit, False)
        for name, layers in result.index_maps.items()
        for layer, values in layers.items()
    ]
    caption = "Local fits, their errors, and where a wider fit stands in."
    return [_sky("indices", "Index maps", caption, result.grid, panels)] if panels else []


def _costs(result: Separation) -> list[Plot]:
    fits = result.summary["quality"].items()
    histories = {stokes: fit["cost_history"] for stokes, fit in fits if "cost_history" in fit}
    caption = "The norm in Bedini et al.'s eq. 14, at each step of the lagged fit."
    return (
        [Plot("cost", "Convergence", caption, partial(map_figures.cost_figure, histories))]
        if histories
        else []
    )


def _curves(result: Separation) -> list[Plot]:
    return [
        Plot(name, title, caption, partial(getattr(map_figures, name), result))
        for name, (title, caption) in _CURVES.items()
        if result.fitted or name != "contours"
    ]
