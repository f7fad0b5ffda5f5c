"""Writing a cube a few planes at a time."""

import math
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

_SAFE_SCALE = 1e12
"""Further from 1, a variance may not fit in float32."""


class CubeWriter:
    """A file whose DATA extension, and STAT `with_variance`, lie on the grid of `cube`.

    Use it in a `with` block. Planes are written in any order and from any thread, in the cube's
    `unit`. A run of planes may be written again, whole.
    """

    def __init__(self, path: Path, cube: Cube, with_variance: bool = False) -> None:
        primary = fits.PrimaryHDU(header=cube.observation_header.copy()).header
        primary.set("EXTEND", True, after="NAXIS")
        primary["LONGSTRN"] = "OGIP 1.0"
        stamp(primary)
        kinds = {"DATA": ">f4"}
        if with_variance:
            kinds["STAT"] = ">f4" if 1 / _SAFE_SCALE < cube.scale < _SAFE_SCALE else ">f8"
        self._cube, self._types = cube, [np.dtype(kind) for kind in kinds.values()]
        self._cards = [card_text(_header(cube, *each)) for each in kinds.items()]
        self._lock = threading.Lock()
        self._sums: list[dict[int, int]] = [{} for _ in kinds]
        self._file = path.open("xb")
        self._end = self._file.write(hdu_bytes(card_text(primary)))
        self._data_at = []
        for cards, kind in zip(self._cards, self._types, strict=True):
            size = kind.itemsize * math.prod(cube.shape)
            self._data_at.append(self._end + len(header_bytes(cards, 0)))
            self._end = self._data_at[-1] + size + padding(size)

    def write(self, start: int, *images: Array) -> None:
        """Store each extension's [plane, y, x] from plane `start` on."""
        for index, planes in enumerate(images):
            values = np.ascontiguousarray(planes, self._types[index])
            data = values.reshape(-1).view(np.uint8).data
            self._sums[index][start] = word_sum(data)
            with self._lock:
                self._file.seek(self._data_at[index] + start * values[0].nbytes)
                self._file.write(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._file as file:
            if error is not None:
                return
            file.truncate(self._end)
            for cards, at, sums in zip(self._cards, self._data_at, self._sums, strict=True):
                header = header_bytes(cards, word_sum(b"", sum(sums.values())))
                file.seek(at - len(header))
                file.write(header)
            file.seek(self._end)
            if self._cube.spectral_header.get("PS1_0") == TABLE_NAME:
                table = wavelength_table(self._cube.wavelength)
                data = self._cube.wavelength.astype(">f8").tobytes()
                file.write(hdu_bytes(card_text(table.header), data))


def _header(cube: Cube, name: str, kind: str) -> fits.Header:
    header = fits.ImageHDU(np.broadcast_to(np.zeros((), kind), cube.shape), name=name).header
    header["BUNIT"] = cube.unit if name == "DATA" or not cube.unit else f"({cube.unit})**2"
    header.update(sky_cards(cube.wcs))
    for key, value in cube.spectral_header.items():
        header["CD3_3" if key == "CDELT1" else key.replace("1", "3", 1)] = value
    return header
