"""The light of unlisted stars that each star may hold, going by the field around it."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from skysieve.core.arrays import Array
from skysieve.stars.fit.band_model import BandModel
from skysieve.stars.model.star_list import Role
from skysieve.stars.noise.probes import robust_variance
from skysieve.stars.psf.convolution import convolve
from skysieve.stars.solver.lanes import LANES, fill

_NEIGHBOURHOOD, _HIDING_AREA = 8.0, 0.8
"""In FWHM, and in its square: where unlisted stars are counted, and where one is not seen."""
_BRIGHTEST_HIDDEN = 0.9
"""The quantile of found stars' fluxes above which they are too rare to say much."""
_HEAVY_TAIL = 2.0
"""Confusion is mostly one bright neighbour. With this, 2.5 errors hold about 95% of the stars."""
_WELL_MEASURED = 10
"""Signal-to-noise in the band."""
_NOISE_MARGIN = 1.3
"""A neighbourhood's noise may by chance have this much more power than is usual."""


def confusion_error(model: BandModel) -> Array:
    """[star]."""
    # A neighbourhood holds too few found stars to show that it has fewer than the field.
    hidden = np.maximum(hidden_stars(model), _hidden_anywhere(model))
    # No star hides more light than it has, however bright the found ones are.
    chance = _hiding_chance(model, np.ones(len(model.flux)))
    chance = np.maximum(chance, chance.mean())
    hidden = np.minimum(hidden, np.sqrt(chance) * np.hypot(model.flux, model.error))
    causes = hidden, _listed_neighbours(model), _unresolved_stars(model)
    return np.asarray(_HEAVY_TAIL * np.linalg.norm(causes, axis=0))


def hidden_stars(model: BandModel) -> Array:
    """[star]: the error if any of the stars found nearby might have stood too close to be seen."""
    found = model.flux[model.design.solved.found & (model.flux > 0)]
    most = np.quantile(found, _BRIGHTEST_HIDDEN) if len(found) else 0
    return np.sqrt(_hiding_chance(model, np.minimum(model.flux, most) ** 2))


def _hiding_chance(model: BandModel, weights: Array) -> Array:
    """[star]: that it hides a star like those found nearby, each counted with its weight."""
    design, image = model.design, np.zeros(model.residual.shape)
    found = design.solved.found & (model.flux > 0)
    np.add.at(image, _spaxels(model), found * weights * _HIDING_AREA * design.fwhm**2)
    return np.maximum(_around_stars(model, image), 0)


def _hidden_anywhere(model: BandModel) -> float:
    """The same error, for the field's density of found stars, each as faint as the faintest."""
    found = model.flux[model.design.solved.found & (model.flux > 0)]
    area = _HIDING_AREA * model.design.fwhm**2 / np.count_nonzero(model.weights)
    return float(found.min() * np.sqrt(len(found) * area)) if len(found) else 0.0


def _listed_neighbours(model: BandModel) -> Array:
    """[star]: the error from unresolved catalogue stars, whose light is from their magnitudes.

    Those are taken to be as far off as the measured stars' are.
    """
    design, stars = model.design, model.design.stars
    predicted = design.scale * stars.predicted
    well = (model.flux > _WELL_MEASURED * model.error) & (predicted[stars.solved] > 0)
    faint = stars.role == Role.UNRESOLVED
    if not (well.any() and faint.any()):
        return np.zeros(len(model.flux))
    scatter = robust_variance(np.log(model.flux[well] / predicted[stars.solved][well]))
    pairs = KDTree(design.solved.xy).sparse_distance_matrix(
        KDTree(stars.xy[faint]), 2 * design.fwhm, output_type="ndarray"
    )
    overlap = 4.0 ** -((pairs["v"] / design.fwhm) ** 2)  # of two Gaussians
    light = design.scale * stars.flux[faint][pairs["j"]] * overlap
    return np.sqrt(scatter * np.bincount(pairs["i"], light**2, len(model.flux)))


def _unresolved_stars(model: BandModel) -> Array:
    """[star]: the error from a crowd of stars too faint to find.

    Random crowds are put through the same fit. They show how much of a crowd goes into each flux,
    for the lumps that it leaves in the residual.
    """
    design, live, half = model.design, model.weights > 0, LANES // 2
    radius = min(max(design.optics.grid.core_spaxels), design.optics.grid.reach)
    kernel = design.psf.central(radius).astype(float)
    white = np.random.default_rng(0).standard_normal((LANES, *live.shape), np.float32)
    noise = white[:half] * np.sqrt(
        np.where(live, 1 / np.where(live, model.weights, 1), 0) / model.state.floor
    )
    crowds = [convolve(each, kernel.astype(np.float32), 0) for each in white[half:]]
    left, flux = model.project(fill(np.dstack([*noise, *crowds])))

    def lumps(images: Array) -> Array:
        sigma = design.optics.fwhm_spaxels(design.band.wavelength)[::-1] / 3
        whitened = images * np.sqrt(model.weights, dtype=np.float32)[..., None]
        smooth = ndimage.gaussian_filter(whitened, sigma, truncate=2.5, axes=(0, 1))
        return _around_stars(model, np.mean(smooth**2, axis=2))

    excess = lumps(model.residual[..., None]) - _NOISE_MARGIN * lumps(left[..., :half])
    density = np.maximum(excess, 0) / np.maximum(lumps(left[..., half:]), 1e-30)
    return np.asarray(np.sqrt(density * np.mean(flux[: len(model.flux), half:] ** 2, axis=1)))


def _around_stars(model: BandModel, image: Array) -> Array:
    """[star]: the mean of `image` over the live spaxels of each one's neighbourhood."""
    fwhm = model.design.optics.fwhm_spaxels(model.design.band.wavelength)
    size, live = np.ceil(_NEIGHBOURHOOD * fwhm[::-1]).astype(int), 1.0 * (model.weights > 0)
    total, cover = (ndimage.uniform_filter(each, size, mode="constant") for each in (image, live))
    return np.asarray((total / np.maximum(cover, 0.05))[_spaxels(model)])


def _spaxels(model: BandModel) -> tuple[Array, Array]:
    last = np.subtract(model.residual.shape, 1)
    y, x = np.rint(np.clip(model.design.xy[:, ::-1], 0, last)).astype(int).T
    return y, x
