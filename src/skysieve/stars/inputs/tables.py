"""Catalogue files and tables of any format, as a `Sheet`."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from astropy.table import Table, vstack

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.fits import open_fits
from skysieve.core.reads import require_file
from skysieve.core.sheet import Numbers, Sheet
from skysieve.core.text import open_text, read_named, read_numbers
from skysieve.stars.inputs.columns import position_columns

MAX_ROWS = 10_000_000
"""Five times the largest catalogue of one cluster."""
MAX_CHARACTERS = 2 * 10**9
TOO_MANY_ROWS = "Keep only the stars near the field"

_FORMATS = {
    r"\s*<(\?xml|VOTABLE)": "votable",
    r"\s*# %ECSV": "ascii.ecsv",
    r"#\s+1\s+[A-Z]\w*.*\n#\s+\d+\s+[A-Z]": "ascii.sextractor",
    r"(\\.*\n| *\n)*(\|.*\| *\n){1,4}[^|\n]*\d[^|\n]*(\n|$)": "ascii.ipac",
    r"#K +\w+ *=": "ascii.daophot",
    r"Title:(?s:.*)Byte-by-byte": "ascii.mrt",
    r"\s*NL +NX +NY": "allstar",
}
"""How the formats that describe themselves begin."""
_ALLSTAR_NAMES = ("id", "XCENTER", "YCENTER", "mag")


def read_catalog_table(source: Any, wanted: Callable[[str], bool]) -> Sheet:
    """The columns of a path or table whose names are `wanted`."""
    if (sheet := _described(source, "the catalogue", wanted)) is not None:
        return sheet
    with open_text(Path(source)) as stream:
        if (sheet := read_named(str(source), stream, position_columns, wanted)) is None:
            stream.seek(0)
            first = next((line.strip() for line in stream if line.strip()[:1] not in "#"), None)
            cause = f"no line names the columns of position (it starts {first!r:.80})"
            remedy = "Give it a header line such as id,ra,dec,mag or id,x,y,mag"
            raise InputError(source, cause if first else "it is empty", remedy)
    for name, text in re.findall(r"^#Column\t(.*?)\t(.*)", sheet.heading, re.MULTILINE):  # VizieR
        sheet.descriptions[name] = text
    return sheet


def read_curve_table(source: Any) -> Numbers:
    """The columns of numbers of a path or table."""
    sheet = _described(source, "the filter", lambda _: True)
    return read_numbers(Path(source)) if sheet is None else sheet.as_numbers()


def _described(source: Any, name: str, wanted: Callable[[str], bool]) -> Sheet | None:
    """A table in memory, or a file in one of astropy's formats. None for plain delimited text."""
    if not isinstance(source, str | PathLike):
        with _explained(name):
            framed = hasattr(source, "to_records")
            table = _from_pandas(source) if framed else Table(source, copy=False)
        return _from_table(name, table, wanted)
    path = Path(source)
    require_file(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with path.open("rb") as raw:
        if suffix in (".fits", ".fit", ".fts") or raw.read(9) == b"SIMPLE  =":
            return _first_table(path, _fits_tables(path), wanted)
    if suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(path, "it is a spreadsheet", "Save it as CSV in UTF-8")
    with open_text(path) as stream:
        start = stream.read(100_000)
        form = next((form for sign, form in _FORMATS.items() if re.match(sign, start)), None)
        _refuse_large(path, stream, "<TR>" if form == "votable" else "\n")
        if form is None:
            return None
        stream.seek(0)
        lines = [] if form == "votable" else stream.read().splitlines()
    with _explained(path):
        if form == "votable":
            from astropy.io import votable

            found = votable.parse(path).iter_tables()
            return _first_table(path, [t.to_table(use_names_over_ids=True) for t in found], wanted)
        if form == "allstar":
            table = Table.read(lines[2:], format="ascii.no_header", guess=False)
            table.rename_columns(table.colnames[:4], _ALLSTAR_NAMES)
        else:
            table = Table.read(lines, format=form, guess=False)
    return _from_table(str(path), table, wanted)


def _from_pandas(frame: Any) -> Table:
    """An index that has a name is a column, as in the files that pandas writes."""
    return Table.from_pandas(frame.rename(columns=str), index=frame.index.name is not None)


def _refuse_large(path: Path, stream: TextIO, row_mark: str) -> None:
    """Counting takes no memory, and a hundredth of the time that parsing does."""
    rows = size = stream.seek(0)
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
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
        cause = f"it cannot be read as a table ({' '.join(str(error).split())[:200]})"
        raise InputError(
            name, cause, "Give a table in CSV, ECSV, FITS, IPAC or VOTable format"
        ) from error


def _fits_tables(path: Path) -> list[Table]:
    with open_fits(path) as hdus:
        held = [hdu for hdu in hdus if not hdu.is_image and hasattr(hdu, "columns")]
        held = [hdu for hdu in held if position_columns(hdu.columns.names)] or held[:1]
        refuse_above(path, "rows", sum(h.header["NAXIS2"] for h in held), MAX_ROWS, TOO_MANY_ROWS)
        with _explained(path):
            return [Table.read(hdu).copy() for hdu in held]


def _first_table(path: Path, tables: list[Table], wanted: Callable[[str], bool]) -> Sheet:
    """The first that has positions, joined by any others that have the same columns."""
    if not tables:
        raise InputError(path, "it cannot be read as a table", "Give a file that holds one")
    first, *others = [table for table in tables if position_columns(table.colnames)] or tables[:1]
    if alike := [table for table in others if table.colnames == first.colnames]:
        with _explained(path):
            first = vstack([first, *alike], metadata_conflicts="silent")
    sheet = _from_table(str(path), first, wanted)
    unlike = (table for table in others if table.colnames != first.colnames)
    sheet.left_out += [f"a further table of {len(table):,} rows" for table in unlike]
    return sheet


def _from_table(name: str, table: Table, wanted: Callable[[str], bool]) -> Sheet:
    refuse_above(name, "rows", len(table), MAX_ROWS, TOO_MANY_ROWS)
    columns = {key: table[key] for key in table.colnames}
    for column in list(columns.values()):
        if hasattr(column, "icrs"):  # a SkyCoord
            columns |= {"ra": column.icrs.ra, "dec": column.icrs.dec}
    sheet = Sheet(name, list(columns), {})
    for key, column in columns.items():
        if wanted(key) and hasattr(column, "dtype") and column.ndim <= 2:
            # Of a vector, such as SExtractor's magnitudes in several apertures, the first.
            sheet.columns[key] = _cells(column if column.ndim == 1 else column[:, 0])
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
