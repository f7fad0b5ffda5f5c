"""What only some separations have: B modes, the foregrounds' moments, and fitted calibration."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from skysieve.core.summary import estimate_words
from skysieve.maps.outputs.result import Separation
from skysieve.maps.power.theory import b_templates
from skysieve.report.map_figures import MULTIPOLE, grid_of, plain_log_ticks, scaled
from skysieve.report.page import Listing, Plot
from skysieve.report.style import COLOURS, GREY, literal, new_figure
from skysieve.report.units import unit_label

_CALIBRATION = {
    "gain": ("gain (%)", 100),
    "shift": ("shift of the band (%)", 100),
    "angle": ("polarisation angle (\N{DEGREE SIGN})", 1),
}
"""A label, and the factor from the summary's values."""
_SUBTRACTED = {"noise": ":", "foregrounds": "-."}


def estimate_text(value: float | None, error: float | None, unit: str = "") -> str:
    words = estimate_words({"value": value, "error": error, "unit": unit})
    return "unknown" if value is None else words.replace("+-", "\N{PLUS-MINUS SIGN}")


def headline(result: Separation) -> str:
    if (found := result.b_modes) is None:
        return ""
    r, lensing = (estimate_text(own.value, own.error) for own in (found.r, found.lensing_amplitude))
    low, high = found.r.interval
    limits = f"between {low:.2g} and {high:.2g}" if low > 0 else f"below {high:.2g}"
    return f"The B modes give r = {r}, {limits} at 95%, and a lensing amplitude of {lensing}."


def listings(result: Separation) -> list[Listing]:
    moments = [
        {"Stokes": stokes, "derivative by": name, "order": 1 + name.count(" x ")}
        for stokes, fit in result.summary["quality"].items()
        for name in fit.get("moments", ())
    ]
    caption = (
        "A foreground whose spectrum varies over the sky holds its law's derivatives, each with a "
        "map of its own. The data call for these, and the CMB's map and spectra allow for them."
    )
    return [Listing("Moments in use", moments, caption)]


def plots(result: Separation) -> list[Plot]:
    found = []
    if (fit := result.b_modes) is not None:
        caption = (
            "The CMB's BB, against lensing and gravitational waves. Their fit has a chi-square "
            f"of {fit.chi2:.3g} in {fit.bands} bands. The axis is linear near 0."
        )
        found.append(Plot("b_modes", "B modes", caption, partial(_b_modes, result)))
    if any(_calibrations(result)):
        caption = (
            "How far the data put each channel from its stated calibration, with 1-sigma errors. "
            "Only the kinds of error that the data show are fitted."
        )
        found.append(Plot("calibration", "Calibration", caption, partial(_calibration, result)))
    return found


def _b_modes(result: Separation) -> Figure:
    fit, filters = result.b_modes, result.filters[-1]
    assert fit is not None and filters.cmb is not None
    name = filters.components[filters.cmb]
    column = f"{name}_bb"
    columns = {key: np.asarray(own) for key, own in result.power.columns.items()}
    figure, (axis,) = new_figure(height=4.6)
    centres = columns["ell"]
    values, errors = (scaled(centres, columns[column + ending]) for ending in ("", "_error"))
    ell = np.arange(max(2, columns["ell_min"][0]), columns["ell_max"][-1] + 1)
    waves, lensing = scaled(ell, b_templates(ell))
    limit = fit.r.interval[1]
    best = fit.r.value * waves + fit.lensing_amplitude.value * lensing
    axis.plot(ell, best, color=COLOURS[0], label="best fit")
    axis.plot(ell, lensing, "--", color=COLOURS[2], label="lensing, standard model")
    axis.plot(ell, limit * waves, color=COLOURS[1], label=f"r = {limit:.2g}, the 95% upper limit")
    widths = [centres - columns["ell_min"], columns["ell_max"] - centres]
    axis.errorbar(centres, values, errors, widths, fmt="k.", lw=0.8, label="measured")
    axis.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(np.nanmin(errors))))
    axis.set_ylim(min(0, 1.5 * np.nanmin(values - errors)), 2 * axis.dataLim.ymax)
    for part, style in _SUBTRACTED.items():
        if f"{column}_{part}" in columns:
            removed = scaled(centres, columns[f"{column}_{part}"])
            axis.plot(centres, removed, style, color=GREY, label=f"{part}, subtracted")
    unit = unit_label(result.descriptions[name].unit, squared=True)
    axis.set(xscale="log", xlabel=MULTIPOLE, ylabel=rf"$D_\ell^{{BB}}$ ({unit})")
    plain_log_ticks(axis)
    axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _calibrations(result: Separation) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    for stokes, kinds in result.summary.get("calibration", {}).items():
        for kind, found in kinds.items():
            yield stokes, kind, found


def _calibration(result: Separation) -> Figure:
    shown = list(_calibrations(result))
    figure, axes = grid_of(len(shown), columns=min(len(shown), 2), height=3.4)
    for axis, (stokes, kind, found) in zip(axes, shown, strict=True):
        label, factor = _CALIBRATION[kind]
        values, errors = (factor * np.array(found[key], float) for key in ("value", "error"))
        axis.axhline(0, color=GREY, lw=0.7)
        axis.errorbar(range(len(values)), values, errors, fmt="o", ms=4)
        names = list(map(literal, found["channels"]))
        axis.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axis.set(title=stokes, ylabel=label)
    return figure
