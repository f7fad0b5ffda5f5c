"""From a cube and its catalogue to the scene that every plane is solved in."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.stars.alignment.detection import estimate_fwhm, find_peaks
from skysieve.stars.alignment.search import apply_affine, match_catalog
from skysieve.stars.fit.assembly import continuum, fit_optics_and_stars
from skysieve.stars.fit.band_model import Tuning
from skysieve.stars.fit.bands import read_bands, reference
from skysieve.stars.fit.choice import PLAIN
from skysieve.stars.fit.revision import Reviser
from skysieve.stars.inputs.catalog import Catalog, named_rows
from skysieve.stars.inputs.cube import Cube
from skysieve.stars.model.band import Band
from skysieve.stars.model.scene import Scene
from skysieve.stars.model.star_list import StarList
from skysieve.stars.noise.variance import Reader
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.optics import Optics
from skysieve.stars.psf.tables import Grid
from skysieve.stars.settings import StarSettings

_FIRST_DETECTION = 8.0
"""Significance of the stars that stand in for a catalogue. The revision finds the fainter ones."""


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
        alignment, star_list = _first_stars(cube, band, catalog, optics.fwhm(band.wavelength))
        star_list.forced[forced] = True
    with journal.stage("fit PSF and stars"):
        spacing = settings.background_spacing and settings.background_spacing / cube.pixel_size
        reviser = Reviser(
            find_missing=settings.find_missing or catalog is None,
            refine_positions=settings.refine_positions,
        )
        descent, star_list, scale_error = fit_optics_and_stars(
            bands, optics, star_list, Tuning(spacing=spacing), reviser, settings.psf
        )
        flux, boxes, baseline, templates = continuum(bands, descent, star_list)
    if not descent.converged:
        journal.distrust("The fit of the PSF and the astrometry did not converge.")
    return Scene(
        optics=descent.optics,
        star_list=star_list,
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


def _first_optics(cube: Cube, band: Band) -> Optics:
    start = par.start(estimate_fwhm(band.masked, band.variance))
    if hint := cube.psf_hint:
        # A header's width is often that of the guide probe, so only its wings are believed.
        start[par.WING] = 1 / np.interp(band.wavelength, cube.wavelength, hint.beta)
    start = np.clip(start, par.LOWER, par.UPPER)
    grid = Grid.suiting(np.exp(start[par.WIDTH]), band.image.shape)
    span = float(cube.wavelength[0]), float(cube.wavelength[-1])
    return Optics(start[None], span, grid, band.image.shape, PLAIN)


def _first_stars(
    cube: Cube, band: Band, catalog: Catalog | None, fwhm: float
) -> tuple[Array, StarList]:
    if catalog is None:
        peaks = find_peaks(band.masked, band.variance, max(fwhm, 1.5), _FIRST_DETECTION)
        return np.eye(2, 3), StarList.of(np.c_[peaks.x, peaks.y], peaks.flux)
    alignment = match_catalog(band.masked, band.variance, catalog, cube.pixel_scale, fwhm)
    xy = apply_affine(alignment, np.c_[catalog.x, catalog.y])
    star_list = StarList.of(xy, np.zeros(len(xy)), np.arange(len(xy)))
    return alignment, replace(star_list, listed=10 ** (-0.4 * catalog.mag))
