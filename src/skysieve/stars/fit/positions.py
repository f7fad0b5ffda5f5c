"""How far the catalogue's positions are believed."""

from dataclasses import replace

import numpy as np

from skysieve.core.arrays import Array
from skysieve.stars.fit.band_model import BandModel
from skysieve.stars.fit.confusion import hidden_stars
from skysieve.stars.model.star_list import Role, StarList
from skysieve.stars.noise.probes import MEDIAN_SQUARE, extra_variance
from skysieve.stars.solver.lanes import alone

_FEWEST_FOR_SCATTER = 5
_PULL = 0.5
"""In FWHM: the usual lever of a hidden neighbour."""
_AGREES, _CONTRADICTS = 4.0, 6.0
"""Standard deviations between a star and its catalogue position."""
_USUAL_SCATTER = 0.015
"""Arcsec. A few stars cannot show that a catalogue is better: the alignment hides their errors."""


def set_position_priors(model: BandModel, stars: StarList, singly: bool) -> tuple[StarList, bool]:
    """Measure the scatter of the catalogue's positions, and make it the prior on each of them.

    An exact catalogue thus stays exact. With `singly`, each star far outside the scatter is freed.
    Also returns whether any prior changed much.
    """
    before, (information, score) = model.design.solved, centroid_terms(model, model.residual[None])
    usable = (before.role == Role.FREE) & ~before.found & (model.flux > 10 * model.error)
    usable &= information.min(axis=1) > 0
    sharpest = information.max(axis=1)
    flux, information = model.flux[usable, None], information[usable]
    offset = (before.xy + model.shifts - before.catalog_xy)[usable]
    offset += score[0, usable] / information / flux
    # Unlisted neighbours pull a centroid about, and that is no fault of the catalogue's.
    pulled = _PULL * model.design.fwhm * hidden_stars(model)[usable, None]
    variance = (1 / information + pulled**2) / flux**2

    scatter = 0.0
    if len(offset) >= _FEWEST_FOR_SCATTER:
        best = variance.sum(axis=1) <= np.median(variance.sum(axis=1))
        excess = np.median(offset[best] ** 2 / variance[best]) / MEDIAN_SQUARE
        if excess > 3 + 10 / np.sqrt(best.sum()):
            scatter = np.sqrt(extra_variance(offset[best], variance[best], np.ones(1)))
    if stars.few and len(before) > 1:
        scatter = max(scatter, _USUAL_SCATTER / model.design.optics.pixel)
    # Stars too faint for the scatter to show are left where they are, which saves their columns.
    prior = np.zeros(len(stars))
    prior[np.isin(stars.row, before.row[(scatter * before.flux) ** 2 * sharpest > 0.2])] = scatter
    prior[np.isinf(stars.position_prior)] = np.inf
    surprise, rows = np.sum(offset**2 / (variance + scatter**2), axis=1), before.row[usable]
    prior[np.isin(stars.row, rows[surprise < _AGREES**2]) & np.isinf(prior)] = scatter
    if singly:
        prior[np.isin(stars.row, rows[surprise > _CONTRADICTS**2])] = np.inf
    loosened = np.count_nonzero(prior > 2 * stars.position_prior) > len(offset) // 10 * (not singly)
    xy = np.where(prior[:, None] == 0, stars.catalog_xy, stars.xy)
    return replace(stars, position_prior=prior, xy=xy), bool(loosened)


def centroid_terms(model: BandModel, residuals: Array) -> tuple[Array, Array]:
    """The information [star, 2] on a unit star's position, and the score [image, star, 2] of each
    of `residuals` [image, y, x]."""
    slopes, images = model.design.slopes, [alone(model.weights * each) for each in residuals]
    information = np.hstack([slope.squared().collect(alone(model.weights)) for slope in slopes])
    score = [np.hstack([slope.collect(image) for slope in slopes]) for image in images]
    return information.astype(float), np.array(score, float)
