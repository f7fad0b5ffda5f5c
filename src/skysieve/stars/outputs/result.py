"""The result of an extraction, and `spectra.fits`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Column, Table

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.fits import header_text, open_fits, write_fits
from skysieve.core.summary import Summary, read_summary
from skysieve.stars.inputs.fsf import fsf_cards
from skysieve.stars.inputs.wavelengths import TABLE_NAME, wavelength_table

FILE_NAME = "spectra.fits"
KINDS = ("stars", "combined")

_TABLES = {
    "stars": "STARS",
    "skipped": "SKIPPED",
    "psf": "PSF",
    "profile": "PROFILE",
    "calibration": "NOISE",
    "exposures": "EXPOSURES",
}
_SCALE_ERROR = "SCALE_ERR"
_ARRAYS = {"psf_images": "PSF_IMAGES", "pointings": "POINTINGS"}
_IMAGE_PREFIX = "WHITE_"
_REPEATED_CARDS = ("SPECSYS", "DATE-OBS", "MJD-OBS")
"""They belong to the spectral WCS, which is read from one extension alone."""


@dataclass
class Spectra:
    """One spectrum for each resolved star. Positions are 0-based pixels of the cube."""

    wavelength: Array
    """[plane], in Angstrom."""

    flux: Array
    """[star, plane], float32: total flux in `unit`, NaN where unmeasured."""

    error: Array
    """[star, plane], float32: the 1-sigma error, neighbours included."""

    scale_error: Array
    """[plane], float32: the relative 1-sigma error that all fluxes share, which `error` leaves out.
    It is smooth in wavelength."""

    dq: Array
    """[star, plane], uint8: bits of `PlaneFlag`."""

    stars: Table
    """A row for each star: id, x, y, (ra, dec if the cube has a WCS), mag, snr (median a plane),
    flags (`StarFlag`), continuum_error (relative, and common to its planes),
    blend_id and blend_correlation (its worst neighbour), members (catalogue
    rows in the spectrum), shift (pixels from its catalogue position) and chi2 (a voxel)."""

    skipped: Table
    """A row for every other catalogue row: id, x, y, (ra, dec), mag, reason (`Reason`), and
    merged_into (an id, as text; empty unless merged)."""

    psf: Table
    """A row for each plane: wavelength, fwhm (arcsec; of the core), beta, axis_ratio, angle,
    halo_fraction, halo_fwhm, halo_beta, and dx, dy (pixels from the header's positions, at the
    field's centre), rotation and scale."""

    profile: Table
    """The PSF's radial profile in white light: radius (pixels), model, data, error."""

    calibration: Table
    """A row for each plane: wavelength, variance_scale (measured / stated variance of a voxel),
    correlation_factor (the further factor on errors for correlated noise), plane_correlation (of
    the noise with the next plane's), outliers and nebular (whether gas was told from the stars)."""

    images: dict[str, Array]
    """White-light `data`, `model` and `residual`, each [y, x]."""

    unit: str

    header: fits.Header
    """Cards that describe the observation."""

    spectral_header: fits.Header
    """The cube's spectral WCS, as axis 1."""

    psf_images: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """[wavelength, pointing, place along y, place along x, y, x]: what `psf_image` interpolates."""

    pointings: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    """[y, x]: in a mosaic, the pointing whose PSF each spaxel has. Otherwise it is empty."""

    summary: Summary = field(default_factory=dict)

    sky_header: fits.Header = field(default_factory=fits.Header)
    """The sky coordinates of the images' pixels (`headers.sky_cards`), if they are known."""

    exposures: Table = field(default_factory=Table)
    """Only when exposures were combined: a row for each. There is then no PSF, profile,
    calibration or image."""


def write_spectra(spectra: Spectra, folder: Path) -> None:
    """Write `spectra.fits` in a folder that exists."""
    axes = spectra.spectral_header.copy()
    axes.update(CTYPE2="STAR", CRPIX2=1.0, CRVAL2=0.0, CDELT2=1.0)
    axes.update({key: spectra.header[key] for key in _REPEATED_CARDS if key in spectra.header})
    unit = fits.Header({"BUNIT": spectra.unit})
    hdus = [
        fits.PrimaryHDU(header=spectra.header + fsf_header(spectra.psf)),
        fits.ImageHDU(spectra.flux, axes + unit, "FLUX"),
        fits.ImageHDU(spectra.error, axes + unit, "ERR"),
        fits.ImageHDU(spectra.dq, axes, "DQ"),
        fits.ImageHDU(spectra.scale_error, spectra.spectral_header, _SCALE_ERROR),
    ]
    for key, name in _TABLES.items():
        if getattr(spectra, key).colnames:
            hdus.append(_table_hdu(getattr(spectra, key), name))
    hdus.append(wavelength_table(spectra.wavelength))
    for key, image in spectra.images.items():
        hdus.append(fits.ImageHDU(image, spectra.sky_header + unit, _IMAGE_PREFIX + key.upper()))
    for key, name in _ARRAYS.items():
        if getattr(spectra, key).size:
            hdus.append(fits.ImageHDU(getattr(spectra, key), name=name))
    write_fits(folder / FILE_NAME, hdus)


def read_spectra(folder: Path, *, mapped: bool = False) -> Spectra:
    """Read back what `write_spectra` wrote, with the folder's summary.

    With `mapped`, flux, error and dq stay on the disk, in its byte order, until they are used.
    """
    folder = folder.parent if folder.name == FILE_NAME else folder
    summary = read_summary(folder, *KINDS)
    with open_fits(folder / FILE_NAME, memmap=mapped) as hdus:
        for name in ("FLUX", "ERR", "DQ", "STARS", TABLE_NAME):
            if name not in hdus:
                cause = f"it has no {name} extension"
                raise InputError(folder / FILE_NAME, cause, "Extract the spectra again")
        flux, error, dq = (hdus[name].data for name in ("FLUX", "ERR", "DQ"))
        images = [hdu for hdu in hdus if hdu.name.startswith(_IMAGE_PREFIX)]
        if _SCALE_ERROR in hdus:
            scale_error = _native(hdus[_SCALE_ERROR].data)
        else:  # results of 0.1.0 have one value for all planes, and combined ones none
            scale_error = np.full(flux.shape[1], summary["quality"].get("scale_error"), np.float32)
        return Spectra(
            scale_error=scale_error,
            wavelength=np.array(hdus[TABLE_NAME].data["wavelength"], float).ravel(),
            flux=flux if mapped else _native(flux),
            error=error if mapped else _native(error),
            dq=dq if mapped else _native(dq),
            images={hdu.name[len(_IMAGE_PREFIX) :].lower(): _native(hdu.data) for hdu in images},
            unit=hdus["FLUX"].header["BUNIT"],
            header=_cards(hdus[0].header, "(?!FSF|CREATOR|SSFORMAT|LONGSTRN|CHECKSUM|DATASUM).*"),
            spectral_header=_cards(hdus["FLUX"].header, r"C[A-Z]{4}1|PS1_\d"),
            sky_header=_cards(images[0].header, r".*[12]|.*POLE") if images else fits.Header(),
            summary=summary,
            **{key: _native(hdus[name].data) for key, name in _ARRAYS.items() if name in hdus},
            **{
                key: _table(hdus[name]) if name in hdus else Table()
                for key, name in _TABLES.items()
            },
        )


def fsf_header(psf: Table) -> fits.Header:
    """MPDAF's keywords hold one Moffat profile, so they would misstate a PSF with a halo."""
    if not len(psf) or np.any(psf["halo_fraction"] > 0):
        return fits.Header()
    columns = np.array([psf[name] for name in ("wavelength", "fwhm", "beta")], float)
    known = np.isfinite(columns).all(axis=0)
    return fsf_cards(*columns[:, known]) if known.any() else fits.Header()


def _table_hdu(table: Table, name: str) -> fits.BinTableHDU:
    """FITS text is ASCII, so a column with other letters is stored as Python escapes them."""
    stored = table.copy(copy_data=False)
    escaped = [
        key
        for key, column in table.columns.items()
        if column.dtype.kind == "U" and header_text(text := "".join(column.tolist())) != text
    ]
    for key in escaped:
        stored[key] = np.strings.encode(np.asarray(table[key]), "unicode_escape")
    hdu = fits.BinTableHDU(stored, name=name)
    if escaped:
        hdu.header["ESCAPED"] = (" ".join(escaped), "columns with backslash escapes")
    return hdu


def _table(hdu: fits.BinTableHDU) -> Table:
    table = Table()
    for column in hdu.columns:
        values = _native(np.array(hdu.data[column.name]))
        if column.name in hdu.header.get("ESCAPED", "").split():
            values = np.strings.decode(values.astype("S"), "unicode_escape")
        values = np.strings.rstrip(values.astype(str)) if values.dtype.kind in "SU" else values
        table[column.name] = Column(values, unit=column.unit or None)
    return table


def _native(values: Array) -> Array:
    return values.astype(values.dtype.newbyteorder("="))


def _cards(header: fits.Header, pattern: str) -> fits.Header:
    cards = header.copy(strip=True).cards
    return fits.Header([card for card in cards if re.fullmatch(pattern, card.keyword)])


def star_rows(spectra: Spectra, ids: Iterable[object]) -> Array:
    """The rows of the stars with these ids, which may be given as numbers or as text."""
    rows = {str(star): row for row, star in enumerate(spectra.stars["id"].tolist())}
    words = [str(star) for star in ids]
    for word in (word for word in words if word not in rows):
        reasons = [row["reason"] for row in spectra.skipped if str(row["id"]) == word]
        cause = f"it was skipped ({reasons[0]})" if reasons else "the result has no such id"
        raise InputError(f"star {word}", cause, "Choose among the ids of the STARS table")
    return np.array([rows[word] for word in words], int)
