"""What a cube's header says about the sky, the flux unit and the observation."""

import re
import warnings
from datetime import datetime, timedelta
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS, FITSFixedWarning

from skysieve.core.errors import InputError
from skysieve.core.fitsfile import header_text

NOMINAL_PIXEL = 0.2
"""Arcsec: a MUSE spaxel, assumed for a cube that has no sky coordinates."""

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
            cards[card.keyword] = card.value
        except fits.VerifyError:
            continue
    return cards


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


def pixel_scale(wcs: Any) -> tuple[float, float]:
    """Arcsec a pixel along x and y."""
    if wcs is None:
        return NOMINAL_PIXEL, NOMINAL_PIXEL
    x, y = 3600 * np.hypot(*wcs.pixel_scale_matrix)
    return float(x), float(y)


def flux_unit(name: str, text: str, wcs: Any) -> tuple[str, float]:
    """The unit of flux a spaxel, and the factor that takes the stored values to it."""
    text = re.sub(r"\s*/\s*(spaxel|pixel|pix)\b", "", text.strip(), flags=re.IGNORECASE)
    if kcwi := re.fullmatch(r"FLAM(\d*)", text):
        return f"10**(-{kcwi[1] or 0})*erg/s/cm**2/Angstrom", 1.0
    unit = parse_unit(text)
    if unit is None or not any(base.is_equivalent((u.rad, u.sr)) for base in unit.bases):
        return header_text(text), 1.0
    if wcs is None:
        cause = f"it is a surface brightness ({text}), but has no WCS to give a spaxel's area"
        raise InputError(name, cause, "Add the WCS, or convert it to flux a spaxel")
    area = abs(np.linalg.det(wcs.pixel_scale_matrix)) * u.deg**2
    angular = u.CompositeUnit(1, *zip(*_angular_parts(unit), strict=True))
    factor, rest = float((area * angular).to_value(u.one)), unit / angular
    if rest == u.MJy:
        return "Jy", factor * 1e6
    return str(rest), factor


def _angular_parts(unit: Any) -> list[tuple[Any, int]]:
    parts = zip(unit.bases, unit.powers, strict=True)
    return [(base, power) for base, power in parts if base.is_equivalent((u.rad, u.sr))]


def parse_unit(text: str) -> Any:
    """An astropy unit from the text of BUNIT, or None if it is not understood."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", u.UnitsWarning)
        unit = u.Unit(re.sub(r"\bAng\b", "Angstrom", text), parse_strict="silent")
    return None if isinstance(unit, u.UnrecognizedUnit) else unit


def observation_cards(cards: dict[str, Any]) -> fits.Header:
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
    if not header.get("SPECSYS") and (frame := _velocity_frame(cards)):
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


def _velocity_frame(cards: dict[str, Any]) -> str | None:
    """The correction that a pipeline applied, where it recorded that without SPECSYS."""
    if str(cards.get("INSTRUME")).upper() == "MANGA":
        return "HELIOCEN"
    applied = cards.get("VCORRTYP")  # KCWI
    for key, value in cards.items():
        if key.startswith("ESO PRO REC") and value == "rvcorr":
            applied = cards.get(key.replace("NAME", "VALUE"))
    said = str(applied or "").lower()
    return next((frame for word, frame in _FRAMES.items() if said.startswith(word)), None)


def julian_year(header: fits.Header) -> float | None:
    return 2000 + (header["MJD-OBS"] - _MJD_J2000) / 365.25 if "MJD-OBS" in header else None
