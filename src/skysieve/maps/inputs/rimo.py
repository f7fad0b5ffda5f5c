"""One channel's table from a FITS file that may hold many, as Planck's instrument models do."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from astropy.io import fits

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above, suggest
from skysieve.core.fits import open_fits
from skysieve.maps.inputs.instruments import INSTRUMENTS

MAX_TABLE_BYTES = 100_000_000
FREQUENCY_TOLERANCE = 0.1  # Planck's "030" channel lies at 28.4 GHz


@dataclass(frozen=True)
class ChannelTable:
    """Its leading numeric columns, and the Planck channel's frequency if its name gives one."""

    name: str
    columns: list[Array]
    units: list[str]
    frequency: float | None


def read_channel_table(path: Path, kind: str, frequency: float | None) -> ChannelTable:
    """The table named as in "file.fits[NAME]"; else KIND_nnn at `frequency`; else the first."""
    named = re.fullmatch(r"(.*)\[(.+)\]", path.name)
    with open_fits(path.with_name(named[1]) if named else path, memmap=False) as hdus:
        tables = {
            h.name.upper(): h for h in hdus if isinstance(h, fits.BinTableHDU | fits.TableHDU)
        }
        if not tables:
            raise InputError(path, "it holds no table", "Give a FITS table or a text file")
        name = named[2].upper() if named else _choose(list(tables), kind, frequency, path)
        if name not in tables:
            raise InputError(path, f"it has no table {name}", suggest(name, tables))
        hdu = tables[name]
        refuse_above(path, "bytes in a table", hdu.size, MAX_TABLE_BYTES, "Check the file")
        numeric = [c for c in hdu.columns if hdu.data[c.name].dtype.kind in "fiu"][:2]
        if not numeric:
            raise InputError(path, f"its table {name} holds no numbers", "Check the file")
        columns = [np.array(hdu.data[column.name], float).ravel() for column in numeric]
    label = re.match(r"[A-Z]+_F?(\d{3})", name)
    known = INSTRUMENTS.get(f"planck-{int(label[1])}") if label else None
    units = [column.unit or "" for column in numeric]
    return ChannelTable(name, columns, units, known.frequency if known else None)


def _choose(names: list[str], kind: str, frequency: float | None, path: Path) -> str:
    matches = (re.fullmatch(rf"{kind}_F?(\d{{3}})(X\1)?", name) for name in names)
    channels = {found[0]: float(found[1]) for found in matches if found}
    for name, ghz in channels.items():
        if frequency and math.isclose(ghz, frequency, rel_tol=FREQUENCY_TOLERANCE):
            return name
    if not channels and not any(name.startswith(("BANDPASS_", "BEAMWF_")) for name in names):
        return names[0]
    cause = f"it has no {kind} table at {frequency:g} GHz" if frequency else "it has many tables"
    remedy = f'Give the frequency, or name one as in "{path.name}[NAME]": {", ".join(channels)}'
    raise InputError(path, cause, remedy)


def is_fits(path: Path) -> bool:
    return bool({".fits", ".fit", ".fts"} & {suffix.lower() for suffix in path.suffixes})
