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
from skysieve.stars.model.star_list import Role, StarList, hosts
from skysieve.stars.settings import StarSettings

_WHOLE_COVER = 0.75
_MOVED = 0.02
"""In FWHM. A smaller refinement is not flagged."""


@dataclass(frozen=True)
class StarTable:
    """Arrays have one entry for each star of the star list."""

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
            by_header = np.linalg.solve(linear, (scene.star_list.xy[stars] - shift).T)
            ra, dec = _equatorial(cube, by_header) if len(stars) else np.empty((2, 0))
            table["ra"], table["dec"] = Column(ra, unit="deg"), Column(dec, unit="deg")
        table["mag"] = self.mag[stars]
        return table

    def skipped(self, cube: Cube, scene: Scene) -> Table:
        stars = np.flatnonzero((self.reason != "") & ~scene.star_list.found)
        stars = stars[np.argsort(self.ids[stars])]
        table, host = self.table(stars, cube, scene), self.host[stars]
        table["reason"] = self.reason[stars].astype(str)
        table["merged_into"] = np.where(host >= 0, self.ids[host].astype(str), "")
        return table


def make_star_table(scene: Scene, catalog: Catalog | None, settings: StarSettings) -> StarTable:
    star_list, band = scene.star_list, scene.reference
    xy = scene.optics.positions(star_list.xy, band.wavelength)
    cover = Response(band, scene.optics).cover(star_list.xy)
    mag = np.full(len(star_list), np.nan)
    if catalog is not None:
        mag[~star_list.found] = catalog.mag[star_list.row[~star_list.found]]

    reason = _reasons(star_list, xy, cover, scene.optics.shape)
    if settings.mag_limit is not None:
        too_faint = _magnitudes(star_list, mag) > settings.mag_limit
        reason[too_faint & ~star_list.forced & (cover >= LEAST_COVER)] = Reason.MAG_LIMIT
    excluded = np.isin(star_list.row, named_rows(catalog, settings.exclude, "--exclude"))
    reason[excluded] = Reason.EXCLUDED
    if not np.any(reason == ""):
        raise InputError("--mag-limit and --exclude", "they leave no star", "Loosen them")
    host = _hosts(star_list, reason)
    reason[(reason == Reason.MERGED) & (host < 0)] = Reason.UNRESOLVED

    shift = np.hypot(*(star_list.xy - star_list.catalog_xy).T)
    marks: dict[StarFlag, Flags] = {
        StarFlag.MERGED: np.isin(np.arange(len(star_list)), host),
        StarFlag.EDGE: cover < _WHOLE_COVER,
        StarFlag.FOUND: star_list.found,
        StarFlag.MOVED: ~star_list.found & (shift > _MOVED * scene.optics.fwhm(band.wavelength)),
        StarFlag.NO_MAGNITUDE: ~star_list.found & np.isnan(mag),
        StarFlag.FORCED: star_list.forced,
    }
    flags = np.array(list(marks), np.int32) @ np.array(list(marks.values()), np.int32)
    return StarTable(_ids(star_list, catalog), mag, xy, flags | star_list.flags, reason, host)


def _reasons(star_list: StarList, xy: Array, cover: Array, shape: tuple[int, ...]) -> Array:
    reason = np.full(len(star_list), Reason.UNRESOLVED, object)
    unseen = (
        (star_list.role == Role.UNRESOLVED)
        & np.isnan(star_list.listed)
        & np.isfinite(star_list.error)
    )
    reason[unseen | (np.isnan(star_list.listed) & (star_list.flux <= 0))] = Reason.UNDETECTED
    reason[star_list.role == Role.MERGED] = Reason.MERGED
    inside = np.all((xy >= -0.5) & (xy <= np.array(shape[::-1]) - 0.5), axis=1)
    reason[inside & (cover < LEAST_COVER)] = Reason.MASKED
    reason[~inside & (star_list.role != Role.MERGED)] = Reason.OUTSIDE
    reason[star_list.role == Role.FREE] = ""
    return reason


def _hosts(star_list: StarList, reason: Array) -> Array:
    host = np.full(len(star_list), -1)
    merged, free = (
        np.flatnonzero(star_list.role == Role.MERGED),
        np.flatnonzero(star_list.role == Role.FREE),
    )
    nearest = free[hosts(star_list.xy[merged], star_list.xy[free])[1]]
    host[merged] = np.where(reason[nearest] == "", nearest, -1)
    return host


def _magnitudes(star_list: StarList, listed: Array) -> Array:
    """The catalogue's magnitudes, and for stars without one, the cube's on the same scale."""
    measured = -2.5 * np.log10(np.maximum(star_list.flux, 1e-30))
    known = np.isfinite(listed) & (star_list.role == Role.FREE)
    if not known.any():
        raise InputError("--mag-limit", "no star has a magnitude", "Give a catalogue with them")
    return np.where(np.isnan(listed), measured + np.median((listed - measured)[known]), listed)


def _ids(star_list: StarList, catalog: Catalog | None) -> Array:
    """Found stars are 1, 2, ... with no catalogue, and otherwise take names that it cannot have."""
    numbers = np.cumsum(star_list.found)
    if catalog is None:
        return numbers
    ids = catalog.id[star_list.row]
    if ids.dtype.kind == "i":
        return np.where(star_list.found, min(0, catalog.id.min()) - numbers, ids)
    prefix = "found-"
    while np.strings.startswith(catalog.id, prefix).any():
        prefix += "-"
    return np.where(star_list.found, np.strings.add(prefix, numbers.astype(str)), ids)


def _equatorial(cube: Cube, pixels: Array) -> tuple[Array, Array]:
    if cube.wcs.wcs.ctype[0].startswith("RA"):
        ra, dec = cube.wcs.wcs_pix2world(*pixels, 0)
        return ra, dec
    place = cube.wcs.pixel_to_world(*pixels).icrs
    return place.ra.deg, place.dec.deg
