"""One file a star, for the tools that fit spectra."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from astropy.io import fits
from astropy.table import Table

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, suggest
from skysieve.core.fits import card_text, hdu_bytes, header_text, stamp
from skysieve.core.journal import Journal
from skysieve.stars.inputs.units import parse_unit
from skysieve.stars.inputs.wavelengths import even_step, stated_medium
from skysieve.stars.model.flags import StarFlag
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
    "flags": ("SSFLAGS",),
}
_ROW = np.dtype([("wavelength", ">f8"), ("flux", ">f4"), ("uncertainty", ">f4"), ("dq", "u1")])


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
    if style not in get_args(Style.__value__):
        raise InputError(
            "--style", f"'{style}' is unknown", suggest(style, get_args(Style.__value__))
        )
    rows = star_rows(spectra, ids) if len(ids) else np.arange(len(spectra.stars))
    rows = np.unique(rows)
    if min_snr is not None:
        rows = rows[np.asarray(spectra.stars["snr"])[rows] >= min_snr]
    if not rows.size:
        cause = f"no star has a signal-to-noise of {min_snr} or more"
        raise InputError("--min-snr", cause, "Lower it")
    encode = _pampelmuse(spectra) if style == "pampelmuse" else _table(spectra)
    index = spectra.stars[rows]
    index["file"] = np.array(file_names(spectra, style))[rows]
    with (journal or Journal()).stage("export", len(rows)) as advance:
        for row, star in zip(rows.tolist(), index, strict=True):
            with (folder / star["file"]).open("xb") as file:
                file.write(encode(row, _star_cards(star)))
            advance(1)
    with (folder / INDEX_NAME).open("w", encoding="utf-8", newline="") as file:
        index.write(file, format="ascii.ecsv")
    return index


def file_names(spectra: Spectra, style: Style) -> list[str]:
    """A name for each star that is safe on any system, and distinct even where case is ignored."""
    ids = spectra.stars["id"].tolist()
    words = [f"{star:09}" if isinstance(star, int) else _safe(star) for star in ids]
    counts = Counter(word.lower() for word in words)
    words = [word if counts[word.lower()] == 1 else f"{word}~{n}" for n, word in enumerate(words)]
    if style == "table":
        return [f"star_{word}.fits" for word in words]
    target = re.sub(r"[^a-z0-9]", "", str(spectra.header.get("OBJECT", "")).lower())[:20]
    date = spectra.header["MJD-OBS"] + _MJD_ZERO if "MJD-OBS" in spectra.header else 0
    return [f"{target}id{word}jd{date:012.4f}".replace(".", "p") + "f000.fits" for word in words]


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
    header["LONGSTRN"] = "OGIP 1.0"
    stamp(header)
    return header


def _star_cards(star: Any) -> str:
    name = star["id"].item() if star["id"].dtype.kind == "i" else header_text(star["id"])
    cards = [
        ("OBJNAME", str(name)),
        ("HIERARCH SPECTRUM MULTISTAR", bool(star["flags"] & StarFlag.MERGED)),
    ]
    if len(str(name).replace("'", "''")) < _LONGEST_NAME:  # HIERARCH cards cannot be continued
        cards.append(("HIERARCH STAR ID", name))
    for column, keys in _STAR_CARDS.items():
        if column in star.colnames and np.isfinite(value := star[column].item()):
            cards += [(key, value) for key in keys]
    return "".join(fits.Card(*card).image for card in cards)


def _pampelmuse(spectra: Spectra) -> Callable[[int, str], bytes]:
    """The flux in the primary HDU and its error in SIGMA."""
    if (step := even_step(spectra.wavelength)) is None:
        cause = "PampelMuse's format needs evenly spaced wavelengths, and these are not"
        raise InputError("--style", cause, "Use --style table")
    axis = spectra.spectral_header + fits.Header({"BUNIT": spectra.unit})
    blank = np.empty(len(spectra.wavelength), np.float32)
    primary = fits.PrimaryHDU(blank).header + axis + _observation_cards(spectra)
    primary.set("EXTEND", True, after="NAXIS1")
    primary.update(WSTART=spectra.wavelength[0], WSTEP=step)
    shared, sigma = card_text(primary), card_text(fits.ImageHDU(blank, axis, "SIGMA").header)

    def encode(row: int, cards: str) -> bytes:
        flux, error = (_stored(values[row]) for values in (spectra.flux, spectra.error))
        return hdu_bytes(shared + cards, flux) + hdu_bytes(sigma, error)

    return encode


def _stored(values: Array) -> bytes:
    return values.astype(">f4").tobytes()


def _table(spectra: Spectra) -> Callable[[int, str], bytes]:
    """A table of wavelength, flux, uncertainty and dq. Both headers describe the star."""
    rows = np.zeros(len(spectra.wavelength), _ROW)
    rows["wavelength"] = spectra.wavelength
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
