"""The errors that a star's surroundings leave in its flux, which are common to all planes."""

import numpy as np
from scipy import ndimage, sparse

from skysieve.core.arrays import Array
from skysieve.stars.fit.band_model import BandModel
from skysieve.stars.solver.lanes import alone

_SURROUNDINGS = 0.7
"""In FWHM: the width of the Gaussian in which a star's surrounding residuals are averaged."""
_MOST_MISFIT = 0.04
"""A larger one is more likely that of missing companions than the PSF's."""
_NOISE_MARGIN = 2.0
"""Residuals count as structure where their mean square is over this many times the noise's."""


def neighbours_light(model: BandModel) -> Array:
    """[star]: the flux that the others' light under each star amounts to, added in quadrature.

    A PSF that is wrong by some fraction gives a star that fraction of it.
    """
    count, stars = len(model.flux), model.problem.stars
    normal = stars.normal[:count, :count].astype(float)
    others = normal - sparse.diags_array(normal.diagonal())
    return np.asarray(np.sqrt(others.power(2) @ model.flux**2) / normal.diagonal())


def artefact_error(model: BandModel) -> Array:
    """[star]: the flux that the PSF's misfit, or a fault of the image, could give each place."""
    from_psf = min(model.state.misfit, _MOST_MISFIT) * neighbours_light(model)
    return np.asarray(np.hypot(from_psf, structure_error(model)))


def structure_error(model: BandModel) -> Array:
    """[star]: the flux of a star whose peak is as high as the residuals around it."""
    design, live = model.design, model.weights > 0
    band, count = design.band, len(model.flux)
    noise = model.state.floor * band.variance
    excess = np.where(live, model.residual**2 - _NOISE_MARGIN * noise, 0)
    sigma = _SURROUNDINGS * design.optics.fwhm_spaxels(band.wavelength)[::-1]
    total, cover = (
        ndimage.gaussian_filter(each, sigma, truncate=3) for each in (excess, 1.0 * live)
    )
    size = np.sqrt(np.maximum(total, 0) / np.maximum(cover, 0.1))
    stars = model.problem.stars
    under = stars.stamps.collect(alone(size * stars.weights))[:count, 0]
    return np.asarray(under / (2 * stars.normal.diagonal()[:count]))
