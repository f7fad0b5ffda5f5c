"""Built-in constants of Planck and WMAP, and what a file's header and name say of its origin.

Planck's frequencies and effective beam widths are those of its instrument models (ESA/Planck: LFI
R3.31, HFI R1.10). WMAP's are the nine-year values (NASA/WMAP Science Team).
"""

import re
from dataclasses import dataclass
from typing import Any

from skysieve.core.errors import InputError, suggest
from skysieve.maps.inputs.units import quantity

WMAP_SMOOTHING = 60.0  # arcmin: the resolution of the archive's smoothed ("smth") maps
HERTZ_ABOVE = 1e5  # a header's bare frequency is in Hz above this, and in GHz below


@dataclass(frozen=True)
class Instrument:
    """`frequency` in GHz; `fwhm` in arcmin; `sigma0` in mK_CMB for one observation."""

    name: str
    frequency: float
    fwhm: float
    nsides: tuple[int, ...]
    sigma0: float | None = None

    @property
    def keeps_doppler_quadrupole(self) -> bool:
        return self.name.startswith("wmap")


_CHANNELS = (
    Instrument("planck-30", 28.4, 32.29, (1024,)),
    Instrument("planck-44", 44.1, 27.00, (1024,)),
    Instrument("planck-70", 70.4, 13.22, (1024, 2048)),
    Instrument("planck-100", 100.0, 9.66, (2048,)),
    Instrument("planck-143", 143.0, 7.27, (2048,)),
    Instrument("planck-217", 217.0, 5.01, (2048,)),
    Instrument("planck-353", 353.0, 4.86, (2048,)),
    Instrument("planck-545", 545.0, 4.84, (2048,)),
    Instrument("planck-857", 857.0, 4.63, (2048,)),
    # Each of WMAP's widths is that of the Gaussian with the beam's solid angle.
    Instrument("wmap-k", 22.8, 0.88 * 60 / 1.0645, (512, 1024), 1.429),
    Instrument("wmap-ka", 33.0, 0.66 * 60 / 1.0645, (512, 1024), 1.466),
    Instrument("wmap-q", 40.7, 0.51 * 60 / 1.0645, (512, 1024), 2.188),
    Instrument("wmap-v", 60.8, 0.35 * 60 / 1.0645, (512, 1024), 3.131),
    Instrument("wmap-w", 93.5, 0.22 * 60 / 1.0645, (512, 1024), 6.544),
)
INSTRUMENTS = {channel.name: channel for channel in _CHANNELS}


def named_instrument(name: str, source: object) -> Instrument | None:
    key = re.sub(r"[ _-]+0*", "-", name.strip().lower())
    if key != "none" and key not in INSTRUMENTS:
        raise InputError(source, f"instrument '{name}' is unknown", suggest(name, INSTRUMENTS))
    return INSTRUMENTS.get(key)


def recognise(header: Any, file_name: str) -> Instrument | None:
    """The Planck or WMAP channel that a map comes from, by its header or its archive name."""
    telescope = str(header.get("TELESCOP", "")).strip().lower()
    band = str(header.get("FREQ", "")).strip().lower()
    names = f"{header.get('FILENAME', '')} {file_name}".lower()
    planck = telescope == "planck" or str(header.get("INSTRUME", "")).upper() in ("HFI", "LFI")
    if planck and (found := re.match(r"0*(\d+)", band)):
        number = {"28": "30"}.get(found[1], found[1])
        return INSTRUMENTS.get(f"planck-{number}")
    if telescope in ("wmap", "map") and (found := re.match(r"(ka|[kqvw])\b", band)):
        return INSTRUMENTS[f"wmap-{found[1]}"]
    if found := re.search(r"(?:[hl]fi_skymap|sroll\d+_skymap|npipe\w*?)_0?(\d{2,3})(?!\d)", names):
        return INSTRUMENTS.get(f"planck-{found[1]}")
    if found := re.search(r"wmap_\w*?map_r\d+_\w*?_(ka|[kqvw])\d?_v\d", names):
        return INSTRUMENTS[f"wmap-{found[1]}"]
    return None


def stated_frequency(header: Any, file_name: str) -> float | None:
    """In GHz: from the header, or from a name such as "sky_143GHz.fits"."""
    for key in ("FREQ", "FREQUENC", "RESTFREQ", "RESTFRQ", "BNDCTR"):
        if found := re.fullmatch(r"([\d.]+(?:e\+?\d+)?) ?([gmt]?hz)?", _text(header, key)):
            hint = re.search(r"\b[gmt]?hz", header.comments[key].lower())
            unit = found[2] or (hint[0] if hint else None)
            value = quantity(f"{found[1]} {unit or 'GHz'}", "GHz", file_name, key)
            if value > 0:
                return value / 1e9 if not unit and value > HERTZ_ABOVE else value
    if found := re.search(r"(\d+(?:[.p]\d+)?)[_-]?([gm]hz)", file_name.lower()):
        return quantity(f"{found[1].replace('p', '.')} {found[2]}", "GHz", file_name, "frequency")
    return None


def stated_fwhm(header: Any, file_name: str) -> float | None:
    """In arcmin: the resolution that the header gives, with its unit, or that a name implies."""
    for key, default in (("FWHM", ""), ("BMAJ", "deg")):
        if found := re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) ?(\w*)", _text(header, key)):
            hint = re.search(r"arcmin|arcsec|deg", header.comments[key].lower())
            unit = found[2] or (hint[0] if hint else default)
            if unit and float(found[1]) > 0:
                return quantity(f"{found[1]} {unit}", "arcmin", file_name, key)
    if "wmap_band_smth" in file_name.lower() or "smoothed to a 1 deg" in _remarks(header):
        return WMAP_SMOOTHING
    return None


def seems_smoothed(header: Any, file_name: str) -> bool:
    """Whether the name or the header's remarks speak of smoothing."""
    marks = r"smth|smooth|dgsm|fwhm|\d_?(deg|arcmin|amin|acm)"
    return bool(re.search(marks, file_name.lower()) or "smoothed" in _remarks(header))


def _text(header: Any, key: str) -> str:
    return str(header.get(key, "")).strip().lower()


def _remarks(header: Any) -> str:
    return f"{header.get('COMMENT', '')} {header.get('HISTORY', '')}".lower()
