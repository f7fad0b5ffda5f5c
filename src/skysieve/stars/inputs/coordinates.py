"""A catalogue's sky positions, in degrees, on the date of the observation."""

import re
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.core.sheet import Sheet
from skysieve.stars.inputs.columns import find

EPOCH_RANGE = (1850, 2150)

_SEXAGESIMAL = re.compile(
    r"\s*([-+]?)(\d+)\s*([:hd°\s])\s*(\d+(?:\.\d*)?)"
    r"(?:\s*[:m'\N{PRIME}\s]\s*(\d+(?:\.\d*)?))?[ms'\"\N{PRIME}\N{DOUBLE PRIME}\s]*"
)
_STATED_EPOCH = re.compile(r"\bEp(?:och)?=J?(\d{4}(?:\.\d+)?)")
_DEGREES = {"rad": 180 / np.pi, "arcmin": 1 / 60, "arcsec": 1 / 3600, "mas": 1 / 3.6e6}
_DEGREES |= dict.fromkeys(("h", "hr", "hour", "hours", "hourangle"), 15.0)


def sky_positions(sheet: Sheet, ra_name: str, dec_name: str) -> tuple[Array, Array]:
    """Right ascension and declination of every row, NaN where they are missing."""
    angles = []
    for name, hours, limit in ((ra_name, True, 360), (dec_name, False, 90)):
        unit = _DEGREES.get(sheet.units.get(name, "").lower(), 1.0)
        angle = unit * sheet.numbers(name, parse=partial(_angle, hours=hours, unit=unit))
        if (wrong := np.flatnonzero(np.abs(angle) > limit)).size:
            cell = sheet.columns[name][wrong[0]]
            cause = f"{sheet.place(wrong[0])} has {cell} in column '{name}', beyond {limit} degrees"
            raise InputError(sheet.name, cause, "Give degrees, or hh:mm:ss and dd:mm:ss")
        angles.append(angle)
    return angles[0], angles[1]


def _angle(text: str, hours: bool, unit: float) -> float:
    """A number as it stands, or a sexagesimal angle in units of `unit` degrees."""
    if not (found := _SEXAGESIMAL.fullmatch(text)):
        return float(text.strip().removesuffix("°"))
    sign, whole, mark, minutes, seconds = found.groups(default="0")
    if float(minutes) > 60 or float(seconds) > 60:
        raise ValueError(text)
    size = int(whole) + float(minutes) / 60 + float(seconds) / 3600
    return (-1 if sign == "-" else 1) * size * (15 if hours and mark not in "d°" else 1) / unit


def at_epoch(
    sheet: Sheet,
    ra_name: str,
    position: tuple[Array, Array],
    epoch: float | None,
    observed: float | None,
    journal: Journal,
) -> tuple[Array, Array]:
    """Positions moved from the catalogue's `epoch` to the year `observed` by any proper motions."""
    east_name, north_name = find(sheet.columns, "pmra"), find(sheet.columns, "pmdec")
    if epoch is not None and not EPOCH_RANGE[0] < epoch < EPOCH_RANGE[1]:
        raise InputError("--epoch", f"{epoch} is not a year", "Give a Julian year, such as 2016.0")
    if not east_name or not north_name:
        if epoch is not None:
            journal.warn("The epoch is not used: the catalogue has no pmra and pmdec columns.")
        return position
    start = stated_epoch(sheet, ra_name) if epoch is None else epoch
    if observed is None:
        journal.warn("Proper motions are not applied: the cube's header has no date.")
        return position
    if start is None:
        journal.warn("Proper motions are not applied: give the catalogue's epoch with --epoch.")
        return position
    journal.note(f"Proper motions move the stars from {np.nanmedian(start):.1f} to {observed:.1f}.")
    east, north = (_motion(sheet, name) for name in (east_name, north_name))
    years = np.nan_to_num(observed - start)
    ra, dec = position
    return ra + years * east / np.cos(np.radians(dec)), dec + years * north


def stated_epoch(sheet: Sheet, ra_name: str) -> Any:
    """A year, a year for each row, or None."""
    if found := _STATED_EPOCH.search(sheet.descriptions.get(ra_name, "")):
        return float(found[1])
    if name := find(sheet.columns, "epoch"):
        years = sheet.numbers(name, parse=lambda text: float(text.strip().removeprefix("J")))
        known = (years > EPOCH_RANGE[0]) & (years < EPOCH_RANGE[1])
        return np.where(known, years, np.nan) if known.any() else None
    return None


def _motion(sheet: Sheet, name: str) -> Array:
    """Degrees a year. A star whose motion is unknown takes the median, which is its cluster's."""
    unit = u.Unit(sheet.units.get(name, ""), parse_strict="silent")
    unit = unit if unit.is_equivalent(u.deg / u.yr) else u.mas / u.yr
    motion = sheet.numbers(name) * unit.to(u.deg / u.yr)
    known = np.isfinite(motion)
    return np.where(known, motion, np.median(motion[known]) if known.any() else 0.0)
