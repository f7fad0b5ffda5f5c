"""The report of an extraction, with its list of stars and their spectra."""

from collections import Counter
from functools import partial
from pathlib import PurePath

import numpy as np

from skysieve.report.explorer import explorer
from skysieve.report.page import Listing, Page
from skysieve.report.star_figures import ANGSTROM, plots
from skysieve.report.style import significant
from skysieve.report.units import unit_text
from skysieve.stars.model.flags import REASONS, STAR_FLAGS, Reason
from skysieve.stars.outputs.result import Spectra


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
        partial(explorer, spectra),
        _shared_error(spectra),
    )


def _shared_error(spectra: Spectra) -> str:
    known = 100 * spectra.scale_error[np.isfinite(spectra.scale_error)]
    if not known.size:
        return "The error of the flux scale, which all stars share, is unknown."
    low, high = (f"{significant(value, 2)}%" for value in (known.min(), known.max()))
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
        "wavelengths": f"{spectra.wavelength[0]:.1f} to {spectra.wavelength[-1]:.1f} {ANGSTROM}",
        "unit of flux": unit_text(spectra.unit) or None,
    }
    if len(spectra.psf):
        overview["median FWHM (arcsec)"] = significant(np.nanmedian(spectra.psf["fwhm"]), 3)
    exposures = spectra.exposures.copy(copy_data=False)
    exposures.remove_columns({"digests"} & set(exposures.colnames))
    return [
        Listing("Overview", [overview]),
        Listing.of_table("Exposures", exposures),
        Listing("Flags", flagged, "Search the list for a flag to see its stars."),
        Listing("Stars with no spectrum", skipped, "Catalogue rows in or near the field."),
    ]
