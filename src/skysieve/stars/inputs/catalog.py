"""The catalogue's stars in and near a cube's field."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError, suggest
from skysieve.core.journal import Journal
from skysieve.core.sheet import Sheet
from skysieve.stars.inputs import columns
from skysieve.stars.inputs.coordinates import at_epoch, sky_positions
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.inputs.ids import star_ids
from skysieve.stars.inputs.tables import read_catalog_table
from skysieve.stars.inputs.units import parse_unit

MARGIN = 15.0
"""Arcsec around the field: the header's error, and the reach of a bright star's wings."""

_REAL_MAGNITUDES = (-30, 50)
"""Catalogues write 99, 99.99, -99 or the like where they have none."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """One entry a star in each array, ordered by y, then x, then id."""

    name: str
    id: Array
    """int64, or str."""
    x: Array
    y: Array
    """Zero-based pixels of the cube, by its header, on the date of the observation."""
    mag: Array
    """NaN where it is missing."""
    mag_column: str | None

    def __len__(self) -> int:
        return len(self.id)


def read_catalog(
    source: Any,
    cube: Cube,
    *,
    mag_column: str | None = None,
    epoch: float | None = None,
    journal: Journal | None = None,
) -> Catalog:
    """Read a path or a table, and keep the rows within `MARGIN` of the cube's field."""
    journal = journal or Journal()
    sheet = catalog_sheet(source, mag_column)
    ids = star_ids(sheet)
    if left_out := sheet.left_out:
        more = f", and {len(left_out) - 3} more" if left_out[3:] else ""
        journal.warn(f"Not read as stars of the catalogue: {', '.join(left_out[:3])}{more}.")
    x, y = _pixels(sheet, cube, epoch, journal)
    if (absent := np.flatnonzero(np.isnan(x) | np.isnan(y))).size:
        first = sheet.place(absent[0])
        journal.warn(f"{absent.size} catalogue rows have no position, the first on {first}.")
    _, ny, nx = cube.shape
    beyond_x = (np.abs(x - (nx - 1) / 2) - nx / 2) * cube.pixel_scale[0]
    beyond_y = (np.abs(y - (ny - 1) / 2) - ny / 2) * cube.pixel_scale[1]
    beyond = np.maximum(beyond_x, beyond_y)
    rows = np.flatnonzero(beyond <= MARGIN)
    if not rows.size:
        nearest = np.min(beyond, initial=np.inf, where=np.isfinite(beyond))
        away = f" (the nearest is {nearest / 60:.1f} arcmin away)" if nearest < 36000 else ""
        cause = f"none of its {len(x):,} stars lies in the field of {cube.name}{away}"
        remedy = "Give a catalogue of this field, with right ascension in degrees or hh:mm:ss"
        raise InputError(sheet.name, cause, remedy)
    rows = rows[np.lexsort((ids[rows], x[rows], y[rows]))]
    name, mag = _magnitudes(sheet, rows, mag_column, cube.wavelength)
    source_of_mag = f"magnitudes from column '{name}'" if name else "no magnitudes"
    journal.note(
        f"The catalogue has {rows.size:,} stars in or near the field, of {len(x):,} rows, "
        f"and {source_of_mag}."
    )
    near = ids[rows] if ids.dtype.kind == "i" else ids[rows].astype(str)
    return Catalog(sheet.name, near, x[rows], y[rows], mag, name)


def catalog_sheet(source: Any, mag_column: str | None = None) -> Sheet:
    """The columns of a catalogue that may matter. It has positions and at least one row."""

    def wanted(name: str) -> bool:
        asked = name.lower() == (mag_column or "\0").lower()
        return asked or columns.has_role(name) or columns.is_magnitude(name)

    sheet = read_catalog_table(source, wanted)
    if not (found := columns.position_columns(sheet.columns)):
        cause = f"it has no columns of position among {', '.join(sheet.names)}"
        raise InputError(sheet.name, cause, "Call them ra and dec, or x and y")
    if not len(sheet.columns[found[0]]):
        raise InputError(sheet.name, "it has no rows", "Give a catalogue of the cube's stars")
    return sheet


def _pixels(sheet: Sheet, cube: Cube, epoch: float | None, journal: Journal) -> tuple[Array, Array]:
    """NaN for a row without a position, and infinite for one on the far side of the sky."""
    names = columns.position_columns(sheet.columns, sky=cube.wcs is not None)
    if names is None:
        cause = f"it has no sky coordinates (WCS), so the stars of {sheet.name} cannot be placed"
        raise InputError(cube.name, cause, "Add a WCS, or give a catalogue with x and y columns")
    if names[0] == columns.find(sheet.columns, "x"):
        unit = parse_unit(sheet.units.get(names[0], ""))
        if unit is not None and unit.is_equivalent("deg"):
            cause = f"column '{names[0]}' is in {unit}, not in pixels"
            raise InputError(sheet.name, cause, "Give ra and dec, or the cube's own pixels")
        origin = int(columns.counts_from_one(names[0]))
        return sheet.numbers(names[0]) - origin, sheet.numbers(names[1]) - origin
    ra, dec = at_epoch(sheet, names[0], sky_positions(sheet, *names), epoch, cube.epoch, journal)
    x, y = sky_to_pixels(cube.wcs, ra, dec)
    far = np.isfinite(ra + dec) & np.isnan(x + y)
    return np.where(far, np.inf, x), np.where(far, np.inf, y)


def sky_to_pixels(wcs: Any, ra: Array, dec: Array) -> tuple[Array, Array]:
    if wcs.wcs.ctype[0].startswith("RA"):
        x, y = wcs.wcs_world2pix(ra, dec, 0)
    else:
        from astropy.coordinates import SkyCoord

        x, y = wcs.world_to_pixel(SkyCoord(ra, dec, unit="deg"))
    return x, y


def _magnitudes(
    sheet: Sheet, rows: Array, asked: str | None, wavelength: Array
) -> tuple[str | None, Array]:
    """The column that was asked for, or the most complete one near the cube's wavelengths."""

    def values(name: str) -> Array:
        mag = sheet.numbers(name, rows)
        return np.where((mag > _REAL_MAGNITUDES[0]) & (mag < _REAL_MAGNITUDES[1]), mag, np.nan)

    if asked is not None:
        matches = [name for name in sheet.columns if name.lower() == asked.lower()]
        if not matches:
            raise InputError(sheet.name, f"it has no column '{asked}'", suggest(asked, sheet.names))
        name = asked if asked in matches else matches[0]
        return name, values(name)

    centre = np.sqrt(wavelength[0] * wavelength[-1])
    best: tuple[float, str | None, Array] = (np.inf, None, np.full(len(rows), np.nan))
    ranks = {name: columns.mismatch(name, centre) for name in sheet.columns}
    for name in sorted(filter(columns.is_magnitude, ranks), key=lambda name: (ranks[name], name)):
        if ranks[name] >= best[0]:
            break
        mag = values(name)
        if np.isfinite(mag).any() and (cost := ranks[name] + np.isnan(mag).mean()) < best[0]:
            best = (cost, name, mag)
    return best[1], best[2]


def named_rows(catalog: Catalog | None, ids: tuple[str, ...], option: str) -> Array:
    """The catalogue's rows for ids that the user gave."""
    if not ids:
        return np.empty(0, int)
    if catalog is None:
        raise InputError(option, "there is no catalogue to find its ids in", "Give --catalog")
    names, wanted = catalog.id.astype(str), [name.strip() for name in ids]
    if unknown := sorted(set(wanted) - set(names.tolist())):
        cause = f"{catalog.name} has no star {unknown[0]} in or near the field"
        raise InputError(option, cause, "Give ids as the catalogue writes them")
    return np.flatnonzero(np.isin(names, wanted))
