"""The report of a separation."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from matplotlib.colors import Normalize

from skysieve.core.arrays import Array
from skysieve.maps.outputs.result import ComponentMaps, Separation
from skysieve.maps.pixels.geometry import Grid
from skysieve.report import map_figures, refinements, residuals
from skysieve.report.page import Listing, Page, Plot
from skysieve.report.sky_panels import Panel, panel_figure, projection_words
from skysieve.report.style import significant
from skysieve.report.units import unit_html

_CURVES = {
    "goodness": (
        "Goodness of fit",
        "The power that the model leaves, over that of the noise: in all, and for each channel. "
        "It is 1 where the model fits.",
    ),
    "power": (
        "Power spectra",
        "Corrected for noise, beam and mask. Errors include sample variance. A foreground's "
        "spectrum is at the frequency of its map.",
    ),
    "laws": (
        "Emission laws",
        "Each component's spread over the sky, by frequency. Dots are the channels.",
    ),
    "contours": ("Parameters", "68% and 95% regions, from the parameters' covariance."),
    "correlations": ("Correlations", "How alike the components' patterns on the sky are."),
    "densities": (
        "Source densities",
        "The distribution of each map's values, before and after its noise is taken out.",
    ),
}
_STATUS = {
    "fitted": "fitted",
    "fixed": "held fixed",
    "prior": "the data say too little, so it rests on a prior",
    "bound": "the fit ended on a bound: do not trust it",
}
_NOISE = {
    "stated": "as stated",
    "splits": "from the splits",
    "estimated": "estimated from the data",
    "corrected": "as stated, then corrected by the data",
}
_NO_TEST = " The noise in {} was estimated from these residuals, so only their pattern is a test."


def page(result: ComponentMaps) -> Page:
    components, wiener = (_components(result, maps) for maps in (result.maps, result.wiener))
    unit_response = "Each map holds all of its component, and the noise that comes with it."
    least_error = "Filtered for the least error, which damps the scales that noise dominates."
    plots = [_sky("components", "Components", unit_response, result.grid, components)]
    others = [_sky("wiener", "Wiener maps", least_error, result.grid, wiener)]
    listings, headline = [_parameters(result), _maps(result)], ""
    if isinstance(result, Separation):
        plots += refinements.plots(result) + _residual_plots(result)
        plots += _curves(result) + _index_plots(result)
        others += [_channel_plot(result), *_costs(result)]
        listings = [_fits(result), *listings, *refinements.listings(result)]
        headline = refinements.headline(result)
    elif result.power is not None:
        caption = "Of the maps as they are: corrected for beam and mask, but not for noise."
        plots.append(Plot("power", "Power spectra", caption, partial(map_figures.power, result)))
    title = f"Maps of {', '.join(result.components)}"
    return Page(title, result.summary, listings, plots + others, headline=headline)


def _fits(result: Separation) -> Listing:
    rows = []
    for preview in result.previews:
        fit = result.summary["quality"][preview.stokes]
        rows.append(
            {
                "Stokes": preview.stokes,
                "used in the fit": residuals.share_used(result, preview.stokes),
                "noise": _NOISE.get(fit.get("noise")),
                "reduced chi-square": fit["reduced_chi2"] and significant(fit["reduced_chi2"], 3),
                "degrees of freedom": f"{fit['degrees_of_freedom']:,}",
                "fits within the noise": _answer(fit),
            }
        )
    return Listing("The fit", rows)


def _answer(fit: Mapping[str, Any]) -> str:
    if not _tested(fit):
        return "not tested"
    if fit["model_fits"]:
        return "yes"
    return "not with the laws alone, so moments are used" if fit.get("moments") else "no"


def _tested(fit: Mapping[str, Any]) -> bool:
    return fit["model_fits"] is not None and fit["degrees_of_freedom"] > 0


def _parameters(result: ComponentMaps) -> Listing:
    rows = [
        {
            "parameter": name,
            "value": refinements.estimate_text(row["value"], row["error"], row["unit"]),
            "calibration error": significant(own, 2)
            if (own := row.get("calibration_error"))
            else None,
            "status": _STATUS.get(row["status"], row["status"]),
        }
        for name, row in result.summary["parameters"].items()
    ]
    caption = (
        "The error beside a value is statistical. The calibration error is what uncertain gains "
        "and band centres add to it."
    )
    return Listing("Spectral parameters", rows, caption)


def _maps(result: ComponentMaps) -> Listing:
    rows = [
        {
            "component": name,
            "unit": unit_html(own.unit),
            "at (GHz)": own.frequency,
            "beam (arcmin)": own.beam or "not given",
        }
        for name, own in result.descriptions.items()
    ]
    return Listing("Maps", rows)


def _sky(name: str, title: str, caption: str, grid: Grid, panels: list[Panel]) -> Plot:
    caption = f"{caption} {projection_words(grid)}"
    return Plot(name, title, caption, partial(panel_figure, grid, panels))


def _signed(stokes: str) -> bool | None:
    return None if stokes == "I" else True


def _components(result: ComponentMaps, maps: Mapping[str, Array]) -> list[Panel]:
    return [
        Panel(f"{name}, {stokes}", maps[name][row], result.descriptions[name].unit, _signed(stokes))
        for row, stokes in enumerate(result.stokes)
        for name in result.components
        if row < len(maps[name])
    ]


def _residual_plots(result: Separation) -> list[Plot]:
    fits = {own.stokes: result.summary["quality"][own.stokes] for own in result.previews}
    spare = [stokes for stokes, fit in fits.items() if fit["degrees_of_freedom"] > 0]
    notes = "".join(_NO_TEST.format(stokes) for stokes in spare if not _tested(fits[stokes]))
    notes += "".join(
        f" In {stokes} no channel is left over to leave a residual."
        for stokes in fits
        if stokes not in spare
    )
    if any(fit.get("moments") for fit in fits.values()):
        notes += " This is the misfit of the laws alone, before their moments are allowed for."
    if not all(preview.region.all() for preview in result.previews):
        notes += " The fit left out the sky under the grey veil."
    notes += f" {projection_words(result.previews[0].grid)}"
    misfit = "The rms of the channels' residuals. It is about 1 where the model fits."
    each = (
        "What the components leave of each channel, over the rms that noise alone would leave. "
        "Large maps are smoothed first, and offsets and dipoles are removed."
    )
    draw = partial(residuals.misfit_figure, result), partial(residuals.residual_figure, result)
    return [
        Plot("misfit", "Where the model fails", misfit + notes, draw[0], bool(spare)),
        Plot("residuals", "Residuals", each + notes, draw[1], bool(spare)),
    ]


def _channel_plot(result: Separation) -> Plot:
    panels = [
        Panel(f"{channel}, {stokes}", values[row], "uK_RJ", _signed(stokes))
        for preview in result.previews
        for row, stokes in enumerate(preview.stokes)
        for channel, values in zip(preview.names, preview.channels, strict=True)
    ]
    caption = (
        "The input maps as the fit saw them, sampled on a coarse grid. If there is a mask or "
        "uneven noise, each has had its offset and dipole removed, so its zero is not the file's."
    )
    return _sky("channels", "Channels", caption, result.previews[0].grid, panels)


def _index_plots(result: Separation) -> list[Plot]:
    panels = [
        Panel(f"{name}, flag", values, "", norm=Normalize(0, 2))
        if layer == "flag"
        else Panel(f"{name}, {layer}", values, result.parameters[name].unit, False)
        for name, layers in result.index_maps.items()
        for layer, values in layers.items()
    ]
    caption = "Local fits and their errors. Flags: 1 where a wider fit stands in, 2 on a bound."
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
