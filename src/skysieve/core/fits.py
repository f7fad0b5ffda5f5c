"""FITS files: opening them with clear errors, and writing them with checksums and provenance.

astropy writes small files. Cubes too large to hold, long tables and thousands of small spectra are
written as bytes, since it would copy the first two and spend most of its time on the third's cards.
"""

import os
import threading
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.reads import require_file
from skysieve.core.version import FORMAT_VERSION, __version__

BLOCK = 2880

_PUNCTUATION = b":;<=>?@[\\]^_`"


@contextmanager
def open_fits(path: Path, **options: Any) -> Iterator[fits.HDUList]:
    """Open a file with all its headers read. A missing, foreign or cut file is an InputError."""
    require_file(path)
    with path.open("rb") as stream:
        try:
            with warnings.catch_warnings(action="ignore", category=AstropyWarning):
                hdus = fits.open(stream, lazy_load_hdus=False, **options)
                whole = _is_whole(hdus)
        except (OSError, EOFError, ValueError, KeyError, TypeError, zlib.error) as error:
            cause = "it is not a FITS file, or it is truncated"
            raise InputError(path, cause, "Check the path, or copy it again") from error
        with hdus:
            if not whole:
                raise InputError(path, "the file is truncated", "Download or copy it again")
            yield hdus


def _is_whole(hdus: fits.HDUList) -> bool:
    """Whether the last HDU is all there, and no piece of another follows it. astropy only warns,
    and takes a cut in a compressed stream for its end."""
    last = hdus[-1].fileinfo()
    file, end = last["file"], last["datLoc"] + last["datSpan"]
    file.seek(0, os.SEEK_END)
    if (size := file.tell()) <= end:
        return bool(size == end)
    file.seek(end)
    return not b"XTENSION".startswith(file.read(8))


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


class StreamedHdu:
    """An HDU added to a file, with data written in pieces. Use it in a `with` block.

    Its room is taken at once, so another may follow it. Its checksums are written at the end.
    """

    def __init__(self, path: Path, header: fits.Header) -> None:
        self._file, self._cards, self._lock = path.open("r+b"), card_text(header), threading.Lock()
        self._header_at = self._file.seek(0, os.SEEK_END)
        self._data_at = self._header_at + len(header_bytes(self._cards, 0))
        self._next, self._sums = 0, dict[int, int]()
        try:
            self._file.truncate(self._data_at + header.data_size_padded)
        except OSError:
            self._file.close()
            raise

    def write(self, values: Array, at: int | None = None) -> None:
        """Store big-endian `values` from byte `at` of the data on, or after the last piece.

        Pieces start on multiples of four bytes. They may come in any order and from any thread,
        and one may be written again, whole.
        """
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        whole = len(data) // 4 * 4
        part = word_sum(data[:whole], word_sum(bytes(data[whole:]).ljust(4, b"\0")))
        with self._lock:
            at = self._next if at is None else at
            self._next, self._sums[at] = at + len(data), part
            self._file.seek(self._data_at + at)
            self._file.write(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._file as file:
            if error is None:
                file.seek(self._header_at)
                file.write(header_bytes(self._cards, word_sum(b"", sum(self._sums.values()))))


def padding(size: int) -> int:
    """The bytes that fill the last block of a part of `size` bytes."""
    return -size % BLOCK


def word_sum(data: bytes | memoryview, start: int = 0) -> int:
    """The ones' complement sum of 32-bit words, as DATASUM holds it (FITS 4.0, appendix J)."""
    total = start + int(np.frombuffer(data, ">u4").sum(dtype=np.uint64))
    while total >> 32:
        total = (total & 0xFFFFFFFF) + (total >> 32)
    return total


def card_text(header: fits.Header) -> str:
    """The cards alone, so that those of several headers can be joined."""
    return str(header.tostring(endcard=False, padding=False))


def header_bytes(cards: str, datasum: int) -> bytes:
    """A whole header: `cards`, then its checksums, END and padding."""

    def closed(checksum: str) -> bytes:
        ending = (f"CHECKSUM= '{checksum}'", f"DATASUM = '{datasum:<8}'", "END")
        text = cards + "".join(card.ljust(fits.Card.length) for card in ending)
        return (text + " " * padding(len(text))).encode("ascii")

    return closed(_encoded(word_sum(closed("0" * 16), datasum) ^ 0xFFFFFFFF))


def hdu_bytes(cards: str, data: bytes = b"") -> bytes:
    data += bytes(padding(len(data)))
    return header_bytes(cards, word_sum(data)) + data


def _encoded(value: int) -> str:
    """Sixteen letters and digits that, in place of sixteen zeros, add `value` to a header's sum."""
    letters = bytearray(16)
    for place, byte in enumerate(value.to_bytes(4)):
        share = ord("0") + byte // 4
        for first, up, down in ((place, share + byte % 4, share), (place + 8, share, share)):
            while up in _PUNCTUATION or down in _PUNCTUATION:
                up, down = up + 1, down - 1
            letters[first], letters[first + 4] = up, down
    # The value starts in column 12, one byte before a word's boundary.
    return (letters[-1:] + letters[:-1]).decode()
