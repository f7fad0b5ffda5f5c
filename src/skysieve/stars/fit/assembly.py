"""The order in which the scene is fitted: from one band to all, and from a window to the field."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from skysieve.core.arrays import Array
from skysieve.core.errors import FitError
from skysieve.core.threads import meanwhile, thread_map
from skysieve.stars.fit.band_model import BandModel, Tuning
from skysieve.stars.fit.bands import reference
from skysieve.stars.fit.choice import choose_psf, reconsider_halo, varies_over_field
from skysieve.stars.fit.descent import (
    Descent,
    across_wavelength,
    at_one_wavelength,
    descend,
    descend_from_afar,
    scale_error,
    with_orders,
)
from skysieve.stars.fit.revision import Reviser
from skysieve.stars.fit.selection import Response, first_fluxes, select, visible
from skysieve.stars.model.band import Band
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.psf import parameters as par
from skysieve.stars.psf.optics import Optics
from skysieve.stars.psf.tables import Grid
from skysieve.stars.settings import PsfChoice

_MOST_ROUNDS, _MOST_CHOICES, _FEW_BANDS = 4, 2, 4
_FEW_ADDED = 0.02
"""In a large field, adding so small a share of stars cannot change the PSF."""
_WINDOW_FWHM, _WINDOW_STARS = 30, 500
"""A window this wide, with this many stars, is enough to learn the PSF's form."""
_STARS_A_PEAK = 3
"""In a crowded image, before any star is subtracted."""


def fit_optics_and_stars(
    bands: list[Band],
    optics: Optics,
    star_list: StarList,
    tuning: Tuning,
    reviser: Reviser,
    choice: PsfChoice,
) -> tuple[Descent, StarList, float]:
    """`optics` is a first guess with one order, and `star_list` has no fluxes yet.

    Also returns the relative error that is common to all fluxes.
    """
    middle = reference(bands)
    band = bands[middle]
    star_list = first_fluxes(band, optics, star_list)
    if window := _window(bands, optics, star_list):
        optics, tunings = _learn_in_window(
            bands, optics, star_list, tuning, reviser, choice, window
        )
        optics, star_list = _widen(band, optics, star_list, tunings[middle], reviser)
    else:
        optics, star_list, tunings = _learn(bands, optics, star_list, tuning, reviser, choice)
    descent = descend(bands, optics, star_list, tunings)
    descent, unseen_halo = reconsider_halo(bands, descent, star_list, choice)
    for _ in range(_MOST_ROUNDS):
        optics, tunings = descent.optics, descent.tunings
        deep = _stack(bands, descent, middle)
        revision = reviser.run(deep, optics, star_list, replace(tunings[middle], scale=1.0))
        revised = revision.star_list
        if not revision.changed:
            if np.array_equal(revised.row, star_list.row):
                star_list = replace(star_list, blend_error=revised.blend_error)
            break
        added, star_list = len(revised) - len(star_list), _select(band, optics, revised)
        descent = descend(bands, optics, star_list, tunings)
        if window and added < _FEW_ADDED * star_list.solved.sum():
            break
    return descent, star_list, float(np.hypot(scale_error(descent), unseen_halo))


def _select(band: Band, optics: Optics, star_list: StarList) -> StarList:
    star_list = select(band, optics, star_list)
    if not np.any(star_list.role == Role.FREE):
        raise FitError("No star can be measured in the cube. Check its region and wavelengths.")
    return star_list


def _learn(
    bands: list[Band],
    optics: Optics,
    star_list: StarList,
    tuning: Tuning,
    reviser: Reviser,
    choice: PsfChoice,
) -> tuple[Optics, StarList, list[Tuning]]:
    """The PSF's form on one band, then its change with wavelength on a few."""
    band = bands[reference(bands)]
    optics, star_list, tuning = _learn_psf(band, optics, star_list, tuning, reviser, choice)
    few = [
        bands[index]
        for index in np.unique(np.linspace(0, len(bands) - 1, _FEW_BANDS).round().astype(int))
    ]
    optics = across_wavelength(optics, band.wavelength, len(few))
    rough = [replace(tuning, misfit=0.03)] * len(few)
    descent = descend_from_afar(few, optics, star_list, rough, coarse_steps=1)
    known, wanted = ([each.wavelength for each in some] for some in (few, bands))
    scales = np.interp(wanted, known, [each.scale for each in descent.tunings])
    nearest = np.abs(np.subtract.outer(wanted, known)).argmin(axis=1)
    tunings = [replace(descent.tunings[n], scale=s) for n, s in zip(nearest, scales, strict=True)]
    return with_orders(descent.optics, len(bands)), star_list, tunings


def _learn_psf(
    band: Band,
    optics: Optics,
    star_list: StarList,
    tuning: Tuning,
    reviser: Reviser,
    choice: PsfChoice,
) -> tuple[Optics, StarList, Tuning]:
    """Alternate between the PSF and the stars, since each hides the other's faults."""
    star_list = _select(band, optics, star_list)
    fitted = descend([band], optics, star_list, [replace(tuning, coarse=True)], most_steps=3)
    optics, tuning = fitted.optics, replace(fitted.tunings[0], coarse=False)
    optics = replace(optics, grid=Grid.suiting(optics.fwhm(band.wavelength), optics.shape))
    for again in range(_MOST_CHOICES):
        model = BandModel(band, optics, star_list, tuning)
        star_list = _select(band, optics, model.measured())
        fitted = choose_psf(band, optics, star_list, replace(model.tuning, scale=1.0), choice)
        if again and np.array_equal(fitted.optics.free, optics.free):
            return fitted.optics, star_list, replace(fitted.tunings[0], scale=1.0)
        for rounds in range(_MOST_ROUNDS):
            if rounds:
                star_list = _select(band, optics, star_list)
                fitted = descend([band], optics, star_list, [tuning])
            optics, tuning = fitted.optics, replace(fitted.tunings[0], scale=1.0)
            revision = reviser.run(band, optics, star_list, tuning, refit=True)
            added = len(revision.star_list) - len(star_list)
            star_list, optics, tuning = revision.star_list, revision.optics, revision.tuning
            if not revision.changed or (rounds and added < _FEW_ADDED * len(star_list)):
                break
        # The form was chosen with the right stars only if the first revision changed nothing.
        if not rounds:
            break
    return optics, _select(band, optics, star_list), tuning


def _widen(
    band: Band, optics: Optics, star_list: StarList, tuning: Tuning, reviser: Reviser
) -> tuple[Optics, StarList]:
    """Take the optics that a window gave to the whole field and all its stars."""
    tuning, single = replace(tuning, scale=1.0), at_one_wavelength(optics, band.wavelength)
    star_list = _select(band, optics, first_fluxes(band, optics, star_list))
    with meanwhile(partial(varies_over_field, band, single, star_list, tuning)) as answer:
        measured = reviser.run(band, optics, star_list, tuning).star_list
        varies = answer()
    if len(measured) > (1 + _FEW_ADDED) * len(star_list):  # the missing stars may have hidden it
        star_list = _select(band, optics, measured)
        varies = varies_over_field(band, single, star_list, tuning)
    if varies:
        fitted = descend([band], single.freeing(par.FIELD), star_list, [tuning])
        coefficients = optics.coefficients.copy()
        coefficients[0] += fitted.optics.coefficients[0] - single.coefficients[0]
        optics = replace(optics, coefficients=coefficients, free=fitted.optics.free)
        measured = reviser.run(band, optics, star_list, fitted.tunings[0]).star_list
    return optics, _select(band, optics, measured)


def _window(bands: list[Band], optics: Optics, star_list: StarList) -> tuple[slice, slice] | None:
    """The square with the most to say about the PSF, or None if the field is hardly larger."""
    shape, free = (
        optics.shape,
        star_list[visible(Response(bands[reference(bands)], optics), star_list)],
    )
    if not len(free):
        return None
    side = _WINDOW_FWHM * optics.fwhm(optics.span[0])
    count = len(free) * (_STARS_A_PEAK if free.found.all() else 1)
    side = round(max(side, np.sqrt(np.prod(shape) * _WINDOW_STARS / count)))
    height, width = (min(side, size) for size in shape)
    if height * width > 0.4 * np.prod(shape):
        return None
    edges = [np.arange(size + 1) - 0.5 for size in shape]
    worth = np.histogram2d(free.xy[:, 1], free.xy[:, 0], edges, weights=free.flux**0.25)[0]
    worth = ndimage.uniform_filter(worth, (height, width), mode="constant")
    y, x = np.unravel_index(np.argmax(worth), shape)
    top = int(np.clip(y - height // 2, 0, shape[0] - height))
    left = int(np.clip(x - width // 2, 0, shape[1] - width))
    window = slice(top, top + height), slice(left, left + width)
    return window if all(band.live[window].mean() > 0.2 for band in bands) else None


def _learn_in_window(
    bands: list[Band],
    optics: Optics,
    star_list: StarList,
    tuning: Tuning,
    reviser: Reviser,
    choice: PsfChoice,
    window: tuple[slice, slice],
) -> tuple[Optics, list[Tuning]]:
    """The many steps from a first guess cost the same whatever the size of the field."""
    cuts = [band.cut(window) for band in bands]
    band, corner = cuts[reference(bands)], np.array([window[1].start, window[0].start])
    shape, fwhm = band.image.shape, optics.fwhm(band.wavelength)
    local = replace(star_list, xy=star_list.xy - corner, catalog_xy=star_list.catalog_xy - corner)
    margin = 4 * optics.grid.core
    local = local[np.all((local.xy > -margin) & (local.xy < np.add(shape[::-1], margin)), axis=1)]
    small = replace(optics, shape=shape, grid=Grid.suiting(fwhm, shape))
    small, _, tunings = _learn(cuts, small, local, tuning, reviser, choice)
    small = small.keeping(np.setdiff1d(small.free, par.FIELD))

    points = np.array([[0.0, 0], [1, 0], [0, 1]])
    before = par.field_terms(points - corner, shape)[:, :3]
    to_field = np.linalg.solve(par.field_terms(points, optics.shape)[:, :3], before)
    coefficients = small.coefficients.copy()
    shifts = coefficients[:, par.ASTROMETRY].reshape(-1, 3) @ to_field.T
    coefficients[:, par.ASTROMETRY] = shifts.reshape(len(coefficients), -1)
    grid = replace(small.grid, reach=max(small.grid.reach, optics.grid.reach))
    whole = replace(small, coefficients=coefficients, shape=optics.shape, grid=grid)
    return whole, [replace(each, level=0) for each in tunings]


def _stack(bands: list[Band], descent: Descent, middle: int) -> Band:
    """The reference band's model plus the residuals of all bands.

    It is as deep as the whole cube, yet one PSF and one set of positions describe it.
    """
    band = bands[middle]
    scales = np.array([fit.tuning.scale for fit in descent.fits])
    scales /= scales[middle]
    total, weight = np.zeros((2, *band.image.shape))
    for each, fit, scale in zip(bands, descent.fits, scales, strict=True):
        total += scale * fit.residual / each.variance
        weight += scale**2 / each.variance
    weight[~band.live] = np.nan
    model = band.image - descent.fits[middle].residual
    return Band(
        wavelength=band.wavelength,
        image=np.where(band.live, model + total / weight, 0),
        variance=np.where(band.live, 1 / weight, np.inf),
        depth=band.depth * float(np.nanmedian(weight * band.variance)),
    )


def continuum(
    bands: list[Band], descent: Descent, star_list: StarList
) -> tuple[Array, Array, Array, Array]:
    """The `flux`, `boxes`, `baseline` and `templates` of a `Scene`."""
    optics, xy = descent.optics, star_list.xy[star_list.solved]
    flux = np.array([fit.flux for fit in descent.fits])
    noise = np.array([[band.plane_noise] for band in bands])
    boxes = optics.boxes(xy, np.max(flux / noise, axis=0))

    def far_wings(index: int) -> Array:
        wavelength = bands[index].wavelength
        psf, seen = optics.psf(wavelength), optics.positions(xy, wavelength)
        return psf.beyond(seen, flux[index], boxes).astype(np.float32)

    wings = thread_map(far_wings, range(len(bands)))
    pairs = list(zip(descent.fits, wings, strict=True))
    baseline = np.array([fit.smooth + fit.unresolved + fit.merged + wing for fit, wing in pairs])
    return flux, boxes, baseline, np.array([[fit.unresolved, wing] for fit, wing in pairs])
