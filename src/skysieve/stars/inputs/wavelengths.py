"""The spectral axis: from a cube's header to Angstrom, and back into a header."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS, FITSFixedWarning

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.stars.inputs.instruments import CubeOrigin, Medium
from skysieve.stars.inputs.units import parse_unit

TABLE_NAME = "WCS-TAB"
"""The extension of a result that lists its wavelengths."""
PLAUSIBLE = (300.0, 5e6)
"""Angstrom: from the far ultraviolet to the far infrared."""
SPECTRAL_TYPES = ("WAVE", "AWAV", "LAMB", "WAVN")
"""How the CTYPE of a spectral axis starts."""

_GRID_TOLERANCE = 1e-3
"""In steps. It lets a grid that was stored in single precision count as even."""
_REDSHIFT = 4
"""A cube may have been moved to the rest frame of its target."""
_UNNAMED = "LMDA"
"""The type of an axis that is not known to be in air or in vacuum."""
_REMEDY = "Set CTYPE3, CUNIT3, CRPIX3, CRVAL3 and CD3_3 to describe a wavelength axis"


def read_wavelengths(
    name: str,
    cards: Mapping[str, Any],
    hdus: fits.HDUList,
    shape: tuple[int, ...],
    instrument: CubeOrigin,
    unit: str | None = None,
) -> Array:
    """The wavelength of each plane in Angstrom. `unit` replaces the header's.

    A file may state its axis in several ways. Those that are plausible must agree.
    """
    kind = str(cards.get("CTYPE3", "")).upper()
    if kind[:3] in ("FRE", "VEL", "VRA", "VOP", "RA-", "DEC", "STO", "ENE", "TIM", "ZOP", "FEL"):
        raise InputError(name, f"its third axis is {kind}, not a wavelength", _REMEDY)
    if unit and not _is_spectral(parse_unit(unit)):
        raise InputError("--wavelength-unit", f"'{unit}' is no length", "Give Angstrom, nm or um")
    iraf = re.search(r"units=(\w+)", str(cards.get("WAT3_001")))
    stated = unit or cards.get("CUNIT3") or (iraf and iraf[1]) or instrument.wavelength_unit
    try:
        listed = _listed(name, cards, hdus, shape, stated)
        statements = listed | _gridded(cards, shape[0], stated)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        reason = str(error.args[0]).strip().splitlines()[-1].rstrip(".")
        raise InputError(name, f"its wavelength axis is invalid ({reason})", _REMEDY) from error
    if statements and not listed and "CRPIX3" not in cards:
        cause = "nothing says which plane has the wavelength CRVAL3"
        raise InputError(name, cause, "Add CRPIX3, which is 1 for the first plane")
    if any(cards.get(f"{matrix}3_{axis}") for matrix in ("CD", "PC") for axis in (1, 2)):
        cause = "its wavelengths vary across each plane (CD3_1, CD3_2 or the like)"
        raise InputError(name, cause, "Resample it to one wavelength a plane")
    if not statements:
        raise InputError(name, "it has no wavelength axis", _REMEDY)

    limits = PLAUSIBLE
    if instrument.wavelengths and not unit:
        limits = instrument.wavelengths[0] / _REDSHIFT, instrument.wavelengths[1] * 1.1
    axes, faults = {}, []
    for source, (values, units) in statements.items():
        try:
            axes[source] = _in_angstrom(name, values, units, limits)
        except InputError as fault:
            faults.append(fault)
    if not axes:
        raise faults[0]
    (first, wavelength), *others = axes.items()
    step = np.abs(np.gradient(wavelength)) if shape[0] > 1 else np.inf
    for source, other in others:
        if (np.abs(other - wavelength) > step / 2).any():
            cause = (
                f"its wavelengths are {_span(wavelength)} Angstrom by {first}, "
                f"but {_span(other)} by {source}"
            )
            raise InputError(name, cause, "Correct or remove the one that is wrong")
    return wavelength


type _Statements = dict[str, tuple[Array, list[str]]]
"""By where they stand: the value at each plane, and the units that it may be in."""


def _listed(
    name: str, cards: Mapping[str, Any], hdus: fits.HDUList, shape: tuple[int, ...], unit: Any
) -> _Statements:
    if str(cards.get("CTYPE3")).upper().endswith("-TAB"):
        table, column = hdus[cards["PS3_0"]], cards["PS3_1"]
        values, units = np.ravel(table.data[column]), [unit or table.columns[column].unit or ""]
        if len(values) != shape[0] or "PS3_2" in cards:
            step = cards.get("CD3_3", cards.get("CDELT3", 1))
            values = _decoded(cards, step, shape[0], table.columns[column].unit or "", hdus)
        return {f"extension {table.name}": (values, units)}
    for hdu in hdus:
        if hdu.name in ("WAVE", "WAVELENGTH") and hdu.is_image and len(hdu.shape) == 1:
            if hdu.shape[0] == shape[0]:
                # PypeIt lists Angstrom, beside a header in metres.
                units = [each for each in (hdu.header.get("BUNIT"), unit, "Angstrom") if each]
                return {f"extension {hdu.name}": (hdu.data, units)}
            if hdu.shape[0] in shape or "CRVAL3" not in cards:
                cause = f"{hdu.name} lists {hdu.shape[0]} wavelengths, but its shape is {shape}"
                raise InputError(name, cause, "Store it as [wavelength, y, x]")
    return {}


def _gridded(cards: Mapping[str, Any], planes: int, unit: Any) -> _Statements:
    kind = str(cards.get("CTYPE3", "")).upper()
    if "CRVAL3" not in cards or kind.endswith("-TAB"):
        return {}
    steps = {"CD3_3": float(cards["CD3_3"])} if "CD3_3" in cards else {}
    if keys := [key for key in ("PC3_3", "CDELT3") if key in cards]:
        step = float(np.prod([float(cards[key]) for key in keys]))
        if step != 1 or not steps:  # beside a CD matrix, 1 only holds a place
            steps[" x ".join(keys)] = step
    statements = {}
    for source, step in steps.items():
        if not step:
            values = np.zeros(planes)
        elif cards.get("DC-FLAG") == 1 and float(cards["CRVAL3"]) < 10:  # IRAF's log10 axis
            values = 10 ** np.minimum(_decoded({**cards, "CTYPE3": ""}, step, planes, ""), 99)
        else:
            values = _decoded(cards, step, planes, unit or "")
        statements[source] = values, [unit or ""]
    return statements


def _decoded(
    cards: Mapping[str, Any], step: float, planes: int, unit: str, hdus: fits.HDUList | None = None
) -> Array:
    """Axis 3 by the FITS standard, in `unit`."""
    kind, scale = str(cards.get("CTYPE3", "")).upper(), 1.0
    if not (coded := re.fullmatch(r"\w{4}-(\w{3})", kind)):
        kind, unit = "LINEAR", ""
    elif coded[1] in ("LOG", "TAB"):
        unit = unit if coded[1] == "TAB" else ""
        kind = f"{_UNNAMED}-{coded[1]}"  # so that astropy leaves the unit alone
    elif (parsed := parse_unit(unit or "m")) is not None:
        scale, unit = parsed.si.scale, "m-1" if kind.startswith("WAVN") else "m"
    axis = {"CTYPE1": kind, "CUNIT1": unit, "CDELT1": step * scale}
    axis |= {"CRVAL1": float(cards.get("CRVAL3", 1)) * scale}
    axis |= {"CRPIX1": float(cards.get("CRPIX3", 1))}
    axis |= {key.replace("3", "1", 1): cards[key] for key in cards if re.match(r"P[SV]3_", key)}
    with warnings.catch_warnings(action="ignore", category=FITSFixedWarning):
        wcs = WCS(fits.Header(axis), hdus, fix=False)
    return np.asarray(wcs.wcs_pix2world(np.arange(planes), 0)[0] / scale)


def _in_angstrom(name: str, values: Array, units: list[str], limits: tuple[float, float]) -> Array:
    """In the first of `units` that makes sense. By the standard, no unit means metres."""
    values = np.asarray(values, float)
    steps = np.diff(values)
    if not ((steps > 0).all() or (steps < 0).all()) or not (values > 0).all():
        raise InputError(name, "its wavelengths are not positive and ordered", _REMEDY)
    for text in units:
        unit = parse_unit(str(text) or "m")
        if _is_spectral(unit):
            wavelength = np.round(unit.to(u.AA, values, u.spectral()), 9)
            if limits[0] <= wavelength.min() and wavelength.max() <= limits[1]:
                return np.asarray(wavelength)
    if not units[0]:
        cause = f"its wavelengths, {_span(values)}, have no unit (CUNIT3)"
    elif not _is_spectral(parse_unit(str(units[0]))):
        cause = f"its wavelengths are in '{units[0]}' (CUNIT3), which is not a unit of length"
    else:
        cause = f"its wavelengths, {_span(values)} {units[0]} (CUNIT3), are implausible"
    remedy = "Give --wavelength-unit, such as Angstrom, nm or um"
    if values.min() > 3 and values.max() < 4.5:
        remedy += "; if they are logarithms of Angstrom, also add DC-FLAG = 1"
    raise InputError(name, cause, remedy, "wavelength_unit")


def _is_spectral(unit: Any) -> bool:
    return unit is not None and bool(unit.is_equivalent((u.m, u.m**-1)))


def _span(values: Array) -> str:
    return f"{values[0]:.7g} to {values[-1]:.7g}"


def stated_medium(header: Mapping[str, Any], axis: int = 1) -> Medium | None:
    """Air or vacuum, if the axis has a standard type. WAVELENGTH, LAMBDA and LINEAR say neither."""
    kind = str(header.get(f"CTYPE{axis}", "")).upper().partition("-")[0].strip()
    media: dict[str, Medium] = {"AWAV": "air", "WAVE": "vacuum", "WAVN": "vacuum"}
    return media.get(kind)


def spectral_cards(wavelength: Array, medium: Medium | None) -> fits.Header:
    """The FITS description of `wavelength` as axis 1: linear, logarithmic, or by a table."""
    kind, first = {"air": "AWAV", "vacuum": "WAVE", None: _UNNAMED}[medium], float(wavelength[0])
    cards = fits.Header({"CTYPE1": kind, "CUNIT1": "Angstrom", "CRPIX1": 1.0, "CRVAL1": first})
    if (step := even_step(wavelength)) is not None:
        cards.update(CTYPE1=kind if medium else "LINEAR", CDELT1=step)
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


def wavelength_table(wavelength: Array) -> fits.BinTableHDU:
    """The extension that `spectral_cards` refers to for an uneven grid: one cell, with them all."""
    count = len(wavelength)
    cell = wavelength.reshape(1, count, 1)
    column = fits.Column("wavelength", f"{count}D", "Angstrom", dim=f"(1,{count})", array=cell)
    return fits.BinTableHDU.from_columns([column], name=TABLE_NAME)
