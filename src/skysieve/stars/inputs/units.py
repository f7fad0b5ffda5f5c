"""Units as headers spell them, and the unit of a cube's flux."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import astropy.units as u

from skysieve.core.errors import InputError
from skysieve.core.fits import header_text
from skysieve.stars.inputs.instruments import CubeOrigin

_SPELLINGS = {
    "Angstrom": "a|aa|ang|angs|angstroms?|angstroem|\N{LATIN SMALL LETTER A WITH RING ABOVE}",
    "um": "um|mum|microns?|micromet(?:er|re)s?",
    "nm": "nm|nanomet(?:er|re)s?",
    "m": "met(?:er|re)s?",
    "cm": "cm",
    "erg": "ergs?",
    "s": "s|secs?|seconds?",
    "arcsec": "arcsec(?:ond)?s?",
    "deg": "deg|degrees?",
    "count": "counts?|cts",
    "electron": "electrons?",
    "adu": "adus?",
    "sr": "sr",
}
"""Whatever their letter case. No cube is measured in amperes or siemens."""
_WORD = re.compile(r"[^\W\d_]+")
_PER_ANGLE = re.compile(r"\s*/\s*(?:arcsec[*^]*2|sr)\b", re.I)
_PER_SPAXEL = re.compile(r"\s*/\s*(spaxel|pixel|pix)\b|[ .*](spaxel|pixel|pix)[*^(]*-1\)?", re.I)


def respelt(text: str) -> str:
    """`text` with each unit's name as astropy knows it, and any power of ten in front."""

    def standard(word: re.Match[str]) -> str:
        known = (name for name, forms in _SPELLINGS.items() if re.fullmatch(forms, word[0].lower()))
        return next(known, word[0])

    text = re.sub(
        r"^(.*?\w)\s*[x*]\s*(1(?:\.0*)?[eE]-\d+|10[*^]+\(?-\d+\)?)$", r"\2 \1", text.strip()
    )
    return _WORD.sub(standard, text)


def parse_unit(text: str) -> Any:
    """An astropy unit from the text of a header, or None if it is not understood."""
    with warnings.catch_warnings(action="ignore", category=u.UnitsWarning):
        unit = u.Unit(respelt(text), parse_strict="silent")
    return None if isinstance(unit, u.UnrecognizedUnit) else unit


def flux_unit(
    name: str, cards: Mapping[str, Any], instrument: CubeOrigin, area: float | None
) -> tuple[str, float]:
    """The unit of flux a spaxel, and the factor that takes the stored values to it.

    `area` is a spaxel's, in square arcsec, if it is known.
    """
    text = str(cards.get("BUNIT") or cards.get(instrument.unit_card or "BUNIT") or "").strip()
    for pattern, meaning in (instrument.units or {}).items():
        if found := re.fullmatch(pattern, text, re.IGNORECASE):
            text = found.expand(meaning)
    text = _PER_SPAXEL.sub("", re.sub(r"\{(.*?)\}", r"(\1)", text))
    # A unit that is not understood may still be one of surface brightness.
    known = parse_unit(text) is not None
    per_angle = "".join(_PER_ANGLE.findall(text))
    if (unit := parse_unit(text if known else f"1{per_angle}")) is None:
        return header_text(text), 1.0
    parts = zip(unit.bases, unit.powers, strict=True)
    angles = [base**power for base, power in parts if base.is_equivalent((u.rad, u.sr))]
    if not angles:
        return respelt(text) if known else header_text(text), 1.0
    angular = u.CompositeUnit(1, angles, [1] * len(angles))
    if not angular.is_equivalent(u.sr**-1):
        cause = f"its unit, {text}, is neither a flux nor a surface brightness"
        raise InputError(name, cause, "Correct BUNIT")
    if area is None:
        cause = f"it is a surface brightness ({text}), but has no WCS to give a spaxel's area"
        raise InputError(name, cause, "Give --spaxel-size in arcsec", "spaxel_size")
    factor, rest = float((area * u.arcsec**2 * angular).to_value(u.one)), unit / angular
    if not known:
        return header_text(_PER_ANGLE.sub("", text)), factor
    return ("Jy", factor * 1e6) if rest == u.MJy else (str(rest), factor)
