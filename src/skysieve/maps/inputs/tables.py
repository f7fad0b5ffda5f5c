"""HEALPix maps in FITS binary tables, whole or partial."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.maps.data.channels import Channel
from skysieve.maps.inputs.source import Chunk, Source, frame_code
from skysieve.maps.pixels.geometry import Sphere
from skysieve.maps.pixels.modes import CHUNK_PIXELS

MAX_NSIDE = 8192
ORDERINGS = {"RING": False, "NEST": True, "NESTED": True}

Reopen = Callable[[], AbstractContextManager[Any]]
"""Gives the HDU again, with its file open."""


def table_source(name: str, hdu: Any, header: Any, reopen: Reopen | None, spec: Channel) -> Source:
    """The numeric columns of a table, which is the caller's own if it cannot be reopened."""
    layout = hdu.columns.dtype
    numeric = [c for c in hdu.columns if layout[c.name].base.kind in "fiub" and "P" not in c.format]
    partial = str(header.get("INDXSCHM", "")).upper() == "EXPLICIT" or any(
        column.name.upper() == "PIXEL" for column in numeric
    )
    index = next((c for c in numeric if c.name.upper() == "PIXEL"), None)
    if partial and numeric:
        index = index or numeric[0]
    columns = [column for column in numeric if column is not index]
    if not columns:
        raise InputError(name, "its table holds no map", "Check the file, or set hdu")
    width = math.prod(layout[columns[0].name].shape)
    columns = [column for column in columns if math.prod(layout[column.name].shape) == width]
    count = width * hdu.header["NAXIS2"]
    nested = is_nested(spec.ordering or header.get("ORDERING"), name)
    nside = _nside(header, None if partial else count, nested, name)
    grid = Sphere(nside, frame_code(spec.frame or header.get("COORDSYS"), name))

    def chunks(layers: Sequence[int]) -> Iterator[Chunk]:
        start = 0
        wanted = [columns[layer] for layer in layers] + ([index] if index else [])
        for found in _rows(hdu, reopen, wanted, max(CHUNK_PIXELS // width, 1), name):
            stop = start + len(found[0])
            where = _pixels(found.pop(), grid, name) if index else slice(start, stop)
            yield where, found
            start = stop

    labels = tuple(column.name.strip().upper() for column in columns)
    units = tuple(str(column.unit or header.get("BUNIT", "")).strip() for column in columns)
    return Source(name, header, labels, units, grid, chunks, nested, partial)


def is_nested(ordering: object, name: str) -> bool:
    word = str(ordering or "").strip().upper()
    if word not in ORDERINGS:
        cause = f"its ordering '{ordering}' is unknown" if word else "its header has no ORDERING"
        remedy = 'Check that it is HEALPix; set ordering = "ring" or "nested"'
        raise InputError(name, cause, remedy, "ordering")
    return ORDERINGS[word]


def checked_nside(pixels: int, nested: bool, name: str) -> int:
    nside = math.isqrt(pixels // 12)
    if nside < 1 or 12 * nside**2 != pixels or (nested and nside & (nside - 1)):
        cause = f"its {pixels:,} pixels do not make a HEALPix map"
        remedy = "Give 12 nside^2 values, a PIXEL column, or an image with a WCS or pixel_size"
        raise InputError(name, cause, remedy)
    refuse_above(name, "as its nside", nside, MAX_NSIDE, "Degrade the map, or cut out an image")
    return nside


def _nside(header: Any, count: int | None, nested: bool, name: str) -> int:
    stated = str(header.get("NSIDE", "")).strip().removesuffix(".0")
    if count is None and not stated.isdigit():
        raise InputError(name, "it is a partial map with no NSIDE", "Add NSIDE to its header")
    nside = checked_nside(12 * int(stated) ** 2 if count is None else count, nested, name)
    if stated and stated != str(nside):
        cause = f"its header says NSIDE = {stated}, but it has {count:,} pixels"
        raise InputError(name, cause, "Mend the header, or add a PIXEL column")
    return nside


def _rows(
    hdu: Any, reopen: Reopen | None, columns: list[Any], step: int, name: str
) -> Iterator[list[Array]]:
    """A few rows at a time, so that a wide table is never in memory as a whole."""
    count = hdu.header["NAXIS2"]
    if reopen is None:
        for start in range(0, count, step):
            yield [np.ravel(hdu.data[c.name][start : start + step]) for c in columns]
        return
    with reopen() as table:
        layout, place = table.columns.dtype.newbyteorder(">"), table.fileinfo()
        place["file"].seek(place["datLoc"])
        for start in range(0, count, step):
            size = min(step, count - start) * layout.itemsize
            content = place["file"].read(size)
            if len(content) < size:
                raise InputError(name, "the file is truncated", "Download or copy it again")
            rows = np.frombuffer(content, layout)
            yield [_physical(rows[column.name].reshape(-1), column) for column in columns]


def _physical(stored: Array, column: Any) -> Array:
    if column.format.endswith("L"):
        return np.asarray(stored == ord("T"))
    if column.null is not None:
        stored = np.where(stored == column.null, np.nan, stored)
    if column.bscale or column.bzero:
        return np.asarray(stored * float(column.bscale or 1) + float(column.bzero or 0))
    return stored


def _pixels(numbers: Array, grid: Sphere, name: str) -> Array:
    if not ((numbers >= 0) & (numbers < grid.size)).all():
        cause = f"its PIXEL column has numbers outside nside {grid.nside}"
        raise InputError(name, cause, "Check NSIDE in its header")
    return numbers.astype(np.intp)
