"""Brightness units as archives spell them, and quantities as people type them."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from astropy import units as u

from skysieve.core.errors import InputError
from skysieve.maps.model.emission import Bandpass

UNIT_CHOICES = "K, mK or uK with _CMB or _RJ, or MJy/sr"
_PREFIX = {"": 1.0, "k": 1e3, "m": 1e-3, "u": 1e-6, "micro": 1e-6, "n": 1e-9}
_KELVIN = re.compile(
    r"(micro|[mun]?)k(?:elvin)?"
    r"(?:(cmb|thermo(?:dynamic)?)|(rj|ant(?:enna)?(?:temp(?:erature)?)?|rayleigh-?jeans))?"
)
_JANSKY = re.compile(r"([kmu]?)jy(?:/sr|sr-1)")
_NUMBER = re.compile(r"\s*([-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*")
_DEPTH = re.compile(r"(.*?)[\s*.·×-]*(arcmin(?:ute)?s?|amin|deg(?:ree)?s?|')", re.IGNORECASE)  # noqa: RUF001
_SPELLINGS = {
    **{name.lower(): name for name in ("Hz", "kHz", "MHz", "GHz", "THz", "K")},
    **dict.fromkeys(("deg", "degree", "degrees", "°"), "deg"),
    **dict.fromkeys(("arcmin", "arcmins", "arcminute", "arcminutes", "'"), "arcmin"),
    **dict.fromkeys(("arcsec", "arcsecond", "arcseconds", '"'), "arcsec"),
}


@dataclass(frozen=True)
class Unit:
    """`size` uK or MJy/sr. The scale "bare" is a temperature that does not say which."""

    scale: Literal["cmb", "rj", "flux", "bare"]
    size: float

    def to_rj(self, band: Bandpass) -> float:
        """uK_RJ for one of this unit."""
        return self.size * {"cmb": band.rj_per_cmb, "rj": 1.0, "flux": band.rj_per_mjy}[self.scale]

    def like(self, other: Unit) -> Unit:
        """This unit, on the temperature scale of `other` if it names none."""
        borrow = self.scale == "bare" and other.scale != "flux"
        return replace(self, scale=other.scale) if borrow else self


def parse_unit(text: object, power: int = 1) -> Unit | None:
    """The brightness unit of which `text` is the given power, or None if it is not one."""
    plain = re.sub(r"[\s_(){}\[\]$\\,^*]", "", str(text))
    plain = re.sub("[µμ]|mu", "u", plain).replace("²", "2")
    # "mJy" is milli only when it is spelt so: archives write mega as "MJY" and "Mjy".
    lower = plain.replace("mJy", "njy").lower()
    if power == 2:
        lower = re.sub(r"2?/sr2$|2sr-2$", "/sr", lower) if "jy" in lower else lower.replace("2", "")
    elif power == -2:
        inverse = re.fullmatch(r"1?/(.*2.*)|(.*)-2", plain)
        return parse_unit(inverse[1] or inverse[2], 2) if inverse else None
    if found := _KELVIN.fullmatch(lower):
        size = _PREFIX[found[1]] * 1e6
        return Unit("cmb" if found[2] else "rj" if found[3] else "bare", size)
    if found := _JANSKY.fullmatch(lower.replace("njy", "jy")):
        size = 1e-3 if "njy" in lower else 1e6 if found[1] == "m" else _PREFIX[found[1]]
        return Unit("flux", size / 1e6)
    return None


def split_quantity(value: Any, source: object, key: str) -> tuple[float, str]:
    """The number and the unit's text of a Quantity, a string or a plain number."""
    if isinstance(value, u.Quantity) and value.isscalar:
        number, unit = float(value.value), str(value.unit)
    elif found := _NUMBER.fullmatch(str(value).replace("\N{MINUS SIGN}", "-")):
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", found[1]):
            cause = f"the comma in {key} = '{value}' may mark decimals or thousands"
            raise InputError(source, cause, "Use a decimal point, and no thousands mark")
        number, unit = float(found[1].replace(",", ".")), found[2]
    else:
        number, unit = math.nan, ""
    if not math.isfinite(number):
        cause = f"{key} = '{value}' is not a finite number with its unit"
        raise InputError(source, cause, 'Write it as in "30 GHz" or "10 arcmin"')
    return number, unit


def quantity(value: Any, unit: str, source: object, key: str) -> float:
    """`value` in `unit`. It must state its own unit, unless `unit` is empty."""
    number, given = split_quantity(value, source, key)
    try:
        stated = u.Unit(_SPELLINGS.get(given.lower(), given))
        return float((number * stated).to_value(unit, u.spectral() if unit == "GHz" else []))
    except ValueError as error:
        cause = f"{key} = '{value}' " + ("has the wrong unit" if given else "has no unit")
        remedy = f'Write it as in "{number:g} {unit}"' if unit else "Give a plain number"
        raise InputError(source, cause, remedy) from error


def is_quantity(value: object) -> bool:
    """Whether this is meant as a number, as "33 arcmin" is, and not as a file, as "30.txt" is."""
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value)) and not re.search(r"\.[A-Za-z]+\d?$|/", value)
    return isinstance(value, int | float) or (isinstance(value, u.Quantity) and value.isscalar)


def is_depth(value: Any) -> bool:
    """Whether a level of noise is that of an area, as "5 uK_CMB arcmin" is."""
    return bool(re.search(r"arcmin|amin|deg|'", str(value), re.IGNORECASE))


def pixel_noise(
    value: Any, map_unit: Unit, band: Bandpass, pixel_arcmin: float, source: object, key: str
) -> float:
    """The rms of a pixel in uK_RJ, from that rms or from a depth such as "5 uK_CMB arcmin"."""
    number, text = split_quantity(value, source, key)
    if depth := _DEPTH.fullmatch(re.sub(r"^(arcmin|deg) (.*)", r"\2 \1", text)):
        text = depth[1]
        number *= (60 if depth[2].lower().startswith("deg") else 1) / pixel_arcmin
    unit = parse_unit(text)
    if unit is None or unit.like(map_unit).scale == "bare":
        remedy = f"Give it in {UNIT_CHOICES}, followed by arcmin for a depth"
        raise InputError(source, f"the unit of {key} = '{value}' is missing or unclear", remedy)
    if number <= 0:
        remedy = "Give a positive level, or leave it out to have it estimated"
        raise InputError(source, f"{key} = '{value}' is not positive", remedy)
    return number * unit.like(map_unit).to_rj(band)
