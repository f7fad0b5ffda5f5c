"""A table as it was found in a file, with the means to say where a bad cell is."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError

MAX_ROWS = 10_000_000
"""Five times the largest catalogue of one cluster."""

TOO_MANY_ROWS = "Keep only the stars near the field"

MISSING = {"", "-", "--", "---", "...", "?", "na", "n/a", "#n/a", "nan", "null", "none", "indef"}
MISSING |= {"\\n", "\N{EN DASH}", "\N{EM DASH}"}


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
