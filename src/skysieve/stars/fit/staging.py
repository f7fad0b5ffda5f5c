"""From a cube and its catalogue to the scene that every plane is solved in."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.errors import InputError
from skysieve.core.journal import Journal
from skysieve.stars.alignment import apply_affine, match_catalog
from skysieve.stars.catalog import Catalog
from skysieve.stars.cube import Cube
from skysieve.stars.detection import estimate_fwhm, find_peaks
from skysieve.stars.fit.assembly import continuum, fit_optics_and_stars
from skysieve.stars.fit.band_model import Tuning
from skysieve.stars.fit.bands import Band, read_bands, reference
from skysieve.stars.fit.census import Census
from skysieve.stars.fit.choice import PLAIN
from skysieve.stars.fit.roster import Roster
from skysieve.stars.noise import Reader
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.optics import Optics
from skysieve.stars.psf.tables import Grid
from skysieve.stars.scene import Scene
from skysieve.stars.settings import StarSettings

_FIRST_DETECTION = 8.0
"""Significance of the stars that stand in for a catalogue. The census finds the fainter ones."""


def fit_scene(
    reader: Reader, catalog: Catalog | None, settings: StarSettings, journal: Journal
) -> Scene:
    """Align the catalogue, select its stars, and fit the PSF and the astrometry."""
    cube = reader.cube
    forced = named_rows(catalog, settings.include, "--include")
    with journal.stage("read bands"):
        bands = read_bands(reader)
        band = bands[reference(bands)]
    with journal.stage("align"):
        optics = _first_optics(cube, band)
        alignment, roster = _first_roster(cube, band, catalog, optics.fwhm(band.wavelength))
        roster.forced[forced] = True
    with journal.stage("fit PSF and stars"):
        spacing = settings.background_spacing and settings.background_spacing / cube_pixel(cube)
        census = Census(
            find_missing=settings.find_missing or catalog is None,
            refine_positions=settings.refine_positions,
        )
        descent, roster, scale_error = fit_optics_and_stars(
            bands, optics, roster, Tuning(spacing=spacing), census, settings.psf
        )
        flux, boxes, baseline, templates = continuum(bands, descent, roster)
    if not descent.converged:
        journal.distrust("The fit of the PSF and the astrometry did not converge.")
    return Scene(
        optics=descent.optics,
        roster=roster,
        reference=band,
        alignment=alignment,
        wavelengths=np.array([each.wavelength for each in bands]),
        flux=flux,
        scales=np.array([tuning.scale for tuning in descent.tunings]),
        boxes=boxes,
        baseline=baseline,
        templates=templates,
        misfit=float(np.median([tuning.misfit for tuning in descent.tunings])),
        scale_error=scale_error,
        spacing=spacing,
    )


def cube_pixel(cube: Cube) -> float:
    """The side, in arcsec, of a square with a spaxel's area."""
    return float(np.sqrt(np.prod(cube.pixel_scale)))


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


def _first_optics(cube: Cube, band: Band) -> Optics:
    start = par.start(estimate_fwhm(band.masked, band.variance))
    if hint := cube.psf_hint:
        # A header's width is often that of the guide probe, so only its wings are believed.
        start[par.WING] = 1 / np.interp(band.wavelength, cube.wavelength, hint.beta)
    start = np.clip(start, par.LOWER, par.UPPER)
    grid = Grid.suiting(np.exp(start[par.WIDTH]), band.image.shape)
    span = float(cube.wavelength[0]), float(cube.wavelength[-1])
    return Optics(start[None], span, grid, band.image.shape, PLAIN)


def _first_roster(
    cube: Cube, band: Band, catalog: Catalog | None, fwhm: float
) -> tuple[Array, Roster]:
    if catalog is None:
        peaks = find_peaks(band.masked, band.variance, max(fwhm, 1.5), _FIRST_DETECTION)
        return np.eye(2, 3), Roster.of(np.c_[peaks.x, peaks.y], peaks.flux)
    alignment = match_catalog(band.masked, band.variance, catalog, cube.pixel_scale, fwhm)
    xy = apply_affine(alignment, np.c_[catalog.x, catalog.y])
    roster = Roster.of(xy, np.zeros(len(xy)), np.arange(len(xy)))
    return alignment, replace(roster, listed=10 ** (-0.4 * catalog.mag))
