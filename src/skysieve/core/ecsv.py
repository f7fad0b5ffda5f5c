"""The small tables of results, as ECSV in UTF-8 whatever the system's own encoding."""

from pathlib import Path

from astropy.table import Table

from skysieve.core.errors import InputError
from skysieve.core.reads import report_read


def write_ecsv(table: Table, path: Path) -> None:
    # A file name that is not valid UTF-8 reaches a table as surrogates.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table.write(stream, format="ascii.ecsv")


def read_ecsv(path: Path) -> Table:
    report_read(path)
    try:
        return Table.read(path, format="ascii.ecsv", encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InputError(path, "it is missing or damaged", "Copy the result again") from error
