"""Small tables of results. Importing astropy's takes longer than most fits, so it is put off."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Columns:
    """`values` and `units` are by column. `meta` holds plain numbers, flags and text."""

    values: dict[str, Array]
    units: dict[str, str] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def table(self) -> Any:
        """The same as an astropy Table."""
        from astropy.table import Table

        units = {name: self.units.get(name) for name in self.values}
        meta = {key: np.asarray(value).item() for key, value in self.meta.items()}
        return Table(self.values, units=units, meta=meta)


def write_ecsv(columns: Columns, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        # A fresh table: the user may have edited the one that `columns` keeps.
        replace(columns).table.write(stream, format="ascii.ecsv")


def read_ecsv(path: Path) -> Columns:
    from astropy.table import Table

    try:
        table = Table.read(path, format="ascii.ecsv", encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InputError(path, "it is missing or damaged", "Copy the result again") from error
    units = {name: str(own.unit) for name, own in table.columns.items() if own.unit}
    return Columns({name: np.array(own) for name, own in table.columns.items()}, units, table.meta)
