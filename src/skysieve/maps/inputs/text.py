"""Text files: their characters, and short tables of numbers."""

import csv
import re
import zlib
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from astropy.utils.data import get_readable_fileobj

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.reads import require_file

MAX_TEXT_BYTES = 20_000_000  # the longest Planck bandpass takes under 1 MB
_BLANK = " \t\N{NO-BREAK SPACE}\x1a"


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, which may be compressed."""
    require_file(path)
    try:
        with path.open("rb") as raw, get_readable_fileobj(raw, encoding="binary") as stream:
            content = stream.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            cause = f"it is longer than the limit for text, {MAX_TEXT_BYTES:,} bytes"
            raise InputError(path, cause, "Check that it is the right file")
        return str(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(path, "it is not UTF-8 text", "Save it as UTF-8") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(path, f"it cannot be read ({error})", "Copy it again") from error


def is_fits(path: Path) -> bool:
    return bool({".fits", ".fit", ".fts"} & {suffix.lower() for suffix in path.suffixes})


@dataclass(frozen=True)
class Numbers:
    """rows[row, column]; the columns' names in lower case, if any; and all the text above them."""

    rows: Array
    names: tuple[str, ...]
    heading: str

    def find(self, pattern: str) -> int | None:
        """The first column whose name matches."""
        return next((i for i, name in enumerate(self.names) if re.search(pattern, name)), None)


def read_numbers(path: Path) -> Numbers:
    """Columns of numbers, parted by spaces, commas or semicolons, under any titles and comments.
    Columns that hold no number at all, such as remarks, are left out."""
    lines = read_text(path).replace("\N{MINUS SIGN}", "-").splitlines()
    contents = [line.partition("#")[0].strip(_BLANK) for line in lines]
    filled = [number for number, content in enumerate(contents) if content.strip(',;|"')]
    # A comma is a decimal mark if something else already parts the columns.
    last = re.sub(r'"[^"]*[A-DF-Za-df-z][^"]*"', "", contents[filled[-1]]) if filled else ""
    delimiter = next((mark for mark in ";|\t" if mark in last), ",")
    if delimiter == "," and ("," not in last or re.search(r"^\S*\d +[-+]?\d", last)):
        delimiter = " "
    rows = {number: _cells(contents[number], delimiter) for number in filled}
    starts = (n for n, row in rows.items() if np.isfinite(row).sum() >= min(len(row), 2))
    first = next(starts, len(lines))
    body, above = [n for n in filled if n >= first], [n for n in filled if n < first]
    if len(body) < 2:
        raise InputError(path, "it holds no table of numbers", "Give one row of numbers a line")
    # A first row with a bad cell is no title.
    if above and np.isfinite(rows[above[-1]]).any() and (delimiter != " " or len(above) > 1):
        body.insert(0, above[-1])
    width = max(len(rows[number]) for number in body)
    table = np.array([rows[n] + [np.nan] * (width - len(rows[n])) for n in body])
    kept = np.isfinite(table).any(0)
    for number, row in zip(body, table[:, kept], strict=True):
        if not np.isfinite(row).all():
            cause = f"line {number + 1}, '{contents[number][:60]}', lacks a finite number"
            raise InputError(path, cause, "Mend it, or start it with #")
    heading = [line for line in lines[:first] if re.search(r"\w", line)]
    names = tuple(compress(_names(heading, width), kept))
    return Numbers(table[:, kept], names, "\n".join(heading))


def _cells(content: str, delimiter: str) -> list[float]:
    """NaN for a cell that is no number."""
    content = content.strip(delimiter) if delimiter != " " else " ".join(content.split())
    found = []
    row = content[: csv.field_size_limit()]
    for cell in next(csv.reader([row], delimiter=delimiter, skipinitialspace=True)):
        try:
            found.append(float(cell.replace(",", ".")))
        except ValueError:
            found.append(np.nan)
    return found


def _names(heading: list[str], count: int) -> tuple[str, ...]:
    line = heading[-1].strip("# \t,;|").lower() if heading else ""
    for separator in (r"[,;|\t]", r"\s+(?![\[(])"):
        if len(cells := re.split(separator, line)) == count:
            return tuple(cell.strip(' "') for cell in cells)
    return ()
