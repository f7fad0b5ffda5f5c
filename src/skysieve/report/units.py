"""Units as they are printed, from the way that files spell them."""

import re

import astropy.units as u

from skysieve.stars.inputs.units import parse_unit

_TEMPERATURE = re.compile(r"(u?)K_(CMB|RJ)")
_MICRO = {"u": "\N{MICRO SIGN}", "": ""}


def unit_text(unit: object) -> str:
    """In plain Unicode. A unit that is not understood stays as it was written."""
    if (parsed := parse_unit(str(unit))) is None:
        return str(unit)
    # A flux is written per time, per area and then per wavelength, which is not astropy's order.
    parts = sorted(
        zip(parsed.bases, parsed.powers, strict=True),
        key=lambda part: (part[1] < 0, part[0] != u.s, part[1]),
    )
    scale = u.Unit(parsed.scale).to_string("unicode").removeprefix("1\N{MULTIPLICATION SIGN}")
    return " ".join([scale, *(_power(base, power) for base, power in parts)]).strip()


def unit_html(unit: str) -> object:
    """A map's unit, for a table."""
    from markupsafe import Markup

    if found := _TEMPERATURE.fullmatch(unit):
        return Markup("{}K<sub>{}</sub>").format(_MICRO[found[1]], found[2])
    return unit_text(unit)


def unit_label(unit: str, *, squared: bool = False) -> str:
    """A map's unit, for a figure."""
    if found := _TEMPERATURE.fullmatch(unit):
        return rf"{_MICRO[found[1]]}K${'^2' * squared}_\mathrm{{{found[2]}}}$"
    text = unit_text(unit).replace("$", r"\$")
    return f"({text})\N{SUPERSCRIPT TWO}" if squared else text


def _power(base: u.UnitBase, power: float) -> str:
    name = base.name if base.name in ("arcsec", "arcmin", "deg") else base.to_string("unicode")
    return str(name + (u.m**power).to_string("unicode").removeprefix("m"))
