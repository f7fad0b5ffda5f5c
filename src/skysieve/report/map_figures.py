"""The curves and contours of a separation."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from skysieve.core.arrays import Array
from skysieve.maps.outputs.result import ComponentMaps, Separation
from skysieve.report.style import COLOURS, GREY, SIGNED, literal, new_figure
from skysieve.report.units import unit_label

MOST_CONTOURS = 5
"""Parameters, of which each pair gets a panel."""
MULTIPOLE = "multipole"
_RJ = unit_label("uK_RJ")
STEEP = 10
"""A spectrum whose peak is this many times its median is drawn on a log scale."""


def laws(result: Separation) -> Figure:
    figure, axes = new_figure(1, len(result.previews), height=3.6)
    for axis, preview in zip(axes, result.previews, strict=True):
        peaks = []
        for index, (name, (ghz, law)) in enumerate(preview.laws.items()):
            sample = result.wiener[name][0 if preview.stokes == "I" else -1]
            rms = np.ptp(np.nanpercentile(sample[:: len(sample) // 2**16 | 1], [16, 84])) / 2
            [line] = axis.loglog(ghz, np.abs(law) * rms, label=literal(name))
            at_channels = np.abs(preview.mixing[:, index]) * rms
            axis.loglog(preview.frequencies, at_channels, "o", ms=4, color=line.get_color())
            peaks.append(at_channels.max())
        axis.set(xlabel="frequency (GHz)", ylabel=f"spread of {preview.stokes} ({_RJ})")
        axis.set_ylim(bottom=max(axis.get_ylim()[0], min(peaks) / 300))
        plain_log_ticks(axis)
        axis.legend()
    return figure


def contours(result: Separation) -> Figure:
    names = result.fitted[:MOST_CONTOURS]
    values = np.array([result.parameters[name].value for name in names])
    pairs = list(combinations(range(len(names)), 2))
    figure, axes = grid_of(max(len(pairs), 1))
    if not pairs:
        steps = np.linspace(-4, 4, 81)
        axes[0].plot(values[0] + np.sqrt(result.covariance[0, 0]) * steps, np.exp(-(steps**2) / 2))
        axes[0].set(xlabel=literal(names[0]), ylabel="relative likelihood")
    turn = np.linspace(0, 2 * np.pi, 100)
    for axis, pair in zip(axes, pairs, strict=False):
        variances, directions = np.linalg.eigh(np.nan_to_num(result.covariance[np.ix_(pair, pair)]))
        circle = directions * np.sqrt(np.maximum(variances, 0)) @ [np.cos(turn), np.sin(turn)]
        for level, opacity in ((0.95, 0.25), (0.68, 0.5)):
            x, y = values[list(pair), None] + np.sqrt(-2 * np.log(1 - level)) * circle
            axis.fill(x, y, color=COLOURS[0], alpha=opacity, lw=0)
        axis.plot(*values[list(pair)], "k+")
        axis.set(xlabel=literal(names[pair[0]]), ylabel=literal(names[pair[1]]))
        axis.ticklabel_format(useOffset=False)
        axis.locator_params(nbins=3)
    return figure


def correlations(result: Separation) -> Figure:
    figure, axes = new_figure(1, len(result.previews))
    for axis, preview in zip(axes, result.previews, strict=True):
        matrix, names = result.correlations[preview.stokes], map(literal, preview.components)
        axis.imshow(matrix, SIGNED, vmin=-1, vmax=1)
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if abs(value) > 0.6 else "black"
            axis.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
        ticks, labels = range(len(matrix)), list(names)
        axis.set_xticks(ticks, labels, rotation=30, ha="right")
        axis.set(yticks=ticks, yticklabels=labels, title=preview.stokes)
    return figure


def power(result: ComponentMaps) -> Figure:
    assert result.power is not None
    table = result.power.columns
    names = [name for name in table.colnames if f"{name}_error" in table.colnames]
    figure, axes = grid_of(len(names))
    ell = np.asarray(table["ell"], float)
    for axis, name in zip(axes, names, strict=True):
        values, errors = (scaled(ell, table[key]) for key in (name, f"{name}_error"))
        axis.errorbar(ell, values, errors, fmt=".", ms=4, lw=0.8)
        _scale_to(axis, values, errors)
        axis.axhline(0, color=GREY, lw=0.7)
        component = _component_of(result, name)
        unit = unit_label(result.descriptions[component].unit, squared=True)
        title = f"{literal(component)}, {name[len(component) + 1 :].upper() or 'TT'}"
        axis.set(xlabel=MULTIPOLE, ylabel=rf"$D_\ell$ ({unit})", title=title)
    return figure


def _scale_to(axis: Axes, values: Array, errors: Array) -> None:
    """Every band is on the axis, and those lost in noise do not flatten the measured ones."""
    known = np.isfinite(values + errors)
    values, errors = values[known], errors[known]
    if not values.any():
        return
    clear = np.abs(values) > 3 * errors
    typical = np.median(np.abs(values[clear] if clear.any() else values[values != 0]))
    reach = np.minimum(errors, np.maximum(np.abs(values), typical))
    low, high = np.min(values - reach), np.max(values + reach)
    if max(-low, high) < STEEP * typical:
        low, high = min(low, 0), max(high, 0)
        axis.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    elif values.min() > 0:
        axis.set(yscale="log", ylim=(values.min() / 2, 1.5 * high))
    else:
        axis.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(typical)))
        axis.set_ylim(1.5 * low - typical / 5, 1.5 * max(high, typical))


def goodness(result: Separation) -> Figure:
    table = result.goodness
    figure, (overall, by_channel) = new_figure(1, 2)
    ell = (np.asarray(table["ell_min"]) + table["ell_max"]) / 2
    channels = [name for name in table.colnames if name.startswith("chi2_of_")]
    for field, style in zip("TEB", ("-", "--", ":"), strict=True):
        rows = table[table["field"] == field]
        if len(rows):
            at = ell[table["field"] == field]
            overall.errorbar(at, rows["chi2"], rows["chi2_error"], fmt=".", label=field)
            for index, name in enumerate(channels):
                label = literal(name.removeprefix("chi2_of_")) if field == table["field"][0] else ""
                by_channel.plot(at, rows[name], style, color=f"C{index}", lw=1, label=label)
    for axis in (overall, by_channel):
        axis.axhline(1, color=GREY, lw=0.7)
        axis.set(xlabel=MULTIPOLE, ylabel="reduced chi-square", xscale="log")
        axis.set_yscale("symlog", linthresh=2)
        axis.set_ylim(0, max(2, 1.5 * axis.dataLim.ymax))
        for along in (axis.xaxis, axis.yaxis):
            along.set_major_formatter("{x:g}")
        axis.minorticks_off()
    overall.legend()
    by_channel.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def densities(result: Separation) -> Figure:
    figure, axes = grid_of(len(result.densities))
    for axis, (name, density) in zip(axes, result.densities.items(), strict=True):
        axis.stairs(density.observed, density.edges, color=GREY, label="map")
        axis.plot(density.centres, density.source, label="noise removed")
        share = np.cumsum(density.observed * np.diff(density.edges))
        low, high = np.interp([0.002, 0.97], share, density.edges[1:])
        unit = result.descriptions[_component_of(result, name)].unit
        axis.set_xlim(low - (high - low) / 5, high + (high - low) / 4)
        axis.set(title=literal(name), xlabel=unit_label(unit))
    axes[0].set_ylabel("density")
    axes[0].legend(fontsize=8)
    return figure


def cost_figure(histories: Mapping[str, Array]) -> Figure:
    """Named histories of the norm in eq. 14."""
    figure, [axis] = new_figure()
    for name, history in histories.items():
        axis.loglog(
            1 + np.arange(len(history)), history, ".-" if len(history) < 30 else "-", label=name
        )
    axis.set(xlabel="iteration", ylabel="norm of the residual (\N{MICRO SIGN}K$^2$)")
    axis.legend()
    return figure


def _component_of(result: ComponentMaps, name: str) -> str:
    """From its name with an ending, such as that of a field."""
    return max((own for own in result.components if name.startswith(own)), key=len)


def plain_log_ticks(axis: Axes) -> None:
    """Along x: 10, 20, 30, 50, and no powers of ten."""
    axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axis.xaxis.set_major_formatter("{x:g}")
    axis.minorticks_off()


def scaled(ell: Array, spectrum: Array) -> Array:
    """D_l from C_l."""
    return np.asarray(ell * (ell + 1) / (2 * np.pi) * np.asarray(spectrum))


def grid_of(count: int, columns: int = 3, height: float = 2.8) -> tuple[Figure, list[Axes]]:
    figure, axes = new_figure(-(-count // columns), columns, height=height)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]
