"""A filter's curve, from a file, at a cube's wavelengths."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.stars.inputs.tables import read_curve_table
from skysieve.stars.inputs.units import parse_unit

_REMEDY = "Give two columns: wavelength in Angstrom, nm or um, and transmission"
_USUAL_UNITS = (1.0, 10.0, 1e4)
_LEAST_COVERAGE = 0.05
_UNNAMED = ("the filter", "the filter")


@dataclass(frozen=True)
class Passband:
    name: str
    response: Array
    """[plane]."""
    coverage: float
    """The share of the whole curve's weight that lies within the planes."""


def read_passband(source: Any, wavelength: Array) -> Passband:
    """A path or a table of wavelength and transmission: by name, or its first two columns.

    Wavelengths without a unit are in whichever of Angstrom, nm and um puts them on the cube's.
    """
    table = read_curve_table(source)
    source, name = (source, Path(source).name) if isinstance(source, str | PathLike) else _UNNAMED
    if len(table.names) < 2:
        raise InputError(source, "it has fewer than two columns", _REMEDY)
    first = table.find(r"wave|lam|^wl\b") or 0
    second = table.find(r"trans|resp|through|^t\b")
    second = int(first == 0) if second in (None, first) else second
    curve = table.rows.T[[first, second]]
    # A transmission falls nearly to zero, and a wavelength never does.
    falls = curve.min(axis=1, initial=np.inf) < 0.02 * curve.max(axis=1, initial=0)
    if falls[0] and not falls[1]:
        first, curve = second, curve[::-1]
    curve = curve[:, curve[0] > 0]
    at, response = np.maximum(curve[:, np.argsort(curve[0])], 0)
    if len(at) < 2 or not response.any():
        raise InputError(source, "it holds no curve", _REMEDY)

    stated = parse_unit(table.units[first])
    factors = (
        [stated.to(u.AA)] if stated is not None and stated.is_equivalent(u.AA) else _USUAL_UNITS
    )
    options = []
    for factor in factors if len(wavelength) > 1 else ():
        sampled = np.interp(wavelength, at * factor, response, left=0, right=0)
        share = np.trapezoid(sampled, np.log(wavelength)) / np.trapezoid(response, np.log(at))
        options.append(Passband(name, sampled, float(min(share, 1))))
    best = max(options, key=lambda option: option.coverage, default=None)
    if best is None or best.coverage < _LEAST_COVERAGE:
        cause = f"it spans {at[0]:g} to {at[-1]:g}, and the cube covers almost none of it"
        remedy = f"Give a filter within {wavelength[0]:g} to {wavelength[-1]:g} Angstrom"
        raise InputError(source, cause, remedy)
    return best
