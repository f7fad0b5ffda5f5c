"""MPDAF's record of a Moffat PSF in a header: the FSF keywords.

In mode 2, FWHM (arcsec) and beta are polynomials, highest power first, in
(lambda - LB1) / (LB2 - LB1) - 0.5. In the older MOFFAT1, the FWHM is a line and beta is constant.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array

_DEGREE = 4
"""Follows a power law in wavelength over MUSE's octave to 0.02%."""


@dataclass(frozen=True)
class PsfHint:
    """A Moffat profile at each plane: `fwhm` [plane] in arcsec, and `beta` [plane]."""

    fwhm: Array
    beta: Array


def read_fsf(cards: Mapping[str, Any], wavelength: Array) -> PsfHint | None:
    """The PSF at `wavelength` (Angstrom), or None if the keywords are absent or make no sense.

    A mosaic has a PSF for each field, and field 0 or 99 for their mean; the first found is used.
    """
    fields = (f"FSF{n:02}" for n in (0, 99, *range(1, 10)))
    field = next((key for key in fields if f"{key}FNC" in cards or f"{key}BET" in cards), None)
    fwhm: Array
    beta: Array
    try:
        if cards["FSFMODE"] == "MOFFAT1":
            fwhm = float(cards[f"{field}FWA"]) + float(cards[f"{field}FWB"]) * wavelength
            beta = np.full(len(wavelength), float(cards[f"{field}BET"]))
        else:
            reduced = _reduced(wavelength, float(cards["FSFLB1"]), float(cards["FSFLB2"]))
            fwhm, beta = (
                np.polyval(
                    [float(cards[f"{key}{n:02}"]) for n in range(cards[f"{key}NC"])], reduced
                )
                for key in (f"{field}F", f"{field}B")
            )
    except KeyError, TypeError, ValueError, ZeroDivisionError:
        return None
    return PsfHint(fwhm, beta) if (fwhm > 0).all() and (beta > 1).all() else None


def fsf_cards(wavelength: Array, fwhm: Array, beta: Array) -> fits.Header:
    """Keywords for a PSF given at each `wavelength`, with `fwhm` in arcsec."""
    blue, red = float(np.floor(wavelength.min())), float(np.floor(wavelength.max()) + 1)
    header = fits.Header()
    header["FSFMODE"] = (2, "circular Moffat, polynomials in wavelength")
    header["FSFLB1"] = (blue, "[Angstrom] blue end of the polynomials")
    header["FSFLB2"] = (red, "[Angstrom] red end of the polynomials")
    degree = min(_DEGREE, len(wavelength) - 1)
    for key, values, meaning in (("FSF00F", fwhm, "FWHM in arcsec"), ("FSF00B", beta, "beta")):
        header[f"{key}NC"] = (degree + 1, f"coefficients of {meaning}")
        for n, value in enumerate(np.polyfit(_reduced(wavelength, blue, red), values, degree)):
            header[f"{key}{n:02}"] = float(value)
    return header


def _reduced(wavelength: Array, blue: float, red: float) -> Array:
    return (wavelength - blue) * (1 / (red - blue)) - 0.5
