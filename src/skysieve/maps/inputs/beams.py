"""Beams, from a width, a text table, a FITS table or an array."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, refuse_above
from skysieve.core.text import read_numbers
from skysieve.maps.data.channels import Beam
from skysieve.maps.inputs.rimo import is_fits, read_channel_table
from skysieve.maps.inputs.units import is_quantity, quantity

MAX_MULTIPOLE = 1_000_000
MAX_FWHM = 90 * 60  # arcmin
# Published beams start a little off 1, by the power lost to sidelobes, and are used as they are.
START_RANGE = (0.9, 1.1)


def read_beam(value: Any, frequency: float, source: object, key: str = "beam") -> Beam:
    """`frequency` in GHz picks a table from a RIMO."""
    if isinstance(value, Beam):
        return value
    if is_quantity(value):
        fwhm = quantity(value, "arcmin", source, key)
        if not 0 <= fwhm <= MAX_FWHM:
            raise InputError(source, f"{key} = '{value}' is not a width", "Give 0 to 90 deg")
        return Beam(fwhm)
    table = read_multipoles(value, frequency, r"b|b_?(el)?l|beam|transfer")
    source = value if isinstance(value, str | os.PathLike) else source
    remedy = "Give b(l), near 1 at l = 0, alone or after a column of l"
    if table.ndim != 1 or len(table) < 3 or not np.isfinite(table).all():
        raise InputError(source, f"its {key} is not a list of finite numbers", remedy)
    if not START_RANGE[0] < table[:3].max() < START_RANGE[1]:
        raise InputError(source, f"its {key} starts at {table[:3].max():.3g}", remedy)
    return Beam.from_table(np.where(np.arange(len(table)) < np.argmax(table > 0), 1.0, table))


def read_multipoles(value: Any, frequency: float, names: str) -> Array:
    """A function of l from 0, from an array or a file whose column matches the pattern `names`."""
    if not isinstance(value, str | os.PathLike):
        table = np.array(value, float)
        table = table[:, 0] if table.ndim == 2 else table
    elif is_fits(source := Path(value)) or "[" in source.name:
        columns = read_channel_table(source, "BEAMWF", frequency).columns
        table = _by_multipole(np.transpose(columns), 0, 1, source)
    else:
        text = read_numbers(source, counts=True)
        first = text.find(r"^(l|ell|multipole)\b") or 0
        second = text.find(rf"^({names})\b")
        table = _by_multipole(text.rows, first, second or int(first == 0), source)
    return table


def _by_multipole(rows: Array, first: int, second: int, path: Path) -> Array:
    """b(l) from l = 0, whether or not the table has a column of multipoles."""
    if rows.shape[1] == 1 or not rows[:, first].max(initial=0) >= 2:
        return np.asarray(rows[:, 0])
    if np.any(rows[:, first] % 1) and np.any(np.diff(rows[:, first]) < 0):
        cause = "its multipoles are neither whole nor rising"
        raise InputError(path, cause, "Write them with no thousands mark")
    ell, beam = rows[np.argsort(rows[:, first])].T[[first, second]]
    refuse_above(path, "multipoles", int(min(ell[-1], 1e18)), MAX_MULTIPOLE, "Cut the table")
    return np.asarray(np.interp(np.arange(int(ell[-1]) + 1), ell, beam))
