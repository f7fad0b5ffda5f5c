"""From a cube and its catalogue to the scene that every plane is solved in."""

from collections.abc import Sequence

import numpy as np

from skysieve.core.arrays import Array
from skysieve.core.journal import Journal
from skysieve.core.threads import meanwhile, thread_map
from skysieve.stars.fit.assembly import STEPS, fit_optics_and_stars
from skysieve.stars.fit.bands import read_bands, reference
from skysieve.stars.fit.contrast import refit_with_contrasts
from skysieve.stars.fit.descent import Descent
from skysieve.stars.fit.design import Design
from skysieve.stars.fit.magnitudes import first_fluxes
from skysieve.stars.fit.misfit import lasting_misfit
from skysieve.stars.fit.reliability import final_stars, matched_by_chance
from skysieve.stars.fit.seams import seam_in_doubt
from skysieve.stars.fit.start import first_optics, first_stars
from skysieve.stars.fit.state import BandState, Choices, FitState
from skysieve.stars.inputs.catalog import Catalog, named_rows
from skysieve.stars.model.band import Band
from skysieve.stars.model.scene import Scene
from skysieve.stars.noise.variance import Reader
from skysieve.stars.settings import StarSettings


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
        optics = first_optics(cube, band, settings)
        alignment, stars = first_stars(cube, band, catalog, optics)
        stars.forced[forced] = True
        guided = first_fluxes(band, optics, stars)
        if doubted := np.count_nonzero(np.isnan(guided.listed) & np.isfinite(stars.listed)):
            journal.note(f"The cube contradicts {doubted:,} magnitudes, which were not used.")
    choices = Choices(
        psf=settings.psf,
        spacing=settings.background_spacing and settings.background_spacing / cube.pixel_size,
        find_missing=settings.find_missing or catalog is None,
        refine_positions=settings.refine_positions,
    )
    with journal.stage("fit PSF and stars", STEPS) as advance:
        state = FitState(optics, guided, (BandState(),), choices)
        descent, from_profiles = fit_optics_and_stars(bands, state, advance)
        descent = refit_with_contrasts(reader, bands, descent)
        scale_errors = np.hypot(descent.posterior.scale_errors()[: len(bands)], from_profiles)
        scene = _scene(bands, descent, alignment, scale_errors)
    if not descent.converged:
        journal.distrust("The fit of the PSF and the astrometry did not converge.")
    if doubted and matched_by_chance(scene.star_list, scene.optics.fwhm(band.wavelength)):
        journal.distrust(
            "The cube contradicts the catalogue's magnitudes and many of its positions, so the ids "
            "may be wrong. Check that it is of this field, or leave out --catalog."
        )
    if seam_in_doubt(scene):
        journal.distrust(
            "The stars' widths show a seam between pointings, but cannot place it. Give "
            "--exposure-map, or extract each side with --region."
        )
    return scene


def _scene(bands: Sequence[Band], descent: Descent, alignment: Array, scale_errors: Array) -> Scene:
    optics, stars, fits = descent.state.optics, descent.state.stars, descent.fits
    middle, xy = reference(bands), stars.xy[stars.solved]
    flux = np.array([fit.flux for fit in fits])
    misfit = float(np.median([fit.state.misfit for fit in fits]))
    noise = np.array([[band.plane_noise] for band in bands])
    boxes = optics.boxes(xy, np.max(flux / noise, axis=0))

    def unmodelled(index: int) -> tuple[Array, Array]:
        """The misfit, and the light beyond the boxes."""
        fit = fits[index]
        design = Design(bands[index], optics, stars, fit.state.scale)
        wings = design.psf.beyond(design.xy, fit.flux, boxes).astype(np.float32)
        return lasting_misfit(design, fit.residual, fit.state), wings

    with meanwhile(lambda: final_stars(bands[middle], descent, middle, misfit)) as star_list:
        misfits, wings = np.swapaxes(thread_map(unmodelled, range(len(bands))), 0, 1)
    pairs = list(zip(fits, misfits + wings, strict=True))
    return Scene(
        optics=optics,
        star_list=star_list(),
        reference=bands[middle],
        alignment=alignment,
        wavelengths=np.array([band.wavelength for band in bands]),
        flux=flux,
        scales=np.array([fit.state.scale for fit in fits]),
        boxes=boxes,
        baseline=np.array([fit.smooth + fit.unresolved + fit.merged + wing for fit, wing in pairs]),
        templates=np.array([[fit.unresolved, wing] for fit, wing in pairs]),
        misfit=misfit,
        misfit_image=misfits.mean(axis=0),
        scale_errors=np.expm1(scale_errors),
        spacing=descent.state.choices.spacing,
    )
