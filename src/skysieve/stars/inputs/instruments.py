"""What instruments, pipelines and telescopes leave unsaid in a cube's header, or say oddly.

A new one is a row of `INSTRUMENTS`. A cube may match several rows, such as its pipeline's, its
instrument's and its telescope's; the first row that states a fact gives it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

type Medium = Literal["air", "vacuum"]


@dataclass(frozen=True)
class CubeOrigin:
    name: str = ""
    signs: Mapping[str, str] = field(default_factory=dict)
    """Keywords and patterns. A header in which any of them is found is this instrument's."""
    fatal_bits: int | None = None
    """The mask bits that spoil a voxel. By default, all do."""
    unit_card: str | None = None
    """Where the flux unit is, if there is no BUNIT."""
    units: Mapping[str, str] | None = None
    """Patterns of the whole flux unit as it is written, and what they mean."""
    wavelengths: tuple[float, float] | None = None
    """Angstrom: all that it can observe."""
    wavelength_unit: str | None = None
    """Of an axis that has no unit."""
    medium: Medium | None = None
    """Of an axis that is neither AWAV nor WAVE."""
    frame: str | None = None
    """The velocity frame, as SPECSYS spells it, of a header that does not say."""
    frame_card: str | None = None
    """Where the pipeline records its velocity correction."""
    site: tuple[float, float] | None = None
    """Longitude east and latitude, in degrees."""


_FLAM = "erg/s/cm**2/Angstrom"
_KCWI_UNITS = {
    "FLAM": _FLAM,
    r"FLAM(\d+)": rf"10**(-\1)*{_FLAM}",
    # The pipeline multiplies the data by 1e16, and writes that factor as if it were the unit's.
    r"(?:1(?:\.0*)?e\+?|10\*\*\(?\+?)16\)?[ *]*erg.*cm.*": f"10**(-16)*{_FLAM}",
}

INSTRUMENTS = (
    CubeOrigin(
        "PypeIt",
        {"PYP_SPEC": ".", "PYPELINE": "."},
        unit_card="FLUXUNIT",
        units={"1e-17": f"1e-17 {_FLAM}/arcsec**2", r"1(\.0)?": "count/s/Angstrom/arcsec**2"},
        medium="vacuum",
    ),
    CubeOrigin(
        "MUSE",
        {"INSTRUME": "^MUSE"},
        wavelengths=(4600, 9400),
        wavelength_unit="Angstrom",
        medium="air",
    ),
    CubeOrigin(
        "KCWI",
        {"INSTRUME": "KCWI|KCRM", "BUNIT": r"^FLAM|^1e\+16 erg"},
        units=_KCWI_UNITS,
        frame_card="VCORRTYP",
    ),
    CubeOrigin(
        "KMOS",
        {"INSTRUME": "^KMOS"},
        unit_card="ESO QC CUBE_UNIT",
        wavelengths=(7700, 25000),
        wavelength_unit="um",
    ),
    CubeOrigin("GMOS", {"INSTRUME": "^GMOS"}, wavelength_unit="Angstrom", medium="air"),
    # DO_NOT_USE and NON_SCIENCE. The other bits describe voxels that are still usable.
    CubeOrigin("JWST", {"TELESCOP": "^JWST"}, fatal_bits=1 | 512, medium="vacuum"),
    # NOCOV, DEADFIBER and DONOTUSE, but not FORESTAR: stars are what we came for.
    CubeOrigin(
        "MaNGA", {"INSTRUME": "^MaNGA"}, fatal_bits=1 | 4 | 1024, medium="vacuum", frame="HELIOCEN"
    ),
    CubeOrigin("VLT", {"TELESCOP": "ESO-VLT"}, site=(-70.4045, -24.6268)),
    CubeOrigin("Keck", {"TELESCOP": "Keck"}, site=(-155.4747, 19.8260)),
    CubeOrigin("Gemini North", {"TELESCOP": "Gemini.North"}, site=(-155.4691, 19.8238)),
    CubeOrigin("Gemini South", {"TELESCOP": "Gemini.South"}, site=(-70.7367, -30.2407)),
)


def recognise(cards: Mapping[str, Any]) -> CubeOrigin:
    """All that the table knows about the cube with these header cards, which may be nothing."""
    rows = [
        row
        for row in INSTRUMENTS
        if any(re.search(sign, str(cards.get(key, "")), re.I) for key, sign in row.signs.items())
    ]
    facts: dict[str, Any] = {
        entry.name: value
        for row in reversed(rows)
        for entry in fields(row)
        if (value := getattr(row, entry.name)) is not None
    }
    facts["name"] = ", ".join(row.name for row in rows)
    return CubeOrigin(**facts)
