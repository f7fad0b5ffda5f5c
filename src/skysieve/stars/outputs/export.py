"""One file a star, for the tools that fit spectra."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from astropy.io import fits
from astropy.table import Table

from skysieve.core.arrays import Array
from skysieve.core.ecsv import write_ecsv
from skysieve.core.errors import InputError
from skysieve.core.fits import card_text, hdu_bytes, header_text, stamp
from skysieve.core.journal import Journal
from skysieve.core.settings import convert
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import even_step, stated_medium
from skysieve.stars.model.flags import StarFlag
from skysieve.stars.outputs.convert import edge_distances, shared_errors
from skysieve.stars.outputs.result import Spectra, star_rows

type Style = Literal["pampelmuse", "table"]
INDEX_NAME = "index.ecsv"

_MJD_ZERO = 2400000.5
_LONGEST_NAME = 60
_STAR_CARDS = {
    "ra": ("RA", "HIERARCH STAR RA"),
    "dec": ("DEC", "HIERARCH STAR DEC"),
    "mag": ("HIERARCH STAR MAG",),
    "x": ("HIERARCH SPECTRUM XCUBE",),
    "y": ("HIERARCH SPECTRUM YCUBE",),
    "snr": ("HIERARCH SPECTRUM SNRATIO",),
    "edge_distance": ("HIERARCH SPECTRUM EDGEDIST",),
    "quality": ("HIERARCH SPECTRUM QLTFLAG",),
    "flags": ("SSFLAGS",),
    "continuum_error": ("CONTERR",),
}
_COLUMNS = [("wavelength", ">f8"), ("flux", ">f4"), ("uncertainty", ">f4"), ("dq", "u1")]
_HDU_NAMES = {"scale_error": "SCALE_ERR", "plane_correlation": "PLANE_CORRELATION"}
_LOW_SNR = 10


def export_spectra(
    spectra: Spectra,
    folder: Path,
    *,
    style: Style = "pampelmuse",
    ids: Sequence[object] = (),
    min_snr: float | None = None,
    journal: Journal | None = None,
) -> Table:
    """Write the stars named by `ids`, or all, in a folder that exists, with an index of them.

    Returns the index: the rows of `spectra.stars` that were written, with the name of each file.
    """
    style, min_snr = convert("style", style, Style), convert("min_snr", min_snr, float | None)
    ids = convert("ids", ids, tuple[str, ...])
    rows = star_rows(spectra, ids) if len(ids) else np.arange(len(spectra.stars))
    rows = np.unique(rows)
    if min_snr is not None:
        rows = rows[np.asarray(spectra.stars["snr"])[rows] >= min_snr]
    if not rows.size:
        cause = f"no star has a signal-to-noise of {min_snr} or more"
        raise InputError("--min-snr", cause, "Lower it")
    encode = _pampelmuse(spectra) if style == "pampelmuse" else _table(spectra)
    index = spectra.stars[rows]
    index["edge_distance"] = edge_distances(spectra)[rows]
    index["quality"] = _quality(index, [np.nansum(spectra.flux[row]) for row in rows])
    words = np.array(_id_words(spectra))[rows]
    index["file"] = [
        _file_name(spectra, style, *star) for star in zip(words, index["quality"], strict=True)
    ]
    with (journal or Journal()).stage("export", len(rows)) as advance:
        for row, star in zip(rows.tolist(), index, strict=True):
            with (folder / star["file"]).open("xb") as file:
                file.write(encode(row, _star_cards(star)))
            advance(1)
    write_ecsv(index, folder / INDEX_NAME)
    return index


def _quality(stars: Table, totals: Sequence[float]) -> Array:
    """PampelMuse's flag: 1 for several stars, 2 for a low signal-to-noise, 4 for a negative mean
    flux and 8 for a centre outside the field."""
    merged = np.asarray(stars["flags"]) & StarFlag.MERGED > 0
    faint = ~(np.asarray(stars["snr"]) >= _LOW_SNR)
    faults = merged, faint, np.less(totals, 0), np.asarray(stars["edge_distance"]) < 0
    return np.asarray(np.array([1, 2, 4, 8]) @ np.array(faults))


def _id_words(spectra: Spectra) -> list[str]:
    """A word for each star that is safe on any system, and distinct even where case is ignored."""
    ids = spectra.stars["id"].tolist()
    words = [f"{star:09}" if isinstance(star, int) else _safe(star) for star in ids]
    counts = Counter(word.lower() for word in words)
    return [word if counts[word.lower()] == 1 else f"{word}~{n}" for n, word in enumerate(words)]


def _file_name(spectra: Spectra, style: Style, word: str, quality: int) -> str:
    if style == "table":
        return f"star_{word}.fits"
    target = re.sub(r"[^a-z0-9]", "", str(spectra.header.get("OBJECT", "")).lower())[:20]
    day, part = divmod(spectra.header.get("MJD-OBS", -_MJD_ZERO) + _MJD_ZERO, 1)
    return f"{target}id{word}jd{int(day):07}p{int(1e4 * part):04}f{quality:03}.fits"


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9+-]", "_", text)[:_LONGEST_NAME]


def _observation_cards(spectra: Spectra) -> fits.Header:
    header = spectra.header.copy()
    for key in ("RA", "DEC") if "ra" in spectra.stars.colnames else ():
        header.remove(key, ignore_missing=True)
    if "MJD-OBS" in header:
        header["JUL-DATE"] = header["MJD-OBS"] + _MJD_ZERO
    if medium := stated_medium(spectra.spectral_header):
        header["AIRORVAC"] = medium
    if np.isfinite(spectra.scale_error).any():
        header["SCALEERR"] = (
            np.nanmax(spectra.scale_error),
            "relative error that all fluxes share",
        )
    if (correlation := spectra.summary["quality"].get("plane_correlation")) is not None:
        header["PLANECOR"] = (correlation, "of the noise of adjacent wavelengths")
    header["LONGSTRN"] = "OGIP 1.0"
    stamp(header)
    return header


def _star_cards(star: Any) -> str:
    name = star["id"].item() if star["id"].dtype.kind == "i" else header_text(star["id"])
    cards = [
        ("OBJNAME", str(name)),
        ("HIERARCH SPECTRUM MULTISTAR", bool(star["flags"] & StarFlag.MERGED)),
        ("HIERARCH SPECTRUM TYPE", "star"),
    ]
    if np.isfinite(star["edge_distance"]):
        cards.append(("HIERARCH SPECTRUM INFIELD", bool(star["edge_distance"] >= 0)))
    if len(str(name).replace("'", "''")) < _LONGEST_NAME:  # HIERARCH cards cannot be continued
        cards.append(("HIERARCH STAR ID", name))
    for column, keys in _STAR_CARDS.items():
        if column in star.colnames and np.isfinite(value := star[column].item()):
            cards += [(key, value) for key in keys]
    return "".join(fits.Card(*card).image for card in cards)


def _pampelmuse(spectra: Spectra) -> Callable[[int, str], bytes]:
    """The flux in the primary HDU and its error in SIGMA, and then what all stars share."""
    if (step := even_step(spectra.wavelength)) is None:
        cause = "PampelMuse's format needs evenly spaced wavelengths, and these are not"
        raise InputError("--style", cause, "Use --style table")
    axis = spectra.spectral_header + fits.Header({"BUNIT": spectra.unit})
    blank = np.empty(len(spectra.wavelength), np.float32)
    primary = fits.PrimaryHDU(blank).header + axis + _observation_cards(spectra)
    primary.set("EXTEND", True, after="NAXIS1")
    primary.update(WSTART=spectra.wavelength[0], WSTEP=step)
    shared, sigma = card_text(primary), card_text(fits.ImageHDU(blank, axis, "SIGMA").header)
    rest = b"".join(
        hdu_bytes(
            card_text(fits.ImageHDU(blank, spectra.spectral_header, _HDU_NAMES[name]).header),
            _stored(values),
        )
        for name, values in shared_errors(spectra).items()
    )

    def encode(row: int, cards: str) -> bytes:
        flux, error = (_stored(values[row]) for values in (spectra.flux, spectra.error))
        return hdu_bytes(shared + cards, flux) + hdu_bytes(sigma, error) + rest

    return encode


def _stored(values: Array) -> bytes:
    return values.astype(">f4").tobytes()


def _table(spectra: Spectra) -> Callable[[int, str], bytes]:
    """A table of `_COLUMNS` and what all stars share. Both headers describe the star."""
    shared = shared_errors(spectra)
    rows = np.zeros(len(spectra.wavelength), [*_COLUMNS, *((name, ">f4") for name in shared)])
    for name, values in {"wavelength": spectra.wavelength, **shared}.items():
        rows[name] = values
    table = fits.BinTableHDU(rows.copy(), name="SPECTRUM").header
    table.update(
        TUNIT1="Angstrom", TUNIT2=_fits_unit(spectra.unit), TUNIT3=_fits_unit(spectra.unit)
    )
    observation = _observation_cards(spectra)
    primary, extension = (
        card_text(fits.PrimaryHDU().header + observation),
        card_text(table + observation),
    )

    def encode(row: int, cards: str) -> bytes:
        rows["flux"], rows["uncertainty"] = spectra.flux[row], spectra.error[row]
        rows["dq"] = spectra.dq[row]
        return hdu_bytes(primary + cards) + hdu_bytes(extension + cards, rows.tobytes())

    return encode


def _fits_unit(text: str) -> str:
    """specutils takes only columns that have a unit, so an unknown one is given as counts."""
    unit = parse_unit(text) if text else None
    try:
        return "count" if unit is None else str(unit.to_string("fits"))
    except ValueError:
        return str(unit)
