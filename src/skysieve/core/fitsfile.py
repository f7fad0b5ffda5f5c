"""Opening FITS files with clear errors, and writing them with provenance."""

import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from skysieve.core.errors import InputError
from skysieve.core.reads import require_file
from skysieve.core.version import FORMAT_VERSION, __version__


@contextmanager
def open_fits(path: Path, **options: Any) -> Iterator[fits.HDUList]:
    """Open a file with all its headers read. A missing, foreign or cut file is an InputError."""
    require_file(path)
    with path.open("rb") as stream:
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always", AstropyWarning)
            try:
                hdus = fits.open(stream, lazy_load_hdus=False, **options)
                # astropy takes a cut in a compressed stream for its end; a seek reveals it.
                hdus[0].fileinfo()["file"].seek(0, os.SEEK_END)
            except (OSError, EOFError, ValueError, zlib.error) as error:
                cause = "it is not a FITS file, or it is truncated"
                raise InputError(path, cause, "Check the path, or copy it again") from error
        with hdus:
            said = " ".join(str(complaint.message) for complaint in complaints)
            if "truncated" in said or "Error validating header" in said:
                raise InputError(path, "the file is truncated", "Download or copy it again")
            yield hdus


def header_text(text: object) -> str:
    """Any text as a legal header value: what is not printable ASCII is backslash-escaped."""
    return "".join(
        letter if " " <= letter <= "~" else letter.encode("unicode_escape").decode()
        for letter in str(text)
    )


def stamp(header: fits.Header) -> None:
    """Record which program and format a header comes from."""
    header["CREATOR"] = (f"skysieve {__version__}", "program that wrote this file")
    header["SSFORMAT"] = (FORMAT_VERSION, "skysieve format version")


def write_fits(path: Path, hdus: Sequence[Any]) -> None:
    """Write HDUs, the primary one first, with checksums and provenance."""
    stamp(hdus[0].header)
    for hdu in hdus:
        if any(len(card.image) > fits.Card.length for card in hdu.header.cards):
            hdu.header["LONGSTRN"] = ("OGIP 1.0", "long strings continue over several cards")
    fits.HDUList(list(hdus)).writeto(path, checksum=True)
