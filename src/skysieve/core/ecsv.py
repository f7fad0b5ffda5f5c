"""The small tables of results, as ECSV in UTF-8 whatever the system's own encoding."""

from pathlib import Path
from typing import TYPE_CHECKING

from skysieve.core.errors import InputError
from skysieve.core.reads import report_read

if TYPE_CHECKING:
    from astropy.table import Table


def import_tables() -> None:
    """All that a table and its writing need. It is slow, so a run does it beside other work."""
    import astropy.io.misc.yaml
    import astropy.table  # noqa: F401


def write_ecsv(table: Table, path: Path) -> None:
    # A file name that is not valid UTF-8 reaches a table as surrogates.
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table.write(stream, format="ascii.ecsv")


def read_ecsv(path: Path) -> Table:
    from astropy.table import Table

    report_read(path)
    try:
        return Table.read(path, format="ascii.ecsv", encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InputError(path, "it is missing or damaged", "Copy the result again") from error
