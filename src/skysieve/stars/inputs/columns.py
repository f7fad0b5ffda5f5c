"""What the columns of a star catalogue are called, and which magnitude suits a cube."""

import math
import re
from collections.abc import Iterable

_FRAMES = (
    "icrs",
    "",
    "j2000",
    "2000",
    "deg",
    "degrees",
    "icrsdeg",
    "j2000deg",
    "mean",
    "hms",
    "dms",
)
_KINDS = ("psf", "model", "win", "", "peak")
"""Of SExtractor's positions, the most precise first."""


def _sky_names(stems: tuple[str, ...], greek: str, axis: str) -> list[str]:
    names = [f"{stem}{frame}" for frame in _FRAMES for stem in stems]
    names += [f"{greek}{kind}{frame}" for frame in ("j2000", "sky") for kind in _KINDS]
    names += [f"skycentroid{stems[0]}", *(f"{axis}{kind}world" for kind in _KINDS)]
    return sorted(names, key=greek.__eq__)  # alone, the letter may be a slope or a difference


def _pixel_names(axis: str) -> list[str]:
    ends = ("", "pix", "pixel", "centroid", "fit", "cube", *(f"{kind}image" for kind in _KINDS))
    return [axis + end for end in (*ends, "imagedbl", "center")]


ROLES = {
    "ra": _sky_names(("ra", "alpha", "rightascension"), "alpha", "x"),
    "dec": _sky_names(("dec", "de", "delta", "declination"), "delta", "y"),
    "x": _pixel_names("x"),
    "y": _pixel_names("y"),
    "id": [
        *("id", "sourceid", "source", "starid", "objid", "objectid", "name", "starname", "star"),
        *("object", "designation", "identifier", "mainid", "number", "no", "seq", "recno"),
        "cntr",
    ],
    "pmra": ["pmra", "pmracosdec", "pmracosde", "pmramasyr"],
    "pmdec": ["pmdec", "pmde", "pmdecmasyr"],
    "epoch": ["refepoch", "epoch"],
}
"""The names of each kind of column, as `plain` spells them, the preferred one first."""

_ROLE_NAMES = {name for names in ROLES.values() for name in names}
_BANDS = {"u": 3600, "b": 4400, "g": 4800, "v": 5500, "r": 6400, "i": 7900, "z": 9000}
_BANDS |= {"y": 10200, "j": 12400, "h": 16500, "k": 21600, "ks": 21600, "bp": 5100, "rp": 7800}
_GAIA_G = 6200
_ACS_SURVEY = {"vvega": "f606w", "ivega": "f814w"}
_NIRCAM = {"f200w", "f210m", "f250m", "f277w", "f300m", "f335m", "f356w", "f410m", "f444w"}
_BAND_NAME = re.compile(
    rf"(?:mag|m|phot)?({'|'.join(_BANDS)})(?:mean)?(?:psf)?(?:vega|ab|ground)?(?:mag|magnitude)?"
)
_FILTER_NAME = re.compile(r"f(\d{3})(?:w|m|n|lp)")
_NOT_A_MAGNITUDE = re.compile(
    r"^(e|s|q|n|o|d|f)_|_(e|s|std|sd)$|^[de]mag|err|sig|rms|unc|flux|flag|qfit|snr|chi|sharp|.-."
    r"|image|magnif|lim|zp|zero"
)
_BESIDE_A_FILTER = re.compile(
    r"(hst|jwst|acs|wfc3?|wfpc2|uvis|ir|nircam|vega|ab|st|m|psf|aper|auto|mean|cal|corr?|0)*"
)
"""All that the name of a magnitude adds to its filter's. DOLPHOT has a dozen other columns each."""


def plain(name: str) -> str:
    """A name without letter case, punctuation or a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[^a-z0-9]", "", name.lower())


def find(names: Iterable[str], role: str) -> str | None:
    """The column that plays `role`. VizieR's computed columns, such as _RAJ2000, come last."""
    ranks = {
        name: (name.startswith("_"), ROLES[role].index(plain(name)))
        for name in names
        if plain(name) in ROLES[role]
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def position_columns(names: Iterable[str], sky: bool = True) -> tuple[str, str] | None:
    """Right ascension and declination, or failing those, or if not `sky`, x and y."""
    names = list(names)
    for roles in (("ra", "dec"), ("x", "y"))[0 if sky else 1 :]:
        first, second = (find(names, role) for role in roles)
        if first and second:
            return first, second
    return None


def has_role(name: str) -> bool:
    return plain(name) in _ROLE_NAMES


def is_magnitude(name: str) -> bool:
    if has_role(name) or name.startswith("_") or _NOT_A_MAGNITUDE.search(name.lower()):
        return False
    if "mag" in (word := plain(name)):
        return True
    if _FILTER_NAME.search(word):
        return bool(_BESIDE_A_FILTER.fullmatch(_FILTER_NAME.sub("", word, count=1)))
    return band_wavelength(name) is not None


def counts_from_one(name: str) -> bool:
    """Whether a column of pixels is SExtractor's or DAOPHOT's. photutils' xcenter is not."""
    return "image" in plain(name) or name == "XCENTER"


def band_wavelength(name: str) -> float | None:
    """Roughly where the passband that a column is named after lies, in Angstrom."""
    word = _ACS_SURVEY.get(plain(name), plain(name))
    if found := _FILTER_NAME.search(word):
        infrared = int(found[1]) < 200 or found[0] in _NIRCAM
        return int(found[1]) * (100.0 if infrared else 10.0)
    if found := _BAND_NAME.fullmatch(word):
        gaia = found[1] == "g" and (word.startswith("phot") or "G" in name.replace("MAG", ""))
        return float(_GAIA_G if gaia else _BANDS[found[1]])
    return None


def mismatch(name: str, wavelength: float) -> float:
    """How badly a magnitude suits a cube centred on `wavelength`, as a distance in its logarithm.

    A column called just "mag" is the user's choice. A bare letter may be a radius or a velocity,
    and a ground-based magnitude beside HST's is derived from them, so both count as further off.
    """
    word, band = plain(name), band_wavelength(name)
    if word in ("mag", "magnitude"):
        return 0.0
    if band is None:
        return 0.5
    return abs(math.log(band / wavelength)) + 0.3 * (len(word) == 1) + 0.15 * ("ground" in word)
