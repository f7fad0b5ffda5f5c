"""What a cube's header says about the sky and the observation."""

import re
import warnings
from datetime import datetime, timedelta
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS, FITSFixedWarning

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.fits import header_text
from skysieve.stars.inputs.instruments import CubeOrigin
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import SPECTRAL_TYPES

NOMINAL_PIXEL = 0.2
"""Arcsec: a MUSE spaxel, assumed for a cube that has no sky coordinates."""

_WIDEST_SPAXEL = 300.0
"""Arcsec. A wider one is a size in arcsec that was written as degrees."""
_AXIS_CARD = re.compile(r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CD|PC|PV|PS)([123])(?:_(\d+))?")
_STEP_CARDS = (re.compile(r"(CD|PC)[12]_[12]|(CDELT|CROTA)[12]"), re.compile(r"(CD|PC)3_3|CDELT3"))
_SKY_CARD = re.compile(
    r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA)[12]|(CD|PC)[12]_[12]|PV[12]_\d+|L(ON|AT)POLE"
)
_TEXT_CARDS = {
    "OBJECT": ("OBJECT", "TARGNAME", "TARGPROP"),
    "TELESCOP": ("TELESCOP",),
    "INSTRUME": ("INSTRUME",),
    "SPECSYS": ("SPECSYS",),
}
_NUMBER_CARDS = {
    "EXPTIME": ("EXPTIME", "EFFEXPTM", "XPOSURE", "TTIME"),
    "MJD-OBS": ("MJD-OBS", "MJD-BEG", "EXPSTART", "MJD", "MJDMED"),
    "RA": ("RA", "TARG_RA", "OBJRA"),
    "DEC": ("DEC", "TARG_DEC", "OBJDEC"),
    "VELOSYS": ("VELOSYS",),
    "AIRMASS": ("AIRMASS", "ESO TEL AIRM START"),
}
_FRAMES = {"bary": "BARYCENT", "heli": "HELIOCEN", "geo": "GEOCENTR", "none": "TOPOCENT"}
_MJD_ZERO = datetime(1858, 11, 17)
_MJD_J2000 = 51544.5


def merged_header(*headers: fits.Header) -> dict[str, Any]:
    """The readable cards of all `headers`, the later ones winning."""
    cards = {}
    for card in (card for header in headers for card in header.cards):
        try:
            if not isinstance(card.value, fits.card.Undefined):
                cards[card.keyword] = card.value
        except fits.VerifyError:
            continue
    return cards


def cube_cards(primary: fits.Header, own: fits.Header) -> dict[str, Any]:
    """The cards of the data's header, and what the primary one adds. An axis takes its step from
    only one of them, since CD, PC and CDELT from two would mix."""
    inherited, cards = merged_header(primary), merged_header(own)
    for pattern in _STEP_CARDS:
        if any(map(pattern.fullmatch, cards)):
            inherited = {key: inherited[key] for key in inherited if not pattern.fullmatch(key)}
    return inherited | cards


def spectral_axis_last(cards: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The cards with the spectral axis as number 3, and the number that it has in the file."""
    kinds = {n: str(cards.get(f"CTYPE{n}")).upper() for n in (3, 1, 2)}
    axis = next((n for n, kind in kinds.items() if kind.startswith(SPECTRAL_TYPES)), 3)
    order = [n for n in "123" if int(n) != axis] + [str(axis)]

    def renumbered(key: str) -> str:
        if not (found := _AXIS_CARD.fullmatch(key)):
            return key
        stem, first, second = found.groups()
        if stem in ("CD", "PC") and second in order:
            second = str(order.index(second) + 1)
        return f"{stem}{order.index(first) + 1}" + (f"_{second}" if second else "")

    return {renumbered(key): value for key, value in cards.items()}, axis


def celestial_wcs(name: str, header: dict[str, Any]) -> Any:
    """The two sky axes as a WCS, or None if there are none."""
    if not str(header.get("CTYPE1", "")).startswith(("RA--", "GLON", "DEC-", "GLAT")):
        return None
    cards = {key: value for key, value in header.items() if _SKY_CARD.fullmatch(key)}
    remedy = "Mend CTYPE, CRVAL, CRPIX and the CD matrix of axes 1 and 2"
    if not any(key.startswith(("CD", "PC")) for key in cards) or "CRVAL1" not in cards:
        raise InputError(name, "its sky coordinates (WCS) are incomplete", remedy)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FITSFixedWarning)
            wcs = WCS(fits.Header(cards))
        wcs.wcs.set()
    except (ValueError, MemoryError) as error:
        cause = f"its sky coordinates (WCS) are invalid: {str(error).strip().splitlines()[-1]}"
        raise InputError(name, cause, remedy) from error
    return wcs


def sky_cards(wcs: Any) -> fits.Header:
    """Axes 1 and 2 with a CD matrix, as MUSE's tools expect. Without a WCS they are just pixels."""
    header = fits.Header()
    for n in (1, 2):
        header.update({f"CTYPE{n}": "PIXEL", f"CRPIX{n}": 1.0, f"CRVAL{n}": 0.0, f"CD{n}_{n}": 1.0})
    if wcs is not None:
        for key, value in wcs.to_header().items():
            if _SKY_CARD.fullmatch(key) and not key.startswith(("PC", "CDELT")):
                header[key] = value
        for (i, j), value in np.ndenumerate(wcs.pixel_scale_matrix):
            header[f"CD{i + 1}_{j + 1}"] = value
    return header


def spaxel_sides(name: str, cards: dict[str, Any], wcs: Any, given: Any) -> Array | None:
    """Arcsec along x and y, or None if nothing says. `given` is the user's, as one or two sizes."""
    sides = None
    if wcs is not None:
        sides = 3600 * np.hypot(*wcs.pixel_scale_matrix)
    elif all(_angle(cards, n) for n in (1, 2)):  # offsets, with no place on the sky
        steps = [cards.get(f"CD{n}_{n}", cards.get(f"CDELT{n}", 0)) for n in (1, 2)]
        matrix = [[steps[0], cards.get("CD1_2", 0)], [cards.get("CD2_1", 0), steps[1]]]
        sides = np.hypot(*np.array(matrix, float)) * [_angle(cards, n) for n in (1, 2)]
        sides = sides if (sides > 0).all() and (sides < _WIDEST_SPAXEL).all() else None
    if sides is not None and sides.max() > _WIDEST_SPAXEL:
        cause = f"by its sky coordinates (WCS), a spaxel is {sides.max():g} arcsec wide"
        raise InputError(name, cause, "Give the CD matrix or CDELT in the unit of CUNIT")
    if given is None or not np.size(given):
        return sides
    asked = np.ravel(u.Quantity(given, u.arcsec).value)
    if asked.size > 2 or not (np.isfinite(asked) & (asked > 0)).all():
        cause = f"{given} is not a size"
        raise InputError("--spaxel-size", cause, "Give arcsec: one number, or two for x and y")
    if wcs is None or sides is None:
        return np.resize(asked, 2)
    if not np.allclose(asked, sides, rtol=0.02):
        cause = "its sky coordinates give spaxels of {:.4g} x {:.4g} arcsec".format(*sides)
        raise InputError(name, cause, "Leave out --spaxel-size, or correct the WCS")
    return np.asarray(sides)


def _angle(cards: dict[str, Any], axis: int) -> float | None:
    """The arcsec in an axis's unit."""
    unit = parse_unit(str(cards.get(f"CUNIT{axis}", "")))
    return None if unit is None or not unit.is_equivalent(u.arcsec) else float(unit.to(u.arcsec))


def observation_cards(cards: dict[str, Any], instrument: CubeOrigin) -> fits.Header:
    """The date, exposure time, pointing and velocity frame, under their standard keywords."""
    header = fits.Header()
    for key, sources in _TEXT_CARDS.items():
        if found := [cards[word] for word in sources if isinstance(cards.get(word), str)]:
            header[key] = header_text(found[0])
    for key, sources in _NUMBER_CARDS.items():
        if found := [cards[word] for word in sources if isinstance(cards.get(word), int | float)]:
            header[key] = float(found[0])
    if start := _start(cards, header.get("MJD-OBS")):
        header["DATE-OBS"] = start.isoformat(timespec="milliseconds")
        header.setdefault("MJD-OBS", (start - _MJD_ZERO) / timedelta(days=1))
    if not header.get("SPECSYS") and (frame := _velocity_frame(cards, instrument)):
        header["SPECSYS"] = frame
    return header


def _start(cards: dict[str, Any], mjd: float | None) -> datetime | None:
    text = str(cards.get("DATE-BEG") or cards.get("DATE-OBS"))
    mjd = mjd if mjd is not None and 0 < mjd < 1e6 else None
    try:
        if "T" in text or mjd is None:
            return datetime.fromisoformat(text).replace(tzinfo=None)
    except ValueError:
        pass
    return None if mjd is None else _MJD_ZERO + timedelta(days=mjd)


def _velocity_frame(cards: dict[str, Any], instrument: CubeOrigin) -> str | None:
    """The correction that a pipeline applied, where it recorded that without SPECSYS."""
    applied = instrument.frame_card and cards.get(instrument.frame_card)
    for key, value in cards.items():
        if key.startswith("ESO PRO REC") and value == "rvcorr":
            applied = cards.get(key.replace("NAME", "VALUE"))
    said = str(applied or "").lower()
    return next(
        (frame for word, frame in _FRAMES.items() if said.startswith(word)), instrument.frame
    )


def julian_year(header: fits.Header) -> float | None:
    return 2000 + (header["MJD-OBS"] - _MJD_J2000) / 365.25 if "MJD-OBS" in header else None
