"""Catalogue files and tables of any format, as a `Sheet`."""

import gzip
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from astropy.table import Table

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above, require_file
from skysieve.core.fitsfile import open_fits
from skysieve.stars.inputs.columns import position_columns
from skysieve.stars.inputs.delimited import read_delimited
from skysieve.stars.inputs.sheet import MAX_ROWS, TOO_MANY_ROWS, Sheet

MAX_CHARACTERS = 2 * 10**9


def read_sheet(
    source: Any, wanted: Callable[[str], bool], text_reader: Callable[..., Sheet] = read_delimited
) -> Sheet:
    """The columns of a path or table whose names are `wanted`."""
    if not isinstance(source, str | PathLike):
        with _explained("the catalogue"):
            table = Table(source, copy=False)
        return _from_table("the catalogue", table, wanted)
    path = Path(source)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".fits", ".fit", ".fts"):
        return _from_table(str(path), _fits_table(path), wanted)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(path, "it is a spreadsheet", "Save it as CSV in UTF-8")
    with open_text(path) as stream:
        start = stream.read(200).lstrip()
        if not start.startswith("SIMPLE  ="):
            _refuse_large(path, stream, "<TR>" if start.startswith("<") else "\n")
        stream.seek(0)
        if start.startswith("SIMPLE  ="):
            table = _fits_table(path)
        elif start.startswith(("<?xml", "<VOTABLE")):
            with _explained(path):
                table = Table.read(path, format="votable", table_id=0, use_names_over_ids=True)
        elif start.startswith("# %ECSV"):
            with _explained(path):
                table = Table.read(stream.read().splitlines(), format="ascii.ecsv")
        else:
            return text_reader(str(path), stream, wanted)
    return _from_table(str(path), table, wanted)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A UTF-8 file, which may be compressed with gzip. Stray bytes are kept as escapes."""
    require_file(path)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as stream:
            yield stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(path, f"it cannot be read ({error})", "Copy it again") from error


def _refuse_large(path: Path, stream: TextIO, row_mark: str) -> None:
    """Counting takes no memory, and a hundredth of the time that parsing does."""
    rows = size = 0
    while piece := stream.read(1 << 22):
        rows, size = rows + piece.count(row_mark), size + len(piece)
        refuse_above(path, "or more rows", rows, MAX_ROWS, TOO_MANY_ROWS)
        refuse_above(path, "or more characters", size, MAX_CHARACTERS, TOO_MANY_ROWS)


@contextmanager
def _explained(name: object) -> Iterator[None]:
    """Archives' files draw many complaints about units and metadata, none of which matter here."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (ValueError, TypeError, KeyError, IndexError) as error:
        cause = f"it cannot be read as a table ({' '.join(str(error).split())[:200]})"
        raise InputError(name, cause, "Give a CSV, ECSV, FITS or VOTable catalogue") from error


def _fits_table(path: Path) -> Table:
    with open_fits(path) as hdus:
        tables = [hdu for hdu in hdus if not hdu.is_image and hasattr(hdu, "columns")]
        if not tables:
            raise InputError(path, "it holds no table", "Give a catalogue of stars")
        hdu = next((hdu for hdu in tables if position_columns(hdu.columns.names)), tables[0])
        refuse_above(path, "rows", hdu.header["NAXIS2"], MAX_ROWS, TOO_MANY_ROWS)
        with _explained(path):
            return Table.read(hdu).copy()


def _from_table(name: str, table: Table, wanted: Callable[[str], bool]) -> Sheet:
    refuse_above(name, "rows", len(table), MAX_ROWS, TOO_MANY_ROWS)
    columns = {key: table[key] for key in table.colnames}
    for column in list(columns.values()):
        if hasattr(column, "icrs"):  # a SkyCoord
            columns |= {"ra": column.icrs.ra, "dec": column.icrs.dec}
    sheet = Sheet(name, list(columns), {})
    for key, column in columns.items():
        if wanted(key) and column.ndim == 1 and hasattr(column, "dtype"):
            sheet.columns[key] = _cells(column)
            sheet.units[key] = str(column.unit or "")
            sheet.descriptions[key] = column.info.description or ""
    return sheet


def _cells(column: Any) -> Array:
    values, absent = np.asarray(column), np.ma.getmaskarray(column)
    if values.dtype.kind == "f":
        return np.where(absent, np.nan, values)
    if values.dtype.kind in "iu" and not absent.any():
        return values
    text = (
        np.strings.decode(values, errors="backslashreplace") if values.dtype.kind == "S" else values
    )
    return np.where(absent, "", text.astype(str)).astype(object)
