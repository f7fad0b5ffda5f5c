"""The report of an extraction, with its list of stars and their spectra."""

import base64
from collections import Counter
from functools import partial
from pathlib import PurePath

import numpy as np

from skysieve.core.arrays import Array
from skysieve.report.page import Listing, Page
from skysieve.report.star_figures import plots, worst_blends
from skysieve.stars.model.flags import REASONS, STAR_FLAGS, Reason, StarFlag
from skysieve.stars.outputs.result import Spectra

FLUX_BYTES = 10_000_000
"""The page's share for spectra, at a byte a sample; planes are binned until they fit."""
ERROR_BINNING = 8
"""Errors vary slowly, so the page keeps one for this many flux samples."""
LEVELS = 254
"""A sample is one of these steps between its star's lowest and highest; 255 is a gap."""


def page(spectra: Spectra) -> Page:
    if spectra.images:
        source = "".join(PurePath(name).name for name in spectra.summary["inputs"][:1])
    else:
        source = f"{len(spectra.exposures)} exposures"
    return Page(
        f"Spectra from {source}",
        spectra.summary,
        _listings(spectra),
        plots(spectra),
        "stars.html",
        partial(_star_list, spectra),
        _shared_error(spectra),
    )


def _shared_error(spectra: Spectra) -> str:
    known = 100 * spectra.scale_error[np.isfinite(spectra.scale_error)]
    if not known.size:
        return "The error of the flux scale, which all stars share, is unknown."
    low, high = (f"{float(f'{value:.2g}'):g}%" for value in (known.min(), known.max()))
    size = high if low == high else f"{low} to {high}, depending on wavelength"
    rest = "" if known.size == spectra.scale_error.size else " It is unknown on some planes."
    return f"All fluxes share an error of {size}. Each star's own errors leave it out.{rest}"


def _listings(spectra: Spectra) -> list[Listing]:
    flags = np.asarray(spectra.stars["flags"])
    flagged = [
        {"flag": flag.name, "stars": count, "meaning": meaning}
        for flag, meaning in STAR_FLAGS.items()
        if (count := np.count_nonzero(flags & flag))
    ]
    skipped = [
        {"reason": reason, "rows": count, "meaning": REASONS[Reason(reason)]}
        for reason, count in Counter(spectra.skipped["reason"].tolist()).most_common()
    ]
    overview = {
        "spectra": len(spectra.stars),
        "with signal-to-noise above 10": np.count_nonzero(spectra.stars["snr"] > 10),
        "planes": len(spectra.wavelength),
        "from (Angstrom)": spectra.wavelength[0],
        "to": spectra.wavelength[-1],
    }
    if len(spectra.psf):
        overview["median FWHM (arcsec)"] = np.nanmedian(spectra.psf["fwhm"])
    return [
        Listing("Overview", [overview]),
        Listing.of_table("Exposures", spectra.exposures),
        Listing("Flags", flagged),
        Listing("Catalogue rows with no spectrum", skipped),
    ]


def _star_list(spectra: Spectra) -> dict[str, object]:
    stars = spectra.stars
    binning = max(1, -(-spectra.flux.size // FLUX_BYTES))
    names = {
        bits: " ".join(str(flag.name) for flag in StarFlag(bits))
        for bits in set(stars["flags"].tolist())
    }
    columns = {
        # Ids travel as text: JavaScript's numbers would round a Gaia id.
        "id": [str(name) for name in stars["id"].tolist()],
        "x": _rounded(stars["x"], 1),
        "y": _rounded(stars["y"], 1),
        "magnitude": _rounded(stars["mag"], 2),
        "signal-to-noise": _rounded(stars["snr"], 1),
        "worst blend": _rounded(worst_blends(spectra), 2),
        "flags": [names[bits] for bits in stars["flags"].tolist()],
    }
    return {
        "headings": list(columns),
        "rows": list(zip(*columns.values(), strict=True)),
        "unit": spectra.unit,
        "binning": binning,
        "wavelength": _rounded(_binned(spectra.wavelength[None], binning)[0], 2),
        "flux": _packed(_binned(spectra.flux, binning)),
        "error": _packed(_binned(spectra.error, binning * ERROR_BINNING) / np.sqrt(binning)),
        "errorBinning": ERROR_BINNING,
    }


def _rounded(values: Array, digits: int) -> list[float | None]:
    return [round(value, digits) if value - value == 0 else None for value in values.tolist()]


def _binned(rows: Array, width: int) -> Array:
    """The mean of each `width` columns; the last bin may be shorter."""
    total = rows[:, ::width].copy()
    count = np.ones(total.shape[1], total.dtype)
    for start in range(1, width):
        part = rows[:, start::width]
        total[:, : part.shape[1]] += part
        count[: part.shape[1]] += 1
    total /= count
    return total


def _packed(rows: Array) -> dict[str, object]:
    low = np.nan_to_num(np.fmin.reduce(rows, axis=1))
    step = np.nan_to_num(np.fmax.reduce(rows, axis=1) - low) / LEVELS
    step[step == 0] = 1
    levels = np.fmin((rows - low[:, None]) / step[:, None] + 0.5, LEVELS + 1).astype(np.uint8)
    return {
        "length": rows.shape[1],
        "low": low.tolist(),
        "step": step.tolist(),
        "levels": base64.b64encode(levels.tobytes()).decode(),
    }
