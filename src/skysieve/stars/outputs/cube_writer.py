"""Writing a cube a few planes at a time."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.fits import StreamedHdu, card_text, hdu_bytes, stamp
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.inputs.headers import sky_cards
from skysieve.stars.inputs.wavelengths import TABLE_NAME, wavelength_table

_SAFE_SCALE = 1e12
"""Further from 1, a variance may not fit in float32."""
_ROOM = " " * 20 * fits.Card.length
"""Blank cards, for the PSF, which is known only once the planes are written."""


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
        path.write_bytes(hdu_bytes(card_text(primary) + _ROOM))
        with ExitStack() as stack:
            self._parts = [
                (stack.enter_context(StreamedHdu(path, _header(cube, name, kind))), kind)
                for name, kind in kinds.items()
            ]
            if cube.spectral_header.get("PS1_0") == TABLE_NAME:
                with StreamedHdu(path, wavelength_table(cube.wavelength).header) as table:
                    table.write(cube.wavelength.astype(">f8"))
            self._open = stack.pop_all()

    def write(self, start: int, *images: Array) -> None:
        """Store each extension's [plane, y, x] from plane `start` on."""
        for (hdu, kind), planes in zip(self._parts, images, strict=True):
            values = np.ascontiguousarray(planes, kind)
            hdu.write(values, start * values[0].nbytes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._open.__exit__(*error)


def add_cards(path: Path, cards: fits.Header) -> None:
    """Put cards in the room that a `CubeWriter` left in its primary header. No data move."""
    with path.open("r+b") as file:
        text = card_text(fits.Header.fromfile(file))
        own = text[: text.rindex("CHECKSUM=") - len(_ROOM)]
        file.seek(0)
        file.write(hdu_bytes(own + card_text(cards).ljust(len(_ROOM))))


def _header(cube: Cube, name: str, kind: str) -> fits.Header:
    header = fits.ImageHDU(np.broadcast_to(np.zeros((), kind), cube.shape), name=name).header
    header["BUNIT"] = cube.unit if name == "DATA" or not cube.unit else f"({cube.unit})**2"
    header.update(sky_cards(cube.wcs))
    for key, value in cube.spectral_header.items():
        header["CD3_3" if key == "CDELT1" else key.replace("1", "3", 1)] = value
    return header
