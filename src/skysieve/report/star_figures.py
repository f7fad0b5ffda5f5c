"""The figures of an extraction."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import AsinhNorm
from matplotlib.figure import Figure

from skysieve.core.arrays import Array
from skysieve.report.page import Plot
from skysieve.report.style import (
    COLOURS,
    GREY,
    POSITIVE,
    SIGNED,
    literal,
    new_figure,
    plain_figure,
    value_range,
)
from skysieve.report.units import unit_label
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.result import Spectra

ANGSTROM = "\N{LATIN CAPITAL LETTER A WITH RING ABOVE}"
WAVELENGTH = f"wavelength ({ANGSTROM})"
_CAPTIONS = {
    "field": "White light, with the stars that have a spectrum.",
    "residual": "White light. What the model misses shows in the residual, on its own scale.",
    "scale_error": "One sigma of the factor that all fluxes share: SCALE_ERR in spectra.fits.",
    "psf": "The fitted PSF, and where the stars are against the header's positions.",
    "signal_to_noise": "Each star's median signal-to-noise a plane, against its brightness.",
    "calibration": "The residuals against the cube's stated noise. Errors include both factors.",
}
_EXPLORED = ("field", "residual")
"""The page shows these in its linked view."""
_BLENDS = colormaps["viridis"].with_extremes(bad=GREY)
_PSF_SHAPES = {
    "beta": "Moffat beta",
    "axis_ratio": "axis ratio",
    "halo_fraction": "fraction in the halo",
    "strehl_ratio": "Strehl ratio",
}
"""Each is drawn if the PSF has it."""


def plots(spectra: Spectra) -> list[Plot]:
    drawn = {
        "field": ("The field", _field),
        "residual": ("Data, model and residual", _residual),
        "scale_error": ("Error of the flux scale", _scale_error),
        "psf": ("PSF and drift", _psf),
        "signal_to_noise": ("Signal-to-noise", _signal_to_noise),
        "calibration": ("Error calibration", _calibration),
    }
    # Combined exposures have no one field, PSF or noise.
    known = {"signal_to_noise": True, "scale_error": np.isfinite(spectra.scale_error).any()}
    return [
        Plot(name, title, _CAPTIONS[name], partial(draw, spectra), name not in _EXPLORED)
        for name, (title, draw) in drawn.items()
        if known.get(name, spectra.images)
    ]


def spectrum_figure(spectra: Spectra, row: int) -> Figure:
    """One star's spectrum, above its error."""
    figure, (axis,) = new_figure()
    axis.plot(spectra.wavelength, spectra.flux[row], lw=0.7, label="flux")
    axis.plot(spectra.wavelength, spectra.error[row], lw=0.7, label="1-sigma error")
    title = f"Star {literal(spectra.stars['id'][row])}"
    axis.set(xlabel=WAVELENGTH, ylabel=unit_label(spectra.unit), title=title)
    axis.legend()
    return figure


def spaxel_aspect(spectra: Spectra) -> float:
    """A spaxel's height over its width, on the sky."""
    if given := np.ravel(spectra.summary["settings"].get("spaxel_size") or ()).tolist():
        return float(given[-1] / given[0])
    cd = [[spectra.sky_header.get(f"CD{i}_{j}", float(i == j)) for j in (1, 2)] for i in (1, 2)]
    width, height = np.hypot(*np.array(cd))
    return float(height / width)


def stretch(image: Array) -> AsinhNorm:
    """Colours that show the sky's level and the bright stars at once."""
    low, high = value_range(image, signed=False, clip=0.2)
    width = np.nanmedian(image) - low
    return AsinhNorm(float(np.clip(width, (high - low) / 1000, (high - low) / 10)), low, high)


def _field(spectra: Spectra) -> Figure:
    figure, (axis,) = new_figure(height=7.0)
    image = spectra.images["data"]
    axis.imshow(image, origin="lower", cmap="gray_r", norm=stretch(image))
    axis.set_aspect(spaxel_aspect(spectra))
    stars, flags = spectra.stars, np.asarray(spectra.stars["flags"])
    found, merged = (flags & StarFlag.FOUND) > 0, (flags & StarFlag.MERGED) > 0
    size = float(np.clip(4e4 / max(len(stars), 1), 6, 80))
    groups = {
        "catalogue": ~found & ~merged,
        "merged": merged & ~found,
        "detected in the cube": found,
    }
    for colour, (label, rows) in zip(COLOURS, groups.items(), strict=False):
        if rows.any():
            x, y, label = stars["x"][rows], stars["y"][rows], f"{label} ({rows.sum():,})"
            axis.scatter(x, y, size, facecolors="none", edgecolors=colour, lw=0.8, label=label)
    axis.set(xlabel="x (spaxels)", xlim=(-0.5, image.shape[1] - 0.5))
    axis.set(ylabel="y (spaxels)", ylim=(-0.5, image.shape[0] - 0.5))
    if len(stars):
        axis.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _residual(spectra: Spectra) -> Figure:
    figure, axes = new_figure(1, 3, height=4.3, sharex=True, sharey=True)
    bar = partial(figure.colorbar, location="bottom", label=unit_label(spectra.unit))
    norm = stretch(spectra.images["data"])
    for axis, name in zip(axes, ("data", "model"), strict=False):
        shown = axis.imshow(spectra.images[name], POSITIVE, norm, origin="lower")
        axis.set_title(name)
    bar(shown, ax=axes[:2], aspect=40, format="%g")
    low, high = value_range(spectra.images["residual"], signed=True)
    shown = axes[2].imshow(spectra.images["residual"], SIGNED, vmin=low, vmax=high, origin="lower")
    axes[2].set_title("data - model")
    bar(shown, ax=axes[2])
    for axis in axes:
        axis.set_aspect(spaxel_aspect(spectra))
    return figure


def _scale_error(spectra: Spectra) -> Figure:
    figure, (axis,) = plain_figure(height=2.2)
    axis.plot(spectra.wavelength, 100 * spectra.scale_error)
    top = 120 * np.nanmax(spectra.scale_error) or 1
    axis.set(xlabel=WAVELENGTH, ylabel="shared error (%)", ylim=(0, top))
    return figure


def _psf(spectra: Spectra) -> Figure:
    figure, (width, shape, drift, radial) = plain_figure(2, 2, height=2.7)
    psf, profile = spectra.psf, spectra.profile
    width.plot(spectra.wavelength, psf["fwhm"])
    width.set(xlabel=WAVELENGTH, ylabel="FWHM (arcsec)")
    if "correction_radius" in psf.colnames:
        width.lines[0].set_label("FWHM")
        width.plot(spectra.wavelength, psf["correction_radius"], label="radius of the correction")
        width.set(ylabel="arcsec", ylim=(0, None))
        width.legend()
    for name, label in _PSF_SHAPES.items():
        if name in psf.colnames and np.any(psf[name] > 0):
            shape.plot(spectra.wavelength, psf[name], label=label)
    shape.set(xlabel=WAVELENGTH)
    shape.legend()
    for name in ("dx", "dy"):
        middle = float(np.nanmedian(psf[name]))
        drift.plot(spectra.wavelength, psf[name] - middle, label=f"{name}, about {middle:+.2f}")
    drift.set(xlabel=WAVELENGTH, ylabel="drift (spaxels)")
    drift.legend()
    radial.errorbar(profile["radius"], profile["data"], profile["error"], fmt=".", label="data")
    radial.plot(profile["radius"], profile["model"], label="model")
    radial.set(xlabel="radius (spaxels)", ylabel="share of the flux, a spaxel", yscale="log")
    radial.set_ylim(bottom=0.3 * np.min(profile["model"][profile["model"] > 0], initial=1))
    radial.legend()
    return figure


def _signal_to_noise(spectra: Spectra) -> Figure:
    stars = spectra.stars
    synthetic = "mag_residual" in stars.colnames
    figure, axes = plain_figure(1, 1 + synthetic, height=3.8)
    if np.isfinite(stars["mag"]).any():
        brightness, label = np.asarray(stars["mag"]), "catalogue magnitude"
    else:
        mean = np.ma.masked_invalid(spectra.flux).mean(axis=1)
        brightness, label = -2.5 * np.ma.log10(mean).filled(np.nan), "-2.5 log10(mean flux)"
    size = 9 if len(stars) > 50 else 36
    if "blend_correlation" in stars.colnames:
        colours = {"c": np.abs(stars["blend_correlation"]), "cmap": _BLENDS, "plotnonfinite": True}
        shown = axes[0].scatter(brightness, stars["snr"], size, vmin=0, vmax=1, lw=0, **colours)
        figure.colorbar(shown, ax=axes[0], label="correlation with the worst neighbour")
    else:  # combined exposures
        axes[0].scatter(brightness, stars["snr"], size, lw=0)
    axes[0].set_yscale("symlog", linthresh=1)
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].set(xlabel=label, ylabel="signal-to-noise a plane")
    if synthetic:
        axes[1].scatter(brightness, stars["mag_residual"], size, lw=0)
        axes[1].set(xlabel=label, ylabel="synthetic magnitude's residual")
    return figure


def _calibration(spectra: Spectra) -> Figure:
    figure, (noise, fit) = plain_figure(1, 2, width_ratios=(2, 1))
    table = spectra.calibration
    noise.plot(
        spectra.wavelength, table["variance_scale"], lw=0.7, label="measured / stated variance"
    )
    noise.plot(spectra.wavelength, table["correlation_factor"], label="factor for correlated noise")
    noise.axhline(1, color=GREY, lw=0.7)
    noise.set(xlabel=WAVELENGTH, ylim=(0, None))
    noise.legend()
    chi2 = np.asarray(spectra.stars["chi2"])
    fit.hist(np.minimum(chi2[np.isfinite(chi2)], 4), np.linspace(0, 4, 61), histtype="stepfilled")
    fit.set(xlabel="chi-square a voxel under a star (capped at 4)", ylabel="stars")
    return figure
