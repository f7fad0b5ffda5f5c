"""Which stars get a spectrum, and why each other row of the catalogue does not."""

from dataclasses import dataclass

import numpy as np
from astropy.table import Column, Table

from skysieve.core.arrays import Array, Flags
from skysieve.core.errors import InputError
from skysieve.stars.fit.selection import LEAST_COVER, Response
from skysieve.stars.inputs.catalog import Catalog, named_rows
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.model.flags import Reason, StarFlag
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import Role, Roster, hosts
from skysieve.stars.settings import StarSettings

_WHOLE_COVER = 0.75
_MOVED = 0.02
"""In FWHM. A smaller refinement is not flagged."""


@dataclass(frozen=True)
class Accounts:
    """Arrays have one entry for each star of the roster."""

    ids: Array
    mag: Array
    """The catalogue's, or NaN."""
    xy: Array
    """In the reference band."""
    flags: Array
    reason: Array
    """Empty for a star with a spectrum."""
    host: Array
    """The star whose spectrum includes this one, or -1."""

    @property
    def reported(self) -> Array:
        """The stars with a spectrum: the catalogue's by id, then those that were found."""
        stars = np.flatnonzero(self.reason == "")
        listed = self.flags[stars] & StarFlag.FOUND == 0
        return np.concatenate([stars[listed][np.argsort(self.ids[stars[listed]])], stars[~listed]])

    def table(self, stars: Array, cube: Cube, scene: Scene) -> Table:
        """id, position and magnitude. Sky positions are in the frame of the catalogue."""
        table = Table({"id": self.ids[stars], "x": self.xy[stars, 0], "y": self.xy[stars, 1]})
        if cube.wcs is not None:
            linear, shift = scene.alignment[:, :2], scene.alignment[:, 2]
            by_header = np.linalg.solve(linear, (scene.roster.xy[stars] - shift).T)
            ra, dec = _equatorial(cube, by_header) if len(stars) else np.empty((2, 0))
            table["ra"], table["dec"] = Column(ra, unit="deg"), Column(dec, unit="deg")
        table["mag"] = self.mag[stars]
        return table

    def skipped(self, cube: Cube, scene: Scene) -> Table:
        stars = np.flatnonzero((self.reason != "") & ~scene.roster.found)
        stars = stars[np.argsort(self.ids[stars])]
        table, host = self.table(stars, cube, scene), self.host[stars]
        table["reason"] = self.reason[stars].astype(str)
        table["merged_into"] = np.where(host >= 0, self.ids[host].astype(str), "")
        return table


def settle_accounts(scene: Scene, catalog: Catalog | None, settings: StarSettings) -> Accounts:
    roster, band = scene.roster, scene.reference
    xy = scene.optics.positions(roster.xy, band.wavelength)
    cover = Response(band, scene.optics).cover(roster.xy)
    mag = np.full(len(roster), np.nan)
    if catalog is not None:
        mag[~roster.found] = catalog.mag[roster.row[~roster.found]]

    reason = _reasons(roster, xy, cover, scene.optics.shape)
    if settings.mag_limit is not None:
        too_faint = _magnitudes(roster, mag) > settings.mag_limit
        reason[too_faint & ~roster.forced & (cover >= LEAST_COVER)] = Reason.MAG_LIMIT
    excluded = np.isin(roster.row, named_rows(catalog, settings.exclude, "--exclude"))
    reason[excluded] = Reason.EXCLUDED
    if not np.any(reason == ""):
        raise InputError("--mag-limit and --exclude", "they leave no star", "Loosen them")
    host = _hosts(roster, reason)
    reason[(reason == Reason.MERGED) & (host < 0)] = Reason.UNRESOLVED

    shift = np.hypot(*(roster.xy - roster.home).T)
    marks: dict[StarFlag, Flags] = {
        StarFlag.MERGED: np.isin(np.arange(len(roster)), host),
        StarFlag.EDGE: cover < _WHOLE_COVER,
        StarFlag.FOUND: roster.found,
        StarFlag.MOVED: ~roster.found & (shift > _MOVED * scene.optics.fwhm(band.wavelength)),
        StarFlag.NO_MAGNITUDE: ~roster.found & np.isnan(mag),
        StarFlag.FORCED: roster.forced,
    }
    flags = np.array(list(marks), np.int32) @ np.array(list(marks.values()), np.int32)
    return Accounts(_ids(roster, catalog), mag, xy, flags, reason, host)


def _reasons(roster: Roster, xy: Array, cover: Array, shape: tuple[int, ...]) -> Array:
    reason = np.full(len(roster), Reason.UNRESOLVED, object)
    unseen = (roster.role == Role.HAZE) & np.isnan(roster.listed) & np.isfinite(roster.error)
    reason[unseen | (np.isnan(roster.listed) & (roster.flux <= 0))] = Reason.UNDETECTED
    reason[roster.role == Role.MERGED] = Reason.MERGED
    inside = np.all((xy >= -0.5) & (xy <= np.array(shape[::-1]) - 0.5), axis=1)
    reason[inside & (cover < LEAST_COVER)] = Reason.MASKED
    reason[~inside & (roster.role != Role.MERGED)] = Reason.OUTSIDE
    reason[roster.role == Role.FREE] = ""
    return reason


def _hosts(roster: Roster, reason: Array) -> Array:
    host = np.full(len(roster), -1)
    merged, free = np.flatnonzero(reason == Reason.MERGED), np.flatnonzero(roster.role == Role.FREE)
    nearest = free[hosts(roster.xy[merged], roster.xy[free])[1]]
    host[merged] = np.where(reason[nearest] == "", nearest, -1)
    return host


def _magnitudes(roster: Roster, listed: Array) -> Array:
    """The catalogue's magnitudes, and for stars without one, the cube's on the same scale."""
    measured = -2.5 * np.log10(np.maximum(roster.flux, 1e-30))
    known = np.isfinite(listed) & (roster.role == Role.FREE)
    if not known.any():
        raise InputError("--mag-limit", "no star has a magnitude", "Give a catalogue with them")
    return np.where(np.isnan(listed), measured + np.median((listed - measured)[known]), listed)


def _ids(roster: Roster, catalog: Catalog | None) -> Array:
    """Found stars are 1, 2, ... with no catalogue, and otherwise take names that it cannot have."""
    numbers = np.cumsum(roster.found)
    if catalog is None:
        return numbers
    ids = catalog.id[roster.row]
    if ids.dtype.kind == "i":
        return np.where(roster.found, min(0, catalog.id.min()) - numbers, ids)
    prefix = "found-"
    while np.strings.startswith(catalog.id, prefix).any():
        prefix += "-"
    return np.where(roster.found, np.strings.add(prefix, numbers.astype(str)), ids)


def _equatorial(cube: Cube, pixels: Array) -> tuple[Array, Array]:
    if cube.wcs.wcs.ctype[0].startswith("RA"):
        ra, dec = cube.wcs.wcs_pix2world(*pixels, 0)
        return ra, dec
    place = cube.wcs.pixel_to_world(*pixels).icrs
    return place.ra.deg, place.dec.deg
