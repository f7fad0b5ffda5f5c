"""The spectral axis: from a cube's header to Angstrom, and back into a header."""

from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError

TABLE_NAME = "WCS-TAB"
"""The extension of a result that lists its wavelengths."""

_GRID_TOLERANCE = 1e-3
"""In steps. It lets a grid that was stored in single precision count as even."""

_SPELLINGS = {"angstroms": "angstrom", "ang": "angstrom", "a": "angstrom", "aa": "angstrom"}
_SPELLINGS |= {"microns": "um", "micrometer": "um"}


def read_wavelengths(
    name: str, header: Mapping[str, Any], hdus: fits.HDUList, planes: int
) -> Array:
    """The wavelength of each plane in Angstrom, for a linear, logarithmic or tabulated axis 3."""
    kind = str(header.get("CTYPE3", "")).upper()
    remedy = "Set CTYPE3, CUNIT3, CRPIX3, CRVAL3 and CD3_3 to describe a wavelength axis"
    if kind[:3] in ("FRE", "VEL", "VRA", "VOP", "RA-", "DEC", "STO", "ENE"):
        raise InputError(name, f"its third axis is {kind}, not a wavelength", remedy)
    unit = str(header.get("CUNIT3", ""))
    try:
        if kind.endswith("-TAB"):
            values = np.ravel(hdus[header["PS3_0"]].data[header["PS3_1"]])
        elif "WAVE" in hdus and hdus["WAVE"].is_image and hdus["WAVE"].shape == (planes,):
            values = hdus["WAVE"].data
            unit = hdus["WAVE"].header.get("BUNIT") or unit or "Angstrom"
        else:
            values = _grid(header, planes, logarithmic=kind.endswith("-LOG"))
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it has no wavelength axis ({str(error.args[0]).rstrip('.')})"
        raise InputError(name, cause, remedy) from error
    try:
        word = unit.strip().lower()
        wavelength = np.asarray(values, float) * u.Unit(_SPELLINGS.get(word, word)).to(u.AA)
    except ValueError as error:
        raise InputError(name, f"CUNIT3 is '{unit}', not a unit of length", remedy) from error
    steps = np.diff(wavelength)
    ordered = (steps > 0).all() or (steps < 0).all()
    if len(wavelength) != planes or not ordered or not (wavelength > 0).all():
        raise InputError(name, "its wavelengths are not positive, ordered and one a plane", remedy)
    return np.asarray(wavelength)


def _grid(header: Mapping[str, Any], planes: int, logarithmic: bool) -> Array:
    start = float(header["CRVAL3"])
    if "CD3_3" in header:
        step = float(header["CD3_3"])
    else:
        step = float(header["CDELT3" if "PC3_3" not in header else "PC3_3"])
        step *= float(header.get("CDELT3", 1)) if "PC3_3" in header else 1
    offset = step * (np.arange(1.0, planes + 1) - float(header.get("CRPIX3", 1)))
    if header.get("DC-FLAG") == 1:  # IRAF's way to say that the axis is log10(wavelength)
        return np.asarray(10 ** (start + offset))
    return np.asarray(start * np.exp(offset / start) if logarithmic else start + offset)


def spectral_cards(wavelength: Array, air: bool) -> fits.Header:
    """The FITS description of `wavelength` as axis 1: linear, logarithmic, or by a table."""
    kind, first = "AWAV" if air else "WAVE", float(wavelength[0])
    cards = fits.Header({"CTYPE1": kind, "CUNIT1": "Angstrom", "CRPIX1": 1.0, "CRVAL1": first})
    if (step := even_step(wavelength)) is not None:
        cards["CDELT1"] = step
    elif (step := even_step(np.log(wavelength))) is not None:
        cards.update(CTYPE1=f"{kind}-LOG", CDELT1=step * first)
    else:
        cards.update(CTYPE1=f"{kind}-TAB", CRVAL1=1.0, CDELT1=1.0)
        cards.update(PS1_0=TABLE_NAME, PS1_1="wavelength")
    return cards


def even_step(values: Array) -> float | None:
    """The step of an evenly spaced grid, or None if it is uneven."""
    if len(values) == 1:
        return 1.0
    even, step = np.linspace(values[0], values[-1], len(values), retstep=True)
    return float(step) if np.abs(values - even).max() <= _GRID_TOLERANCE * abs(step) else None


def in_air(header: Mapping[str, Any], axis: int = 1) -> bool:
    return str(header.get(f"CTYPE{axis}", "")).upper().startswith("AWAV")


def wavelength_table(wavelength: Array) -> fits.BinTableHDU:
    """The extension that `spectral_cards` refers to for an uneven grid: one cell, with them all."""
    count = len(wavelength)
    cell = wavelength.reshape(1, count, 1)
    column = fits.Column("wavelength", f"{count}D", "Angstrom", dim=f"(1,{count})", array=cell)
    return fits.BinTableHDU.from_columns([column], name=TABLE_NAME)
