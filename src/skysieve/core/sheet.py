"""A table as it was found in a file, with the means to say where a bad cell is."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError

MISSING = {"", "-", "--", "---", "...", "?", "na", "n/a", "#n/a", "nan", "null", "none", "indef"}
MISSING |= {"\\n", "\N{EN DASH}", "\N{EM DASH}"}

_DIGITS = re.compile(r"\d[\d\s.,]*")
_INDEX_NAME = re.compile(r"|unnamed.*|index|level_\d|col0")
"""What stands above the row numbers that pandas writes."""


@dataclass(frozen=True)
class Numbers:
    """rows[row, column]; the columns' names in lower case and their units; the text above them."""

    rows: Array
    names: tuple[str, ...]
    units: tuple[str, ...]
    heading: str

    def find(self, pattern: str) -> int | None:
        """The first column whose name matches."""
        return next((i for i, name in enumerate(self.names) if re.search(pattern, name)), None)


@dataclass
class Sheet:
    """`names` lists every column; `columns` holds those that were wanted, text as object arrays."""

    name: str
    names: list[str]
    columns: dict[str, Array]
    units: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    lines: Array | None = None
    """The line of a text file that each row is on."""
    heading: str = ""
    """The text above the rows."""
    left_out: list[str] = field(default_factory=list)
    """What might be rows, but was not read as such: remarks, a total, or a further table."""

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def numbers(
        self, column: str, rows: Array | None = None, parse: Callable[[str], float] = float
    ) -> Array:
        """A column, or some rows of it, as floats, NaN where a cell is empty or says so."""
        cells = self.columns[column] if rows is None else self.columns[column][rows]
        try:
            return cells.astype(float)
        except ValueError:
            values = np.empty(len(cells))
        for index, cell in enumerate(cells.tolist()):
            try:
                values[index] = parse(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
            except ValueError as error:
                if cell.strip().lower() not in MISSING:
                    place = self.place(index if rows is None else rows[index])
                    cause = f"{place} has {cell!r} in column '{column}', which is not a number"
                    raise InputError(self.name, cause, "Correct it, or leave it empty") from error
                values[index] = np.nan
        return values

    def as_numbers(self, *, counts: bool = False) -> Numbers:
        """The columns of numbers, which must have no gaps, without remarks and row numbers.

        With `counts`, the table's own first column may count its rows, as multipoles do.
        """
        found = {key: self.numbers(key, parse=_number_or_nan) for key in self.columns}
        for key in [key for key, values in found.items() if not np.isfinite(values).any()]:
            if not all(_DIGITS.fullmatch(str(cell)) for cell in self.columns[key]):
                del found[key]  # remarks, and not numbers in some strange form
        rows = np.transpose(list(found.values()))
        if len(rows) < 2:
            raise InputError(self.name, "it holds no table of numbers", "Give one row a line")
        for row in np.flatnonzero(~np.isfinite(rows).all(axis=1))[:1]:
            shown = " ".join(str(cells[row]) for cells in self.columns.values())
            cause = f"{self.place(row)}, '{shown.strip()[:60]}', lacks a finite number"
            raise InputError(
                self.name,
                cause,
                "Write each plainly, with no mark between thousands, or start the line with #",
            )
        keys = list(found)
        while len(keys) > 2 and _is_index(keys[0], rows[:, 0], rows[:, 1], counts):
            keys, rows = keys[1:], rows[:, 1:]
        if not counts and (rows[0] == np.arange(len(keys))).all() and rows[1, 0] > 1:
            rows = rows[1:]  # pandas' header for columns that have no names
        units = tuple(self.units.get(key, "") for key in keys)
        return Numbers(rows, tuple(key.lower() for key in keys), units, self.heading)


def _number_or_nan(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return np.nan


def _is_index(name: str, first: Array, second: Array, counts: bool) -> bool:
    if (first % 1).any() or (counts and (second % 1).any()):
        return False
    steps = np.diff(second)
    numbered = first[0] in (0, 1) and (np.diff(first) == 1).all()
    ordered = (steps > 0).all() or (steps < 0).all()
    return bool(_INDEX_NAME.fullmatch(name.lower()) or (numbered and ordered))
