"""Writing a cube a few planes at a time."""

import threading
from pathlib import Path
from typing import Self

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.fits import card_text, hdu_bytes, header_bytes, padding, stamp, word_sum
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.inputs.headers import sky_cards
from skysieve.stars.inputs.wavelengths import TABLE_NAME, wavelength_table


class CubeWriter:
    """A file whose DATA extension lies on the grid of `cube`. Use it in a `with` block.

    Each plane is written once, in any order and from any thread, in the cube's `unit`.
    """

    def __init__(self, path: Path, cube: Cube) -> None:
        primary = fits.PrimaryHDU(header=cube.observation_header.copy()).header
        primary.set("EXTEND", True, after="NAXIS")
        primary["LONGSTRN"] = "OGIP 1.0"
        stamp(primary)
        self._cube, self._cards = cube, card_text(_data_header(cube))
        self._lock, self._sum = threading.Lock(), 0
        self._plane_bytes = 4 * cube.shape[1] * cube.shape[2]
        self._file = path.open("xb")
        self._header_at = self._file.write(hdu_bytes(card_text(primary)))
        self._data_at = self._header_at + len(header_bytes(self._cards, 0))

    def write(self, start: int, planes: Array) -> None:
        """Store `planes` [plane, y, x] from plane `start` on."""
        data = np.ascontiguousarray(planes, ">f4").reshape(-1).view(np.uint8).data
        part = word_sum(data)
        with self._lock:
            self._sum += part
            self._file.seek(self._data_at + start * self._plane_bytes)
            self._file.write(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._file as file:
            if error is not None:
                return
            size = self._plane_bytes * self._cube.shape[0]
            file.seek(self._header_at)
            file.write(header_bytes(self._cards, word_sum(b"", self._sum)))
            file.seek(self._data_at + size)
            file.write(bytes(padding(size)))
            if self._cube.spectral_header.get("PS1_0") == TABLE_NAME:
                table = wavelength_table(self._cube.wavelength)
                data = self._cube.wavelength.astype(">f8").tobytes()
                file.write(hdu_bytes(card_text(table.header), data))


def _data_header(cube: Cube) -> fits.Header:
    header = fits.ImageHDU(np.broadcast_to(np.float32(0), cube.shape), name="DATA").header
    header["BUNIT"] = cube.unit
    header.update(sky_cards(cube.wcs))
    for key, value in cube.spectral_header.items():
        header["CD3_3" if key == "CDELT1" else key.replace("1", "3", 1)] = value
    return header
