"""The figures and tables of `skysieve reproduce maps`. Figures 1 to 8 follow Bedini et al.'s."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skysieve.core.arrays import Array
from skysieve.maps.experiment import published
from skysieve.maps.experiment.cases import METHODS, REFERENCE, NoiseCase
from skysieve.maps.experiment.run import MapExperiment
from skysieve.maps.experiment.tables import INDEX_SIGNS
from skysieve.report.map_figures import cost_figure, scaled
from skysieve.report.page import Listing, Plot
from skysieve.report.sky_panels import Panel, panel_figure
from skysieve.report.style import COLOURS, GREY, new_figure
from skysieve.report.units import unit_label

_COLOURS = {"lagged": COLOURS[1], "likelihood": COLOURS[0]}
_TRUTH: dict[str, Any] = {"color": "black", "linestyle": ":", "label": "true"}
_POWER = unit_label("uK_CMB", squared=True)
_SPECTRUM_AXES = {"xlabel": "multipole", "ylabel": rf"$D_\ell$ ({_POWER})", "yscale": "log"}
_ROWS = "Above, the paper's fit, pseudo-inverse and filters. Below, the defaults."
_TABLES = {
    "paper": (
        "Beside the paper",
        "One draw of the noise, as in the paper, on a different sky. The truth is n_s = 2.9 and "
        "m = 1.8. Q is eq. 22, and E is eq. 23.",
    ),
    "monte_carlo": (
        "Over many draws of the noise",
        "Noise is that at 100 GHz over the CMB's rms. The bound is Cramér and Rao's. Coverage is "
        "the share of 1-sigma intervals that hold the truth, and should be 0.68. on_prior is the "
        "share of fits that fell back on a prior, whose scatter says nothing.",
    ),
    "maps": ("Errors of the Wiener maps", "Their rms, over that of the source."),
    "densities": (
        "Errors of the densities",
        "The share of the probability that is misplaced, for the pseudo-inverse maps.",
    ),
    "spectra": (
        "Errors of the CMB spectrum",
        "The rms relative difference of the bands from this sky's own spectrum.",
    ),
}


def listings(experiment: MapExperiment) -> list[Listing]:
    return [Listing.of_table(t, experiment.tables[k], text) for k, (t, text) in _TABLES.items()]


def plots(experiment: MapExperiment) -> list[Plot]:
    even, uneven = experiment.cases["even"], experiment.cases["uneven"]
    figures: tuple[tuple[str, str, str, Callable[[Any], Figure], object], ...] = (
        ("sources", "The sources", "A simulated 15 degrees of the Galactic plane.", _sources, even),
        ("data", "The data", "The noise at 100 GHz is 30% of the CMB's rms.", _data, even),
        (
            "cost",
            "The norm in eq. 14",
            "The paper's minimiser, the same with pattern moves, and the default.",
            cost_figure,
            experiment.histories,
        ),
        ("densities", "Source densities", "From eqs. 17 and 18.", _densities, even),
        ("maps", "Wiener-filtered maps", _ROWS, _wiener, even),
        (
            "spectra",
            "The CMB's power spectrum",
            "First from the pseudo-inverse map as it is, then corrected for noise. A band that "
            "comes out negative shows only its error bar.",
            _spectra,
            experiment,
        ),
        ("noise", "Uneven noise", "Its mean variance is that of the even noise.", _noise, uneven),
        ("uneven_maps", "Wiener-filtered maps for uneven noise", _ROWS, _wiener, uneven),
    )
    found = [
        Plot(f"figure_{number}_{name}", f"Figure {number}. {title}", text, partial(draw, of))
        for number, (name, title, text, draw, of) in enumerate(figures, 1)
    ]
    caption = "Each dot is one draw of the noise. The cross is the truth, and the star the paper's."
    return [*found, Plot("draws", "The fitted indices", caption, partial(_draws, experiment))]


def _components(case: NoiseCase, maps: Array | list[Array], suffix: str = "") -> list[Panel]:
    return [
        Panel(entry.name + suffix, values, entry.unit, entry.name == "cmb")
        for entry, values in zip(case.sky.model.components, maps, strict=True)
    ]


def _sources(case: NoiseCase) -> Figure:
    return panel_figure(case.sky.grid, _components(case, case.sky.sources[0]))


def _data(case: NoiseCase) -> Figure:
    panels = [Panel(c.name, c.values[0], "uK_RJ", False) for c in case.observation.channels]
    return panel_figure(case.sky.grid, panels[::-1])


def _wiener(case: NoiseCase) -> Figure:
    panels = []
    for method, result in case.results.items():
        panels += _components(case, [own[0] for own in result.wiener.values()], f", {method}")
    return panel_figure(case.sky.grid, panels)


def _noise(case: NoiseCase) -> Figure:
    rms = case.sky.rms[REFERENCE] * case.sky.pattern
    panels = [Panel("rms at 100 GHz", rms, "uK_RJ", False)]
    for method, result in case.results.items():
        miss = result.wiener["cmb"][0] - case.sky.sources[0, 0]
        panels.append(Panel(f"error of the CMB, {method}", miss, "uK_CMB", True))
    return panel_figure(case.sky.grid, panels)


def _densities(case: NoiseCase) -> Figure:
    figure, axes = new_figure(1, 3)
    for place, (axis, entry) in enumerate(zip(axes, case.sky.model.components, strict=True)):
        density = case.results["lagged"].densities[entry.name]
        axis.plot(density.centres, density.observed, color=GREY, lw=1, label="histogram")
        axis.plot(density.centres, density.source, color=_COLOURS["lagged"], label="deconvolved")
        axis.plot(density.centres, case.true_density(place), **_TRUTH)
        low, high = np.quantile(case.results["lagged"].maps[entry.name], [0.002, 0.9])
        axis.set(title=entry.name, xlabel=unit_label(entry.unit))
        axis.set_xlim(low, high + (high - low) / 2.5)
    axes[0].set_ylabel("density")
    axes[1].legend()
    return figure


def _spectra(experiment: MapExperiment) -> Figure:
    figure, (raw, *corrected) = new_figure(2, 2, sharex=True, sharey=True)
    even = experiment.cases["even"]
    table = even.results["lagged"].power.table
    ell, noise = np.asarray(table["ell"]), np.asarray(table["cmb_noise"])
    total = scaled(ell, table["cmb"] + noise)
    raw.plot(ell, total, color=_COLOURS["lagged"], label="pseudo-inverse map")
    raw.plot(ell, scaled(ell, noise), "--", color=GREY, label="its noise")
    raw.plot(ell, scaled(ell, even.true_spectrum("lagged")), **_TRUTH)
    limits = {"xlim": (0, 1.1 * published.HIGHEST_MULTIPOLE), "ylim": (30, 3e4)}
    raw.set(title="even noise, not corrected", **limits, **_SPECTRUM_AXES)
    titles = {"even": "even noise", "uneven": "uneven noise", "faint": "faint foregrounds"}
    for axis, (name, title) in zip(corrected, titles.items(), strict=True):
        _bandpowers(axis, experiment.cases[name])
        axis.set(title=title, **_SPECTRUM_AXES)
    at, spectrum = experiment.spectrum
    corrected[0].plot(at, scaled(at, spectrum), color=COLOURS[2], lw=1, label="from covariances")
    for axis in (raw, *corrected):
        axis.label_outer()
    raw.legend()
    corrected[0].legend(loc="lower left")
    return figure


def _bandpowers(axis: Axes, case: NoiseCase) -> None:
    for nudge, (method, result) in zip((-6, 6), case.results.items(), strict=True):
        table = result.power.table
        ell = np.asarray(table["ell"])
        values, errors = (scaled(ell, table[name]) for name in ("cmb", "cmb_error"))
        axis.errorbar(
            ell + nudge, values, errors, fmt=".", lw=0.7, c=_COLOURS[method], label=method
        )
    axis.plot(ell, scaled(ell, case.true_spectrum(method)), **_TRUTH)


def _draws(experiment: MapExperiment) -> Figure:
    figure, axes = new_figure(1, 3, height=3.4)
    signs = np.array(list(INDEX_SIGNS.values()))
    for axis, name in zip(axes, ("even", "uneven", "faint"), strict=True):
        case = experiment.cases[name]
        for method in METHODS:
            points = (signs * case.draws[method].theta).T
            axis.plot(*points, ".", ms=3, alpha=0.6, color=_COLOURS[method], label=method)
        axis.plot(*signs * case.sky.theta, "k+", ms=12)
        if name in published.INDICES:
            axis.plot(*published.INDICES[name], "k*", ms=8)
        axis.set(title=name, xlabel="$n_s$", ylabel="$m$")
        axis.locator_params(nbins=4)
    axes[0].legend(markerscale=3)
    return figure
