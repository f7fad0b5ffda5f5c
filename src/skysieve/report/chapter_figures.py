"""The figures and tables of `skysieve reproduce stars`."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from skysieve.report.page import Listing, Plot
from skysieve.report.star_figures import WAVELENGTH
from skysieve.report.style import COLOURS, GREY, POSITIVE, new_figure
from skysieve.stars.experiment.run import (
    PUBLISHED,
    USUAL_CROWDING,
    USUAL_NOISE,
    Experiment,
    Outcome,
    inside,
    true_psf,
)

_LOOKS = {
    "nmf": {"color": COLOURS[4], "marker": "v"},
    "lsq-grd": {"color": COLOURS[1], "marker": "s"},
    "lsq-grd-fast": {"color": COLOURS[2], "marker": "D"},
    "joint": {"color": COLOURS[0], "marker": "o"},
}
_MEASURES = {
    "psf_error": "PSF error (%)",
    "spectrum_error": "mean spectrum error (%)",
    "seconds": "seconds of one core",
}


def plots(experiment: Experiment) -> list[Plot]:
    figures: dict[str, tuple[str, str, Callable[[Experiment], Figure]]] = {
        "field": (
            "The field",
            "White light at the usual noise and crowding. On the right, the error of each star's "
            "spectrum without noise, against its magnitude.",
            _field,
        ),
        "noise": (
            "Against noise",
            "1 is an ordinary exposure. The default fits one PSF to all planes, where the "
            "chapter's methods fit single planes.",
            partial(_trend, "noise", "noise"),
        ),
        "crowding": (
            "Against crowding",
            "At the usual noise. The chapter's methods keep fluxes above zero, which lowers the "
            "error of a close pair and biases it.",
            partial(_trend, "crowding", "stars to a square FWHM"),
        ),
        "psf": ("The fitted PSF", "At the usual noise and crowding. The truth is black.", _psf),
        "spectra": (
            "A blended star",
            "The star with the most light from its neighbours. The truth is black.",
            _spectra,
        ),
        "nmf": (
            "Why NMF loses",
            "Without noise, its updates remove most of the residual in each band, but the factors "
            "are not unique: M takes up the error, and the spectra keep theirs.",
            _costs,
        ),
    }
    return [
        Plot(name, title, caption, partial(draw, experiment))
        for name, (title, caption, draw) in figures.items()
    ]


def listings(experiment: Experiment) -> list[Listing]:
    table = experiment.tables["methods"]
    published = [
        {
            "method": row["method"],
            "weighted": row["weighted"],
            **{
                heading: value
                for key, paper in PUBLISHED.items()
                for heading, value in (
                    (_MEASURES[key], float(f"{row[key]:.2g}")),
                    (f"published {_MEASURES[key]}", paper if "lsq" in row["method"] else None),
                )
            },
        }
        for row in table[table["noise"] == 0]
    ]
    return [
        Listing(
            "Without noise, from a PSF 10% wrong",
            published,
            "The published figures are from Meganem's thesis (2012), on other simulations. The "
            "chapter's body was not at hand, so its measures of error may differ from these.",
        ),
        Listing.of_table(
            "Every run",
            table,
            "Errors are in per cent: the norm of the error over the norm of the truth, for the "
            "mixing matrix and for each star's spectrum. Crowding is in stars to a square FWHM.",
        ),
    ]


def _outcomes(experiment: Experiment, noise: float = USUAL_NOISE) -> dict[str, Outcome]:
    return {
        each.case.method: each
        for each in experiment.outcomes
        if (each.case.noise, each.case.crowding) == (noise, USUAL_CROWDING) and each.case.weighted
    }


def _field(experiment: Experiment) -> Figure:
    figure, (image, errors) = new_figure(1, 2, height=4, width_ratios=(1, 1.6))
    field, rows = experiment.example, inside(experiment.example)
    white = field.starlight().mean(axis=0)
    image.imshow(np.arcsinh(white / np.median(white)), cmap=POSITIVE, origin="lower")
    image.plot(*field.positions[rows].T, "+", color=COLOURS[5])
    image.set(xlabel="x (spaxels)", ylabel="y (spaxels)")
    for name, outcome in _outcomes(experiment, 0).items():
        look = {"linestyle": "", "fillstyle": "none", "label": name, **_LOOKS[name]}
        errors.semilogy(field.stars["mag"][rows], outcome.star_errors, **look)
    errors.set(xlabel="magnitude", ylabel="spectrum error without noise (%)")
    errors.legend()
    return figure


def _trend(varied: str, label: str, experiment: Experiment) -> Figure:
    figure, axes = new_figure(1, 3)
    table = experiment.tables["methods"]
    fixed = (
        table["crowding"] == USUAL_CROWDING if varied == "noise" else table["noise"] == USUAL_NOISE
    )
    for axis, (key, measure) in zip(axes, _MEASURES.items(), strict=True):
        for name, look in _LOOKS.items():
            rows = table[fixed & table["weighted"] & (table["method"] == name)]
            steps = range(len(rows))
            axis.semilogy(steps, rows[key], fillstyle="none", label=name, **look)
        axis.set_xticks(steps, [f"{value:g}" for value in rows[varied]])
        axis.set(xlabel=label, ylabel=measure)
    axes[0].legend()
    return figure


def _psf(experiment: Experiment) -> Figure:
    figure, axes = new_figure(1, 2)
    wavelength, outcomes = experiment.example.wavelength, _outcomes(experiment)
    labels = {"fwhm": "FWHM (spaxels)", "beta": "beta"}
    for axis, key, truth in zip(axes, labels, true_psf(experiment.example), strict=True):
        for name in ("lsq-grd", "lsq-grd-fast", "joint"):
            line = "." if name == "lsq-grd" else "-"
            values = getattr(outcomes[name], key)
            axis.plot(wavelength, values, line, color=_LOOKS[name]["color"], label=name, ms=3)
        axis.plot(wavelength, truth, "k--", linewidth=1)
        axis.set(xlabel=WAVELENGTH, ylabel=labels[key])
    axes[0].legend()
    return figure


def _spectra(experiment: Experiment) -> Figure:
    figure, axes = new_figure(2, 2, height=2.4, sharex=True, sharey=True)
    field, rows = experiment.example, inside(experiment.example)
    middle = len(field.wavelength) // 2
    light = field.optics.images(field.wavelength[middle], field.positions, field.positions[rows])
    light *= field.flux[:, middle]
    star = int(np.argmax(light.sum(axis=1) / light[np.arange(len(rows)), rows]))
    for axis, (name, outcome) in zip(axes, _outcomes(experiment).items(), strict=True):
        axis.plot(field.wavelength, outcome.flux[star], color=_LOOKS[name]["color"], linewidth=1)
        axis.plot(field.wavelength, field.flux[rows[star]], "k", linewidth=1)
        axis.set_title(f"{name}: error {outcome.star_errors[star]:.1f}%", fontsize="medium")
    figure.supxlabel(WAVELENGTH, fontsize="medium")
    figure.supylabel("flux", fontsize="medium")
    return figure


def _costs(experiment: Experiment) -> Figure:
    figure, (axis,) = new_figure(height=2.8)
    for history in _outcomes(experiment, 0)["nmf"].costs:
        axis.semilogy(history, ".-", color=GREY)
    axis.set(xlabel="update", ylabel="residual, over its first value")
    return figure
